"""Why a build does not work, as values. Refusals, `--explain` and `doctor` all print these."""

from enum import Enum
from typing import NamedTuple


class Cause(str, Enum):
    """The values are released: they are the `cause` keys of the JSON output."""

    CPU_BUILD_ON_GPU_MACHINE = "cpu-build-on-gpu-machine"
    GPU_CODE_WITHOUT_GPU = "gpu-code-on-machine-without-gpu"
    GPU_ARCH_UNSUPPORTED = "gpu-arch-unsupported"
    DRIVER_TOO_OLD = "driver-too-old"
    DRIVER_BROKEN = "driver-broken"
    MISSING_CUDA_LIBRARY = "missing-cuda-library"
    FAMILY_MISMATCH = "family-mismatch"
    CLOBBERED_DISTRIBUTIONS = "clobbered-distributions"
    NUMPY_ABI = "numpy-abi"
    PACKAGE_CLASH = "package-clash"
    NO_WHEEL_FOR_PLATFORM = "no-wheel-for-platform"
    OS_TOO_OLD = "os-too-old"
    WRONG_CPU_ARCH = "wrong-cpu-arch"
    MISSING_CPU_FEATURE = "missing-cpu-feature"
    CHECKPOINT_NEEDS_MAP_LOCATION = "checkpoint-needs-map-location"
    ENVIRONMENT_LABEL = "environment-label"
    NO_BRANCH = "no-branch"
    BROKEN_PIN = "broken-pin"
    NOT_AN_INSTALL_PROBLEM = "not-an-install-problem"
    OTHER = "other"
    REQUEST = "request"  # the build would run, but the request or a better build rules it out

    def __str__(self) -> str:
        return self.value


class Incompatibility(NamedTuple):
    cause: Cause
    reason: str  # completes a sentence that starts with the build: "has no kernels for the GTX 1080"


class Rejection(NamedTuple):
    """A build that was passed over."""

    build: str  # as shown to the user
    cause: Cause
    reason: str

    def __str__(self) -> str:
        return f"{self.build} {self.reason}"
