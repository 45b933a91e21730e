"""Detect the operating system, the CPU and the running interpreter."""

import os
import re
import sys
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from . import normalize, probes
from .model import Gpu, Interpreter, Machine

_32_BIT = {"x86_64": "x86", "aarch64": "armv8l"}
# The x86 instruction sets that some builds cannot run without.
_CPU_FEATURES = ("sse4_2", "avx", "avx2", "avx512f", "fma")
# The arguments of IsProcessorFeaturePresent. FMA has no code of its own, but came with AVX2.
_WINDOWS_FEATURE_CODES = {"sse4_2": 38, "avx": 39, "avx2": 40, "fma": 40, "avx512f": 41}

_SYSCTL_VERSION = "kern.osproductversion"
_SYSCTL_ARM = "hw.optional.arm64"
_SYSCTL_CHIP = "machdep.cpu.brand_string"
_SYSCTL_FLAGS = ("machdep.cpu.features", "machdep.cpu.leaf7_features")


def name() -> str:
    return normalize.system(sys.platform) or "linux"


def running_interpreter(root: Path) -> Interpreter:
    arch = _arch()
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    if "free-threading" in sys.version:
        python += "t"
    return Interpreter(
        arch=arch,
        python=python,
        libc=(_glibc() or _musl(root)) if name() == "linux" else None,
        rosetta=name() == "macos" and arch == "x86_64" and is_apple_silicon(),
    )


def _arch() -> str:
    if sys.platform == "win32":
        import sysconfig

        reported = sysconfig.get_platform().removeprefix("win-")
    else:
        reported = os.uname().machine
    return interpreter_arch(reported, is_64_bit=sys.maxsize > 2**32)


def interpreter_arch(reported: str, *, is_64_bit: bool) -> str:
    """An interpreter's own architecture, which on a 64-bit system may be the 32-bit one."""
    arch = normalize.arch(reported) or reported
    return arch if is_64_bit else _32_BIT.get(arch, arch)


def _cpu_features(arch: str, flags: Collection[str]) -> tuple[str, ...] | None:
    """The features that matter among the CPU's `flags`; None if it is not x86, or the system listed no flags."""
    if not flags or arch not in ("x86_64", "x86"):
        return None
    return tuple(feature for feature in _CPU_FEATURES if feature in flags)


# Linux


def with_linux_details(machine: Machine, root: Path) -> Machine:
    """Add the CPU's features, and whether this Linux is WSL or L4T (NVIDIA's system for Jetsons)."""
    flags = re.search(r"^flags\s*:(.*)", probes.read(root / "proc/cpuinfo"), re.MULTILINE)
    return replace(
        machine,
        cpu_features=_cpu_features(machine.arch, flags[1].split() if flags else ()),
        wsl="microsoft" in probes.read(root / "proc/sys/kernel/osrelease").lower(),
        jetson_l4t=_parse_l4t(probes.read(root / "etc/nv_tegra_release")),
    )


def _parse_l4t(release: str) -> str | None:
    """Read 35.3.1 from `# R35 (release), REVISION: 3.1, GCID: ...`."""
    found = re.search(r"R([0-9]+) \(\w+\), REVISION: ([0-9]+(?:\.[0-9]+)?)", release)
    return f"{found[1]}.{found[2]}" if found else None


def _glibc() -> str | None:
    if sys.platform != "win32":
        with suppress(OSError, ValueError):
            return normalize.libc(os.confstr("CS_GNU_LIBC_VERSION") or "")
    return None


def _musl(root: Path) -> str | None:
    """musl's loader prints its version when it is run with no arguments (PEP 656)."""
    for loader in probes.find(root, "lib/ld-musl-*.so.1"):
        found = re.search(r"Version ([0-9]+\.[0-9]+)", probes.run_probe(str(loader)).stderr)
        if found:
            return f"musl {found[1]}"
    return None


# macOS


def with_macos_details(machine: Machine) -> Machine:
    """Add the CPU's features and, on Apple silicon, the GPU that is part of the chip."""
    flags = " ".join(_sysctl().get(key, "") for key in _SYSCTL_FLAGS)
    flags = flags.lower().replace("avx1.0", "avx").replace(".", "_")
    chip = _sysctl().get(_SYSCTL_CHIP, "")
    gpu = Gpu(vendor="apple", name=chip if chip.startswith("Apple") else "Apple silicon")
    return replace(
        machine,
        gpus=(gpu,) if machine.arch == "aarch64" or is_apple_silicon() else (),
        cpu_features=_cpu_features(machine.arch, flags.split()),
    )


def macos_version() -> str | None:
    return normalize.version(_sysctl().get(_SYSCTL_VERSION, ""))


def is_apple_silicon() -> bool:
    """Whether this Mac has an Arm chip, even if this process runs under Rosetta."""
    return _sysctl().get(_SYSCTL_ARM) == "1"


@cache
def _sysctl() -> dict[str, str]:
    # Without SYSTEM_VERSION_COMPAT, a Python built with an old SDK is told that every macOS from 11 on is 10.16.
    # A key that this Mac lacks fails the command, but the others are still printed.
    keys = (_SYSCTL_VERSION, _SYSCTL_ARM, _SYSCTL_CHIP, *_SYSCTL_FLAGS)
    result = probes.run_probe("/usr/sbin/sysctl", *keys, env={"SYSTEM_VERSION_COMPAT": "0"})
    return probes.parse_fields(result.stdout)


# Windows


def with_windows_details(machine: Machine) -> Machine:
    """Add the CPU's features. Older releases of Windows deny every one of them, which then reads as unknown."""
    flags = [feature for feature, code in _WINDOWS_FEATURE_CODES.items() if _has_processor_feature(code)]
    return replace(machine, cpu_features=_cpu_features(machine.arch, flags))


def _has_processor_feature(code: int) -> bool:
    import ctypes

    return sys.platform == "win32" and bool(ctypes.windll.kernel32.IsProcessorFeaturePresent(code))
