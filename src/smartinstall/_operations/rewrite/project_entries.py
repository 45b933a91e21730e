"""Turn planned branches into what a uv project gets: conflicting groups or extras, sources and explicit indexes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple, TypeVar

from ..._formats.branches import Selection
from ..._formats.requirement import InstallRequirement
from ..._jobs.choosing import is_for_absent_gpu
from ..._model.text import numbers
from ..._model.variant import CPU, Variant
from ..teams.declared_builds import framework_lines
from .project_branches import PlannedBranch
from .project_lines import BranchLine, ExplicitIndex
from .project_style import ProjectStyle

STAND_INS = ".smartinstall"  # a folder beside pyproject.toml
STAND_IN_MARK = "# smartinstall stand-in"  # how the file of each stand-in begins
EMPTY_BRANCH = "smartinstall-none"  # gives a lone branch another to conflict with
_Value = TypeVar("_Value")
Source = dict[str, str]  # an entry of [tool.uv.sources]


class Mention(NamedTuple):
    """An item of one of the project's arrays that names branches of ours, and so has to come and go with them."""

    path: tuple[str, ...]
    item: object
    branches: set[Selection]


@dataclass
class Entries:
    """All that a rewrite adds to a uv project."""

    branches: dict[Selection, list[str]] = field(default_factory=dict)  # the new branches, each with its lines
    of_machines: dict[str, Selection | None] = field(default_factory=dict)  # each machine's branch, new or not
    adopted: Selection | None = None  # the new branch that has what a bare sync gave
    packages: set[str] = field(default_factory=set)  # every package that the new branches name, or that is in `bound`
    bound: set[str] = field(default_factory=set)  # in an application, the packages that only branches may require
    sources: dict[str, list[Source]] = field(default_factory=dict)  # by package
    indexes: dict[str, dict[str, object]] = field(default_factory=dict)  # by name
    constraints: list[str] = field(default_factory=list)
    exclusions: dict[str, set[str]] = field(default_factory=dict)  # by dependant
    completions: list[tuple[Selection | None, str]] = field(default_factory=list)  # lines for the project's own arrays
    mentions: list[Mention] = field(default_factory=list)  # the user's mentions of earlier branches that stay
    stand_ins: dict[str, bytes] = field(default_factory=dict)  # files, by their path in the project


def entries_for(style: ProjectStyle, plans: Sequence[PlannedBranch], served: Mapping[str, Selection | None]) -> Entries:
    """`served` has the project's own branch for each machine that needs no new one."""
    return _EntryWriter(style, Entries(of_machines=dict(served))).write(plans)


