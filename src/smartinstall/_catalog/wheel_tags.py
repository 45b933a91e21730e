"""Which wheels install on a machine, which need not be this one, and how its markers read."""

import re
from collections.abc import Iterator
from functools import cache

from packaging import tags

from .._machine.model import Machine
from .._model.text import dotted, listed, numbers
from .build import Incompatibility

_CURRENT = {"glibc": "2.50", "macos": "30"}  # stands for "any" where a profile gives no version
_OLD_MANYLINUX = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}
_WINDOWS = {"x86_64": "win_amd64", "aarch64": "win_arm64", "x86": "win32"}


def platform_of(machine: Machine) -> str:
    """The name by which the catalog matches systems, such as `linux-x86_64`."""
    return f"{machine.os}-{machine.arch}"


def _own_arch(machine: Machine) -> str:
    names = {"linux": {"x86": "i686"}, "macos": {"aarch64": "arm64"}}
    return names.get(machine.os, {}).get(machine.arch, machine.arch)


def _platforms(machine: Machine) -> Iterator[str]:
    arch = _own_arch(machine)
    if machine.os == "windows":
        yield _WINDOWS.get(arch, arch)
    elif machine.os == "macos":
        major, minor, *_ = (*numbers(machine.os_version or _CURRENT["macos"]), 0)
        yield from tags.mac_platforms((major, minor), arch)
    elif machine.libc and machine.libc.startswith("musl"):
        # Not `linux_*`: the vendors' wheels with that tag are built for glibc.
        yield from (f"musllinux_1_{minor}_{arch}" for minor in range((*numbers(machine.libc), 2, 2)[1], -1, -1))
    else:
        for minor in range(numbers(machine.libc or _CURRENT["glibc"])[1], 4, -1):
            yield f"manylinux_2_{minor}_{arch}"
            if minor in _OLD_MANYLINUX:
                yield f"{_OLD_MANYLINUX[minor]}_{arch}"
        yield f"linux_{arch}"


class WheelTags:
    """Ranks the `python-abi-platform` ending of wheel names."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._platforms = {name: rank for rank, name in enumerate([*_platforms(machine), "any"])}
        version = numbers(machine.python)
        abi = f"cp{machine.python.replace('.', '')}{'m' * (version < (3, 8))}"
        interpreter = f"cp{version[0]}{version[1]}"
        ordered = [
            *tags.cpython_tags(version, [abi], ["x"]),
            *tags.compatible_tags(version, interpreter, ["x"]),
        ]
        self._pythons = {(tag.interpreter, tag.abi): rank for rank, tag in reversed(list(enumerate(ordered)))}
        self.rank = cache(self._rank)

    def _rank(self, ending: str) -> tuple[int, int] | None:
        """Lower is better; None if the wheel does not install."""
        pythons, abis, _ = (part.split(".") for part in ending.split("-"))
        python = min((self._pythons[p, a] for p in pythons for a in abis if (p, a) in self._pythons), default=None)
        platform = self._platform_rank(ending)
        return None if python is None or platform is None else (python, platform)

    def _platform_rank(self, ending: str) -> int | None:
        names = ending.rpartition("-")[2].split(".")
        return min((self._platforms[name] for name in names if name in self._platforms), default=None)

    def suits_system(self, ending: str) -> bool:
        """Whether it would install under some Python."""
        return self._platform_rank(ending) is not None

    def incompatibility(self, endings: list[str]) -> Incompatibility:
        """Why none of a release's wheels installs."""
        machine, arch = self._machine, _own_arch(self._machine)
        if pythons := pythons_of([ending for ending in endings if self.suits_system(ending)]):
            return Incompatibility(
                "no-wheel-for-platform",
                f"has no wheel for Python {machine.python}, only for {listed(pythons)}",
            )
        system, prefix = ("macOS", "macosx") if machine.os == "macos" else ("glibc", "manylinux")
        floors = [numbers(found) for ending in endings for found in re.findall(rf"{prefix}_(\d+_\d+)_{arch}", ending)]
        if floors and machine.os != "windows" and not (machine.libc or "").startswith("musl"):
            here = machine.libc or f"macOS {machine.os_version}"
            return Incompatibility("os-too-old", f"needs {system} {dotted(min(floors))}, and this is {here}")
        return Incompatibility("no-wheel-for-platform", f"has no wheel for {_system(machine)}")


def pythons_of(endings: list[str]) -> list[str]:
    found = {numbers(".".join(pair)) for ending in endings for pair in re.findall(r"^cp(3)(\d+)", ending)}
    return [dotted(version) for version in sorted(found)]


def _system(machine: Machine) -> str:
    if machine.arch == "x86":
        return "a 32-bit Python"
    if (machine.libc or "").startswith("musl"):
        return "musl systems such as Alpine"
    if machine.os == "macos":
        intel = "an x86-64 Python under Rosetta" if machine.rosetta else "Intel Macs"
        return "Apple silicon" if machine.arch == "aarch64" else intel
    return f"{machine.os.title()} on {machine.arch}"


def marker_environment(machine: Machine) -> dict[str, str]:
    """Every marker variable: packaging would fill a missing one from this machine."""
    python = machine.python.rstrip("t")
    processor = {"x86_64": "AMD64", "aarch64": "ARM64"}.get(machine.arch) if machine.os == "windows" else None
    darwin = numbers(machine.os_version or _CURRENT["macos"])
    darwin_release = darwin[1] + 4 if darwin[0] == 10 and darwin[1:] else darwin[0] + (9 if darwin[0] < 26 else -1)
    return {
        "implementation_name": "cpython",
        "implementation_version": f"{python}.99",
        "os_name": "nt" if machine.os == "windows" else "posix",
        "platform_machine": processor or _own_arch(machine),
        "platform_python_implementation": "CPython",
        "platform_release": f"{darwin_release}.0" if machine.os == "macos" else "0",
        "platform_system": {"linux": "Linux", "windows": "Windows", "macos": "Darwin"}[machine.os],
        "platform_version": "",
        "python_full_version": f"{python}.99",  # a profile names the minor alone, so take it as up to date
        "python_version": python,
        "sys_platform": {"linux": "linux", "windows": "win32", "macos": "darwin"}[machine.os],
    }
