"""smartinstall sync: find the project, and hand it to its lock, to its own tool, or to `set_up`.

Each way is imported only when it is taken, so that a `sync` with nothing to do stays quick.
"""

import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from .._checkout.files import Checkout, up_to_repository
from .._checkout.history import is_recent, last_change
from .._formats.pyproject import FILE_NAME, UV_PROJECT, Project
from .._formats.written_locks import WrittenLock, wheelhouses_in, written_locks_in
from .._jobs.context import Context
from .._jobs.events import Info
from .._model.errors import UsageError
from .set_up.asking import Asking
from .set_up.record import read_record
from .teams.sync_result import Synced

_ONLY_FOR_TOOLS = ("--frozen", "--locked", "--group", "--no-dev", "--all-extras", "--no-install-project", "--inexact")


def sync(context: Context, arguments: Sequence[str], folder: Path, *, keeps_lock: bool = False) -> Synced:
    """`arguments` go to the project's tool, or else to the installer. `keeps_lock` is --lock."""
    if not folder.is_dir():
        raise UsageError(f"--project {folder}: no such folder")
    placing = () if folder == Path() else ("--project", str(folder))
    context = replace(context, command_line=("sync", *placing, *arguments))
    start, project = Path(os.path.normpath(folder.absolute())), None
    for place in up_to_repository(start):
        project = Project.read(place / FILE_NAME) if (place / FILE_NAME).is_file() else None
        locks = [] if project and project.record else written_locks_in(place)
        if not project and not locks and place == start:
            locks = wheelhouses_in(place)
        if locks and locks[0].of_project:
            return _set_up(context, arguments, Checkout(place), () if keeps_lock else locks, keeps_lock=keeps_lock)
        if locks or (project and _is_managed(project, arguments)):
            return _sync_locked(context, arguments, locks, place, project, keeps_lock=keeps_lock)
        if project:
            break
    checkout = Checkout.around(start)
    if project and not (checkout and checkout.has_manifest):
        checkout = Checkout(project.folder)
    if checkout is None:
        raise UsageError(
            f"there is no Python project in {start}", ["Run it in a project's folder, or name one with --project."]
        )
    return _set_up(context, arguments, checkout, (), keeps_lock=keeps_lock)


def _is_managed(project: Project, arguments: Sequence[str]) -> bool:
    """Whether uv, Poetry or PDM is to install the project: it has their lock, or is a current one that uses them."""
    if project.lock_file.is_file() or project.root is not project or project.table("tool", "smartinstall"):
        return True
    if any(word.partition("=")[0] in _ONLY_FOR_TOOLS for word in arguments):
        return True
    if project.tool == UV_PROJECT:
        has_settings = bool(project.table("tool", "uv") or project.own_groups)
        uses_tool = project.is_virtual_root or (bool(project.name) and has_settings)
    else:
        uses_tool = shutil.which(project.tool) is not None
    return uses_tool and is_recent(last_change(project.folder, ["."]).day)


def _sync_locked(
    context: Context,
    arguments: Sequence[str],
    locks: Sequence[WrittenLock],
    folder: Path,
    project: Project | None,
    *,
    keeps_lock: bool,
) -> Synced:
    from .teams.sync_locked import sync_locks, sync_with_tool

    if keeps_lock or context.settings.given.get("as_of"):
        raise UsageError(
            f"{'--lock' if keeps_lock else '--as-of'} is for a project that neither a lock nor a tool manages"
        )
    if locks and (synced := sync_locks(context, arguments, locks, folder, project)):
        return synced
    assert project is not None
    return sync_with_tool(context, arguments, project)


def _set_up(
    context: Context, arguments: Sequence[str], checkout: Checkout, locks: Sequence[WrittenLock], *, keeps_lock: bool
) -> Synced:
    """`locks` are those that an earlier `sync --lock` wrote."""
    record = read_record(checkout.folder / ".venv")
    asking, lock = Asking.read(context, arguments, checkout, record), None
    # An environment that came from a lock has no releases on record, from which to write another.
    if asking.is_met_by(record) and (record.lines or not keeps_lock):
        for line in ("Nothing to do: .venv is up to date", *record.summary):
            context.on_event(Info(line))
    elif locks:
        from .set_up.locked import sync_kept_lock

        record, lock = sync_kept_lock(asking, arguments, locks, record)
    else:
        from .set_up.command import set_up

        record = set_up(asking, record)
    if keeps_lock and not context.settings.dry_run:
        from .set_up.locked import keep_as_lock

        lock = keep_as_lock(asking, record)
    environment = None if context.settings.dry_run else asking.environment
    synced = Synced(checkout.folder, asking.target, record.builds, lock, environment=environment)
    return synced._replace(as_of=record.day, packages=record.lines, scripts=record.scripts)
