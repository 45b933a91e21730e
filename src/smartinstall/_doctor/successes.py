"""A test that passed is not run again while nothing that it rests on has changed."""

import os
import zlib

from .._backends.wheels import WheelBackend

_AFFECTS_LOADING = ("LD_", "DYLD_", "PYTHON", "CUDA", "HIP_", "HSA_", "ROCR_", "ZE_", "JAX_", "XLA_", "PATH")


def state_of(backend: WheelBackend, *more: object) -> int:
    """A checksum of the variables, the installed distributions, the frameworks' files and `more`."""
    variables = {**os.environ, **backend.environment.variables}
    state = (
        *more,
        sorted(item for item in variables.items() if item[0].startswith(_AFFECTS_LOADING)),
        [str(distribution.info) for distribution in backend.installed.distributions.values()],
        backend.installed.file_stamps,
    )
    return zlib.crc32(repr(state).encode(errors="replace"))
