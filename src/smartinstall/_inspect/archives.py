"""Read what a wheel or a source archive says of itself. Nothing in it is executed or written out."""

import io
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, Any

from .._index.contents import Contents
from .._model.metadata import Metadata, parse_metadata
from .build_info import BUILD_FILES, gfx_targets, read_build_files

MEMBER_LIMIT = 8 * 2**20
_SDIST_LIMIT = 512 * 2**20  # unpacked, while looking for the metadata
_CHUNK = 2**16
BROKEN = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    EOFError,
    NotImplementedError,
    RuntimeError,
    ValueError,
)


class RangeFile(io.RawIOBase):
    """A remote file for zipfile, whose end is at hand and whose other parts are fetched as they are read."""

    def __init__(self, size: int, tail: bytes, fetch: Callable[[int, int], bytes]) -> None:
        self._size, self._fetch, self._position = size, fetch, 0
        self._parts = [(size - len(tail), tail)]

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        end = self._size if size < 0 else min(start + size, self._size)
        if start >= end:
            return b""
        part = next(((at, data) for at, data in self._parts if at <= start and end <= at + len(data)), None)
        if part is None:
            part = start, self._fetch(start, min(max(end, start + _CHUNK), self._size))
            self._parts.append(part)
        self._position = end
        return part[1][start - part[0] : end - part[0]]


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    if archive.getinfo(name).file_size > MEMBER_LIMIT:
        raise ValueError(f"{name} is larger than {MEMBER_LIMIT // 2**20} MB")
    with archive.open(name) as file:
        return file.read(MEMBER_LIMIT)


def read_wheel(file: Any, *, build: bool) -> Contents:
    """The wheel's metadata and, with `build`, the hardware that it was compiled for."""
    with zipfile.ZipFile(file) as archive:
        names = archive.namelist()
        found = [name for name in names if name.endswith(".dist-info/METADATA") and name.count("/") == 1]
        if not found:
            raise ValueError("it has no METADATA")
        metadata = parse_metadata(_member(archive, found[0]))
        if not build:
            return Contents(metadata)
        files = {name: _member(archive, name) for name in names if name.partition("/")[2] in BUILD_FILES}
    variant, gpus = read_build_files(files.values())
    return Contents(metadata, variant, gpus or gfx_targets(names))


def read_sdist(file: IO[bytes], filename: str) -> Contents | None:
    """The metadata that a source archive carries; None if only a build could tell."""
    metadata, egg_requires = Metadata(), None
    for name, read in _zip_members(file) if filename.endswith(".zip") else _tar_members(file):
        if name.count("/") == 1 and name.endswith("/PKG-INFO"):
            metadata = parse_metadata(read())
        elif name.count("/") <= 3 and name.endswith(".egg-info/requires.txt"):
            egg_requires = tuple(_egg_requirements(read().decode(errors="replace")))
        if metadata.requires or (metadata.name and egg_requires):
            return Contents(metadata._replace(requires=metadata.requires or egg_requires or ()))
    return None


def _zip_members(file: IO[bytes]) -> Iterator[tuple[str, Callable[[], bytes]]]:
    with zipfile.ZipFile(file) as archive:
        for name in archive.namelist():
            yield name, lambda name=name: _member(archive, name)  # type: ignore[misc]


def _tar_members(file: IO[bytes]) -> Iterator[tuple[str, Callable[[], bytes]]]:
    with suppress(EOFError), tarfile.open(fileobj=file, mode="r:gz") as archive:
        for member in archive:
            if member.offset_data + member.size > _SDIST_LIMIT:
                return
            if member.isfile() and member.size <= MEMBER_LIMIT and (content := archive.extractfile(member)):
                yield member.name, content.read


def _egg_requirements(text: str) -> Iterator[str]:
    """setuptools' requires.txt, whose sections are `[extra:marker]`."""
    conditions: list[str] = []
    for line in filter(None, map(str.strip, text.splitlines())):
        if section := re.fullmatch(r"\[([^:\]]*):?(.*)\]", line):
            conditions = [f'extra == "{section[1]}"'] * bool(section[1]) + [f"({section[2]})"] * bool(section[2])
        else:
            yield f"{line} ; {' and '.join(conditions)}" if conditions else line
