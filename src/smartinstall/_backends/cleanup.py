"""After one build has replaced another: which distributions must go, and which must be installed again. Pure.

pip and uv leave the old build's libraries behind, and let two distributions write the same files.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from packaging.utils import canonicalize_name

from .._catalog.catalog import Catalog
from .._environment.distributions import Distribution
from .._model.metadata import applicable
from .._resolve.resolution import Resolution

Distributions = Mapping[str, Distribution]


class Cleanup(NamedTuple):
    uninstall: list[str]
    reinstall: list[str]  # another distribution may have overwritten their files


def overlaps(distributions: Distributions, catalog: Catalog) -> list[list[str]]:
    """The sets of installed distributions that write the same files."""
    groups: dict[str, list[str]] = {}
    for name in distributions:
        if group := catalog.overlap_group(name):
            groups.setdefault(group, []).append(name)
    found = []
    for names in groups.values():
        if len(names) > 1:
            # One that requires another of its group is a metapackage, with no files of its own.
            with_files = [name for name in names if _required_names(distributions[name]).isdisjoint(names)]
            if len(with_files) > 1:
                found.append(with_files)
    return found


def _required_names(distribution: Distribution) -> set[str]:
    return {canonicalize_name(re.split(r"[^\w.-]", line)[0]) for line in distribution.metadata.requires}


def plan_cleanup(
    before: Distributions, after: Distributions, resolution: Resolution, catalog: Catalog, markers: Mapping[str, str]
) -> Cleanup:
    pins = {pin.name: pin for pin in resolution.pins}
    planned = {*pins, *resolution.required, *_left_as_written(resolution)}

    def was_just_installed(name: str) -> bool:
        return name not in before or before[name].version != after[name].version

    # Of distributions that write the same files, the planned one stays.
    displaced, reinstall = set(), []
    for names in overlaps(after, catalog):
        winners = [name for name in names if name in pins] or [name for name in names if name in planned]
        if winners:
            losers = [name for name in names if name != winners[0]]
            displaced.update(losers)
            if not was_just_installed(winners[0]) or any(map(was_just_installed, losers)):
                reinstall.append(winners[0])

    def possible_extras(distribution: Distribution) -> Iterable[str]:
        """Nothing records which extras were installed, so for a framework assume them all."""
        return distribution.metadata.extras if catalog.member(distribution.name) else ()

    replaced = {pin.build.package for pin in pins.values() if pin.build and not pin.installed}
    old_builds = {
        name: possible_extras(distribution)
        for name, distribution in before.items()
        if (member := catalog.member(name)) and member.package.name in replaced
    }
    old_libraries = _with_dependencies(old_builds, before, markers) & after.keys()
    staying = {
        name: pins[name].extras if name in pins else possible_extras(distribution)
        for name, distribution in after.items()
        if name in planned or not (catalog.is_runtime(name) or name in displaced)
    }
    needed = _with_dependencies(staying, after, markers)

    unused_libraries = {name for name in old_libraries | displaced if catalog.is_runtime(name)} - needed
    # A displaced framework goes even if something requires it: onnxruntime-gpu serves those who ask for onnxruntime.
    displaced_frameworks = {name for name in displaced if not catalog.is_runtime(name)}
    uninstall = [name for name in sorted(unused_libraries | displaced_frameworks) if not after[name].from_conda]
    return Cleanup(uninstall, reinstall)


def _left_as_written(resolution: Resolution) -> Iterator[str]:
    """The names in the user's requirements that reach the installer unchanged."""
    for requirement in resolution.request.requirements:
        if not (requirement.constraint or requirement in resolution.dropped or requirement in resolution.pinned):
            yield requirement.name


def _with_dependencies(
    roots: Mapping[str, Iterable[str]], distributions: Distributions, markers: Mapping[str, str]
) -> set[str]:
    """The names of `roots`, each with its extras, and of all that they require, directly or not."""
    pending = [(name, frozenset(extras)) for name, extras in roots.items()]
    seen = set(pending)
    while pending:
        name, extras = pending.pop()
        if name not in distributions:
            continue
        for requirement in applicable(distributions[name].metadata.requires, markers, extras):
            node = canonicalize_name(requirement.name), frozenset(map(canonicalize_name, requirement.extras))
            if node not in seen:
                seen.add(node)
                pending.append(node)
    return {name for name, _ in seen}
