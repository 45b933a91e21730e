"""Put our entries into a pyproject.toml, and take them out again."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ..._formats.branches import Branch, ProjectRecord
from ..._formats.pyproject import MachineEntry, Project
from ..._formats.toml_editor import KeyPath, TomlEditor, value_at
from ..._model.errors import SmartinstallError, UsageError
from ..teams.machines import distinct
from .project_branches import PlannedBranch
from .project_entries import (
    DEFAULT_GROUPS,
    DEV_GROUP,
    INDEXES,
    NEUTRAL_VALUES,
    SHARED_ARRAYS,
    STAND_INS,
    Entries,
    Ownership,
)

MACHINES: KeyPath = ("tool", "smartinstall", "machines")
_RECORD: KeyPath = ("tool", "smartinstall", "rewrite")


def put_record(editor: TomlEditor, table: Mapping[str, object], branches: Sequence[PlannedBranch]) -> None:
    for key, value in table.items():
        if value:
            editor.set((*_RECORD, key), value)
    for branch in branches:
        for span in branch.spans:
            saved = Branch(
                name=branch.machine.name, target=branch.machine.target, pythons=span.pythons, builds=span.builds
            )
            editor.add_item((*_RECORD, "branches"), saved.to_table())


def put_in(editor: TomlEditor, project: Project, added: Entries, machines: Sequence[MachineEntry]) -> list[KeyPath]:
    """Returns the entries that had to be created, and are not wholly ours."""
    document = project.document
    created: list[KeyPath] = []
    if value_at(document, MACHINES) is None:
        created.append(MACHINES)
        editor.set(MACHINES, [each.to_toml() for each in machines])
    else:
        for each in machines[len(distinct(project.machines)) :]:
            editor.add_item(MACHINES, each.to_toml(), at_end=True)
    missing = [path for path in dict.fromkeys(path for path, _ in added.items) if value_at(document, path) is None]
    if DEFAULT_GROUPS in missing and "dev" not in project.own_groups:  # so that a later `uv add --dev` works as ever
        missing.insert(0, DEV_GROUP)
    for path in missing:
        if path not in INDEXES:  # whose items get headers where they can
            editor.set(path, NEUTRAL_VALUES[path])
    for path, value in added.keys.items():
        editor.set(path, value)
    for path, item in added.items:
        editor.add_item(path, item)
    return [*created, *missing]


def take_out(editor: TomlEditor, project: Project, record: ProjectRecord) -> None:
    """All but the list of machines."""
    editor.remove(_RECORD)
    for key in record.keys:
        editor.remove(tuple(key.split(".")))
    for path in SHARED_ARRAYS:
        editor.remove_items(path, Ownership(record.keys, record.held).has_item)
    for path, neutral in NEUTRAL_VALUES.items():
        left = Project(project.path, editor.to_bytes()).document
        # uv fails on a default group that does not exist.
        is_needed = path == DEV_GROUP and "dev" in (value_at(left, DEFAULT_GROUPS) or ())
        is_untouched = value_at(left, path) == neutral and not editor.has_comment(path)
        if ".".join(path) in record.created and is_untouched and not is_needed:
            editor.remove(path)


def take_out_machines(editor: TomlEditor, record: ProjectRecord | None) -> None:
    """If we listed them. The list outlasts the record where a rewrite found that no branch was needed any more."""
    if editor.has_added(MACHINES[:-1]) or (record and ".".join(MACHINES) in record.created):
        editor.remove(MACHINES)


def check_result(result: Project, plain: Project) -> None:
    """Undoing must give back what the user wrote. TOML has more ways to write a table than were ever tried."""
    assert result.record is not None
    with suppress(UsageError):
        editor = TomlEditor(result.data)
        take_out(editor, result, result.record)
        if _without_settings(Project(plain.path, editor.to_bytes())) == _without_settings(plain):
            return
    raise SmartinstallError(f"{plain.path} could not be edited safely; write its [tool] tables with plain headers")


def _without_settings(project: Project) -> object:
    def pruned(value: object) -> object:
        if not isinstance(value, dict):
            return value
        return {key: kept for key, each in value.items() if key != "smartinstall" and (kept := pruned(each)) != {}}

    return pruned(project.document)


def stand_ins_in(folder: Path) -> Iterator[Path]:
    paths = (folder / STAND_INS).glob("*/pyproject.toml")
    return (path for path in paths if path.read_bytes().startswith(b"# smartinstall stand-in"))
