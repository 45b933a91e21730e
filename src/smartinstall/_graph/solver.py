"""Have uv answer a question about the graph."""

import re
from collections.abc import Collection, Iterator

from packaging.utils import canonicalize_name
from packaging.version import Version

from .._resolve.attempts import Conflict
from .._resolve.dependency import Dependency
from .._resolve.state import ResolverState
from .answers import recall_answer, remember_answer
from .available import AvailableReleases
from .graph import ROOT, Graph, Listing, Question
from .uv import UvResolver

_NAME = re.compile(r"[A-Za-z0-9][\w.-]*")


class GraphSolver:
    """For one request and one target."""

    def __init__(self, state: ResolverState, uv: UvResolver) -> None:
        self.state, self.inputs, self._uv = state, state.inputs, uv
        self.available = AvailableReleases(state)
        self.roots = state.user.dependencies

    def solve(self, question: Question) -> Graph | Conflict:
        """Raises CannotCheck if uv gives no answer."""
        available = self.available
        while True:
            listing, known_before = Listing(available, question), len(available.unknown)
            outcome = self._as_installed(listing) or recall_answer(self._uv.cache, listing) or self._ask_uv(listing)
            if isinstance(outcome, Graph):
                if not available.add_projects(found for on in outcome.dependencies.values() for found in on):
                    return outcome
            elif not available.admit_for(_dependencies_seen(listing)) and len(available.unknown) == known_before:
                return outcome

    def _as_installed(self, listing: Listing) -> Graph | None:
        """The graph, if the chosen builds and the installed packages that may stay are all that it takes."""

        def version_of(name: str) -> Version | None:
            if held := listing.question.held.get(name):
                return held.version
            version = listing.preferred(name)
            is_ordinary = not listing.is_framework(name) and name not in self.available.projects
            return version if version and is_ordinary and self.state.packages.installed(name, version) else None

        graph = Graph(listing, version_of)
        return graph if graph.is_consistent else None

    def _ask_uv(self, listing: Listing) -> Graph | Conflict:
        question, available = listing.question, self.available
        roots = [root for root in question.roots if not listing.leaves_out(root.name)]
        required = sorted((root for root in roots if not root.is_constraint), key=self._priority)
        names = {root.name for root in required} - question.held.keys()
        self.state.packages.prefetch(question.roots)
        available.admit_for(root for root in roots if root.name in names)
        if missing := [root for root in required if _lacks(listing, root)]:
            explanation = f"{missing[0].line} {available.why_missing(missing[0])}."
            return Conflict(explanation, frozenset(root.name for root in missing))

        requirements = list(listing.for_uv(root.line for root in required))
        constraints = list(listing.for_uv(f"{root.name}{root.specifier}" for root in roots if root.is_constraint))
        if question.lowest:
            listing.root_requirements, requirements = requirements, [question.lowest, ROOT]
        resolution = "lowest-direct" if question.lowest else self.inputs.rules.resolution
        known = (*question.preferred, *self.inputs.installed.distributions)
        preferred = {name: version for name in known if (version := listing.preferred(name))}
        answer = self._uv.resolve(listing, requirements, constraints, preferred, resolution)
        if isinstance(answer, str):
            return Conflict(answer, frozenset(canonicalize_name(word.rstrip(".")) for word in _NAME.findall(answer)))
        if conflict := self._avoided_framework(answer, listing):
            return conflict
        graph = Graph(listing, answer.get)
        remember_answer(self._uv.cache, listing, graph)
        return graph

    def _priority(self, root: Dependency) -> int:
        """uv settles packages in this order: an application gets its newest release, and a framework follows it."""
        return 1 if self.available.member(root.name) else 2 if self.inputs.is_plain(root.name) else 0

    def _avoided_framework(self, chosen: Collection[str], listing: Listing) -> Conflict | None:
        """To get round a framework that does not run, uv steps back to before a package used it. Nobody wants that."""
        available, served = self.available, list(listing.served.items())
        in_use = {member.family for member in map(available.member, chosen) if member}
        for (name, version), requirements in served:
            if requirements.problem and (member := available.member(name)) and member.family not in in_use:
                users = [
                    user
                    for (user, _), required in served
                    if any(dependency.name == name for dependency in available.dependencies_in(required, ()))
                ]
                unpinned = (root.name for root in listing.question.roots if not root.specifier)
                return Conflict(f"{name} {version} {requirements.problem}.", frozenset([name, *users, *unpinned]))
        return None


def _lacks(listing: Listing, root: Dependency) -> bool:
    """Whether uv need not even be asked. Looking for the releases may show the package to be unknown."""
    versions: Collection[Version] = listing.versions(root.name)
    return not any(map(listing.as_shown(root).allows, versions)) and not listing.leaves_out(root.name)


def _dependencies_seen(listing: Listing) -> Iterator[Dependency]:
    """The dependencies that uv met on its way, on the packages that it looked up."""
    available, served, looked_up = listing.available, list(listing.served.items()), set(listing.looked_up)
    seen = [*listing.question.roots]
    for _, requirements in served:
        seen += available.dependencies_in(requirements, ())
    extras: dict[str, set[str]] = {}
    for dependency in seen:
        extras.setdefault(dependency.name, set()).update(dependency.extras)
    for (name, _), requirements in served:
        if extras.get(name):
            seen += available.dependencies_in(requirements, extras[name])
    return (dependency for dependency in seen if dependency.name in looked_up)
