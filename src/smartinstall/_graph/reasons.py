"""Say why one of the user's lines has to move, or to go."""

from packaging.requirements import Requirement
from packaging.version import Version

from .._model.changes import Change
from .._model.releases import wheel_tag
from .._model.text import listed, without_credentials
from .._resolve.dependency import ANY_VERSION, Dependency, contradictory
from .available import AvailableReleases
from .graph import Graph

_SYSTEMS = {"win": "Windows", "linux": "Linux", "macosx": "macOS"}  # by a part of a wheel's platform tag


def moved(line: Dependency, graph: Graph, available: AvailableReleases, cuda_major: int | None) -> Change:
    assert line.written is not None
    new = Requirement(str(line.written.req))
    new.url, new.specifier = None, ANY_VERSION & f"=={graph.versions[line.name].public}"
    return _change(line, str(new), _why_moved(line, graph, available, cuda_major))


def left_out(line: Dependency, available: AvailableReleases) -> Change:
    return _change(line, None, _why_left_out(line, available))


def left_out_for(line: Dependency, reason: str) -> Change:
    return _change(line, None, reason.removeprefix(f"{line.name} "))


def _change(line: Dependency, new: str | None, reason: str) -> Change:
    assert line.written is not None
    return Change(line.written.origin, without_credentials(line.written.text), new, reason)


def _why_moved(line: Dependency, graph: Graph, available: AvailableReleases, cuda_major: int | None) -> str:
    name, allows, member = line.name, available.allows(line), available.member(line.name)
    old = next(filter(allows, available.releases(name)), None)
    if old is None:
        published = next(filter(allows, sorted(available.packages.published(name), reverse=True)), None)
        return f"{published} {available.why_missing(line)}" if published else "there is no such release"
    if member and not member.is_lead and not member.package.compiles:
        return f"goes with {member.family.lead}"
    if problem := available.read(name, old, cuda_major).problem:
        return f"{old} {problem}"
    return _clash_with(line, old, graph, available) or f"{old} does not go with the other lines"


def _clash_with(line: Dependency, old: Version, graph: Graph, available: AvailableReleases) -> str | None:
    """What stands between the old release and the graph as it now is."""
    others = [root for root in graph.roots if root.written is not line.written]
    for parent in graph.versions:
        if parent != line.name:
            others += graph.dependencies_of(parent)
    for other in others:
        if other.name == line.name and not available.allows(other)(old):
            return other.reason.removeprefix(f"{line.name} ") or _in_words(other)
    needs = graph.dependencies_of(line.name, old)
    for need in needs:
        if not available.has_release_for(need):
            return f"{old} needs {need.name}{need.specifier}, which {available.why_missing(need)}"
        for other in others:
            if other.name == need.name and contradictory([need, other]):
                return f"{old} needs {need.name}{need.specifier}, and {_in_words(other)}"
    for need in needs:
        chosen = graph.versions.get(need.name)
        if chosen and available.member(need.name) and not available.allows(need)(chosen):
            return f"{old} needs {need.name}{need.specifier}"
    return None


def _in_words(dependency: Dependency) -> str:
    if dependency.is_constraint and dependency.reason:
        return dependency.reason
    if dependency.parent:
        return f"{dependency.parent} needs {dependency.name}{dependency.specifier}"
    return f"{dependency.name}{dependency.specifier} is asked for too"


def _why_left_out(line: Dependency, available: AvailableReleases) -> str:
    name, here = line.name, available.inputs.machine.os
    newest = next(filter(available.allows(line), available.releases(name)), None)
    if newest is None:
        links = (link for files in available.packages.published(name).values() for link in files)
        platforms = {(wheel_tag(link) or "").rpartition("-")[2] for link in links}
        systems = [system for part, system in _SYSTEMS.items() if any(part in platform for platform in platforms)]
        if systems and here not in map(str.lower, systems):
            return f"exists only for {listed(systems)}"
    if newest is None or available.read(name, newest).problem:
        return available.why_missing(line)
    for dependency in available.dependencies_in(available.read(name, newest), line.extras):
        if not available.has_release_for(dependency):
            return f"needs {dependency.name}{dependency.specifier}, which {available.why_missing(dependency)}"
    return "needs packages that cannot be had here"
