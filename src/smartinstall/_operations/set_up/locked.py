"""Keep a project's set-up as a lock, and finish a later `sync` of that lock."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..._environment.interpreter import inspect, locate
from ..._formats.request import Request
from ..._formats.written_locks import WrittenLock
from ..._jobs.events import Info
from ..._model.errors import UsageError
from ..._system.cache import Cache
from ..._system.files import relative_path
from ..teams.lock import lock
from ..teams.sync_lock import sync_lock
from .asking import Asking
from .installing import ProjectInstaller
from .record import SyncRecord
from .survey import Survey
from .verdict import judge_scripts, prove_scripts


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


def sync_kept_lock(
    asking: Asking, arguments: Sequence[str], locks: Sequence[WrittenLock]
) -> tuple[SyncRecord, Path | None]:
    """Install the lock that suits, add the project itself, and prove its scripts. Nothing is amended."""
    survey, summary = Survey.read(asking.checkout), list[str]()
    if survey.declared.digest() != locks[0].of_project["project"]:
        raise UsageError(
            f"the requirements have changed since {locks[0].path.name} was written, so nothing was installed",
            ["To set the project up again and lock that, run `smartinstall sync -U --lock`."],
        )
    synced = sync_lock(replace(asking.context, proves_scripts=True), arguments, locks, survey.folder)
    record = SyncRecord(builds=list(synced.builds))
    if synced.environment is None:
        return record, synced.lock
    environment = inspect(locate(str(synced.environment)), Cache(None))
    context = replace(asking.context.with_settings(python=environment.executable), on_event=asking.noting(summary))
    installer = ProjectInstaller(context, survey, Request(tuple(asking.options), context.tool), environment, set())
    installer.add_project(None)
    scripts = judge_scripts(installer, prove_scripts(installer, asking.skipping_option), asking.skipping_option)
    return asking.save(replace(record, scripts=scripts, summary=summary)), synced.lock
