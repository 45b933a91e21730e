"""Fetch pages and look inside files, from the network, a folder or the cache."""

import io
import re
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from .._model.metadata import parse_metadata
from .._model.releases import Link
from .._system.cache import Cache, stamp
from .contents import Contents
from .credentials import Credentials
from .errors import Damaged, Forbidden, IndexFailure, NotCached, TooLarge
from .memo import Memo
from .pages import Page, is_distribution, parse_page
from .settings import IndexSettings

if TYPE_CHECKING:
    from .http import Response

PAGE_LIMIT = 64 * 2**20
WHOLE_FILE_LIMIT = 32 * 2**20  # for source archives, and wheels on a server with no ranges
_FRESH_SECONDS = 600
_TAIL = 2**16  # holds the directory and the metadata of most wheels
_ACCEPT = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1"


def local_path(url: str) -> Path | None:
    if not url.startswith("file:"):
        return None
    from urllib.request import url2pathname

    parts = urlsplit(url)
    return Path(url2pathname(parts.path if parts.netloc in ("", "localhost") else f"//{parts.netloc}{parts.path}"))


class Client:
    def __init__(self, settings: IndexSettings, cache: Cache, *, offline: bool = False, refresh: bool = False) -> None:
        self.settings, self.cache, self.offline, self._refresh = settings, cache, offline, refresh
        self.credentials = Credentials(settings.keyring)
        for url in filter(None, (settings.index_url, *settings.extra_index_urls, *settings.find_links)):
            self.credentials.take_from(url)
        self.memo = Memo()
        self.went_online = False
        self.remembered: list[str] = []  # the pages that were taken from the cache unasked

    def page(self, url: str) -> Page | None:
        """The page, or None if the index has no such page."""
        return self.memo.get(("page", url), partial(self._page, url))

    def is_at_hand(self, url: str) -> bool:
        """A cheap guess at whether `page` would answer without the network."""
        path = self.cache.path("pages", url)
        written = stamp(path)[0] if path and not self._refresh else None
        return (
            self.offline or url.startswith("file:") or bool(written and time.time() - written[0] / 1e9 < _FRESH_SECONDS)
        )

    def forget_pages(self) -> None:
        for url in self.remembered:
            self.cache.drop("pages", url)

    def contents(self, link: Link, *, build: bool = False) -> Contents | None:
        """A file's metadata and, with `build`, its hardware. None if that cannot be had cheaply."""
        return self.memo.get(("contents", link.url, build), partial(self._contents, link, build))

    def _get(self, url: str, headers: Mapping[str, str], limit: int) -> "Response":
        if self.offline:
            raise NotCached(url)
        self.went_online = True
        from .http import Http  # requests takes longer to import than a warm plan takes

        return self.memo.get("http", lambda: Http(self.settings, self.credentials)).get(url, headers, limit)

    def _page(self, given: str) -> Page | None:
        if path := local_path(given):
            return _local_page(path, given)
        url, kept = self.credentials.take_from(given), self.cache.get("pages", given)
        if kept and (self.offline or (not self._refresh and 0 <= time.time() - kept["at"] < kept["fresh_for"])):
            self.remembered.append(given)
            return _page_from(kept)
        headers = {"Accept": _ACCEPT, **({"If-None-Match": kept["etag"]} if kept and kept["etag"] else {})}
        response = self._get(url, headers, PAGE_LIMIT)
        page = _page_from(kept) if kept and response.status == 304 else _parse(response)
        links = page.links if page else []
        plain = [link._replace(url=self.credentials.take_from(link.url)) if "@" in link.url else link for link in links]
        control = response.headers.get("Cache-Control", "")
        # Links that carry a login or a token stay out of the cache.
        if "no-store" not in control and plain == links and not any("?" in link.url for link in links):
            age = re.search(r"max-age=([0-9]{1,9})", control)
            fresh_for = 0 if "no-cache" in control else min(int(age[1]) if age else _FRESH_SECONDS, _FRESH_SECONDS)
            etag = response.headers.get("ETag") or (kept and response.status == 304 and kept["etag"])
            self.cache.put("pages", given, {"at": time.time(), "fresh_for": fresh_for, "etag": etag, "page": page})
        return page and Page(plain, page.folders)

    def _contents(self, link: Link, build: bool) -> Contents | None:
        path = local_path(link.url)
        # What a hash names never changes. A file without one may, so it is kept only for offline use.
        key = link.filename, stamp(path) if path else link.sha256 or link.url
        if link.sha256 or path or self.offline:
            for kind in ("builds",) if build else ("metadata", "builds"):
                if (kept := self.cache.get(kind, key)) is not None:
                    return Contents.from_json(kept) if kept else None
        if not link.url:
            raise NotCached(link.filename)
        from .._inspect import archives

        try:
            contents = self._read_local(path, build) if path else self._read_remote(link, build)
        except archives.BROKEN as error:
            raise Damaged(link.url, f"the archive is damaged: {error}") from None
        except OSError as error:
            raise IndexFailure(link.url, error.strerror or str(error)) from None
        except TooLarge:
            return None
        self.cache.put("builds" if build else "metadata", key, contents or [])
        return contents

    def _read_local(self, path: Path, build: bool) -> Contents | None:
        from .._inspect import archives

        with path.open("rb") as file:
            return (
                archives.read_wheel(file, build=build)
                if path.suffix == ".whl"
                else archives.read_sdist(file, path.name)
            )

    def _read_remote(self, link: Link, build: bool) -> Contents | None:
        from .._inspect import archives

        url = self.credentials.take_from(link.url)
        if link.has_metadata and not build and (found := self._side_metadata(url)):
            return found
        if not link.filename.endswith(".whl"):
            return archives.read_sdist(io.BytesIO(self._download(url, None).body), link.filename)
        try:
            tail = self._download(url, f"-{_TAIL}")
        except TooLarge:
            if found := None if build else self._side_metadata(url):
                return found
            raise
        size = int(tail.headers.get("Content-Range", "").rpartition("/")[2]) if tail.status == 206 else len(tail.body)

        def fetch(start: int, end: int) -> bytes:
            part = self._download(url, f"{start}-{end - 1}")
            return part.body if part.status == 206 else part.body[start:end]

        return archives.read_wheel(archives.RangeFile(size, tail.body, fetch), build=build)

    def _side_metadata(self, url: str) -> Contents | None:
        address, mark, query = url.partition("?")
        response = self._get(f"{address}.metadata{mark}{query}", {}, WHOLE_FILE_LIMIT)
        metadata = parse_metadata(response.body)
        return Contents(metadata) if response.status == 200 and metadata.name else None

    def _download(self, url: str, span: str | None) -> "Response":
        headers = {"Accept-Encoding": "identity", **({"Range": f"bytes={span}"} if span else {})}
        response = self._get(url, headers, WHOLE_FILE_LIMIT)
        if span and span.startswith("-") and response.status in (400, 405, 416, 501):
            return self._download(url, self._tail_span(url))
        if response.status not in (200, 206):
            raise IndexFailure(url, f"HTTP {response.status}")
        return response

    def _tail_span(self, url: str) -> str | None:
        """For a server that takes no range counted from the end: the same range, from the start."""
        first = self._get(url, {"Accept-Encoding": "identity", "Range": "bytes=0-0"}, WHOLE_FILE_LIMIT)
        size = first.headers.get("Content-Range", "").rpartition("/")[2]
        return f"{max(0, int(size) - _TAIL)}-{int(size) - 1}" if first.status == 206 else None


