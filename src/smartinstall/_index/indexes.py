"""Find a project's files on the installer's indexes and on the vendors'."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from .._model.releases import Link, Releases, releases_of
from .._model.variant import Variant
from . import snapshots
from .client import Client
from .contents import Contents
from .errors import Forbidden, IndexFailure, NotCached, VendorDown
from .pages import Page


class Indexes:
    """Only the main index's failure is raised. Any other's is noted in `outages` for the planner to weigh."""

    def __init__(
        self,
        client: Client,
        default_index: Callable[[], str],
        vendors: Mapping[str, str],
        snapshot_folders: Sequence[Path] = (),
        recorded: frozenset[str] = frozenset(),
    ) -> None:
        """`vendors` has the address of each that is not off; those in `recorded` answer from snapshots."""
        self.client, self.vendors, self._recorded = client, vendors, recorded
        self._default_index = default_index
        self._snapshot_folders = (*snapshot_folders, snapshots.SHIPPED)
        self.outages: dict[str, IndexFailure] = {}  # by the vendor's name, or an extra index's address
        self.refused: list[tuple[str, str]] = []  # a vendor, and a project that its snapshot has
        self.snapshots_used: dict[str, snapshots.Snapshot] = {}
        self._memo = client.memo

    def afresh(self, recorded: frozenset[str] = frozenset()) -> "Indexes":
        """A new look, without the vendors that have failed, or with those in `recorded` from snapshots."""
        again = Indexes(self.client, self._default_index, self.vendors, self._snapshot_folders, recorded)
        again.outages = {name: failure for name, failure in self.outages.items() if name not in recorded}
        return again

    def snapshot(self, index: str, project: str) -> snapshots.Snapshot | None:
        return self._memo.get((index, project), partial(snapshots.load, index, project, self._snapshot_folders))

    def _main_index(self) -> str:
        return self.client.settings.index_url or self._memo.get("default index", self._default_index)

    def _project_pages(self, project: str) -> list[str]:
        """The extra indexes' pages, then the main one's."""
        settings = self.client.settings
        indexes = () if settings.no_index else (*settings.extra_index_urls, self._main_index())
        return [f"{index.rstrip('/')}/{project}/" for index in indexes]

    def is_at_hand(self, project: str) -> bool:
        return all(map(self.client.is_at_hand, self._project_pages(project)))

    def releases(self, project: str) -> Releases:
        """What the installer itself would find."""
        return self._memo.get((self, project), partial(self._releases, project))

    def _releases(self, project: str) -> Releases:
        settings, pages = self.client.settings, self._project_pages(project)
        links = [link for url in settings.find_links for link in self._optional(url, url)]
        for url in pages:
            found = (
                self._main(url, project) if url is pages[-1] else self._optional(url, url.removesuffix(f"/{project}/"))
            )
            links += found
            if found and settings.first_index_wins:
                break
        return releases_of(project, links)

    def _main(self, url: str, project: str) -> list[Link]:
        try:
            page = self.client.page(url)
        except NotCached:
            return self._recorded_links(snapshots.DEFAULT_INDEX, project, None) or []
        except Forbidden:
            # Object storage answers so for a missing project, but then its front page loads.
            if not self.client.page(url.removesuffix(f"{project}/")) or self.snapshot(snapshots.DEFAULT_INDEX, project):
                raise
            return []
        return page.links if page else []

    def _optional(self, url: str, index: str) -> list[Link]:
        try:
            return page.links if index not in self.outages and (page := self._page(url)) else []
        except IndexFailure as failure:
            self.outages.setdefault(index, failure)
            return []

    def _page(self, url: str) -> Page | None:
        try:
            return self.client.page(url)
        except Forbidden:
            return None

    def _recorded_links(self, index: str, project: str, base: str | None) -> list[Link] | None:
        if snapshot := self.snapshot(index, project):
            self.snapshots_used[index] = snapshot
            return snapshot.links(base)
        return None

    def vendor_releases(
        self,
        vendor: str,
        project: str,
        pages: Sequence[str] = (),
        folders: Sequence[str] = (),
        lead: str = "",
    ) -> Releases:
        """The project's files in every variant, or those on `pages`. A vendor that is off has none.

        `folders` are the variants to try if the index does not list them. `lead` is a project that the
        index must have; its page tells the layout, and tells a blocking proxy's 403 from a missing page's.
        """
        key = (self, vendor, project, tuple(pages), lead)
        return self._memo.get(key, partial(self._vendor_releases, vendor, project, pages, folders, lead))

    def _vendor_releases(
        self, vendor: str, project: str, pages: Sequence[str], folders: Sequence[str], lead: str
    ) -> Releases:
        base = self.vendors.get(vendor)
        if base is None or vendor in self.outages:
            return {}
        if vendor in self._recorded:
            return releases_of(project, self._recorded_links(vendor, project, self._plain(base)) or ())
        try:
            if pages:
                links = self._links(*(f"{base}/{page}" for page in pages))
            else:
                links = self._in_layout(base, project, folders, lead)
                if not links and self.snapshot(vendor, project) and self._is_forbidden(f"{base}/{project}/"):
                    self.refused.append((vendor, project))
        except IndexFailure as failure:
            recorded = (
                self._recorded_links(vendor, project, self._plain(base)) if isinstance(failure, NotCached) else None
            )
            if recorded is None and not (isinstance(failure, NotCached) and self.snapshot(vendor, lead)):
                self.outages.setdefault(vendor, failure)
            links = recorded or []
        return releases_of(project, links)

    def _is_forbidden(self, url: str) -> bool:
        try:
            self.client.page(url)
        except Forbidden:
            return True
        return False

    def _plain(self, url: str) -> str:
        return self.client.credentials.take_from(url)

    def _links(self, *urls: str) -> list[Link]:
        """The files on the first of these pages that has any."""
        return next((page.links for url in urls if (page := self._page(url)) and page.links), [])

    def _in_layout(self, base: str, project: str, folders: Sequence[str], lead: str) -> list[Link]:
        if links := self._links(f"{base}/{project}/"):
            return links
        if lead != project and self._links(f"{base}/{lead}/"):
            return []
        front = self._page(f"{base}/")
        listed = [name for name in front.folders if Variant.parse(name)] if front else []
        jobs = [
            partial(self._links, f"{base}/{folder}/{project}/", f"{base}/{folder}/")
            for folder in listed or (() if front and front.links else folders)
        ]
        for job in jobs:
            self._memo.ahead(job.args, job)
        links = [*(front.links if front else ()), *(link for job in jobs for link in job())]
        if lead == project and not releases_of(project, links):
            self.client.page(f"{base}/{project}/")  # raises the 403, if that was the answer
            raise IndexFailure(f"{base}/", f"it lists no {project}")
        return links

    def recorded_contents(self, project: str, link: Link, *, by_name: bool = False) -> Contents | None:
        """What the snapshot knows of this very file or, `by_name`, of PyPI's build of its release."""
        snapshot = self.snapshot(snapshots.DEFAULT_INDEX, project)
        if snapshot is None or not link.filename.endswith(".whl") or not (by_name or snapshot.has(link)):
            return None
        version, platform = snapshots.build_key(link).split()
        return snapshot.contents(f"{version.partition('+')[0]} {platform}")

    def contents(self, project: str, link: Link, vendor: str = "", *, build: bool = False) -> Contents | None:
        """What is inside a file; None if that cannot be had."""
        if vendor in self._recorded:
            return None
        try:
            return self.recorded_contents(project, link) or self.client.contents(link, build=build)
        except NotCached:
            return None
        except IndexFailure as failure:
            if not vendor:
                raise
            self.outages.setdefault(vendor, failure)
            raise VendorDown(link.url, failure.reason) from None
