"""Put a solution into the terms of the request: a Resolution."""

from collections.abc import Iterator
from itertools import chain

from .._catalog.build import Rejection
from .._formats.requirement import InstallRequirement
from .._machine.model import architecture_of
from .._model.metadata import applicable
from .._model.releases import parse_version
from .._model.text import listed, without_credentials
from .._model.variant import CPU
from .aim import EXACT, PER_GPU
from .chooser import Selection
from .explain import note, rivals
from .foreign import foreign_parts
from .need import Need
from .problem import Problem
from .provider import Search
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
    choices = (*by_package.values(), *_vendor_libraries(search, solution))
    to_compile = {
        package: ",".join(str(need.specifier) for need in selection.needs.get(package, ()) if need.specifier)
        for selection in selections
        for package in selection.to_compile
    }
    dropped = dict(foreign_parts(search, solution)) if selections else {}
    dropped |= {entry: "it is compiled afterwards" for entry, name in wishes.bound.items() if name in to_compile}
    warnings = [*problem.target.assumptions, *wishes.warnings, *chain.from_iterable(map(warnings_for, selections))]
    if foreign := [entry.name for entry in wishes.runtime_pins if entry in dropped]:
        warnings.append(f"Left out the pins that belong to another build: {listed(foreign)}")
    protections = list(_protections(problem, solution))
    warnings += [f"Keeping {requirement}: {reason}" for requirement, reason in protections if not choices]
    ordinaries = solution.ordinaries.values()
    # Another package names these by URL, so they can be judged only once they are installed.
    by_url = {each.name for each in ordinaries if each.entry and problem.catalog.member(each.name)} - wishes.from_source
    warnings += [
        f"A package requires {name} from a URL; it is replaced if it does not suit this machine" for name in by_url
    ]
    unread = (each for each in ordinaries if each.name in by_url or search.ordinaries.is_unread(each))
    present = chain(
        (choice.installed for choice in choices),
        (candidate.distribution for candidate in ordinaries),
        (_is_installed(entry, problem) for entry in wishes.runtime_pins if entry not in dropped),
    )

    def explain() -> list[Rejection]:
        return list(dict.fromkeys(rival for selection in selections for rival in rivals(selection, solution.terms)))

    return Resolution(
        request=problem.request,
        target=problem.target,
        choices=choices,
        uses=tuple(map(_use, selections)),
        additions=tuple(dict.fromkeys([*_additions(solution), *protections])),
        to_compile=tuple(map("".join, to_compile.items())),
        translated={entry: by_package[name] for entry, name in wishes.bound.items() if name in by_package},
        dropped=dropped,
        required=frozenset(solution.ordinaries) - by_url,
        unread=tuple(without_credentials(each.entry.text) if each.entry else each.name for each in unread),
        satisfied=not to_compile and all(present),
        warnings=tuple(dict.fromkeys(warnings)),
        explain=explain,
    )


def _protections(problem: Problem, solution: Solution) -> Iterator[Addition]:
    """What installed frameworks outside the request need and now have, lest the installer take it away."""
    planned = {selection.lead.family for selection in solution.selections}
    for build, _ in problem.installed_builds.values():
        for line in applicable(build.facts.requires if build.family not in planned else (), problem.markers):
            need, found = Need.of(line), problem.installed.get(line.name)
            if need.specifier and need.name not in build.family.packages and found and need.allows(found.version):
                yield Addition(str(line), f"{build.name} is installed, and {build.facts.reason}")


def _is_installed(entry: InstallRequirement, problem: Problem) -> bool:
    found = problem.installed.get(entry.name)
    return found is not None and Need.of(entry.req).allows(found.version)


def _choice(selection: Selection, pick: Pick, solution: Solution) -> Choice:
    chooser, build, is_lead = selection.chooser, pick.build, pick is selection.picks[0]
    stated = parse_version(chooser.shelf.metadata(pick).version) or build.version
    present, there = chooser.installed(build.package), chooser.problem.installed.get(build.name)
    same = present is not None and str(present.build) == str(build) and present.build.variant.agrees_with(build.variant)
    # Where the name or an extra selects the variant, one version is one file.
    one_file = pick.offer and pick.offer.variant and not pick.vendor and build.name not in chooser.problem.damaged
    parents = (need.parent for need in selection.needs.get(build.package, ()) if need.parent and not need.limit_only)
    return Choice(
        name=build.name,
        version=build.version,
        stated_version=stated,
        variant=build.variant,
        extras=tuple(sorted(selection.extras(pick))),
        build=build,
        link=pick.link,
        vendor=pick.vendor,
        installed=same,
        given=build.package in chooser.wish.files,
        ambiguous=stated != build.version or _has_namesake(selection, pick),
        twin=bool(there and there.version == stated and not same and not one_file),
        needed_by="" if build.package in chooser.wish.named else next(parents, "the rest of its family"),
        note=note(selection, solution.terms) if is_lead else "already installed" * same,
    )


def _has_namesake(selection: Selection, pick: Pick) -> bool:
    """Whether the installer could find another file under the same name and version."""
    build = pick.build
    if build.version.local or pick.link is None:
        return False
    others = selection.chooser.picks(build.package, build.release, None if build is selection.lead else selection.lead)
    namesakes = (other.build for other in others if not other.vendor and other.link != pick.link)
    return bool(pick.vendor) or any((each.name, each.version) == (build.name, build.version) for each in namesakes)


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
    driven, tag = tuple(aim.driven(lead)), selection.chooser.problem.target.variant
    wanted = aim.gpus or [gpu for gpu in aim.machine.gpus if architecture_of(gpu) or gpu.vendor == "nvidia"]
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
            Addition(f"{need.name}{need.specifier}", need.reason) for need in selection.outer_needs() if need.reason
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
