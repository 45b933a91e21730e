"""Plan one machine's branch of a project, for every Python that the project takes.

uv and Poetry lock all of a project at once. So a branch must suit its extras and groups too, though it pins only the
frameworks that a bare sync installs.
"""

import os
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from packaging.utils import canonicalize_name

from ..._backends.base import Context, Started
from ..._backends.opening import open_for_new_environment
from ..._backends.project_tools import Selection
from ..._backends.wheels import WheelBackend
from ..._catalog.family import Family
from ..._catalog.known_builds import known_builds
from ..._catalog.saved_builds import SavedBuild
from ..._catalog.wheel_tags import marker_environment
from ..._formats.pyproject import POETRY, MachineEntry, Project
from ..._formats.request import Request
from ..._formats.requirement import InstallRequirement, parse_requirement
from ..._index.repository import IndexRepository
from ..._model.errors import NoBuildError, SmartinstallError
from ..._model.metadata import applicable
from ..._model.releases import python_allowed
from ..._model.text import listed, numbers
from ..._model.variant import CPU
from ..._resolve.resolution import Pin, Resolution
from ..teams.keeping import Versions, by_package, resolve_keeping, versions_in
from ..teams.machines import TeamMachine, declare_entry, nearest_first
from ..teams.own_variants import own_variants, selections_of
from .project_companions import held_lines, mentioned_in
from .project_lines import Line, lines_of

_SECONDS_FOR_OPTIONAL_PARTS = 60  # on each machine; after that no further try begins
_FUTURE_PYTHON = "3.99"
ROOMIEST_MACHINE = MachineEntry("a100")  # nearly every package has a wheel for it


class Span(NamedTuple):
    """What a branch is for some Pythons in a row."""

    pythons: tuple[str, ...]
    lines: tuple[Line, ...]
    builds: tuple[SavedBuild, ...]
    is_open_ended: bool = False  # its lines may stand for every later Python too
    held: tuple[Line, ...] = ()  # limits on the companions that nothing requires yet


class PlannedBranch(NamedTuple):
    machine: TeamMachine
    spans: Sequence[Span]
    resolution: Resolution  # for the first Python that was tried and worked, with just the branch's own pins


