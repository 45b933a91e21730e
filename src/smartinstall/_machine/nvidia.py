"""Detect NVIDIA GPUs and their driver.

The driver is asked through its library (NVML), or else its command (nvidia-smi). If neither lists a GPU, the cards are
taken from the kernel's files, each with the reason that it cannot be used.
"""

import json
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

from .._model.text import dotted
from . import normalize, probes, products
from .model import Gpu, Machine
from .pci import PciBus, PciCard

_OPEN_SOURCE_DRIVERS = ("nouveau", "nova", "NovaCore")
# Without persistence mode, as is common on servers, every query starts each GPU anew, which takes 1 to 3 s
# (docs.nvidia.com/deploy/driver-persistence).
_SECONDS_PER_CARD = 3.0


class DriverFault(Enum):
    """Why the driver cannot be used, and the cure."""

    HANG = "the NVIDIA driver does not answer; reboot, or run nvidia-persistenced if it is only slow to start"
    MISMATCH = "the NVIDIA driver's libraries and kernel module differ in version, as after an upgrade; reboot"
    NOT_LOADED = "the NVIDIA driver is not installed or not loaded; install it, then reboot"
    NO_ACCESS = "this user may not open the NVIDIA devices; get access to them, often through the video group"
    LOST = "the NVIDIA driver has lost contact with the GPU; reboot"
    UNLISTED = "the NVIDIA driver does not list it; install a driver that supports it, or run in a job with a GPU"
    NO_LIBRARIES = "the NVIDIA driver's libraries are missing; install its compute package (libcuda.so.1)"
    NOUVEAU = "it is run by the nouveau driver, which has no CUDA; install NVIDIA's driver, then reboot"
    WSL = "the NVIDIA driver does not answer in WSL; update it in Windows, not Linux, then run wsl --shutdown"
    OTHER = "the NVIDIA driver reports an error; run nvidia-smi to see it, then reboot or reinstall the driver"


_FAULT_MESSAGES = {
    r"mismatch": DriverFault.MISMATCH,
    r"not loaded|couldn't communicate": DriverFault.NOT_LOADED,
    r"permission|blocked": DriverFault.NO_ACCESS,
    r"is lost|fallen off|device handle": DriverFault.LOST,
    r"no devices were found": DriverFault.UNLISTED,
    r"library not found|couldn't find|stub": DriverFault.NO_LIBRARIES,
}


class _DriverInfo(NamedTuple):
    gpus: tuple[Gpu, ...] = ()
    version: str | None = None
    cuda_level: str | None = None
    fault: DriverFault | None = None  # why there are no GPUs


def with_gpus(machine: Machine, bus: PciBus) -> Machine:
    driver = _find_gpus(machine, bus)
    gpus = (*machine.gpus, *driver.gpus)
    return replace(machine, gpus=gpus, nvidia_driver=driver.version, cuda_level=driver.cuda_level)


def _find_gpus(machine: Machine, bus: PciBus) -> _DriverInfo:
    cards = bus.cards_of("nvidia")
    extra_seconds = _SECONDS_PER_CARD * len(cards[1:])  # the usual time limit allows for one card
    nvml = _query_nvml(machine.os, extra_seconds)
    if nvml and (nvml.gpus or nvml.fault is DriverFault.HANG):  # nvidia-smi is built on NVML, so it would hang too
        answer: _DriverInfo | None = nvml
    else:
        answer = _query_smi(machine.os, bus.root, extra_seconds) or nvml
    if answer and answer.gpus:
        return answer._replace(gpus=(*answer.gpus, *_gpus_without_driver(bus)))

    if machine.jetson_l4t:  # a Jetson's GPU is not on the PCI bus, and most have neither NVML nor nvidia-smi
        if bus.container_lacks("nvhost-gpu", "nvgpu", "nvidia0"):
            return _DriverInfo()
        return _DriverInfo((_jetson_gpu(bus.root),))

    fault = answer.fault if answer else None
    version = _kernel_module_version(bus.root)
    if cards and not bus.container_lacks("nvidia[0-9]*"):
        return _DriverInfo(tuple(_gpu_from_card(card, fault, bus.root, machine.os) for card in cards), version)
    if fault in (None, DriverFault.UNLISTED, DriverFault.NO_LIBRARIES):
        return _DriverInfo()
    # Cloud images and login nodes have the whole driver installed and no card, and a container may
    # have the libraries and none of its host's cards. Any other failure shows that there is a GPU.
    if nvml and (nvml.fault is DriverFault.NOT_LOADED or cards):
        return _DriverInfo()
    return _DriverInfo((_gpu(fault=DriverFault.WSL if machine.wsl else fault),), version)


def _gpu(name: str = "", arch: str | None = None, pci_id: str | None = None, fault: DriverFault | None = None) -> Gpu:
    return Gpu(
        vendor="nvidia",
        name=normalize.printable_line(name.removeprefix("NVIDIA ")) or "NVIDIA GPU",
        arch=arch or products.find_architecture("nvidia", name, pci_id),
        pci_id=pci_id,
        problem=fault.value if fault else None,
    )


# Asking the driver


def _query_nvml(system: str, extra_seconds: float) -> _DriverInfo | None:
    """Ask NVML. None if that library is not installed, or gave no answer that we can read."""
    names = ["nvml.dll", str(_old_windows_folder() / "nvml.dll")] if system == "windows" else ["libnvidia-ml.so.1"]
    if not any(map(probes.has_library, names)):
        return None
    result = probes.run_probe(
        sys.executable, str(Path(__file__).with_name("nvml_script.py")), extra_seconds=extra_seconds
    )
    if result.code is None:
        return _DriverInfo(fault=DriverFault.HANG)
    last_line = result.stdout.strip().rpartition("\n")[2]  # a stub library prints a warning first
    if result.code != 0 or not last_line.startswith("{"):
        return None
    return _parse_nvml(json.loads(last_line))


