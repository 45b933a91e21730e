"""Keep a project's set-up as a lock, and finish a later `sync` of that lock."""

from dataclasses import replace
from pathlib import Path

from ..._doctor.context import DoctorContext
from ..._doctor.scripts import check_scripts
from ..._environment.interpreter import inspect, locate
from ..._formats.request import Request
from ..._formats.written_locks import WrittenLock
from ..._jobs.events import Info
from ..._model.errors import UsageError
from ..._system.cache import Cache
from ..._system.files import relative_path
from ..teams.lock import lock
from .asking import Asking
from .installing import ProjectInstaller
from .record import SyncRecord
from .survey import Survey
from .verdict import judge_scripts


def keep_as_lock(asking: Asking, record: SyncRecord) -> Path:
    """Write a lock of the recorded releases into the project's folder, and return its path."""
    if not record.lines:
        raise UsageError("the project's requirements have hashes, and so are a lock already")
    python = inspect(locate(str(asking.environment)), Cache(None)).interpreter.python
    context = asking.context.with_settings(python=python, as_of="", relax=False)
    words = [f"--editable={line[3:]}" if line.startswith("-e ") else line for line in record.lines]
    declared = Survey.read(asking.checkout).declared
    options = (option.argument for option in (*asking.options, *declared.options) if option.name != "--quiet")
    of_project = {"project": declared.digest(), "left-out": record.left_out}
    results = lock(context, [*words, *options], asking.checkout.folder, of_project=of_project)
    for locked in results:
        context.on_event(Info(f"Wrote    {relative_path(locked.path, asking.checkout.folder)}"))
    asking.save(record)
    return results[0].path


def read_unchanged(asking: Asking, found: WrittenLock) -> Survey:
    """The project, unless its requirements have changed since the lock was written."""
    survey = Survey.read(asking.checkout)
    if survey.declared.digest() != found.record.values["project"]:
        raise UsageError(
            f"the requirements have changed since {found.path.name} was written, so nothing was installed",
            ["To set the project up again and lock that, run `smartinstall sync -U --lock`."],
        )
    return survey


def finish_locked(asking: Asking, survey: Survey, record: SyncRecord) -> SyncRecord:
    """After the lock's packages are installed: add the project itself, and prove its scripts. Nothing is amended."""
    environment, summary = inspect(locate(str(asking.environment)), Cache(None)), list[str]()
    context = replace(asking.context.with_settings(python=environment.executable), on_event=asking.noting(summary))
    installer = ProjectInstaller(context, survey, Request(tuple(asking.options), context.tool), environment, set())
    installer.add_project(None)
    failures = (
        [] if asking.skipping_option else check_scripts(survey.scripts, survey.folder, DoctorContext(installer.job()))
    )
    scripts = judge_scripts(installer, failures, asking.skipping_option)
    return asking.save(replace(record, scripts=scripts, summary=summary))
