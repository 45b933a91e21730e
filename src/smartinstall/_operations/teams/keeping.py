"""The versions of an earlier plan, or of another machine's, for a new plan to prefer."""

from collections.abc import Iterable, Mapping

from packaging.version import Version

from ..._backends.planning import by_package
from ..._catalog.catalog import Catalog
from ..._formats.pyproject import Project
from ..._resolve.resolution import Resolution
from .machines import TeamMachine

Versions = Mapping[str, Version]  # by distribution


def versions_in(resolution: Resolution) -> dict[str, Version]:
    return {name: package.version for name, package in resolution.packages.items() if package.version}


def branch_releases(project: Project, machine: TeamMachine, catalog: Catalog) -> dict[str, Version]:
    """Those of the project's branch for this machine, by package. Empty if it has none."""
    own = [each for each in project.record.branches if each.name == machine.name] if project.record else []
    if not own:
        return {}
    nearest = next((each for each in own if machine.target.machine.python in each.pythons), own[-1])
    return by_package({build.name: build.version for build in nearest.builds}, catalog)


def lowest_of(plans: Iterable[Versions]) -> dict[str, Version]:
    """Each plan took the newest that it could, so the lowest is the one that all are likeliest to take."""
    lowest: dict[str, Version] = {}
    for versions in plans:
        for name, version in versions.items():
            lowest[name] = min(version, lowest.get(name, version))
    return lowest
