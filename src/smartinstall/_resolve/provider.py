"""The dependency graph for resolvelib. A whole family is one node, so its builds are chosen together."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from resolvelib import AbstractProvider

from .._catalog.catalog import Member
from .._catalog.family import Family
from .._catalog.identify import cuda_major_of
from .chooser import Chooser, Needs, Selection, Terms
from .need import ANY, Need
from .ordinary import Ordinaries, Ordinary
from .problem import Problem
from .shelf import Shelf
from .wishes import Wishes

Candidate = Ordinary | Selection


@dataclass
class Dead(Exception):
    """A family has no selection for these needs."""

    chooser: Chooser
    needs: Needs
    terms: Terms


@dataclass
class Search:
    """What all the attempts at one problem share."""

    problem: Problem
    wishes: Wishes
    shelf: Shelf
    ordinaries: Ordinaries
    choosers: dict[tuple[str, frozenset[str]], Chooser] = field(default_factory=dict)

    def member(self, need: Need) -> Member | None:
        """The package of the catalog that this need is for. Only users' spellings are translated."""
        member = self.problem.catalog.member(need.name)
        if member is None or need.name in self.wishes.from_source:
            return None
        if not need.entry and member.family.distributions[member.package.name] == [need.name]:
            return member
        if need.parent and (need.entry or need.name not in member.family.distributions[member.package.name]):
            return None
        # On Apple silicon, tensorflow 2.13 to 2.15 is a shell around tensorflow-macos.
        return None if self.problem.catalog.member(need.parent.partition(" ")[0]) == member else member

    def look_ahead(self, needs: Sequence[Need]) -> None:
        self.ordinaries.look_ahead(needs)
        for need in needs:
            if not need.limit_only and (member := self.member(need)):
                self.chooser(member.family, {member.package.name: [need]}).look_ahead(member.package.name)

    def chooser(self, family: Family, needs: Needs) -> Chooser:
        """Another distribution takes the place of the one required only if the user asked for the package."""
        wish, installed = self.wishes.of(family.name), self.problem.installed_builds.get(family.lead)
        own = [need for need in needs.get(family.lead, ()) if not need.limit_only]
        names = frozenset(need.name for need in own if need.parent or self.problem.request.hashed)
        free = family.lead in wish.named and not self.problem.request.hashed
        if free or len(family.distributions[family.lead]) == 1:
            names = frozenset()
        elif names and installed:
            names |= {installed.build.name}
        if (family.name, names) not in self.choosers:
            self.choosers[family.name, names] = Chooser(
                self.problem, self.shelf, family, wish, names, self.ordinaries.can_meet
            )
        return self.choosers[family.name, names]


class Provider(AbstractProvider[Need, Candidate, str]):
    def __init__(self, search: Search, needs: Sequence[Need], terms: Terms, left_to_installer: frozenset[str]) -> None:
        self._search, self._terms, self._left = search, terms, left_to_installer
        # Known from the start, though resolvelib would hand them over one at a time.
        self._standing: dict[str, list[Need]] = {}
        for need in needs:
            if need.limit_only or not need.parent:
                self._standing.setdefault(self.identify(need), []).append(need)
        self._turns: dict[str, tuple[int, int, int]] = {}
        self.dead_ends: list[Dead] = []

    def identify(self, requirement_or_candidate: Need | Candidate) -> str:
        if isinstance(requirement_or_candidate, Selection):
            return f"<{requirement_or_candidate.chooser.family.name}>"
        member = self._search.member(requirement_or_candidate) if isinstance(requirement_or_candidate, Need) else None
        return f"<{member.family.name}>" if member else requirement_or_candidate.name

    def narrow_requirement_selection(self, identifiers: Iterable[str], *args: Any, **kwargs: Any) -> Iterable[str]:
        return [min(identifiers, key=self._turn)]

    def get_preference(self, identifier: str, *args: Any, **kwargs: Any) -> Any:
        return self._turn(identifier)

    def _turn(self, identifier: str) -> tuple[int, int, int]:
        """Applications come first, so that each gets its newest release and the framework follows.

        Of the families the larger go first, and the others fit themselves to those pins. Plain packages
        come last: their needs were checked as they were added, and backtracking would only repeat them.
        """
        if identifier not in self._turns:
            catalog = self._search.problem.catalog
            family = catalog.families[identifier[1:-1]] if identifier.startswith("<") else None
            stage = 1 if family else 2 if catalog.is_plain(identifier) else 0
            self._turns[identifier] = stage, -len(family.packages) if family else 0, len(self._turns)
        return self._turns[identifier]

    def find_matches(
        self,
        identifier: str,
        requirements: Mapping[str, Iterator[Need]],
        incompatibilities: Mapping[str, Iterator[Candidate]],
    ) -> Callable[[], Iterator[Candidate]]:
        needs = [*self._standing.get(identifier, ()), *(need for need in requirements[identifier] if need.parent)]
        tried = set(incompatibilities[identifier])

        def candidates() -> Iterator[Candidate]:
            if all(need.limit_only for need in needs):
                return iter(())
            member = self._search.member(needs[0])
            found = self._selections(member.family, needs) if member else self._ordinaries(identifier, needs)
            return (candidate for candidate in found if candidate not in tried)

        return candidates

    def _ordinaries(self, name: str, needs: list[Need]) -> Iterator[Candidate]:
        major = cuda_major_of(name) if self._search.problem.catalog.overlap(name) else None
        if major and self._terms.cuda_major not in (None, major):
            return iter(())
        return self._search.ordinaries.candidates(name, needs, look=name not in self._left)

    def by_package(self, needs: Iterable[Need]) -> Needs:
        grouped: dict[str, list[Need]] = {}
        for need in needs:
            if member := self._search.member(need):
                grouped.setdefault(member.package.name, []).append(need)
        return grouped

    def _selections(self, family: Family, needs: list[Need]) -> Iterator[Candidate]:
        grouped = self.by_package(needs)
        chooser, found = self._search.chooser(family, grouped), False
        for selection in chooser.selections(grouped, self._terms):
            found = True
            yield selection
        if not found:
            self.dead_ends.append(Dead(chooser, grouped, self._terms))
            # If no version would do, stepping an application back to before it used the family is no cure.
            loosened = [replace(need, specifier=ANY) if need.parent and not need.limit_only else need for need in needs]
            if not any(chooser.selections(self.by_package(loosened), self._terms)):
                raise self.dead_ends[-1]

    def is_satisfied_by(self, requirement: Need, candidate: Candidate) -> bool:
        if isinstance(candidate, Ordinary):
            return candidate.satisfies(requirement)
        member = self._search.member(requirement)
        package = member.package.name if member else ""
        pick = candidate.pick(package)
        if pick is None:
            return package in candidate.to_compile
        foreseen = requirement.name in (
            pick.build.name,
            *(need.name for need in candidate.needs.get(package, ())),
        )
        return foreseen and requirement.allows(pick.build.version) and requirement.extras <= candidate.extras(pick)

    def get_dependencies(self, candidate: Candidate) -> list[Need]:
        needs = (
            self._search.ordinaries.dependencies(candidate)
            if isinstance(candidate, Ordinary)
            else candidate.outer_needs()
        )
        self._search.look_ahead(needs)
        return needs