@dataclass(frozen=True)
class BranchPlanner:
    context: Context
    project: Project
    options: Request
    selected: Sequence[Selection]  # beyond the dependencies, what the branches are for
    python_is_fixed: bool  # a branch that lacks the machine's own Python is of no use
    _for_everything: dict[object, Versions] = field(default_factory=dict)  # shared by all the machines

    def plan(self, machine: TeamMachine, kept: Versions) -> PlannedBranch:
        """`kept` are the releases to stay with, if they suit the machine."""
        self.context.on_event(Started(f"Choosing builds for {machine.name}"))
        self._refuse_unreadable_dependencies(machine)
        pythons = nearest_first(self.project.pythons or [machine.target.machine.python], machine.target.machine.python)
        machine, required = self._first_that_works(machine, pythons[:1] if self.python_is_fixed else pythons, kept)
        return self._with_optional_frameworks_on_cpu(required)._plan_around(machine, required, pythons, kept)

    def _refuse_unreadable_dependencies(self, machine: TeamMachine) -> None:
        """The resolver would take dynamic dependencies that it cannot read for none."""
        backend = self._backend(machine, ())
        folders = {each.folder for each in (self.project, *self.project.members)}
        locations = (line.location for line in backend.request.requirements if line.location)
        for location in (each for each in locations if Path(os.path.normpath(each)) in folders):
            with backend.open_planner() as planner:
                if planner.repository.read_project(location, location) is None:
                    raise SmartinstallError(
                        f"cannot learn what {location} requires, so the branches would be incomplete",
                        ["Its dependencies are dynamic, and its build failed. `pip install .` there shows why."],
                    )

    def _with_optional_frameworks_on_cpu(self, required: Resolution) -> "BranchPlanner":
        """A framework that only an extra needs gets no GPU build here, so it must not sway the others' CUDA either."""
        if not required.pins and not required.constraints:
            return self
        branched, machine = {pin.build.family for pin in required.pins if pin.build}, required.target.machine
        others = (family for family in self.context.catalog.families.values() if family not in branched)
        leads = [each.lead for each in others if any(build.variant == CPU for build in known_builds(each, machine))]
        return replace(self, context=self.context.with_settings(on_cpu=(*self.context.settings.on_cpu, *leads)))

    def _plan_around(
        self, machine: TeamMachine, required: Resolution, pythons: Sequence[str], kept: Versions
    ) -> PlannedBranch:
        others, whole = self._with_what_fits(machine, required, kept)
        first, warnings = machine.target.machine.python, list(self._warnings(machine, required, others, whole))
        trimmed = {first: _trimmed(whole, required)}
        # For the other Pythons the optional parts count only by what they say of the builds, or it takes minutes.
        on_builds = tuple(_lines_on_builds(whole, trimmed[first]))
        for python in (each for each in pythons if each != first):
            nearest = trimmed[nearest_first(list(trimmed), python)[0]]
            for lines in dict.fromkeys([on_builds, ()]):
                with suppress(NoBuildError):
                    resolution = self._resolve(
                        machine.with_python(python), (), versions_in(nearest), lines, check=False
                    )
                    trimmed[python] = _trimmed(resolution, required)
                    break
        shown = replace(trimmed[first], warnings=tuple(warnings))
        spans = list(self._spans(machine, trimmed))
        # A part that was not planned may need another release of a companion, and then nothing could be locked.
        is_all_planned = {*self.selected, *others}.issuperset(selections_of(self.project))
        if is_all_planned and self.project.tool != POETRY and self.project.uses_label:
            in_use = mentioned_in(self.project) | {*versions_in(whole), *whole.required}
            spans = [span._replace(held=self._held(trimmed[span.pythons[0]], in_use)) for span in spans]
        return PlannedBranch(machine, spans, shown)

    def _held(self, branch: Resolution, in_use: Collection[str]) -> tuple[Line, ...]:
        context = replace(self.context, on_event=lambda event: None)
        backend = open_for_new_environment(context, self.options, branch.target)
        return tuple(held_lines(backend, branch, in_use))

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
        return [each for each in selections_of(self.project) if each not in apart]

    def _with_what_fits(
        self, machine: TeamMachine, required: Resolution, kept: Versions
    ) -> tuple[list[Selection], Resolution]:
        """As many optional parts as can be installed beside the required ones, found by halving."""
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
            # The tool still locks the rest for this machine, so take the releases that they go with.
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

    def _backend(
        self, machine: TeamMachine, parts: Collection[Selection], lines: Sequence[InstallRequirement] = ()
    ) -> WheelBackend:
        names = {
            kind: [each.name for each in (*self.selected, *parts) if each.kind == kind] for kind in ("extra", "group")
        }
        request = self.options.adding(*self.project.requirements(names["extra"], names["group"]), *lines)
        # One line for each machine tells the user enough.
        backend = open_for_new_environment(replace(self.context, on_event=lambda event: None), request, machine.target)
        is_poetrys = self.project.tool == POETRY
        return replace(backend, can_drop_rivals=not is_poetrys, keeps_distributions=is_poetrys)

    def _resolve(
        self,
        machine: TeamMachine,
        parts: Collection[Selection],
        kept: Versions,
        lines: Sequence[InstallRequirement] = (),
        *,
        check: bool = True,
        advise: bool = False,
    ) -> Resolution:
        resolution = resolve_keeping(self._backend(machine, parts, lines), kept, check=check, advise=advise)
        _refuse_contradicted_lines(resolution)
        return resolution

    def _warnings(
        self, machine: TeamMachine, required: Resolution, others: Collection[Selection], whole: Resolution
    ) -> Iterator[str]:
        own = _trimmed(whole, required)
        if required.pins and not versions_in(required).items() >= _builds(own).items():
            with suppress(NoBuildError):
                required = self._resolve(machine, (), _builds(own), check=False)
        yield from (required if required.pins else whole).warnings
        if left_out := [each for each in self._optional if each not in others]:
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
            names = listed(each.name for each in own.to_compile)
            yield f"{names} has no wheel for {machine.name}, and has to be compiled there"

    def _spans(self, machine: TeamMachine, resolutions: dict[str, Resolution]) -> Iterator[Span]:
        with self._backend(machine, ()).open_planner() as planner:
            addresses = planner.repository.vendor_indexes
            lines = {
                python: tuple(lines_of(resolution, planner.client, addresses))
                for python, resolution in resolutions.items()
            }
            last = max(resolutions, key=numbers)
            # Poetry takes hours over what is left for the unlabelled if that depends on the Python too.
            is_open_ended = self.project.tool == POETRY and not _limits_python(resolutions[last], planner.repository)
        in_order = enumerate(sorted(resolutions, key=numbers))
        # Minors in a row keep the same distance to their place in the list.
        for _, run in groupby(in_order, lambda each: (numbers(each[1])[1] - each[0], lines[each[1]])):
            pythons = tuple(python for _, python in run)
            builds = tuple(SavedBuild.of(pin.build) for pin in resolutions[pythons[0]].pins if pin.build)
            yield Span(pythons, lines[pythons[0]], builds, is_open_ended and last in pythons)


def _limits_python(resolution: Resolution, repository: IndexRepository) -> bool:
    """Whether a build, or a package that it pins, rules out future Pythons. Poetry holds a project to that."""
    markers, limits = marker_environment(replace(resolution.target.machine, python=_FUTURE_PYTHON)), []
    for pin in resolution.pins:
        info = repository.inspect(pin.name, pin.link, pin.vendor_index) if pin.link else None
        if info is None:
            return True
        limits.append(info.metadata.requires_python)
        for requirement in applicable(info.metadata.requires, markers, pin.extras):
            if any(each.operator in ("==", "~=") for each in requirement.specifier):
                releases = repository.releases(canonicalize_name(requirement.name))
                newest = max(requirement.specifier.filter(releases), default=None)
                limits += [link.requires_python for link in releases[newest]] if newest else []
    return not all(python_allowed(limit, _FUTURE_PYTHON) for limit in limits)


def _lines_on_builds(whole: Resolution, trimmed: Resolution) -> Iterator[InstallRequirement]:
    """Ask for a branch's packages, within the project's own limits on them."""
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
    """With only what the branch is to hold. If nothing that is required is bound to hardware, that is everything."""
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

    names = {constraint.name for constraint in required.constraints} | required.required
    return replace(
        whole,
        pins=tuple(filter(belongs, whole.pins)),
        devices=tuple(device for device in whole.devices if device.builds[0].family in families),
        constraints=tuple(each for each in whole.constraints if each.name in names),
        to_compile=required.to_compile,
    )


def _refuse_contradicted_lines(resolution: Resolution) -> None:
    """An install would replace such a line, but the tool always sees a project's own."""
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
