"""The compiled files inside a wheel. A deflated member can only be read from its start, so a large one is sampled."""

import zipfile
from collections.abc import Collection
from typing import IO, Any

from .._model.binaries import Binaries
from .binaries import by_name, list_binaries, read_library
from .cuda_code import Scanner

_MOST_UNPACKED = 256 * 2**20  # bytes of one library, which is held in memory
_STEP = 2**20
_ENOUGH_FAT_BINARIES = 12
_ALWAYS_WHOLE = 8 * 2**20  # a library that is packed into fewer bytes is read to its end
_SYMBOLS_WITHIN = 16 * 2**20


def list_wheel(file: Any) -> Binaries:
    """List a wheel's compiled files from the archive's directory alone."""
    with zipfile.ZipFile(file) as archive:
        return list_binaries((member.filename, member.file_size) for member in archive.infolist())


def read_wheel(file: Any, paths: Collection[str], limit: int) -> Binaries:
    """The libraries at these paths, taking about `limit` bytes of the archive at most."""
    with zipfile.ZipFile(file) as archive:
        named = ((by_name(member.filename, member.file_size), member) for member in archive.infolist())
        members = {library.path: (library, member) for library, member in named if library and library.path in paths}
        smallest_first = sorted(members.values(), key=lambda pair: pair[1].compress_size)
        found = []
        for done, (library, member) in enumerate(smallest_first):
            share = limit // (len(members) - done)  # what a small library leaves goes to the larger ones
            with archive.open(member) as content:
                start = file.tell()
                data = _sample(content, member, file, end=start + share)
            found.append(read_library(library, data))
            limit -= file.tell() - start
    return tuple(found)


def _sample(content: IO[bytes], member: zipfile.ZipInfo, file: Any, end: int) -> bytes:
    """A member's beginning: until more would hardly tell anything new, or the archive `file` is read up to `end`."""
    end += _STEP  # zipfile reads that far ahead
    data, scanner = bytearray(), Scanner()
    while len(data) < _MOST_UNPACKED and (part := content.read(_STEP)):
        data += part
        scanner.scan(data, len(data), final_size=member.file_size)
        is_enough = len(scanner.linked) >= _ENOUGH_FAT_BINARIES and _has_symbols(data)
        if file.tell() > end or (is_enough and member.compress_size > _ALWAYS_WHOLE):
            break
    return bytes(data)


def _has_symbols(data: bytearray) -> bool:
    """False for an ELF file whose names of libraries patchelf has moved to the end."""
    return not data.startswith(b"\x7fELF") or data.find(b"\0libc.so.6\0", 0, _SYMBOLS_WITHIN) >= 0
