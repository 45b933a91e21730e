"""Reading the files that users save, and writing files whole or not at all."""

import codecs
import os
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from .._model.errors import UsageError

_MARKED_ENCODINGS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_BUSY_SECONDS = 1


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


def encoding_of(data: bytes) -> str:
    """The codec that a byte-order mark names. It leaves the mark in the text, so files round-trip."""
    return next((name for mark, name in _MARKED_ENCODINGS.items() if data.startswith(mark)), "utf-8")


def as_text(data: bytes) -> str:
    """Raises ValueError."""
    return data.decode(encoding_of(data)).removeprefix("\ufeff")


def read_toml(path: Path) -> dict[str, Any]:
    return parse_toml(read_bytes(path, 2**22), path)


def parse_toml(data: bytes, name: object) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    try:
        return tomllib.loads(as_text(data))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{name} is not valid TOML: {error}") from None


def relative_path(path: Path, folder: Path) -> str:
    """As a file in `folder` would name it."""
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
            os.removedirs(path.parent)  # those that are left empty


def _put(path: Path, data: bytes | None) -> None:
    if data is None:
        path.unlink()
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, data)


def write_atomically(path: Path, data: bytes) -> None:
    """Replace a file in one step, keeping its permissions. A symbolic link is followed, not replaced."""
    path = Path(os.path.realpath(path))
    temporary = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    try:
        temporary.write_bytes(data)
        if path.exists() and sys.platform != "win32":  # where it could leave the file hidden, as its name was
            temporary.chmod(path.stat().st_mode)
        _replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def _replace(source: Path, destination: Path) -> None:
    """Windows refuses while another process reads either file, as a second run or a virus scanner briefly does."""
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            source.replace(destination)
            return
        except PermissionError:
            if sys.platform != "win32" or time.monotonic() > deadline:
                raise
            time.sleep(0.05)
