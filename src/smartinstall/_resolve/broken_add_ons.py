"""Refuse a solution in which an add-on cannot work, and say which other releases would."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from packaging.specifiers import SpecifierSet

from .._catalog.add_on_fit import AddOnRelease, fatal_incompatibility, framework_incompatibility
from .._catalog.build import Build
from .._catalog.gpu_code import is_older_than
from .._formats.requirement import InstallRequirement
from .._model.causes import Cause
from .._model.errors import NoBuildError
from .add_on_results import describe_misfit
from .dependency import Dependency
from .misfits import AddOnCheck, Kind, Misfit
from .packages import PackageCandidate

_MOST_RELEASES_FOR_A_LIMIT = 60  # in each direction; most are ruled out by their list of files, which takes one request


class BrokenAddOnError(NoBuildError):
    """An add-on does not work on the machine, or beside the build that its framework has to have."""

    add_on = ""  # its name
    limits: tuple[Dependency, ...] = ()  # constraints of which each alone avoids the fault, the best first
    lines: tuple[InstallRequirement, ...] = ()  # the user's lines to leave out, if no limit can be met


def refuse_broken_add_ons(check: AddOnCheck) -> None:
    """Raises BrokenAddOnError for a misfit that `doctor` would report as a finding. The others are only warnings."""
    inputs = check.state.inputs
    if inputs.no_deps and not inputs.request.has_lock:
        return  # with --no-deps the user puts the environment together, and may have more steps to come
    for misfit in check.misfits():
        if misfit.kind not in (Kind.MACHINE, Kind.FRAMEWORK):
            continue
        add_on = misfit.add_on
        if found := fatal_incompatibility(add_on, check.lead_of(add_on), inputs.target, check.gpus_of(add_on)):
            kind = Kind.FRAMEWORK if found.cause is Cause.FAMILY_MISMATCH else Kind.MACHINE
            raise _refusal(check, Misfit(add_on, kind, found))


def _refusal(check: AddOnCheck, misfit: Misfit) -> BrokenAddOnError:
    add_on, message = misfit.add_on, describe_misfit(misfit, check)
    refusal = BrokenAddOnError(message, _hints(check, misfit))
    refusal.add_on = add_on.name
    if check.state.inputs.request.hashed:
        return refusal
    lead, limits = check.lead_of(add_on), [_limit_on_add_on(check, add_on)]
    if misfit.kind is Kind.FRAMEWORK and lead and not _is_kept(check, lead):
        limits.append(_limit_on_framework(check, add_on, lead))
    refusal.limits = tuple(replace(limit, reason=message, is_constraint=True) for limit in limits if limit)
    if not _needs_framework_named(check, misfit):
        refusal.lines = tuple(_lines_that_bring(check, add_on))
    return refusal


def _hints(check: AddOnCheck, misfit: Misfit) -> Iterator[str]:
    assert misfit.incompatibility
    add_on = misfit.add_on
    is_about_gpu = misfit.incompatibility.cause in (Cause.GPU_ARCH_UNSUPPORTED, Cause.DRIVER_TOO_OLD)
    if add_on in check.bystanders:
        yield f"Add {add_on.name} to the request to let its release change, or uninstall it first."
    elif _needs_framework_named(check, misfit):
        yield f"Add {add_on.facts.framework} to the request to let its build change."
    elif is_about_gpu and not add_on.uses_framework and not check.state.inputs.require_gpu:
        yield "If you mean to compute on the CPU, give --machine cpu."


def _is_kept(check: AddOnCheck, lead: Build) -> bool:
    """Whether it is an installed build, which stays unless the user names its framework."""
    installed = check.state.inputs.installed.builds.get(lead.package)
    return installed is not None and lead.is_same_as(installed) and not check.is_named(lead.package)


def _needs_framework_named(check: AddOnCheck, misfit: Misfit) -> bool:
    """Whether the installed framework is in the way, and would give way to a build that suits the add-on."""
    lead = check.lead_of(misfit.add_on)
    if misfit.kind is not Kind.FRAMEWORK or lead is None or lead.from_conda or lead.compiled:
        return False
    return _is_kept(check, lead) and any(_builds_that_suit(check, misfit.add_on, lead))


def _limit_on_add_on(check: AddOnCheck, add_on: AddOnRelease) -> Dependency | None:
    """From the nearest newer release that works, or else up to the nearest older one, whatever the request allows."""
    current = check.requested.get(add_on)
    if current is None or current.direct or current.version is None:
        return None
    releases = check.state.packages.candidates(add_on.name, [Dependency(name=add_on.name)])
    by_version = {package.version: package for package in releases if package.version}
    newer = [by_version[version] for version in sorted(by_version) if version > current.version]
    older = [by_version[version] for version in sorted(by_version, reverse=True) if version < current.version]
    if release := _first_that_works(check, add_on, newer):
        return Dependency(name=add_on.name, specifier=SpecifierSet(f">={release.version}"))
    if any(is_older_than(add_on.code, gpu) for gpu in check.gpus_of(add_on)):
        return None
    if release := _first_that_works(check, add_on, older):
        return Dependency(name=add_on.name, specifier=SpecifierSet(f"<={release.version}"))
    return None


def _first_that_works(
    check: AddOnCheck, add_on: AddOnRelease, packages: Sequence[PackageCandidate]
) -> AddOnRelease | None:
    for package in islice(packages, _MOST_RELEASES_FOR_A_LIMIT):
        other = check.read(package, is_in_doubt=True)
        if not other.is_unchecked and check.can_replace(add_on, other):
            return other
    return None


def _limit_on_framework(check: AddOnCheck, add_on: AddOnRelease, lead: Build) -> Dependency | None:
    """From the nearest newer release that suits the add-on, or else up to the nearest older one."""
    releases = {build.release for build in _builds_that_suit(check, add_on, lead)}
    if newer := [release for release in releases if release > lead.release]:
        return Dependency(name=lead.package, specifier=SpecifierSet(f">={min(newer)}"))
    if older := [release for release in releases if release < lead.release]:
        return Dependency(name=lead.package, specifier=SpecifierSet(f"<={max(older)}"))
    return None


def _builds_that_suit(check: AddOnCheck, add_on: AddOnRelease, lead: Build) -> Iterator[Build]:
    """Those of the framework that serve the machine and that the add-on works beside, whatever the request allows."""
    resolver = check.state.family_resolver(lead.family, {})
    for build in resolver.finder.published_leads():
        if resolver.policy.is_best(build) and not framework_incompatibility(add_on, build, resolver.policy.machine):
            yield build


def _lines_that_bring(check: AddOnCheck, add_on: AddOnRelease) -> Iterator[InstallRequirement]:
    name = check.requested[add_on].name if add_on in check.requested else add_on.name
    for root in check.solution.attempt.roots:
        if root.written and not root.is_constraint and name in {root.name, *check.packages_below({root.name})}:
            yield root.written
