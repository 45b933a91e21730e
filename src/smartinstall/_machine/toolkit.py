"""The release of the system's CUDA libraries, which builds that bring none of their own must match."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from .sources import find, read

# The full file name: the link libcudart.so.11.0 is there in every 11.x.
_RUNTIME = re.compile(r"libcudart\.so\.([0-9]{1,2}\.[0-9])\.[0-9]+")
# version.json from CUDA 11.1 on, and version.txt before.
_STATED = re.compile(r'(?:"cuda"\s*:\s*\{[^}]*"version"\s*:\s*"|CUDA Version )([0-9]{1,2}\.[0-9])\b')


def release(root: Path) -> str | None:
    return next(_releases(root), None)


def _releases(root: Path) -> Iterator[str]:
    """What the user's variables point at, then the usual places."""
    for home in _folders("CUDA_HOME") + _folders("CUDA_PATH"):
        yield from _in_toolkit(home)
    for folder in _folders("LD_LIBRARY_PATH"):
        yield from _in_libraries(folder)
    for home in (root / "usr/local/cuda", root / "opt/cuda"):
        yield from _in_toolkit(home)
    for name in ("lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu", "lib64"):
        yield from _in_libraries(root / "usr" / name)


def _folders(variable: str) -> list[Path]:
    return [Path(entry) for entry in os.environ.get(variable, "").split(os.pathsep) if entry]


def _in_toolkit(home: Path) -> Iterator[str]:
    for folder in (home / "lib64", home / "lib", *find(home, "targets/*/lib")):
        yield from _in_libraries(folder)
    for name in ("version.json", "version.txt"):
        yield from _STATED.findall(read(home / name))


def _in_libraries(folder: Path) -> Iterator[str]:
    for library in reversed(find(folder, "libcudart.so.*")):
        yield from _RUNTIME.findall(library.name)