def _parse_nvml(answer: dict[str, Any]) -> _DriverInfo:
    if "error" in answer:
        return _DriverInfo(fault=_parse_fault(answer["error"]))
    gpus = []
    for entry in answer["gpus"]:
        fault = _parse_fault(entry["error"]) if "error" in entry else None
        if fault is None:
            gpus.append(_gpu(entry["name"], normalize.capability(dotted(entry["capability"] or ()))))
        elif fault is not DriverFault.NO_ACCESS:  # a scheduler denies access to the GPUs of other jobs
            gpus.append(_gpu(fault=fault))
    if not gpus:
        return _DriverInfo(fault=DriverFault.NO_ACCESS if answer["gpus"] else DriverFault.UNLISTED)
    cuda = answer["cuda"]  # 12080 for 12.8
    level = f"{cuda // 1000}.{cuda % 1000 // 10}" if cuda else None
    return _DriverInfo(tuple(gpus), normalize.driver(answer["driver"]), level)


def _query_smi(system: str, root: Path, extra_seconds: float) -> _DriverInfo | None:
    """Ask nvidia-smi. None if that command is not installed."""
    from shutil import which

    other_folder = _old_windows_folder() if system == "windows" else root / "usr/lib/wsl/lib"
    smi = which("nvidia-smi") or which("nvidia-smi", path=other_folder)
    if not smi:
        return None
    # Drivers up to 470 fail the whole query over compute_cap.
    for columns in ("name,driver_version,compute_cap", "name,driver_version"):
        result = probes.run_probe(smi, f"--query-gpu={columns}", "--format=csv,noheader", extra_seconds=extra_seconds)
        if result.code is None:
            return _DriverInfo(fault=DriverFault.HANG)
        driver = _parse_smi_rows(result.stdout)
        if driver:
            banner = probes.run_probe(smi, extra_seconds=extra_seconds).stdout
            return driver._replace(cuda_level=_parse_smi_banner(banner))
    message = (result.stdout + result.stderr).strip()
    return _DriverInfo(fault=_parse_fault(message) if message or result.code else DriverFault.UNLISTED)


def _parse_smi_rows(output: str) -> _DriverInfo | None:
    """Parse rows like `NVIDIA H100 80GB HBM3, 580.178.04, 9.0`. Errors and warnings come on the same stream."""
    rows = re.findall(r"^([^,\n]+), *([0-9.]+|\[?N/A\]?) *(?:,(.*))?$", output, re.MULTILINE)
    gpus = tuple(_gpu(name, normalize.capability(capability)) for name, _, capability in rows)
    return _DriverInfo(gpus, normalize.driver(rows[0][1])) if rows else None


def _parse_smi_banner(output: str) -> str | None:
    found = re.search(r"CUDA (?:UMD )?Version *: *([0-9.]+)", output)  # UMD from driver 610 on
    return normalize.cuda_release(found[1]) if found else None


def _parse_fault(message: str) -> DriverFault:
    for pattern, fault in _FAULT_MESSAGES.items():
        if re.search(pattern, message.lower()):
            return fault
    return DriverFault.OTHER


def _old_windows_folder() -> Path:
    """Where drivers kept NVML and nvidia-smi before they moved to System32."""
    return Path(os.environ.get("PROGRAMFILES", "C:/Program Files"), "NVIDIA Corporation/NVSMI")


# Reading the kernel's files


def _gpus_without_driver(bus: PciBus) -> Iterator[Gpu]:
    """The cards that a working driver has left alone, such as one that is too old for it."""
    if bus.in_container:
        return
    for card in bus.cards_of("nvidia"):
        if not card.driver:
            yield _gpu(pci_id=card.pci_id, fault=DriverFault.UNLISTED)
        elif card.driver in _OPEN_SOURCE_DRIVERS:
            yield _gpu(pci_id=card.pci_id, fault=DriverFault.NOUVEAU)


def _gpu_from_card(card: PciCard, fault: DriverFault | None, root: Path, system: str) -> Gpu:
    """Describe a card when neither NVML nor nvidia-smi lists any. `fault` is their error, if they are installed."""
    if card.driver in _OPEN_SOURCE_DRIVERS:
        fault = DriverFault.NOUVEAU
    elif not card.driver:
        fault = fault or DriverFault.NOT_LOADED
    elif fault in (None, DriverFault.NO_LIBRARIES):
        # CUDA needs neither tool, and a container may be given CUDA alone.
        has_cuda = probes.has_library("nvcuda.dll" if system == "windows" else "libcuda.so.1")
        fault = None if has_cuda else DriverFault.NO_LIBRARIES
    model = ""
    if fault is not DriverFault.HANG:  # reading this file wakes the GPU, so it would hang where the tools did
        information = probes.read(root / "proc/driver/nvidia/gpus" / card.address / "information")
        model = probes.parse_fields(information).get("Model", "")
    return _gpu(card.name or model, pci_id=card.pci_id, fault=fault)


def _kernel_module_version(root: Path) -> str | None:
    text = probes.read(root / "sys/module/nvidia/version") or probes.read(root / "proc/driver/nvidia/version")
    found = re.search(r"[0-9]+(?:\.[0-9]+)+", text)
    return normalize.driver(found[0]) if found else None


def _jetson_gpu(root: Path) -> Gpu:
    chips = probes.read(root / "proc/device-tree/compatible")
    for jetson in products.jetsons():
        if jetson.chip in chips:
            return _gpu(jetson.name, jetson.arch)
    return _gpu("Jetson")
