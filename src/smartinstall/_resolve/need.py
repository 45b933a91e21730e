"""A requirement, and who has it."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property, reduce
from operator import and_

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from .._formats.requirement import InstallRequirement
from .._model.variant import Variant

ANY = SpecifierSet()


@dataclass(frozen=True, kw_only=True)
class Need:
    name: str
    specifier: SpecifierSet = ANY
    extras: frozenset[str] = frozenset()
    parent: str = ""  # "ultralytics 8.3.0"; empty for the user
    entry: InstallRequirement | None = None  # where it was written, or the URL that it names
    reason: str = ""  # why the catalog adds it
    supplier: tuple[str, Variant] | None = None  # the vendor and variant of the build that has it
    limit_only: bool = False  # a constraint: it installs nothing

    @classmethod
    def of(
        cls,
        requirement: Requirement,
        parent: str = "",
        reason: str = "",
        supplier: tuple[str, Variant] | None = None,
    ) -> "Need":
        return cls(
            name=canonicalize_name(requirement.name),
            specifier=requirement.specifier,
            extras=frozenset(map(canonicalize_name, requirement.extras)),
            parent=parent,
            reason=reason,
            supplier=supplier,
        )

    @property
    def is_exact(self) -> bool:
        return any(spec.operator in ("==", "===") and "*" not in spec.version for spec in self.specifier)

    @cached_property
    def demand(self) -> tuple[object, ...]:
        """All that matters to a choice. Who exactly has the need does not."""
        return self.name, str(self.specifier), self.extras, bool(self.parent), self.limit_only

    def allows(self, version: Version) -> bool:
        # resolvelib checks every need again in every round.
        if (verdict := self._verdicts.get(version)) is None:
            verdict = self._verdicts[version] = self.specifier.contains(version, prereleases=True)
        return verdict

    @cached_property
    def _verdicts(self) -> dict[Version, bool]:
        return {}

    def __str__(self) -> str:
        where = self.entry.origin if self.entry and not self.parent else ""
        source = self.reason or (f"required by {self.parent}" if self.parent else where or "as asked")
        return f"{self.name}{self.specifier} ({source})"


def without_labels(specifier: SpecifierSet) -> SpecifierSet:
    """`==2.0.1+cu117` as `==2.0.1`."""
    specs = [f"{spec.operator[:2]}{spec.version.partition('+')[0]}" for spec in specifier]
    return SpecifierSet(",".join(specs))


def contradictory(needs: Iterable[Need]) -> bool:
    specifiers = frozenset(need.specifier for need in needs if need.specifier)
    return len(specifiers) > 0 and _unsatisfiable(specifiers)


@cache
def _unsatisfiable(specifiers: frozenset[SpecifierSet]) -> bool:
    return reduce(and_, specifiers).is_unsatisfiable()


def names_prerelease(needs: Iterable[Need]) -> bool:
    return any(need.specifier.prereleases for need in needs)
