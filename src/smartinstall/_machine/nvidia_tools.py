"""Asking NVIDIA's driver, through its library (NVML) or its command (nvidia-smi)."""

import json
import os
import re
import sys
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

from .._model.text import dotted
from . import products, sources, spelling
from .model import Gpu


class Fault(Enum):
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


_SYMPTOMS = {
    r"mismatch": Fault.MISMATCH,
    r"not loaded|couldn't communicate": Fault.NOT_LOADED,
    r"permission|blocked": Fault.NO_ACCESS,
    r"is lost|fallen off|device handle": Fault.LOST,
    r"no devices were found": Fault.UNLISTED,
    r"library not found|couldn't find|stub": Fault.NO_LIBRARIES,
}


class Report(NamedTuple):
    gpus: tuple[Gpu, ...] = ()
    driver: str | None = None
    cuda_level: str | None = None
    fault: Fault | None = None  # why there are no GPUs


def gpu(name: str = "", arch: str | None = None, pci_id: str | None = None, fault: Fault | None = None) -> Gpu:
    return Gpu(
        vendor="nvidia",
        name=spelling.prose(name.removeprefix("NVIDIA ")) or "NVIDIA GPU",
        arch=arch or products.identify("nvidia", name, pci_id),
        pci_id=pci_id,
        problem=fault.value if fault else None,
    )


def _fault(message: str) -> Fault:
    return next((fault for sign, fault in _SYMPTOMS.items() if re.search(sign, message.lower())), Fault.OTHER)


def _old_windows_folder() -> Path:
    """Where drivers kept the library and the command before they moved to System32."""
    return Path(os.environ.get("PROGRAMFILES", "C:/Program Files"), "NVIDIA Corporation/NVSMI")


def ask_nvml(system: str) -> Report | None:
    """None if the library is not installed, or gave no answer that we can read."""
    names = ["nvml.dll", str(_old_windows_folder() / "nvml.dll")] if system == "windows" else ["libnvidia-ml.so.1"]
    if not any(map(sources.has_library, names)):
        return None
    outcome = sources.ask(sys.executable, str(Path(__file__).with_name("nvml_script.py")))
    if outcome.code is None:
        return Report(fault=Fault.HANG)
    # A stub library prints a warning first.
    answer = outcome.stdout.strip().rpartition("\n")[2]
    return _parse_nvml(json.loads(answer)) if outcome.code == 0 and answer.startswith("{") else None


def _parse_nvml(answer: dict[str, Any]) -> Report:
    if "error" in answer:
        return Report(fault=_fault(answer["error"]))
    gpus = [
        gpu(fault=_fault(entry["error"]))
        if "error" in entry
        else gpu(entry["name"], spelling.capability(dotted(entry["capability"] or ())))
        for entry in answer["gpus"]
    ]
    # A scheduler denies access to the GPUs of other jobs.
    ours = tuple(found for found in gpus if found.problem != Fault.NO_ACCESS.value)
    if not ours:
        return Report(fault=Fault.NO_ACCESS if gpus else Fault.UNLISTED)
    level = f"{answer['cuda'] // 1000}.{answer['cuda'] % 1000 // 10}" if answer["cuda"] else None
    return Report(ours, spelling.driver(answer["driver"]), level)


def ask_smi(system: str, root: Path) -> Report | None:
    """None if the command is not installed."""
    from shutil import which

    elsewhere = _old_windows_folder() if system == "windows" else root / "usr/lib/wsl/lib"
    if not (smi := which("nvidia-smi") or which("nvidia-smi", path=elsewhere)):
        return None
    # Drivers up to 470 fail the whole query over compute_cap.
    for columns in ("name,driver_version,compute_cap", "name,driver_version"):
        outcome = sources.ask(smi, f"--query-gpu={columns}", "--format=csv,noheader")
        if outcome.code is None:
            return Report(fault=Fault.HANG)
        if report := _parse_rows(outcome.stdout):
            return report._replace(cuda_level=_parse_banner(sources.ask(smi).stdout))
    said = (outcome.stdout + outcome.stderr).strip()
    return Report(fault=_fault(said) if said or outcome.code else Fault.UNLISTED)


def _parse_rows(output: str) -> Report | None:
    """Rows like `NVIDIA H100 80GB HBM3, 580.178.04, 9.0`. Errors and warnings come on the same stream."""
    rows = re.findall(r"^([^,\n]+), *([0-9.]+|\[?N/A\]?) *(?:,(.*))?$", output, re.MULTILINE)
    gpus = tuple(gpu(name, spelling.capability(capability)) for name, _, capability in rows)
    return Report(gpus, spelling.driver(rows[0][1])) if rows else None


def _parse_banner(output: str) -> str | None:
    found = re.search(r"CUDA (?:UMD )?Version *: *([0-9.]+)", output)  # UMD from driver 610 on
    return spelling.cuda_release(found[1]) if found else None
