"""smartinstall detect"""

from . import output
from .commands import MACHINE_OPTIONS, Parser


def parser() -> Parser:
    return Parser(
        "detect",
        ("--json", *MACHINE_OPTIONS),
        usage="smartinstall detect [--json] [options]",
        description="Print this machine's tag or, with --json, a profile that --machine reads.",
    )


def run(arguments: list[str]) -> int:
    given = parser().parse_args(arguments)
    from .._catalog.tag import tag_of
    from .._machine.profile import to_profile
    from .._settings import load_settings
    from .._target import find_target

    settings, interpreter = load_settings(vars(given)), None
    if settings.python:
        from .._cache import Cache
        from .._environment.interpreter import inspect, locate

        interpreter = inspect(locate(settings.python), Cache(settings.cache_folder())).interpreter
    target = find_target(settings, interpreter)
    tag, gpus = tag_of(target), dict.fromkeys(target.machine.gpus)
    for line in target.assumptions:
        output.warning(line)
    for gpu in gpus:
        if gpu.problem:
            output.warning(f"The {gpu} cannot be used: {gpu.problem}")
        elif tag == "cpu" and not gpu.integrated:
            output.warning(f"No published variant of torch runs on the {gpu} with this system and driver")
    if settings.json:
        output.result_json({**to_profile(target.machine), "tag": tag})
    else:
        output.result(tag)
    return 0
