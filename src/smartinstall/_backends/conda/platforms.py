"""The target in conda's terms: its subdir, its virtual packages and its Python."""

from dataclasses import replace

from ..._catalog.wheel_tags import platform_of
from ..._machine.detect import host
from ..._machine.model import Machine, Target, cuda_level
from ..._model.text import dotted, numbers
from .attempts import Attempt
from .spec import Spec

_SUBDIRS = {
    "linux-x86_64": "linux-64",
    "windows-x86_64": "win-64",
    "windows-aarch64": "win-arm64",
    "macos-x86_64": "osx-64",
    "macos-aarch64": "osx-arm64",
}
_CURRENT = {"glibc": "2.39", "macos": "15.0"}  # for a profile that leaves its system's release open


def subdir(machine: Machine) -> str:
    platform = platform_of(machine)
    return _SUBDIRS.get(platform, platform)


def overrides(target: Target, attempt: Attempt) -> dict[str, str]:
    """conda's virtual packages, where what it would find here is not what the plan is for."""
    machine, variables = target.machine, {}
    if attempt.span:
        variables["CONDA_OVERRIDE_CUDA"] = dotted(cuda_level(machine) or attempt.span.first)
    elif target.declared:
        level = cuda_level(machine) or (
            target.variant.version if target.variant and target.variant.kind == "cu" else ()
        )
        variables["CONDA_OVERRIDE_CUDA"] = dotted(level)
    if not target.declared:
        return variables
    if subdir(machine) != subdir(host()):
        variables["CONDA_SUBDIR"] = subdir(machine)
    if machine.os == "linux" and (machine.libc != host().libc or not machine.libc):
        variables["CONDA_OVERRIDE_GLIBC"] = dotted(numbers(machine.libc or "")) or _CURRENT["glibc"]
    if machine.os == "macos" and (machine.os_version or host().os != "macos"):
        variables["CONDA_OVERRIDE_OSX"] = machine.os_version or _CURRENT["macos"]
    return variables


def with_python(target: Target, python: Spec) -> Target:
    """The file's own Python or, if it allows several, the nearest to the machine's."""
    own = numbers(target.machine.python)
    nearest = sorted(((3, minor) for minor in range(5, 20)), key=lambda release: abs(release[1] - own[1]))
    release = next((each for each in nearest if python.allows(f"=={dotted(each)}.*")), python.release or own)
    return target if release == own else replace(target, machine=replace(target.machine, python=dotted(release)))
