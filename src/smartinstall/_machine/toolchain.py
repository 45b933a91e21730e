"""Find the compilers that torch.utils.cpp_extension would use on this computer."""

import os
import re
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from .._model.compiling import Toolchain
from .._model.text import numbers
from .._system.process import capture

_NVCC_SECONDS = 20


def find_toolchain() -> Toolchain:
    return Toolchain(nvcc=_nvcc_release(), has_cxx=_has_cxx(), was_seen=True)


def _nvcc_release() -> tuple[int, ...]:
    """torch takes the toolkit that a variable names, else the one on PATH, else the usual one."""
    if home := os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH"):
        nvcc = shutil.which("nvcc", path=Path(home, "bin"))
    else:
        nvcc = shutil.which("nvcc") or shutil.which("nvcc", path="/usr/local/cuda/bin")
    with suppress(OSError):
        if nvcc and (found := re.search(r"release (\S+),", capture([nvcc, "--version"], timeout=_NVCC_SECONDS).stdout)):
            return numbers(found[1])
    return ()


def _has_cxx() -> bool:
    if sys.platform == "win32":  # setuptools asks vswhere for Visual Studio's, which is seldom on PATH
        vswhere = Path(os.environ.get("PROGRAMFILES(X86)", ""), "Microsoft Visual Studio", "Installer", "vswhere.exe")
        return vswhere.is_file() or shutil.which("cl") is not None
    return bool(os.environ.get("CXX")) or any(map(shutil.which, ("c++", "g++", "clang++")))
