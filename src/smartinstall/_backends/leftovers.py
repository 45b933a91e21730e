"""After a swap: which distributions must go, and which must be laid down again. Pure."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from packaging.utils import canonicalize_name

from .._catalog.catalog import Catalog
from .._environment.installed import Distribution
from .._model.metadata import applicable
from .._resolve.resolution import Resolution

Distributions = Mapping[str, Distribution]


class Leftovers(NamedTuple):
    remove: list[str]
    restore: list[str]  # their files may have been overwritten


def overlaps(distributions: Distributions, catalog: Catalog) -> list[list[str]]:
    """The sets of installed distributions that write the same files."""
    groups: dict[str, list[str]] = {}
    for name in distributions:
        if group := catalog.overlap(name):
            groups.setdefault(group, []).append(name)
    rivals = ([name for name in names if not _is_shell_for(name, names, distributions)] for names in groups.values())
    return [names for names in rivals if len(names) > 1]


def _is_shell_for(name: str, others: list[str], distributions: Distributions) -> bool:
    """One that requires another of its group has no files of its own to clash."""
    lines = distributions[name].metadata.requires if len(others) > 1 else ()
    return any(canonicalize_name(re.split(r"[^\w.-]", line)[0]) in others for line in lines)


def leftovers(
    before: Distributions,
    after: Distributions,
    resolution: Resolution,
    catalog: Catalog,
    markers: Mapping[str, str],
) -> Leftovers:
    chosen = {choice.name: choice for choice in resolution.choices}
    planned = (
        chosen.keys()
        | resolution.required
        | {
            entry.name
            for entry in resolution.request.requirements
            if entry not in resolution.dropped and entry not in resolution.translated and not entry.constraint
        }
    )
    rivals, restore = set(), []
    for names in overlaps(after, catalog):
        winners = [name for name in names if name in chosen] or [name for name in names if name in planned]
        if winners:
            losers = [name for name in names if name != winners[0]]
            rivals.update(losers)
            if not _is_new(winners[0], before, after) or any(_is_new(name, before, after) for name in losers):
                restore.append(winners[0])

    def every_extra(distribution: Distribution) -> Iterable[str]:
        return distribution.metadata.extras if catalog.member(distribution.name) else ()

    replaced = {choice.build.package for choice in chosen.values() if choice.build and not choice.installed}
    old_builds = [
        old for name, old in before.items() if (member := catalog.member(name)) and member.package.name in replaced
    ]
    brought = _closure({old.name: every_extra(old) for old in old_builds}, before, markers)
    users = {
        name: chosen[name].extras if name in chosen else every_extra(distribution)
        for name, distribution in after.items()
        if name in planned or (not catalog.is_runtime(name) and name not in rivals)
    }
    needed = _closure(users, after, markers)
    orphans = {name for name in brought & after.keys() if catalog.is_runtime(name)} | rivals
    # A stand-in serves whoever needs its rival's name; a library of another major serves nobody else's need.
    remove = [
        name for name in sorted(orphans) if name not in needed or (name in rivals and not catalog.is_runtime(name))
    ]
    return Leftovers([name for name in remove if after[name].installer != "conda"], restore)


def _is_new(name: str, before: Distributions, after: Distributions) -> bool:
    return name not in before or before[name].version != after[name].version


def _closure(roots: Mapping[str, Iterable[str]], distributions: Distributions, markers: Mapping[str, str]) -> set[str]:
    """The installed distributions that these, with these extras, lead to."""
    pending = [(name, frozenset(extras)) for name, extras in roots.items()]
    seen = set(pending)
    while pending:
        name, extras = pending.pop()
        for need in applicable(distributions[name].metadata.requires if name in distributions else (), markers, extras):
            step = canonicalize_name(need.name), frozenset(map(canonicalize_name, need.extras))
            if step not in seen:
                seen.add(step)
                pending.append(step)
    return {name for name, _ in seen}
