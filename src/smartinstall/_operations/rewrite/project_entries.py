"""Turn a project's branches into values for its pyproject.toml: conflicting groups, sources and explicit indexes."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..._catalog.wheel_tags import system_marker
from ..._formats.branches import Branch, ProjectRecord
from ..._formats.migration import FORMER_ARRAYS, is_former_item
from ..._formats.pyproject import MachineEntry, Project, is_our_index
from ..._formats.toml_editor import KeyPath, TomlEditor, value_at
from ..._model.errors import SmartinstallError, UsageError
from ..._model.text import numbers
from ..teams.machines import distinct
from .project_branches import BranchLine, PlannedBranch, Span

STAND_INS = ".smartinstall"  # a folder beside pyproject.toml
CONFLICTS: KeyPath = ("tool", "uv", "conflicts")
CONSTRAINTS: KeyPath = ("tool", "uv", "constraint-dependencies")
INDEXES: KeyPath = ("tool", "uv", "index")
_SOURCES: KeyPath = ("tool", "uv", "sources")
_EMPTY_GROUP = "smartinstall-none"
MACHINES: KeyPath = ("tool", "smartinstall", "machines")
RECORD: KeyPath = ("tool", "smartinstall", "rewrite")
# The arrays that may hold both our items and the user's, each with the value that means the same as its absence.
SHARED_ARRAYS: Mapping[KeyPath, object] = {CONFLICTS: [], CONSTRAINTS: [], INDEXES: [], **FORMER_ARRAYS}
_SPLITTING_CONSTRAINT = re.compile(r"([\w-]+) *>= *0 *; *sys_platform.*platform_machine.*")


@dataclass
class Entries:
    keys: dict[KeyPath, list[Any]] = field(default_factory=dict)  # the arrays that hold nothing of the user's
    items: list[tuple[KeyPath, object]] = field(default_factory=list)  # for the arrays that the user may have too
    pinned: set[str] = field(default_factory=set)  # the packages that some branch holds to one version
    stand_ins: dict[str, bytes] = field(default_factory=dict)  # files, by their path in the project

    @property
    def dotted_keys(self) -> list[str]:
        return [".".join(path) for path in self.keys]


def entries_for(project: Project, branches: Sequence[PlannedBranch]) -> Entries:
    groups = [branch.machine.name for branch in branches]
    if len(groups) == 1:
        groups.append(_EMPTY_GROUP)  # uv resolves a group apart from the project only if it conflicts with another
    entries = Entries({("dependency-groups", name): [] for name in groups})
    entries.items.append((CONFLICTS, [{"group": name} for name in groups]))
    for branch in branches:
        system = system_marker(branch.machine.target.machine)
        for span in branch.spans:
            marker = " and ".join([system, *_python_limits(project, span)])
            for line in span.lines:
                _add_line(entries, branch.machine.name, line, marker)
        entries.keys["dependency-groups", branch.machine.name] += _line_for_other_systems(branch, system)
    splitting = dict.fromkeys(line for branch in branches for line in _splitting_constraints(entries, branch))
    entries.items += [(CONSTRAINTS, line) for line in splitting]
    indexes = {line.index for branch in branches for span in branch.spans for line in span.lines if line.index}
    # A vendor's index has no dates, so uv would take nothing from it under a project's `exclude-newer`.
    undated = {"exclude-newer": False} if "exclude-newer" in project.table("tool", "uv") else {}
    entries.items += [(INDEXES, {**index._asdict(), "explicit": True, **undated}) for index in sorted(indexes)]
    return entries


def _python_limits(project: Project, span: Span) -> Iterator[str]:
    """Markers that keep out the Pythons which the project takes and the span does not cover."""
    minors = [numbers(python)[1] for python in span.pythons]
    if any(project.allows_python(f"3.{minor}") for minor in range(minors[0])):
        yield f"python_version >= '3.{minors[0]}'"
    if project.allows_python(f"3.{minors[-1] + 1}"):
        yield f"python_version < '3.{minors[-1] + 1}'"


def _line_for_other_systems(branch: PlannedBranch, system: str) -> list[str]:
    """On any other system, the group asks for the framework with no pin, as the project did.

    uv resolves systems apart only where a package has a line for each. Without this line the branch's pins would hold
    on every system, and a dependency that needs another torch on Windows could not be locked.
    """
    span = branch.spans[0]
    rivals = [line.name for line in span.lines if line.is_stand_in]
    names = [*rivals, *(build.name for build in span.builds), *(line.name for line in span.lines)]
    elsewhere = system.replace("==", "!=").replace(" and ", " or ")
    return [f"{name} ; {elsewhere}" for name in names[:1]]


def _splitting_constraints(entries: Entries, branch: PlannedBranch) -> Iterator[str]:
    """For a package that a branch takes from one source on some Pythons, and from another source on others.

    uv before 0.14 reports conflicting indexes if the project's dependencies name such a package, unless a constraint
    for each marker makes it resolve those Pythons apart. The constraints rule out no version.
    """
    for path, items in entries.keys.items():
        if path[:-1] != _SOURCES:
            continue
        sources = [source for source in items if source["group"] == branch.machine.name]
        if len({source.get("index") or source.get("url") or source.get("path") for source in sources}) > 1:
            yield from (f"{path[-1]}>=0 ; {source['marker']}" for source in sources)


def _add_line(entries: Entries, group: str, line: BranchLine, marker: str) -> None:
    extras = f"[{','.join(line.extras)}]" if line.extras else ""
    entries.keys["dependency-groups", group].append(f"{line.name}{extras}{line.specifier} ; {marker}")
    if line.url or line.specifier.startswith("=="):
        entries.pinned.add(line.name)
    if source := _source_of(line, entries):
        sources = entries.keys.setdefault((*_SOURCES, line.name), [])
        sources.append({**source, "group": group, "marker": marker})


def _source_of(line: BranchLine, entries: Entries) -> dict[str, object]:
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


# Putting the entries into a pyproject.toml, and taking them out again


def is_our_item(item: object, record: ProjectRecord) -> bool:
    """Whether smartinstall added this item to one of the shared arrays."""
    if isinstance(item, list):
        groups = [member.get("group") if isinstance(member, dict) else None for member in item]
        return bool(groups) and all(f"dependency-groups.{group}" in record.keys for group in groups)
    if not isinstance(item, str):
        return is_our_index(item)
    if found := _SPLITTING_CONSTRAINT.fullmatch(item):
        return f"tool.uv.sources.{found[1]}" in record.keys
    return is_former_item(item, record)


def put_record(editor: TomlEditor, table: Mapping[str, object], branches: Sequence[PlannedBranch]) -> None:
    for key, value in table.items():
        if value:
            editor.set((*RECORD, key), value)
    for branch in branches:
        for span in branch.spans:
            saved = Branch(
                name=branch.machine.name, target=branch.machine.target, pythons=span.pythons, builds=span.builds
            )
            editor.add_item((*RECORD, "branches"), saved.to_table())


def put_machines(editor: TomlEditor, project: Project, machines: Sequence[MachineEntry]) -> None:
    """`machines` begins with those that the project lists already."""
    if value_at(project.document, MACHINES) is None:
        editor.set(MACHINES, [machine.to_toml() for machine in machines])
        return
    for machine in machines[len(distinct(project.machines)) :]:
        editor.add_item(MACHINES, machine.to_toml(), at_end=True)


def put_in(editor: TomlEditor, project: Project, added: Entries) -> None:
    for path in dict.fromkeys(path for path, _ in added.items):
        if path != INDEXES and value_at(project.document, path) is None:  # an index gets a header of its own
            editor.set(path, [])
    for path, value in added.keys.items():
        editor.set(path, value)
    for path, item in added.items:
        editor.add_item(path, item)


def take_out(editor: TomlEditor, project: Project, record: ProjectRecord) -> None:
    """Remove the record and the branches. The list of machines stays."""
    editor.remove(RECORD)
    for key in record.keys:
        editor.remove(tuple(key.split(".")))
    for path in SHARED_ARRAYS:
        editor.remove_items(path, lambda item: is_our_item(item, record))
    for path, neutral in SHARED_ARRAYS.items():
        if not record.has_created(path):
            continue
        left = Project(project.path, editor.to_bytes())
        # uv fails on a default group that does not exist.
        is_needed = path[0] == "dependency-groups" and path[1] in left.table("tool", "uv").get("default-groups", ())
        if value_at(left.document, path) == neutral and not editor.has_comment(path) and not is_needed:
            editor.remove(path)


def take_out_machines(editor: TomlEditor, record: ProjectRecord | None) -> None:
    """Remove the list of machines, unless the user wrote it. A project may have the list and no record."""
    if editor.has_added(MACHINES[:-1]) or (record and record.has_created(MACHINES)):
        editor.remove(MACHINES)


def check_result(result: Project, plain: Project) -> None:
    """Refuse a result from which --undo would not give `plain` back, as TOML has many ways to write a table."""
    assert result.record is not None
    with suppress(UsageError):
        editor = TomlEditor(result.data)
        take_out(editor, result, result.record)
        if _without_settings(Project(plain.path, editor.to_bytes()).document) == _without_settings(plain.document):
            return
    raise SmartinstallError(f"{plain.path} could not be edited safely; write its [tool] tables with plain headers")


def _without_settings(value: object) -> object:
    """A document without [tool.smartinstall], and without empty tables."""
    if not isinstance(value, dict):
        return value
    pruned = {key: _without_settings(inner) for key, inner in value.items() if key != "smartinstall"}
    return {key: inner for key, inner in pruned.items() if inner != {}}


def stand_ins_in(folder: Path) -> Iterator[Path]:
    paths = (folder / STAND_INS).glob("*/pyproject.toml")
    return (path for path in paths if path.read_bytes().startswith(b"# smartinstall stand-in"))
