"""Limits on the companions that a project does not require yet, so that `uv add torchvision` matches its torch."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace

from packaging.utils import canonicalize_name

from ..._backends.wheels import WheelBackend
from ..._catalog.build import Build
from ..._formats.project_files import uv_table_of
from ..._formats.pyproject import Project
from ..._formats.requirement import parse_requirement
from ..._model.errors import NoBuildError
from ..._resolve.resolution import Pin, Resolution
from .project_lines import Line, pin_line


def mentioned_in(project: Project) -> set[str]:
    """The packages for which the user has written a source, a constraint or an override. Those are left to them."""
    names: set[str] = set()
    for each in (project, *project.members):
        names.update(map(canonicalize_name, each.table("tool", "uv", "sources")))
        for key in ("constraint-dependencies", "override-dependencies"):
            with each.reading(f"tool.uv.{key}"):
                lines = [line for line in uv_table_of(each.document).get(key, []) if isinstance(line, str)]
            names.update(parse_requirement(line).name for line in lines)
    return names


def held_lines(backend: WheelBackend, branch: Resolution, in_use: Collection[str]) -> Iterator[Line]:
    """`backend` is for the branch's machine, with no requirements."""
    builds = [pin.build for pin in branch.pins if pin.build]
    pinned = {build.package for build in builds}
    for lead in (build for build in builds if build.is_lead):
        for name, package in lead.family.packages.items():
            if package.compiles or name in pinned or name in in_use:
                continue
            pin = _companion_of(lead, name, backend)
            if pin is None:
                continue
            with backend.open_planner() as planner:
                line = pin_line(pin, planner.client, planner.repository.vendor_indexes)
            if not line.url:  # a file's address would serve only one Python
                # Later releases are for another lead. An earlier one is for the project to ask for.
                yield Line(name, f"<={pin.version.public}", index=line.index)


def _companion_of(lead: Build, name: str, backend: WheelBackend) -> Pin | None:
    """None if it has no build that goes with this very lead."""
    wanted = (f"{lead.name}[{','.join(lead.extras)}]=={lead.version}", name)
    asking = replace(backend, request=backend.request.adding(*map(parse_requirement, wanted)))
    with suppress(NoBuildError):
        pins = asking.choose_builds().pins
        if any(pin.build and pin.build.is_same_as(lead) for pin in pins):
            return next((pin for pin in pins if pin.name == name), None)
    return None
