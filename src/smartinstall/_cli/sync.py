"""smartinstall sync"""

from pathlib import Path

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
            "--dry-run",
            *VERIFYING_OPTIONS,
        ),
        usage="smartinstall sync [--project DIR] [options] [the options of `uv sync` or `poetry sync`]",
        description="Bring a project's environment to this machine's branch or lock, and prove it.",
        epilog="--machine may name a branch or a lock, as on a computer that only prepares the environment.",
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
    with Reporter(settings) as reporter:
        sync(Context.load(settings, reporter), rest, Path(given.project))
    return 0
