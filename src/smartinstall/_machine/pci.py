"""The GPUs on the PCI bus, which shows a card whether or not it has a driver."""

from pathlib import Path
from typing import NamedTuple

from . import container, products, spelling
from .sources import fields, find, read

# Servers' console chips and hypervisors' display adapters are nearly all from other vendors.
_VENDORS = {"10de": "nvidia", "1002": "amd", "8086": "intel"}
_DISPLAY, _ACCELERATOR = "03", "12"  # device classes; AMD's MI300 is of the second
_RESERVED_FOR_GUESTS = ("vfio", "pci-stub", "pciback")


class Card(NamedTuple):
    vendor: str
    pci_id: str
    driver: str | None = None  # the kernel driver that holds it
    name: str | None = None
    address: str = ""


class Bus(NamedTuple):
    root: Path
    cards: tuple[Card, ...]
    contained: bool  # a container sees all of the host's cards, but can use only those whose devices it has

    def of(self, vendor: str) -> list[Card]:
        return [card for card in self.cards if card.vendor == vendor]

    def withholds(self, *devices: str) -> bool:
        """Whether we are in a container that was given none of these files in /dev."""
        return self.contained and not any(find(self.root / "dev", pattern) for pattern in devices)


def card(vendor_id: str, device_id: str, device_class: str) -> Card | None:
    """The GPU with these hex ids, or None for any other device."""
    vendor, pci_id, kind = _VENDORS.get(vendor_id), spelling.pci_id(device_id), device_class[:2]
    if vendor and pci_id and (kind == _DISPLAY or (vendor, kind) == ("amd", _ACCELERATOR)):
        return None if vendor == "amd" and products.is_console(vendor, pci_id) else Card(vendor, pci_id)
    return None


def bus(root: Path) -> Bus:
    cards = filter(None, map(_read_card, find(root / "sys/bus/pci/devices", "*")))
    ours = (card for card in cards if not any(word in (card.driver or "") for word in _RESERVED_FOR_GUESTS))
    return Bus(root, tuple(ours), container.is_inside(root))


def _read_card(device: Path) -> Card | None:
    def attribute(name: str) -> str:
        return read(device / name).removeprefix("0x")

    device_class = attribute("class")
    if not device_class.startswith((_DISPLAY, _ACCELERATOR)):  # a server has hundreds of other devices
        return None
    found = card(attribute("vendor"), attribute("device"), device_class)
    driver = fields(attribute("uevent"), "=").get("DRIVER")
    return found._replace(driver=driver, address=device.name) if found else None
