"""Judge what a project's own lock holds for this machine, branch by branch."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ..._catalog.build import Build
from ..._catalog.family import Family
from ..._catalog.fit import pairing_incompatibility
from ..._catalog.known_builds import SavedBuild, restore_builds
from ..._catalog.supply import libraries_to_supply
from ..._catalog.wheel_tags import marker_environment, wheel_tags_of
from ..._formats.branches import Selection
from ..._formats.tool_locks import LockedRelease
from ..._installers.project_tools import ProjectTool
from ..._jobs.choosing import Fit, fit_of_builds, gpus_driven_by, is_for_absent_gpu
from ..._jobs.context import Context
from ..._machine.model import Machine, Target, discrete_architectures
from ..._model.releases import Link, wheel_tag
from ..._model.variant import CPU, Variant
from .declared_builds import branches_of, wheel_reader
from .machines import declare_entry


class Flaw(NamedTuple):
    """Why one family's locked builds do not suit the machine."""

    reason: str  # the rest of a sentence that starts with the branch's name
    is_fatal: bool = True  # False if the builds do run, though not as they should
    spares_lead: bool = False  # the lead is right, and something beside it is wrong or missing


class LockedChoice(NamedTuple):
    """What the project's tool installs with one branch, or with none."""

    branch: Selection | None
    options: Sequence[str]  # the tool's options that select the branch
    releases: Sequence[LockedRelease]
    builds: Sequence[Build]
    fit: Fit
    flaws: Mapping[Family, Flaw]

    @property
    def runs(self) -> bool:
        return not any(flaw.is_fatal for flaw in self.flaws.values())

    def __str__(self) -> str:
        return str(self.branch or "the project as it is locked")


