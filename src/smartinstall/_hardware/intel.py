"""The Intel GPUs that frameworks support."""

from typing import NamedTuple

from . import facts


class IntelGpu(NamedTuple):
    target: str
    name: str
    discrete: bool


def supported(pci_id: str | None) -> IntelGpu | None:
    for target, entry in facts("intel")["supported"]["targets"].items():
        if pci_id and any(span[:4] <= pci_id <= span[-4:] for span in entry["ids"].split()):
            return IntelGpu(target, entry["name"], entry["discrete"])
    return None
