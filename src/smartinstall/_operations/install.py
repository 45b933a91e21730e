"""smartinstall install: resolve, install, verify."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from .._builds.resolution import Resolution
from .._environment.managers import find_manager
from .._environment.pin import is_pinned
from .._jobs.as_of import paths_in, with_day
from .._jobs.backend import Backend, Installation, after_changes
from .._jobs.context import Context, Purpose
from .._jobs.events import Caution, Finished, Info, Remark, Resolved, Started
from .._jobs.job import Job
from .._jobs.opening import open_job, read_request
from .._jobs.wheels import WheelBackend
from .._model.errors import NoBuildError, UsageError
from .._model.text import listed
from .verify import verify_installations

if TYPE_CHECKING:
    from .plan import Plan


def install(
    context: Context, arguments: Sequence[str], *, refuse_empty: bool = False, approved: Plan | None = None
) -> list[Resolved]:
    """Plan, install and verify, or in a dry run only plan. `arguments` are the installer's.

    The result has one stage for each installer: conda's is followed by pip's if an environment file has `pip:` lists.
    `plan.describe` makes a Plan of the stages. With `approved`, the builds must be that plan's.
    """
    context = replace(context, command_line=tuple(arguments))
    if context.settings.is_for_conda(arguments):
        from .._conda.backend import open_conda_backend  # imported late, as most runs never need conda

        backend = open_conda_backend(context, arguments)
        prefix = backend.solver.destination.prefix
        if prefix and context.settings.no_pin:
            _unpin(context, prefix)
        return _run_backend(context, backend, approved)
    request, settings = read_request(context, arguments), context.settings
    is_about_pin = request.is_empty and bool({"pin", "no_pin"} & settings.given.keys())
    if refuse_empty and request.is_empty and not is_about_pin:
        raise UsageError("nothing to install; try `smartinstall torch`, or see `smartinstall --help`")
    if (folder := request.options.value("--directory")) and Path(folder) != Path.cwd():
        raise UsageError("--directory is only for `smartinstall install`; change to that folder first")
    context = with_day(context, paths_in(request))
    job = open_job(context, request, installs_nothing=settings.dry_run)
    if request.has_lock and not job.installer.reads_locks:
        job = _with_uv(job, arguments)
    if settings.no_pin:
        _unpin(context, job.environment.prefix)
    elif settings.pin and job.installs_outside_environment:
        raise UsageError("--pin is kept in an environment, so it cannot go with --user, --target or --prefix")
    if not is_about_pin:
        return _run_backend(context, WheelBackend(job), approved)
    keep_pin(context, job.environment.prefix, lambda: job)
    return []


def _with_uv(job: Job, arguments: Sequence[str]) -> Job:
    """The same job for uv, where the environment's pip is too old to read the request's lock."""
    if job.context.settings.given.get("installer") == "pip":
        raise UsageError("this environment's pip is too old to read a pylock.toml; upgrade it, or use --installer uv")
    context = job.context.with_settings(installer="uv", python=job.environment.executable)
    context.on_event(Remark("uv installs the lock, as this environment's pip is too old to read one"))
    return open_job(context, read_request(context, arguments), installs_nothing=job.installs_nothing)


def _unpin(context: Context, prefix: Path) -> None:
    from .pin import unpin  # imported late, as few environments have a pin

    unpin(context, prefix)


def keep_pin(context: Context, prefix: Path | None, open_environment: Callable[[], Job]) -> None:
    """After a change: write the pin if --pin asks for it, or if the environment has one."""
    if prefix and not context.settings.no_pin and (context.settings.pin or is_pinned(prefix)):
        from .pin import update_pin  # imported late, as few environments have a pin

        update_pin(open_environment())


def warn_if_managed(context: Context, prefix: Path | None) -> None:
    if prefix and (manager := find_manager(prefix)):
        from .._doctor.managed import undoing_warning

        context.on_event(Caution(undoing_warning(manager)))


def _as_approved(backend: Backend, resolution: Resolution, approved: Plan) -> Resolution:
    """A resolution with the approved plan's builds, though the indexes or the environment may have changed since."""
    from .plan import departures

    if isinstance(backend, WheelBackend) and departures(Resolved(backend, resolution), approved):
        releases = tuple(f"{package.name}=={package.version.partition('+')[0]}" for package in approved.packages)
        held = replace(backend.job, context=replace(backend.job.context, approved_releases=releases))
        with suppress(NoBuildError):
            resolution = WheelBackend(held).resolve()
    if names := departures(Resolved(backend, resolution), approved):
        raise NoBuildError(f"the plan no longer holds for {listed(names)}", ["Make a new plan, and show it again."])
    return resolution


def _run_backend(context: Context, backend: Backend, approved: Plan | None) -> list[Resolved]:
    context.on_event(Started(backend.activity))
    resolution = backend.resolve()
    if approved:
        resolution = _as_approved(backend, resolution, approved)
    stages, preview = [Resolved(backend, resolution)], backend.preview_next(resolution)
    if backend.dry_run and context.purpose is Purpose.INSTALL:
        for stage in (stages[0], preview):
            if isinstance(stage, Resolved):
                stage.backend.finish_dry_run(stage.resolution)
    context.on_event(stages[0])
    if not resolution.satisfied:
        warn_if_managed(context, backend.destination(resolution))
    try:
        if not backend.dry_run:
            _install_and_verify(context, backend, stages)
        elif preview:
            context.on_event(preview)
            if isinstance(preview, Resolved):
                stages.append(preview)
    except NoBuildError:
        stages.clear()  # the refusal takes the plan's place
        raise
    finally:
        if stages:
            context.on_event(Finished(stages))
    return stages


def _install_and_verify(context: Context, backend: Backend, stages: list[Resolved]) -> None:
    destination = backend.destination(stages[0].resolution)
    installations = _install_stages(context, backend, stages)
    for stage in stages:  # the record describes what is now installed, even if that fails its tests
        stage.backend.remember(stage.resolution)
    keep_pin(context, destination, installations[-1].open_environment)
    warnings = verify_installations(context, installations)
    last = stages[-1].resolution
    stages[-1] = stages[-1]._replace(resolution=replace(last, warnings=(*last.warnings, *warnings)))


def _install_stages(context: Context, backend: Backend, stages: list[Resolved]) -> list[Installation]:
    """Install the one plan in `stages`, and the plans that follow it.

    `stages` is updated as the work goes on, so that the caller can report how far a failed install got.
    """
    installations = []
    while True:
        resolution = stages[-1].resolution
        installation = backend.install(resolution)
        installations.append(installation)
        stages[-1] = Resolved(backend, installation.resolution)
        if installation.notice and len(stages) == 1:
            context.on_event(Info(installation.notice))
        with after_changes():
            following = backend.open_next(resolution)
            if following is None:
                return installations
            backend = following
            stages.append(Resolved(backend, backend.resolve()))
        context.on_event(stages[-1])
