"""Reading the files that users save, and writing files whole or not at all."""

import codecs
import os
import re
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from .._model.errors import UsageError

_MARKED_ENCODINGS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",  # before UTF-16's mark, with which it starts
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_BYTE_ORDER_MARK = "\ufeff"
_BUSY_SECONDS = 1
_TEMPORARY = re.compile(r"\.(.+)\.smartinstall-[0-9a-f]{8}")


def read_bytes(path: Path, limit: int) -> bytes:
    """Read a user's file of at most `limit` bytes. It may be a pipe or a device, so its stated size is not used."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except ValueError:
        raise UsageError(f"{str(path)!r} is not a valid path") from None
    if len(data) > limit:
        raise UsageError(f"{path} is larger than the limit of {limit // 2**20} MB")
    return data


class DecodedFile(NamedTuple):
    """A file's text, with what is needed to save other text in the same way."""

    text: str  # without the byte-order mark, and with the line ends as they were saved
    codec: str
    mark: str  # the byte-order mark, or "" if the file has none

    def encode(self, text: str) -> bytes:
        """`text` in the file's encoding. Bytes that were decoded with "surrogateescape" come back unchanged."""
        return (self.mark + text).encode(self.codec, "surrogateescape")


def decode(data: bytes, errors: str = "strict") -> DecodedFile:
    """Decode a file by its byte-order mark, as pip does, or as UTF-8 if it has none.

    Raises UnicodeDecodeError, whose `encoding` names the codec and whose `start` is an offset into `data`.
    """
    codec = next((name for mark, name in _MARKED_ENCODINGS.items() if data.startswith(mark)), "utf-8")
    text = data.decode(codec, errors)
    mark = _BYTE_ORDER_MARK if text.startswith(_BYTE_ORDER_MARK) else ""
    return DecodedFile(text.removeprefix(mark), codec, mark)


def read_toml(path: Path) -> dict[str, Any]:
    return parse_toml(read_bytes(path, 2**22), path)


def parse_toml(data: bytes, name: object) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    try:
        return tomllib.loads(decode(data).text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{name} is not valid TOML: {error}") from None


def relative_path(path: Path, folder: Path) -> str:
    """`path` as a file in `folder` would name it."""
    with suppress(ValueError):  # Windows has no path from one drive to another
        return Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()
    return path.resolve().as_posix()


def write_all(files: Mapping[Path, bytes | None]) -> None:
    """Write each file, or with None remove it. If one fails, all are put back as they were."""
    before: dict[Path, bytes | None] = {}
    new_folders: list[Path] = []
    try:
        for path, data in files.items():
            old = path.read_bytes() if path.is_file() else None
            if old != data:
                new_folders += reversed([folder for folder in path.parents if not folder.exists()])
                _put(path, data)
                before[path] = old
    except BaseException:
        for path, old in before.items():
            with suppress(OSError):
                _put(path, old)
        for folder in reversed(new_folders):
            with suppress(OSError):
                folder.rmdir()
        raise
    for path in (path for path in before if files[path] is None):
        with suppress(OSError):
            os.removedirs(path.parent)  # this removes only folders that are left empty


def _put(path: Path, data: bytes | None) -> None:
    if data is None:
        path.unlink()
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, data)


def write_atomically(path: Path, data: bytes, *, remove_leftovers: bool = True) -> None:
    """Replace a file in one step, keeping its owner and permissions. A symbolic link is followed, not replaced.

    Leftovers are the temporary files of writers that were killed. Finding them takes a listing of the folder.
    """
    path = Path(os.path.realpath(path))
    temporary = path.with_name(f".{path.name}.smartinstall-{os.urandom(4).hex()}")
    file = temporary.open("xb")
    try:
        with file:
            _copy_access(path, file.fileno())
            file.write(data)
        _replace(temporary, path)
    except FileNotFoundError:
        # Another writer of this path took our temporary file for a leftover. Its write counts as the later one.
        if not path.is_file():
            raise
    finally:
        temporary.unlink(missing_ok=True)
    if remove_leftovers:
        with suppress(OSError):
            for sibling in path.parent.glob(".*.smartinstall-*"):
                if final_name(sibling) == path.name:
                    sibling.unlink()


def final_name(path: Path) -> str:
    """The file's name or, for a temporary file of `write_atomically`, the name that it was to get."""
    found = _TEMPORARY.fullmatch(path.name)
    return found[1] if found else path.name


def _copy_access(original: Path, descriptor: int) -> None:
    """Give a new file the owner and permissions of `original`. On Windows it inherits them from its folder."""
    if sys.platform != "win32" and original.exists():
        status = original.stat()
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):  # a member may keep the group, but only root the owner
                os.fchown(descriptor, owner, group)
        os.fchmod(descriptor, status.st_mode)


def _replace(source: Path, destination: Path) -> None:
    """Rename a file, and keep trying while Windows refuses because another run or a virus scanner is reading it."""
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            source.replace(destination)
            return
        except PermissionError:
            if sys.platform != "win32" or time.monotonic() > deadline:
                raise
            time.sleep(0.05)
