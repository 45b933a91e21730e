"""What Linux says of the CPU, and of its own kind: WSL, or NVIDIA's system for Jetsons."""

import re
from dataclasses import replace
from pathlib import Path

from . import cpu
from .model import Machine
from .sources import read


def with_cpu_and_kernel(machine: Machine, root: Path) -> Machine:
    return replace(
        machine,
        cpu_features=cpu.features(machine.arch, _cpu_flags(read(root / "proc/cpuinfo"))),
        wsl="microsoft" in read(root / "proc/sys/kernel/osrelease").lower(),
        jetson_l4t=_l4t(read(root / "etc/nv_tegra_release")),
    )


def _cpu_flags(cpuinfo: str) -> list[str]:
    found = re.search(r"^flags\s*:(.*)", cpuinfo, re.MULTILINE)
    return found[1].split() if found else []


def _l4t(release: str) -> str | None:
    """35.3.1, from `# R35 (release), REVISION: 3.1, GCID: ...`."""
    found = re.search(r"R([0-9]+) \(\w+\), REVISION: ([0-9]+(?:\.[0-9]+)?)", release)
    return f"{found[1]}.{found[2]}" if found else None
