"""Names that say a machine's system as well as its GPU: `windows-rtx3060`, `m2`, `g5.xlarge`."""

import re
from typing import NamedTuple

from . import products
from .model import Machine
from .tables import hardware_table

_SYSTEM = re.compile(r"(?P<os>linux|windows)(?:-(?P<arch>arm64|aarch64|x86[_-]64))?(?:-(?P<hardware>.+))?")
_MAC = re.compile(r"mac(?:os)?|(?:(?:apple|mac(?:os)?)[- ])?m[1-9](?:[- ]?(?:pro|max|ultra))?")
APPLE_SILICON = "osx-arm64"


class SystemName(NamedTuple):
    os: str
    arch: str
    hardware: str  # a tag or a GPU's name


def is_mac(word: str) -> bool:
    return bool(_MAC.fullmatch(word))


def parse_system_name(word: str) -> SystemName | None:
    """The system and hardware that a name in lower case stands for. None if it names no system."""
    found = _SYSTEM.fullmatch(word) or _SYSTEM.fullmatch(_instance_type(word))
    if found is None:
        return None
    arch = "aarch64" if found["arch"] in ("arm64", "aarch64") else "x86_64"
    return SystemName(found["os"], arch, found["hardware"] or "cpu")


def _instance_type(word: str) -> str:
    types = (row for cloud in hardware_table("clouds").values() for row in cloud["types"].items())
    return next((meaning for pattern, meaning in types if re.fullmatch(pattern, word)), "")


def name_for(machine: Machine, *, with_gpu: bool) -> str:
    """The --machine value that comes nearest to this machine, and means the same on any computer."""
    if machine.os == "macos":
        return APPLE_SILICON if machine.arch == "aarch64" else "osx-x86_64"
    system = f"{machine.os}-arm64" if machine.arch == "aarch64" else machine.os
    gpus = sorted(machine.gpus, key=lambda gpu: gpu.integrated) if with_gpu else []
    if not gpus:
        return "cpu" if system == "linux" else system
    gpu, known = gpus[0], products.find_by_name(gpus[0].name)
    if len(known) == 1 and known[0].arch == gpu.arch:
        hardware = known[0].name.lower().replace(" ", "")
        hardware = f"{gpu.vendor}-{hardware}" if is_mac(hardware) else hardware  # the Tesla M4 is no Mac
    elif gpu.vendor == "nvidia" and gpu.arch:
        hardware = f"sm_{gpu.arch.replace('.', '')}"
    else:
        hardware = gpu.arch or {"intel": "xpu", "google": "tpu"}.get(gpu.vendor, "cpu")
    return hardware if system == "linux" else f"{system}-{hardware}"
