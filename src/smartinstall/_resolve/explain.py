"""Why each build of a lead lost. The note beside a pin, `--explain` and refusals all come from here.

The search keeps no log. The builds are judged again afterwards, by the same checks, and only when someone asks.
"""

from collections.abc import Iterator
from typing import NamedTuple

from packaging.version import Version

from .._catalog.build import Build
from .._model.causes import Cause, Incompatibility, Rejection
from .dependency import FamilyDependencies
from .families import FamilyCandidate, FamilyResolver, Restrictions
from .finder import BuildCandidate


class Verdict(NamedTuple):
    candidate: BuildCandidate | None  # None if the release has no wheel that installs
    rejection: Rejection | None  # None if it would have worked


def judge_release(
    resolver: FamilyResolver, release: Version, wanted: FamilyDependencies, restrictions: Restrictions
) -> Iterator[Verdict]:
    """A verdict on each of the lead's builds of one release, the most promising first."""
    lead, policy = resolver.family.lead, resolver.policy
    if rejection := resolver.companion_without_gpu(wanted):
        yield Verdict(None, rejection)  # whatever else is wrong with a lead is beside the point
        return
    candidates = resolver.finder.candidates(lead, release)
    if not candidates:
        yield Verdict(None, Rejection(f"{lead} {release}", *resolver.finder.why_uninstallable(release)))
    candidates.sort(key=lambda each: policy.sort_key(each.build))
    candidates.sort(
        key=lambda each: (each.build.variant.vendor == policy.gpu_vendor, policy.score(each.build)), reverse=True
    )
    for candidate in candidates:
        found = None
        if candidate.link and not candidate.link.yanked:
            # What the hardware rules out says more than what a requirement does, so leave those aside at first.
            found = resolver.why_rejected(candidate, (), restrictions)
        found = found or resolver.why_rejected(candidate, wanted.get(lead, ()), restrictions)
        found = found or _companions_incompatibility(resolver, candidate, wanted, restrictions)
        yield Verdict(candidate, Rejection(str(candidate.build), *found) if found else None)


def _companions_incompatibility(
    resolver: FamilyResolver, lead: BuildCandidate, wanted: FamilyDependencies, restrictions: Restrictions
) -> Incompatibility | None:
    if any(resolver.with_companions(lead, wanted, restrictions)):
        return None
    if rejection := resolver.companion_without_gpu(wanted, lead.build):
        return Incompatibility(Cause.FAMILY_MISMATCH, f"is of no use, as {rejection}")
    for package in resolver.companion_packages(wanted):
        companions = list(resolver.companions(package, lead.build, wanted, restrictions))
        if not all(resolver.why_metadata_rejects(each, (lead, each), wanted) for each in companions):
            continue
        dependencies = wanted.get(package, ())
        limit = str(dependencies[0].specifier) if dependencies else ""
        only_installed = all(dependency.is_constraint for dependency in dependencies)
        reason = f"has no {package}{limit}{', which is installed,' if only_installed else ''} to go with it"
        reason += _why_no_companion(resolver, lead, package, wanted, restrictions) if limit else ""
        return Incompatibility(Cause.FAMILY_MISMATCH, reason)
    if found := resolver.why_metadata_rejects(lead, (lead,), wanted):
        return found
    limited = resolver.with_catalog_limits(lead, wanted)
    for package, dependencies in limited.items():
        if dependencies != wanted.get(package) and not any(
            resolver.companions(package, lead.build, limited, restrictions)
        ):
            reason = f"requires {package}{dependencies[-1].specifier}, and the indexes have none that fits"
            return Incompatibility(Cause.FAMILY_MISMATCH, reason)
    return Incompatibility(Cause.FAMILY_MISMATCH, "has no set of companions that fit together")


def _why_no_companion(
    resolver: FamilyResolver, lead: BuildCandidate, package: str, wanted: FamilyDependencies, restrictions: Restrictions
) -> str:
    """What is wrong with the nearest build of a companion, as an ending for a sentence. Empty if there is no build."""
    if fitting := next(resolver.companions(package, lead.build, wanted, restrictions), None):
        found = resolver.why_metadata_rejects(fitting, (lead, fitting), wanted)
        return f": {fitting.build} {found.reason}" if found else ""
    dependencies, finder = wanted.get(package, ()), resolver.finder
    for release in finder.releases(package, dependencies, lead.build)[:1]:
        for candidate in finder.candidates(package, release, lead.build):
            if found := resolver.why_rejected(candidate, dependencies, restrictions, lead.build):
                return f": {candidate.build} {found.reason}"
    return ""


