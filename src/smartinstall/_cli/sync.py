"""smartinstall sync"""

from pathlib import Path

from . import output
from .commands import MACHINE_OPTIONS, VERIFYING_OPTIONS, Parser


def parser() -> Parser:
    command = Parser(
        "sync",
        (
            *MACHINE_OPTIONS,
            "--installer",
            "--mirror",
            "--catalog",
            "--offline",
            "--require-gpu",
            "--on-cpu",
            "--relax",
            "--as-of",
            "--dry-run",
            "--json",
            *VERIFYING_OPTIONS,
        ),
        usage="smartinstall sync [--project DIR] [options] [PACKAGE ...]",
        description="Make a project's environment, with the builds that run here, and prove it.",
        epilog=(
            "A project with a lock is installed as it is locked, and its tool gets any other option.\n"
            "For any other, the packages and the Python are found from its files and its imports.\n"
            "-r FILE, --extra NAME and packages then add to that, and -U starts afresh."
        ),
    )
    command.add_argument("--project", metavar="DIR", default=".", help="the project's folder, or one inside it")
    command.add_argument("--lock", action="store_true", help="keep the result for a project without a lock as one")
    return command


def run(arguments: list[str]) -> int:
    given, rest = parser().parse_known_args(arguments)
    from .._jobs.context import Context
    from .._operations.sync import sync
    from .._system.settings import load_settings
    from .reporter import Reporter

    settings = load_settings(vars(given))
    with Reporter(settings, refusal_as_json=settings.json, plan_as_json=False) as reporter:
        synced = sync(Context.load(settings, reporter), rest, Path(given.project), keeps_lock=given.lock)
    if settings.json:
        output.result_json(synced.to_dict())
    return 0
