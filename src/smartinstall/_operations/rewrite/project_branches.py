"""Plan one machine's branch of a project, for every Python that the project takes.

uv locks all of a project at once. So a branch must suit the project's extras and groups too, though it pins only the
frameworks that a bare sync installs.
"""

import os
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ..._builds.resolution import Pin, Resolution
from ..._catalog.family import Family
from ..._catalog.known_builds import SavedBuild, known_builds
from ..._formats.pyproject import MachineEntry, Project
from ..._formats.request import Request
from ..._formats.requirement import InstallRequirement, parse_requirement
from ..._index.client import IndexClient
from ..._installers.project_tools import Selection
from ..._jobs import planning
from ..._jobs.context import Context
from ..._jobs.events import Started
from ..._jobs.inputs import by_package
from ..._jobs.job import Job
from ..._jobs.opening import open_for_new_environment
from ..._jobs.planning import open_planner
from ..._model.errors import IndexFailure, NoBuildError, SmartinstallError
from ..._model.text import holds_token, listed, numbers, without_credentials, without_login
from ..._model.variant import CPU
from ..teams.machines import TeamMachine, declare_entry, nearest_first
from ..teams.own_variants import own_variants, selections_of
from ..teams.team_plan import Versions, versions_in

_SECONDS_FOR_OPTIONAL_PARTS = 60  # on each machine, no further set of extras and groups is tried after this time
ROOMIEST_MACHINE = MachineEntry("a100")  # nearly every package has a wheel for this machine

# A resolution as a branch's requirements


class ExplicitIndex(NamedTuple):
    name: str
    url: str


@dataclass(frozen=True)
class BranchLine:
    """One requirement of a branch, with where it comes from."""

    name: str
    specifier: str
    extras: tuple[str, ...] = ()
    index: ExplicitIndex | None = None
    url: str = ""
    is_stand_in: bool = False  # an empty project of this name keeps a rival distribution out


def lines_of(resolution: Resolution, client: IndexClient, addresses: Mapping[str, str]) -> Iterator[BranchLine]:
    for pin in resolution.pins:
        if not pin.is_user_file:
            yield _pin_line(pin, client, addresses)
            written = (
                line.name for line, own in resolution.pinned.items() if own.name == pin.name and not line.constraint
            )
            for name in sorted({*written, *pin.stands_in_for} - {pin.name}):
                yield BranchLine(name, f"=={pin.version.public}", is_stand_in=True)
    for constraint in resolution.constraints:
        requirement = constraint.requirement
        yield BranchLine(constraint.name, str(requirement.specifier), tuple(sorted(requirement.extras)))


def _pin_line(pin: Pin, client: IndexClient, addresses: Mapping[str, str]) -> BranchLine:
    """The vendor's index for the variant is preferred to the file's URL, as an index serves every Python."""
    line = BranchLine(pin.name, f"=={pin.version}", pin.extras)
    if not pin.vendor_index or pin.link is None:
        return line
    index = f"{addresses[pin.vendor_index]}/{pin.variant}"
    if not (pin.needs_url and pin.build) and _lists(client, f"{index}/{pin.name}/", pin):
        name = f"smartinstall-{pin.vendor_index}-{pin.variant}".replace(".", "-")
        return replace(line, index=ExplicitIndex(name, _public(index)))
    return replace(line, specifier="", url=_public(pin.link.url))


def _lists(client: IndexClient, url: str, pin: Pin) -> bool:
    assert pin.link is not None
    if client.offline:
        return pin.link.url.startswith(without_login(url).removesuffix(f"{pin.name}/"))
    with suppress(IndexFailure):
        page = client.page(url, refresh=True)  # the build may be newer than the cache
        return bool(page and any(link.filename == pin.link.filename for link in page.links))
    return False


def _public(url: str) -> str:
    """The URL without its login, as a project is shared. uv gets the login from its own settings."""
    if holds_token(url):
        raise SmartinstallError(
            f"{without_credentials(url)} holds a token or a signature, which must not go into a project"
        )
    return without_login(url)


# Planning a branch


