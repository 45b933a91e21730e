"""smartinstall download"""

from pathlib import Path

from . import output
from .commands import TEAM_OPTIONS, Parser


def parser() -> Parser:
    command = Parser(
        "download",
        (*TEAM_OPTIONS, "--dry-run"),
        usage="smartinstall download [REQUIREMENT... | -r FILE | pyproject.toml] -d DIR [--machine M]...",
        description="Fill a folder with every wheel for a machine, so that plain pip or uv installs with no network.",
        epilog="An interrupted download goes on where it stopped. pip's index options count too.",
    )
    command.add_argument("-d", "--dest", metavar="DIR", required=True, help="the folder to fill")
    return command


def run(arguments: list[str]) -> int:
    given, rest = parser().parse_known_args(arguments)
    from dataclasses import replace

    from .._formats.options import Topic
    from .._jobs.context import Context
    from .._model.text import counted, size_in_words
    from .._operations.teams.download import download
    from .._system.advice import for_pasting
    from .._system.settings import load_settings
    from .reporter import Reporter

    parser().refuse_other_options(rest, Topic.PLANNING)
    settings = load_settings(vars(given))
    with Reporter(settings) as reporter:
        context = replace(Context.load(settings, reporter), command_line=("download", *rest, "-d", given.dest))
        wheelhouses = download(context, rest, Path(given.dest))
    for folder, files, warnings, outdated in wheelhouses:
        for line in warnings:
            output.warning(line)
        if settings.dry_run:
            output.result(f"Would save {counted(len(files), 'file')} in {folder}")
            for path in outdated:
                output.result(f"Would remove {path}")
            continue
        size = size_in_words(sum(file.stat().st_size for file in files))
        output.result(f"Saved    {counted(len(files), 'file')}, {size}, in {folder}")
        output.result(f"Install  {for_pasting(['pip', 'install', '-r', str(folder / 'requirements.txt')])}")
    return 0
