"""Detect AMD GPUs, from the kernel's compute interface (kfd) and the PCI bus. No part of ROCm is needed."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from . import products
from .model import Gpu, Machine
from .pci import PciBus, PciCard
from .probes import find, parse_fields, read

_NO_ACCESS = "this user may not open /dev/kfd; join the render and video groups, then log in again"
_NO_KFD = "the amdgpu driver offers no compute device for it; update the kernel or install AMD's driver"
_NO_DRIVER = "AMD's driver is not running it; install the driver, then reboot"


def with_gpus(machine: Machine, bus: PciBus) -> Machine:
    if bus.container_lacks("kfd"):
        return machine
    gpus = list(_kfd_gpus(bus))
    if not bus.in_container:
        cards = bus.cards_of("amd")
        if gpus:
            # kfd has listed each of amdgpu's cards, unless it was given to another job.
            cards = [card for card in cards if card.driver != "amdgpu"]
        gpus += map(_gpu_from_card, cards)
    return replace(machine, gpus=(*machine.gpus, *gpus))


def _kfd_gpus(bus: PciBus) -> Iterator[Gpu]:
    for path in find(bus.root / "sys/class/kfd/kfd/topology/nodes", "*/properties"):
        node = {name: int(value) for name, value in parse_fields(read(path), " ").items() if value.isdecimal()}
        version = node.get("gfx_target_version")  # 0 on a CPU's node, and absent from old kernels
        if not (version or node.get("simd_count")):
            continue
        if bus.container_lacks(f"dri/renderD{node.get('drm_render_minor', '*')}"):
            continue
        pci_id = f"{node['device_id']:04x}" if node.get("device_id") else None
        arch = _gfx_name(version) if version else products.find_architecture("amd", pci_id=pci_id)
        yield Gpu(vendor="amd", name="AMD GPU", arch=arch, pci_id=pci_id, problem=_kfd_problem(bus.root / "dev/kfd"))


def _kfd_problem(device: Path) -> str | None:
    if os.access(device, os.R_OK | os.W_OK):
        return None
    return _NO_ACCESS if device.exists() else _NO_KFD


def _gfx_name(version: int) -> str:
    """gfx90a from 90010: two decimal digits each for the minor and the stepping, which are written in hex."""
    return f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"


def _gpu_from_card(card: PciCard) -> Gpu:
    arch = products.find_architecture("amd", card.name or "", card.pci_id)
    problem = None
    if card.driver is None:
        problem = _NO_DRIVER
    elif card.driver == "amdgpu":
        problem = _NO_KFD
    return Gpu(vendor="amd", name=card.name or "AMD GPU", arch=arch, pci_id=card.pci_id, problem=problem)
