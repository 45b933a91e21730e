"""Candidates for the packages that are not bound to hardware, read only to see what they bring in."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from packaging.version import Version

from .._environment.installed import Distribution
from .._formats.requirement import InstallRequirement, parse_requirement
from .._model.metadata import Metadata, applicable
from .._model.releases import Link, Releases, parse_version, python_allowed, wheel_tag
from .._model.variant import Variant
from .need import Need, contradictory, names_prerelease
from .problem import Problem
from .shelf import Shelf


@dataclass(frozen=True, kw_only=True)
class Ordinary:
    name: str
    version: Version | None = None  # None: whichever the installer takes
    distribution: Distribution | None = None  # set for the installed one
    link: Link | None = field(default=None, compare=False)
    entry: InstallRequirement | None = field(default=None, compare=False)  # for a path or URL
    extras: frozenset[str] = field(default=frozenset(), compare=False)
    vendor: str = ""  # set for a name that only a vendor may supply
    supplier: Need | None = field(default=None, compare=False)  # the need that binds it to that vendor
    unread: bool = field(default=False, compare=False)  # it may bring in more than we can see

    def satisfies(self, need: Need) -> bool:
        if not need.extras <= self.extras or (need.entry and need.entry.location and not self.entry):
            return False
        return self.version is None or need.allows(self.version)

    def __str__(self) -> str:
        return f"{self.name} {self.version or ''}".strip()


class Ordinaries:
    def __init__(self, problem: Problem, shelf: Shelf) -> None:
        self._problem, self._shelf, self._indexes = problem, shelf, problem.indexes

    def candidates(self, name: str, needs: Sequence[Need], *, look: bool = True) -> Iterator[Ordinary]:
        """Best first. Without `look`, the choice is left to the installer."""
        problem = self._problem
        blank = Ordinary(name=name, extras=frozenset().union(*(need.extras for need in needs)))
        installed = None if name in problem.damaged else problem.installed.get(name)
        if entry := next((need.entry for need in needs if need.entry and need.entry.location), None):
            metadata = problem.read_project(entry)
            yield replace(
                blank,
                entry=entry,
                version=parse_version(metadata.version) if metadata else None,
                unread=not metadata,
            )
            return
        if not look:
            yield replace(blank, unread=True)
            return
        if contradictory(needs):
            return
        upgrading = problem.upgrade and any(not need.parent and not need.limit_only for need in needs)
        if installed and not upgrading and all(need.allows(installed.version) for need in needs):
            yield replace(blank, version=installed.version, distribution=installed)
        supplier = next((need for need in needs if need.supplier), needs[0])
        if vendor := problem.catalog.vendor_of(name, supplier.supplier[0] if supplier.supplier else ""):
            yield from self._from_vendor(replace(blank, vendor=vendor.name, supplier=supplier), needs)
        elif problem.catalog.is_plain(name) and not blank.extras:
            yield blank
        else:
            found = False
            for candidate in self._from(releases := self._indexes.releases(name), blank, needs):
                found = True
                yield candidate
            # A build whose own library is missing is no build. Any other gap is the installer's to report.
            if not found and not (releases and (supplier.supplier or problem.catalog.is_runtime(name))):
                yield replace(blank, unread=True)

    def can_meet(self, need: Need) -> bool:
        return self._problem.no_deps or any(self.candidates(need.name, [need]))

    def _from_vendor(self, blank: Ordinary, needs: Sequence[Need]) -> list[Ordinary]:
        name, variant = blank.name, blank.supplier.supplier[1] if blank.supplier and blank.supplier.supplier else None

        def is_ours(version: Version) -> bool:
            label = Variant.mentioned_in(version.local or "")
            return not (label and variant) or label.agrees_with(variant)

        for page in (f"{name}/", *([f"{variant}/{name}/", f"{variant}/"] if variant else []), ""):
            releases = self._indexes.vendor_releases(blank.vendor, name, [page])
            ours = {version: links for version, links in releases.items() if is_ours(version)}
            if found := list(self._from(ours, blank, needs)):
                return found
        return []

    def _from(self, releases: Releases, blank: Ordinary, needs: Sequence[Need]) -> Iterator[Ordinary]:
        python, pinned = self._shelf.markers["python_full_version"], any(need.is_exact for need in needs)
        prereleases = self._problem.prereleases or names_prerelease(needs)
        # Pre-releases that nobody asked for come only where nothing else does.
        ordered = sorted(
            releases, key=lambda version: (prereleases or not version.is_prerelease, version), reverse=True
        )
        seen_wheel = seen_any = False
        for version in ordered:
            if seen_any and version.is_prerelease and not prereleases:
                return
            if not all(need.allows(version) for need in needs):
                continue
            links = [
                link
                for link in releases[version]
                if (pinned or not link.yanked) and python_allowed(link.requires_python, python)
            ]
            wheels = {link: ending for link in links if (ending := wheel_tag(link))}
            ranked = [
                (rank, not link.url.startswith("file:"), link)
                for link, ending in wheels.items()
                if (rank := self._shelf.tags.rank(ending))
            ]
            source = [link for link in links if link not in wheels]
            if ranked or (source and not seen_wheel):
                seen_wheel, seen_any = seen_wheel or bool(ranked), True
                # Another system's wheel tells what a source release needs, without a build.
                link = min(ranked)[-1] if ranked else source[0] if blank.supplier else next(iter(wheels), source[0])
                yield replace(blank, version=version, link=link)

    def metadata(self, candidate: Ordinary) -> Metadata | None:
        if candidate.distribution:
            return candidate.distribution.metadata
        if candidate.entry:
            return self._problem.read_project(candidate.entry)
        contents = candidate.link and self._indexes.contents(candidate.name, candidate.link, candidate.vendor)
        return contents.metadata if contents else None

    def is_unread(self, candidate: Ordinary) -> bool:
        return candidate.unread or (candidate.link is not None and self.metadata(candidate) is None)

    def dependencies(self, candidate: Ordinary) -> list[Need]:
        metadata = None if self._problem.no_deps else self.metadata(candidate)
        supplier = candidate.supplier.supplier if candidate.supplier else None
        needs = []
        for requirement in applicable(metadata.requires if metadata else (), self._shelf.markers, candidate.extras):
            need = Need.of(requirement, str(candidate), supplier=supplier)
            needs.append(
                replace(need, entry=parse_requirement(f"{need.name} @ {requirement.url}")) if requirement.url else need
            )
        return needs

    def look_ahead(self, needs: Sequence[Need]) -> None:
        """Fetch in the background what these needs will probably lead to."""
        problem = self._problem
        for need in needs:
            name, installed = need.name, problem.installed.get(need.name)
            settled = (installed and need.allows(installed.version) and not problem.upgrade) or need.limit_only
            skipped = (problem.catalog.is_plain(name) and not need.extras) or (need.entry and need.entry.location)
            if not (settled or skipped or problem.catalog.vendor_of(name) or self._indexes.is_at_hand(name)):
                self._indexes.client.memo.ahead((name, need.specifier, need.extras), partial(self._follow, need))

    def _follow(self, need: Need) -> None:
        if self._problem.catalog.member(need.name):
            self._indexes.releases(need.name)  # the vendors' pages wait until the need is certain
        elif first := next(self.candidates(need.name, [need]), None):
            self.look_ahead(self.dependencies(first))
