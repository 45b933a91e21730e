"""Record the indexes' listings of a family, and what the default index's wheels say of themselves."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from functools import partial
from urllib.parse import unquote

from .._catalog.family import Family, within
from .._model.releases import Link, Releases, wheel_tag
from .errors import Damaged
from .indexes import Indexes
from .snapshots import DEFAULT_INDEX, Snapshot, build_key


def record_family(family: Family, indexes: Indexes) -> Iterator[tuple[str, str, Snapshot]]:
    """Each snapshot, with its index and project. An index that fails is an error, not an empty snapshot."""
    today = date.today().isoformat()
    for name, package in family.packages.items():
        offers = [
            offer
            for offer in family.offers_of(name)
            if not offer.pages and not (package.compiles and not package.module)
        ]
        for vendor, project in dict.fromkeys((offer.vendor, offer.distribution or name) for offer in offers):
            if not vendor:
                snapshot = Snapshot(today, "The default index's listing, and one wheel of each release and system")
                links = _stable_wheels(indexes.releases(project), package.versions)
                for link in links:
                    snapshot.add("", link)
                _read_builds(snapshot, links, indexes, indexes.snapshot(DEFAULT_INDEX, project))
            else:
                offer = next(offer for offer in offers if offer.vendor == vendor)
                releases = indexes.vendor_releases(
                    vendor, project, folders=offer.folders, lead=(offer.packages or (project,))[0]
                )
                moved = indexes.vendors.get(vendor) != family.vendors[vendor].url
                snapshot = Snapshot(today, f"{'A mirror of ' * moved}{family.vendors[vendor].url}")
                for link in _stable_wheels(releases, package.versions):
                    snapshot.add(_folder(link, indexes.vendors[vendor]), link)
            for failure in indexes.outages.values():
                raise failure
            if snapshot.files:
                yield vendor or DEFAULT_INDEX, project, snapshot


def _stable_wheels(releases: Releases, versions: str) -> list[Link]:
    wanted = [version for version in releases if within(version, versions) and not version.is_prerelease]
    return [link for version in wanted for link in releases[version] if wheel_tag(link)]


def _folder(link: Link, base: str) -> str:
    """A vendor serves the same paths from several hosts, so only the variant's folder is kept."""
    folder = unquote(link.url.rpartition("/")[0].rpartition("/")[2])
    return "" if folder == base.rpartition("/")[2] else folder


def _read_builds(snapshot: Snapshot, links: list[Link], indexes: Indexes, earlier: Snapshot | None) -> None:
    """What an earlier snapshot knows of the same file is not read again."""
    samples = {build_key(link): link for link in sorted(links, key=lambda link: link.filename)}
    known = {key: earlier.contents(key) for key, link in samples.items() if earlier and earlier.has(link)}
    reads = {
        key: partial(indexes.client.contents, link, build=True) for key, link in samples.items() if not known.get(key)
    }
    for key, read in reads.items():
        indexes.client.memo.ahead(samples[key], read)
    for key, link in samples.items():
        with suppress(Damaged):  # as one of torch 1.7.0's is
            if contents := known.get(key) or reads[key]():
                snapshot.describe(link, contents)
