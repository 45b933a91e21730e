"""The smallest change that cures the findings, as an ordinary request to the resolver."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from packaging.utils import canonicalize_name

from .._backends.cleanup import overlaps
from .._backends.wheels import WheelBackend, open_wheel_backend
from .._catalog.build import Build
from .._formats.requirement import InstallRequirement, parse_requirement
from .._model.errors import NoBuildError
from .._model.metadata import applicable
from .._model.text import listed
from .._resolve.resolution import Resolution
from .case import Case
from .finding import Finding


class Repair(NamedTuple):
    backend: WheelBackend
    resolution: Resolution


def plan_repair(case: Case, findings: Sequence[Finding]) -> Repair:
    """`findings` are repairable ones. Raises NoBuildError if nothing fits."""
    families = {finding.family for finding in findings}
    builds = [build for build in case.builds.values() if build.family.name in families]
    extra = [parse_requirement(line) for finding in findings for line in finding.requires]
    damaged = frozenset(name for finding in findings for name in finding.damaged)
    repair = _least_change(case, builds, extra, damaged)
    if repair.resolution.satisfied and not damaged and not overlaps(case.distributions, case.backend.context.catalog):
        # The right builds are there and still fail, so their files are not what was published.
        repair = _least_change(case, builds, extra, frozenset(build.name for build in builds))
    _spare_conda(repair.resolution, extra, case)
    return repair


def _least_change(
    case: Case, builds: Sequence[Build], extra: Sequence[InstallRequirement], suspect: frozenset[str]
) -> Repair:
    """Keep every version, else the leads', else none; but never a version at the cost of a GPU."""
    leads = frozenset(build.package for build in builds if build.package == build.family.lead)
    repairs, refusals = [], []
    for pinned in dict.fromkeys([frozenset(build.package for build in builds), leads, frozenset()]):
        entries = [parse_requirement(b.package + f"=={b.release}" * (b.package in pinned)) for b in builds]
        try:
            repairs.append(_resolve(case, entries, extra, suspect))
        except NoBuildError as refusal:
            refusals.append(refusal)
            continue
        if all(use.complete for use in repairs[-1].resolution.devices):
            break
    if not repairs:
        raise refusals[-1]
    return max(repairs, key=lambda repair: sum(len(use.gpus) for use in repair.resolution.devices))


def _resolve(
    case: Case, frameworks: Sequence[InstallRequirement], extra: Sequence[InstallRequirement], suspect: frozenset[str]
) -> Repair:
    """Only a plan shows what else will be installed, so plan again until others' limits on all of it are in."""
    moving, planned = {entry.name for entry in extra}, {entry.name for entry in frameworks}
    while True:
        limits = list(_others_limits(moving, planned, case))
        request = case.backend.request.adding(*frameworks, *extra, *limits)
        backend = open_wheel_backend(case.backend.context, request, dry_run=False)
        backend = replace(backend, installed=replace(backend.installed, damaged=backend.installed.damaged | suspect))
        resolution = backend.resolve()
        added = {addition.name for addition in resolution.constraints}
        added |= resolution.required - case.distributions.keys()
        if not any(_others_limits(added - moving, planned, case)):
            return Repair(backend, resolution)
        moving |= added


def _others_limits(names: set[str], planned: set[str], case: Case) -> Iterator[InstallRequirement]:
    """What the rest of the environment needs of packages that are about to change, which pip would ignore."""
    for other in case.distributions.values() if names else ():
        if (member := case.backend.context.catalog.member(other.name)) and member.package.name in planned:
            continue
        for need in applicable(other.metadata.requires, case.backend.environment.markers):
            if canonicalize_name(need.name) in names and need.specifier:
                yield parse_requirement(f"{need.name}{need.specifier}", origin=f"required by the installed {other}")


def _spare_conda(resolution: Resolution, extra: Sequence[InstallRequirement], case: Case) -> None:
    """Refuse a plan in which pip would write over conda's files."""
    replaced = [
        case.builds[choice.build.package].name
        for choice in resolution.pins
        if choice.build and not choice.installed and choice.build.package in case.builds
    ]
    for entry in (*extra, *(parse_requirement(str(addition)) for addition in resolution.constraints)):
        found = case.distributions.get(entry.name)
        if found and not entry.req.specifier.contains(found.version, prereleases=True):
            replaced.append(entry.name)
    if condas := list(filter(case.is_condas, replaced)):
        raise NoBuildError(
            f"the repair would have pip overwrite {listed(condas)}, which conda installed",
            [f"Let conda do it: smartinstall --installer conda {' '.join(case.builds)}"],
        )
