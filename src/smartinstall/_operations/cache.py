"""smartinstall cache: what is kept between runs."""

import shutil
from pathlib import Path
from typing import NamedTuple

from .._index import wheel_store
from .._model.errors import SmartinstallError
from .._system.cache import Cache
from .._system.disk import size_of
from .._system.settings import Settings


class CacheUse(NamedTuple):
    folder: Path
    wheels: int  # bytes, as are the others
    limit: int  # for the wheels
    others: int  # pages, metadata and the results of tests


def cache_use(settings: Settings) -> CacheUse:
    folder = settings.cache_folder()
    others = Cache(folder).folder
    return CacheUse(
        folder, size_of(folder / wheel_store.FOLDER), settings.cache_limit * 10**9, size_of(others) if others else 0
    )


def clear_cache(settings: Settings) -> None:
    """Only our own folders go, as the user may have named one that holds more."""
    folder = settings.cache_folder()
    if not wheel_store.WheelStore(folder / wheel_store.FOLDER).trim(0):
        raise SmartinstallError("another smartinstall is using the cache; try again when it has finished")
    if (others := Cache(folder).folder) and others.exists():
        shutil.rmtree(others)