def rivals(resolver: FamilyResolver, chosen: FamilyCandidate, restrictions: Restrictions) -> Iterator[Rejection]:
    """Each build that is newer than the chosen lead, or of the same release, with the reason it lost."""
    for release in resolver.finder.releases(chosen.lead.package):
        if release >= chosen.lead.release:
            yield from _rivals_in(release, resolver, chosen, restrictions)


def why_not_newest(resolver: FamilyResolver, chosen: FamilyCandidate, restrictions: Restrictions) -> str:
    """In a few words. Nothing if the lead is the newest release that the user's own requirements allow."""
    lead = chosen.members[0]
    if lead.build.compiled:
        return f"somebody's own build; -U {lead.build.package} replaces it"
    if lead.installed:
        return "conda's; --installer conda changes it" if lead.from_conda else "already installed"
    asked = [each for each in chosen.chosen_for.get(lead.build.package, ()) if each.is_user_requested]
    finder, package = resolver.finder, lead.build.package
    newer = sorted(release for release in finder.releases(package, asked) if release > lead.build.release)
    if not newer:
        return ""
    # The next release up shows what decided. Later ones may have further obstacles, which made no difference.
    installable = (each for each in newer if any(map(_is_offered, finder.candidates(package, each))))
    release = next(installable, newer[0])
    # Likewise, a build that would serve the machine says more than one of the same release that would not.
    suitable = {
        str(candidate.build)
        for candidate in finder.candidates(package, release)
        if resolver.policy.score(candidate.build) >= resolver.policy.score(lead.build)
        if not resolver.why_rejected(candidate, (), restrictions)
    }
    rejections = _rivals_in(release, resolver, chosen, restrictions)
    if suitable:
        rejection = next((each for each in rejections if each.build in suitable), None)
    else:  # a build that lacks only a driver came nearer than one with no kernels
        rejection = min(rejections, key=lambda each: each.cause is not Cause.DRIVER_TOO_OLD, default=None)
    return f"{release} {rejection.reason}" if rejection else ""


def _is_offered(candidate: BuildCandidate) -> bool:
    return not (candidate.link and candidate.link.yanked)


def _rivals_in(
    release: Version, resolver: FamilyResolver, chosen: FamilyCandidate, restrictions: Restrictions
) -> Iterator[Rejection]:
    policy = resolver.policy
    for candidate, rejection in judge_release(resolver, release, chosen.chosen_for, restrictions):
        if rejection:
            yield rejection
        elif candidate and not candidate.build.is_same_as(chosen.lead):
            rival = candidate.build
            if policy.score(rival) < policy.score(chosen.lead):
                yield Rejection(str(rival), *policy.why_not_best(rival))
            else:
                yield Rejection(str(rival), Cause.REQUEST, _why_second(rival, chosen.members[0], resolver))


def _why_second(rival: Build, chosen: BuildCandidate, resolver: FamilyResolver) -> str:
    """Why a build lost that would have served the machine as well as the chosen one."""
    if chosen.installed:
        return "would replace an installed build that is right; -U does that"
    if resolver.request.names_variant_of(chosen.build):
        return f"is not the {chosen.build.variant} build that was asked for"
    if rival.vendor_index and chosen in resolver.own_leads([chosen.build.release]):
        return "is a vendor's build, and your index has one that suits; ask for it by its version to take it"
    if rival.release > chosen.build.release:
        if resolver.replaced_lead and resolver.replaced_lead.release == chosen.build.release:
            return "is newer than the installed version, which only -U changes"
        return "has requirements that conflict with another package's"
    if rival.variant == chosen.build.variant:
        return "is the same build from another index"
    if not resolver.policy.score(rival).has_device or not resolver.policy.gpus:
        return "is no better here"
    if rival.variant.kind == "cu":
        return "is further from the driver's CUDA level or knows the GPU less well"
    return "is for an older runtime"
