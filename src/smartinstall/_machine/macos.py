"""A Mac, as one call of `sysctl` describes it."""

from dataclasses import replace
from functools import cache

from . import cpu, sources, spelling
from .model import Gpu, Machine

_VERSION, _ARM, _CHIP = "kern.osproductversion", "hw.optional.arm64", "machdep.cpu.brand_string"
_FLAGS = ("machdep.cpu.features", "machdep.cpu.leaf7_features")


@cache
def _sysctl() -> dict[str, str]:
    # Without the variable, a Python built with an old SDK is told that every macOS from 11 on is 10.16.
    # A key that this Mac lacks fails the command, but the others are still printed.
    outcome = sources.ask("/usr/sbin/sysctl", _VERSION, _ARM, _CHIP, *_FLAGS, env={"SYSTEM_VERSION_COMPAT": "0"})
    return sources.fields(outcome.stdout)


def version() -> str | None:
    return spelling.version(_sysctl().get(_VERSION, ""))


def is_apple_silicon() -> bool:
    """True under Rosetta too."""
    return _sysctl().get(_ARM) == "1"


def with_hardware(machine: Machine) -> Machine:
    flags = " ".join(_sysctl().get(key, "") for key in _FLAGS)
    flags = flags.lower().replace("avx1.0", "avx").replace(".", "_")
    chip = _sysctl().get(_CHIP, "")
    gpu = Gpu(vendor="apple", name=chip if chip.startswith("Apple") else "Apple silicon")
    return replace(
        machine,
        gpus=(gpu,) if machine.arch == "aarch64" or is_apple_silicon() else (),
        cpu_features=cpu.features(machine.arch, flags.split()),
    )
