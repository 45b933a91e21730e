"""What there is to choose from in one family: on the indexes, given by the user, or installed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from urllib.parse import unquote

from packaging.version import Version

from .._catalog.build import Build
from .._catalog.family import Family, Offer, within
from .._index.settings import as_url
from .._model.releases import Link, parse_version
from .._model.variant import CPU
from .need import Need, names_prerelease, without_labels
from .problem import Problem
from .shelf import Pick, Shelf
from .wishes import Wish

_LOOK_AHEAD = 2


@dataclass(frozen=True, eq=False)
class Stock:
    problem: Problem
    shelf: Shelf
    family: Family
    wish: Wish
    names: frozenset[str]  # the lead's distributions to keep to, where other packages insist on those

    def offers(self, package: str, lead: Build | None = None) -> tuple[Offer, ...]:
        origin = lead.origin if lead else None
        return tuple(offer for offer in self._offers[package] if not offer.with_lead or offer.vendor == origin)

    @cached_property
    def _offers(self) -> dict[str, list[Offer]]:
        """By package, those that could matter on this machine. The others' pages are never fetched."""
        target, installed = self.problem.target, self.problem.installed_builds.get(self.family.lead)
        variants = [*self.wish.variants, target.variant or CPU, installed.build.variant if installed else CPU]
        vendors = {None, *(gpu.vendor for gpu in target.machine.gpus), *(variant.vendor for variant in variants)}
        wrote_gpu = any(variant.vendor for variant in self.wish.variants)
        toolkit = Version(target.machine.cuda_toolkit or "0")

        def matters(package: str, offer: Offer) -> bool:
            if offer.on_request and not self.wish.extras >= set(offer.extras):
                return False
            if not wrote_gpu and not within(toolkit, offer.for_toolkit):
                return False
            if self.names and package == self.family.lead:
                return (offer.distribution or package) in self.names
            return (offer.stated_variant or CPU).vendor in vendors

        return {
            package: [offer for offer in self.shelf.offers(self.family, package) if matters(package, offer)]
            for package in self.family.packages
        }

    def look_ahead(self, package: str) -> None:
        """Fetch in the background its pages and its lead's, and what their newest wheels say."""
        client = self.shelf.indexes.client

        def read_newest(name: str) -> None:
            releases = self.releases(name)
            for release in releases[:_LOOK_AHEAD] if client.went_online else ():
                client.memo.ahead((self, name, release), partial(self.picks, name, release))

        for name in (self.family.lead, package):
            if name not in self.problem.installed_builds or self.problem.upgrade:
                self.shelf.look_ahead(self.family, name, self.offers(name))
                client.memo.ahead((self, name), partial(read_newest, name))

    def releases(self, package: str, needs: Sequence[Need] = (), lead: Build | None = None) -> list[Version]:
        """The releases that the needs allow, newest first."""
        if package in self.wish.files:
            return [Version(version.public) for _, version in self._given(package)]
        limits = [replace(need, specifier=without_labels(need.specifier)) for need in needs if need.specifier]
        prereleases = self.problem.prereleases or names_prerelease(needs)
        allowed = [
            release
            for release in self.shelf.releases(self.family, package, self.offers(package, lead), lead)
            if (prereleases or not release.is_prerelease) and all(need.allows(release) for need in limits)
        ]
        current = [release for release in allowed if within(release, self.family.packages[package].versions)]
        return current or (allowed if limits else [])

    def picks(self, package: str, release: Version, lead: Build | None = None) -> list[Pick]:
        """The builds of one release that install here."""
        if package in self.wish.files:
            given = (self.shelf.given(self.family, package, *file, lead) for file in self._given(package))
            return list(filter(None, given))
        return list(self.shelf.picks(self.family, package, self.offers(package, lead), release, lead))

    def _given(self, package: str) -> Iterator[tuple[Link, Version]]:
        url, _, fragment = as_url(self.wish.files[package].location or "").partition("#")
        filename = unquote(url.partition("?")[0].rpartition("/")[2])
        parts = filename.split("-")
        if len(parts) in (5, 6) and (version := parse_version(parts[1])):
            yield Link(url, filename, fragment.partition("sha256=")[2][:64]), version

    def every_build(self) -> Iterator[Build]:
        """The lead's builds for this system, of any version and for any Python."""
        package, offers = self.family.packages[self.family.lead], self.offers(self.family.lead)
        for release in self.shelf.releases(self.family, package.name, offers):
            if within(release, package.versions) and not release.is_prerelease:
                for pick in self.shelf.picks(self.family, package.name, offers, release, any_python=True):
                    yield pick.build

    def installed(self, package: str) -> Pick | None:
        """The installed build, if it is whole."""
        found = self.problem.installed_builds.get(package)
        if found is None or found.build.name in self.problem.damaged:
            return None
        return Pick(build=found.build, distribution=found.distribution)
