"""Tell from a project's record, with no index, whether its branches are up to date."""

import re
from collections.abc import Mapping
from typing import Any

from packaging.utils import canonicalize_name

from ..._formats.branches import ProjectRecord
from ..._formats.migration import former_project_digest
from ..._formats.poetry import tables_of
from ..._formats.pyproject import Project
from ..._formats.record import digest
from ..._formats.toml_editor import value_at
from ..._machine.records import is_same_hardware
from ..._system.settings import Settings
from ..teams.machines import declare_entry
from .project_entries import SHARED_ARRAYS, is_our_item


def is_up_to_date(project: Project, settings: Settings) -> bool:
    record = project.record
    if record is None or has_edited_entries(project):
        return False
    facts = request_facts(project)
    if not record.is_current(settings, digest(*facts), former_project_digest(facts, record)):
        return False
    targets = {entry.name: declare_entry(entry, project.folder, "3.12").target for entry in project.machines}
    sources = (source for key in record.keys if ".sources." in key for source in entry_at(project.document, key))
    has_stand_ins = all((project.folder / source["path"]).is_dir() for source in sources if "path" in source)
    return has_stand_ins and all(is_same_hardware(branch.target, targets[branch.name]) for branch in record.branches)


def has_edited_entries(project: Project) -> bool:
    record = project.record
    return record is not None and digest_of_entries(project.document, record) != record.written


def rests_on_other_files(project: Project) -> bool:
    """Whether some requirements are dynamic, or those of a local project. No digest covers these."""
    ours = project.record.keys if project.record else ()
    for member in (project, *project.members):
        with_path = {
            canonicalize_name(name)
            for name, sources in member.table("tool", "uv", "sources").items()
            if f"tool.uv.sources.{name}" not in ours and any("path" in source for source in tables_of(sources))
        }
        for file in member.own_requirements(member.extras, member.groups):
            for line in file.requirements:
                is_local = line.location and (line.location.startswith("file:") or "://" not in line.location)
                if is_local or line.name in with_path:
                    return True
    return False


def request_facts(project: Project) -> list[object]:
    """What the branches are planned from: the requirements of the whole workspace, its Pythons and its machines."""
    lines = _lines_by_part(project)
    for member in project.members:
        lines |= {f"{member.name}: {part}": texts for part, texts in _lines_by_part(member).items()}
    return [lines, list(map(str, project.python_ranges)), [entry.name for entry in project.machines]]


def _lines_by_part(project: Project) -> dict[str, list[str]]:
    lines = {
        f"{kind} {name}": sorted(_portable(line.text, project) for file in files for line in file.requirements)
        for kind, name, files in (
            ("", "", project.own_requirements()),
            *(("extra", name, project.own_requirements([name])) for name in project.extras),
            *(("group", name, project.own_requirements((), [name])[1:]) for name in project.groups),
        )
    }
    return {key: value for key, value in lines.items() if value}


def _portable(line: str, project: Project) -> str:
    """The line in a form that is the same wherever the project is checked out."""
    return line.partition("@")[0] if "file:" in line else line.replace(str(project.folder), ".")


def entry_at(document: Mapping[str, object], key: str) -> list[Any]:
    return value_at(document, tuple(key.split("."))) or []


def digest_of_entries(document: Mapping[str, object], record: ProjectRecord) -> str:
    """A digest of the entries that smartinstall added, whatever a formatter does to their order, spaces and quotes."""
    arrays = (value_at(document, path) for path in SHARED_ARRAYS)
    items = [item for array in arrays if isinstance(array, list) for item in array if is_our_item(item, record)]
    return digest([_unformatted(entry_at(document, key)) for key in sorted(record.keys)], _unformatted(items))


def _unformatted(value: object) -> str:
    if isinstance(value, dict | list | tuple):
        return str(sorted(map(_unformatted, value.items() if isinstance(value, dict) else value)))
    return re.sub(r"""[ '"]""", "", str(value))
