"""What would make a request work that cannot work as it is."""

from collections.abc import Sequence
from typing import Any, NamedTuple


class Change(NamedTuple):
    """A change to one of the user's requirements."""

    origin: str  # FILE:LINE, or nothing for the command line
    old: str
    new: str | None  # None: the line is left out
    reason: str

    @property
    def file(self) -> str:
        file, _, line = self.origin.rpartition(":")
        return file if line.isdecimal() else self.origin

    @property
    def line(self) -> int | None:
        line = self.origin.rpartition(":")[2]
        return int(line) if line.isdecimal() else None

    def to_dict(self) -> dict[str, Any]:
        return {"file": self.file or None, "line": self.line, "old": self.old, "new": self.new, "reason": self.reason}


class WayOut(NamedTuple):
    """Changes that were seen to resolve together."""

    changes: tuple[Change, ...] = ()
    python: str = ""  # set if it takes a new environment, with this Python
    driver: str = ""  # set if it takes a newer NVIDIA driver
    on_cpu: tuple[str, ...] = ()  # the frameworks that have to give up the GPU
    commands: tuple[str, ...] = ()  # the commands that make these changes
    unchecked: tuple[str, ...] = ()  # the packages that could not be read, and so had no say
    is_same_python: bool = False  # the new environment is needed only because of what the present one holds

    def to_dict(self) -> dict[str, Any]:
        return {
            "changes": [change.to_dict() for change in self.changes],
            "python": self.python or None,
            "driver": self.driver or None,
            "on_cpu": list(self.on_cpu),
            "commands": list(self.commands),
            "unchecked": list(self.unchecked),
        }


def as_table(changes: Sequence[Change]) -> list[str]:
    """A row for each change: where, the line, what becomes of it, and why."""
    one_file = len({change.file for change in changes}) == 1
    rows = [
        (
            f"line {change.line}" if one_file and change.line else change.origin,
            change.old,
            f"-> {change.new or 'left out'}",
        )
        for change in changes
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([*(cell.ljust(width) for cell, width in zip(row, widths, strict=True) if width), change.reason])
        for row, change in zip(rows, changes, strict=True)
    ]
