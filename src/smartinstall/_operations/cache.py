"""What is kept between runs: show it, hold it to its limit, or remove it."""

import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .._index import toolkit_store, wheel_store
from .._index.toolkit_store import ToolkitStore
from .._index.wheel_store import WheelStore
from .._model.errors import SmartinstallError
from .._system.cache import COMMANDS, Cache
from .._system.disk import size_of
from .._system.settings import Settings

_DAY = 24 * 3600
_KEPT_SECONDS = 30 * _DAY  # a page is stale after minutes, but --offline and revalidation still have use for it
_TRIMMED = "trimmed"  # the kind of the entry whose file's time says when the cache was last trimmed


class CacheUse(NamedTuple):
    folder: Path
    wheels: int  # all four numbers are bytes
    toolkits: int
    others: int  # pages, metadata and the results of tests
    limit: int  # for all together


def cache_use(settings: Settings) -> CacheUse:
    cache, store, toolkits = _open(settings)
    others = sum(map(size_of, cache.files()))
    return CacheUse(settings.cache_folder(), store.size(), toolkits.size(), others, settings.cache_limit * 10**9)


def clear_cache(settings: Settings) -> None:
    """Remove only our own files, as the user may have named a folder that holds more."""
    cache, store, toolkits = _open(settings)
    if not (store.trim(0) and toolkits.trim(0)):
        raise SmartinstallError("another smartinstall is using the cache; try again when it has finished")
    for path in list(filter(cache.is_ours, cache.files())):
        path.unlink(missing_ok=True)
        with suppress(OSError):  # the folder stays if it holds more
            path.parent.rmdir()


def trim_cache(settings: Settings) -> None:
    """Hold the cache to its limit: once a day, after a wheel or toolkit came, and whenever the limit is new or 0."""
    if settings.offline:
        return  # nothing could be fetched again
    (cache, store, toolkits), limit = _open(settings), settings.cache_limit * 10**9
    last_trim = _modified(cache.path(_TRIMMED, limit))
    if 0 <= time.time() - last_trim < _DAY and max(map(_modified, (store.folder, toolkits.folder))) <= last_trim:
        return
    with suppress(OSError):
        kept = _trim_small_files(cache, limit)
        is_trimmed = toolkits.trim(max(limit - kept, 0))
        if store.trim(max(limit - kept - toolkits.size(), 0)) and is_trimmed and kept and limit:
            cache.put(_TRIMMED, limit, True)


def _trim_small_files(cache: Cache, limit: int) -> int:
    """Trim pages and metadata, which get room before wheels as they save more time. Returns the bytes that stay."""
    found = []
    for path in cache.files():
        with suppress(OSError):
            status = path.stat()
            found.append((time.time() - status.st_mtime, status.st_size, path))
    kept = 0
    for age, size, path in sorted(found):
        is_promised = path.parent.name == COMMANDS and age < _DAY  # a command that was just printed must work
        if is_promised or (age < _KEPT_SECONDS and kept + size <= limit):
            kept += size
        elif cache.is_ours(path):
            with suppress(OSError):
                path.unlink()
    return kept


def _open(settings: Settings) -> tuple[Cache, WheelStore, ToolkitStore]:
    folder = settings.cache_folder()
    return Cache(folder), WheelStore(folder / wheel_store.FOLDER), ToolkitStore(folder / toolkit_store.FOLDER)


def _modified(path: Path | None) -> float:
    """When a file was last modified, or 0 if it is missing."""
    try:
        return path.stat().st_mtime if path else 0
    except OSError:
        return 0
