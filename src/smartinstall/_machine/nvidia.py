"""NVIDIA GPUs: from NVML, else from nvidia-smi, else from the kernel's files."""

import re
from dataclasses import replace
from pathlib import Path

from . import products, sources, spelling
from .model import Gpu, Machine
from .nvidia_tools import Fault, Report, ask_nvml, ask_smi, gpu
from .pci import Bus, Card
from .sources import fields, read

_OPEN_DRIVERS = ("nouveau", "nova", "NovaCore")


def with_gpus(machine: Machine, bus: Bus) -> Machine:
    report = _report(machine, bus)
    gpus = (*machine.gpus, *report.gpus)
    return replace(machine, gpus=gpus, nvidia_driver=report.driver, cuda_level=report.cuda_level)


def _report(machine: Machine, bus: Bus) -> Report:
    nvml = ask_nvml(machine.os)
    # nvidia-smi is built on NVML, so it would hang as well.
    settled = nvml and (nvml.gpus or nvml.fault is Fault.HANG)
    answer = nvml if settled else ask_smi(machine.os, bus.root) or nvml
    cards = [] if bus.withholds("nvidia[0-9]*") else bus.of("nvidia")
    if answer and answer.gpus:
        return _with_other_cards(answer, [] if bus.contained else cards)
    if machine.jetson_l4t:  # its GPU is not on the PCI bus, and most releases have neither tool
        return Report() if bus.withholds("nvhost-gpu", "nvgpu", "nvidia0") else Report((_jetson_gpu(bus.root),))

    fault = answer.fault if answer else None
    driver = _kernel_driver(bus.root)
    if cards:
        return Report(tuple(_card_gpu(card, fault, bus.root, machine.os) for card in cards), driver)
    if not fault or fault in (Fault.UNLISTED, Fault.NO_LIBRARIES):
        return Report()
    # Cloud images and login nodes have the whole driver installed and no card, and a container may
    # have the libraries and none of its host's cards. Any other failure shows that there is a GPU.
    if nvml and (nvml.fault is Fault.NOT_LOADED or bus.of("nvidia")):
        return Report()
    return Report((gpu(fault=Fault.WSL if machine.wsl else fault),), driver)


def _with_other_cards(report: Report, cards: list[Card]) -> Report:
    """Add the cards that a working driver has left alone, such as one that is too old for it."""
    left = [card for card in cards if not card.driver or card.driver in _OPEN_DRIVERS]
    others = (gpu(pci_id=card.pci_id, fault=Fault.NOUVEAU if card.driver else Fault.UNLISTED) for card in left)
    return report._replace(gpus=(*report.gpus, *others))


def _card_gpu(card: Card, fault: Fault | None, root: Path, system: str) -> Gpu:
    if card.driver in _OPEN_DRIVERS:
        fault = Fault.NOUVEAU
    elif not card.driver:
        fault = fault or Fault.NOT_LOADED
    elif fault in (None, Fault.NO_LIBRARIES):
        # CUDA needs neither tool, and a container may be given CUDA alone.
        has_cuda = sources.has_library("nvcuda.dll" if system == "windows" else "libcuda.so.1")
        fault = None if has_cuda else Fault.NO_LIBRARIES
    # Reading this file wakes the GPU, so it would hang where the tools did.
    information = root / "proc/driver/nvidia/gpus" / card.address / "information"
    model = "" if fault is Fault.HANG else fields(read(information)).get("Model", "")
    return gpu(card.name or model, pci_id=card.pci_id, fault=fault)


def _kernel_driver(root: Path) -> str | None:
    text = read(root / "sys/module/nvidia/version") or read(root / "proc/driver/nvidia/version")
    found = re.search(r"[0-9]+(?:\.[0-9]+)+", text)
    return spelling.driver(found[0]) if found else None


def _jetson_gpu(root: Path) -> Gpu:
    chips = read(root / "proc/device-tree/compatible")
    known = (gpu(jetson.name, jetson.arch) for jetson in products.jetsons() if jetson.chip in chips)
    return next(known, gpu("Jetson"))
