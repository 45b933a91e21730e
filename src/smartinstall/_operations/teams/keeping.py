"""Plan so that the versions of an earlier plan, or of another machine's, stay wherever they can."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache

from packaging.version import Version

from ..._backends.wheels import WheelBackend
from ..._catalog.catalog import Catalog, Member
from ..._formats.pyproject import Project
from ..._formats.requirement import parse_requirement
from ..._model.errors import NoBuildError
from ..._resolve.resolution import Resolution
from .machines import TeamMachine

Versions = Mapping[str, Version]  # by distribution


def resolve_keeping(
    backend: WheelBackend, versions: Versions, *, check: bool = True, advise: bool = True
) -> Resolution:
    """No version is kept at the cost of a GPU. Without `check`, the graph is completed only if the builds change."""
    catalog = backend.context.catalog
    preferred = {name: each for name, each in versions.items() if not catalog.member(name)}
    backend = replace(backend, preferred=preferred)

    @cache
    def gpus_at_best() -> int:
        with suppress(NoBuildError):
            return gpus_in_use(backend.choose_builds())
        return 0

    for releases in _releases_to_try(versions, catalog):
        lines = (f"{member.package.name}=={release.public}" for member, release in releases.items())
        limits = (
            replace(parse_requirement(line, origin="to keep or share that release"), constraint=True) for line in lines
        )
        with suppress(NoBuildError):
            limited = replace(backend, request=backend.request.adding(*limits))
            held = limited.resolve(check=True, advise=False) if check else limited.choose_builds()
            if all(device.complete for device in held.devices) or gpus_in_use(held) >= gpus_at_best():
                return held
    if not check:
        backend.choose_builds()  # or uv would search at length where no build exists
    return backend.resolve(check=True, advise=advise)


def _releases_to_try(versions: Versions, catalog: Catalog) -> Iterator[dict[Member, Version]]:
    """All the builds' releases, then the leads', then one lead's."""
    builds = {member: version for name, version in versions.items() if (member := catalog.member(name))}
    leads = {member: version for member, version in builds.items() if member.is_lead}
    seen: list[dict[Member, Version]] = [{}]
    for releases in (builds, leads, *({member: version} for member, version in leads.items())):
        if releases not in seen:
            seen.append(releases)
            yield releases


def gpus_in_use(resolution: Resolution) -> int:
    return sum(len(device.gpus) for device in resolution.devices)


def versions_in(resolution: Resolution) -> dict[str, Version]:
    return {**(resolution.graph or {}), **{pin.name: pin.version for pin in resolution.pins if pin.build}}


def by_package(versions: Versions, catalog: Catalog) -> dict[str, Version]:
    """Builds by their package and release, so that those of different machines can be compared."""
    found = {}
    for name, version in versions.items():
        member = catalog.member(name)
        found[member.package.name if member else name] = Version(version.public) if member else version
    return found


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
