"""Install the one of a folder's locks that suits this machine."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..._backends.base import Context, Info
from ..._backends.opening import version_named
from ..._backends.uv import find_uv
from ..._formats.pyproject import MachineEntry
from ..._formats.written_locks import WrittenLock
from ..._model.errors import SmartinstallError
from ..._system.process import run
from ..install import install
from .branch_choice import choose_or_refuse, python_of


def sync_lock(context: Context, arguments: Sequence[str], locks: Sequence[WrittenLock]) -> None:
    settings, folder = context.settings, locks[0].path.parent
    is_environment = settings.python and not version_named(settings.python)
    environment = Path(settings.python) if is_environment else folder / ".venv"
    exists = is_environment or (environment / "pyvenv.cfg").is_file()
    python = python_of(environment) if exists else settings.python
    adding = ["lock", *locks[0].record.settings.words("request")]
    branch, _ = choose_or_refuse(context, [lock.record.branch for lock in locks], python, adding)
    path = next(lock.path for lock in locks if lock.record.branch is branch)
    context.on_event(Info(f"Lock     {path.name}"))
    if settings.dry_run and not exists:
        return
    if not exists:
        wanted = sys.executable if branch.pythons[0] == python_of(sys.executable) else branch.pythons[0]
        if run([find_uv(), "venv", "--no-project", f"--python={wanted}", str(environment)]):
            raise SmartinstallError(f"uv could not create {environment} with Python {branch.pythons[0]}")
    # An environment's own pip may be too old to read a lock.
    installer = settings.installer if "installer" in settings.given else "uv"
    context = context.with_settings(python=str(environment), installer=installer)
    if settings.machine and MachineEntry(settings.machine[0], settings.driver).name == branch.name:
        context = replace(context, target=replace(branch.target, declared=True))
    install(context, ["-r", str(path), *arguments])
