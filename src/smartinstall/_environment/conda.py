"""What conda has recorded in an environment, and what programs need to run there."""

import json
import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from .._model.variant import Variant

PINNED = "conda-meta/pinned"  # the specs that bind every solve for the environment, one a line
OUR_PINNED = "smartinstall-pin/conda.txt"  # the lines that --pin added to that file
_PROGRAM_FOLDERS = ("", "Library/bin", "Scripts") if os.name == "nt" else ("bin",)


class PackageRecord(NamedTuple):
    """One build of a conda package."""

    name: str
    version: str
    build: str
    url: str | None = None
    sha256: str | None = None

    def is_same_as(self, other: "PackageRecord | None") -> bool:
        return other is not None and (self.name, self.version, self.build) == (other.name, other.version, other.build)


def installed_records(prefix: Path | None) -> dict[str, PackageRecord]:
    """The installed packages, read from the names of their records alone, as the contents run to megabytes."""
    files = (prefix / "conda-meta").glob("*-*-*.json") if prefix else ()
    records = (PackageRecord(*file.stem.rsplit("-", 2)) for file in files)
    return {record.name: record for record in records}


def pinned_lines(prefix: Path) -> tuple[list[str], list[str]]:
    """The specs in the environment's file of pins: first those that --pin added, and then the user's own."""

    def specs_in(path: Path) -> list[str]:
        lines = path.read_text(encoding="utf-8", errors="replace").splitlines() if path.is_file() else []
        return [line for line in map(str.strip, lines) if line and not line.startswith("#")]

    specs, added = specs_in(prefix / PINNED), specs_in(prefix / OUR_PINNED)
    return [spec for spec in specs if spec in added], [spec for spec in specs if spec not in added]


class ModuleOwner(NamedTuple):
    """The conda package that installed a top-level module."""

    name: str
    version: str
    entries: frozenset[str]  # the package's files and folders directly in site-packages


class ModuleRecords:
    """What conda's records say of Python modules. A record stays after pip has written over its files."""

    def __init__(self, prefix: Path) -> None:
        self._folder = prefix / "conda-meta"
        self.owner = cache(self._owner)

    def variant(self, module: str) -> Variant | None:
        """Only the build string shows the variant, as conda's CUDA and CPU builds have the same name and metadata."""
        build_strings = (path.stem.rpartition("-")[2] for path in self._named_like(module))
        variants = filter(None, map(Variant.mentioned_in, build_strings))
        return max(variants, key=lambda variant: (bool(variant.vendor), variant.version), default=None)

    def _owner(self, module: str) -> ModuleOwner | None:
        for path in self._named_like(module):
            with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
                record = json.loads(path.read_bytes())
                files = [file.replace("\\", "/").partition("site-packages/")[2] for file in record["files"]]
                if f"{module}/__init__.py" in files:
                    entries = frozenset(file.partition("/")[0] for file in files)
                    return ModuleOwner(record["name"], record["version"], entries)
        return None

    def _named_like(self, module: str) -> list[Path]:
        """The records whose names contain the module's, as pytorch contains torch. Reading all would take too long."""
        paths = sorted(self._folder.glob("*.json"))
        return [path for path in paths if module.replace("_", "-") in path.name.replace("_", "-")]


def activation_variables(prefix: Path) -> dict[str, str]:
    """The variables through which conda's builds find their compilers and, on Windows, their libraries."""
    folders = [str(prefix / folder) for folder in _PROGRAM_FOLDERS]
    return {"PATH": os.pathsep.join([*folders, *os.get_exec_path()]), "CONDA_PREFIX": str(prefix)}
