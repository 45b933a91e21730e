"""Read a remote wheel in parts, from servers that handle range requests well, badly or not at all."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeVar
from urllib.parse import urlsplit

from .._inspect.archives import ARCHIVE_ERRORS, RangeFile
from .._model.errors import IndexFailure
from .errors import NotCached, TooLarge, TooSlow

if TYPE_CHECKING:
    from .http import Response

_T = TypeVar("_T")
_TAIL = 2**16  # holds the directory and the metadata of most wheels
_FAILURES = (IndexFailure, *ARCHIVE_ERRORS)
_CONTENT_RANGE = re.compile(r"bytes[ =]([0-9]{1,18})-([0-9]{1,18})/([0-9]{1,18})", re.I)


class ContentRange(NamedTuple):
    first: int
    last: int
    file_size: int


def parse_content_range(headers: Mapping[str, str]) -> ContentRange | None:
    found = _CONTENT_RANGE.fullmatch(headers.get("Content-Range", "").strip())
    span = ContentRange(*map(int, found.groups())) if found else None
    return span if span and span.first <= span.last < span.file_size else None


class _Part(NamedTuple):
    start: int
    data: bytes
    file_size: int


class WheelReader:
    def __init__(self, get: Callable[[str, str], "Response"]) -> None:
        """`get` takes a URL and a range such as `0-99`, or an empty one for the whole file."""
        self._get = get
        self._hosts_without_suffix_ranges: set[str] = set()

    def read(self, url: str, reader: Callable[[RangeFile], _T]) -> _T:
        """What `reader` finds in the wheel. Raises IndexFailure or one of ARCHIVE_ERRORS.

        It tries a range counted from the end, then ranges counted from the start, then the whole file. Servers refuse
        a range with any status, and some send other bytes than they claim, so any failure leads to the next way.
        """
        host = urlsplit(url).netloc
        if host not in self._hosts_without_suffix_ranges:
            try:
                return self._open(url, self._fetch(url, f"-{_TAIL}"), reader)
            except _FAILURES as error:
                if _would_fail_again(error):
                    raise
        try:
            found = self._open(url, self._fetch_tail_by_size(url), reader)
        except TooLarge:
            raise  # the server sends the whole file whatever is asked
        except IndexFailure as error:
            if _would_fail_again(error):
                raise
            return self._open(url, self._fetch(url, ""), reader)
        except ARCHIVE_ERRORS:
            with suppress(TooLarge):
                return self._open(url, self._fetch(url, ""), reader)
            raise  # the wheel is damaged as far as can be told, so it must not pass for merely unread
        self._hosts_without_suffix_ranges.add(host)
        return found

    def _open(self, url: str, tail: _Part, reader: Callable[[RangeFile], _T]) -> _T:
        if tail.start + len(tail.data) != tail.file_size:  # as when `-N` is read as `0-N`
            raise IndexFailure(url, "it sent another part of the file than was asked for")
        return reader(RangeFile(tail.file_size, tail.data, partial(self._read_range, url)))

    def _fetch_tail_by_size(self, url: str) -> _Part:
        first = self._fetch(url, "0-0")
        size = first.file_size
        return first if len(first.data) == size else self._fetch(url, f"{max(0, size - _TAIL)}-{size - 1}")

    def _read_range(self, url: str, start: int, end: int) -> bytes:
        part = self._fetch(url, f"{start}-{end - 1}")
        if start < part.start or end > part.start + len(part.data):
            raise IndexFailure(url, "it sent another part of the file than was asked for")
        return part.data[start - part.start : end - part.start]

    def _fetch(self, url: str, byte_range: str) -> _Part:
        """What the server sent, which need not be what was asked for."""
        response = self._get(url, byte_range)
        if response.status == 200:
            return _Part(0, response.body, len(response.body))
        if response.status != 206:
            raise IndexFailure(url, f"HTTP {response.status}")
        span = parse_content_range(response.headers)
        if span and len(response.body) == span.last - span.first + 1:
            return _Part(span.first, response.body, span.file_size)
        raise IndexFailure(url, "its Content-Range does not fit what it sent")


def _would_fail_again(error: Exception) -> bool:
    """Whether an error has nothing to do with ranges, so that asking in another way would only cost a wait."""
    return isinstance(error, NotCached | TooSlow) or (isinstance(error, IndexFailure) and error.reason == "HTTP 429")
