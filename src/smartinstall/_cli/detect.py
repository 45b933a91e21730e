"""smartinstall detect"""

from . import output
from .commands import MACHINE_OPTIONS, Parser


def parser() -> Parser:
    made = Parser(
        "detect",
        ("--json", *MACHINE_OPTIONS),
        usage="smartinstall detect [--json | --format env] [options]",
        description="Print this machine's tag or, with --json, a profile that --machine reads.",
    )
    made.add_argument("--format", choices=["env"], help="print NAME=value lines that carry the choice to other tools")
    return made


def run(arguments: list[str]) -> int:
    given = parser().parse_args(arguments)
    if given.format and given.json:
        parser().error("give --json or --format, not both")
    from .._catalog.tag import machine_tag
    from .._machine.profile import to_profile
    from .._machine.target import find_target
    from .._system.settings import load_settings

    settings, interpreter = load_settings(vars(given)), None
    if settings.python:
        from .._environment.interpreter import inspect, locate
        from .._system.cache import Cache

        interpreter = inspect(locate(settings.python), Cache(settings.cache_folder())).interpreter
    target = find_target(settings, interpreter)
    tag, gpus = machine_tag(target), dict.fromkeys(target.machine.gpus)
    for line in target.assumptions:
        output.warning(line)
    for gpu in gpus:
        if gpu.problem:
            output.warning(f"The {gpu} cannot be used: {gpu.problem}")
        elif tag == "cpu" and not gpu.integrated:
            output.warning(f"No published variant of torch runs on the {gpu} with this system and driver")
    if given.format:
        from shlex import quote

        from .._target_variables import variables

        for name, value in variables(target).items():
            output.result(f"{name}={value and quote(value)}")
    elif settings.json:
        output.result_json({**to_profile(target.machine), "tag": tag})
    else:
        output.result(tag)
    return 0
