"""Refuse a project in which something stands in the way of branches, as nothing of the user's is overwritten."""

from collections.abc import Iterator, Sequence

from packaging.markers import Marker
from packaging.utils import canonicalize_name

from ..._builds.vendor_lines import vendor_address
from ..._catalog.wheel_tags import marker_environment
from ..._formats.poetry import tables_of
from ..._formats.project_files import uv_table_of
from ..._formats.pyproject import UV_PROJECT, Project, is_our_index
from ..._formats.requirement import parse_requirement
from ..._jobs.context import Context
from ..._jobs.indexes import vendor_addresses
from ..._model.errors import UsageError
from ..._model.text import listed, without_credentials
from ..teams.machines import TeamMachine
from ..teams.own_variants import own_variants
from .project_entries import Entries


def refuse_other_tools(project: Project, locking: str) -> None:
    """`locking` is the command that writes a lock for each of the machines."""
    if project.root is not project:
        raise UsageError(f"{project.path} is a member of a workspace, which has one lock; rewrite {project.root.path}")
    if project.tool != UV_PROJECT:
        raise UsageError(
            f"only uv can hold a branch for each machine in one project, and {project.tool} manages {project.path}",
            [f"Write a lock for each machine, which `smartinstall sync` then installs: {locking}"],
        )


def refuse_unsuitable_project(project: Project, machines: Sequence[TeamMachine], python: str) -> None:
    """`python` is the version that the user named, if any."""
    path, uv_table = project.path, uv_table_of(project.document)
    if python and not project.allows_python(python):
        raise UsageError(f"{path} does not take Python {python}")
    if project.is_virtual_root:
        raise UsageError(
            f"{path} has no [project] table, and without one uv cannot keep the branches apart",
            ["Add a [project] table with a name, a version and requires-python. It needs no dependencies."],
        )
    if not project.table("project"):
        raise UsageError(f"{path} has no [project] table, so uv cannot lock it; `smartinstall lock {path}` can")
    if uv_table.get("default-groups") == "all":
        raise UsageError(f'{path}: default-groups = "all" would install every branch at once; list the groups')
    with project.reading("tool.uv.environments"):
        written = uv_table.get("environments", [])
        limits = list(map(Marker, [written] if isinstance(written, str) else written))
    for machine in machines:
        systems = [marker_environment(machine.with_python(minor).target.machine) for minor in project.pythons]
        if limits and not any(limit.evaluate(system) for limit in limits for system in systems):
            raise UsageError(f"{path}: tool.uv.environments rules out {machine.name}")


def refuse_own_sources(project: Project, context: Context) -> None:
    for member in (project, *project.members):
        if found := listed(list(_own_sources(member, context)), at_most=4):
            hints = ["Take that out, and smartinstall writes a source for each machine."]
            if own_variants(member, context.catalog):
                hints.append("Or leave it: `smartinstall sync` picks the project's own extra or group that runs here.")
            raise UsageError(f"{member.path} already says where its builds come from: {found}", hints)


def _own_sources(project: Project, context: Context) -> Iterator[str]:
    """A companion from a repository, a path or a URL does not count, as it is the user's own build and stays."""
    for name, sources in project.table("tool", "uv", "sources").items():
        member = context.catalog.member(canonicalize_name(name))
        if member and any("index" in source or (member.is_lead and "url" in source) for source in tables_of(sources)):
            yield f"tool.uv.sources.{canonicalize_name(name)}"
    uv_table, mirrors = uv_table_of(project.document), vendor_addresses(context, ())
    with project.reading("the indexes in [tool.uv]"):
        searched = [index["url"] for index in uv_table.get("index", []) if not index.get("explicit")]
        searched += [uv_table.get("index-url"), *uv_table.get("extra-index-url", []), *uv_table.get("find-links", [])]
    for url in map(str, searched):
        if "://" in url and vendor_address(url, context.catalog, mirrors) is not None:
            yield f"the index {without_credentials(url)}"


def refuse_taken_keys(project: Project, added: Entries) -> None:
    taken = []
    for path in added.keys:
        if any(canonicalize_name(key) == path[-1] for key in project.table(*path[:-1])):
            taken.append(".".join(path))
    uv_table = uv_table_of(project.document)
    taken += [f"the index {index['name']}" for index in uv_table.get("index", []) if is_our_index(index)]
    # uv puts an override in the place of every requirement, a branch's too.
    overridden = (
        parse_requirement(str(line)).name for line in uv_table.get("override-dependencies", []) if isinstance(line, str)
    )
    taken += [f"an override of {name}" for name in overridden if name in added.pinned]
    if taken:
        hint = 'Take that out. Or, for a group, rename the machine: { machine = "cpu", name = "runner" } in its list.'
        raise UsageError(
            f"{project.path} has {listed(taken, at_most=4)} of its own, which a branch would replace", [hint]
        )
