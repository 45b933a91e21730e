"""The extras and groups by which a project itself offers a choice of hardware, as `cpu` and `cu128`."""

from collections.abc import Iterator, Sequence

from packaging.utils import canonicalize_name

from ..._catalog.build import BuildInfo
from ..._catalog.catalog import Catalog
from ..._catalog.known_builds import SavedBuild, restore_leads
from ..._catalog.wheel_tags import WheelTags
from ..._formats.poetry import tables_of
from ..._formats.pyproject import Project
from ..._index.errors import Outage
from ..._installers.project_tools import Selection
from ..._jobs.job import Job
from ..._jobs.planning import open_planner
from ..._model.releases import wheel_tag
from ..._model.variant import Variant


def own_variants(project: Project, catalog: Catalog) -> dict[Selection, dict[str, tuple[str, ...]]]:
    """Each such extra or group, with the extras that it asks of frameworks, as in `jax[cuda12]`."""
    with_source = set(_with_own_index(project, catalog))
    found = {}
    for part in selections_of(project):
        if part in with_source or Variant.mentioned_in(part.name):
            files = project.requirements([part.name]) if part.kind == "extra" else project.requirements((), [part.name])
            lines = (line for file in files for line in file.requirements if catalog.member(line.name))
            found[part] = {line.name: tuple(sorted(line.req.extras)) for line in lines if line.req.extras}
    return found


def selections_of(project: Project) -> list[Selection]:
    return [
        *(Selection("extra", name) for name in project.extras),
        *(Selection("group", name) for name in project.groups),
    ]


def _with_own_index(project: Project, catalog: Catalog) -> Iterator[Selection]:
    for name, sources in project.table("tool", "uv", "sources").items():
        member = catalog.member(canonicalize_name(name))
        for source in tables_of(sources):
            if member and member.is_lead and "index" in source:
                kinds = source.keys() & {"extra", "group"}
                yield from (Selection(kind, canonicalize_name(str(source[kind]))) for kind in kinds)


def identify_leads(locked: Sequence[SavedBuild], job: Job) -> list[SavedBuild]:
    """A tool's lock gives only versions. A version such as 2.7.1 names no variant, so its wheel may have to be read."""
    catalog, machine = job.context.catalog, job.target.machine
    with open_planner(job) as planner:

        def inspect(build: SavedBuild) -> BuildInfo:
            repository, member = planner.repository, catalog.member(build.name)
            links = repository.releases(build.name).get(build.version, ())
            link = next((file for file in links if (tag := wheel_tag(file)) and WheelTags(machine).rank(tag)), None)
            rules = catalog.inspection_rules(member.family) if member else ()
            return (link and repository.inspect(build.name, link, "", rules)) or BuildInfo()

        try:
            return list(map(SavedBuild.of, restore_leads(locked, catalog, machine, inspect)))
        except Outage as outage:
            raise outage.failure from None
