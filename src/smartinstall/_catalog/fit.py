"""Does this build run on this machine, and if not, why? Every function here is pure."""

from collections.abc import Iterator

from packaging.version import Version

from .._machine import cuda
from .._machine.model import Gpu, Machine, architecture_of, cuda_level
from .._machine.tables import hardware_table
from .._model.text import dotted, listed, numbers
from .build import Build, Incompatibility
from .family import within

_MAKERS = {"nvidia": "NVIDIA", "amd": "AMD", "intel": "Intel", "apple": "Apple"}


def gpu_incompatibility(build: Build, gpu: Gpu, machine: Machine) -> Incompatibility | None:
    """Why the build does not compute on this GPU as the machine stands."""
    return hardware_incompatibility(build, gpu, machine) or _setup_obstacle(build, gpu, machine)


def hardware_incompatibility(build: Build, gpu: Gpu, machine: Machine) -> Incompatibility | None:
    """Why it would not even with a repaired driver and the libraries that it wants."""
    variant, targets = build.variant, build.facts.gpus
    if gpu.vendor == "apple" and "apple" in targets:
        return _apple_obstacle(build, machine)
    if variant.kind == "directml":
        return None
    if variant.kind == "cpu":
        return Incompatibility("cpu-build-on-gpu-machine", "is a CPU build")
    if variant.vendor != gpu.vendor:
        return Incompatibility("gpu-arch-unsupported", f"is for {_MAKERS[variant.vendor or '']} GPUs")
    if gpu.problem and not gpu.arch and gpu.vendor != "intel":
        return None  # only the driver could tell
    if gpu.vendor == "nvidia":
        return _cuda_kernel_obstacle(build, gpu, machine) or _driver_obstacle(build, gpu, machine)
    if gpu.vendor == "amd":
        return _rocm_obstacle(build, gpu, machine)
    return None if architecture_of(gpu) and (architecture_of(gpu) in targets or "any" in targets) else _no_kernels(gpu)


def _no_kernels(gpu: Gpu, detail: str = "") -> Incompatibility:
    return Incompatibility("gpu-arch-unsupported", f"has no kernels for the {gpu}{detail}")


def _apple_obstacle(build: Build, machine: Machine) -> Incompatibility | None:
    floor = build.facts.gpu_needs_macos
    if floor and machine.os_version and (*numbers(machine.os_version), 0) < numbers(floor):
        return Incompatibility("os-too-old", f"needs macOS {floor} to use the GPU")
    return None


def _cuda_kernel_obstacle(build: Build, gpu: Gpu, machine: Machine) -> Incompatibility | None:
    targets, level = build.facts.gpus, cuda_level(machine)
    if "any" in targets or not gpu.arch:
        return None
    # A driver cannot compile PTX from a toolkit newer than itself.
    compiles_ptx = level is not None and level >= build.variant.version
    if cuda.covers(targets, gpu.arch, build.variant.version, compiles_ptx=compiles_ptx):
        return None
    built = sorted(map(numbers, targets))
    lowest = max([*built[:1], cuda.oldest_capability(build.variant.version)])
    if numbers(gpu.arch) < lowest:
        return _no_kernels(gpu, f": it needs {dotted(lowest)} or later")
    if any(target.endswith("+") for target in targets):
        return _no_kernels(gpu)
    return _no_kernels(gpu, f": it has {listed(map(dotted, built))}" if built else "")


def _driver_obstacle(build: Build, gpu: Gpu, machine: Machine) -> Incompatibility | None:
    wanted, level, driver = build.variant.version, cuda_level(machine), machine.nvidia_driver
    if level is None and driver is None:
        return None if gpu.problem else Incompatibility("driver-broken", "needs an NVIDIA driver")
    if driver and _is_older(driver, build.facts.driver):
        return Incompatibility("driver-too-old", f"needs driver {build.facts.driver} or later, and this is {driver}")
    if not wanted or (level and level >= wanted):
        return None
    floor = cuda.driver_floor(wanted, "windows" if machine.wsl else machine.os)
    if driver and floor and not machine.jetson_l4t and not _is_older(driver, floor):
        return None
    if level and level[0] == wanted[0] >= 11 and (machine.jetson_l4t or not driver or not floor):
        return None
    needed = f"driver {floor} or later" if floor else f"a driver for CUDA {wanted[0]}"
    return Incompatibility(
        "driver-too-old", f"needs {needed}, and this is {driver or f'for CUDA {dotted(level or ())}'}"
    )


