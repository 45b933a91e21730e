"""The public functions. They print nothing, and read the same configuration as the command."""

import os
from collections.abc import Mapping, Sequence
from typing import TypedDict

from . import _workflow
from ._environment.interpreter import inspect, locate
from ._formats.request import Request
from ._job import Job
from ._machine.detect import detect as detect_machine
from ._machine.model import Machine
from ._model.errors import UsageError
from ._operations.plan import Plan
from ._system.cache import Cache
from ._system.settings import Settings, load_settings

StrPath = str | os.PathLike[str]


class _Choices(TypedDict):
    machine: StrPath | Sequence[StrPath] | None
    driver: str | None
    python: StrPath | None
    installer: str | None
    mirrors: Mapping[str, str] | None


def detect(python: StrPath | None = None) -> Machine:
    """This machine, as the running interpreter or `python` sees it."""
    return detect_machine(inspect(locate(os.fspath(python)), Cache(None)).interpreter if python else None)


def plan(
    requirements: Sequence[str],
    *,
    machine: StrPath | Sequence[StrPath] | None = None,
    driver: str | None = None,
    python: StrPath | None = None,
    installer: str | None = None,
    mirrors: Mapping[str, str] | None = None,
    offline: bool | None = None,
    require_gpu: bool | None = None,
) -> Plan:
    """Choose the builds, and change nothing. `requirements` may hold pip's options, such as `-r FILE`."""
    choices = _Choices(machine=machine, driver=driver, python=python, installer=installer, mirrors=mirrors)
    settings = _settings(requirements, choices, offline=offline, require_gpu=require_gpu)
    if settings.is_for_conda(requirements):
        return _with_conda(settings, requirements, installing=False)
    job = Job(settings, Request.from_arguments(requirements), installing=False)
    return _workflow.describe(job, job.resolve())


def install(
    requirements: Sequence[str],
    *,
    machine: StrPath | Sequence[StrPath] | None = None,
    driver: str | None = None,
    python: StrPath | None = None,
    installer: str | None = None,
    mirrors: Mapping[str, str] | None = None,
    offline: bool | None = None,
    require_gpu: bool | None = None,
    verify: bool | None = None,
) -> Plan:
    """Plan, install and prove. The installer's own progress goes to standard error."""
    choices = _Choices(machine=machine, driver=driver, python=python, installer=installer, mirrors=mirrors)
    no_verify = None if verify is None else not verify
    settings = _settings(requirements, choices, offline=offline, require_gpu=require_gpu, no_verify=no_verify)
    if settings.is_for_conda(requirements):
        return _with_conda(settings, requirements, installing=True)
    return _install(Job(settings, Request.from_arguments(requirements), installing=True))


def _install(job: Job) -> Plan:
    resolution, _ = _workflow.install(job, job.resolve(), announce=lambda *_: None)
    list(_workflow.verify(job, resolution))
    return _workflow.describe(job, resolution)


def _with_conda(settings: Settings, arguments: Sequence[str], *, installing: bool) -> Plan:
    from ._backends.conda import workflow
    from ._backends.conda.job import CondaJob
    from ._backends.conda.request import read_request

    job = CondaJob(settings, read_request(arguments), installing=installing)
    solved = job.solve()
    made, preview = workflow.describe(job, solved), workflow.preview_pip(job, solved)
    if not installing:
        return made.including(_workflow.describe(*preview)) if preview else made
    workflow.install(job, solved)
    with workflow.activated(solved.prefix):
        if pip := workflow.pip_job(job, solved):
            made = made.including(_install(pip))
        list(workflow.verify(job, solved))
    return made


def _settings(requirements: Sequence[str], choices: _Choices, **flags: bool | None) -> Settings:
    if isinstance(requirements, str):
        raise UsageError("requirements must be a list of strings, not one string")
    machine, mirrors = choices["machine"], choices["mirrors"] or {}
    machines = [machine] if isinstance(machine, str | os.PathLike) else machine
    given = {
        **choices,
        **flags,
        "machine": machines,
        "mirror": [f"{name}={url}" for name, url in mirrors.items()],
    }
    return load_settings(given)
