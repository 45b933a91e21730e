"""Which packages of a plan require its builds, and within which limits."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from ..._builds.resolution import Resolution
from ..._catalog.wheel_tags import marker_environment
from ..._model.metadata import applicable, applies, is_requirement, named_extras


class Need(NamedTuple):
    dependant: str  # empty for the project itself
    requirement: Requirement

    @property
    def name(self) -> str:
        return canonicalize_name(self.requirement.name)


def needs_in(resolution: Resolution) -> Iterator[Need]:
    """Every requirement that holds in a plan, with the extras that were asked of each package."""
    markers = marker_environment(resolution.target.machine)
    lines = (line.req for line in resolution.request.requirements if not line.constraint)
    waiting, seen = [Need("", requirement) for requirement in lines if applies(requirement, markers)], set()
    while waiting:
        yield (need := waiting.pop())
        package, node = resolution.packages.get(need.name), (need.name, frozenset(need.requirement.extras))
        if package and package.metadata and node not in seen:
            seen.add(node)
            extras = map(canonicalize_name, need.requirement.extras)
            waiting += [Need(need.name, line) for line in applicable(package.metadata.requires, markers, extras)]


def tied_to_release(resolution: Resolution) -> set[str]:
    """The ordinary packages that take no later release of a build, as vLLM and torch go together."""
    pins = {pin.name: pin.version for pin in resolution.pins if pin.build}

    def is_tied(need: Need) -> bool:
        later = Version(f"{pins[need.name].major}.{pins[need.name].minor + 1}")
        return not need.requirement.specifier.contains(later)

    names = {need.dependant for need in needs_in(resolution) if need.name in pins and is_tied(need)}
    return {name for name, package in resolution.others.items() if name in names and not package.project}


def has_other_limit_elsewhere(resolution: Resolution, excluded: Collection[str]) -> bool:
    """Whether another system needs other releases of the builds. Requirements on `excluded` do not count."""
    pins = {pin.name: pin.version for pin in resolution.pins if pin.name not in excluded}
    metadata = (package.metadata for package in resolution.others.values() if package.metadata)
    texts = (line for found in metadata for line in found.requires if ";" in line and not named_extras(line))
    requirements = [
        *(line.req for line in resolution.request.requirements),
        *map(Requirement, filter(is_requirement, texts)),
    ]
    return any(
        requirement.marker and "python" not in str(requirement.marker) and not requirement.specifier.contains(version)
        for requirement in requirements
        if (version := pins.get(canonicalize_name(requirement.name)))
    )
