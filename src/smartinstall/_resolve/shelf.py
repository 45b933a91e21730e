"""The builds that the indexes hold of each package of the catalog, described as late as possible."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple
from urllib.parse import quote, unquote

from packaging.version import Version

from .._catalog.build import Build, Incompatibility
from .._catalog.family import Family, Offer, matches, within
from .._catalog.identify import Evidence, identify
from .._catalog.wheel_tags import WheelTags, platform_of
from .._environment.installed import Distribution
from .._index.indexes import Indexes
from .._machine.model import Machine, architecture_of
from .._model.metadata import Metadata, applicable
from .._model.releases import Link, Releases, python_allowed, wheel_tag
from .._model.variant import Variant
from .need import Need

# cpu-cxx11-abi, cu121_full and the like: special editions that share their variant's label.
_SIDE_FOLDER = re.compile(r"(cpu|cu[0-9]+)[-_].+")


@dataclass(frozen=True, kw_only=True)
class Pick:
    """A build, and where it is."""

    build: Build
    link: Link | None = None
    offer: Offer | None = field(default=None, repr=False, hash=False)
    distribution: Distribution | None = None  # set for the installed one

    @property
    def vendor(self) -> str:
        return self.build.origin

    @property
    def from_conda(self) -> bool:
        return self.distribution is not None and self.distribution.installer == "conda"

    @property
    def is_paired(self) -> bool:
        """Whether its page or the catalog says which lead it goes with."""
        return bool(self.build.facts.requires or (self.offer and self.offer.has_field("lead_version", "lead_line")))

    def needs(self, metadata: Metadata, markers: Mapping[str, str], extras: Iterable[str]) -> list[Need]:
        """What the build declares, and what the catalog knows it to need."""
        build = self.build
        parent, supplier = f"{build.name} {build.version}", (self.vendor, build.variant)
        needs = [Need.of(line, parent, supplier=supplier) for line in applicable(metadata.requires, markers, extras)]
        reason = build.facts.reason or f"{parent} needs it"
        needs += [Need.of(line, parent, reason) for line in applicable(build.facts.requires, markers)]
        added = applicable(self.offer.adds if self.offer else (), markers)
        return needs + [Need.of(line, parent, f"{build} loads it") for line in added]


class _Files(NamedTuple):
    """The files of one build, for every Python and system."""

    offer: Offer
    version: Version
    told: Variant | None
    links: list[Link]


class Shelf:
    def __init__(self, indexes: Indexes, machine: Machine, markers: dict[str, str]) -> None:
        self.indexes, self.machine, self.markers = indexes, machine, markers
        self.tags = WheelTags(machine)
        self._platform = platform_of(machine)
        self._memo = indexes.client.memo

    def offers(self, family: Family, package: str) -> tuple[Offer, ...]:
        """Those that are for this system."""
        ours = [architecture_of(gpu) for gpu in self.machine.gpus]
        return tuple(
            offer
            for offer in family.offers_of(package)
            if matches(self._platform, offer.platforms)
            and (not offer.for_gpus or any(t in ours for t in offer.for_gpus))
        )

    def look_ahead(self, family: Family, package: str, offers: tuple[Offer, ...]) -> None:
        for offer in offers:
            slow = (
                offer.vendor in self.indexes.vendors
                if offer.vendor
                else not self.indexes.is_at_hand(offer.distribution or package)
            )
            if slow and not offer.has_field("version", "lead_version", "lead_line", "variant"):
                self._memo.ahead((self, package, offer), partial(self._files, family, package, offer, None))

    def releases(
        self, family: Family, package: str, offers: tuple[Offer, ...], lead: Build | None = None
    ) -> list[Version]:
        """Newest first, and without labels."""
        self.look_ahead(family, package, offers[1:])
        found = {release for offer in offers for release in self._files(family, package, offer, lead)}
        return sorted(found, reverse=True)

    def picks(
        self,
        family: Family,
        package: str,
        offers: tuple[Offer, ...],
        release: Version,
        lead: Build | None = None,
        *,
        any_python: bool = False,
    ) -> Iterator[Pick]:
        """The builds of one release that install here, yanked ones too."""
        for offer in offers:
            for files in self._at(family, package, offer, release, lead):
                key = (self, id(files), lead and lead.variant, any_python)
                if pick := self._memo.get(key, partial(self._pick, family, package, files, lead, any_python)):
                    yield pick

    def why_uninstallable(
        self,
        family: Family,
        package: str,
        offers: tuple[Offer, ...],
        release: Version,
        lead: Build | None = None,
    ) -> Incompatibility:
        links = [
            link
            for offer in offers
            for files in self._at(family, package, offer, release, lead)
            for link in files.links
        ]
        if python := next((link.requires_python for link in links if self.tags.rank(wheel_tag(link) or "--")), None):
            return Incompatibility("no-wheel-for-platform", f"requires Python {python}")
        if endings := list(filter(None, map(wheel_tag, links))):
            return self.tags.incompatibility(endings)
        return Incompatibility("no-wheel-for-platform", "has no wheel, only source")

    def given(self, family: Family, package: str, link: Link, version: Version, lead: Build | None) -> Pick | None:
        """A wheel that the user named."""
        name = link.filename.partition("-")[0].lower().replace("_", "-")
        stated = (offer for offer in family.offers_of(package) if (offer.distribution or package) == name)
        offer = next((o for o in stated if not o.vendor and not o.extras), Offer(source="", distribution=name))
        told = Variant.mentioned_in(version.local or "")
        if lead and not told and family.packages[package].compiles:
            told = lead.variant
        return self._pick(family, package, _Files(offer, version, told, [link]), lead, False)

    def metadata(self, pick: Pick) -> Metadata:
        """Its own or, where the wheel cannot be read, that of PyPI's build of the same release."""
        if pick.distribution:
            return pick.distribution.metadata
        contents = self.indexes.contents(pick.build.name, pick.link, pick.vendor) if pick.link else None
        return contents.metadata if contents else self.recorded_metadata(pick)

    def needs(self, pick: Pick, extras: frozenset[str]) -> list[Need]:
        return self._memo.get((self, pick, extras), lambda: pick.needs(self.metadata(pick), self.markers, extras))

    def recorded_metadata(self, pick: Pick) -> Metadata:
        """Without a request, and without the GPU libraries, which differ between variants."""
        contents = pick.link and self.indexes.recorded_contents(pick.build.name, pick.link, by_name=True)
        if not contents:
            return Metadata()
        shared = [line for line in contents.metadata.requires if not re.match("nvidia|cuda|triton", line)]
        return contents.metadata._replace(requires=tuple(shared))

    def _at(self, family: Family, package: str, offer: Offer, release: Version, lead: Build | None) -> list[_Files]:
        listing = self._files(family, package, offer, lead)
        if offer.has_field("version") and release in listing:
            listing = self._files(family, package, offer, lead, release)
        return listing.get(release, [])

    def _files(
        self, family: Family, package: str, offer: Offer, lead: Build | None, release: Version | None = None
    ) -> dict[Version, list[_Files]]:
        lead = lead if offer.has_field("lead_version", "lead_line", "variant") else None
        key = (self.indexes, package, offer, lead and (lead.version, lead.variant), release)
        return self._memo.get(key, partial(self._list, family, package, offer, lead, release))

    def _list(
        self, family: Family, package: str, offer: Offer, lead: Build | None, release: Version | None
    ) -> dict[Version, list[_Files]]:
        name = offer.distribution or package
        if not offer.vendor:
            releases = self.indexes.releases(name)
        elif offer.vendor not in self.indexes.vendors:
            releases = {}
        elif offer.has_field("version") and release is None:
            # There is a page for each release, and the default index says which releases there are.
            known = [*self.indexes.releases(name), *self._in_one_place(family, name, offer)]
            return {Version(version.public): [] for version in known if within(version, offer.versions)}
        else:
            releases = self._from_vendor(family, name, offer, lead, release)
        listing: dict[Version, list[_Files]] = {}
        for version, links in releases.items():
            if within(version, offer.versions):
                by_variant: dict[Variant | None, list[Link]] = {}
                for link in links:
                    folder = unquote(link.url.rpartition("/")[0].rpartition("/")[2])
                    if not _is_stray(folder, version, offer):
                        told = (
                            Variant.mentioned_in(version.local or "")
                            or _told_by(folder)
                            or (lead.variant if lead else None)
                        )
                        by_variant.setdefault(told, []).append(link)
                files = [_Files(offer, version, told, links) for told, links in by_variant.items()]
                listing.setdefault(Version(version.public) if version.local else version, []).extend(files)
        return {release: files for release, files in listing.items() if files}

    def _from_vendor(
        self, family: Family, name: str, offer: Offer, lead: Build | None, release: Version | None
    ) -> Releases:
        if not offer.pages:
            first = (offer.packages or (name,))[0]
            return self.indexes.vendor_releases(offer.vendor, name, folders=offer.folders, lead=first)
        fields = {"project": name, "version": release, "variant": lead and lead.variant}
        fields |= {
            "lead_version": lead and lead.release,
            "lead_line": lead and f"{lead.version.major}.{lead.version.minor}",
        }
        pages = [quote(page.format_map(fields)) for page in offer.pages]
        return self.indexes.vendor_releases(offer.vendor, name, pages) or self._in_one_place(family, name, offer)

    def _in_one_place(self, family: Family, name: str, offer: Offer) -> Releases:
        """A mirror may not keep the vendor's pages, and then only a label says what each file is for."""
        if self.indexes.vendors[offer.vendor] == family.vendors[offer.vendor].url:
            return {}
        releases = self.indexes.vendor_releases(offer.vendor, name, (f"{name}/", ""))
        return {version: links for version, links in releases.items() if version.local or offer.for_gpus}

    def _pick(self, family: Family, package: str, files: _Files, lead: Build | None, any_python: bool) -> Pick | None:
        python = self.markers["python_full_version"]
        ranked = [
            (link.yanked, rank, not link.url.startswith("file:"), -_build_number(link), link)
            for link in files.links
            if (ending := wheel_tag(link))
            and (rank := self.tags.rank(ending) or (any_python and self.tags.suits_system(ending) and (999, 0)))
            and (any_python or python_allowed(link.requires_python, python))
        ]
        if not ranked:
            return None
        link, offer = min(ranked)[-1], files.offer

        def look_inside() -> Evidence:
            name = offer.distribution or package
            has_build_files = offer.stated_variant is None and bool(family.packages[package].module)
            contents = self.indexes.contents(name, link, offer.vendor, build=has_build_files)
            contents = contents or (None if offer.vendor else self.indexes.recorded_contents(name, link, by_name=True))
            if contents is None:
                return Evidence()
            return Evidence(
                contents.variant,
                contents.gpus,
                tuple(applicable(contents.metadata.requires, self.markers, offer.extras)),
            )

        vendors = {gpu.vendor for gpu in self.machine.gpus}
        build = identify(
            family,
            package,
            offer,
            files.version,
            self._platform,
            told=files.told,
            lead=lead,
            look_inside=look_inside,
            targets_matter=lambda variant: variant.vendor in vendors,
        )
        return Pick(build=build, link=link, offer=offer)


def _told_by(folder: str) -> Variant | None:
    return Variant.parse(folder) if folder[:1] in "cxr" else None


def _is_stray(folder: str, version: Version, offer: Offer) -> bool:
    """Whether a vendor's file is a special edition, such as `+cpu.cxx11.abi`."""
    if not offer.vendor or offer.pages or offer.for_gpus:
        return False
    label = version.local or ""
    return bool(_SIDE_FOLDER.fullmatch(folder) or (Variant.mentioned_in(label) and not Variant.parse(label)))


def _build_number(link: Link) -> int:
    parts = link.filename.split("-")
    return int(found[0]) if len(parts) == 6 and (found := re.match("[0-9]{1,9}", parts[2])) else 0
