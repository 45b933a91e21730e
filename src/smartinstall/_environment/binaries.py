"""The compiled files of installed distributions. What was read holds until the distribution is installed again."""

from .._model.binaries import Binaries, binaries_from_json, binaries_to_json
from .._system.cache import Cache, stamp
from .distributions import Distribution


def installed_binaries(distribution: Distribution, cache: Cache) -> Binaries:
    record = distribution.info / "RECORD"
    key = str(record), stamp(record)
    cached = cache.get("installed-binaries", key)
    if cached is not None:
        return binaries_from_json(cached)
    from .._inspect.binaries import inspect_installed  # It is imported late, as the cache usually has the answer.

    found = inspect_installed(distribution.info.parent, (row[0] for row in distribution.read_record()))
    cache.put("installed-binaries", key, binaries_to_json(found))
    return found
