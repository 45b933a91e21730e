"""Notice that an install has replaced code which this very process has imported."""

import sys
from collections.abc import Mapping
from pathlib import Path

from .._environment.distributions import Distribution, find_distributions
from .._model.text import listed
from .._system.cache import stamp

# The imported packages that any install in this process has replaced. An install that fails may replace some too,
# and its retry would then have nothing to report.
_replaced: set[str] = set()


def restart_warnings() -> list[str]:
    if not _replaced:
        return []
    return [f"This process had imported {listed(sorted(_replaced))}, and keeps the old code until it is restarted"]


class ImportedPackages:
    """What this process had imported before an install."""

    def __init__(self) -> None:
        self._modules = {name.partition(".")[0] for name in list(sys.modules)}
        self._before = {name: _identity(distribution) for name, distribution in _visible().items()}

    def note_replacements(self) -> None:
        for name, distribution in _visible().items():
            if self._before.get(name) != _identity(distribution) and self._was_imported(distribution):
                _replaced.add(distribution.name)

    def _was_imported(self, distribution: Distribution) -> bool:
        """A namespace such as `google` does not count, as it has no code of its own."""
        paths = (row[0].removesuffix(".py").removesuffix("/__init__") for row in distribution.read_record() if row)
        return any(path in self._modules for path in paths)


def _visible() -> Mapping[str, Distribution]:
    return find_distributions(Path(folder) for folder in sys.path if folder)


def _identity(distribution: Distribution) -> object:
    return distribution.info, stamp(distribution.info / "RECORD")
