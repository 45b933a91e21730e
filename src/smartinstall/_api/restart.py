"""Notice that an install has replaced code which this very process has imported."""

import sys
from collections.abc import Mapping
from pathlib import Path

from .._environment.distributions import Distribution, find_distributions
from .._model.text import listed
from .._system.cache import stamp


class ImportedPackages:
    """Made before the install."""

    def __init__(self) -> None:
        self._modules = {name.partition(".")[0] for name in list(sys.modules)}
        self._before = {name: _identity(each) for name, each in _visible().items()}

    def restart_warnings(self) -> list[str]:
        changed = (each for name, each in _visible().items() if self._before.get(name) != _identity(each))
        names = [each.name for each in changed if self._was_imported(each)]
        if not names:
            return []
        return [f"This process had imported {listed(names)}, and keeps the old code until it is restarted"]

    def _was_imported(self, distribution: Distribution) -> bool:
        """A namespace such as `google` does not count, as it has no code of its own."""
        paths = (row[0].removesuffix(".py").removesuffix("/__init__") for row in distribution.read_record() if row)
        return any(path in self._modules for path in paths)


def _visible() -> Mapping[str, Distribution]:
    return find_distributions(Path(folder) for folder in sys.path if folder)


def _identity(distribution: Distribution) -> object:
    return distribution.info, stamp(distribution.info / "RECORD")
