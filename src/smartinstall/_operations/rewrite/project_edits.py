"""Put our entries into a pyproject.toml, and take them out again."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ..._formats.branches import Branch, ProjectRecord
from ..._formats.pyproject import MachineEntry, Project
from ..._formats.toml_editor import KeyPath, TomlEditor, value_at
from ..._model.errors import SmartinstallError, UsageError
from ..teams.machines import (
    distinct,
)
from .project_branches import PlannedBranch
from .project_digests import our_groups
from .project_entries import (
    DEFAULT_GROUPS,
    NEUTRAL_VALUES,
    SHARED_ARRAYS,
    STAND_INS,
    Entries,
    is_our_item,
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
    missing = [path for path in dict.fromkeys(added.needs) if value_at(document, path) is None]
    if DEFAULT_GROUPS in missing and "dev" not in project.groups:  # so that a later `uv add --dev` works as ever
        missing.insert(0, ("dependency-groups", "dev"))
    for path in missing:
        editor.set(path, NEUTRAL_VALUES[path])
    for path, value in added.keys.items():
        editor.set(path, value)
    for path, item in added.items:
        editor.add_item(path, item)
    return [*created, *missing]


def take_out(editor: TomlEditor, project: Project, record: ProjectRecord, *, keep_machines: bool) -> None:
    editor.remove(_RECORD)
    for key in record.keys:
        editor.remove(tuple(key.split(".")))
    for path in SHARED_ARRAYS:
        editor.remove_items(path, lambda item: is_our_item(item, our_groups(record.keys)))
    left = Project(project.path, editor.to_bytes()).document
    for key in record.created:
        path = tuple(key.split("."))
        if (path == MACHINES and not keep_machines) or (
            path in NEUTRAL_VALUES and value_at(left, path) == NEUTRAL_VALUES[path]
        ):
            editor.remove(path)


def check_result(result: Project, plain: Project) -> None:
    """Undoing must give back what the user wrote. TOML has more ways to write a table than were ever tried."""
    assert result.record is not None
    with suppress(UsageError):
        editor = TomlEditor(result.data)
        take_out(editor, result, result.record, keep_machines=True)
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
