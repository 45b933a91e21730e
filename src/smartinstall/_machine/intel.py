"""Detect Intel GPUs, which are known by their PCI ids alone."""

from dataclasses import replace

from . import probes, products
from .model import Gpu, Machine
from .pci import PciBus, PciCard

_NO_DRIVER = "Intel's driver is not running it; install the driver (on Linux, a newer kernel), then reboot"
_NO_RUNTIME = "Intel's compute driver is missing; install it (libze1 and libze-intel-gpu1 on Ubuntu)"


def with_gpus(machine: Machine, bus: PciBus) -> Machine:
    gpus = [_gpu_from_card(card, machine.os) for card in bus.cards_of("intel") if _is_available(card, bus)]
    return replace(machine, gpus=(*machine.gpus, *gpus))


def _is_available(card: PciCard, bus: PciBus) -> bool:
    nodes = probes.find(bus.root / "sys/bus/pci/devices" / card.address, "drm/renderD*")
    return not bus.container_lacks(*(f"dri/{node.name}" for node in nodes))


def _gpu_from_card(card: PciCard, os: str) -> Gpu:
    supported = products.supported_intel_gpu(card.pci_id)
    if not supported:  # no framework can use it, so its driver does not matter
        return Gpu(vendor="intel", name=card.name or "Intel graphics", pci_id=card.pci_id)
    return Gpu(vendor="intel", name=card.name or supported.name, pci_id=card.pci_id, problem=_driver_problem(card, os))


def _driver_problem(card: PciCard, os: str) -> str | None:
    if not card.driver:
        return _NO_DRIVER
    if os == "linux" and not probes.has_library("libze_loader.so.1"):
        return _NO_RUNTIME
    return None
