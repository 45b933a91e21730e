"""Find the compilers that torch.utils.cpp_extension would use on this computer."""

import os
import re
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from .._model.metadata import Toolchain
from .._model.text import numbers
from .._system.process import capture

_NVCC_SECONDS = 20
_USUAL_HOME = Path("/usr/local/cuda")
_HEADER = "include/cuda_runtime.h"


def find_toolchain() -> Toolchain:
    """torch takes the toolkit that a variable names, else that of the nvcc on PATH, else /usr/local/cuda."""
    named = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    nvcc = _nvcc_in(Path(named)) if named else shutil.which("nvcc") or _nvcc_in(_USUAL_HOME)
    release = _release_of(nvcc)
    home = "" if named or not nvcc else _home_behind(Path(nvcc), release)
    return Toolchain(nvcc=release, cuda_home=home, has_cxx=_has_cxx(), was_seen=True)


def _nvcc_in(home: Path) -> str | None:
    return shutil.which("nvcc", path=home / "bin")


def _release_of(nvcc: str | None) -> tuple[int, ...]:
    with suppress(OSError):
        if nvcc and (found := re.search(r"release (\S+),", capture([nvcc, "--version"], timeout=_NVCC_SECONDS).stdout)):
            return numbers(found[1])
    return ()


def _home_behind(nvcc: Path, release: tuple[int, ...]) -> str:
    """The real toolkit of an nvcc that is only a link or a wrapper, beside which torch would find no headers."""
    if (nvcc.parent.parent / _HEADER).is_file():
        return ""
    homes = (home for home in (nvcc.resolve().parent.parent, _USUAL_HOME) if (home / _HEADER).is_file())
    return next((str(home) for home in homes if _release_of(_nvcc_in(home)) == release), "")


def _has_cxx() -> bool:
    if sys.platform == "win32":  # setuptools asks vswhere for Visual Studio's compiler, which is seldom on PATH
        vswhere = Path(os.environ.get("PROGRAMFILES(X86)", ""), "Microsoft Visual Studio", "Installer", "vswhere.exe")
        return vswhere.is_file() or shutil.which("cl") is not None
    return bool(os.environ.get("CXX")) or any(map(shutil.which, ("c++", "g++", "clang++")))
