"""Rewrite a pyproject.toml: add a branch for each machine, or take them all out again."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..._backends.base import Context
from ..._backends.indexes import sharing_indexes
from ..._backends.project_tools import Selection
from ..._formats.branches import FORMAT
from ..._formats.options import Option
from ..._formats.pyproject import MachineEntry, Project
from ..._formats.toml_editor import TomlEditor, value_at
from ..._formats.tool_locks import locked_versions
from ..._model.errors import SmartinstallError, UsageError
from ..._model.text import listed
from ..teams.keeping import Versions, branch_releases, by_package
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
from ..teams.team_request import read_project_request, selection_in
from .project_branches import ROOMIEST_MACHINE, BranchPlanner
from .project_conflicts import refuse_own_sources, refuse_taken_keys, refuse_unsuitable_project
from .project_digests import (
    digest_of_entries,
    digest_of_request,
    has_edited_entries,
    is_up_to_date,
    rests_on_other_files,
)
from .project_edits import MACHINES, check_result, put_in, put_record, stand_ins_in, take_out, take_out_machines
from .project_entries import entries_for
from .record import Rewritten, settings_record, with_recorded_settings


def rewrite_project(context: Context, project: Project, arguments: Sequence[str], folder: Path) -> Rewritten:
    """--machine adds to the machines that the project lists. The result will be saved in `folder`."""
    project, record = replace(project, with_members=True), project.record
    if context.settings.relax:
        raise UsageError("--relax would change the project's own dependencies, which rewrite never does")
    if record and has_edited_entries(project):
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
    is_current = is_same_request and is_up_to_date(context, project) and _has_python(context, project)
    if is_current and not upgrade and not rests_on_other_files(project):
        return Rewritten(project.data)

    editor = TomlEditor(project.data)
    if record:
        take_out(editor, project, record)
    plain = replace(project, data=editor.to_bytes(), own_tool=project.tool)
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
    created = put_in(editor, plain, added, entries)
    if record and ".".join(MACHINES) in record.created:
        created.append(MACHINES)
    table = {
        "format": FORMAT,
        "tool": plain.tool,
        "extras": extras,
        "groups": groups,
        **settings_record(context.settings),
        "keys": added.ownership.keys,
        "held": added.ownership.held,
        "created": sorted(".".join(path) for path in created),
        "asked": digest_of_request(context, Project(project.path, editor.to_bytes()), plain),
        "written": digest_of_entries(Project(project.path, editor.to_bytes()).document, added.ownership),
    }
    put_record(editor, table, branches)
    check_result(Project(project.path, editor.to_bytes()), plain)
    files = old_files | {folder / path: data for path, data in added.stand_ins.items()}
    warnings = dict.fromkeys(line for branch in branches for line in branch.resolution.warnings)
    plans = tuple((branch.machine.name, branch.resolution) for branch in branches)
    return Rewritten(editor.to_bytes(), tuple(warnings), other_files=files, branches=plans)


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
        return not is_up_to_date(context, project)
    if project.record or project.machines or context.settings.machine:
        return rewrite_project(context, project, arguments, project.folder).data != project.data
    if any(context.catalog.member(line.name) for file in project.requirements() for line in file.requirements):
        return True
    # Only a plan shows what its dependencies bring in. The answer must not depend on this computer.
    context = context.with_settings(machine=(ROOMIEST_MACHINE.machine,))
    with suppress(UsageError):  # a project that rewrite refuses stays as it is
        return rewrite_project(context, project, arguments, project.folder).data != project.data
    return False


def _has_python(context: Context, project: Project) -> bool:
    """Whether every branch has the one that --python or `.python-version` names."""
    assert project.record is not None
    python = python_named(context, project.folder)
    with_it = {each.name for each in project.record.branches if python in each.pythons}
    return not python or with_it.issuperset(project.record.names)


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
