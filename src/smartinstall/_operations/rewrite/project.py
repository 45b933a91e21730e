"""Rewrite a pyproject.toml: add a branch for each machine, or take them all out again."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import Version

from ..._backends.base import Context
from ..._backends.indexes import sharing_indexes
from ..._backends.project_tools import Selection
from ..._formats.branches import FORMAT, Branch, ProjectRecord
from ..._formats.options import Option
from ..._formats.pyproject import MachineEntry, Project
from ..._formats.rewrite_header import digest
from ..._formats.toml_editor import KeyPath, TomlEditor, value_at
from ..._machine.records import is_same_hardware
from ..._model.errors import SmartinstallError, UsageError
from ..._model.releases import parse_version
from ..._model.text import listed
from ..._system.files import read_toml
from ..teams.job import read_project_request, selection_in
from ..teams.keeping import Versions, by_package
from ..teams.machines import (
    TeamMachine,
    declare_entry,
    distinct,
    entry_for,
    given_entries,
    python_named,
    this_machine,
    usual_python,
)
from ..teams.own_variants import own_variants
from .project_branches import BranchPlanner, PlannedBranch
from .project_conflicts import refuse_own_sources, refuse_taken_keys, refuse_unsuitable_project
from .project_entries import (
    DEFAULT_GROUPS,
    NEUTRAL_VALUES,
    SHARED_ARRAYS,
    STAND_INS,
    Entries,
    entries_for,
    is_our_item,
)
from .record import Rewritten, settings_record, with_recorded_settings

_MACHINES: KeyPath = ("tool", "smartinstall", "machines")
_RECORD: KeyPath = ("tool", "smartinstall", "rewrite")


def rewrite_project(context: Context, project: Project, arguments: Sequence[str], folder: Path) -> Rewritten:
    """--machine adds to the machines that the project lists. The result will be saved in `folder`."""
    record = project.record
    if context.settings.relax:
        raise UsageError("--relax would change the project's own dependencies, which rewrite never does")
    if record and _written(project.document, record.keys) != record.written:
        raise UsageError(
            f"{project.path}: the entries that smartinstall added have been edited, and rewriting would lose that",
            [f"They are {listed(record.keys, at_most=6)}. Move your own lines elsewhere, and then use --undo."],
        )
    context, options = read_project_request(context, project, arguments)
    if not all(isinstance(item, Option) for item in options.items):
        raise UsageError("rewrite takes one file; put further requirements into it")
    upgrade = options.options.has("--upgrade")
    if record and not upgrade:
        context = with_recorded_settings(context, record.settings)
    entries = _machine_entries(context, project)
    extras, groups = selection_in(arguments, project)
    if record and not extras and not groups:
        extras, groups = list(record.extras), list(record.groups)
    is_same_request = record and (entries, extras, groups) == (project.machines, [*record.extras], [*record.groups])
    if is_same_request and not upgrade and is_up_to_date(context, project) and _has_python(context, project):
        return Rewritten(project.data)

    editor = TomlEditor(project.data)
    if record:
        _take_out(editor, project, record, keep_machines=True)
    plain = Project(project.path, editor.to_bytes(), own_tool=project.tool)
    named = python_named(context, project.folder)
    machines = [declare_entry(each, project.folder, named or usual_python(context, project)) for each in entries]
    machines = [each.with_python(named) if named else each for each in machines]
    refuse_unsuitable_project(plain, machines, named)
    refuse_own_sources(plain, context)
    selected = [Selection("extra", name) for name in extras]
    selected += [Selection("group", name) for name in dict.fromkeys([*plain.default_groups, *groups])]
    with sharing_indexes(context) as shared:
        planner = BranchPlanner(shared, plain, options, selected, python_is_fixed=bool(named))
        branches = [planner.plan(each, {} if upgrade else _kept_releases(context, project, each)) for each in machines]
    old_files = dict.fromkeys(_stand_ins_in(folder))
    if not any(span.lines for branch in branches for span in branch.spans):
        warning = f"Nothing that {project.path} requires is bound to hardware, so it needs no branches"
        if variants := own_variants(plain, context.catalog):
            warning = f"{project.path} needs no branches: `smartinstall sync` picks {listed(variants, 'or')}"
        return Rewritten(plain.data, (warning,), other_files=old_files)

    added = entries_for(plain, branches)
    refuse_taken_keys(plain, added)
    created = _put_in(editor, plain, added, entries)
    if record and ".".join(_MACHINES) in record.created:
        created.append(_MACHINES)
    table = {
        "format": FORMAT,
        "tool": plain.tool,
        "extras": extras,
        "groups": groups,
        **settings_record(context.settings),
        "keys": (keys := [".".join(path) for path in added.keys]),
        "created": sorted(".".join(path) for path in created),
        "asked": _asked(context, Project(project.path, editor.to_bytes()), plain),
        "written": _written(Project(project.path, editor.to_bytes()).document, keys),
    }
    _put_record(editor, table, branches)
    _check_result(Project(project.path, editor.to_bytes()), plain)
    files = old_files | {folder / path: data for path, data in added.stand_ins.items()}
    warnings = dict.fromkeys(line for branch in branches for line in branch.resolution.warnings)
    plans = tuple((branch.machine.name, branch.resolution) for branch in branches)
    return Rewritten(editor.to_bytes(), tuple(warnings), other_files=files, branches=plans)


def undo_project(project: Project, folder: Path) -> Rewritten:
    record = project.record
    if record is None:
        return Rewritten(project.data)
    editor = TomlEditor(project.data)
    _take_out(editor, project, record, keep_machines=False)
    was_edited = _written(project.document, record.keys) != record.written
    lost = [f"{key} = {value_at(project.document, tuple(key.split('.')))}" for key in record.keys] if was_edited else []
    warnings = ("Some of these entries had been edited. All are gone:", *lost) if lost else ()
    return Rewritten(editor.to_bytes(), warnings, other_files=dict.fromkeys(_stand_ins_in(folder)))


def project_would_change(context: Context, project: Project, arguments: Sequence[str]) -> bool:
    """A rewritten project is judged by its own record, so the answer depends on no computer and no index."""
    if project.record and not arguments and not context.settings.machine:
        return not is_up_to_date(context, project)
    if project.record or project.machines or context.settings.machine:
        return rewrite_project(context, project, arguments, project.folder).data != project.data
    return any(context.catalog.member(line.name) for file in project.requirements() for line in file.requirements)


def is_up_to_date(context: Context, project: Project) -> bool:
    record = project.record
    if record is None or _written(project.document, record.keys) != record.written:
        return False
    if record.asked != _asked(with_recorded_settings(context, record.settings), project, project):
        return False
    targets = {each.name: declare_entry(each, project.folder, "3.12").target for each in project.machines}
    sources = (source for key in record.keys if ".sources." in key for source in _value(project.document, key))
    has_stand_ins = all((project.folder / each["path"]).is_dir() for each in sources if "path" in each)
    return has_stand_ins and all(is_same_hardware(each.target, targets[each.name]) for each in record.branches)


def _has_python(context: Context, project: Project) -> bool:
    """Whether every branch has the one that --python or `.python-version` names."""
    assert project.record is not None
    python = python_named(context, project.folder)
    return not python or {each.name for each in project.record.branches if python in each.pythons} >= {
        *project.record.names
    }


def _machine_entries(context: Context, project: Project) -> list[MachineEntry]:
    """A machine in the configuration is about this computer, so it counts only where the project lists none."""
    is_given = "machine" in context.settings.given or not project.machines
    entries = distinct([*project.machines, *(given_entries(context, project.folder) if is_given else ())])
    return entries or [entry_for(this_machine(context).target, context.catalog)]


def _kept_releases(context: Context, project: Project, machine: TeamMachine) -> Versions:
    """The branch's own earlier builds. A new branch starts from the releases in the project's lock."""
    own = [each for each in project.record.branches if each.name == machine.name] if project.record else []
    if own:
        nearest = next((each for each in own if machine.target.machine.python in each.pythons), own[-1])
        return {build.name: build.version for build in nearest.builds}
    lock = project.folder / f"{project.tool}.lock"
    newest: dict[str, Version] = {}
    with project.reading(lock.name):
        for package in read_toml(lock).get("package", []) if lock.is_file() else ():
            name, version = canonicalize_name(package["name"]), parse_version(package.get("version", ""))
            if version and context.catalog.member(name):
                newest[str(name)] = max(version, newest.get(name, version))
    return by_package(newest, context.catalog)


# The record


def _asked(context: Context, listing: Project, project: Project) -> str:
    """A digest of the machines in `listing`, and of all that `project` requires."""
    lines = {
        f"{kind} {name}": sorted(_portable(line.text, project) for file in files for line in file.requirements)
        for kind, name, files in (
            ("", "", project.requirements()),
            *(("extra", name, project.requirements([name])) for name in project.extras),
            *(("group", name, project.requirements((), [name])[1:]) for name in project.groups),
        )
    }
    lines = {key: value for key, value in lines.items() if value}  # an empty `dev` may be ours
    pythons = list(map(str, project.python_ranges))
    names = [entry.name for entry in listing.machines]
    return digest(lines, pythons, names, listing.uses_label, settings_record(context.settings))


def _portable(line: str, project: Project) -> str:
    """The same wherever the project is checked out."""
    return line.partition("@")[0] if "file:" in line else line.replace(str(project.folder), ".")


def _value(document: Mapping[str, object], key: str) -> list[Any]:
    return value_at(document, tuple(key.split("."))) or []


def _our_groups(keys: Sequence[str]) -> list[str]:
    return [key.partition(".")[2] for key in keys if key.startswith("dependency-groups.")]


def _written(document: Mapping[str, object], keys: Sequence[str]) -> str:
    """A digest of our entries, whatever a formatter does to their order, spaces and quotes."""

    def plain(value: object) -> str:
        parts = (
            sorted(map(plain, value.items() if isinstance(value, dict) else value))
            if isinstance(value, dict | list | tuple)
            else [value]
        )
        return "".join(character for character in str(parts) if character not in " '\"\\")

    arrays = (value_at(document, path) for path in SHARED_ARRAYS)
    items = [
        item for array in arrays if isinstance(array, list) for item in array if is_our_item(item, _our_groups(keys))
    ]
    return digest([plain(_value(document, key)) for key in sorted(keys)], plain(items))


def _put_record(editor: TomlEditor, table: Mapping[str, object], branches: Sequence[PlannedBranch]) -> None:
    for key, value in table.items():
        if value:
            editor.set((*_RECORD, key), value)
    for branch in branches:
        for span in branch.spans:
            saved = Branch(
                name=branch.machine.name, target=branch.machine.target, pythons=span.pythons, builds=span.builds
            )
            editor.add_item((*_RECORD, "branches"), saved.to_table())


# Editing


def _put_in(editor: TomlEditor, project: Project, added: Entries, machines: Sequence[MachineEntry]) -> list[KeyPath]:
    """Returns the entries that had to be created, and are not wholly ours."""
    document = project.document
    created: list[KeyPath] = []
    if value_at(document, _MACHINES) is None:
        created.append(_MACHINES)
        editor.set(_MACHINES, [each.to_toml() for each in machines])
    else:
        for each in machines[len(distinct(project.machines)) :]:
            editor.add_item(_MACHINES, each.to_toml(), at_end=True)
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


def _take_out(editor: TomlEditor, project: Project, record: ProjectRecord, *, keep_machines: bool) -> None:
    editor.remove(_RECORD)
    for key in record.keys:
        editor.remove(tuple(key.split(".")))
    for path in SHARED_ARRAYS:
        editor.remove_items(path, lambda item: is_our_item(item, _our_groups(record.keys)))
    left = Project(project.path, editor.to_bytes()).document
    for key in record.created:
        path = tuple(key.split("."))
        if (path == _MACHINES and not keep_machines) or (
            path in NEUTRAL_VALUES and value_at(left, path) == NEUTRAL_VALUES[path]
        ):
            editor.remove(path)


def _check_result(result: Project, plain: Project) -> None:
    """Undoing must give back what the user wrote. TOML has more ways to write a table than were ever tried."""
    assert result.record is not None
    with suppress(UsageError):
        editor = TomlEditor(result.data)
        _take_out(editor, result, result.record, keep_machines=True)
        if _without_settings(Project(plain.path, editor.to_bytes())) == _without_settings(plain):
            return
    raise SmartinstallError(f"{plain.path} could not be edited safely; write its [tool] tables with plain headers")


def _without_settings(project: Project) -> object:
    def pruned(value: object) -> object:
        if not isinstance(value, dict):
            return value
        return {key: kept for key, each in value.items() if key != "smartinstall" and (kept := pruned(each)) != {}}

    return pruned(project.document)


def _stand_ins_in(folder: Path) -> Iterator[Path]:
    paths = (folder / STAND_INS).glob("*/pyproject.toml")
    return (path for path in paths if path.read_bytes().startswith(b"# smartinstall stand-in"))