class Span(NamedTuple):
    """A branch's requirements for a run of consecutive Python versions."""

    pythons: tuple[str, ...]
    lines: tuple[BranchLine, ...]
    builds: tuple[SavedBuild, ...]


class PlannedBranch(NamedTuple):
    machine: TeamMachine
    spans: Sequence[Span]
    resolution: Resolution  # the plan to show, which is that for the first Python that worked


@dataclass(frozen=True)
class BranchPlanner:
    context: Context
    project: Project
    options: Request
    selected: Sequence[Selection]  # the extras and groups that count as required, beside the dependencies
    python_is_fixed: bool  # the user named the Python, so the branch must work with that one
    _for_everything: dict[object, Versions] = field(default_factory=dict)  # a cache, by the value of --on-cpu

    def plan(self, machine: TeamMachine, kept: Versions) -> PlannedBranch:
        """`kept` are the releases to stay with, if they suit the machine."""
        self.context.on_event(Started(f"Choosing builds for {machine.name}"))
        self._refuse_unreadable_dependencies(machine)
        pythons = nearest_first(self.project.pythons or [machine.target.machine.python], machine.target.machine.python)
        machine, required = self._first_that_works(machine, pythons[:1] if self.python_is_fixed else pythons, kept)
        return self._with_optional_frameworks_on_cpu(required)._plan_around(machine, required, pythons, kept)

    def _refuse_unreadable_dependencies(self, machine: TeamMachine) -> None:
        """If a project's dynamic dependencies cannot be read, the resolver would plan as if it had none."""
        job = self._job(machine, ())
        folders = {project.folder for project in (self.project, *self.project.members)}
        locations = (line.location for line in job.request.requirements if line.location)
        for location in (path for path in locations if Path(os.path.normpath(path)) in folders):
            with open_planner(job) as planner:
                if planner.repository.read_project(location, location) is None:
                    raise SmartinstallError(
                        f"cannot learn what {location} requires, so the branches would be incomplete",
                        ["Its dependencies are dynamic, and its build failed. `pip install .` there shows why."],
                    )

    def _with_optional_frameworks_on_cpu(self, required: Resolution) -> "BranchPlanner":
        """A framework that only an extra needs gets no GPU build, so it must not limit the CUDA of the others."""
        if not required.pins and not required.constraints:
            return self
        branched, machine = {pin.build.family for pin in required.pins if pin.build}, required.target.machine
        others = (family for family in self.context.catalog.families.values() if family not in branched)
        leads = [
            family.lead for family in others if any(build.variant == CPU for build in known_builds(family, machine))
        ]
        return replace(self, context=self.context.with_settings(on_cpu=(*self.context.settings.on_cpu, *leads)))

    def _plan_around(
        self, machine: TeamMachine, required: Resolution, pythons: Sequence[str], kept: Versions
    ) -> PlannedBranch:
        others, whole = self._with_what_fits(machine, required, kept)
        first, warnings = machine.target.machine.python, list(self._warnings(machine, required, others, whole))
        trimmed = {first: _trimmed(whole, required)}
        # Resolving every extra and group for every Python takes minutes, so only their limits on builds carry over.
        on_builds = tuple(_lines_on_builds(whole, trimmed[first]))
        for python in (other for other in pythons if other != first):
            nearest = trimmed[nearest_first(list(trimmed), python)[0]]
            for lines in dict.fromkeys([on_builds, ()]):
                with suppress(NoBuildError):
                    resolution = self._resolve(machine.with_python(python), (), versions_in(nearest), lines)
                    trimmed[python] = _trimmed(resolution, required)
                    break
        shown = replace(trimmed[first], warnings=tuple(warnings))
        return PlannedBranch(machine, list(self._spans(machine, trimmed)), shown)

    def _first_that_works(
        self, machine: TeamMachine, pythons: Sequence[str], kept: Versions
    ) -> tuple[TeamMachine, Resolution]:
        for python in pythons:
            with suppress(NoBuildError):
                return machine.with_python(python), self._resolve(machine.with_python(python), (), kept)
        try:
            return machine.with_python(pythons[0]), self._resolve(
                machine.with_python(pythons[0]), (), kept, advise=True
            )
        except NoBuildError as refusal:
            hints = [*refusal.hints, "smartinstall never changes a project's own dependencies."]
            worded = NoBuildError(f"no branch for {machine.name}: {refusal.message}", hints)
            worded.ways_out = refusal.ways_out
            raise worded from None

    @cached_property
    def _optional(self) -> list[Selection]:
        """The other extras and groups, without those that exclude each other or are for other hardware."""
        apart = {*own_variants(self.project, self.context.catalog), *self.selected}
        apart.update(Selection(*member) for members in self.project.conflicts for member in members)
        return [part for part in selections_of(self.project) if part not in apart]

    def _with_what_fits(
        self, machine: TeamMachine, required: Resolution, kept: Versions
    ) -> tuple[list[Selection], Resolution]:
        """The extras and groups that can be installed beside the required packages, with the plan for them all.

        They are tried together first. A set that does not fit is halved, so that one extra for Linux alone does not
        keep the limits of all the others from holding on a Mac.
        """
        fitting: list[Selection] = []
        best, waiting = required, [self._optional] if self._optional else []
        deadline = time.monotonic() + _SECONDS_FOR_OPTIONAL_PARTS
        while waiting and time.monotonic() < deadline:
            parts = waiting.pop()
            with suppress(NoBuildError):
                resolution = self._resolve(machine, [*fitting, *parts], kept)
                if _families_on_gpu(required) <= _families_on_gpu(resolution):
                    fitting, best = [*fitting, *parts], resolution
                    continue
            waiting += [parts[len(parts) // 2 :], parts[: len(parts) // 2]] if len(parts) > 1 else []
        if len(fitting) < len(self._optional) and self._releases_for_everything:
            # uv still locks the other parts for this machine, so the builds should be releases that they accept.
            with suppress(NoBuildError):
                best = self._resolve(machine, fitting, {**kept, **self._releases_for_everything})
        return fitting, best

    @property
    def _releases_for_everything(self) -> Versions:
        key = self.context.settings.on_cpu
        if key not in self._for_everything:
            self._for_everything[key] = self._resolve_everything()
        return self._for_everything[key]

    def _resolve_everything(self) -> Versions:
        python = nearest_first(self.project.pythons or ["3.12"], "3.12")[0]
        with suppress(NoBuildError):
            resolution = self._resolve(declare_entry(ROOMIEST_MACHINE, Path(), python), self._optional, {})
            return by_package({pin.name: pin.version for pin in resolution.pins if pin.build}, self.context.catalog)
        return {}

    def _job(self, machine: TeamMachine, parts: Collection[Selection], lines: Sequence[InstallRequirement] = ()) -> Job:
        wanted = (*self.selected, *parts)
        extras = [part.name for part in wanted if part.kind == "extra"]
        groups = [part.name for part in wanted if part.kind == "group"]
        request = self.options.adding(*self.project.requirements(extras, groups), *lines)
        quiet = replace(self.context, on_event=lambda event: None)  # `plan` reports once for each machine
        return replace(open_for_new_environment(quiet, request, machine.target), can_drop_rivals=True)

    def _resolve(
        self,
        machine: TeamMachine,
        parts: Collection[Selection],
        kept: Versions,
        lines: Sequence[InstallRequirement] = (),
        *,
        advise: bool = False,
    ) -> Resolution:
        resolution = planning.plan(self._job(machine, parts, lines), prefer=kept, advise=advise)
        _refuse_contradicted_lines(resolution)
        return resolution

    def _warnings(
        self, machine: TeamMachine, required: Resolution, others: Collection[Selection], whole: Resolution
    ) -> Iterator[str]:
        own = _trimmed(whole, required)
        if required.pins and not versions_in(required).items() >= _builds(own).items():
            with suppress(NoBuildError):
                required = self._resolve(machine, (), _builds(own))
        yield from (required if required.pins else whole).warnings
        if left_out := [part for part in self._optional if part not in others]:
            names = listed(left_out, at_most=8)
            yield f"No way was found to install {names} on {machine.name} beside the rest, so locking may fail on that"
        if unpinned := [
            pin.build.package for pin in whole.pins if pin.build and pin.build.is_lead and pin not in own.pins
        ]:
            yield (
                f"The branches leave {listed(unpinned)} as it was, since only an extra or a group needs it."
                " To change that, name it with --extra or --group"
            )
        if own.to_compile:
            names = listed(package.name for package in own.to_compile)
            yield f"{names} has no wheel for {machine.name}, and has to be compiled there"

    def _spans(self, machine: TeamMachine, resolutions: dict[str, Resolution]) -> Iterator[Span]:
        with open_planner(self._job(machine, ())) as planner:
            addresses = planner.repository.vendor_indexes
            lines = {
                python: tuple(lines_of(resolution, planner.client, addresses))
                for python, resolution in resolutions.items()
            }
        runs: list[list[str]] = []
        for python in sorted(resolutions, key=numbers):
            previous = runs[-1][-1] if runs else ""
            if previous and numbers(python)[1] == numbers(previous)[1] + 1 and lines[python] == lines[previous]:
                runs[-1].append(python)
            else:
                runs.append([python])
        for pythons in runs:
            builds = tuple(SavedBuild.of(pin.build) for pin in resolutions[pythons[0]].pins if pin.build)
            yield Span(tuple(pythons), lines[pythons[0]], builds)


def _lines_on_builds(whole: Resolution, trimmed: Resolution) -> Iterator[InstallRequirement]:
    """Requirements that ask for a branch's packages, within the project's own limits on them."""
    packages = {pin.build.package for pin in trimmed.pins if pin.build}
    yield from (parse_requirement(name, origin="an extra or a group") for name in sorted(packages))
    for line in whole.request.requirements:
        if line.name in packages and line.req.specifier and not line.location:
            yield replace(line, constraint=True)


def _builds(resolution: Resolution) -> Versions:
    return {pin.name: pin.version for pin in resolution.pins if pin.build and pin.build.is_lead}


def _families_on_gpu(resolution: Resolution) -> set[Family]:
    return {device.builds[0].family for device in resolution.devices if device.gpus}


def _trimmed(whole: Resolution, required: Resolution) -> Resolution:
    """`whole`, with only the frameworks that `required` has too. If `required` has none, they all stay."""
    if not required.pins and not required.constraints:
        return whole
    packages = {pin.build.package for pin in required.pins if pin.build}
    families = {pin.build.family for pin in required.pins if pin.build}

    def belongs(pin: Pin) -> bool:
        if pin.build is None:
            return any(pin.vendor_index in family.vendor_indexes for family in families)
        # Left to itself, an extra's torchaudio would come from the default index, and not match the branch's torch.
        is_companion = pin.build.family in families and not pin.build.family.packages[pin.build.package].compiles
        return pin.build.package in packages or is_companion

    names = {constraint.name for constraint in required.constraints} | required.other_names
    return replace(
        whole,
        pins=tuple(filter(belongs, whole.pins)),
        devices=tuple(device for device in whole.devices if device.builds[0].family in families),
        constraints=tuple(constraint for constraint in whole.constraints if constraint.name in names),
        to_compile=required.to_compile,
    )


def _refuse_contradicted_lines(resolution: Resolution) -> None:
    """An install replaces a line that names the wrong build. A branch cannot, as uv always reads the project's own."""
    compiled = {package.name for package in resolution.to_compile}
    for line in resolution.request.requirements:
        pin = resolution.pinned.get(line)
        if line.constraint or line.likely_name in compiled or not resolution.supersedes(line):
            continue
        if pin is None:
            raise NoBuildError(f"{line} has to go, as {resolution.dropped[line]}")
        # On Linux, a framework's GPU extra still installs, and still computes on the CPU.
        is_harmless = line.req.extras <= set(pin.extras) or (
            pin.variant == CPU and resolution.target.machine.os == "linux"
        )
        if line.labels or line.location or not is_harmless:
            plain = f"{line.name}=={pin.version.public}" if line.labels or line.location else line.name
            hint = f"Write `{plain}`, and the branches name the build; or give the line a marker."
            raise NoBuildError(f"{line} names a build, and this machine needs {pin.build}", [hint])
