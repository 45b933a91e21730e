"""What was planned for each of a team's machines, as a pyproject.toml and a pylock.toml record it."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from .._catalog.saved_builds import SavedBuild
from .._machine.model import Target
from .._machine.records import target_from_record, target_record
from .._model.errors import UsageError
from .rewrite_header import RewriteHeader

FORMAT = 1
LABEL_GROUP = "smartinstall"  # the dependency group in which the environment's label selects a branch


@dataclass(frozen=True, kw_only=True)
class Branch:
    """The builds for one machine. Where they differ between Pythons, a project has several of one name."""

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
        # The name becomes part of a file's name and of a label.
        pythons = " ".join(_words(table["python"]))
        if not re.fullmatch(r"[a-z0-9-]+", table["name"]) or not re.fullmatch(r"(?:3\.[0-9]+t? ?)+", pythons):
            raise ValueError("not a branch")
        return cls(
            name=str(table["name"]),
            target=target_from_record(table["target"], origin),
            pythons=_words(table["python"]),
            builds=tuple(map(SavedBuild.from_table, table["builds"])),
        )


@dataclass(frozen=True, kw_only=True)
class ProjectRecord:
    """[tool.smartinstall.rewrite]"""

    tool: str
    branches: tuple[Branch, ...]
    extras: tuple[str, ...]  # those that --extra named
    groups: tuple[str, ...]
    keys: tuple[str, ...]  # dotted, of the entries that are wholly ours
    created: tuple[str, ...]  # of the entries that we had to make, and that the user may add to
    held: tuple[str, ...]  # the companions that nothing requires yet, for which there are constraints of ours
    asked: str  # a digest of what the branches were planned from
    written: str  # a digest of our entries
    settings: RewriteHeader  # for --on-cpu and the like, which are recorded as in a requirements file

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(branch.name for branch in self.branches))


@dataclass(frozen=True, kw_only=True)
class LockRecord:
    """[tool.smartinstall] in a pylock.toml"""

    branch: Branch
    asked: str
    written: str  # a digest of its packages
    working_folder: str  # of the command, as seen from the lock
    followed: str  # a digest of the versions in the project's own lock, if it had one
    settings: RewriteHeader


def read_project_record(table: Any, origin: str) -> ProjectRecord:
    with _reading(table, origin, "Restore it from version control, or delete it and the entries that it lists."):
        return ProjectRecord(
            tool=str(table["tool"]),
            branches=tuple(Branch.from_table(each, origin) for each in table["branches"]),
            extras=_words(table.get("extras", [])),
            groups=_words(table.get("groups", [])),
            keys=_words(table["keys"]),
            created=_words(table.get("created", [])),
            held=_words(table.get("held", [])),
            asked=str(table["asked"]),
            written=str(table["written"]),
            settings=RewriteHeader(dict(table), (), origin),
        )


def read_lock_record(table: Any, origin: str) -> LockRecord:
    with _reading(table, origin, "Restore the file from version control, or delete it and lock again."):
        return LockRecord(
            branch=Branch.from_table(table, origin),
            working_folder=str(table.get("working-folder", ".")),
            followed=str(table.get("followed", "")),
            asked=str(table["asked"]),
            written=str(table["written"]),
            settings=RewriteHeader(dict(table), (), origin),
        )


@contextmanager
def _reading(table: Any, origin: str, cure: str) -> Iterator[None]:
    try:
        if table["format"] > FORMAT:
            raise UsageError(
                f"{origin}: smartinstall's record has format {table['format']}, which needs a newer release"
            )
        yield
    except (AttributeError, LookupError, TypeError, ValueError):
        raise UsageError(f"{origin}: smartinstall's record is damaged", [cure]) from None


def _words(value: Any) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(isinstance(word, str) for word in value):
        raise TypeError("not a list of strings")
    return tuple(value)
