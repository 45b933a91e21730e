"""The resolver's front door: a Problem in, a Resolution or a refusal out."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

from .._catalog.build import Rejection
from .._errors import NoBuildError, SmartinstallError
from .._hardware.variant import CPU
from .._machine.fleet import merge
from .._machine.model import Target
from .._manifests.entry import Entry
from .._manifests.options import Option
from .._text import listed, without_credentials
from .aim import EXACT, PER_GPU
from .chooser import Selection
from .explain import note, rivals
from .need import Need, contradictory
from .ordinary import Ordinaries
from .problem import Problem
from .provider import Search, outer_needs
from .refusal import refusal
from .resolution import Addition, Choice, Resolution, Use
from .shelf import Pick, Shelf
from .solve import FAILURES, Solution, solve
from .warnings import warnings_for
from .wishes import read_wishes, vendor_options


def resolve(problem: Problem) -> Resolution:
    """Raises NoBuildError where no build fits, and SmartinstallError where an index's failure hides the answer."""
    indexes = problem.indexes
    outcome = _attempt(problem)
    down = frozenset(indexes.outages.keys() & indexes.vendors.keys())
    if down and (isinstance(outcome, NoBuildError) or not all(use.complete for use in outcome.uses)):
        outcome = _despite_outage(problem, outcome, down)
    if isinstance(outcome, NoBuildError):
        raise _for_fleet(problem, outcome)
    return replace(
        outcome, warnings=tuple(dict.fromkeys((*_index_warnings(problem, outcome), *outcome.warnings)))
    )


def _attempt(problem: Problem) -> Resolution | NoBuildError:
    shelf = Shelf(problem.indexes, problem.target.machine, dict(problem.markers))
    search = Search(problem, read_wishes(problem), shelf, Ordinaries(problem, shelf))
    try:
        solution = solve(search)
        for selection in solution.selections:
            _check_gpu_use(selection, problem)
        return _resolution(search, solution)
    except FAILURES as failure:
        return refusal(failure)
    except NoBuildError as error:
        return error


def _check_gpu_use(selection: Selection, problem: Problem) -> None:
    aim, lead = selection.chooser.aim, selection.lead
    if problem.require_gpu and aim.tier(lead) < 1 and selection.chooser.family.name not in problem.on_cpu:
        reasons = [f"{line.rstrip('.')}." for line in warnings_for(selection)] or [
            "No GPU was found; --machine names one."
        ]
        raise NoBuildError(f"--require-gpu was given, and {lead} would run on the CPU", reasons)
    members = [member for _, member in problem.target.fleet if member.tag != CPU]
    served = [_serves(selection, member) for member in members]
    if any(served) and not all(served):
        raise NoBuildError(f"no one build of {lead.package} runs on every --machine", warnings_for(selection))


def _serves(selection: Selection, member: Target) -> bool:
    aim, lead = selection.chooser.aim, selection.lead
    if member.tag:
        return lead.variant.same_major(member.tag)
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
    indexes = problem.indexes.from_snapshots(down)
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
    for name, snapshot in indexes.snapshots_used.items():
        partial = ", which is partial" if snapshot.partial else ""
        yield f"This rests on the snapshot of {name} of {snapshot.recorded}{partial}; newer builds may exist"
    if resolution.unread and indexes.client.offline:
        yield f"Offline, nothing is known of what {listed(resolution.unread)} would bring in"


def _resolution(search: Search, solution: Solution) -> Resolution:
    problem, wishes, selections = search.problem, search.wishes, solution.selections
    by_package = {
        pick.build.package: _choice(selection, pick, solution)
        for selection in selections
        for pick in selection.picks
        if not problem.no_deps or pick.build.package in selection.chooser.wish.named
    }
    choices = [*by_package.values(), *_vendor_libraries(search, solution)]
    compiled = [(package, selection) for selection in selections for package in selection.to_compile]
    dropped = dict(_dropped(search, solution)) if selections else {}
    dropped |= {
        entry: "it is compiled afterwards"
        for entry, package in wishes.bound.items()
        if package in dict(compiled)
    }
    warnings = [
        *problem.target.assumptions,
        *wishes.warnings,
        *(line for s in selections for line in warnings_for(s)),
    ]
    if old := [entry.name for entry in wishes.runtime_pins if entry in dropped]:
        warnings.append(f"Left out the pins that belong to another build: {listed(old)}")
    for selection in selections:
        lead = selection.lead
        for need in selection.needs.get(lead.package, ()):
            if need.parent and need.name != lead.name and not need.limit_only:
                warnings.append(
                    f"{lead.name} stands in for the {need.name} that {need.parent} requires, so `pip check` will miss that name"
                )
    unread = [
        candidate for candidate in solution.ordinaries.values() if search.ordinaries.is_unread(candidate)
    ]
    present = all(candidate.distribution for candidate in solution.ordinaries.values()) and all(
        c.installed for c in choices
    )

    def explain() -> list[Rejection]:
        return list(
            dict.fromkeys(rival for selection in selections for rival in rivals(selection, solution.terms))
        )

    return Resolution(
        request=problem.request,
        target=problem.target,
        choices=tuple(choices),
        uses=tuple(map(_use, selections)),
        additions=tuple(dict.fromkeys(_additions(solution))),
        to_compile=tuple(
            f"{package}{','.join(str(need.specifier) for need in selection.needs.get(package, ()) if need.specifier)}"
            for package, selection in compiled
        ),
        translated={
            entry: by_package[package] for entry, package in wishes.bound.items() if package in by_package
        },
        dropped=dropped,
        required=frozenset(solution.ordinaries),
        unread=tuple(without_credentials(c.entry.text) if c.entry else c.name for c in unread),
        satisfied=present
        and not compiled
        and all(_is_installed(entry, problem) for entry in wishes.runtime_pins if entry not in dropped),
        warnings=tuple(dict.fromkeys(warnings)),
        explain=explain,
    )


