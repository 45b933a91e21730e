"""Intel GPUs, which are known by their PCI ids alone."""

from dataclasses import replace

from . import sources
from .model import Gpu, Machine
from .pci import Bus, Card
from .products import supported_intel_gpu

_NO_DRIVER = "Intel's driver is not running it; install the driver (on Linux, a newer kernel), then reboot"
_NO_RUNTIME = "Intel's compute driver is missing; install it (libze1 and libze-intel-gpu1 on Ubuntu)"


def with_gpus(machine: Machine, bus: Bus) -> Machine:
    cards = [card for card in bus.of("intel") if not _withheld(card, bus)]
    return replace(machine, gpus=(*machine.gpus, *(_gpu(card, machine.os) for card in cards)))


def _withheld(card: Card, bus: Bus) -> bool:
    nodes = sources.find(bus.root / "sys/bus/pci/devices" / card.address, "drm/renderD*")
    return bus.withholds(*(f"dri/{node.name}" for node in nodes))


def _gpu(card: Card, os: str) -> Gpu:
    known = supported_intel_gpu(card.pci_id)
    name = card.name or (known.name if known else "Intel graphics")
    return Gpu(vendor="intel", name=name, pci_id=card.pci_id, problem=_problem(card, os) if known else None)


def _problem(card: Card, os: str) -> str | None:
    if not card.driver:
        return _NO_DRIVER
    return _NO_RUNTIME if os == "linux" and not sources.has_library("libze_loader.so.1") else None
