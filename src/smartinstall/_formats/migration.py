"""Recognise what earlier releases stored, so that it can still be read, and taken out.

A project in format 1 could choose its branch by a *label*: a .pth file in the environment that changed the value of
the marker `platform_version`. Such a project has a dependency group `smartinstall` whose lines test that marker.
`--pin` used to add a shell function named `uv` to the environment's activation script.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from .._environment.interpreter import Environment
from .._system.files import write_atomically
from .branches import ProjectRecord
from .record import Record, digest, settings_record

# The arrays that only format 1 added to or created, each with the value that means the same as its absence.
FORMER_ARRAYS: dict[tuple[str, ...], object] = {
    ("tool", "uv", "default-groups"): ["dev"],
    ("tool", "poetry", "source"): [],
    ("dependency-groups", "dev"): [],
}
_LABEL_GROUP = "smartinstall"
_COMPANION_CONSTRAINT = re.compile(r"([\w-]+) *<=[^;]+; *platform_version *== *.smartinstall:.*")
_UV_FUNCTION = re.compile(rb"^# smartinstall pin, format 1\..*\n(?:.*\n)*?# end of the smartinstall pin\r?\n", re.M)


def is_former_project(record: ProjectRecord) -> bool:
    return bool(record.values["format"] == 1)


def is_labelled(record: ProjectRecord) -> bool:
    return is_former_project(record) and _LABEL_GROUP in record.added_groups


def needs_label(record: ProjectRecord) -> bool:
    """Whether only a label could select a branch, as in a Poetry project or a workspace root with no [project]."""
    return is_labelled(record) and record.added_groups == {_LABEL_GROUP}


def is_former_item(item: str, record: ProjectRecord) -> bool:
    """Whether format 1 put this constraint or default group into an array that may hold the user's own too."""
    if not is_former_project(record):
        return False
    if found := _COMPANION_CONSTRAINT.fullmatch(item):
        return found[1] in record.words("held")
    return item == _LABEL_GROUP


def former_settings(record: Record) -> dict[str, object]:
    """The recorded settings, as they once went into the digests of projects and environment files."""
    return {"on_cpu": [], "require_gpu": False} | settings_record(record.planned_with)


def former_project_digest(facts: Sequence[object], record: ProjectRecord) -> str:
    return digest(*facts, is_labelled(record), former_settings(record))


def former_lock_digest(facts: Sequence[object], record: Record) -> str:
    return digest(*facts, settings_record(record.planned_with))


def label_file(environment: Environment) -> Path:
    return environment.site_folders[0] / "smartinstall-label.pth"


def remove_label(environment: Environment) -> bool:
    """Returns whether the environment had a label."""
    if not label_file(environment).is_file():
        return False
    label_file(environment).unlink()
    return True


def remove_uv_function(prefix: Path) -> bool:
    """Returns whether the activation script had the function."""
    script = prefix / "bin" / "activate"
    text, count = _UV_FUNCTION.subn(b"", script.read_bytes() if script.is_file() else b"")
    if count:
        write_atomically(script, text)
    return count > 0