def _page_from(kept: dict[str, Any]) -> Page | None:
    return kept["page"] and Page(list(map(Link._make, kept["page"][0])), kept["page"][1])


def _parse(response: "Response") -> Page | None:
    if response.status in (404, 410):
        return None
    if response.status != 200:
        raise (Forbidden if response.status == 403 else IndexFailure)(response.url, f"HTTP {response.status}")
    text = response.body.decode(errors="replace")
    measured = "Content-Length" in response.headers or "Transfer-Encoding" in response.headers
    if not measured and "<html" in text[:1000].lower() and "</html>" not in text[-1000:].lower():
        raise IndexFailure(response.url, "the page is cut short")
    try:
        return parse_page(text, response.url, response.headers.get("Content-Type", ""))
    except ValueError as error:
        raise IndexFailure(response.url, str(error)) from None


def _local_page(path: Path, url: str) -> Page | None:
    try:
        if not path.is_dir():
            if is_distribution(path.name):
                return Page([Link(path.as_uri(), path.name)], []) if path.exists() else None
            return parse_page(path.read_text("utf-8-sig", "replace"), url, "")
        names = sorted(entry.name for entry in path.iterdir())
        if "index.html" in names and (page := _local_page(path / "index.html", f"{path.as_uri()}/")):
            listed = {link.filename for link in page.links}
        else:
            page, listed = Page([], [name for name in names if not is_distribution(name)]), set()
        page.links.extend(
            Link((path / name).as_uri(), name) for name in names if is_distribution(name) and name not in listed
        )
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError) as error:
        raise IndexFailure(url, str(error)) from None
    return page
