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
            "--dry-run",
            "--json",
            *VERIFYING_OPTIONS,
        ),
        usage="smartinstall sync [--project DIR] [options] [the options of the project's own `sync`]",
        description="Install a uv, Poetry or PDM project, or a lock, with the builds that run here, and prove it.",
        epilog="--machine may name one of the team's machines, as on a computer that only prepares the environment.",
    )
    command.add_argument("--project", metavar="DIR", default=".", help="the project's folder, or one inside it")
    return command


def run(arguments: list[str]) -> int:
    given, rest = parser().parse_known_args(arguments)
    from .._jobs.context import Context
    from .._operations.teams.sync import sync
    from .._system.settings import load_settings
    from .reporter import Reporter

    if not Path(given.project).is_dir():
        parser().error(f"--project {given.project}: no such folder")
    settings = load_settings(vars(given))
    with Reporter(settings, refusal_as_json=settings.json, plan_as_json=False) as reporter:
        synced = sync(Context.load(settings, reporter), rest, Path(given.project))
    if settings.json:
        output.result_json(synced.to_dict())
    return 0
