"""What conda believes that it installed, which stays on record after pip has written over it."""

import json
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from .._model.variant import Variant


class Record(NamedTuple):
    name: str
    version: str
    entries: frozenset[str]  # its files and folders directly in site-packages


class CondaRecords:
    def __init__(self, prefix: Path) -> None:
        self._folder = prefix / "conda-meta"
        self.of = cache(self._of)

    def _named_like(self, module: str) -> list[Path]:
        """Such as pytorch, py-xgboost and jaxlib. The records run to megabytes, so not all are read."""
        paths = sorted(self._folder.glob("*.json"))
        return [path for path in paths if module.replace("_", "-") in path.name.replace("_", "-")]

    def variant(self, module: str) -> Variant | None:
        """As its build strings tell: conda gives a CUDA build the same name and metadata as a CPU one."""
        told = (Variant.mentioned_in(path.stem.rpartition("-")[2]) for path in self._named_like(module))
        return max(filter(None, told), key=lambda found: (bool(found.vendor), found.version), default=None)

    def _of(self, module: str) -> Record | None:
        """The conda package that owns a top-level module."""
        for path in self._named_like(module):
            with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
                record = json.loads(path.read_bytes())
                files = [file.replace("\\", "/").partition("site-packages/")[2] for file in record["files"]]
                if f"{module}/__init__.py" in files:
                    entries = frozenset(file.partition("/")[0] for file in files)
                    return Record(record["name"], record["version"], entries)
        return None
