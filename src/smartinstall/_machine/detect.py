"""The machine that we are running on. `root` stands in for `/`, so that tests can lay out a Linux system."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from . import amd, container, intel, linux, macos, nvidia, pci, system, toolkit, windows
from .model import HostHints, Interpreter, Machine
from .sources import ROOT

_SCHEDULERS = ("sbatch", "qsub", "bsub", "condor_submit", "oarsub", "pjsub")


def host(interpreter: Interpreter | None = None, *, root: Path = ROOT) -> Machine:
    """The system under `interpreter` (by default the running one), without its hardware."""
    name = system.name()
    arch, python, libc, rosetta = interpreter or system.interpreter(root)
    os_version = macos.version() if name == "macos" else None
    return Machine(os=name, arch=arch, python=python, libc=libc, os_version=os_version, rosetta=rosetta)


def detect(interpreter: Interpreter | None = None, *, root: Path = ROOT) -> Machine:
    machine = host(interpreter, root=root)
    if machine.os == "macos":
        return macos.with_hardware(machine)
    if machine.os == "windows":
        machine, bus = windows.with_cpu(machine), windows.bus(root)
    else:
        machine, bus = linux.with_cpu_and_kernel(machine, root), pci.bus(root)
    machine = replace(machine, cuda_toolkit=toolkit.release(root))
    probes: list[Callable[[Machine, pci.Bus], Machine]] = [nvidia.with_gpus, amd.with_gpus, intel.with_gpus]
    for probe in probes:
        with suppress(OSError, ValueError):  # one vendor's odd files must not hide another's GPU
            machine = probe(machine, bus)
    return machine


def surroundings(*, root: Path = ROOT) -> HostHints:
    from shutil import which

    return HostHints(
        container=container.is_inside(root),
        image_variant=container.image_variant(root),
        scheduler=next(filter(which, _SCHEDULERS), None),
    )