@dataclass(frozen=True)
class LockJudge:
    context: Context
    tool: ProjectTool

    @cached_property
    def _declared(self) -> list[Selection]:
        return branches_of(self.tool.project, self.context.catalog)

    @cached_property
    def _options(self) -> dict[Selection | None, list[str]]:
        """The branches to choose among, which are those that the user's options name if they name any."""
        project = self.tool.project
        # A name such as `cuda` may also bring in a build by way of another package.
        by_name = (part for part in project.selections if Variant.mentioned_in(part.name))
        branches = list(dict.fromkeys([*self._declared, *by_name]))
        named: list[Selection | None] = [branch for branch in branches if self.tool.is_selected(branch)]
        rivals = project.conflicting_parts or branches
        return {branch: self.tool.selecting(branch, rivals) if branch else [] for branch in named or [None, *branches]}

    def choices(self, target: Target) -> list[LockedChoice]:
        """What each branch would install on `target`, the best first."""
        machines = {entry.name: entry for entry in self.tool.project.machines}
        folder, here = self.tool.project.folder, target.machine

        def planned_for(branch: Selection | None) -> Machine | None:
            entry = machines.get(branch.name) if branch else None
            return entry and declare_entry(entry, folder, here.python).target.machine

        def rank(choice: LockedChoice) -> tuple[object, ...]:
            is_for_this_kind = any(
                build.variant.vendor and not is_for_absent_gpu(build, target) for build in choice.builds
            )
            planned = planned_for(choice.branch)
            is_own = planned is not None and _hardware(planned) == _hardware(here)
            nearness = (is_for_this_kind, choice.runs) if choice.flaws else (True, True)
            is_meant = choice.branch is not None or is_bare_meant(choice)
            quality = (bool(choice.builds), not choice.flaws, *nearness, choice.fit.rank[:3])
            return not is_for_other_system(choice), *quality, is_meant, choice.branch is None, is_own, choice.fit.rank

        def is_for_other_system(choice: LockedChoice) -> bool:
            """Whether the branch needs a package with no file for this machine, which another branch does not need."""
            return any(lacking[choice.branch] - other for other in lacking.values())

        def is_bare_meant(bare: LockedChoice) -> bool:
            """Whether the builds of a bare sync are intended: a branch is a default, or gives the same releases."""
            has_default = any(branch in self.tool.project.default_parts for branch in self._options)
            is_as_good = any(other.branch and not other.flaws and other.releases == bare.releases for other in choices)
            return has_default or is_as_good

        # A Mac's branch names no index, so on other systems it has whichever build the default index has.
        of_macs = [branch for branch in self._options if (machine := planned_for(branch)) and machine.os == "macos"]
        branches = [branch for branch in self._options if here.os == "macos" or branch not in of_macs]
        choices = [self._judge(branch, target) for branch in branches or self._options]
        choices = [choice for choice in choices if not self._is_feature(choice, choices)]
        lacking = {choice.branch: self._uninstallable(choice, here) for choice in choices}
        return sorted(choices, key=rank, reverse=True)

    def _is_feature(self, choice: LockedChoice, choices: Sequence[LockedChoice]) -> bool:
        """Whether an extra such as `gpu` only adds packages or a further framework, and so is the user's choice."""
        bare = next((other for other in choices if other.branch is None), None)
        if bare is None or choice is bare:
            return False
        if choice.branch not in self._declared and (choice.builds, choice.flaws) == (bare.builds, bare.flaws):
            return True
        families = {build.family for build in bare.builds}
        has_rival = choice.branch in self.tool.project.conflicting_parts
        return bool(families) and not has_rival and not families.issuperset(build.family for build in choice.builds)

    def _uninstallable(self, choice: LockedChoice, machine: Machine) -> set[str]:
        """The packages with no file for this machine. Builds and their libraries can be replaced, so do not count."""
        catalog, lacking = self.context.catalog, lacking_files(choice.releases, machine)
        return {name for name in lacking if not catalog.is_hardware_bound(name)}

    def has_files_for(self, machine: Machine) -> bool:
        """Whether some branch's frameworks have wheels for this machine's Python."""
        selections = (self._frameworks(options, machine) for options in self._options.values())
        return any(releases and not lacking_files(releases, machine) for releases in selections)

    def _frameworks(self, options: Sequence[str], machine: Machine) -> list[LockedRelease]:
        releases = self.tool.locked(options, marker_environment(machine))
        return [release for release in releases if self.context.catalog.member(release.name)]

    def _judge(self, branch: Selection | None, target: Target) -> LockedChoice:
        options, machine = self._options[branch], target.machine
        releases = self.tool.locked(options, marker_environment(machine))
        inspect = wheel_reader(self.context, self.tool.project, target)
        builds = restore_builds(self._saved_builds(branch, releases), self.context.catalog, machine, inspect)
        flaws = {lead.family: self._flaw(lead, builds, releases, target) for lead in builds if lead.is_lead}
        fit = fit_of_builds(builds, target, self.context.catalog)
        found = {family: flaw for family, flaw in flaws.items() if flaw}
        return LockedChoice(branch, options, releases, builds, fit, found)

    def _saved_builds(self, branch: Selection | None, releases: Sequence[LockedRelease]) -> Iterator[SavedBuild]:
        """The locked frameworks, each with the extras that select its variant, as in `jax[cuda12]`."""
        parts = [part for part in self.tool.project.selections if part == branch or self.tool.is_selected(part)]
        asked = [(line.name, tuple(line.req.extras)) for line in self.tool.project.lines(parts)]
        asked += [
            (line.name, line.extras) for release in releases for line in release.dependencies if not line.for_extra
        ]
        for name, version in dict.fromkeys((release.name, release.version) for release in releases):
            if version and self.context.catalog.member(name):
                extras = {extra for other, extras in asked if other == name for extra in extras}
                yield SavedBuild(name, version, tuple(sorted(filter(Variant.mentioned_in, extras))))

    def _flaw(
        self, lead: Build, builds: Sequence[Build], releases: Sequence[LockedRelease], target: Target
    ) -> Flaw | None:
        catalog, machine, family = self.context.catalog, target.machine, lead.family
        members = {build.name: build for build in builds if build.family is family}
        fit, is_on_cpu = fit_of_builds([lead], target, catalog), family.name in self.context.families_on_cpu()
        lacking = lacking_files([release for release in releases if release.name in members], machine)
        if lead.name in lacking:
            return Flaw(f"has {lead}, which has no wheel for this machine")
        if fit.problem:
            return Flaw(fit.problem)
        # Another distribution in the lead's place would leave each package that requires the lead unsatisfied.
        may_change = not family.has_rivals or lead.name in self._named_by_project
        # Beside a framework with a GPU build, one on the CPU is a passing dependency, or is there on purpose.
        may_change = may_change and all(other.variant == CPU for other in builds if other.is_lead)
        if fit.unused_gpu and may_change and not is_on_cpu:
            return Flaw(fit.unused_gpu, is_fatal=False)
        if is_for_absent_gpu(lead, target) and not family.has_rivals:
            return Flaw(f"has {lead}, which is for a GPU that this machine lacks", is_fatal=False)
        for companion in members.values():
            if companion.name in lacking:
                return Flaw(f"has {companion}, which has no wheel for this machine", spares_lead=True)
            if found := pairing_incompatibility(companion, lead):
                return Flaw(f"has {companion.name} {companion.version}, which {found.reason}", spares_lead=True)
        names, major = {release.name for release in releases}, lead.variant.cuda_major or 0
        needed = libraries_to_supply(lead, machine) if gpus_driven_by(lead, target) else []
        if missing := [library.title for library in needed if library.distribution(major) not in names]:
            return Flaw(f"has {lead} without {missing[0]}, which it loads", is_fatal=False, spares_lead=True)
        return None

    @cached_property
    def _named_by_project(self) -> set[str]:
        return {line.name for line in self.tool.project.lines(self.tool.project.selections)}


def lacking_files(releases: Sequence[LockedRelease], machine: Machine) -> list[str]:
    """The packages of which the lock has wheels alone, and none for this machine."""
    tags = wheel_tags_of(machine)
    usable: dict[str, bool] = {}
    for release in releases:
        wheel_tags = [wheel_tag(Link("", filename)) for filename in release.filenames]
        has_file = not wheel_tags or any(tag is None or tags.rank(tag) for tag in wheel_tags)
        usable[release.name] = has_file or usable.get(release.name, False)
    return [name for name, has_file in usable.items() if not has_file]


def _hardware(machine: Machine) -> tuple[object, ...]:
    return machine.os, machine.arch, discrete_architectures(machine)
