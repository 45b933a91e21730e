"""A cache of JSON values, one to a file. A missing or damaged file is a miss, and a failed write is ignored."""

import json
import os
import zlib
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from .files import write_atomically

_LAYOUT = "v1"


class Cache:
    def __init__(self, folder: Path | None) -> None:
        """With no folder, nothing is kept."""
        self.folder = folder and folder / _LAYOUT

    def path(self, kind: str, key: object) -> Path | None:
        # Hashed, so that a key can neither leave the folder nor show a credential.
        return self.folder and self.folder / kind / sha256(repr(key).encode()).hexdigest()[:40]

    def get(self, kind: str, key: object) -> Any:
        """The stored value, or None."""
        path = self.path(kind, key)
        if path is None:
            return None
        try:
            checksum, _, body = path.read_bytes().partition(b"\n")
            return json.loads(body) if int(checksum) == zlib.crc32(body) else None
        except (OSError, ValueError):
            return None

    def put(self, kind: str, key: object, value: object) -> None:
        path = self.path(kind, key)
        if path is None:
            return
        body = json.dumps(value, separators=(",", ":")).encode()
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, b"%d\n%b" % (zlib.crc32(body), body))

    def drop(self, kind: str, key: object) -> None:
        path = self.path(kind, key)
        if path is None:
            return
        with suppress(OSError):
            path.unlink()


def stamp(*paths: str | Path) -> list[list[int] | None]:
    """Each path's time, size and inode, or None if it is missing: a cache key that changes when the files do."""
    stamps: list[list[int] | None] = []
    for path in paths:
        try:
            status = os.stat(path)  # noqa: PTH116
            stamps.append([status.st_mtime_ns, status.st_size, status.st_ino])
        except OSError:
            stamps.append(None)
    return stamps
