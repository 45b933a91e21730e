"""smartinstall cache"""

from .._model.text import size_in_words
from . import output
from .commands import Parser


def parser() -> Parser:
    command = Parser(
        "cache",
        ("--dry-run",),
        usage="smartinstall cache [info | clear] [--dry-run]",
        description="Show what smartinstall keeps between runs, or remove it.",
        epilog="SMARTINSTALL_CACHE_DIR moves it, and SMARTINSTALL_CACHE_LIMIT sets how many gigabytes it may take.",
    )
    command.add_argument("action", nargs="?", choices=["info", "clear"], help="info is the default")
    return command


def run(arguments: list[str]) -> int:
    given = parser().parse_own(arguments)
    from .._operations.cache import cache_use, clear_cache
    from .._system.settings import load_settings

    settings = load_settings(vars(given))
    use = cache_use(settings)
    total = size_in_words(use.wheels + use.toolkits + use.others)
    if given.action in (None, "info"):
        output.result(f"Folder   {use.folder}")
        output.result(f"Wheels   {size_in_words(use.wheels)}")
        if use.toolkits:
            output.result(f"Toolkits {size_in_words(use.toolkits)} of CUDA compilers")
        output.result(f"Others   {size_in_words(use.others)} of index pages and metadata")
        output.result(f"Total    {total}, of at most {size_in_words(use.limit)}")
    elif settings.dry_run:
        output.result(f"Would remove {total} from {use.folder}")
    else:
        clear_cache(settings)
        output.result(f"Removed {total} from {use.folder}")
    return 0


def trim_after(arguments: list[str]) -> None:
    """Hold the cache to its limit, at the end of the command that had these arguments."""
    from .._operations.cache import trim_cache
    from .._system.settings import load_settings

    trim_cache(load_settings({"offline": "--offline" in arguments or None}))
