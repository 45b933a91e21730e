"""Put sets of match specs to conda's solver, as dry runs, until one comes back with the intended builds."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from ..._catalog.conda import CONDA_FORGE
from ..._catalog.family import matches
from ..._formats.match_spec import MatchSpec
from ..._model.causes import Cause, Rejection
from ..._model.errors import NoBuildError, SmartinstallError
from ..._model.text import dotted, listed, numbers
from .families import CPU_HINT, CondaInput, Records
from .program import Program, UnsolvableError, virtual_package_overrides
from .request import CondaRequest
from .spec_sets import SpecSet, spec_sets


class Destination(NamedTuple):
    """The environment to install into."""

    name: str  # empty unless it goes by one
    prefix: Path | None  # None until conda has said where an environment of that name would go
    exists: bool


@dataclass(frozen=True, kw_only=True)
class Solution:
    spec_set: SpecSet
    specs: tuple[MatchSpec, ...]
    arguments: tuple[str, ...]  # of the command that installs them
    variables: dict[str, str]  # that the command needs
    prefix: Path | None
    records: Records  # the whole environment afterwards
    has_changes: bool
    rejected: tuple[Rejection, ...] = ()  # the spec sets that were tried before

    def faults_in(self, records: Records) -> list[str]:
        return [fault for family in self.spec_set.families for fault in family.faults_in(records)]


@dataclass(frozen=True, kw_only=True)
class CondaResolver:
    program: Program
    request: CondaRequest
    inputs: CondaInput  # whose specs are those that the user asked for
    destination: Destination
    configured_channels: Sequence[str]  # empty if the request names channels of its own
    offline: bool

    def with_conda_spellings(self) -> "CondaResolver":
        """pip takes `-`, `_` and `.` alike and conda does not, so find the first spelling that the channels have."""
        spellings = {
            name: list(dict.fromkeys([name, *(re.sub(r"[-_.]+", mark, name) for mark in "-_.")]))
            for name in sorted(self.request.spelt_for_pip)
            if not name.isalnum()
        }
        while spellings:
            missing = self._missing_among([options[0] for options in spellings.values()])
            if not any(options[0] in missing for options in spellings.values()):
                break
            left = {name: [each for each in options if each not in missing] for name, options in spellings.items()}
            spellings = {name: options for name, options in left.items() if options}
        specs = (
            spec.changed(name=spellings[spec.name][0]) if spec.name in spellings else spec for spec in self.inputs.specs
        )
        return replace(self, inputs=replace(self.inputs, specs=tuple(specs)))

    def _missing_among(self, names: Sequence[str]) -> frozenset[str]:
        try:
            self._dry_run(SpecSet(), list(map(MatchSpec, names)), from_scratch=True)
        except UnsolvableError as error:
            return error.missing
        return frozenset()

    def resolve(self) -> Solution:
        """The solver may bring in or change a framework that nobody named. That one is then steered too."""
        inputs = self.inputs
        while True:
            solution = self._first_that_works(inputs)
            unsteered = tuple(self._unsteered_leads(solution))
            if not unsteered:
                return solution
            inputs = replace(inputs, specs=inputs.specs + unsteered)

    def _unsteered_leads(self, solution: Solution) -> Iterator[MatchSpec]:
        steered = [family.lead for family in solution.spec_set.families]
        for lead in (family.lead for family in self.inputs.catalog.families):
            installed, solved = self.inputs.installed.get(lead), solution.records.get(lead)
            if lead in steered or solved is None or solved.is_same_as(installed):
                continue
            if installed and not self.request.upgrade:  # changing what was not asked for needs -U
                yield MatchSpec(lead, installed.version, installed.build)
            else:
                yield MatchSpec(lead)

    def _held_leads(self, inputs: CondaInput) -> list[str]:
        """The installed frameworks that nobody named, and that `_unsteered_leads` holds to their builds."""
        return [spec.name for spec in inputs.specs if spec.build and spec not in self.inputs.specs]

    def _first_that_works(self, inputs: CondaInput) -> Solution:
        candidates = self._in_order_of_trial(inputs)
        failures: list[tuple[str, Sequence[str]]] = []
        for spec_set in candidates:
            try:
                solution = self._solve(spec_set, spec_set.applied_to(inputs.specs))
            except UnsolvableError as error:
                if not spec_set.families:  # we changed nothing, so it is the user's own conflict
                    raise SmartinstallError(error.message, error.hints) from None
                faults: Sequence[str] = error.hints
            else:
                faults = solution.faults_in(solution.records)
                if not faults:
                    return replace(solution, rejected=tuple(_as_rejection(*failure) for failure in failures))
            failures.append((f"CUDA {spec_set.cuda}" if spec_set.cuda else "the CPU", faults))
        raise self._refusal(inputs, candidates[0], [[f"For {label}:", *faults] for label, faults in failures])

    def _in_order_of_trial(self, inputs: CondaInput) -> list[SpecSet]:
        candidates = spec_sets(inputs)
        best_keeps_written_variant = not candidates[0].overrides_written_variant

        def is_last_resort(spec_set: SpecSet) -> bool:
            return best_keeps_written_variant and spec_set.overrides_written_variant

        if self._held_leads(inputs):
            candidates = [spec_set for spec_set in candidates if not is_last_resort(spec_set)]
        if not self.request.upgrade:  # a right build stays, so try first the set that it belongs to
            candidates.sort(key=lambda spec_set: is_last_resort(spec_set) or not self._is_installed(spec_set))
        return candidates

    def _is_installed(self, spec_set: SpecSet) -> bool:
        installed, cuda = self.inputs.installed, spec_set.cuda
        for family in spec_set.families:
            gave_up_gpu = not family.on_gpu and family.policy.notice
            if gave_up_gpu or any(family.faults_in(installed)):
                return False
        if cuda and "cuda-version" in installed:
            return cuda.first <= numbers(installed["cuda-version"].version) < cuda.below
        return True

    def _refusal(self, inputs: CondaInput, best: SpecSet, failures: Sequence[list[str]]) -> NoBuildError:
        problem, hints = "cannot solve the request", failures[0]
        if on_gpu := [family for family in best.families if family.on_gpu]:
            conflict = self._conflict_on_cpu(inputs)
            if conflict:  # so the hardware is not the cause
                hints = list(conflict.hints)
            else:
                leads = listed(family.lead for family in best.families)
                problem = f"finds no build of {leads} for {on_gpu[0].device}"
                if all(family.source.marked for family in best.families):
                    hints = [*min(failures, key=len), CPU_HINT]
        if self._keeps_to_own_channels:
            hints = [*hints, f"Only your configured channels were searched; -c {CONDA_FORGE} adds that one."]
        if held := self._held_leads(inputs):
            hints = [*hints, f"The installed {listed(held)} stays unless -U is given."]
        return NoBuildError(f"{self.program.name} {problem}", hints)

    def _conflict_on_cpu(self, inputs: CondaInput) -> UnsolvableError | None:
        """None also where some family has no CPU build."""
        every_family = frozenset(inputs.catalog.wheels.families)
        with suppress(NoBuildError):
            on_cpu = spec_sets(replace(inputs, on_cpu=every_family, require_gpu=False))[0]
            try:
                self._dry_run(on_cpu, on_cpu.applied_to(inputs.specs))
            except UnsolvableError as error:
                return error
        return None

    def _solve(self, spec_set: SpecSet, specs: list[MatchSpec]) -> Solution:
        """conda upgrades what is named, and mamba does not. Make both keep it or, with -U, neither."""
        if self.destination.exists:
            with suppress(UnsolvableError):
                narrowed = (
                    self._at_newest_versions(spec_set, specs) if self.request.upgrade else self._as_installed(specs)
                )
                if narrowed != specs:
                    solution = self._dry_run(spec_set, narrowed)
                    # With nothing to do there is no command, so show the specs that describe the machine.
                    return solution if solution.has_changes else replace(solution, specs=tuple(specs))
        return self._dry_run(spec_set, specs)

    def _as_installed(self, specs: Sequence[MatchSpec]) -> list[MatchSpec]:
        catalog = self.inputs.catalog
        frameworks = {name: record for name, record in self.inputs.installed.items() if catalog.family_of(name)}
        return [_narrowed(spec, frameworks, or_later=False) for spec in specs]

    def _at_newest_versions(self, spec_set: SpecSet, specs: Sequence[MatchSpec]) -> list[MatchSpec]:
        """The newest are those that an empty environment with the same Python would get."""
        trial, python = list(specs), self.inputs.installed.get("python")
        if python and not any(spec.name == "python" for spec in specs):
            trial.append(MatchSpec("python", f"{dotted(numbers(python.version)[:2])}.*"))
        newest = self._dry_run(spec_set, trial, from_scratch=True).records
        return [_narrowed(spec, newest, or_later=True) for spec in specs]

    def _default_channels(self, spec_set: SpecSet) -> list[str]:
        """What goes before the configured channels, where the request names none."""
        if not self.configured_channels:
            return [CONDA_FORGE]
        catalog, names = self.inputs.catalog, [spec.name for spec in self.inputs.specs]
        has_framework = (
            spec_set.families or any(map(catalog.family_of, names)) or any(map(catalog.families_needed_by, names))
        )
        return [CONDA_FORGE] if has_framework and not self._keeps_to_own_channels else []

    @property
    def _keeps_to_own_channels(self) -> bool:
        """As at a site with its own mirror, from where the public channels may be out of reach or forbidden."""
        return bool(self.configured_channels) and {CONDA_FORGE, "defaults"}.isdisjoint(self.configured_channels)

    def _dry_run(self, spec_set: SpecSet, specs: Sequence[MatchSpec], *, from_scratch: bool = False) -> Solution:
        """Raises UnsolvableError. `from_scratch` solves for an empty environment in place of the destination."""
        name, prefix, exists = self.destination
        exists = exists and not from_scratch
        verb = "install" if exists else "create"
        place = f"--prefix={prefix}" if prefix else f"--name={name or 'NAME'}"
        channels = spec_set.channels(self.request.channels) or self._default_channels(spec_set)
        options = ["--yes", *(f"--channel={channel}" for channel in channels), *self.request.options]
        if self.offline:
            options.append("--offline")
        rest = [*options, *map(str, specs)]
        variables = virtual_package_overrides(self.inputs.target, spec_set.cuda.first if spec_set.cuda else None)

        asks_for_prefix = bool(name) and not prefix and not from_scratch
        with tempfile.TemporaryDirectory(prefix="smartinstall-") as folder:
            # `create` may clear a folder even in a dry run, so it is only shown one that is not there.
            shown = place if exists or asks_for_prefix else f"--prefix={Path(folder, 'env')}"
            answer = self.program.dry_run(verb, [shown, *rest], variables)
        before = self.inputs.installed if exists else {}
        kept = {package: record for package, record in before.items() if package not in answer.unlinked}
        return Solution(
            spec_set=spec_set,
            specs=tuple(specs),
            arguments=(verb, place, *rest),
            variables=variables,
            prefix=answer.prefix if asks_for_prefix else prefix,
            records=kept | answer.linked,
            has_changes=bool(answer.linked or answer.unlinked),
        )


def _narrowed(spec: MatchSpec, records: Records, *, or_later: bool) -> MatchSpec:
    """To the version in `records`, if the spec allows that."""
    record = records.get(spec.name)
    if record is None or spec.name == "cuda-version" or not spec.allows(f"=={dotted(numbers(record.version))}"):
        return spec
    if or_later and not spec.has_alternatives:
        return spec.at_least(record.version)
    if matches(record.build, [spec.build or "*"]):
        return spec.changed(version=record.version)
    return spec


def _as_rejection(label: str, faults: Sequence[str]) -> Rejection:
    return Rejection(f"{label}:", Cause.OTHER, " ".join(line.strip(" │├└─") for line in faults))
