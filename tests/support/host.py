"""Stand-in builds for the computer that runs the tests, so that a test of an install reads the same on each system.

They are Linux's builds under this system's wheel tag: a CUDA torch needs cuDNN and triton on Windows too. The real
one there needs neither, and a swap would have nothing to clean up.
"""

import ctypes
import sys
import sysconfig
from functools import partial
from pathlib import Path

import pytest

from . import wheels

IS_WINDOWS = sys.platform == "win32"
IS_WINE = IS_WINDOWS and hasattr(ctypes.windll.ntdll, "wine_get_version")
# None elsewhere, as the catalog knows that those systems have other builds, or none, for a GPU.
TAG = {"linux-x86_64": wheels.LINUX, "win-amd64": wheels.WINDOWS}.get(sysconfig.get_platform())
# The catalog knows that on Windows the cu128 build of this release has kernels for Pascal too.
TORCH_2_7_ON_PASCAL = "2.7.1+cu128" if IS_WINDOWS else "2.7.1+cu126"

torch = partial(wheels.torch, tag=TAG or wheels.LINUX, with_runtime=True)
torchvision = partial(wheels.torchvision, tag=TAG or wheels.LINUX)


def with_this_system(profile):
    """A Linux profile's GPUs and driver, on the system that these builds are for."""
    if not IS_WINDOWS:
        return profile
    return {key: value for key, value in profile.items() if key != "libc"} | {"os": "windows"}


def team_name(hardware):
    """What smartinstall calls a machine of this system, in a project or a lock."""
    return f"windows-{hardware}" if IS_WINDOWS else hardware


def in_this_shell(command):
    """A command for a POSIX shell, with the quotes and the paths of this system."""
    if not IS_WINDOWS:
        return command
    return command.replace("/bin/python", "/Scripts/python.exe").replace("/", "\\").replace("'", '"')


def skip_without_builds():
    if not TAG:
        pytest.skip("the stand-in GPU builds are for Linux and Windows on x86-64")


def not_on_windows(reason):
    return pytest.mark.skipif(IS_WINDOWS, reason=reason)


def write_program(path, code):
    """Make Python code a command."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if IS_WINDOWS:
        Path(f"{path}.py").write_text(code)
        Path(f"{path}.bat").write_text(f'@"{sys.executable}" "{path}.py" %*\n')
    else:
        path.write_text(f"#!{sys.executable}\n{code}")
        path.chmod(0o755)
