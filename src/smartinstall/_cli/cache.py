"""smartinstall cache"""

from .._model.text import size_in_words
from . import output
from .commands import Parser


def parser() -> Parser:
    command = Parser(
        "cache",
        (),
        usage="smartinstall cache [info | clear]",
        description="Show what smartinstall keeps between runs, or remove it.",
        epilog="SMARTINSTALL_CACHE_DIR moves it, and SMARTINSTALL_CACHE_LIMIT sets the gigabytes of wheels to keep.",
    )
    command.add_argument("action", nargs="?", choices=["info", "clear", "purge"], help="purge is pip's word for clear")
    return command


def run(arguments: list[str]) -> int:
    action = parser().parse_args(arguments).action
    from .._operations.cache import cache_use, clear_cache
    from .._system.settings import load_settings

    settings = load_settings({})
    use = cache_use(settings)
    if action in ("clear", "purge"):
        clear_cache(settings)
        output.result(f"Removed {size_in_words(use.wheels + use.others)} from {use.folder}")
    else:
        output.result(f"Folder   {use.folder}")
        output.result(f"Wheels   {size_in_words(use.wheels)}, of at most {size_in_words(use.limit)}")
        output.result(f"Others   {size_in_words(use.others)} of index pages and metadata")
    return 0
