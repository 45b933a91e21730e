"""What Windows says of the CPU and the PCI bus. PowerShell could tell too, but takes a second to start."""

import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from . import cpu, pci, spelling
from .model import Machine

# Arguments of IsProcessorFeaturePresent. It has none for FMA, which came with AVX2.
_PROCESSOR_FEATURES = {"sse4_2": 38, "avx": 39, "avx2": 40, "fma": 40, "avx512f": 41}
_PRESENT_ON_BUS = 0x101  # CM_GETIDLIST_FILTER_ENUMERATOR | CM_GETIDLIST_FILTER_PRESENT
_HARDWARE_ID = re.compile(r"ven_(\w{4})&dev_(\w{4})&cc_(\w{4})")


def with_cpu(machine: Machine) -> Machine:
    # Older releases of Windows deny every one of these features, which then reads as unknown.
    flags = [name for name, code in _PROCESSOR_FEATURES.items() if _has_processor_feature(code)]
    return replace(machine, cpu_features=cpu.features(machine.arch, flags))


def bus(root: Path) -> pci.Bus:
    return pci.Bus(root, tuple(filter(None, map(_card, _devices()))), contained=False)


def _card(device: Mapping[str, Any]) -> pci.Card | None:
    ids = _HARDWARE_ID.search(" ".join(device.get("HardwareID", ())).lower())
    if not ids or not (card := pci.card(*ids.groups())):
        return None
    service = device.get("Service", "").lower()
    if service in ("", "basicdisplay"):  # Microsoft's stand-in for a missing driver
        return card
    name = device.get("DeviceDesc", "").rpartition(";")[2]  # @oem12.inf,%nvidia_dev.2684%;NVIDIA GeForce ...
    return card._replace(driver=service, name=spelling.prose(name))


def _has_processor_feature(code: int) -> bool:
    import ctypes

    return sys.platform == "win32" and bool(ctypes.windll.kernel32.IsProcessorFeaturePresent(code))


def _devices() -> Iterator[dict[str, Any]]:
    """The registry's values for each PCI device. It remembers removed ones too, so ask which are present."""
    if sys.platform != "win32":
        return
    import ctypes
    import winreg

    ids = ctypes.create_unicode_buffer(2**18)
    ctypes.windll.cfgmgr32.CM_Get_Device_ID_ListW("PCI", ids, len(ids), _PRESENT_ON_BUS)
    for instance in filter(None, ctypes.wstring_at(ids, len(ids)).split("\0")):
        path = rf"SYSTEM\CurrentControlSet\Enum\{instance}"
        with suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, path) as key:
            yield dict(winreg.EnumValue(key, n)[:2] for n in range(winreg.QueryInfoKey(key)[1]))
