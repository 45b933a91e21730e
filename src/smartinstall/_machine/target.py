"""Settle which machine a plan is for."""

from dataclasses import replace

from .._model.errors import UsageError
from .._model.text import numbers
from .._system.settings import Settings
from .detect import detect, host, surroundings
from .model import Interpreter, Machine, Target


def find_target(settings: Settings, interpreter: Interpreter | None) -> Target:
    """The declared machine, or else this one. `interpreter` is None for the running one."""
    if settings.machine:
        from .declared import declare

        return declare(settings.machine, settings.driver or None, host(interpreter))
    machine, around = detect(interpreter), surroundings()
    if around.image_variant and all(gpu.integrated for gpu in machine.gpus):
        assumption = (
            f"No GPU is visible, so the target is {around.image_variant}, as in this base image;"
            " --machine names another"
        )
        return Target(
            machine=replace(machine, gpus=()),
            variant=around.image_variant,
            hints=around,
            assumptions=(assumption,),
        )
    return Target(machine=machine, hints=around)


def restrict_to_environment(target: Target, here: Machine) -> Target:
    """A declared machine as seen from an environment here, whose Python and wheels it will have to use."""
    machine = target.machine
    if (machine.os, machine.arch) != (here.os, here.arch):
        system = replace(machine, gpus=(), nvidia_driver=None)
        raise UsageError(
            f"cannot install for {system} into an environment on {here}",
            ["--dry-run shows the plan for it, and `smartinstall rewrite` writes a file to take there."],
        )
    libc = min(filter(None, (here.libc, machine.libc)), key=numbers, default=None)
    version = min(filter(None, (here.os_version, machine.os_version)), key=numbers, default=None)
    changed = [f"Planning for this environment's Python {here.python}, not the profile's {machine.python}"]
    return replace(
        target,
        machine=replace(machine, python=here.python, libc=libc, os_version=version),
        assumptions=(*target.assumptions, *changed * (here.python != machine.python)),
    )
