"""Put smartinstall's entries into a pyproject.toml, and take them out again."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ..._formats.branches import Branch, ProjectRecord
from ..._formats.migration import FORMER_ARRAYS, is_former_item
from ..._formats.pyproject import MachineEntry, Project, is_our_index
from ..._formats.toml_editor import KeyPath, TomlEditor, value_at
from ..._model.errors import SmartinstallError, UsageError
from ..teams.machines import distinct
from .project_branches import PlannedBranch
from .project_entries import CONFLICTS, CONSTRAINTS, INDEXES, STAND_INS, Entries

MACHINES: KeyPath = ("tool", "smartinstall", "machines")
RECORD: KeyPath = ("tool", "smartinstall", "rewrite")
# The arrays that may hold both our items and the user's, each with the value that means the same as its absence.
SHARED_ARRAYS: Mapping[KeyPath, object] = {CONFLICTS: [], CONSTRAINTS: [], INDEXES: [], **FORMER_ARRAYS}
_SPLITTING_CONSTRAINT = re.compile(r"([\w-]+) *>= *0 *; *sys_platform.*platform_machine.*")


def is_our_item(item: object, record: ProjectRecord) -> bool:
    """Whether smartinstall added this item to one of the shared arrays."""
    if isinstance(item, list):
        groups = [member.get("group") if isinstance(member, dict) else None for member in item]
        return bool(groups) and all(f"dependency-groups.{group}" in record.keys for group in groups)
    if not isinstance(item, str):
        return is_our_index(item)
    if found := _SPLITTING_CONSTRAINT.fullmatch(item):
        return f"tool.uv.sources.{found[1]}" in record.keys
    return is_former_item(item, record)


def put_record(editor: TomlEditor, table: Mapping[str, object], branches: Sequence[PlannedBranch]) -> None:
    for key, value in table.items():
        if value:
            editor.set((*RECORD, key), value)
    for branch in branches:
        for span in branch.spans:
            saved = Branch(
                name=branch.machine.name, target=branch.machine.target, pythons=span.pythons, builds=span.builds
            )
            editor.add_item((*RECORD, "branches"), saved.to_table())


def put_machines(editor: TomlEditor, project: Project, machines: Sequence[MachineEntry]) -> None:
    """`machines` begins with those that the project lists already."""
    if value_at(project.document, MACHINES) is None:
        editor.set(MACHINES, [machine.to_toml() for machine in machines])
        return
    for machine in machines[len(distinct(project.machines)) :]:
        editor.add_item(MACHINES, machine.to_toml(), at_end=True)


def put_in(editor: TomlEditor, project: Project, added: Entries) -> None:
    for path in dict.fromkeys(path for path, _ in added.items):
        if path != INDEXES and value_at(project.document, path) is None:  # an index gets a header of its own
            editor.set(path, [])
    for path, value in added.keys.items():
        editor.set(path, value)
    for path, item in added.items:
        editor.add_item(path, item)


def take_out(editor: TomlEditor, project: Project, record: ProjectRecord) -> None:
    """Remove the record and the branches. The list of machines stays."""
    editor.remove(RECORD)
    for key in record.keys:
        editor.remove(tuple(key.split(".")))
    for path in SHARED_ARRAYS:
        editor.remove_items(path, lambda item: is_our_item(item, record))
    for path, neutral in SHARED_ARRAYS.items():
        if not record.has_created(path):
            continue
        left = Project(project.path, editor.to_bytes())
        # uv fails on a default group that does not exist.
        is_needed = path[0] == "dependency-groups" and path[1] in left.table("tool", "uv").get("default-groups", ())
        if value_at(left.document, path) == neutral and not editor.has_comment(path) and not is_needed:
            editor.remove(path)


def take_out_machines(editor: TomlEditor, record: ProjectRecord | None) -> None:
    """Remove the list of machines, unless the user wrote it. A project may have the list and no record."""
    if editor.has_added(MACHINES[:-1]) or (record and record.has_created(MACHINES)):
        editor.remove(MACHINES)


def check_result(result: Project, plain: Project) -> None:
    """Refuse a result from which --undo would not give `plain` back, as TOML has many ways to write a table."""
    assert result.record is not None
    with suppress(UsageError):
        editor = TomlEditor(result.data)
        take_out(editor, result, result.record)
        if _without_settings(Project(plain.path, editor.to_bytes()).document) == _without_settings(plain.document):
            return
    raise SmartinstallError(f"{plain.path} could not be edited safely; write its [tool] tables with plain headers")


def _without_settings(value: object) -> object:
    """A document without [tool.smartinstall], and without empty tables."""
    if not isinstance(value, dict):
        return value
    pruned = {key: _without_settings(inner) for key, inner in value.items() if key != "smartinstall"}
    return {key: inner for key, inner in pruned.items() if inner != {}}


def stand_ins_in(folder: Path) -> Iterator[Path]:
    paths = (folder / STAND_INS).glob("*/pyproject.toml")
    return (path for path in paths if path.read_bytes().startswith(b"# smartinstall stand-in"))
