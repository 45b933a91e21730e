"""Look at the compiled files of wheels, within a budget for the whole plan. What is learned is kept for ever."""

import threading
from collections.abc import Callable, Hashable
from functools import partial
from typing import TYPE_CHECKING, Any

from .._model.binaries import Binaries, binaries_from_json, binaries_to_json
from .._model.errors import IndexFailure
from .._model.releases import Link
from .._model.urls import local_path
from .._system.cache import Cache, stamp
from .._system.threads import ComputeOnce
from .errors import TooLarge

if TYPE_CHECKING:
    from .http import Response
    from .ranges import WheelReader

PLAN_BUDGET = 64 * 2**20
WHEEL_BUDGET = 40 * 2**20
_LEAST_SAMPLE = 16 * 2**20  # of a wheel that is larger
_RESERVE = 8 * 2**20  # for what is read ahead, and for the lists of members that follow a large wheel
_LOCAL_BUDGET = 400 * 2**20


class BinaryReader:
    """A method returns None for a wheel that could not be read. The installer is the one to report a bad file."""

    def __init__(
        self,
        download: Callable[[str, str], "Response"],
        cache: Cache,
        *,
        offline: bool,
        on_reading: Callable[[str], None],
        budget: int = PLAN_BUDGET,
    ) -> None:
        """`download` takes a URL and a range. `on_reading` is given a wheel's name before megabytes are fetched."""
        self._download, self._cache, self._offline, self._on_reading = download, cache, offline, on_reading
        self._bytes_left, self._lock = budget, threading.Lock()
        self._wheel_reader = ComputeOnce(self._open_wheel_reader)
        self.list = ComputeOnce(self._list)
        self.read = ComputeOnce(self._read)

    def is_listed(self, link: Link) -> bool:
        path = self._cache.path("binaries", (_identity(link), ()))
        return path is not None and path.exists()

    def _list(self, link: Link) -> Binaries | None:
        """What the names of its members tell."""
        cached = self._cached(link, ())
        if cached is not None:
            return cached
        from .._inspect.wheel_binaries import list_wheel

        return self._open(link, (), list_wheel)

    def _read(self, link: Link, paths: tuple[str, ...]) -> Binaries | None:
        """What these members say of themselves."""
        cached = self._cached(link, paths)
        if cached is not None:
            return cached
        from .._inspect.wheel_binaries import read_wheel

        if link.is_local:
            return self._open(link, paths, partial(read_wheel, paths=paths, limit=_LOCAL_BUDGET))
        size = sum(file.size for file in self.list(link) or () if file.path in paths)
        limit = min(WHEEL_BUDGET, self._bytes_left - _RESERVE)
        if self._offline or limit < min(size, _LEAST_SAMPLE):
            return None  # so short a sample would tell little, and yet be kept
        self._on_reading(link.filename)
        return self._open(link, paths, partial(read_wheel, paths=paths, limit=limit))

    def _cached(self, link: Link, paths: tuple[str, ...]) -> Binaries | None:
        # What a hash names never changes. A remote file without one may, so its entry is used only offline.
        if not (link.sha256 or link.is_local or self._offline):
            return None
        data = self._cache.get("binaries", (_identity(link), paths))
        return None if data is None else binaries_from_json(data)

    def _open(self, link: Link, paths: tuple[str, ...], read: Callable[[Any], Binaries]) -> Binaries | None:
        from .._inspect.archives import ARCHIVE_ERRORS

        try:
            if path := local_path(link.url):
                with path.open("rb") as file:
                    found = read(file)
            elif link.url:
                found = self._wheel_reader().read(link.url, read)
            else:
                return None
        except (IndexFailure, OSError, *ARCHIVE_ERRORS):
            return None
        self._cache.put("binaries", (_identity(link), paths), binaries_to_json(found))
        return found

    def _open_wheel_reader(self) -> "WheelReader":
        from .ranges import WheelReader  # a warm plan opens no archive

        return WheelReader(self._download_within_budget)

    def _download_within_budget(self, url: str, byte_range: str) -> "Response":
        if self._bytes_left <= 0:
            raise TooLarge(url, PLAN_BUDGET)
        response = self._download(url, byte_range)
        with self._lock:
            self._bytes_left -= len(response.body)
        return response


def _identity(link: Link) -> Hashable:
    path = local_path(link.url)
    return link.filename, str(stamp(path)) if path else link.sha256 or link.url
