"""Tell from a project's record, with no index, whether its branches are up to date."""

import re
from collections.abc import Mapping
from typing import Any

from packaging.utils import canonicalize_name

from ..._backends.base import Context
from ..._formats.poetry import tables_of
from ..._formats.pyproject import Project
from ..._formats.rewrite_header import digest
from ..._formats.toml_editor import value_at
from ..._machine.records import is_same_hardware
from ..teams.machines import declare_entry
from .project_entries import SHARED_ARRAYS, Ownership
from .record import settings_record, with_recorded_settings


def is_up_to_date(context: Context, project: Project) -> bool:
    record = project.record
    if record is None or has_edited_entries(project):
        return False
    if record.asked != digest_of_request(with_recorded_settings(context, record.settings), project, project):
        return False
    targets = {each.name: declare_entry(each, project.folder, "3.12").target for each in project.machines}
    sources = (source for key in record.keys if ".sources." in key for source in entry_at(project.document, key))
    has_stand_ins = all((project.folder / each["path"]).is_dir() for each in sources if "path" in each)
    return has_stand_ins and all(is_same_hardware(each.target, targets[each.name]) for each in record.branches)


def has_edited_entries(project: Project) -> bool:
    record = project.record
    if record is None:
        return False
    return digest_of_entries(project.document, Ownership(record.keys, record.held)) != record.written


def rests_on_other_files(project: Project) -> bool:
    """Whether some requirements are dynamic, or those of a local project. No digest covers these."""
    ours = project.record.keys if project.record else ()
    for each in (project, *project.members):
        with_path = {
            canonicalize_name(name)
            for name, sources in each.table("tool", "uv", "sources").items()
            if f"tool.uv.sources.{name}" not in ours and any("path" in source for source in tables_of(sources))
        }
        for file in each.own_requirements(each.extras, each.groups):
            for line in file.requirements:
                is_local = line.location and (line.location.startswith("file:") or "://" not in line.location)
                if is_local or line.name in with_path:
                    return True
    return False


def digest_of_request(context: Context, listing: Project, project: Project) -> str:
    """A digest of the machines in `listing`, and of all that `project` and its workspace require."""
    lines = _lines_by_part(project)
    for member in project.members:
        lines |= {f"{member.name}: {part}": each for part, each in _lines_by_part(member).items()}
    pythons = list(map(str, project.python_ranges))
    names = [entry.name for entry in listing.machines]
    return digest(lines, pythons, names, listing.uses_label, settings_record(context.settings))


def _lines_by_part(project: Project) -> dict[str, list[str]]:
    lines = {
        f"{kind} {name}": sorted(_portable(line.text, project) for file in files for line in file.requirements)
        for kind, name, files in (
            ("", "", project.own_requirements()),
            *(("extra", name, project.own_requirements([name])) for name in project.extras),
            *(("group", name, project.own_requirements((), [name])[1:]) for name in project.groups),
        )
    }
    return {key: value for key, value in lines.items() if value}  # an empty `dev` may be ours


def _portable(line: str, project: Project) -> str:
    """The same wherever the project is checked out."""
    return line.partition("@")[0] if "file:" in line else line.replace(str(project.folder), ".")


def entry_at(document: Mapping[str, object], key: str) -> list[Any]:
    return value_at(document, tuple(key.split("."))) or []


def digest_of_entries(document: Mapping[str, object], ours: Ownership) -> str:
    """A digest of our entries, whatever a formatter does to their order, spaces and quotes."""
    arrays = (value_at(document, path) for path in SHARED_ARRAYS)
    items = [item for array in arrays if isinstance(array, list) for item in array if ours.has_item(item)]
    return digest([_unformatted(entry_at(document, key)) for key in sorted(ours.keys)], _unformatted(items))


def _unformatted(value: object) -> str:
    if isinstance(value, dict | list | tuple):
        return str(sorted(map(_unformatted, value.items() if isinstance(value, dict) else value)))
    return re.sub(r"""[ '"]""", "", str(value))
