"""The loop that drives conda: put spec sets to its solver until one comes back with the intended builds.

An install runs the loop for its own environment. A rewrite, and the search for changes that solve, run it as a trial,
which is for an empty environment.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from .._catalog.conda import CONDA_FORGE, CondaCatalog
from .._catalog.family import matches
from .._environment.conda import PackageRecord
from .._formats.match_spec import MatchSpec
from .._model.causes import Cause, Rejection
from .._model.errors import NoBuildError, SmartinstallError
from .._model.text import dotted, listed, numbers
from .families import CPU_HINT, CondaInput, Records, requested_families
from .program import UnsolvableError
from .solver import CondaSolution, CondaSolver
from .spec_sets import SpecSet, spec_set_for_files, spec_sets


class FailedSet(NamedTuple):
    """A spec set that did not solve, or that solved with the wrong builds."""

    spec_set: SpecSet
    hints: Sequence[str]  # why it failed, in the solver's words or the catalog's
    blamed: frozenset[MatchSpec]  # the specs of the request that are part of the problem
    unmatched: frozenset[MatchSpec] = frozenset()  # the blamed specs that no suitable package matches

    @property
    def heading(self) -> str:
        return f"CUDA {self.spec_set.cuda}" if self.spec_set.cuda else "the CPU"


class CondaConflict(NamedTuple):
    """Why a request has no solution."""

    inputs: CondaInput  # the request, with any specs that the resolver had added
    failures: Sequence[FailedSet]  # in the order in which they were tried
    held: Sequence[str] = ()  # the installed frameworks that were held to their builds
    refusal: NoBuildError | None = None  # set if the catalog ruled the request out, so that no solver was asked

    @property
    def nearest(self) -> FailedSet:
        """The failure that came closest to a solution."""
        return min(self.failures, key=lambda failure: len(failure.unmatched))


class Constraints:
    """pip's constraints, which limit the version of a package without asking for it."""

    def __init__(self, specs: Iterable[MatchSpec], catalog: CondaCatalog) -> None:
        self._catalog = catalog
        self._by_name: dict[str, list[MatchSpec]] = {}
        for spec in specs:
            if spec.version:
                self._by_name.setdefault(self._key(spec.name), []).append(spec)

    def _key(self, name: str) -> str:
        """pip's name for a package and conda's name for it have the same key."""
        return canonicalize_name(self._catalog.conda_name(name))

    def applied_to(self, spec: MatchSpec) -> MatchSpec:
        for constraint in self._by_name.get(self._key(spec.name), ()):
            label = f"{spec.label} {constraint.label}".strip()  # `+cu118` still names a variant
            spec = replace(spec.within(constraint.version), label=label)
        return spec

    def pin_against(self, record: PackageRecord) -> MatchSpec | None:
        """A spec that rules out this package, if the package breaks a constraint."""
        # conda's tzdata, zstd and graphviz are not pip's. The build string of a package for Python says `py`.
        if "py" not in record.build and record.name != "python" and not self._catalog.knows(record.name):
            return None
        pin = self.applied_to(MatchSpec(record.name))
        try:
            allowed = pin.allows(f"=={Version(record.version)}")
        except InvalidVersion:
            allowed = False  # only conda can compare such a version, so the solver gets the pin
        return pin if pin.version and not allowed else None


