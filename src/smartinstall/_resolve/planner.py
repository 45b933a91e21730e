"""The resolver's front door: a Problem in, a Resolution or a refusal out."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

from .._catalog.fit import hardware_incompatibility
from .._index.errors import VendorDown
from .._machine.fleet import merge
from .._machine.model import Target
from .._model.errors import NoBuildError, SmartinstallError
from .._model.text import listed
from .._model.variant import CPU
from .chooser import Selection
from .foreign import relock_hints
from .ordinary import Ordinaries
from .outcome import resolution_of
from .problem import Problem
from .provider import Dead, Search
from .refusal import refusal
from .resolution import Resolution
from .shelf import Shelf
from .solve import FAILURES, Solution, solve
from .warnings import warnings_for
from .wishes import read_wishes


def resolve(problem: Problem) -> Resolution:
    """Raises NoBuildError where no build fits, and SmartinstallError where an index's failure hides the answer."""
    try:
        outcome = _attempt(problem)
    except VendorDown:
        return resolve(replace(problem, indexes=problem.indexes.afresh()))
    indexes = problem.indexes
    down = frozenset(indexes.outages.keys() & indexes.vendors.keys())
    if down and (isinstance(outcome, NoBuildError) or not all(use.complete for use in outcome.uses)):
        outcome = _despite_outage(problem, outcome, down)
    if isinstance(outcome, NoBuildError):
        error = _for_fleet(problem, outcome)
        raise NoBuildError(error.message, [*error.hints, *relock_hints(problem.request)])
    return replace(outcome, warnings=tuple(dict.fromkeys((*_index_warnings(problem, outcome), *outcome.warnings))))


def _attempt(problem: Problem) -> Resolution | NoBuildError:
    shelf = Shelf(problem.indexes, problem.target.machine, dict(problem.markers))
    search = Search(problem, read_wishes(problem), shelf, Ordinaries(problem, shelf))
    try:
        solution = _solve_or_compile(search)
        for selection in solution.selections:
            _check_gpu_use(selection, problem)
        return resolution_of(search, solution)
    except FAILURES as failure:
        return refusal(failure)
    except NoBuildError as error:
        return error


def _solve_or_compile(search: Search) -> Solution:
    """A lead that can be built from source, and has no wheel at all for the request, is left to the installer."""
    while True:
        try:
            return solve(search)
        except Dead as dead:
            chooser, family = dead.chooser, dead.chooser.family
            releases = chooser.releases(family.lead, dead.needs.get(family.lead, ()))
            if not family.packages[family.lead].compiles or search.problem.require_gpu:
                raise
            if any(chooser.picks(family.lead, release) for release in releases):
                raise
            search.wishes.from_source.add(family.lead)
            search.wishes.warnings.append(f"No prebuilt {family.lead} was found, so a compile follows. {family.limits}")


def _check_gpu_use(selection: Selection, problem: Problem) -> None:
    aim, lead = selection.chooser.aim, selection.lead
    if problem.require_gpu and aim.tier(lead) < 1 and selection.chooser.family.name not in problem.on_cpu:
        reasons = [f"{line.rstrip('.')}." for line in warnings_for(selection)] or [
            "No GPU was found; --machine names one."
        ]
        raise NoBuildError(f"--require-gpu was given, and {lead} would run on the CPU", reasons)
    members = [member for _, member in problem.target.fleet if member.variant != CPU]
    served = [_serves(selection, member) for member in members]
    if not all(served) and not aim.cpu_by_choice and (any(served) or _one_alone_has_a_build(selection, members)):
        raise NoBuildError(f"no one build of {lead.package} runs on every --machine", warnings_for(selection))


def _one_alone_has_a_build(selection: Selection, members: list[Target]) -> bool:
    """One member's old driver can put every build out of another's reach."""
    pairs = [(gpu, member.machine) for member in members for gpu in member.machine.gpus]
    builds = () if selection.chooser.aim.may_fall else selection.chooser.every_build()
    return any(not hardware_incompatibility(build, gpu, machine) for build in builds for gpu, machine in pairs)


def _serves(selection: Selection, member: Target) -> bool:
    aim, lead = selection.chooser.aim, selection.lead
    if member.variant:
        return lead.variant.same_major(member.variant)
    return not member.machine.gpus or any(gpu in aim.driven(lead) for gpu in member.machine.gpus)


def _for_fleet(problem: Problem, error: NoBuildError) -> NoBuildError:
    """Name the member that nothing fits, or else the pair that no one build fits."""
    fleet = problem.target.fleet
    for group in (*combinations(fleet, 1), *combinations(fleet, 2)):
        part = _attempt(replace(problem, target=merge(dict(group))))
        if isinstance(part, NoBuildError):
            names = [name for name, _ in group]
            start = f"for {names[0]}" if len(names) == 1 else f"{listed(names)} conflict"
            return NoBuildError(f"{start}: {part.message}", part.hints)
    return error


def _despite_outage(
    problem: Problem, reachable: Resolution | NoBuildError, down: frozenset[str]
) -> Resolution | NoBuildError:
    """What is reachable falls short. Ask the snapshot whether the outage is to blame."""
    indexes = problem.indexes.afresh(down)
    recorded = _attempt(replace(problem, indexes=indexes))
    if down <= indexes.snapshots_used.keys():
        if isinstance(recorded, NoBuildError) or (
            isinstance(reachable, Resolution) and _power(recorded) <= _power(reachable)
        ):
            return recorded if isinstance(reachable, NoBuildError) else reachable
        if problem.from_snapshot_in_outage:
            problem.indexes.snapshots_used.update(indexes.snapshots_used)
            return recorded
    vendor = min(down)
    raise SmartinstallError(
        f"the {vendor} index failed, and no build that can be reached works as intended",
        [
            f"{problem.indexes.outages[vendor]}.",
            f"Try again, or name a mirror: --mirror {vendor}=URL. To go without that index: --mirror {vendor}=off.",
        ],
    )


def _power(resolution: Resolution) -> tuple[int, int]:
    return sum(len(use.gpus) for use in resolution.uses), sum(use.complete for use in resolution.uses)


def _index_warnings(problem: Problem, resolution: Resolution) -> Iterator[str]:
    indexes = problem.indexes
    for name, failure in indexes.outages.items():
        if name not in indexes.vendors:
            yield f"Planned without an extra index: {failure}"
        elif name in indexes.snapshots_used:
            yield f"The {name} index failed: {failure}. --mirror {name}=URL names another address"
        else:
            yield (
                f"The {name} index failed: {failure}. The choice is among the other builds, so it may be older"
                f" or gigabytes larger than need be; --mirror {name}=URL names another address"
            )
    for vendor, project in indexes.refused:
        yield f"The {vendor} index refused its page of {project}, so that choice is among the other builds"
    for name, snapshot in indexes.snapshots_used.items():
        partial = ", which is partial" if snapshot.partial else ""
        yield f"This rests on the snapshot of {name} of {snapshot.recorded}{partial}; newer builds may exist"
    if resolution.unread and indexes.client.offline:
        yield f"Offline, nothing is known of what {listed(resolution.unread)} would bring in"
