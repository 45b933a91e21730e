"""Resolve the graph, giving up as little as possible: first nothing, then a GPU, then an installed build."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from resolvelib import BaseReporter, ResolutionImpossible, ResolutionTooDeep, Resolver
from resolvelib.resolvers import InconsistentCandidate
from resolvelib.structs import RequirementInformation

from .._catalog.identify import cuda_major_of
from .._model.errors import SmartinstallError
from .._model.metadata import applicable
from .chooser import Selection, Terms
from .need import Need
from .ordinary import Ordinary
from .provider import Candidate, Dead, Provider, Search

_ROUNDS = 200_000
_BACKTRACKING_STEPS = 2000


@dataclass(frozen=True)
class Solution:
    selections: list[Selection]
    ordinaries: dict[str, Ordinary]
    needs: dict[str, list[Need]]  # on each ordinary package
    dead_ends: list[Dead]  # met on the way
    terms: Terms

    def cuda_majors(self) -> dict[str, int]:
        """By the family, or the cuDNN or NCCL wheel, that is on each."""
        families = {selection.lead.package: selection.lead.shared_cuda_major for selection in self.selections}
        wheels = {name: cuda_major_of(name) for name in self.ordinaries if "cudnn" in name or "nccl" in name}
        return {name: major for name, major in (families | wheels).items() if major}


@dataclass
class Conflict(Exception):
    """Needs on an ordinary package, some of them a build's, that no version meets."""

    needs: list[Need]
    families: list[str]  # whose builds have them


@dataclass
class NoCommonMajor(Exception):
    majors: dict[str, int]
    failures: dict[int, "Failure"]


Failure = Dead | Conflict | NoCommonMajor
FAILURES = (Dead, Conflict, NoCommonMajor)


class _Patience(BaseReporter[Need, Candidate, str]):
    """Ends a search that keeps backtracking, which could otherwise go on for hours."""

    def __init__(self) -> None:
        self._left = _BACKTRACKING_STEPS
        self._backtracking = False

    def pinning(self, candidate: Candidate) -> None:
        self._left -= self._backtracking

    def resolving_conflicts(self, causes: Collection[RequirementInformation[Need, Candidate]]) -> None:
        self._backtracking = True
        builds = {id(cause.parent) for cause in causes if isinstance(cause.parent, Selection)}
        # The installer will search through the ordinary packages anyway, so those get less patience.
        self._left -= len(builds) or _BACKTRACKING_STEPS // 40
        if self._left < 0:
            raise ResolutionImpossible(causes)


def solve(search: Search) -> Solution:
    """Raises the failure of the most lenient attempt."""
    named_and_installed = any(
        wish.named & search.problem.installed_builds.keys() for wish in search.wishes.families.values()
    )
    attempts = [
        Terms(strict=strict, keep_named=keep)
        for keep in ((True, False) if named_and_installed else (True,))
        for strict in (True, False)
    ]
    for terms in attempts[:-1]:
        try:
            return _on_one_major(search, terms)
        except FAILURES:
            continue
    return _on_one_major(search, attempts[-1])


def _on_one_major(search: Search, terms: Terms) -> Solution:
    needs, problem = search.wishes.needs, search.problem
    solution = _keeping_installed_pins(search, needs, terms)
    touched = {selection.chooser.family for selection in solution.selections}
    bystanders = {
        build.package: major
        for build, _ in problem.installed_builds.values()
        if build.package == build.family.lead and build.family not in touched and (major := build.shared_cuda_major)
    }
    majors = solution.cuda_majors()
    if not majors or not (touched or bystanders) or len({*majors.values(), *bystanders.values()}) == 1:
        return solution
    majors |= bystanders
    needs = [
        *needs,
        *(Need(name=problem.installed_builds[name].build.name, parent="this environment") for name in bystanders),
    ]
    failures: dict[int, Failure] = {}
    seen = sorted(set(majors.values()), reverse=True)
    for major in dict.fromkeys([*seen, *range(seen[0], 10, -1)]):
        try:
            return _keeping_installed_pins(search, needs, replace(terms, cuda_major=major))
        except FAILURES as failure:
            failures[major] = failure
    raise NoCommonMajor(majors, failures)


def _keeping_installed_pins(search: Search, needs: Sequence[Need], terms: Terms) -> Solution:
    """Installed packages' pins count, unless the same solution replaces the package that has them."""
    while True:
        solution = _resolve(search, needs, terms)
        broken = [need for need in _broken_pins(search, solution) if need not in needs]
        if not broken:
            return solution
        needs = [*needs, *broken]


def _broken_pins(search: Search, solution: Solution) -> Iterator[Need]:
    problem = search.problem
    changed = {
        pick.build.package: pick.build
        for selection in solution.selections
        for pick in selection.picks
        if not pick.distribution
    }
    if not changed.keys() & problem.installed_builds.keys():
        return
    for name, distribution in problem.installed.items():
        replaced = name in solution.ordinaries and not solution.ordinaries[name].distribution
        member = problem.catalog.member(name)
        if replaced or (member and member.package.name in changed) or problem.catalog.is_runtime(name):
            continue
        for requirement in applicable(distribution.metadata.requires, problem.markers):
            need = replace(Need.of(requirement, f"the installed {distribution}"), limit_only=True)
            member = search.member(need)
            if member and member.package.name in changed and not need.allows(changed[member.package.name].version):
                yield need


def _resolve(search: Search, needs: Sequence[Need], terms: Terms) -> Solution:
    left: frozenset[str] = frozenset()
    search.look_ahead(needs)
    while True:
        provider = Provider(search, needs, terms, left)
        resolver: Resolver[Need, Candidate, str] = Resolver(provider, _Patience())
        try:
            result = resolver.resolve([need for need in needs if not need.limit_only], _ROUNDS)
        except (ResolutionTooDeep, InconsistentCandidate):
            if provider.dead_ends:
                raise provider.dead_ends[0] from None
            raise SmartinstallError("the requirements have too many combinations to search; add lower bounds") from None
        except ResolutionImpossible as error:
            if provider.dead_ends:
                raise provider.dead_ends[0] from None
            causes = [cause.requirement for cause in error.causes]
            names = {need.name for need in causes} - left
            by_build = [cause.parent.lead.family.name for cause in error.causes if isinstance(cause.parent, Selection)]
            if (
                by_build
                or not names
                or any(
                    search.problem.catalog.vendor_of(name) or (cuda_major_of(name) and terms.cuda_major)
                    for name in names
                )
            ):
                raise Conflict(
                    [*causes, *(need for need in needs if need.limit_only and need.name in names)], by_build
                ) from None
            left |= names  # no hardware is involved, so the installer has the last word
            continue
        found = result.mapping
        selections = [candidate for candidate in found.values() if isinstance(candidate, Selection)]
        families = {selection.chooser.family for selection in selections}
        # The application stepped back to before it used the framework, which nobody wants.
        if lost := next((dead for dead in provider.dead_ends if dead.chooser.family not in families), None):
            raise lost
        ordinaries = {name: candidate for name, candidate in found.items() if isinstance(candidate, Ordinary)}
        on_each = {name: list(result.criteria[name].iter_requirement()) for name in ordinaries}
        return Solution(selections, ordinaries, on_each, provider.dead_ends, terms)