@dataclass(frozen=True, kw_only=True)
class CondaResolver:
    solver: CondaSolver
    constraints: Constraints | None = None
    installed: Records = field(default_factory=dict)  # with the packages that a stopped install removed
    upgrade: bool = False
    is_trial: bool = False  # any CUDA major that fits will do, so that one solve can answer for several

    def as_trial(self) -> "CondaResolver":
        """A resolver for an empty environment. Its conflicts are the request's own, and name every spec at fault."""
        program = replace(self.solver.program, lists_every_fault=True)
        return CondaResolver(solver=replace(self.solver.in_empty_environment(), program=program), is_trial=True)

    def resolve(self, inputs: CondaInput) -> CondaSolution | CondaConflict:
        """Raises NoBuildError for a framework that conda cannot supply on this hardware, in any version.

        A solution shows which packages come with the request. If one of them is a framework, or breaks a constraint,
        it gets a spec or a pin of its own, and the request is solved again.
        """
        resolver = self
        brought_in: tuple[MatchSpec, ...] = ()
        while True:
            request = replace(inputs, specs=inputs.specs + brought_in)
            held = [spec.name for spec in brought_in if spec.build]
            outcome = resolver._first_that_works(request, held)
            if isinstance(outcome, CondaConflict):
                return outcome
            if specs := tuple(self._unsteered_leads(request, outcome)) or self._still_lost(request, outcome):
                brought_in += specs
            elif pins := resolver._broken_pins(request, outcome):
                resolver = replace(resolver, solver=replace(resolver.solver, pins=resolver.solver.pins + pins))
            else:
                return replace(outcome, brought_in=brought_in)

    # Trying the spec sets

    def _first_that_works(self, inputs: CondaInput, held: Sequence[str]) -> CondaSolution | CondaConflict:
        if all(spec.url for spec in inputs.specs):
            return self._package_files(inputs)
        on_gpu = [family for family in requested_families(inputs) if family.on_gpu]
        limiting = frozenset([inputs.python, *(spec for family in on_gpu for spec in family.lead_specs)])
        try:
            candidates = self._in_order_of_trial(inputs, held)
        except NoBuildError as refusal:
            return CondaConflict(inputs, [FailedSet(SpecSet(), refusal.hints, limiting)], refusal=refusal)

        failures: list[FailedSet] = []
        unsolvable: list[SpecSet] = []
        for spec_set in candidates:
            if any(wider.covers(spec_set) for wider in unsolvable):
                continue
            try:
                solution = self._solve_without_wrong_builds(inputs, spec_set)
            except UnsolvableError as error:
                unsolvable.append(spec_set)
                failures.append(_failed_set(inputs, spec_set, error))
                if _holds_for_every_build(error, inputs.catalog):
                    break
            else:
                faults = spec_set.faults_in(solution.records)
                if not faults:
                    return replace(solution, rejected=tuple(map(_as_rejection, failures)))
                failures.append(FailedSet(spec_set, faults, limiting))
        return CondaConflict(inputs, failures, held)

    def _package_files(self, inputs: CondaInput) -> CondaSolution | CondaConflict:
        """Package files leave nothing to choose, so they are only checked. Markers may also have left no spec."""
        try:
            if self.solver.can_do_without_solve(inputs.specs):
                solution = self.solver.without_solve(inputs)
            else:
                solution = self.solver.dry_run(inputs, SpecSet(), inputs.specs)
        except UnsolvableError as error:
            return CondaConflict(inputs, [_failed_set(inputs, SpecSet(), error)])
        return replace(solution, spec_set=spec_set_for_files(inputs, solution.records))

    def _in_order_of_trial(self, inputs: CondaInput, held: Sequence[str]) -> list[SpecSet]:
        candidates = spec_sets(inputs)
        if self.is_trial:
            return [spec_sets(inputs, merged=True)[0], *candidates]
        best_keeps_written_variant = not candidates[0].overrides_written_variant

        def is_last_resort(spec_set: SpecSet) -> bool:
            return best_keeps_written_variant and spec_set.overrides_written_variant

        if held:
            candidates = [spec_set for spec_set in candidates if not is_last_resort(spec_set)]
        if not self.upgrade:  # a right build stays, so the set that it belongs to is tried first
            candidates.sort(key=lambda spec_set: is_last_resort(spec_set) or not spec_set.is_met_by(self.installed))
        return candidates

    # Solving one spec set in an environment that has packages already

    def _solve_without_wrong_builds(self, inputs: CondaInput, spec_set: SpecSet) -> CondaSolution:
        """An installed build from another channel can match every spec and still not suit the GPU.

        The solver leaves such a build where it is, so the build that is to replace it has to be named exactly.
        """
        specs = spec_set.applied_to(inputs.specs)
        solution = self._solve(inputs, spec_set, specs)
        wrong = {family.lead for family in spec_set.families if any(family.faults_in(solution.records))}
        kept = wrong.intersection(solution.records) - solution.changing
        if not kept:
            return solution
        fresh = self._from_scratch(inputs, spec_set, specs)
        return self._solve(inputs, spec_set, [_exactly(spec, fresh) if spec.name in kept else spec for spec in specs])

    def _solve(self, inputs: CondaInput, spec_set: SpecSet, specs: list[MatchSpec]) -> CondaSolution:
        for narrowed in self._narrowings(inputs, spec_set, specs):
            if narrowed != specs:
                with suppress(UnsolvableError):
                    solution = self.solver.dry_run(inputs, spec_set, narrowed)
                    # With nothing to do there is no command, so the plan shows the specs that describe the machine.
                    return solution if solution.changing else replace(solution, specs=tuple(specs))
        return self.solver.dry_run(inputs, spec_set, specs)

    def _narrowings(
        self, inputs: CondaInput, spec_set: SpecSet, specs: Sequence[MatchSpec]
    ) -> Iterator[list[MatchSpec]]:
        """conda upgrades an installed package that is named, and mamba does not. These specs make both do the same.

        With -U they ask for the newest versions. Without it they keep the version of every installed framework, or
        failing that, of the frameworks whose builds can stay.
        """
        if not self.solver.destination.exists:
            return
        if self.upgrade:
            with suppress(UnsolvableError):
                newest = self._from_scratch(inputs, spec_set, specs)
                yield [_narrowed(spec, newest, or_later=True) for spec in specs]
            return
        frameworks = {name: record for name, record in self.installed.items() if inputs.catalog.family_of(name)}
        builds = {spec.name: spec.build or "*" for spec in specs}
        staying = {
            name: record for name, record in frameworks.items() if matches(record.build, [builds.get(name, "*")])
        }
        yield [_narrowed(spec, frameworks, or_later=False) for spec in specs]
        if staying != frameworks:
            yield [_narrowed(spec, staying, or_later=False) for spec in specs]

    def _from_scratch(self, inputs: CondaInput, spec_set: SpecSet, specs: Sequence[MatchSpec]) -> Records:
        """The packages that an empty environment with the same Python would get."""
        python = self.installed.get("python")
        if python and not any(spec.name == "python" for spec in specs):
            specs = [*specs, MatchSpec("python", f"{dotted(numbers(python.version)[:2])}.*")]
        return self.solver.in_empty_environment().dry_run(inputs, spec_set, specs).records

    # What a solution shows to be missing from the request

    def _unsteered_leads(self, inputs: CondaInput, solution: CondaSolution) -> Iterator[MatchSpec]:
        """Specs for the frameworks that only came as dependencies, so that nobody has chosen their builds."""
        steered = [*(family.lead for family in solution.spec_set.families), *(spec.name for spec in inputs.specs)]
        for family in inputs.catalog.families:
            installed, solved = self.installed.get(family.lead), solution.records.get(family.lead)
            if family.lead in steered or solved is None or solved.is_same_as(installed):
                continue
            spec = MatchSpec(family.lead)
            if installed and not self.upgrade:  # a framework that the user did not name changes only with -U
                spec = MatchSpec(family.lead, installed.version, installed.build)
            yield self.constraints.applied_to(spec) if self.constraints else spec

    def _still_lost(self, inputs: CondaInput, solution: CondaSolution) -> tuple[MatchSpec, ...]:
        """Specs for the packages that a stopped install removed, and that this solution would not bring back."""
        if inputs.specs and self.solver.can_do_without_solve(inputs.specs):
            return ()  # a name cannot be added to a list of package files
        lost = self.installed.keys() - self.solver.installed.keys() - solution.records.keys()
        return tuple(map(MatchSpec, sorted(lost - {spec.name for spec in inputs.specs})))

    def _broken_pins(self, inputs: CondaInput, solution: CondaSolution) -> tuple[MatchSpec, ...]:
        """The pins that the solver has not been given yet, and that this solution shows it to need."""
        pins = [*self._broken_constraints(inputs, solution), *self._broken_suspended_pins(inputs, solution)]
        return tuple(pin for pin in pins if pin not in self.solver.pins)

    def _broken_constraints(self, inputs: CondaInput, solution: CondaSolution) -> list[MatchSpec]:
        """As with pip, a constraint does not change an installed package that the request does not need."""
        if self.constraints is None:
            return []
        pins = map(self.constraints.pin_against, solution.records.values())
        broken = [pin for pin in pins if pin and pin not in self.solver.pins]
        untouched = {pin.name for pin in broken} - solution.changing
        if untouched and solution.specs:
            with suppress(UnsolvableError):
                untouched -= self._from_scratch(inputs, solution.spec_set, solution.specs).keys()
        return [pin for pin in broken if pin.name not in untouched]

    def _broken_suspended_pins(self, inputs: CondaInput, solution: CondaSolution) -> Iterator[MatchSpec]:
        if self.solver.can_do_without_solve(inputs.specs):
            return  # pins bind only the solver
        for pin in self.solver.suspended_pins or ():
            new, old = solution.linked.get(pin.name), self.installed.get(pin.name)
            if new and old and pin == MatchSpec(pin.name) and self.solver.program.is_conda:
                yield MatchSpec(pin.name, old.version, old.build)  # for conda, a bare name freezes the package
            elif new and (pin.channel or not pin.is_met_by(new.version, new.build)):
                yield pin

    # Wording a conflict

    def error_for(self, conflict: CondaConflict) -> SmartinstallError:
        """What an install says of the conflict. It is a NoBuildError unless the request has no framework."""
        if conflict.refusal:
            return conflict.refusal
        name, best = self.solver.program.name, conflict.failures[0]
        problem = "cannot solve the request"
        if not best.spec_set.families:
            return SmartinstallError(f"{name} {problem}", best.hints)
        explanations = [[f"For {failure.heading}:", *failure.hints] for failure in conflict.failures]
        hints = explanations[0]
        if on_gpu := [family for family in best.spec_set.families if family.on_gpu]:
            if on_cpu_too := self._error_on_cpu(conflict.inputs):  # so the hardware is not the cause
                hints = list(on_cpu_too.hints)
            else:
                leads = listed(family.lead for family in best.spec_set.families)
                problem = f"finds no build of {leads} for {on_gpu[0].device}"
                if all(family.source.marked for family in best.spec_set.families):
                    hints = [*min(explanations, key=len), CPU_HINT]
        if self.solver.keeps_to_own_channels:
            hints.append(f"Only your configured channels were searched; -c {CONDA_FORGE} adds that one.")
        if conflict.held:
            hints.append(f"The installed {listed(conflict.held)} stays unless -U is given.")
        return NoBuildError(f"{name} {problem}", hints)

    def _error_on_cpu(self, inputs: CondaInput) -> UnsolvableError | None:
        """None if the request solves with every framework on the CPU, or if one of them has no CPU build."""
        every_family = frozenset(inputs.catalog.wheels.families)
        with suppress(NoBuildError):
            on_cpu = spec_sets(replace(inputs, on_cpu=every_family, require_gpu=False))[0]
            try:
                self.solver.dry_run(inputs, on_cpu, on_cpu.applied_to(inputs.specs))
            except UnsolvableError as error:
                return error
        return None


