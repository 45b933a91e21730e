"""Install and prove what a job solved: the steps that the command line and the API share."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from .._backends.base import Context, Resolved
from .._backends.conda.job import CondaJob, Solved
from .._backends.conda.judge import builds_of, objections, variant_of
from .._backends.conda.program import installed_records, without_tokens
from .._backends.conda.request import read_request
from .._backends.wheels import WheelBackend, open_for_new_environment, open_wheel_backend
from .._catalog.known_builds import machine_tag
from .._catalog.wheel_tags import marker_environment
from .._doctor import verify as verification
from .._formats.options import Effect, Option
from .._formats.request import Request
from .._formats.requirement import InstallRequirement
from .._formats.requirements_file import RequirementsFile
from .._model.errors import ProofError, SmartinstallError, UsageError
from .._model.metadata import applies
from .._model.text import dotted, numbers
from .._model.urls import as_url, local_path
from .._resolve.resolution import DeviceAssignment, Resolution
from .._system.files import write_atomically
from .._system.process import run
from . import plan
from .plan import Package, Plan

_PROGRAM_FOLDERS = ("", "Library/bin", "Scripts") if os.name == "nt" else ("bin",)


def describe(job: CondaJob, solved: Solved) -> Plan:
    packages = [
        Package(
            name=record.name,
            version=record.version,
            extras=(),
            variant=str(variant_of(want.recipe, solved.records)),
            url=record.url,
            sha256=record.sha256,
            installed=record[:3] == job.installed.get(record.name, ())[:3],
        )
        for want in solved.attempt.wants
        for record in filter(None, map(solved.records.get, want.recipe.packages))
    ]
    return Plan(
        tag=machine_tag(job.target, job.catalog),
        machine=replace(job.target.machine, python=python_of(solved) or job.target.machine.python),
        packages=tuple(packages),
        constraints=tuple(map(str, solved.attempt.added)),
        warnings=(*job.target.assumptions, *solved.attempt.warnings),
        command=tuple(map(without_tokens, [job.program.path, *solved.arguments])),
        specs=tuple(without_tokens(str(spec)) for spec in solved.specs),
        overrides=tuple(solved.variables.items()),
    )


def python_of(solved: Solved) -> str:
    record = solved.records.get("python")
    return dotted(numbers(record.version)[:2]) + "t" * record.build.endswith("t") if record else ""


def _pip_request(job: CondaJob) -> Request | None:
    """The `pip:` lists, item by item: pip cannot read the file that they are in."""
    if not job.needs or not job.needs.pip:
        return None
    items: list[InstallRequirement | Option | RequirementsFile] = [
        *Request.from_arguments(job.request.pip_options).items
    ]
    for line in job.needs.pip.values():
        options = [option for option in line.options if not option.has_effect(Effect.INCLUDES_FILE)]
        items += [*filter(None, [line.requirement]), *options, *line.includes]
    return Request(tuple(items))


def _pip_context(job: CondaJob, prefix: Path | None) -> Context:
    installer = "uv" if job.settings.installer == "uv" else "pip"
    return job.context.with_settings(installer=installer, python=str(prefix or ""))


def preview_pip(job: CondaJob, solved: Solved) -> Resolved | None:
    """Plan the `pip:` lists before anything changes. Beside conda's framework, only paths can be checked."""
    request = _pip_request(job)
    if not request:
        return None
    machine = replace(job.target.machine, python=python_of(solved) or job.target.machine.python)
    for entry in request.requirements:
        location = entry.location or ""
        path = local_path(as_url(location).partition("#")[0]) if location and not location.startswith("git+") else None
        if path and not path.exists() and applies(entry.req, marker_environment(machine)):
            raise UsageError(f"{entry}: no such file or folder")
    if solved.attempt.wants:
        return None
    if job.existing and python_of(solved) and solved.records["python"] == job.installed.get("python"):
        pip = open_wheel_backend(_pip_context(job, job.existing), request, dry_run=True)
    else:
        pip = open_for_new_environment(_pip_context(job, None), request, replace(job.target, machine=machine))
    return Resolved(pip, pip.resolve())


def install(job: CondaJob, solved: Solved) -> None:
    if solved.changes and (code := run([job.program.path, *solved.arguments], env=solved.variables)):
        raise SmartinstallError(f"{job.program.name} failed with exit code {code}")
    records = installed_records(solved.prefix)
    if wrong := [line for want in solved.attempt.wants for line in objections(want, records)]:
        raise ProofError(f"{job.program.name} did not install what its dry run showed", wrong)
    if solved.prefix and job.request.file and job.request.file.variables:
        path = solved.prefix / "conda-meta" / "state"  # where `conda env config vars` keeps them
        state = json.loads(path.read_bytes()) if path.exists() else {}
        state["env_vars"] = state.get("env_vars", {}) | job.request.file.variables
        write_atomically(path, json.dumps(state).encode())


def pip_job(job: CondaJob, solved: Solved) -> WheelBackend | None:
    """For the `pip:` lists, once conda is done."""
    request = _pip_request(job)
    return open_wheel_backend(_pip_context(job, solved.prefix), request, dry_run=False) if request else None


def verify(job: CondaJob, solved: Solved) -> Iterator[str]:
    uses = []
    for want in solved.attempt.wants:
        apple = [gpu for gpu in want.machine.gpus if gpu.vendor == "apple" and want.recipe.apple]
        gpus = want.aim.gpus or tuple(apple * (want.family.name not in job.settings.on_cpu))
        # A failure is diagnosed from site-packages, where conda's `pytorch` is `torch`.
        builds = tuple(replace(build, name=build.package) for build in builds_of(want, solved.records))
        uses.append(DeviceAssignment(builds, gpus, bool(want.aim.tag and not gpus), complete=True))
    request = Request.from_arguments([word for word in job.request.options if word == "--no-deps"])
    # A build that was kept for a GPU out of sight is proved as one for a tag is: elsewhere.
    tag = job.target.variant or next((want.aim.tag for want in solved.attempt.wants if want.aim.tag), None)
    resolution = Resolution(request=request, target=replace(job.target, variant=tag), tag="", devices=tuple(uses))
    yield from verification.verify(
        open_wheel_backend(_pip_context(job, solved.prefix), request, dry_run=False), resolution
    )


@contextmanager
def activated(prefix: Path | None) -> Iterator[None]:
    """conda's builds find their compilers and, on Windows, their libraries through these two variables."""
    folders = [str(prefix / folder) for folder in _PROGRAM_FOLDERS] if prefix else []
    ours = {"PATH": os.pathsep.join([*folders, *os.get_exec_path()]), "CONDA_PREFIX": str(prefix or "")}
    before = {name: os.environ[name] for name in ours if name in os.environ}
    os.environ.update(ours)
    try:
        yield
    finally:
        for name in ours:
            del os.environ[name]
        os.environ.update(before)


def install_with_conda(context: Context, arguments: Sequence[str]) -> Plan:
    job = CondaJob(context, read_request(arguments), installing=not context.settings.dry_run)
    solved = job.solve()
    made, preview = describe(job, solved), preview_pip(job, solved)
    if not job.installing:
        return made.including(plan.describe([preview])) if preview else made
    install(job, solved)
    with activated(solved.prefix):
        if pip := pip_job(job, solved):
            installation = pip.install(pip.resolve())
            list(verification.verify(installation.environment, installation.resolution))
            made = made.including(plan.describe([Resolved(pip, installation.resolution)]))
        list(verify(job, solved))
    return made
