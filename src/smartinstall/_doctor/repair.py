"""Plan the smallest change that cures the findings, as an ordinary request to the resolver."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from .._builds.mending import BrokenAddOnError
from .._builds.resolution import Resolution
from .._catalog.build import Build
from .._formats.requirement import InstallRequirement, parse_requirement
from .._installers.cleanup import overlaps
from .._jobs.job import Job
from .._jobs.opening import open_job
from .._jobs.planning import plan
from .._model.errors import NoBuildError
from .._model.text import listed
from .context import DoctorContext, Finding


class Repair(NamedTuple):
    job: Job
    resolution: Resolution

    @property
    def gpus_used(self) -> int:
        return sum(len(device.gpus) for device in self.resolution.devices)


def plan_repair(doctor: DoctorContext, findings: Sequence[Finding]) -> Repair:
    """Plan a cure for `findings`, which must all be repairable. Raises NoBuildError if nothing fits."""
    families = {finding.family for finding in findings}
    builds = [build for build in doctor.builds.values() if build.family.name in families]
    extra = [parse_requirement(line) for finding in findings for line in finding.requires]
    damaged = frozenset(name for finding in findings for name in finding.damaged)
    add_ons = [finding.add_on for finding in findings if finding.add_on]
    no_release = f"--fix found no release of {listed(add_ons)} that works here"
    try:
        repair = _smallest_change(doctor, builds, extra, damaged)
    except BrokenAddOnError as refusal:
        if refusal.add_on not in add_ons:
            raise
        raise NoBuildError(no_release, [f"{refusal.message}."]) from None
    # Carrying out any plan writes the loader, even a plan that installs nothing.
    changes_nothing = repair.resolution.satisfied and not damaged and not any(found.needs_loader for found in findings)
    if changes_nothing and len(add_ons) == len(findings):
        raise NoBuildError(no_release, list(repair.resolution.warnings))
    if changes_nothing and not overlaps(doctor.distributions, doctor.catalog):
        # The right builds are there and still fail, so their files are not what was published.
        repair = _smallest_change(doctor, builds, extra, frozenset(build.name for build in builds))
    _refuse_to_overwrite_conda(doctor, repair.resolution, extra)
    return repair


def _smallest_change(
    doctor: DoctorContext, builds: Sequence[Build], extra: Sequence[InstallRequirement], damaged: frozenset[str]
) -> Repair:
    """Try to keep every installed version, then only the leads', then none. A GPU counts for more than a version."""
    everything = frozenset(build.package for build in builds)
    leads = frozenset(build.package for build in builds if build.is_lead)
    repairs, refusals = [], []
    for kept in dict.fromkeys([everything, leads, frozenset()]):
        lines = [f"{build.package}=={build.release}" if build.package in kept else build.package for build in builds]
        try:
            repair = _resolve(doctor, [parse_requirement(line) for line in lines], extra, damaged)
        except NoBuildError as refusal:
            refusals.append(refusal)
            continue
        repairs.append(repair)
        if all(device.complete for device in repair.resolution.devices):
            break
    if not repairs:
        raise refusals[-1]
    return max(repairs, key=lambda repair: repair.gpus_used)


def _resolve(
    doctor: DoctorContext,
    frameworks: Sequence[InstallRequirement],
    extra: Sequence[InstallRequirement],
    damaged: frozenset[str],
) -> Repair:
    """Plan within the limits that the other installed packages set, which pip would ignore.

    Only a plan shows which packages will change, so this plans again until it has the limits on all of them.
    """
    replanned = {requirement.name for requirement in frameworks}
    changing = {requirement.name for requirement in extra}
    while True:
        request = doctor.job.request.adding(*frameworks, *extra, *_limits_on(changing, replanned, doctor))
        job = open_job(doctor.job.context, request, installs_nothing=False)
        job = replace(job, installed=replace(job.installed, damaged=job.installed.damaged | damaged))
        resolution = plan(job, advise=False)  # A way out would change requirements that the user never wrote.
        added = {constraint.name for constraint in resolution.constraints}
        added |= resolution.other_names - doctor.distributions.keys()
        if not _limits_on(added - changing, replanned, doctor):
            return Repair(job, resolution)
        changing |= added


def _limits_on(names: Collection[str], replanned: Collection[str], doctor: DoctorContext) -> list[InstallRequirement]:
    """The installed distributions' limits on the versions of these packages. `replanned` frameworks have no say."""
    if not names:
        return []
    limits = []
    for required in doctor.graph.all_requirements():
        member = doctor.catalog.member(required.dependant.name)
        is_replanned = member and member.package.name in replanned
        if required.name in names and required.requirement.specifier and not is_replanned:
            line = f"{required.requirement.name}{required.requirement.specifier}"
            limits.append(parse_requirement(line, origin=f"required by the installed {required.dependant}"))
    return limits


def _refuse_to_overwrite_conda(
    doctor: DoctorContext, resolution: Resolution, extra: Sequence[InstallRequirement]
) -> None:
    replaced = [
        doctor.builds[pin.build.package].name
        for pin in resolution.pins
        if pin.build and not pin.installed and pin.build.package in doctor.builds
    ]
    constraints = [parse_requirement(str(constraint)) for constraint in resolution.constraints]
    for requirement in [*extra, *constraints]:
        found = doctor.distributions.get(requirement.name)
        if found and not requirement.req.specifier.contains(found.version, prereleases=True):
            replaced.append(requirement.name)
    from_conda = [name for name in replaced if doctor.belongs_to_conda(name)]
    if from_conda:
        raise NoBuildError(
            f"the repair would have pip overwrite {listed(from_conda)}, which conda installed",
            [f"Let conda do it: {doctor.advice.smartinstall(*doctor.builds, installer='conda')}"],
        )
