"""The values that describe a machine. Nothing here looks at the system."""

from dataclasses import dataclass
from typing import NamedTuple

from .._model.text import numbers
from .._model.variant import Variant
from . import cuda, products
from .tables import hardware_table

_SYSTEM_NAMES = {"linux": "Linux", "windows": "Windows", "macos": "macOS"}
_ARCH_NAMES = {"x86_64": "x86-64", "aarch64": "Arm64", "x86": "32-bit x86"}


class Interpreter(NamedTuple):
    """The fields of a `Machine` that differ between two Pythons on one computer."""

    arch: str
    python: str
    libc: str | None
    rosetta: bool


@dataclass(frozen=True, kw_only=True)
class Gpu:
    """One GPU."""

    vendor: str  # nvidia, amd, intel or apple
    name: str
    arch: str | None = None  # "8.6" or "gfx1100"; None where nothing could tell
    pci_id: str | None = None  # four lower-case hex digits
    problem: str | None = None  # why its driver cannot be used, and the cure

    @property
    def target(self) -> str | None:
        """The released name of `architecture_of`. Everywhere else, a target is the machine that a plan is for."""
        return architecture_of(self)

    @property
    def integrated(self) -> bool:
        if self.vendor == "intel":
            return not ((known := products.supported_intel_gpu(self.pci_id)) and known.discrete)
        return self.vendor == "amd" and self.arch in hardware_table("amd")["integrated"]["targets"]

    def __str__(self) -> str:
        detail = self.arch or self.pci_id
        return f"{self.name} ({detail})" if detail and detail not in self.name else self.name


@dataclass(frozen=True, kw_only=True)
class Machine:
    """The hardware and system under one Python interpreter. Its fields are a profile's keys."""

    os: str  # linux, windows or macos
    arch: str  # the interpreter's: x86_64, aarch64, x86, ...
    python: str  # "3.12", or "3.13t" if free-threaded
    libc: str | None = None  # "glibc 2.35" or "musl 1.2"; None on Linux means a current glibc
    os_version: str | None = None  # None on macOS means a current release
    gpus: tuple[Gpu, ...] = ()
    nvidia_driver: str | None = None
    cuda_level: str | None = None  # the CUDA release that the driver itself reports
    cuda_toolkit: str | None = None  # the system's CUDA libraries, which few builds need
    cpu_features: tuple[str, ...] | None = None  # None means a current CPU
    rosetta: bool = False
    wsl: bool = False
    jetson_l4t: str | None = None

    def __str__(self) -> str:
        version = self.os_version if self.os == "macos" else None
        system = " ".join(filter(None, [_SYSTEM_NAMES[self.os], version, _ARCH_NAMES.get(self.arch, self.arch)]))
        names = [str(gpu) for gpu in self.gpus]
        gpus = [f"{names.count(name)} x {name}".removeprefix("1 x ") for name in dict.fromkeys(names)]
        driver = [f"driver {self.nvidia_driver}"] if self.nvidia_driver else []
        return ", ".join([system + " under Rosetta" * self.rosetta, *gpus, *driver])


@dataclass(frozen=True, kw_only=True)
class HostHints:
    """Signs that the machine which installs is not the one that will run."""

    container: bool = False
    image_variant: Variant | None = None  # of a CUDA or ROCm base image
    scheduler: str | None = None  # a batch scheduler's command on PATH


@dataclass(frozen=True, kw_only=True)
class Target:
    """What a plan is for. A fleet is one machine with every member's GPUs and the lowest of each limit."""

    machine: Machine
    variant: Variant | None = None  # the variant to take, where no GPU is known
    declared: bool = False  # given by --machine, not detected
    gpu_named: bool = False  # --machine was a GPU's tag or name, which overrules a written +cpu
    fleet: tuple[tuple[str, "Target"], ...] = ()  # each of several --machine values, as written
    hints: HostHints = HostHints()
    assumptions: tuple[str, ...] = ()  # what was filled in, to tell the user


def cuda_level(machine: Machine) -> cuda.Release | None:
    """The newest CUDA release that the machine's driver was made for."""
    if machine.cuda_level:
        return numbers(machine.cuda_level)
    if machine.jetson_l4t:
        return cuda.level_of_jetson(machine.jetson_l4t)
    if machine.nvidia_driver:
        return cuda.level_of_driver(machine.nvidia_driver, "windows" if machine.wsl else machine.os)
    return None


def architecture_of(gpu: Gpu) -> str | None:
    """The name by which builds list this GPU, such as `8.6`, `gfx1100`, `dg2` or `apple`."""
    if gpu.vendor == "intel":
        known = products.supported_intel_gpu(gpu.pci_id)
        return known.target if known else None
    return "apple" if gpu.vendor == "apple" else gpu.arch
