"""smartinstall snapshot: record the indexes' listings, and what the default index's wheels say of themselves."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import partial
from pathlib import Path

from .._backends.base import Context
from .._backends.indexes import credentials_for, open_indexes
from .._backends.opening import open_installer
from .._catalog.catalog import Catalog
from .._catalog.family import Family, Offer, VendorIndex, in_range
from .._formats.request import Request
from .._index.client import IndexClient
from .._index.errors import DamagedArchive, Outage
from .._index.repository import IndexRepository
from .._index.snapshots import DEFAULT_INDEX, Snapshot, build_key
from .._model.errors import UsageError
from .._model.releases import Link, Releases, wheel_tag
from .._model.urls import folder_of
from .._system.files import write_atomically


def record_snapshots(context: Context, arguments: Sequence[str], families: Sequence[str]) -> dict[Path, Snapshot]:
    """Write them into the folder of `settings.snapshots`. `arguments` are pip's options; no `families` means all."""
    catalog, request = context.catalog, Request.from_arguments(arguments, context.tool)
    if request.requirements:
        raise UsageError(
            f"snapshot takes no requirement; for one framework, say --family {request.requirements[0].name}"
        )
    if unknown := set(families) - catalog.families.keys():
        raise UsageError(f"--family {min(unknown)}: the families are {', '.join(sorted(catalog.families))}")
    installer = open_installer(context, request.options)
    client, indexes = open_indexes(context, installer, credentials_for(installer), refresh=True, main_only=True)
    recorder = _Recorder(catalog, client, IndexRepository(client, indexes))
    try:
        recorded = [found for name in families or catalog.families for found in recorder.record(catalog.families[name])]
    except Outage as outage:
        raise outage.failure from None  # an index that fails is an error, not an empty snapshot
    finally:
        client.close()
    # Only now, so that a failure leaves the old snapshots whole.
    files = {Path(context.settings.snapshots, index, f"{project}.json"): found for index, project, found in recorded}
    for path, snapshot in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, snapshot.to_bytes())
    return files


@dataclass(frozen=True)
class _Recorder:
    catalog: Catalog
    client: IndexClient
    repository: IndexRepository

    def record(self, family: Family) -> Iterator[tuple[str, str, Snapshot]]:
        """Each snapshot that has any files, with its index and project."""
        for package in family.packages.values():
            if package.compiles and not package.module:
                continue
            first_offers: dict[tuple[str, str], Offer] = {}
            for offer in family.offers_of(package.name):
                if not offer.pages:
                    first_offers.setdefault((offer.vendor_index, offer.distribution_of(package.name)), offer)
            for (index, project), offer in first_offers.items():
                if index:
                    snapshot = self._of_vendor_index(family.vendor_indexes[index], offer, project, package.versions)
                else:
                    snapshot = self._of_default_index(family, project, package.versions)
                if snapshot.files:
                    yield index or DEFAULT_INDEX, project, snapshot

    def _of_vendor_index(self, index: VendorIndex, offer: Offer, project: str, versions: str) -> Snapshot:
        lead = offer.packages[0] if offer.packages else project
        try:
            releases = self.repository.vendor_releases(index.name, project, folders=offer.folders, lead=lead)
        except Outage as outage:
            if not outage.project:
                raise
            releases = {}  # the index works, and no longer has this project
        address = self.repository.vendor_indexes.get(index.name, "")
        # A vendor serves the same paths from several hosts, so only the variant's folder is kept.
        top_folder = address.rpartition("/")[2]
        wheels = [
            ("" if folder_of(link) == top_folder else folder_of(link), link)
            for link in _stable_wheels(releases, versions)
        ]
        origin = index.url if address == index.url else f"A mirror of {index.url}"
        return Snapshot.of(date.today().isoformat(), origin, wheels, {})

    def _of_default_index(self, family: Family, project: str, versions: str) -> Snapshot:
        links = _stable_wheels(self.repository.releases(project), versions)
        samples = {build_key(link): link for link in sorted(links, key=lambda link: link.filename)}
        # The repository answers from the earlier snapshot for a file that this has.
        inspect = partial(self.repository.inspect, project, rules=self.catalog.inspection_rules(family))
        for link in samples.values():
            self.client.prefetcher.submit(inspect, link)
        builds = {}
        for key, link in samples.items():
            with suppress(DamagedArchive):  # as one of torch 1.7.0's is
                if info := inspect(link):
                    builds[key] = info
        origin = "The default index's listing, and one wheel of each release and system"
        return Snapshot.of(date.today().isoformat(), origin, [("", link) for link in links], builds)


def _stable_wheels(releases: Releases, versions: str) -> list[Link]:
    wanted = [version for version in releases if in_range(version, versions) and not version.is_prerelease]
    return [link for version in wanted for link in releases[version] if wheel_tag(link)]
