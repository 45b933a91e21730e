"""Rewrite a pyproject.toml: add a branch for each machine, or take them all out again."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..._formats.branches import PROJECT_FORMAT, ProjectRecord
from ..._formats.migration import is_former_project
from ..._formats.options import UV, Option, parse_arguments
from ..._formats.pyproject import POETRY, UV_PROJECT, MachineEntry, Project
from ..._formats.record import digest, settings_record
from ..._formats.toml_editor import TomlEditor, value_at
from ..._formats.tool_locks import locked_versions
from ..._installers.project_tools import Selection
from ..._jobs.context import Context
from ..._jobs.events import Caution
from ..._jobs.indexes import sharing_indexes
from ..._jobs.inputs import by_package
from ..._model.errors import SmartinstallError, UsageError
from ..._model.text import listed
from ..._system.advice import smartinstall_command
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
from ..teams.team_plan import Versions, branch_releases
from ..teams.team_request import read_project_request, selection_in
from .project_branches import ROOMIEST_MACHINE, BranchPlanner
from .project_conflicts import refuse_other_tools, refuse_own_sources, refuse_taken_keys, refuse_unsuitable_project
from .project_digests import digest_of_entries, has_edited_entries, is_up_to_date, request_facts, rests_on_other_files
from .project_entries import (
    MACHINES,
    RECORD,
    check_result,
    entries_for,
    put_in,
    put_machines,
    put_record,
    stand_ins_in,
    take_out,
    take_out_machines,
)
from .record import Rewritten, with_recorded_settings


def rewrite_project(context: Context, project: Project, arguments: Sequence[str], folder: Path) -> Rewritten:
    """--machine adds to the machines that the project lists. The result will be saved in `folder`."""
    project, record = replace(project, with_members=True), project.record
    if record is None:
        refuse_other_tools(project, _locking_command(context, project, arguments))
    if context.settings.relax:
        raise UsageError("--relax would change the project's own dependencies, which rewrite never does")
    if record and has_edited_entries(project):
        raise UsageError(
            f"{project.path}: the entries that smartinstall added have been edited, and rewriting would lose that",
            [f"They are {listed(record.keys, at_most=6)}. Move your own lines elsewhere, and then use --undo."],
        )
    words = parse_arguments(arguments, UV)
    context, options = read_project_request(context, project, words)
    if not all(isinstance(item, Option) for item in options.items):
        raise UsageError("rewrite takes one file; put further requirements into it")
    upgrade = options.options.has("--upgrade")
    if record and not upgrade:
        context = with_recorded_settings(context, record)
    entries = _machine_entries(context, project)
    extras, groups = selection_in(words, project)
    recorded_parts = (list(record.words("extras")), list(record.words("groups"))) if record else ([], [])
    if not extras and not groups:
        extras, groups = recorded_parts
    is_same_request = entries == project.machines and (extras, groups) == recorded_parts
    if is_same_request and not upgrade and _needs_no_planning(context, project):
        return Rewritten(project.data)

    editor = TomlEditor(project.data)
    if record:
        take_out(editor, project, record)
    plain = replace(project, data=editor.to_bytes(), own_tool=project.tool)
    if plain.tool == POETRY:
        put_machines(editor, plain, entries)
        parts = [*(f"--extra={name}" for name in extras), *(f"--group={name}" for name in groups)]
        return Rewritten(editor.to_bytes(), (_next_step_for_poetry(context, plain, parts),))
    named = python_named(context, project.folder)
    machines = [declare_entry(entry, project.folder, named or usual_python(context, project)) for entry in entries]
    if named:
        machines = [machine.with_python(named) for machine in machines]
    refuse_unsuitable_project(plain, machines, named)
    refuse_own_sources(plain, context)
    selected = [Selection("extra", name) for name in extras]
    selected += [Selection("group", name) for name in dict.fromkeys([*plain.default_groups, *groups])]
    with sharing_indexes(context) as shared:
        planner = BranchPlanner(shared, plain, options, selected, python_is_fixed=bool(named))
        branches = [
            planner.plan(machine, {} if upgrade else _kept_releases(context, project, machine)) for machine in machines
        ]
    old_files = dict.fromkeys(stand_ins_in(folder))
    if not any(span.lines for branch in branches for span in branch.spans):
        unread = sorted({name for branch in branches for name in branch.resolution.unread})
        if record and unread:
            raise SmartinstallError(
                f"cannot learn what {listed(unread)} requires, so the branches may still be needed",
                ["To take them out all the same, use --undo."],
            )
        return Rewritten(plain.data, (_why_no_branches(context, plain, unread),), other_files=old_files)

    added = entries_for(plain, branches)
    refuse_taken_keys(plain, added)
    put_machines(editor, plain, entries)
    put_in(editor, plain, added)
    created = {
        path for path in (MACHINES, *(path for path, _ in added.items)) if value_at(plain.document, path) is None
    }
    if record and record.has_created(MACHINES):
        created.add(MACHINES)
    table = {
        "format": PROJECT_FORMAT,
        "tool": plain.tool,
        "extras": extras,
        "groups": groups,
        **settings_record(context.settings),
        "keys": added.dotted_keys,
        "created": sorted(".".join(path) for path in created),
    }
    put_record(editor, table, branches)
    _add_digests(editor, plain)
    check_result(Project(project.path, editor.to_bytes()), plain)
    files = old_files | {folder / path: data for path, data in added.stand_ins.items()}
    warnings = dict.fromkeys(line for branch in branches for line in branch.resolution.warnings)
    plans = tuple((branch.machine.name, branch.resolution) for branch in branches)
    return Rewritten(editor.to_bytes(), tuple(warnings), other_files=files, branches=plans)


def _needs_no_planning(context: Context, project: Project) -> bool:
    record = project.record
    if record is None or is_former_project(record) or not is_up_to_date(project, context.settings):
        return False
    return _has_python(record, python_named(context, project.folder)) and not rests_on_other_files(project)


def _add_digests(editor: TomlEditor, plain: Project) -> None:
    """The digests are taken from the edited text, exactly as a later run will take them."""
    editor.set((*RECORD, "asked"), "")
    editor.set((*RECORD, "written"), "")
    result = replace(plain, data=editor.to_bytes())
    assert result.record is not None
    editor.set((*RECORD, "asked"), digest(*request_facts(result)))
    editor.set((*RECORD, "written"), digest_of_entries(result.document, result.record))


def _locking_command(context: Context, project: Project, arguments: Sequence[str], **options: Any) -> str:
    output = [] if project.folder == Path.cwd() else ["-o", str(project.path.parent)]
    return smartinstall_command(context.settings, ["lock", str(project.path), *output, *arguments], **options)


def _next_step_for_poetry(context: Context, project: Project, parts: Sequence[str]) -> str:
    """An earlier release wrote branches for Poetry. The list of machines, and a lock for each, take their place."""
    command = _locking_command(context, project, parts, machine=None, driver=None, **settings_record(context.settings))
    return (
        "The branches are taken out, as Poetry cannot select one. The machines stay listed."
        f" Run `poetry lock`, and then write a lock for each machine: {command}"
    )


def _why_no_branches(context: Context, project: Project, unread: Sequence[str]) -> str:
    if variants := own_variants(project, context.catalog):
        return f"{project.path} needs no branches: `smartinstall sync` picks {listed(variants, 'or')}"
    caveat = f", as far as that is known without {listed(unread)}" if unread else ""
    return f"Nothing that {project.path} requires is bound to hardware{caveat}, so it needs no branches"


def undo_project(project: Project, folder: Path) -> Rewritten:
    record, editor = project.record, TomlEditor(project.data)
    if record:
        take_out(editor, project, record)
    take_out_machines(editor, record)
    if record is None:
        return Rewritten(editor.to_bytes())
    was_edited = has_edited_entries(project)
    lost = [f"{key} = {value_at(project.document, tuple(key.split('.')))}" for key in record.keys] if was_edited else []
    warnings = ("Some of these entries had been edited. All are gone:", *lost) if lost else ()
    return Rewritten(editor.to_bytes(), warnings, other_files=dict.fromkeys(stand_ins_in(folder)))


def project_would_change(context: Context, project: Project, arguments: Sequence[str]) -> bool:
    """A rewritten project is judged by its own record, so the answer depends on no computer and no index."""
    if project.record and not arguments and not context.settings.machine:
        if is_former_project(project.record):
            context.on_event(Caution(f"An earlier release wrote the branches of {project.path}; rewrite it again"))
        return not is_up_to_date(project, context.settings)
    if project.record or project.machines or context.settings.machine:
        return rewrite_project(context, project, arguments, project.folder).data != project.data
    if project.tool != UV_PROJECT:
        return False  # rewrite refuses it
    if any(context.catalog.member(line.name) for file in project.requirements() for line in file.requirements):
        return True
    # Only a plan shows what the project's dependencies bring in. The answer must not depend on this computer.
    context = context.with_settings(machine=(ROOMIEST_MACHINE.machine,))
    with suppress(UsageError):  # a project that rewrite refuses stays as it is
        return rewrite_project(context, project, arguments, project.folder).data != project.data
    return False


def _has_python(record: ProjectRecord, python: str) -> bool:
    """Whether every branch covers this Python. An empty `python` asks for none in particular."""
    covering = {branch.name for branch in record.branches if python in branch.pythons}
    return not python or covering.issuperset(record.names)


def _machine_entries(context: Context, project: Project) -> list[MachineEntry]:
    """A machine in the configuration is about this computer, so it counts only where the project lists none."""
    is_given = "machine" in context.settings.given or not project.machines
    entries = distinct(
        [*project.machines, *(given_entries(context, project.folder, project.machines) if is_given else ())]
    )
    return entries or [entry_for(this_machine(context).target, context.catalog)]


def _kept_releases(context: Context, project: Project, machine: TeamMachine) -> Versions:
    """The branch's own earlier builds. A new branch starts from the releases in the project's lock."""
    if own := branch_releases(project, machine, context.catalog):
        return own
    builds = {name: version for name, version in locked_versions(project).items() if context.catalog.member(name)}
    return by_package(builds, context.catalog)
