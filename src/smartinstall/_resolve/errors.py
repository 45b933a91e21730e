"""Turn the resolver's failure into a refusal that says what is in the way."""

from itertools import chain, combinations, islice

from .._model.causes import Cause
from .._model.errors import NoBuildError
from .._model.text import listed
from .attempts import Clash, Conflict, Failure, NoCommonMajor, NoMatchingBuild
from .dependency import Dependency, contradictory
from .explain import judge_release
from .warnings import ROSETTA

_MOST_REASONS = 4


def refusal_for(failure: Failure) -> NoBuildError:
    if isinstance(failure, NoCommonMajor):
        hints = [
            f"On CUDA {major}, {_headline(each)}: {' '.join(_reasons(each)[:2])}"
            for major, each in sorted(failure.failures.items())
        ]
        return NoBuildError(
            f"{listed(failure.majors)} share no CUDA major here, and two majors overwrite each other's libraries",
            hints,
        )
    hints = _reasons(failure)
    if isinstance(failure, NoMatchingBuild):
        machine = failure.resolver.policy.machine
        if machine.arch == "x86":
            hints.append("The frameworks are published only for a 64-bit Python.")
        if (machine.libc or "").startswith("musl"):
            hints.append("The frameworks are published for systems with glibc, such as a Debian-based image.")
        if machine.rosetta:
            hints.append(ROSETTA)
        if failure.resolver.family.limits:
            hints.append(failure.resolver.family.limits)
    return NoBuildError(_headline(failure), hints)


def why_no_build(failure: NoMatchingBuild, package: str) -> str:
    """For a request of just one release of `package`. It completes a sentence that starts with that version."""
    resolver = failure.resolver
    lead = resolver.family.lead
    if rejection := resolver.companion_without_gpu(failure.wanted):
        return rejection.reason
    if package != lead:
        return f"has no build that goes with a {lead} that runs here"
    for release in resolver.finder.releases(lead, failure.wanted[lead]):
        for _, rejection in judge_release(resolver, release, failure.wanted, failure.restrictions):
            if rejection:
                return rejection.reason.partition(": ")[0]  # without its details
    return "has no build that runs here"


def _headline(failure: NoMatchingBuild | Clash | Conflict) -> str:
    if isinstance(failure, Conflict):
        return "the packages conflict"
    if isinstance(failure, Clash):
        return f"no version of {listed(_contradictions(failure), 'or')} meets what the builds that run here need"
    dependencies = chain.from_iterable(failure.wanted.values())
    asked = [f"{each.name}{each.specifier}" for each in dependencies if not each.is_constraint]
    return f"no build of {listed(asked[:6])} fits {failure.resolver.policy}"


def _contradictions(conflict: Clash) -> dict[str, tuple[Dependency, ...]]:
    """For the first few packages, two dependencies that contradict each other; or else the one that nothing meets."""
    limits = {str(each): each for each in conflict.dependencies if each.specifier}
    dependencies = list(limits.values()) or conflict.dependencies
    by_name: dict[str, tuple[Dependency, ...]] = {}
    for one, other in combinations(dependencies[:200], 2):
        if one.name == other.name and contradictory([one, other]):
            by_name.setdefault(one.name, (one, other))
    return dict(islice(by_name.items(), _MOST_REASONS)) or {dependencies[0].name: (dependencies[0],)}


def _reasons(failure: NoMatchingBuild | Clash | Conflict) -> list[str]:
    if isinstance(failure, Conflict):
        return [failure.explanation]
    if isinstance(failure, Clash):
        return [f"{' conflicts with '.join(map(str, pair))}." for pair in _contradictions(failure).values()]
    unasked_limits = []
    for package, dependencies in failure.wanted.items():
        limits = [dependency for dependency in dependencies if dependency.specifier]
        if contradictory(limits):
            return [f"These contradict each other: {listed(limits)}."]
        unasked_limits += [f"{limit} limits the choice." for limit in limits if _narrows(limit, package, failure)]
    return unasked_limits + (_why_installed_lead_fails(failure) or _why_published_leads_fail(failure))


def _narrows(limit: Dependency, package: str, failure: NoMatchingBuild) -> bool:
    """Whether a limit that the user did not ask for rules out a release that they would have taken."""
    if not limit.is_constraint:
        return not limit.is_user_requested
    resolver = failure.resolver
    if package != resolver.family.lead:
        return package in resolver.companion_packages(failure.wanted)
    asked = [each for each in failure.wanted[package] if each.is_user_requested]
    return resolver.finder.releases(package, asked) != resolver.finder.releases(package, [*asked, limit])


def _why_installed_lead_fails(failure: NoMatchingBuild) -> list[str]:
    """Nothing, unless the installed lead had to stay."""
    resolver = failure.resolver
    kept = resolver.kept_lead(failure.restrictions)
    if kept is None:
        return []
    found = resolver.why_rejected(kept, failure.wanted.get(resolver.family.lead, ()), failure.restrictions)
    reason = found.reason if found else f"has no fitting {listed(resolver.companion_packages(failure.wanted))}"
    if kept.from_conda:
        why_kept = "conda installed it, so pip must leave it alone: use --installer conda."
    elif kept.build.compiled:
        why_kept = f"Somebody compiled it, so it stays. To replace it, add `-U {kept.build.package}`."
    else:
        why_kept = "It was not asked for, so changing it needs -U."
    return [f"The installed {kept.build} {reason}.", why_kept]


def _why_published_leads_fail(failure: NoMatchingBuild) -> list[str]:
    """The newest release's reason, then one for each further cause that older releases have."""
    resolver = failure.resolver
    lead, policy = resolver.family.lead, resolver.policy
    releases = resolver.finder.releases(lead, failure.wanted.get(lead, ()))
    if not releases and (known := resolver.finder.releases(lead)):
        return [f"There is no such release of {lead}; the newest is {known[0]}."]
    by_cause: dict[Cause, str] = {}
    for release in releases:
        for candidate, rejection in judge_release(resolver, release, failure.wanted, failure.restrictions):
            # That a CPU or ROCm build does not drive an NVIDIA card goes without saying, if there is more to say.
            is_obvious = candidate and policy.wants_gpu and candidate.build.variant.vendor != policy.gpu_vendor
            if rejection is None or (is_obvious and by_cause):
                continue
            advice = candidate.build.facts.advice if candidate and rejection.cause is Cause.MISSING_CUDA_LIBRARY else ""
            by_cause.setdefault(rejection.cause, f"{rejection}. {advice}".strip())
    if by_cause:
        return list(by_cause.values())[:_MOST_REASONS]
    offered_at = [offer.vendor_index for offer in resolver.family.offers_of(lead)]
    if all(index and index not in resolver.finder.repository.vendor_indexes for index in offered_at):
        return [f"Only the {listed(offered_at)} index has {lead}, and that is turned off."]
    return [f"The indexes have no {lead} for this system and hardware."]
