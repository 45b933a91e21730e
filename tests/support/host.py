"""Stand-in builds for the computer that runs the tests, so that a test of an install reads the same on each system.

They are Linux's builds under this system's wheel tag: a CUDA torch needs cuDNN and triton on Windows too. The real
one there needs neither, and a swap would have nothing to clean up.
"""

import sys
import sysconfig
from functools import partial

import pytest

from . import wheels

IS_WINDOWS = sys.platform == "win32"
# None elsewhere, as the catalog knows that those systems have other builds, or none, for a GPU.
TAG = {"linux-x86_64": wheels.LINUX, "win-amd64": wheels.WINDOWS}.get(sysconfig.get_platform())

torch = partial(wheels.torch, tag=TAG or wheels.LINUX, with_runtime=True)
torchvision = partial(wheels.torchvision, tag=TAG or wheels.LINUX)


def skip_without_builds():
    if not TAG:
        pytest.skip("the stand-in GPU builds are for Linux and Windows on x86-64")


def not_on_windows(reason):
    return pytest.mark.skipif(IS_WINDOWS, reason=reason)
