"""Find a distribution's compiled files, and read what they say of themselves. Nothing in them is executed.

docs/binaries.md states the limits. What does not parse, or is beyond them, stays unknown.
"""

import mmap
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from .._model.binaries import Binaries, CompiledFile

MOST_FILES = 5000
READING_SECONDS = 20  # for one distribution; no further file is begun after that
_ENDING = re.compile(r"\.(?:so(?P<version>(?:\.[0-9]\w*)*)|(?P<windows>(?i:pyd|dll))|(?P<macos>dylib))\Z")
_EXTENSION = re.compile(r"\.(?:cpython-|cp)([23])([0-9]{1,2})(t?)[dmu]*(?:-([\w-]+))?\.(?:so|pyd)\Z")
_DATA_FOLDER = re.compile(r"[^/]+-[^/]+\.data/(?:(?P<library>purelib|platlib)/)?")
_MACH_O = (b"\xcf\xfa\xed\xfe", b"\xce\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"\xca\xfe\xba\xbf")


def list_binaries(files: Iterable[tuple[str, int]]) -> Binaries:
    """The compiled files, by their names alone. `files` are a wheel's members or a RECORD's paths, with sizes."""
    found = {file.path: file for path, size in files if (file := by_name(path, size))}
    return tuple(found[path] for path in sorted(found)[:MOST_FILES])


def by_name(path: str, size: int = 0) -> CompiledFile | None:
    """What a file's name tells. None for a file that is no library, or is not installed below site-packages."""
    name = path[-255:]
    ending = _ENDING.search(name)
    if not ending:
        return None
    path = path.replace("\\", "/")
    if folder := _DATA_FOLDER.match(path[:1000]):
        if not folder["library"]:
            return None
        path = path[folder.end() :]
    if path.startswith("/") or ":" in path or ".." in path.split("/"):
        return None
    extension = _EXTENSION.search(name)
    platform = (extension and extension[4]) or ""
    system = ""
    if ending["windows"]:
        system = "windows"
    elif ending["macos"] or platform == "darwin":
        system = "macos"
    elif ending["version"] or "linux" in platform:
        system = "linux"
    python = f"{extension[1]}.{extension[2]}{extension[3]}" if extension else ""
    return CompiledFile(path=path, size=size, system=system, python=python)


def inspect_installed(folder: Path, paths: Iterable[str]) -> Binaries:
    """Read the libraries among `paths`, which are below `folder`. A missing file is left out."""
    sizes = []
    for file in filter(None, map(by_name, paths)):
        with suppress(OSError, ValueError):
            if (folder / file.path).is_file():  # opening a pipe would wait for ever
                sizes.append((file.path, (folder / file.path).stat().st_size))
    files = {file.path: file for file in list_binaries(sizes)}
    deadline = time.monotonic() + READING_SECONDS
    for file in sorted(files.values(), key=lambda file: -file.size):
        if time.monotonic() > deadline:
            break
        with (
            suppress(OSError, ValueError),
            (folder / file.path).open("rb") as opened,
            mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as data,
        ):
            files[file.path] = read_library(file, data)
    return tuple(files.values())


def read_library(file: CompiledFile, data: bytes | mmap.mmap) -> CompiledFile:
    """`file` with what its content adds. `data` may be only the file's beginning."""
    magic, size = data[:4], max(file.size, len(data))
    if magic in _MACH_O:
        return replace(file, system="macos")
    if magic == b"\x7fELF":
        from .elf import read_elf as read

        file = replace(file, system="linux")
    elif magic[:2] == b"MZ":
        from .pe import read_pe as read

        file = replace(file, system="windows")
    else:
        return file
    try:
        file = read(file, data, size)
    except Exception:  # on damaged files, pefile and pyelftools raise much besides their own errors
        return file
    known = {name.lower() for name in (*file.needs, file.path.rpartition("/")[2])}
    return replace(file, mentions=tuple(sorted(name for name in file.mentions if name.lower() not in known)))
