"""What conda has recorded in an environment, and what programs need to run there."""

import os
from pathlib import Path
from typing import NamedTuple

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
    """From the names of the files alone, as their contents run to megabytes."""
    files = (prefix / "conda-meta").glob("*-*-*.json") if prefix else ()
    records = (PackageRecord(*file.stem.rsplit("-", 2)) for file in files)
    return {record.name: record for record in records}


def activation_variables(prefix: Path) -> dict[str, str]:
    """conda's builds find their compilers and, on Windows, their libraries through these two."""
    folders = [str(prefix / folder) for folder in _PROGRAM_FOLDERS]
    return {"PATH": os.pathsep.join([*folders, *os.get_exec_path()]), "CONDA_PREFIX": str(prefix)}
