"""Which CUDA code runs on which driver and GPU."""

from collections.abc import Iterable
from functools import cache

from .._model.text import numbers
from .tables import hardware_table

Release = tuple[int, ...]


def _drivers(os: str) -> dict[Release, str]:
    releases = hardware_table("cuda")["drivers"]["releases"]
    return {numbers(cuda): drivers[os == "windows"] for cuda, drivers in releases.items()}


def releases() -> list[Release]:
    """Every known CUDA release, oldest first."""
    return list(_drivers("linux"))


@cache
def level_of_driver(driver: str, os: str) -> Release | None:
    """The CUDA release that `nvidia-smi` shows for this driver. A branch alone means all of it."""
    own = numbers(driver)
    return max((cuda for cuda, first in _drivers(os).items() if numbers(first)[: len(own)] <= own), default=None)


def level_of_jetson(l4t: str) -> Release | None:
    levels = hardware_table("cuda")["jetson"]["levels"]
    return max((numbers(cuda) for first, cuda in levels.items() if numbers(first) <= numbers(l4t)), default=None)


def first_driver(cuda: Release, os: str) -> str | None:
    """The driver that came with a release."""
    return _drivers(os).get(cuda)


@cache
def driver_floor(cuda: Release, os: str) -> str | None:
    """The oldest driver that runs builds for this release; None for a major that we do not know."""
    floors = {numbers(key): floor for key, floor in hardware_table("cuda")["floors"].get(os, {}).items()}
    return floors.get(cuda) or floors.get(cuda[:1]) or first_driver((*cuda, 0)[:2], os)


def last_driver(capability: str) -> str | None:
    """The last driver for a GPU that NVIDIA has retired."""
    retired = hardware_table("cuda")["last_drivers"]["below"]
    return next((driver for limit, driver in retired.items() if numbers(capability) < numbers(limit)), None)


def first_cuda(capability: str) -> Release:
    return numbers(hardware_table("cuda")["capabilities"]["first_cuda"].get(capability, ""))


@cache
def oldest_capability(cuda: Release) -> Release:
    floors = hardware_table("cuda")["oldest_gpus"]["from_major"]
    return max((numbers(floor) for major, floor in floors.items() if numbers(major) <= cuda), default=())


def covers(targets: Iterable[str], capability: str, cuda: Release, *, compiles_ptx: bool) -> bool:
    """Whether code for `targets` (`8.6`, `9.0a`, `12.0+PTX`) runs on a GPU.

    PTX, and `7.5+`, stand for every later GPU that the CUDA release knows. On one that it does not know,
    the driver would compile the PTX, but cuBLAS and cuDNN would still have no kernels.
    """
    if numbers(capability) < oldest_capability(cuda):
        return False
    tegra, own = hardware_table("cuda")["tegra"], numbers(capability)
    exception = tegra["also_runs"].get(capability)
    accepted = [
        capability,
        *(exception["code"] if exception and cuda >= numbers(exception["from_cuda"]) else ()),
    ]
    known = cuda >= first_cuda(capability)[: len(cuda)]
    for target in targets:
        code, built = target.removesuffix("+PTX"), numbers(target)
        if target.endswith("+"):
            if known and built <= own and capability not in tegra["capabilities"]:
                return True
            continue
        if code.rstrip("af") in accepted or (compiles_ptx and known and code != target and built <= own):
            return True
        exact_only = code.endswith("a") or code in tegra["capabilities"] or capability in tegra["capabilities"]
        if not exact_only and built[0] == own[0] and built <= own:
            return True
    return False
