"""Which installed distributions require which, according to their metadata."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from .._model.metadata import applicable
from .distributions import Distribution


class InstalledRequirement(NamedTuple):
    """One requirement of an installed distribution."""

    dependant: Distribution
    requirement: Requirement

    @property
    def name(self) -> str:
        """The canonical name of the distribution that is required."""
        return canonicalize_name(self.requirement.name)

    @property
    def extras(self) -> frozenset[str]:
        return frozenset(map(canonicalize_name, self.requirement.extras))


@dataclass(frozen=True)
class InstalledGraph:
    """The requirements that apply under an interpreter's markers.

    No installer records which extras were installed, so a distribution has none unless the caller or another
    distribution's requirement names them.
    """

    distributions: Mapping[str, Distribution]
    markers: Mapping[str, str]

    def requirements(self, name: str, extras: Iterable[str] = ()) -> list[InstalledRequirement]:
        """What one installed distribution requires directly, whether or not that is installed."""
        dependant = self.distributions[name]
        requirements = applicable(dependant.metadata.requires, self.markers, extras)
        return [InstalledRequirement(dependant, requirement) for requirement in requirements]

    def all_requirements(self) -> Iterator[InstalledRequirement]:
        """The direct requirements of every distribution. Filtered by `name`, they give a package's dependants."""
        for name in self.distributions:
            yield from self.requirements(name)

    def with_dependencies(self, roots: Mapping[str, Iterable[str]]) -> set[str]:
        """The roots and all that they require, directly or not, as far as those are installed.

        `roots` gives the extras of each distribution, by its name.
        """
        seen: set[tuple[str, frozenset[str]]] = set()
        waiting = [(name, frozenset(extras)) for name, extras in roots.items()]
        while waiting:
            name, extras = node = waiting.pop()
            if node not in seen and name in self.distributions:
                seen.add(node)
                waiting += [(required.name, required.extras) for required in self.requirements(name, extras)]
        return {name for name, _ in seen}

    def dependencies(self, name: str, extras: Iterable[str] = ()) -> set[str]:
        """The other installed distributions that one requires, directly or not."""
        return self.with_dependencies({name: extras}) - {name}
