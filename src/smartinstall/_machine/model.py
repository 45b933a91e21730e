"""The values that describe a machine. Nothing here looks at the system."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from .._model.text import listed, numbers
from .._model.variant import Variant
from . import cuda, products
from .tables import hardware_table

SYSTEM_NAMES = {"linux": "Linux", "windows": "Windows", "macos": "macOS"}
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

    vendor: str  # nvidia, amd, intel, apple, or google for a TPU
    name: str
    arch: str | None = None  # "8.6" or "gfx1100"; None where nothing could tell
    pci_id: str | None = None  # four lower-case hex digits
    problem: str | None = None  # why the GPU's driver cannot be used, and the cure

    @property
    def target(self) -> str | None:
        """The name by which builds list this GPU's architecture, such as `8.6`, `gfx1100`, `dg2` or `apple`."""
        # This name is for the API. Elsewhere a target is a machine, so our own code calls architecture_of.
        return architecture_of(self)

    @property
    def integrated(self) -> bool:
        """Whether this GPU is built into an AMD or Intel CPU. Intel GPUs that no framework supports count too."""
        if self.vendor == "intel":
            supported = products.supported_intel_gpu(self.pci_id)
            return not (supported and supported.discrete)
        return self.vendor == "amd" and self.arch in hardware_table("amd")["integrated"]["architectures"]

    def __str__(self) -> str:
        detail = self.arch or self.pci_id
        return f"{self.name} ({detail})" if detail and detail not in self.name else self.name


@dataclass(frozen=True, kw_only=True)
class Machine:
    """The hardware and system under one Python interpreter. A profile has all but `system_libraries`."""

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
    # With a toolkit, the names of the libraries that a program here finds. None unless the machine was detected.
    system_libraries: frozenset[str] | None = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        system = SYSTEM_NAMES[self.os]
        if self.os == "macos" and self.os_version:
            system += f" {self.os_version}"
        system += f" {_ARCH_NAMES.get(self.arch, self.arch)}"
        if self.rosetta:
            system += " under Rosetta"
        parts = [system]
        for name, count in Counter(map(str, self.gpus)).items():
            parts.append(name if count == 1 else f"{count} x {name}")
        if self.nvidia_driver:
            parts.append(f"driver {self.nvidia_driver}")
        return ", ".join(parts)


@dataclass(frozen=True, kw_only=True)
class HostHints:
    """Signs that the machine which installs is not the one that will run."""

    container: bool = False
    is_in_use: bool = field(default=False, compare=False)  # the container is not one step of an image's build
    image_variant: Variant | None = None  # the variant of a CUDA or ROCm base image
    scheduler: str | None = None  # a batch scheduler's command on PATH


@dataclass(frozen=True, kw_only=True)
class Target:
    """The machine that a plan is for, and how we came to know it. `fleet.merge` joins several into one."""

    machine: Machine
    variant: Variant | None = None  # the kind of build to take where no GPU is known, as with --machine cu126
    declared: bool = False  # given by --machine, not detected
    gpu_named: bool = False  # --machine named a GPU or a GPU tag, which overrules +cpu in a requirement
    fleet: tuple[tuple[str, "Target"], ...] = ()  # if --machine was repeated: each value, and its own target
    hints: HostHints = HostHints()
    driver_assumed: bool = False  # nobody named the NVIDIA driver, so the real one may be older
    assumptions: tuple[str, ...] = ()  # what was filled in, to tell the user


def oldest(versions: Iterable[str | None]) -> str | None:
    """The lowest of the versions that are known."""
    return min(filter(None, versions), key=numbers, default=None)


def nvidia_gpus(machine: Machine) -> list[Gpu]:
    return [gpu for gpu in machine.gpus if gpu.vendor == "nvidia"]


def driver_system(machine: Machine) -> str:
    """The system whose numbering the NVIDIA driver follows. WSL uses the driver of its Windows."""
    return "windows" if machine.wsl else machine.os


def mac_tag(machine: Machine) -> str:
    return "osx-arm64" if machine.arch == "aarch64" else "osx-x86_64"


def first_driver_for(gpu: Gpu, machine: Machine) -> str | None:
    """The NVIDIA driver that came with the first CUDA release to know this GPU. No older driver runs the GPU."""
    if gpu.vendor != "nvidia" or not gpu.arch or machine.jetson_l4t:
        return None
    return cuda.first_driver(cuda.first_cuda(gpu.arch), driver_system(machine))


def cuda_level(machine: Machine) -> cuda.Release | None:
    """The newest CUDA release that the machine's driver was made for."""
    if machine.cuda_level:
        return numbers(machine.cuda_level)
    if machine.jetson_l4t:
        return cuda.level_of_jetson(machine.jetson_l4t)
    if machine.nvidia_driver:
        return cuda.level_of_driver(machine.nvidia_driver, driver_system(machine))
    return None


def architecture_of(gpu: Gpu) -> str | None:
    """The name by which builds list this GPU, such as `8.6`, `gfx1100`, `dg2` or `apple`."""
    if gpu.vendor == "intel":
        supported = products.supported_intel_gpu(gpu.pci_id)
        return supported.architecture if supported else None
    return {"apple": "apple", "google": "tpu"}.get(gpu.vendor, gpu.arch)


def discrete_architectures(machine: Machine) -> set[str]:
    """The kinds of card that a machine has. A card whose architecture is unknown counts by its vendor."""
    return {architecture_of(gpu) or gpu.vendor for gpu in machine.gpus if not gpu.integrated}


def architecture_name(gpu: Gpu) -> str:
    """The value of --machine that stands for any GPU of this one's architecture."""
    if gpu.vendor == "nvidia" and gpu.arch:
        return f"sm_{gpu.arch.replace('.', '')}"
    return gpu.arch or {"intel": "xpu", "google": "tpu"}.get(gpu.vendor, "cpu")


def is_newer_than_tables(gpu: Gpu) -> bool:
    if gpu.vendor == "intel":
        return products.is_later_intel_gpu(gpu.pci_id, gpu.name)
    if gpu.vendor == "amd" and gpu.arch:
        known = hardware_table("amd")["known"]["architectures"]
        return gpu.arch not in known and (len(gpu.arch), gpu.arch) > (len(known[0]), known[0])
    return gpu.vendor == "nvidia" and cuda.is_unlisted(gpu.arch or "")


def newer_hardware_warnings(machine: Machine) -> list[str]:
    """A warning, if a GPU or the driver's CUDA major came after this release of smartinstall."""
    parts = [f"the {gpu}" for gpu in dict.fromkeys(machine.gpus) if is_newer_than_tables(gpu)]
    if machine.cuda_level and numbers(machine.cuda_level)[:1] > cuda.releases()[-1][:1]:
        parts.append(f"CUDA {machine.cuda_level}")
    if not parts:
        return []
    return [f"This smartinstall is older than {listed(parts)}, and goes by what wheels say of themselves; upgrade it"]
