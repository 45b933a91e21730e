"""Install the one of a folder's locks that suits this machine."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..._formats.options import Effect
from ..._formats.written_locks import WHEELHOUSE_LOCK, WrittenLock
from ..._installers.uv import find_uv
from ..._jobs.context import Context
from ..._jobs.events import Info
from ..._jobs.opening import open_installer, read_request, version_named
from ..._model.errors import SmartinstallError, UsageError
from ..._system.advice import smartinstall_command
from ..._system.files import relative_path
from ..._system.process import run
from ..install import install
from .branch_choice import choose_or_refuse, prefix_of, python_of, recall_machine
from .lock import has_request_changed


def sync_lock(context: Context, arguments: Sequence[str], locks: Sequence[WrittenLock], folder: Path) -> None:
    """`folder` holds the locks, or their wheelhouses."""
    settings = context.settings
    is_environment = settings.python and not version_named(settings.python)
    environment = Path(settings.python) if is_environment else folder / ".venv"
    exists = is_environment or (environment / "pyvenv.cfg").is_file()
    python = python_of(environment) if exists else settings.python
    adding = _command_that_wrote(locks[0], folder)
    context = recall_machine(context, prefix_of(environment) if exists else None)
    branches = [lock.record.branch for lock in locks]
    branch, target = choose_or_refuse(context, branches, python, adding, _place_of(locks[0]))
    chosen = next(lock for lock in locks if lock.record.branch is branch)
    path = chosen.path
    context.on_event(Info(f"Lock     {relative_path(path, folder)}"))
    if path.name != WHEELHOUSE_LOCK and has_request_changed(context, chosen):
        command = smartinstall_command(settings, _command_that_wrote(chosen, folder), repeating=())
        raise UsageError(
            f"the requirements have changed since {path.name} was written, so nothing was installed",
            [f"To bring it up to date, run `{command}`{_place_of(chosen)}."],
        )
    # An environment's own pip may be too old to read a lock.
    context = context.with_settings(installer=settings.installer if "installer" in settings.given else "uv")
    if not exists:
        options = read_request(context, arguments).options
        open_installer(context.with_settings(python=sys.executable), options).refuse_unknown_options()
        if settings.dry_run or options.with_effect(Effect.CHANGES_NOTHING):
            return
        wanted = sys.executable if branch.pythons[0] == python_of(sys.executable) else branch.pythons[0]
        if run([find_uv(), "venv", "--no-project", f"--python={wanted}", str(environment)]):
            raise SmartinstallError(f"uv could not create {environment} with Python {branch.pythons[0]}")
    on_cpu = chosen.record.planned_with.on_cpu
    context = context.with_settings(python=str(environment), on_cpu=on_cpu)
    install(replace(context, target=target if target.declared else None), ["-r", str(path), *arguments])


def _command_that_wrote(lock: WrittenLock, folder: Path) -> list[str]:
    """The command's words, with paths relative to the lock's working folder."""
    output = relative_path(folder, lock.working_folder)
    if lock.path.name == WHEELHOUSE_LOCK:
        return ["download", *lock.request, "-d", output]
    return ["lock", *lock.request, *([] if output == "." else ["-o", output])]


def _place_of(lock: WrittenLock) -> str:
    if lock.path.name == WHEELHOUSE_LOCK:
        return " where it was downloaded"
    return "" if lock.working_folder.resolve() == Path.cwd().resolve() else f" in {lock.working_folder}"
