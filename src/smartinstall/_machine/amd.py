"""AMD GPUs, from the kernel's compute interface (kfd) and the PCI bus. No part of ROCm is needed."""

import os
from collections.abc import Iterator
from dataclasses import replace

from . import products
from .model import Gpu, Machine
from .pci import Bus, Card
from .sources import fields, find, read

_NO_ACCESS = "this user may not open /dev/kfd; join the render and video groups, then log in again"
_NO_KFD = "the amdgpu driver offers no compute device for it; update the kernel or install AMD's driver"
_NO_DRIVER = "AMD's driver is not running it; install the driver, then reboot"


def with_gpus(machine: Machine, bus: Bus) -> Machine:
    if bus.withholds("kfd"):
        return machine
    gpus = list(_kfd_gpus(bus))
    # Beside working GPUs, one of amdgpu's that kfd does not show was given to another job or container.
    others = [card for card in bus.of("amd") if not (gpus and card.driver == "amdgpu")]
    gpus += [] if bus.contained else map(_card_gpu, others)
    return replace(machine, gpus=(*machine.gpus, *gpus))


def _kfd_gpus(bus: Bus) -> Iterator[Gpu]:
    kfd = bus.root / "dev/kfd"
    for path in find(bus.root / "sys/class/kfd/kfd/topology/nodes", "*/properties"):
        node = {name: int(value) for name, value in fields(read(path), " ").items() if value.isdecimal()}
        version = node.get("gfx_target_version")  # 0 on a CPU's node, and absent from old kernels
        if not (version or node.get("simd_count")):
            continue
        if bus.withholds(f"dri/renderD{node.get('drm_render_minor', '*')}"):
            continue
        pci_id = f"{node['device_id']:04x}" if node.get("device_id") else None
        arch = _target(version) if version else products.identify("amd", pci_id=pci_id)
        problem = None if os.access(kfd, os.R_OK | os.W_OK) else _NO_ACCESS if kfd.exists() else _NO_KFD
        yield Gpu(vendor="amd", name="AMD GPU", arch=arch, pci_id=pci_id, problem=problem)


def _target(version: int) -> str:
    """gfx90a from 90010: two decimal digits each for the minor and the stepping, which are written in hex."""
    return f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"


def _card_gpu(card: Card) -> Gpu:
    arch = products.identify("amd", card.name or "", card.pci_id)
    problem = {None: _NO_DRIVER, "amdgpu": _NO_KFD}.get(card.driver)
    return Gpu(vendor="amd", name=card.name or "AMD GPU", arch=arch, pci_id=card.pci_id, problem=problem)
