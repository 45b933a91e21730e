"""The entries that carry a project's branches into its pyproject.toml, for uv and for Poetry. Pure."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..._catalog.wheel_tags import system_marker
from ..._environment.label import label_text
from ..._formats.branches import LABEL_GROUP
from ..._formats.pyproject import POETRY, Project, is_our_index
from ..._formats.toml_editor import KeyPath
from ..._model.text import numbers
from .project_branches import PlannedBranch, Span
from .project_lines import Line

STAND_INS = ".smartinstall"  # the folder, beside pyproject.toml
_GROUPS, _UV, _POETRY = ("dependency-groups",), ("tool", "uv"), ("tool", "poetry")
_NO_BRANCH = "smartinstall-none"
DEFAULT_GROUPS, CONFLICTS = (*_UV, "default-groups"), (*_UV, "conflicts")
_CONSTRAINTS = (*_UV, "constraint-dependencies")
_FORKING_CONSTRAINT = re.compile(r"([\w-]+) *>= *0 *; *sys_platform.*platform_machine.*")
_HOLDING_CONSTRAINT = re.compile(r"([\w-]+) *<=[^;]+; *platform_version *== *.smartinstall:.*")
INDEXES: Sequence[KeyPath] = ((*_UV, "index"), (*_POETRY, "source"))
SHARED_ARRAYS: Sequence[KeyPath] = (DEFAULT_GROUPS, CONFLICTS, _CONSTRAINTS, *INDEXES)
DEV_GROUP = (*_GROUPS, "dev")
# What we may have to create, with the value that means the same as its absence.
NEUTRAL_VALUES: dict[KeyPath, object] = {
    DEFAULT_GROUPS: ["dev"],
    CONFLICTS: [],
    _CONSTRAINTS: [],
    **{path: [] for path in INDEXES},
    DEV_GROUP: [],
}


@dataclass
class Entries:
    keys: dict[KeyPath, Any] = field(default_factory=dict)  # wholly ours
    items: list[tuple[KeyPath, object]] = field(default_factory=list)  # for arrays that the user may have too
    pinned: set[str] = field(default_factory=set)  # the names of the packages with a version in some branch
    held: set[str] = field(default_factory=set)  # the names of the companions that have only constraints and sources
    stand_ins: dict[str, bytes] = field(default_factory=dict)  # files, by their path in the project

    def add_to(self, path: KeyPath, value: object) -> None:
        self.keys.setdefault(path, []).append(value)

    def add_item(self, path: KeyPath, item: object) -> None:
        self.items.append((path, item))

    @property
    def ownership(self) -> "Ownership":
        return Ownership([".".join(path) for path in self.keys], sorted(self.held))


class Ownership(NamedTuple):
    """Tells our entries from the user's, by the `keys` and `held` of a project's record."""

    keys: Sequence[str]
    held: Sequence[str]

    def has_item(self, item: object) -> bool:
        """For an item of one of SHARED_ARRAYS."""
        if isinstance(item, list):
            return bool(item) and all(isinstance(each, dict) and self._has_group(each.get("group")) for each in item)
        if not isinstance(item, str):
            return is_our_index(item)
        if found := _FORKING_CONSTRAINT.fullmatch(item):
            is_our_marker = label_text("") in item or not self._has_group(LABEL_GROUP)
            return is_our_marker and f"tool.uv.sources.{found[1]}" in self.keys
        if found := _HOLDING_CONSTRAINT.fullmatch(item):
            return found[1] in self.held
        return item == LABEL_GROUP

    def _has_group(self, name: object) -> bool:
        return f"dependency-groups.{name}" in self.keys


def entries_for(project: Project, branches: Sequence[PlannedBranch]) -> Entries:
    entries, markers = Entries(), _Markers(project, branches)
    lines = [line for branch in branches for span in branch.spans for line in span.lines]
    entries.pinned = {line.name for line in lines if line.url or line.specifier.startswith("==")}
    held = [line for branch in branches for span in branch.spans for line in span.held]
    indexes = {line.index for line in (*lines, *held) if line.index}
    if project.tool == POETRY:
        _add_for_poetry(entries, branches, markers)
        entries.items += [
            ((*_POETRY, "source"), {**each._asdict(), "priority": "explicit"}) for each in sorted(indexes)
        ]
        return entries
    _add_for_uv(entries, project, branches, markers)
    # A vendor's index has no dates, so uv would take nothing from it under a project's `exclude-newer`.
    undated = {"exclude-newer": False} if "exclude-newer" in project.table(*_UV) else {}
    entries.items += [((*_UV, "index"), {**each._asdict(), "explicit": True, **undated}) for each in sorted(indexes)]
    return entries


@dataclass(frozen=True)
class _Markers:
    project: Project
    branches: Sequence[PlannedBranch]

    def for_group(self, branch: PlannedBranch, span: Span) -> str:
        """A label counts before --group, as one lock cannot hold two builds for one environment."""
        system = system_marker(branch.machine.target.machine)
        rivals = (each.machine.name for each in self.branches if system_marker(each.machine.target.machine) == system)
        unlabelled = [_label(name, "!=") for name in rivals] if self.project.uses_label else []
        return " and ".join([system, *self._pythons(span), *unlabelled])

    def for_label(self, branch: PlannedBranch, span: Span) -> str:
        # The label implies the system. uv locks less if it is told, and Poetry takes longer.
        system = [] if self.project.tool == POETRY else [system_marker(branch.machine.target.machine)]
        return " and ".join([_label(branch.machine.name, "=="), *system, *self._pythons(span)])

    def _pythons(self, span: Span) -> Iterator[str]:
        minors = [numbers(python)[1] for python in span.pythons]
        if any(self.project.allows_python(f"3.{minor}") for minor in range(minors[0])):
            yield f"python_version >= '3.{minors[0]}'"
        if self.project.allows_python(f"3.{minors[-1] + 1}") and not span.is_open_ended:
            yield f"python_version < '3.{minors[-1] + 1}'"


def _label(name: str, operator: str) -> str:
    return f"platform_version {operator} '{label_text(name)}'"


def _add_for_uv(entries: Entries, project: Project, branches: Sequence[PlannedBranch], markers: _Markers) -> None:
    lines = [(line, branch, span) for branch in branches for span in branch.spans for line in span.lines]
    # uv cannot declare groups as conflicting where they belong to no project.
    names = [] if project.is_virtual_root else [branch.machine.name for branch in branches]
    groups = [*names, _NO_BRANCH] if len(names) == 1 else names  # uv sets a group apart only if it has a conflict
    entries.keys |= {(*_GROUPS, name): [] for name in groups}
    if project.uses_label:
        entries.keys[(*_GROUPS, LABEL_GROUP)] = []
        entries.add_item(DEFAULT_GROUPS, LABEL_GROUP)
    if groups:
        entries.add_item(CONFLICTS, [{"group": name} for name in groups])
    for line, branch, span in lines:
        if groups:
            _add_line(entries, branch.machine.name, line, markers.for_group(branch, span))
        if project.uses_label:
            _add_line(entries, LABEL_GROUP, line, markers.for_label(branch, span))
    if groups:
        _fork_for_groups(entries, lines, markers)
    if project.uses_label:
        for name in names:
            entries.add_to((*_GROUPS, name), {"include-group": LABEL_GROUP})
        _fork_for_labels(entries, lines, markers)
        _hold_companions(entries, branches, markers)


def _hold_companions(entries: Entries, branches: Sequence[PlannedBranch], markers: _Markers) -> None:
    """A constraint installs nothing. With it, the source also holds where only a dependency needs the package."""
    for branch in branches:
        for span in branch.spans:
            marker = markers.for_label(branch, span)
            for line in span.held:
                entries.held.add(line.name)
                entries.add_item(_CONSTRAINTS, f"{line.name}{line.specifier} ; {marker}")
                if line.index:
                    entries.add_to((*_UV, "sources", line.name), {"index": line.index.name, "marker": marker})


# uv resolves a marker apart from the rest only where one list has several lines for a package. It has to do so before
# it first meets that package, or a branch's pin or index would hold for everybody.


def _fork_for_groups(entries: Entries, lines: Sequence[tuple[Line, PlannedBranch, Span]], markers: _Markers) -> None:
    """These constraints limit nothing, but uv adds them to every list that names the package."""
    with_source = ((line.name, markers.for_group(branch, span)) for line, branch, span in lines if line.has_source)
    for name, marker in dict.fromkeys(with_source):
        entries.add_item(_CONSTRAINTS, f"{name}>=0 ; {marker}")


def _fork_for_labels(entries: Entries, lines: Sequence[tuple[Line, PlannedBranch, Span]], markers: _Markers) -> None:
    by_name: dict[str, set[str]] = {}
    for line, branch, span in lines:
        by_name.setdefault(line.name, set()).add(markers.for_label(branch, span))
    apart = {marker for own in by_name.values() if len(own) > 1 for marker in own}
    for name, own in by_name.items():
        if not own <= apart:
            entries.add_to((*_GROUPS, LABEL_GROUP), f"{name} ; {_label('', '==')}")  # which no environment has
            apart |= own


def _add_line(entries: Entries, group: str, line: Line, marker: str) -> None:
    extras = f"[{','.join(line.extras)}]" if line.extras else ""
    entries.add_to((*_GROUPS, group), f"{line.name}{extras}{line.specifier} ; {marker}")
    if source := _uv_source(line, entries):
        only_for = {} if group == LABEL_GROUP else {"group": group}
        entries.add_to((*_UV, "sources", line.name), {**source, **only_for, "marker": marker})


def _uv_source(line: Line, entries: Entries) -> dict[str, object]:
    if line.is_stand_in:
        version = line.specifier.removeprefix("==")
        folder = f"{STAND_INS}/{line.name}-{version}"
        entries.stand_ins[f"{folder}/pyproject.toml"] = _stand_in(line.name, version)
        return {"path": folder}
    if line.index:
        return {"index": line.index.name}
    return {"url": line.url} if line.url else {}


def _stand_in(name: str, version: str) -> bytes:
    return (
        f"# smartinstall stand-in, format 1. It installs nothing, where a branch has a rival of {name}.\n"
        f'[project]\nname = "{name}"\nversion = "{version}"\n\n[tool.uv]\npackage = false\n'
    ).encode()


def _add_for_poetry(entries: Entries, branches: Sequence[PlannedBranch], markers: _Markers) -> None:
    for branch in branches:
        for span in branch.spans:
            for line in span.lines:
                table = {
                    "version": line.specifier.removeprefix("==") or (None if line.url else "*"),
                    "url": line.url,
                    "extras": list(line.extras),
                    "source": line.index and line.index.name,
                    "markers": markers.for_label(branch, span),
                }
                path = (*_POETRY, "group", LABEL_GROUP, "dependencies", line.name)
                entries.add_to(path, {key: value for key, value in table.items() if value})
