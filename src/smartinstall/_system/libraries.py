"""This system's command for a compiler or a library that no wheel brings."""

import os
import re
import shutil
import sys

# Each system's package manager, with the arguments that install, and its column in the table below.
_MANAGERS = {
    "apt-get": ("install", 0),
    "dnf": ("install", 1),
    "yum": ("install", 1),
    "zypper": ("install", 2),
    "pacman": ("-S", 3),
    "apk": ("add", 4),
    "brew": ("install", 5),
}
_CXX = ("g++", "gcc-c++", "gcc-c++", "gcc", "g++", "")
# By a pattern for an error, the packages on Debian, Fedora, openSUSE, Arch, Alpine and Homebrew.
# Source: each system's list of packages.
_LIBRARIES = {
    r"libE?GL\b": ("libgl1 libegl1", "mesa-libGL mesa-libEGL", "Mesa-libGL1", "libglvnd", "mesa-gl", ""),
    r"libg(?:lib|thread)": ("libglib2.0-0", "glib2", "libgthread-2_0-0", "glib2", "glib", "glib"),
    r"libSM\b": ("libsm6", "libSM", "libSM6", "libsm", "libsm", ""),
    r"libXext": ("libxext6", "libXext", "libXext6", "libxext", "libxext", ""),
    r"libXrender": ("libxrender1", "libXrender", "libXrender1", "libxrender", "libxrender", ""),
    r"libX11": ("libx11-6", "libX11", "libX11-6", "libx11", "libx11", "libx11"),
    r"libgomp|libomp": ("libgomp1", "libgomp", "libgomp1", "gcc-libs", "libgomp", "libomp"),
    r"sndfile": ("libsndfile1", "libsndfile", "libsndfile1", "libsndfile", "libsndfile", "libsndfile"),
    r"PortAudio": ("libportaudio2", "portaudio", "libportaudio2", "portaudio", "portaudio", "portaudio"),
    r"libmpi|MPI library|mpi\.h": ("libmpich-dev", "mpich-devel", "mpich-devel", "openmpi", "openmpi-dev", "mpich"),
    r"espeak": ("espeak-ng", "espeak-ng", "espeak-ng", "espeak-ng", "espeak-ng", "espeak-ng"),
    r"zbar": ("libzbar0", "zbar", "libzbar0", "zbar", "zbar", "zbar"),
    r"(?i)osmesa": ("libosmesa6-dev", "mesa-libOSMesa-devel", "libOSMesa-devel", "mesa", "mesa-osmesa", ""),
    r"cairo": ("libcairo2-dev", "cairo-devel", "cairo-devel", "cairo", "cairo-dev", "cairo"),
    r"\bswig\b": ("swig", "swig", "swig", "swig", "swig", "swig"),
    r"Python\.h": ("python3-dev", "python3-devel", "python3-devel", "python", "python3-dev", ""),
}  # fmt: skip
_INSTALLS_MSVC = (
    "winget install Microsoft.VisualStudio.2022.BuildTools"
    ' --override "--passive --wait --add Microsoft.VisualStudio.Workload.VCTools --includeRecommended"'
)


def how_to_get_cxx() -> str:
    """A sentence with this system's command for installing a C++ compiler."""
    if sys.platform == "win32":
        return f"Run `{_INSTALLS_MSVC}`"
    if os.environ.get("CXX"):
        return "CXX names one that does not run: correct it, or unset it"
    if sys.platform == "darwin":
        return "Run `xcode-select --install`"
    return _how_to_install(_CXX) or "Install g++ with this system's package manager"


def how_to_get_library(error: str) -> str:
    """A sentence with this system's command for the library that an error names. It is empty if none is known."""
    sentences = (_how_to_install(packages) for pattern, packages in _LIBRARIES.items() if re.search(pattern, error))
    return next((f"{sentence}." for sentence in sentences if sentence), "")


def _how_to_install(packages: tuple[str, ...]) -> str:
    manager = next(filter(shutil.which, _MANAGERS), None)
    if sys.platform == "win32" or manager is None:
        return ""
    verb, column = _MANAGERS[manager]
    as_root = "sudo " if os.geteuid() and manager != "brew" else ""
    return f"Run `{as_root}{manager} {verb} {packages[column]}`" if packages[column] else ""
