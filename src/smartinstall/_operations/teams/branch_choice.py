"""The branch or lock for the machine that `sync` runs on, or the refusal that says how to add one."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..._backends.base import Context
from ..._backends.choosing import choose_branch
from ..._environment.interpreter import inspect, locate
from ..._formats.branches import Branch
from ..._formats.pyproject import MachineEntry
from ..._machine.model import Target
from ..._machine.target import find_target
from ..._model.errors import NoBuildError
from ..._system.advice import smartinstall_command
from ..._system.cache import Cache
from .machines import entry_for

_WRITES = {"rewrite": "branch", "lock": "lock", "download": "wheelhouse"}  # by command


def choose_or_refuse(
    context: Context, branches: Sequence[Branch], python: str, adding: Sequence[str], place: str = ""
) -> tuple[Branch, Target]:
    """--machine may name a branch. `adding` is the command that adds one, without the machine.

    `place` is as " in FOLDER", if that command has to be run elsewhere.
    """
    settings = context.settings
    wanted = {MachineEntry(value, settings.driver).name for value in settings.machine}
    named = [branch for branch in branches if branch.name in wanted]
    target = replace(named[0].target, declared=True) if named else find_target(settings, None)
    branch, problems = choose_branch(named or branches, target, context.catalog, python)
    if branch:
        return branch, target
    entry, noun = entry_for(target, context.catalog), _WRITES[adding[0]]
    is_for_python = choose_branch(named or branches, target, context.catalog, "")[0] is not None
    options = {"machine": entry.machine, "driver": entry.driver, "python": python if is_for_python else None}
    command = smartinstall_command(settings, adding, repeating=("mirror", "catalog"), **options)
    hints = [*problems, f"To add one{place}: {command}", f"To take a {noun} all the same, name it with --machine."]
    raise NoBuildError(f"no {noun} suits this machine ({target.machine})", hints)


def python_of(environment: Path | str) -> str:
    return inspect(locate(str(environment)), Cache(None)).interpreter.python
