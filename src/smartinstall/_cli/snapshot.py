"""smartinstall snapshot"""

from . import output
from .commands import Parser


def parser() -> Parser:
    command = Parser(
        "snapshot",
        ("--mirror", "--catalog", "--dry-run"),
        usage="smartinstall snapshot [-o DIR] [--family NAME] [options] [pip's index options]",
        description="Record the indexes' listings, and what the default index's wheels run on, for --offline.",
    )
    command.add_argument("-o", "--output", metavar="DIR", default="wheel_index_snapshots", help="default: %(default)s")
    command.add_argument(
        "--family", action="append", metavar="NAME", help="what to record (default: every family, and add-ons)"
    )
    return command


def run(arguments: list[str]) -> int:
    given, rest = parser().parse_known_args(arguments)
    from .._formats.options import Topic
    from .._jobs.context import Context
    from .._operations.snapshot import record_snapshots
    from .._system.settings import load_settings

    parser().refuse_other_options(rest, Topic.INDEXES)
    context = Context.load(load_settings({**vars(given), "snapshots": given.output}))
    with output.if_slow("Reading the indexes ..."):
        written = record_snapshots(context, rest, given.family or ())
    verb = "Would write " if context.settings.dry_run else ""
    for path, snapshot in written.items():
        output.result(f"{verb}{path}: {sum(map(len, snapshot.files.values()))} files")
    return 0