@dataclass(frozen=True)
class _EntryWriter:
    style: ProjectStyle
    entries: Entries

    def write(self, plans: Sequence[PlannedBranch]) -> Entries:
        entries, style = self.entries, self.style
        new = [plan for plan in plans if plan.machine.name not in entries.of_machines]
        if style.moves_frameworks:
            self._bind(plans)
        if new and not style.own_branches and (style.common_sources or (entries.bound and style.has_common_choice)):
            self._adopt(new)
        by_content: dict[str, Selection] = {}
        for plan in sorted(new, key=lambda plan: not style.is_plain and plan.machine.target.machine.os == "macos"):
            lines, sources = list(self._lines_of(plan)), list(self._sources_of(plan))
            # Where branches go by variant, machines with the same builds share one.
            content = plan.machine.name if style.is_plain else repr((lines, sources))
            if content not in by_content:
                taken = [branch.name for branch in entries.branches]
                by_content[content] = style.unused_name(self._names_for(plan), taken)
                self._add_branch(by_content[content], lines, sources)
                entries.packages.update(_names_in(plan))
            entries.of_machines[plan.machine.name] = by_content[content]
        if len(entries.branches) == 1 and not style.own_branches:
            # uv resolves a branch apart from the rest of the project only if it conflicts with another.
            entries.branches[style.unused_name([EMPTY_BRANCH])] = []
        return entries

    def _names_for(self, plan: PlannedBranch) -> list[str]:
        """The names to try for a branch. A project that chooses builds itself names them after variants, as `cu128`."""
        leads = [pin.build for pin in plan.resolution.pins if pin.build and pin.build.is_lead]
        if self.style.is_plain or not leads or is_for_absent_gpu(leads[0], plan.machine.target):
            return [plan.machine.name]
        if leads[0].variant == CPU and plan.machine.target.machine.gpus:  # a Mac, or a GPU that has to stay unused
            return [plan.machine.name]
        return [str(leads[0].variant).replace(".", ""), plan.machine.name]

    # What is there already

    def _bind(self, plans: Sequence[PlannedBranch]) -> None:
        """Leave an application's frameworks to its branches, so that no command without a branch brings another."""
        entries, style = self.entries, self.style
        for plan in plans:
            # A branch of the project's own must not gain what only some extra needs.
            entries.bound |= plan.required if style.own_branches else plan.bound
            entries.completions += [(None, line) for line in plan.limits if (None, line) not in entries.completions]
        locked = ((release.name, line.name) for release in style.declared.lock for line in release.dependencies)
        apart = {style.project.name, *entries.bound, *(name for plan in plans for name in plan.tied)}
        for dependant, name in (*locked, *(pair for plan in plans for pair in plan.needs)):
            is_ordinary = not style.catalog.is_runtime(dependant)
            if name in entries.bound and dependant not in apart and is_ordinary:
                entries.exclusions.setdefault(dependant, set()).add(name)
        entries.packages |= entries.bound
        for branch in style.own_branches:
            entries.completions += [(branch, line) for line in self._lacking_in(branch)]

    def _lacking_in(self, branch: Selection | None) -> Iterator[str]:
        """The lines without which a branch would lose something, once the bound packages are required nowhere else."""
        catalog, project = self.style.catalog, self.style.project
        package_of = catalog.package_of
        own = framework_lines(project, branch, catalog) if branch else []
        exact = {package_of(line.name) for line in own if "==" in str(line.req.specifier) or line.location}
        common = self._common_lines(self.entries.bound)
        for line in common:
            has_package = any(package_of(other.name) == package_of(line.name) for other in own)
            adds_limit = line.req.specifier and not any(other.req.specifier == line.req.specifier for other in own)
            if package_of(line.name) not in exact and (not has_package or adds_limit):
                yield line.text
        named = {package_of(line.name) for line in (*own, *common)}
        excluded = {name for names in self.entries.exclusions.values() for name in names}
        yield from sorted(name for name in excluded if package_of(name) not in named)

    def _common_lines(self, names: set[str]) -> list[InstallRequirement]:
        """The project's lines on these packages, outside its branches."""
        parts = [part for part in self.style.project.selections if part not in self.style.users_branches]
        return list({line.text: line for line in self.style.project.lines(parts) if line.name in names}.values())

    def _adopt(self, plans: Sequence[PlannedBranch]) -> None:
        """Move the builds of a bare sync into a branch, as their sources would otherwise hold for new branches too."""
        entries, style = self.entries, self.style
        builds = [build for plan in plans for build in style.declared.builds(None, plan.machine.target.machine)]
        variants = (Variant.mentioned_in(build.version.local or " ".join(build.extras)) for build in builds)
        names = [str(variant).replace(".", "") for variant in variants if variant and variant.vendor]
        entries.adopted = style.unused_name([*names[:1], "default"])
        planned = {name for plan in plans for name in _names_in(plan)}
        scoped = planned.intersection(style.common_sources)
        lines = list(self._lacking_in(None)) if entries.bound else [line.text for line in self._common_lines(scoped)]
        named = {line.name for line in self._common_lines(scoped)} | set(lines)
        entries.branches[entries.adopted] = [*lines, *sorted(scoped - named)]
        entries.packages |= scoped
        entries.of_machines = dict.fromkeys(entries.of_machines, entries.adopted)

    # A new branch

    def _add_branch(self, branch: Selection, lines: list[str], sources: Sequence[tuple[str, Source, str]]) -> None:
        self.entries.branches[branch] = lines
        for name, source, marker in sources:
            if source:
                table = {**source, branch.kind: branch.name, **({"marker": marker} if marker else {})}
                self.entries.sources.setdefault(name, []).append(table)
            if any(other == name and its != source for other, its, _ in sources) and name not in self.entries.bound:
                # uv before 0.14 reports conflicting indexes unless each marker has a constraint, however loose.
                self.entries.constraints.append(f"{name}>=0; {marker}")

    def _lines_of(self, plan: PlannedBranch) -> Iterator[str]:
        for name in _names_in(plan):
            yield from (
                f"{text}; {marker}" if marker else text for text, marker in self._runs(plan, name, self._text_of)
            )
        if plan.system and (first := plan.spans[0].lines):
            # uv resolves systems apart only where a package has a line for each.
            elsewhere = plan.system.replace("==", "!=").replace(" and ", " or ")
            yield f"{next((line for line in first if line.is_stand_in), first[0]).name}; {elsewhere}"

    def _sources_of(self, plan: PlannedBranch) -> Iterator[tuple[str, Source, str]]:
        """Each package's name, with its source and the marker for that."""
        return ((name, *run) for name in _names_in(plan) for run in self._runs(plan, name, self._source_of))

    def _runs(
        self, plan: PlannedBranch, name: str, value_of: Callable[[BranchLine], _Value]
    ) -> Iterator[tuple[_Value, str]]:
        """Each value that a package's line has for a run of Pythons, with the marker for that run.

        The last run has no upper end, so that a later Python fails for want of a wheel, and gets no other build.
        """
        lines = [next((line for line in span.lines if line.name == name), None) for span in plan.spans]
        starts = [numbers(span.pythons[0])[1] for span in plan.spans]
        for _, run in groupby(range(len(lines)), key=lambda place: (line := lines[place]) and [value_of(line)]):
            first, *others = run
            following = max([first, *others]) + 1
            limits = [plan.system] if plan.system else []
            if any(self.style.project.allows_python(f"3.{minor}") for minor in range(starts[first])):
                limits.append(f"python_version >= '3.{starts[first]}'")
            if following < len(lines):
                limits.append(f"python_version < '3.{starts[following]}'")
            if line := lines[first]:
                yield value_of(line), " and ".join(limits)

    def _text_of(self, line: BranchLine) -> str:
        """The index tells the variant, so a label is written only where the project's own branches have labels."""
        keeps_label = not line.index or any(other.labels for other in self.style.own_framework_lines)
        specifier = line.specifier if keeps_label else line.specifier.partition("+")[0]
        return f"{line.name}[{','.join(line.extras)}]{specifier}" if line.extras else f"{line.name}{specifier}"

    def _source_of(self, line: BranchLine) -> Source:
        if line.is_stand_in:
            version = line.specifier.removeprefix("==")
            folder = f"{STAND_INS}/{line.name}-{version}"
            self.entries.stand_ins[f"{folder}/pyproject.toml"] = _stand_in(line.name, version)
            return {"path": folder}
        if line.index:
            return {"index": self._index_name(line.index)}
        return {"url": line.url} if line.url else {}

    def _index_name(self, index: ExplicitIndex) -> str:
        """The name of the project's index with this address. If it has none, one is added in the style of its own."""
        project = self.style.project
        own = {str(table["url"]).rstrip("/"): str(table["name"]) for table in project.indexes if "name" in table}
        name, url = index.name, index.url
        for own_url, own_name in own.items():
            address = self.style.declared.on_vendor_index(own_url)
            if address and address.name == index.vendor and Variant.parse(address.path):
                url = own_url.removesuffix(address.path) + index.variant
                name = own_name.replace(address.path, index.variant) if address.path in own_name else name
        if url in own:
            return own[url]
        name = f"{name}-builds" if name in own.values() else name
        # A vendor's index has no dates, so uv would take nothing from it under a project's `exclude-newer`.
        undated = {"exclude-newer": False} if index.vendor and "exclude-newer" in project.table("tool", "uv") else {}
        self.entries.indexes[name] = {"name": name, "url": url, "explicit": True, **undated}
        return name


def _names_in(plan: PlannedBranch) -> list[str]:
    return list(dict.fromkeys(line.name for span in plan.spans for line in span.lines))


def _stand_in(name: str, version: str) -> bytes:
    return (
        f"{STAND_IN_MARK}, format 1. It installs nothing, where a branch has a rival of {name}.\n"
        f'[project]\nname = "{name}"\nversion = "{version}"\n\n[tool.uv]\npackage = false\n'
    ).encode()
