"""What conda believes that it installed, which stays on record after pip has written over it."""

import json
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple


class Record(NamedTuple):
    name: str
    version: str
    entries: frozenset[str]  # its files and folders directly in site-packages


class CondaRecords:
    def __init__(self, prefix: Path) -> None:
        self._folder = prefix / "conda-meta"
        self.of = cache(self._of)

    def _of(self, module: str) -> Record | None:
        """The conda package that owns a top-level module."""
        # Records run to megabytes, so read just those named like it: pytorch, py-xgboost, tensorflow-base.
        for path in sorted(self._folder.glob("*.json")):
            if module.replace("_", "-") not in path.name.replace("_", "-"):
                continue
            with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
                record = json.loads(path.read_bytes())
                files = [file.replace("\\", "/").partition("site-packages/")[2] for file in record["files"]]
                if f"{module}/__init__.py" in files:
                    entries = frozenset(file.partition("/")[0] for file in files)
                    return Record(record["name"], record["version"], entries)
        return None
