"""What goes into one run of resolvelib, and what can come out."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from .._catalog.build import Build
from .dependency import Dependency
from .families import FamilyCandidate, Restrictions
from .packages import PackageCandidate
from .provider import NoMatchingBuild


@dataclass(frozen=True, kw_only=True)
class Attempt:
    restrictions: Restrictions
    roots: tuple[Dependency, ...]
    from_source: tuple[str, ...] = ()  # frameworks with no wheel for the request, which the installer will build
    installed_pins: tuple[Dependency, ...] = ()  # what installed packages require of the frameworks
    left_to_installer: frozenset[str] = frozenset()  # packages whose versions conflict for other reasons than hardware
    mixed_majors: Mapping[str, int] = field(default_factory=dict)  # what made us insist on one CUDA major
    added: tuple[Dependency, ...] = ()  # for the add-ons' sake; the installer gets them too
    held: tuple[Dependency, ...] = ()  # versions that may not move while the framework's build does
    tolerated: frozenset[object] = frozenset()  # the keys of the add-ons' misfits that nothing mends

    @property
    def dependencies(self) -> tuple[Dependency, ...]:
        return self.roots + self.installed_pins + self.added + self.held


@dataclass(frozen=True)
class Solution:
    attempt: Attempt
    families: list[FamilyCandidate]
    packages: dict[str, PackageCandidate]
    dependencies: dict[str, list[Dependency]]  # on each of `packages`
    dead_ends: list[NoMatchingBuild]  # that were met on the way

    @property
    def leads(self) -> dict[str, Build]:
        return {candidate.lead.package: candidate.lead for candidate in self.families}

    @property
    def stepped_back(self) -> dict[str, str]:
        """The packages whose later releases need a build that does not fit, each with that framework."""
        found = {}
        for dead_end in self.dead_ends:
            for dependencies in dead_end.wanted.values():
                for parent in (each.parent for each in dependencies if each.specifier and each.parent):
                    chosen = None if parent.installed else self.packages.get(parent.name)
                    if chosen and chosen.version and chosen.version != parent.version and not chosen.installed:
                        found[parent.name] = dead_end.resolver.family.lead
        return found


@dataclass(frozen=True)
class Conflict:
    """No version of a package outside the catalog satisfies these dependencies."""

    dependencies: list[Dependency]
    families: list[str]  # those whose builds have some of them


@dataclass(frozen=True)
class NoCommonMajor:
    majors: Mapping[str, int]  # the CUDA major that each framework or library would have on its own
    failures: dict[int, NoMatchingBuild | Conflict]  # why they cannot all have each major


Failure = NoMatchingBuild | Conflict | NoCommonMajor
