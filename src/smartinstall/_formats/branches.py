"""What was planned for each of a team's machines, as a pyproject.toml and a pylock.toml record it."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from .._catalog.known_builds import SavedBuild
from .._machine.model import Target
from .._machine.records import target_from_record, target_record
from .._model.errors import UsageError
from .record import Record

PROJECT_FORMAT = 2
LOCK_FORMAT = 1
_GROUP_KEY = re.compile(r"(?:dependency-groups|tool\.poetry\.group)\.([^.]+)")


@dataclass(frozen=True, kw_only=True)
class Branch:
    """The builds for one machine. Where they differ between Pythons, a project has several branches of one name."""

    name: str
    target: Target
    pythons: tuple[str, ...]  # oldest first
    builds: tuple[SavedBuild, ...]

    def to_table(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "target": target_record(self.target),
            "python": list(self.pythons),
            "builds": [build.to_table() for build in self.builds],
        }

    @classmethod
    def from_table(cls, table: Mapping[str, Any], origin: str) -> "Branch":
        """The name and the Pythons are checked, as they go into file names and command lines."""
        name, pythons = table["name"], tuple(table["python"])
        has_valid_pythons = pythons and all(re.fullmatch(r"3\.[0-9]+t?", python) for python in pythons)
        if not re.fullmatch(r"[a-z0-9-]+", name) or not has_valid_pythons:
            raise ValueError("not a branch")
        return cls(
            name=name,
            target=target_from_record(table["target"], origin),
            pythons=pythons,
            builds=tuple(map(SavedBuild.from_table, table["builds"])),
        )


@dataclass(frozen=True)
class ProjectRecord(Record):
    """The table [tool.smartinstall.rewrite] in a pyproject.toml."""

    tool: str
    branches: tuple[Branch, ...]
    keys: tuple[str, ...]  # the dotted keys of the entries that smartinstall added
    written: str  # a digest of those entries

    CURE = "Restore it from version control, or delete it and the entries that it lists."

    @classmethod
    def read(cls, table: Any, origin: str) -> "ProjectRecord":
        with _reading(cls, table, origin, PROJECT_FORMAT):
            if not isinstance(table["keys"], list):
                raise TypeError("not a list")
            branches = tuple(Branch.from_table(branch, origin) for branch in table["branches"])
            return cls(table, origin, str(table["tool"]), branches, tuple(map(str, table["keys"])), table["written"])

    @property
    def names(self) -> list[str]:
        """The names of the branches, each given once."""
        return list(dict.fromkeys(branch.name for branch in self.branches))

    @property
    def added_groups(self) -> set[str]:
        return {found[1] for found in map(_GROUP_KEY.match, self.keys) if found}

    def has_created(self, path: tuple[str, ...]) -> bool:
        """Whether smartinstall created this array, to which the user may have added since."""
        return ".".join(path) in self.words("created")


@dataclass(frozen=True)
class LockRecord(Record):
    """The table [tool.smartinstall] in a pylock.toml."""

    branch: Branch
    written: str  # a digest of the lock's packages
    working_folder: str  # where `lock` was run, relative to the lock's folder
    followed: str  # a digest of the versions in the project's uv.lock or poetry.lock, if it had one

    CURE = "Restore the file from version control, or delete it and lock again."

    @classmethod
    def read(cls, table: Any, origin: str) -> "LockRecord":
        with _reading(cls, table, origin, LOCK_FORMAT):
            return cls(
                table,
                origin,
                branch=Branch.from_table(table, origin),
                written=str(table["written"]),
                working_folder=str(table.get("working-folder", ".")),
                followed=str(table.get("followed", "")),
            )


@contextmanager
def _reading(kind: type[Record], table: Any, origin: str, newest_format: int) -> Iterator[None]:
    try:
        if table["format"] > newest_format:
            raise UsageError(
                f"{origin}: smartinstall's record has format {table['format']}, which needs a newer release"
            )
        yield
    except (AttributeError, LookupError, TypeError, ValueError):
        raise kind.damaged(origin) from None
