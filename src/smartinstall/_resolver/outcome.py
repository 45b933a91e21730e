"""Put a solution into the terms of the request: a Resolution."""

from collections.abc import Iterator

from .._catalog.build import Rejection
from .._hardware.variant import CPU
from .._index.releases import parse_version
from .._manifests.entry import Entry
from .._text import listed, without_credentials
from .aim import EXACT, PER_GPU
from .chooser import Selection
from .explain import note, rivals
from .foreign import foreign_parts
from .need import Need
from .problem import Problem
from .provider import Search, outer_needs
from .resolution import Addition, Choice, Resolution, Use
from .shelf import Pick
from .solve import Solution
from .warnings import warnings_for


def resolution_of(search: Search, solution: Solution) -> Resolution:
    problem, wishes, selections = search.problem, search.wishes, solution.selections
    by_package = {
        pick.build.package: _choice(selection, pick, solution)
        for selection in selections
        for pick in selection.picks
        if not problem.no_deps or pick.build.package in selection.chooser.wish.named
    }
    choices = [*by_package.values(), *_vendor_libraries(search, solution)]
    compiled = [(package, selection) for selection in selections for package in selection.to_compile]
    dropped = dict(foreign_parts(search, solution)) if selections else {}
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
    stated = parse_version(chooser.shelf.metadata(pick).version) or build.version
    there = chooser.problem.installed.get(build.name)
    # Where the name or an extra selects the variant, one version is one file.
    one_file = (
        pick.offer and pick.offer.variant and not pick.vendor and build.name not in chooser.problem.damaged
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
        ambiguous=(unlabelled and (bool(pick.vendor) or twins)) or stated != build.version,
        twin=bool(there and there.version == stated and not same and not one_file),
        stated_version=stated,
        needed_by=""
        if build.package in chooser.wish.named
        else next(iter(parents), "the rest of its family"),
        note=note(selection, solution.terms) if lead is None else "already installed" * same,
    )


def _vendor_libraries(search: Search, solution: Solution) -> Iterator[Choice]:
    for candidate in solution.ordinaries.values():
        if candidate.supplier and candidate.version:
            _, variant = candidate.supplier.supplier or ("", CPU)
            yield Choice(
                name=candidate.name,
                version=candidate.version,
                variant=variant,
                extras=tuple(sorted(candidate.extras)),
                link=candidate.link,
                vendor=candidate.vendor,
                ambiguous=not candidate.version.local,  # or a stranger's file of the same version could win
                twin=candidate.name in search.problem.damaged,
                stated_version=candidate.version,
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
