"""Search the installer's own indexes for a project as the installer would, and stop wherever it would stop.

pip merges all the indexes that answer. uv asks them in order, and by default goes on only from one that says "not
found". That is what keeps a stranger's package from taking the place of a private one of the same name.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from packaging.version import Version

from .._model.errors import IndexFailure
from .._model.releases import Cutoffs, Link, Releases, uploaded_before
from .._model.text import without_login
from .._system.threads import ComputeOnce
from .client import IndexClient
from .errors import ErrorStatus, Forbidden, NotCached, Outage
from .pages import Page
from .settings import FIRST_INDEX, FIRST_MATCH

_NO_FILES = Page([], [])


class _Listing(NamedTuple):
    """A project's files in one place."""

    address: str  # the index's address; empty for a --find-links page
    releases: Releases


class _MergedReleases(Mapping[Version, list[Link]]):
    """A project's files in several places. A release is put together only when it is asked for."""

    def __init__(self, listings: Sequence[_Listing], strategy: str) -> None:
        self._listings, self._strategy = listings, strategy
        self._versions = dict.fromkeys(version for listing in listings for version in listing.releases)

    def __getitem__(self, version: Version) -> list[Link]:
        if version not in self._versions:
            raise KeyError(version)
        merged: list[Link] = []
        is_fallback = False
        for source, (index, releases) in enumerate(self._listings):
            links = releases.get(version, [])
            merged += [link.from_source(source, is_fallback=is_fallback) for link in links] if source else links
            if self._strategy and index:
                is_fallback |= bool(releases if self._strategy == FIRST_MATCH else links)
        return merged

    def __iter__(self) -> Iterator[Version]:
        return iter(self._versions)

    def __len__(self) -> int:
        return len(self._versions)


