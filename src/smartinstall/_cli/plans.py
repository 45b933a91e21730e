"""Show a plan to a person."""

import os
from pathlib import Path

from .._catalog.tag import machine_tag
from .._job import Job
from .._resolve.resolution import Choice, Resolution
from . import output


def show(job: Job, resolution: Resolution) -> None:
    """Under --json, just the warnings."""
    if not job.settings.json:
        _show_table(job, resolution)
    for line in resolution.warnings:
        output.warning(line)


def _show_table(job: Job, resolution: Resolution) -> None:
    if not resolution.choices:
        (output.progress if job.installing else output.result)(
            f"Nothing here is bound to hardware, so the request goes to {job.installer.name}"
        )
        return
    machine = resolution.target.machine
    output.result(f"Machine  {machine} -> {machine_tag(resolution.target)}")
    place = shortened(job.target_folder or job.environment.prefix) if job.is_for_environment else "a new environment"
    output.result(f"Into     {place} (Python {machine.python})")
    rows = [(choice.name_with_extras, _version(choice), choice.note) for choice in resolution.choices]
    rows += [(addition.requirement, "", addition.reason) for addition in resolution.additions]
    show_rows(rows)
    urls = [choice.link.url for choice in resolution.choices if choice.link and choice.link.url]
    for row, url in enumerate(() if job.installing else urls):  # in an install, the installer shows them
        output.result(f"{'' if row else 'From':<9}{url}")
    if job.settings.explain:
        output.result("Passed over:")
        for rejection in list(map(str, resolution.explain())) or ["nothing"]:
            output.result(f"  {rejection}")


def show_rows(rows: list[tuple[str, str, str]]) -> None:
    name_width, version_width = (max((len(row[column]) for row in rows), default=0) for column in (0, 1))
    for name, version, note in rows:
        output.result(f"  {name:<{name_width}}  {version:<{version_width}}  {note}".rstrip())


def _version(choice: Choice) -> str:
    told = choice.version.local or choice.build is None or str(choice.variant) in choice.name
    return f"{choice.version}" if told else f"{choice.version} ({choice.variant})"


def shortened(path: Path) -> str:
    return f".{os.sep}{path.relative_to(Path.cwd())}" if Path.cwd() in path.parents else str(path)
