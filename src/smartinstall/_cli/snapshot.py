"""smartinstall snapshot"""

from pathlib import Path

from .._model.errors import UsageError
from . import output
from .commands import Parser


def parser() -> Parser:
    made = Parser(
        "snapshot",
        ("--mirror", "--catalog"),
        usage="smartinstall snapshot [-o DIR] [--family NAME] [options] [pip's index options]",
        description="Record the indexes' listings, and what the default index's wheels run on, for --offline.",
    )
    made.add_argument("-o", "--output", metavar="DIR", default="wheel_index_snapshots", help="default: %(default)s")
    made.add_argument("--family", action="append", metavar="NAME", help="what to record (default: every family)")
    return made


def run(arguments: list[str]) -> int:
    given, rest = parser().parse_known_args(arguments)
    from .._formats.request import Request
    from .._index.recorder import record_family
    from .._job import Job
    from .._system.files import write_atomically
    from .._system.settings import load_settings

    job = Job(
        load_settings({**vars(given), "snapshots": given.output}),
        Request.from_arguments(rest),
        installing=False,
    )
    if job.request.requirements:
        raise UsageError(
            f"snapshot takes no requirement; for one framework, say --family {job.request.requirements[0].name}"
        )
    names = given.family or list(job.catalog.families)
    if unknown := set(names) - job.catalog.families.keys():
        raise UsageError(f"--family {min(unknown)}: the families are {', '.join(sorted(job.catalog.families))}")
    indexes = job.indexes(refresh=True, alone=True)
    with output.if_slow("Reading the indexes ..."):
        snapshots = [found for name in names for found in record_family(job.catalog.families[name], indexes)]
    # Only now, so that an index that fails leaves the old snapshot whole.
    for index, project, snapshot in snapshots:
        path = Path(given.output, index, f"{project}.json")
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, snapshot.to_bytes())
        output.result(f"{path}: {sum(map(len, snapshot.files.values()))} files")
    return 0
