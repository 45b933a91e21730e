"""After a project's tool has synced: check that the intended builds arrived, and that they compute."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from packaging.version import Version

from ..._backends.backend import Installation
from ..._backends.base import Context
from ..._backends.choosing import fit_of_builds, gpus_driven_by
from ..._backends.events import Caution
from ..._backends.job import Job
from ..._backends.opening import open_job
from ..._backends.wheels import WheelBackend
from ..._catalog.known_builds import machine_tag
from ..._catalog.saved_builds import SavedBuild
from ..._doctor.add_ons import installed_add_ons
from ..._doctor.context import DoctorContext
from ..._formats.options import Option
from ..._formats.pyproject import Project
from ..._formats.request import Request
from ..._model.errors import ProofError
from ..._model.text import listed
from ..._resolve.resolution import DeviceAssignment, Resolution
from ..._system.advice import smartinstall_command
from ..verify import verify_installations


def prove_project(
    context: Context,
    project: Project,
    intended: Mapping[str, Version],
    adding: Sequence[str],
    *,
    may_be_partial: bool,
    no_code_because: str = "",
) -> None:
    """`context` names the environment. `adding` is the command that plans branches.

    `may_be_partial` allows an intended build to be absent, as after --no-dev. `no_code_because` is the tool's
    setting that rules out builds from source, if it has one.
    """
    request = Request((Option("--no-config"),), context.tool)
    job = open_job(context, request, dry_run=False)
    doctor = DoctorContext(job)
    _check_arrived(job, project.tool, intended, may_be_partial=may_be_partial)
    _check_other_frameworks(doctor, intended, smartinstall_command(context.settings, adding, repeating=()))
    resolution = Resolution(
        request=request.adding(*project.requirements()),
        target=job.target,
        tag=machine_tag(job.target, context.catalog),
        devices=tuple(_devices(doctor)),
        add_ons=tuple(add_on.name for add_on in installed_add_ons(doctor) if add_on.has_gpu_code),
    )
    WheelBackend(job).remember(resolution)
    verify_installations(context, [Installation(resolution, lambda: job)], no_code_because=no_code_because)


def _check_arrived(job: Job, tool: str, intended: Mapping[str, Version], *, may_be_partial: bool) -> None:
    context, installed = job.context, job.installed.distributions
    absent = [name for name in intended if name not in installed]
    wrong = [
        f"{installed[name]} in place of {version}"
        for name, version in intended.items()
        if name in installed and installed[name].version not in (version, _as_in_metadata(name, version, context))
    ]
    if wrong or (absent and not may_be_partial):
        raise ProofError(f"{tool} installed {listed([*wrong, *(f'no {name}' for name in absent)])}")
    if absent:
        context.on_event(Caution(f"With these options, {tool} left out {listed(absent)}"))


def _check_other_frameworks(doctor: DoctorContext, intended: Collection[str], rewriting: str) -> None:
    """An extra may bring in a framework that no branch is for. A test on the CPU must not pass for the GPU."""
    context = doctor.job.context
    cure = f"To put it into the branches, run `{rewriting}` with its --extra or --group"
    for lead, *_ in doctor.families.values():
        if not lead.is_lead or lead.name in intended:
            continue
        fit = fit_of_builds([SavedBuild.of(lead)], doctor.target, doctor.catalog)
        if fit.problem or (fit.unused_gpu and context.settings.require_gpu):
            raise ProofError(f"the environment {fit.problem or fit.unused_gpu}", [f"{cure}."])
        if fit.unused_gpu:
            context.on_event(Caution(f"The environment {fit.unused_gpu}. {cure}"))


def _as_in_metadata(name: str, version: Version, context: Context) -> Version:
    member = context.catalog.member(name)
    return Version(version.public) if member and member.package.label_only_in_filename else version


def _devices(doctor: DoctorContext) -> Iterator[DeviceAssignment]:
    for builds in doctor.families.values():
        if builds[0].is_lead:
            gpus = gpus_driven_by(builds[0], doctor.target)
            yield DeviceAssignment(tuple(builds), gpus, for_unseen_gpu=bool(doctor.gpu_tag), complete=True)