def _is_older(driver: str, floor: str) -> bool:
    """A branch alone, such as 550, stands for its latest driver."""
    return numbers(driver) < numbers(floor)[: len(numbers(driver))]


def _rocm_obstacle(build: Build, gpu: Gpu, machine: Machine) -> Incompatibility | None:
    retired = hardware_table("amd")["retired"]["from_rocm"].get(gpu.arch)
    if retired and build.variant.version >= numbers(retired):
        return _no_kernels(gpu, f": ROCm dropped it in {retired}")
    runs = {gpu.arch, "any"}.intersection(build.facts.gpus) or hsa_override(build, gpu, machine)
    return None if runs else _no_kernels(gpu)


def hsa_override(build: Build, gpu: Gpu, machine: Machine) -> str | None:
    """The HSA_OVERRIDE_GFX_VERSION under which an AMD card runs a close relative's code."""
    if gpu.vendor != "amd" or machine.os != "linux" or gpu.arch in build.facts.gpus:
        return None
    relative = hardware_table("amd")["overrides"]["runs_as"].get(gpu.arch)
    return f"{relative[3:-2]}.{relative[-2]}.{relative[-1]}" if relative in build.facts.gpus else None


def _setup_obstacle(build: Build, gpu: Gpu, machine: Machine) -> Incompatibility | None:
    if gpu.problem:
        return Incompatibility("driver-broken", f"cannot reach the {gpu}: {gpu.problem}")
    toolkit = machine.cuda_toolkit
    if build.facts.toolkit and not (toolkit and within(Version(toolkit), build.facts.toolkit)):
        found = f"this system has CUDA {toolkit}" if toolkit else "none were found"
        return Incompatibility(
            "missing-cuda-library",
            f"loads the system's CUDA {dotted(build.variant.version)} libraries, and {found}",
        )
    return None


def system_incompatibility(build: Build, machine: Machine) -> Incompatibility | None:
    """Why a build whose wheel installs here would still not load."""
    needs = build.facts
    if not within(Version(machine.python.rstrip("t")), needs.python):
        return Incompatibility("no-wheel-for-platform", f"does not work on Python {machine.python}: {needs.reason}")
    if needs.glibc and machine.libc and numbers(machine.libc) < numbers(needs.glibc):
        return Incompatibility("os-too-old", f"needs glibc {needs.glibc}, and this is {machine.libc}")
    if machine.cpu_features is not None and (missing := set(needs.cpu_features) - set(machine.cpu_features)):
        return Incompatibility("missing-cpu-feature", f"needs a CPU with {listed(sorted(missing)).upper()}")
    return None


def pairing_incompatibility(companion: Build, lead: Build) -> Incompatibility | None:
    """Why the two do not load together, versions aside."""
    ours, theirs, pairs = companion.variant, lead.variant, companion.facts.pairs
    if ours.agrees_with(theirs) or (pairs != "variant" and ours.same_major(theirs)):
        return None
    if pairs == "any" and ours.kind == "cpu":
        return None
    return Incompatibility("family-mismatch", f"is a {ours} build, and {lead.name} is {theirs}")


def gpu_warnings(build: Build, gpu: Gpu, machine: Machine) -> Iterator[str]:
    """What may go wrong although the build computes on the GPU."""
    kind, version = build.variant
    if kind == "cu" and gpu.arch:
        first = cuda.first_cuda(gpu.arch)
        if version < first[: len(version)]:
            yield (
                f"{build} predates the {gpu}, so operations that compile at run time may fail; "
                f"they need CUDA {dotted(first)}"
            )
        elif "any" not in build.facts.gpus and not cuda.covers(build.facts.gpus, gpu.arch, version, compiles_ptx=False):
            yield f"{build} has no ready kernels for the {gpu}; compiling them at first use can take many minutes"
    if kind == "rocm":
        if override := hsa_override(build, gpu, machine):
            yield f"{build} runs on the {gpu} only with HSA_OVERRIDE_GFX_VERSION={override} in the environment"
        stable = hardware_table("amd")["unstable"]["before_rocm"].get(gpu.arch)
        if stable and version < numbers(stable)[: len(version)]:
            yield f"ROCm before {stable}, as in {build}, is known to crash on the {gpu}"
