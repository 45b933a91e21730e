"""The branch or lock for the machine that `sync` runs on, or the refusal that says how to add one."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..._environment.interpreter import inspect, locate
from ..._formats.branches import Branch
from ..._formats.pyproject import MachineEntry
from ..._jobs.choosing import choose_branch
from ..._jobs.context import NONE, Context
from ..._jobs.remembering import recall, settle_target
from ..._machine.declared import with_own_driver
from ..._machine.model import Target
from ..._machine.target import detector
from ..._model.errors import NoBuildError
from ..._system.advice import smartinstall_command
from ..._system.cache import Cache
from .machines import entry_for

_WRITES = {"rewrite": "branch", "lock": "lock", "download": "wheelhouse"}  # by command


def recall_machine(context: Context, environment: Path | None) -> Context:
    """Add the machine that the environment remembers. Its --on-cpu is dropped, as the branch or lock decides that."""
    return recall(context.with_settings(on_cpu=(NONE,)), environment)


def choose_or_refuse(
    context: Context, branches: Sequence[Branch], python: str, adding: Sequence[str], place: str = ""
) -> tuple[Branch, Target]:
    """--machine may name a branch. `adding` is the command that adds one, without the machine.

    `place` is a phrase such as " in FOLDER", if that command has to be run in another folder.
    """
    settings = context.settings
    values = () if context.remembered and context.remembered.target else settings.machine
    wanted = {MachineEntry(value, settings.driver).name for value in values}
    named = [branch for branch in branches if branch.name in wanted]
    target = _target_of(named[0]) if named else settle_target(context, None)
    branch, problems = choose_branch(named or branches, target, context.catalog, python)
    if branch:
        return branch, target
    entry, noun = entry_for(target, context.catalog), _WRITES[adding[0]]
    is_for_python = choose_branch(named or branches, target, context.catalog, "")[0] is not None
    options = {"machine": entry.machine, "driver": entry.driver, "python": python if is_for_python else None}
    command = smartinstall_command(settings, adding, repeating=("mirror", "catalog"), **options)
    hints = [*problems, f"To add one{place}: {command}"]
    if not named:
        hints.append(f"To take a {noun} all the same, name it with --machine.")
    raise NoBuildError(f"no {noun} suits this machine ({target.machine})", hints)


def _target_of(branch: Branch) -> Target:
    """A branch that names only a GPU was planned for an assumed driver. If that GPU is here, the real driver counts."""
    target = replace(branch.target, declared=True)
    names_driver = re.search(r"-driver\d", branch.name)
    if not target.gpu_named or names_driver:
        return target
    return with_own_driver(target, detector(None)) or target


def prefix_of(environment: Path) -> Path:
    """The folder of an environment, which may also be given by its interpreter."""
    return environment if environment.is_dir() else inspect(locate(str(environment)), Cache(None)).prefix


def python_of(environment: Path | str) -> str:
    return inspect(locate(str(environment)), Cache(None)).interpreter.python