def _is_installed(entry: Entry, problem: Problem) -> bool:
    return entry.name in problem.installed and Need.of(entry.requirement).allows(
        problem.installed[entry.name].version
    )


def _choice(selection: Selection, pick: Pick, solution: Solution) -> Choice:
    chooser, build = selection.chooser, pick.build
    present = chooser.installed(build.package)
    same = (
        present is not None
        and str(present.build) == str(build)
        and present.build.variant.agrees_with(build.variant)
    )
    parents = [
        need.parent for need in selection.needs.get(build.package, ()) if need.parent and not need.limit_only
    ]
    lead = None if pick is selection.picks[0] else selection.lead
    unlabelled = not build.version.local and pick.link is not None
    twins = unlabelled and any(
        other.build.version == build.version
        and not other.vendor
        and other.build.name == build.name
        and other.link != pick.link
        for other in chooser.picks(build.package, build.release, lead)
    )
    return Choice(
        name=build.name,
        version=build.version,
        variant=build.variant,
        extras=tuple(sorted(selection.extras(build.package))),
        build=build,
        link=pick.link,
        vendor=pick.vendor,
        installed=same,
        given=build.package in chooser.wish.files,
        ambiguous=unlabelled and (bool(pick.vendor) or twins),
        needed_by=""
        if build.package in chooser.wish.named
        else next(iter(parents), "the rest of its family"),
        note=note(selection, solution.terms) if lead is None else "already installed" * same,
    )


def _vendor_libraries(search: Search, solution: Solution) -> Iterator[Choice]:
    for candidate in solution.ordinaries.values():
        if candidate.supplier and candidate.version:
            asked_from, variant = candidate.supplier.supplier or ("", CPU)
            vendor = search.problem.catalog.vendor_of(candidate.name, asked_from)
            yield Choice(
                name=candidate.name,
                version=candidate.version,
                variant=variant,
                extras=tuple(sorted(candidate.extras)),
                link=candidate.link,
                vendor=vendor.name if vendor else "",
                ambiguous=not candidate.version.local,  # or a stranger's file of the same version could win
                needed_by=candidate.supplier.parent,
            )


def _use(selection: Selection) -> Use:
    aim, lead = selection.chooser.aim, selection.lead
    driven, tag = tuple(aim.driven(lead)), selection.chooser.problem.target.tag
    wanted = aim.gpus or [gpu for gpu in aim.machine.gpus if gpu.target or gpu.vendor == "nvidia"]
    on_tag = tag in (None, CPU) or aim.tier(lead) % PER_GPU == EXACT
    complete = aim.cpu_by_choice or (len(driven) == len(wanted) and on_tag)
    builds = tuple(pick.build for pick in selection.picks)
    return Use(
        builds,
        driven,
        bool(aim.tag) and not driven and aim.tier(lead) > 0,
        complete and not selection.to_compile,
    )


def _additions(solution: Solution) -> Iterator[Addition]:
    for selection in solution.selections:
        yield from (
            Addition(f"{need.name}{need.specifier}", need.reason)
            for need in outer_needs(selection)
            if need.reason
        )
    # Say how far we stepped back, so that the installer need not download its way there.
    for dead in solution.dead_ends:
        for need in (need for own in dead.needs.values() for need in own if need.specifier):
            name, _, version = need.parent.partition(" ")
            chosen = solution.ordinaries.get(name)
            if chosen and chosen.version and str(chosen.version) != version and not chosen.distribution:
                yield Addition(
                    f"{name}<={chosen.version.public}",
                    f"later releases need a {dead.chooser.family.lead} that does not fit",
                )


def _dropped(search: Search, solution: Solution) -> Iterator[tuple[Entry | Option, str]]:
    problem = search.problem
    planned = {vendor for selection in solution.selections for vendor in selection.chooser.family.vendors}
    for option, (vendor, _) in vendor_options(
        problem.request.options, problem.catalog, dict(problem.indexes.vendors)
    ).items():
        if vendor in planned:
            yield option, "the builds are named exactly"
    for entry in search.wishes.runtime_pins:
        needs, candidate = solution.needs.get(entry.name), solution.ordinaries.get(entry.name)
        pin = Need.of(entry.requirement)
        if not needs or not candidate or candidate.supplier or contradictory([*needs, pin]):
            yield entry, "it belongs to another build"
