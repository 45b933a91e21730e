"""Show an operation's events, and the plans in them, to a person."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from .._backends.base import Backend, Event, Progress, Resolved, Started
from .._resolve.resolution import Pin, Resolution
from .._system.settings import Settings
from . import output


class Reporter:
    """The `on_event` of the command line. Under --json, standard output gets nothing but the JSON."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._activity = ExitStack()

    def __enter__(self) -> "Reporter":
        return self

    def __exit__(self, *_: object) -> None:
        self._activity.close()

    def __call__(self, event: Event) -> None:
        self._activity.close()
        as_json = self._settings.json
        if isinstance(event, Started):
            self._activity.enter_context(output.if_slow(f"{event.activity} ..."))
        elif isinstance(event, Progress):
            say = output.progress if as_json else output.result
            say(event.message)
        elif isinstance(event, Resolved):
            if not as_json:
                _show_plan(event.backend, event.resolution, explain=self._settings.explain)
            for line in event.resolution.warnings:
                output.warning(line)
        elif as_json:
            _show_json(event.steps, explain=self._settings.explain)


def _show_json(steps: Sequence[Resolved], *, explain: bool) -> None:
    from .._operations.plan import describe

    plan = describe(steps).to_dict()
    if explain:
        plan["rejected"] = [rejection._asdict() for step in steps for rejection in step.resolution.rejected]
    output.result_json(plan)


def _show_plan(backend: Backend, resolution: Resolution, *, explain: bool) -> None:
    if not resolution.pins:
        say = output.result if backend.dry_run else output.progress
        say(f"Nothing here is bound to hardware, so the request goes to {backend.name}")
        return
    machine, destination = resolution.target.machine, backend.destination(resolution)
    output.result(f"Machine  {machine} -> {resolution.tag}")
    output.result(
        f"Into     {shortened(destination) if destination else 'a new environment'} (Python {machine.python})"
    )
    rows = [(pin.name_with_extras, _version(pin), pin.note) for pin in resolution.pins]
    rows += [(str(constraint), "", constraint.reason) for constraint in resolution.constraints]
    show_rows(rows)
    if backend.dry_run:  # in an install, the installer shows the URLs
        heading = "From"
        for url in filter(None, (pin.link and pin.link.url for pin in resolution.pins)):
            output.result(f"{heading:<9}{url}")
            heading = ""
    if explain:
        output.result("Passed over:")
        for rejection in resolution.rejected or ["nothing"]:
            output.result(f"  {rejection}")


def show_rows(rows: list[tuple[str, str, str]]) -> None:
    name_width, version_width = (max((len(row[column]) for row in rows), default=0) for column in (0, 1))
    for name, version, note in rows:
        output.result(f"  {name:<{name_width}}  {version:<{version_width}}  {note}".rstrip())


def _version(pin: Pin) -> str:
    variant_is_evident = pin.version.local or pin.build is None or str(pin.variant) in pin.name
    return str(pin.version) if variant_is_evident else f"{pin.version} ({pin.variant})"


def shortened(path: Path) -> str:
    return f".{os.sep}{path.relative_to(Path.cwd())}" if Path.cwd() in path.parents else str(path)