def _failed_set(inputs: CondaInput, spec_set: SpecSet, error: UnsolvableError) -> FailedSet:
    def written_specs(names: frozenset[str]) -> Iterator[MatchSpec]:
        """The solver saw the specs as they were steered: `pytorch` for `torch`, and `jaxlib` beside `jax`."""
        for spec in inputs.specs:
            steered = spec_set.changes[spec].new if spec in spec_set.changes else spec
            if steered and steered.name in names:
                yield spec

    # Where strict channel priority excludes a package, the solver blames no spec, and so all are suspect.
    blamed = set(written_specs(error.blamed) if error.blamed else inputs.specs)
    for family in spec_set.families:
        if family.lead in error.blamed:
            blamed.update(family.lead_specs)
    return FailedSet(spec_set, error.hints, frozenset(blamed), frozenset(written_specs(error.unmatched)))


def _holds_for_every_build(error: UnsolvableError, catalog: CondaCatalog) -> bool:
    """Whether the fault lies with ordinary packages, so that no other spec set need be tried."""

    def is_ordinary(name: str) -> bool:
        is_tied = catalog.family_of(name) or catalog.family_of_companion(name) or catalog.is_runtime(name)
        return not is_tied and name not in catalog.selectors

    return any(map(is_ordinary, error.unmatched)) or (bool(error.blamed) and all(map(is_ordinary, error.blamed)))


def _as_rejection(failure: FailedSet) -> Rejection:
    return Rejection(f"{failure.heading}:", Cause.OTHER, " ".join(line.strip(" │├└─") for line in failure.hints))


def _narrowed(spec: MatchSpec, records: Records, *, or_later: bool) -> MatchSpec:
    """The spec with the version that `records` have of its package, if the spec allows that version."""
    record = records.get(spec.name)
    if record is None or spec.name == "cuda-version" or not spec.allows(f"=={dotted(numbers(record.version))}"):
        return spec
    if or_later and not spec.has_alternatives:
        return spec.at_least(record.version)
    return spec.changed(version=record.version)


def _exactly(spec: MatchSpec, records: Records) -> MatchSpec:
    record = records.get(spec.name)
    return spec.changed(version=record.version, build=record.build) if record else spec
