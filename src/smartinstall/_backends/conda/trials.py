"""Try a request in an empty environment, and on failure say which of its specs are at fault."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..._formats.match_spec import MatchSpec
from ..._machine.model import Target
from ..._model.errors import NoBuildError
from .families import CondaInput, Records, requested_families
from .program import UnsolvableError
from .spec_sets import SpecSet, spec_sets

# One dry run, for an empty environment on that target. It raises UnsolvableError.
Solve = Callable[[SpecSet, Sequence[MatchSpec], Target], Records]


class Solved(NamedTuple):
    spec_set: SpecSet
    records: Records
    brought_in: tuple[MatchSpec, ...] = ()  # the leads that no spec names, and that had to be steered too


class Conflict(NamedTuple):
    hints: Sequence[str]  # in the solver's words, or the catalog's
    blamed: frozenset[MatchSpec]
    unmatched: frozenset[MatchSpec] = frozenset()  # those of `blamed` that no suitable package matches
    refusal: NoBuildError | None = None  # set if the catalog alone rules the request out


def try_request(inputs: CondaInput, solve: Solve) -> Solved | Conflict:
    """Raises NoBuildError for a framework that conda cannot supply on this hardware, in any version."""
    brought_in: tuple[MatchSpec, ...] = ()
    while True:
        outcome = _first_that_solves(replace(inputs, specs=inputs.specs + brought_in), solve)
        if isinstance(outcome, Conflict):
            return outcome
        steered = {family.lead for family in outcome.spec_set.families}
        leads = (family.lead for family in inputs.catalog.families)
        unsteered = tuple(MatchSpec(lead) for lead in leads if lead in outcome.records and lead not in steered)
        if not unsteered:
            return outcome._replace(brought_in=brought_in)
        brought_in += unsteered


def _first_that_solves(inputs: CondaInput, solve: Solve) -> Solved | Conflict:
    on_gpu = [family for family in requested_families(inputs) if family.on_gpu]
    limits = frozenset([inputs.python, *(spec for family in on_gpu for spec in family.lead_specs)])
    try:
        candidates = _widest_first(inputs)
    except NoBuildError as refusal:
        return Conflict(refusal.hints, limits, refusal=refusal)

    conflicts: list[Conflict] = []
    unsolvable: list[SpecSet] = []
    for spec_set in candidates:
        if any(_covers(wider, spec_set) for wider in unsolvable):
            continue
        try:
            records = solve(spec_set, spec_set.applied_to(inputs.specs), inputs.target)
        except UnsolvableError as error:
            unsolvable.append(spec_set)
            conflicts.append(_conflict(error, spec_set, inputs))
            if _holds_for_every_build(error, inputs):
                break
        else:
            faults = [fault for family in spec_set.families for fault in family.faults_in(records)]
            if not faults:
                return Solved(spec_set, records)
            conflicts.append(Conflict(faults, limits))
    return min(conflicts, key=lambda conflict: len(conflict.unmatched))


def _widest_first(inputs: CondaInput) -> list[SpecSet]:
    """The set that spans the best CUDA majors, as one solve answers for them all; then what an install would try."""
    return [spec_sets(inputs, merged=True)[0], *spec_sets(inputs)]


def _covers(wider: SpecSet, other: SpecSet) -> bool:
    """Whether any solution of `other` is one of `wider`."""

    def kind(spec_set: SpecSet) -> tuple[object, ...]:
        on_gpu = [family.on_gpu for family in spec_set.families]
        return on_gpu, spec_set.overrides_written_variant, spec_set.cuda and spec_set.cuda.penalty

    if kind(wider) != kind(other):
        return False
    if wider.cuda is None or other.cuda is None:
        return True
    return wider.cuda.first <= other.cuda.first and other.cuda.below <= wider.cuda.below


def _holds_for_every_build(error: UnsolvableError, inputs: CondaInput) -> bool:
    """Whether another choice of CUDA would fail too, and so need not be tried."""
    catalog = inputs.catalog

    def is_ordinary(name: str) -> bool:
        is_tied = catalog.family_of(name) or catalog.family_of_companion(name) or catalog.is_runtime(name)
        return not is_tied and name not in catalog.selectors

    return any(map(is_ordinary, error.unmatched)) or (bool(error.blamed) and all(map(is_ordinary, error.blamed)))


def _conflict(error: UnsolvableError, spec_set: SpecSet, inputs: CondaInput) -> Conflict:
    def behind(names: frozenset[str]) -> Iterator[MatchSpec]:
        """The solver saw the specs as they were steered: `pytorch` for `torch`, and `jaxlib` beside `jax`."""
        for spec in inputs.specs:
            steered = spec_set.changes[spec].new if spec in spec_set.changes else spec
            if steered and steered.name in names:
                yield spec

    blamed = set(behind(error.blamed))
    for family in spec_set.families:
        if family.lead in error.blamed:
            blamed.update(family.lead_specs)
    says_nothing = not error.blamed  # as conda's classic solver does
    return Conflict(
        error.hints, frozenset(inputs.specs if says_nothing else blamed), frozenset(behind(error.unmatched))
    )
