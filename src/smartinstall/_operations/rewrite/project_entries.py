"""Turn a project's branches into values for its pyproject.toml: conflicting groups, sources and explicit indexes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..._catalog.wheel_tags import system_marker
from ..._formats.pyproject import Project
from ..._formats.toml_editor import KeyPath
from ..._model.text import numbers
from .project_branches import PlannedBranch, Span
from .project_lines import BranchLine

STAND_INS = ".smartinstall"  # a folder beside pyproject.toml
CONFLICTS: KeyPath = ("tool", "uv", "conflicts")
CONSTRAINTS: KeyPath = ("tool", "uv", "constraint-dependencies")
INDEXES: KeyPath = ("tool", "uv", "index")
_SOURCES: KeyPath = ("tool", "uv", "sources")
_EMPTY_GROUP = "smartinstall-none"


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
