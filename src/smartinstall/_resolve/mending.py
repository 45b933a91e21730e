"""The attempts that might mend an add-on's misfit, best first. The last leaves it, for a warning or a refusal."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from .._catalog.add_on_fit import AddOnRelease
from .._catalog.gpu_code import is_older_than
from .._model.causes import Cause
from .attempts import Attempt
from .dependency import Dependency, Dependent, contradictory
from .misfits import AddOnCheck, Kind, Misfit
from .packages import PackageCandidate

_MOST_RELEASES_READ = 10


def attempts_to_mend(check: AddOnCheck) -> list[Attempt]:
    """For the first misfit that is not yet tolerated. Empty if there is none, or if nothing may be added."""
    inputs, attempt = check.state.inputs, check.solution.attempt
    if inputs.request.hashed or inputs.no_deps or inputs.request.options.only_deps:
        return []
    misfit = next((each for each in check.misfits() if each.key not in attempt.tolerated), None)
    if misfit is None:
        return []
    tolerating = replace(attempt, tolerated=attempt.tolerated | {misfit.key})
    if misfit.kind is Kind.NO_FRAMEWORK:
        return [_with_framework(misfit.add_on, tolerating), tolerating]
    if misfit.kind is Kind.CUDA_MAJOR:
        return [*_on_its_cuda_major(check, misfit, tolerating), tolerating]
    if misfit.kind is Kind.EXTRA:
        return [_with_extra(check, misfit.add_on, tolerating), tolerating]
    if misfit.kind is Kind.LIBRARIES:
        return [*_with_libraries(check, misfit, tolerating), tolerating]
    if misfit.kind is Kind.FRAMEWORK:
        return [*_beside_another_build(check, misfit, tolerating), tolerating]
    if _cannot_load(check, misfit):
        return [_without_release(misfit.add_on, attempt)]
    return [*_with_another_release(check, misfit, tolerating), tolerating]


def _cannot_load(check: AddOnCheck, misfit: Misfit) -> bool:
    """Whether the search stepped back to a release that is for another system or Python. A refusal is better."""
    is_for_other_platform = misfit.incompatibility and misfit.incompatibility.cause is Cause.NO_WHEEL_FOR_PLATFORM
    return bool(is_for_other_platform) and misfit.add_on.name in check.solution.stepped_back


def _without_release(add_on: AddOnRelease, attempt: Attempt) -> Attempt:
    exclusion = Dependency(name=add_on.name, specifier=SpecifierSet(f"!={add_on.version}"), is_constraint=True)
    return replace(attempt, roots=(*attempt.roots, exclusion))


def _with_framework(add_on: AddOnRelease, attempt: Attempt) -> Attempt:
    framework = Dependency(name=add_on.facts.framework, parent=Dependent(add_on.name, add_on.version))
    return replace(attempt, roots=(*attempt.roots, framework))


# Another build of the framework


def _holding_versions(check: AddOnCheck, add_on: AddOnRelease, attempt: Attempt) -> Attempt:
    """Otherwise resolvelib would reach the other build by stepping back whatever limits the framework."""
    solution = check.solution
    on_builds = (each for candidate in solution.families for own in candidate.chosen_for.values() for each in own)
    names = [add_on.name, *(each.parent.name for each in on_builds if each.parent and each.specifier)]
    held = [
        Dependency(name=package.name, specifier=SpecifierSet(f"=={package.version}"), is_constraint=True)
        for package in map(solution.packages.get, dict.fromkeys(names))
        if package and package.version and not package.direct
    ]
    return replace(attempt, held=tuple(held))


def _beside_another_build(check: AddOnCheck, misfit: Misfit, attempt: Attempt) -> Iterator[Attempt]:
    """A right installed build is replaced only as the last resort, and only if the user named it."""
    add_on, framework, inputs = misfit.add_on, misfit.add_on.facts.framework, check.state.inputs
    restrictions = replace(attempt.restrictions, add_ons=(*attempt.restrictions.add_ons, add_on), cuda_major=None)
    fitting = replace(_holding_versions(check, add_on, attempt), restrictions=restrictions, mixed_majors={})
    if framework in check.solution.leads:
        yield fitting
    yield from _with_another_release(check, misfit, attempt)
    if check.is_named(framework) and framework in inputs.installed.builds and restrictions.keep_installed:
        yield replace(fitting, restrictions=replace(restrictions, keep_installed=False))


def _on_its_cuda_major(check: AddOnCheck, misfit: Misfit, attempt: Attempt) -> Iterator[Attempt]:
    """Only where nothing else has a say in the major, as the add-on can also have libraries of its own."""
    state, planned = check.state, check.solution.leads
    installed = (build for build in state.inputs.installed.builds.values() if build.family.lead not in planned)
    is_settled = (
        attempt.restrictions.cuda_major is not None
        or any(request.gpu_variant for request in state.user.families.values())
        or any(build.shared_cuda_major not in (None, misfit.cuda_major) for build in installed)
    )
    if not is_settled:
        restrictions = replace(attempt.restrictions, cuda_major=misfit.cuda_major)
        yield replace(_holding_versions(check, misfit.add_on, attempt), restrictions=restrictions)


# Another release of the add-on


def _with_another_release(check: AddOnCheck, misfit: Misfit, attempt: Attempt) -> Iterator[Attempt]:
    add_on = misfit.add_on
    if misfit.incompatibility and (release := _release_that_fits(check, misfit)):
        reason = f"{add_on.version} {misfit.incompatibility.reason}"
        pin = Dependency(name=add_on.name, specifier=SpecifierSet(f"=={release.version}"), reason=reason)
        held = tuple(each for each in attempt.held if each.name != add_on.name)
        yield replace(attempt, added=(*attempt.added, pin), held=held)


def _release_that_fits(check: AddOnCheck, misfit: Misfit) -> AddOnRelease | None:
    """The newest that was seen to. The search ends at the first that cannot be read."""
    add_on = misfit.add_on
    for package in islice(_other_releases(check, add_on), _MOST_RELEASES_READ):
        other = check.read(package, is_in_doubt=True)
        if other.is_unchecked or other.source:
            return None
        if check.can_replace(add_on, other):
            return other
    return None


def _other_releases(check: AddOnCheck, add_on: AddOnRelease) -> Iterator[PackageCandidate]:
    """Best first, without those that are sure not to fit."""
    current = check.requested.get(add_on)
    if current is None or current.direct or current.version is None:
        return
    needs_newer = any(is_older_than(add_on.code, gpu) for gpu in check.gpus_of(add_on))
    for package in check.state.packages.candidates(add_on.name, check.limits_on(add_on.name)):
        if package.version is None or package.version == current.version:
            continue
        if needs_newer and package.version < current.version:
            continue
        if not check.first_misfit(check.state.add_ons.by_table(package)):
            yield package


# NVIDIA's libraries


def _with_extra(check: AddOnCheck, add_on: AddOnRelease, attempt: Attempt) -> Attempt:
    extras = frozenset([check.missing_extra(add_on)])
    wanted = Dependency(name=add_on.name, extras=extras, reason="the libraries for this hardware")
    return replace(_holding_versions(check, add_on, attempt), added=(*attempt.added, wanted))


def _with_libraries(check: AddOnCheck, misfit: Misfit, attempt: Attempt) -> Iterator[Attempt]:
    """Those that NVIDIA has wheels of. That may move the framework, if it pins another cuDNN."""
    state, add_on = check.state, misfit.add_on
    # With no framework in the plan, the user's pins of such libraries reach the installer as they are.
    pins = [] if check.solution.families else [Dependency.of(pin.req) for pin in state.user.runtime_pins]
    added = []
    for library in misfit.libraries:
        if misfit.cuda_major and (line := library.requirement(misfit.cuda_major)):
            parent = Dependent(add_on.name, add_on.version)
            wanted = Dependency.of(Requirement(line), parent, reason=f"{add_on} loads {library.title}")
            is_free = not contradictory([wanted, *(pin for pin in pins if pin.name == wanted.name)])
            if is_free and state.packages.has_wheel(wanted):
                added.append(wanted)
    if added:
        yield replace(_holding_versions(check, add_on, attempt), added=(*attempt.added, *added))