class IndexSearch:
    """The search of one installer's indexes.

    A failure that ends the installer's search raises IndexFailure. A failure that the installer would go on from raises
    Outage.
    """

    def __init__(
        self,
        client: IndexClient,
        default_index: Callable[[], str],
        recorded_links: Callable[[str], list[Link]],
        left_out: Collection[str],
    ) -> None:
        """`recorded_links` stands in for the main index offline. The indexes in `left_out` have failed before."""
        self._client, self._settings, self._left_out = client, client.settings, left_out
        self._default_index, self._recorded_links = ComputeOnce(default_index), recorded_links
        self._listings = ComputeOnce(self._search)
        self._forbidden: dict[str, Forbidden] = {}  # by index
        self._answered: set[str] = set()  # the indexes that have given a page

    def releases(self, project: str, cutoffs: Cutoffs) -> Releases:
        """A project's releases. Of two files that are alike, the one that the installer prefers comes first."""
        listings = []
        for index, releases in self._listings(project):
            cutoff = cutoffs.of(project, self._settings.rules_for(index).cutoff)
            listings.append(_Listing(index, uploaded_before(cutoff, releases) if cutoff else releases))
        return listings[0].releases if len(listings) == 1 else _MergedReleases(listings, self._settings.strategy)

    def is_on_own_index(self, project: str) -> bool:
        """Whether the user has put an index of their own in the default one's place, for this project."""
        indexes = self._indexes(project)
        if self._settings.strategy in (FIRST_INDEX, FIRST_MATCH):
            first = next((listing.address for listing in self._listings(project) if listing.address), None)
            indexes = [first] if first else indexes
        return bool(indexes) and without_login(indexes[-1]) != self._default_index().rstrip("/")

    def is_cached(self, project: str) -> bool:
        return all(self._client.is_cached(self._page_of(index, project)) for index in self._indexes(project))

    def refusals(self) -> list[IndexFailure]:
        """One refusal from each index that has answered nothing but 403, as it does for an expired token."""
        silent = (index for index in list(self._forbidden) if index not in self._answered)
        return [self._forbidden[index] for index in silent if not self._has_front_page(index)]

    def _search(self, project: str) -> list[_Listing]:
        """The places that have any file of the project, in the order in which the installer prefers them."""
        settings = self._settings
        found = (self._page_to_find(url).releases(project) for url in settings.find_links)
        on_pages = [_Listing("", releases) for releases in found if releases]
        try:
            on_indexes = [listing for listing in self._on_indexes(project) if listing.releases]
        except _SearchEnded as ended:
            if not on_pages:
                raise ended.failure from None
            return on_pages
        if settings.strategy:
            return [*on_pages, *on_indexes]
        # pip takes the last of equal files, and reads --find-links, the main index, and then the extra ones.
        main = self._indexes(project)[-1:]
        in_pips_order = [*on_pages, *sorted(on_indexes, key=lambda listing: listing.address not in main)]
        return in_pips_order[::-1]

    def _indexes(self, project: str) -> list[str]:
        """The addresses of the indexes to search for a project: the extra indexes, then the main one."""
        settings = self._settings
        if project in settings.package_indexes:
            return [settings.package_indexes[project].rstrip("/")]
        if settings.no_index:
            return []
        return [url.rstrip("/") for url in (*settings.extra_index_urls, settings.index_url or self._default_index())]

    def _page_of(self, index: str, project: str) -> str:
        rules = self._settings.rules_for(index)
        return rules.flat_page or f"{rules.proxy or index}/{project}/"

    def _on_indexes(self, project: str) -> Iterator[_Listing]:
        indexes = self._indexes(project)
        for index in indexes[:-1]:
            page = self._page_on_extra_index(index, project)
            releases = page.releases(project) if page else {}
            yield _Listing(index, releases)
            if self._settings.strategy != FIRST_INDEX:
                continue
            if releases:
                return
            if page is not None and not self._settings.rules_for(index).flat_page:
                reason = "it lists no files, and uv looks no further than the first index with a page for a project"
                raise _SearchEnded(IndexFailure(self._page_of(index, project), reason))
        for index in indexes[-1:]:
            yield _Listing(index, self._page_on_main_index(index, project).releases(project))

    def _page_on_main_index(self, index: str, project: str) -> Page:
        try:
            return self._page_on(index, self._page_of(index, project)) or _NO_FILES
        except NotCached:
            return Page(self._recorded_links(project), [])
        except Forbidden:
            if not self._has_front_page(index) or self._recorded_links(project):
                raise
            return _NO_FILES

    def _page_on_extra_index(self, index: str, project: str) -> Page | None:
        """The project's page, or None if the installer goes on as if the index had no such page."""
        strategy, url = self._settings.strategy, self._page_of(index, project)
        if self._is_left_out(index, url):
            return None
        try:
            return self._page_on(index, url)
        except IndexFailure as failure:
            is_about_login = isinstance(failure, ErrorStatus) and failure.is_about_login
            if strategy == FIRST_INDEX and is_about_login:
                raise _SearchEnded(failure) from None
            if strategy and not (is_about_login or isinstance(failure, NotCached)):
                raise
            if not isinstance(failure, Forbidden):
                raise Outage(index, failure) from None
            self._forbidden[index] = failure
            return None

    def _page_to_find(self, url: str) -> Page:
        if self._is_left_out(url, url):
            return _NO_FILES
        try:
            page = self._page_on(url, url)
        except IndexFailure as failure:
            if self._settings.strategy and not isinstance(failure, NotCached):
                raise
            raise Outage(url, failure) from None
        if page is None and self._settings.strategy:
            raise IndexFailure(url, "not found")
        return page or _NO_FILES

    def _is_left_out(self, index: str, url: str) -> bool:
        """As with pip, what an index answered before it failed still counts."""
        return index in self._left_out and not self._client.page.has_result(url)

    def _page_on(self, index: str, url: str) -> Page | None:
        """The page at `url`, or None if the index has no such page."""
        try:
            page = self._client.page(url)
        except ErrorStatus as failure:
            if failure.status in self._settings.rules_for(index).ignored_statuses:
                return None
            raise
        if page is not None:
            self._answered.add(index)
        return page

    def _has_front_page(self, index: str) -> bool:
        """Object storage answers 403 for a project that it lacks, but then its front page loads."""
        with suppress(IndexFailure):
            return self._client.page(f"{self._settings.rules_for(index).proxy or index}/") is not None
        return False


class _SearchEnded(Exception):
    """uv asks no further index for the project. It still takes the files that --find-links gave."""

    def __init__(self, failure: IndexFailure) -> None:
        self.failure = failure
