"""Could any build of a family use this GPU? Answered from the catalog alone, so with no request."""

from .._catalog.family import Family
from .._catalog.fit import gpu_incompatibility
from .._catalog.known_builds import known_builds
from .._machine.model import Gpu, Machine
from .._model.causes import Cause, Incompatibility

_NEAREST_FIRST = ("missing-cuda-library", "driver-broken", "driver-too-old", "os-too-old")


def outlook(family: Family, gpu: Gpu, machine: Machine) -> Incompatibility | None:
    """What stops even the best build, as a whole sentence; None if some build computes on the GPU."""
    incompatibilities = []
    for build in known_builds(family, machine):
        if build.variant.kind != "directml":  # it serves any GPU, but no program that asks for CUDA
            if not (incompatibility := gpu_incompatibility(build, gpu, machine)):
                return None
            incompatibilities.append(incompatibility)
    for cause in _NEAREST_FIRST:
        if near := [incompatibility.reason for incompatibility in incompatibilities if incompatibility.cause == cause]:
            reason = near[0 if cause == "missing-cuda-library" else -1]  # the oldest build asks the least
            return Incompatibility(Cause(cause), f"The nearest build of {family.lead} for the {gpu} {reason}.")
    return Incompatibility(
        Cause.GPU_ARCH_UNSUPPORTED, f"No published build of {family.lead} can use the {gpu} on this system."
    )


# What the user can do about an obstacle that no build avoids.
WAYS_OUT = {
    "missing-cuda-library": "Install that CUDA release with its cuDNN, then run {command}.",
    "driver-broken": "Install or repair the GPU's driver, then run {command}.",
    "driver-too-old": "Update the NVIDIA driver, then run {command}.",
    "os-too-old": "Update the operating system, or compute on the CPU.",
    "gpu-arch-unsupported": "Compute on the CPU, or compile the framework for this GPU.",
}
