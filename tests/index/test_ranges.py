"""Servers that mishandle range requests."""

import os
import re

import pytest
from support.wheels import Wheel

from smartinstall._index import client
from smartinstall._index.client import IndexClient
from smartinstall._index.credentials import Credentials
from smartinstall._index.errors import DamagedArchive
from smartinstall._index.settings import IndexSettings
from smartinstall._model.errors import IndexFailure
from smartinstall._model.releases import Link
from smartinstall._system.cache import Cache

# Its directory is longer than the first read, so further ranges are needed.
WHEEL = Wheel("a", "1.0", ["torch"], files={"a/lib": os.urandom(2**20)} | {f"a/{n}.h": "" for n in range(2000)})
SIZE = len(WHEEL.data)


def part(handler, first, last, claimed=None):
    claimed = claimed or f"bytes {first}-{last}/{SIZE}"
    handler.send(206, WHEEL.data[first : last + 1], {"Content-Range": claimed})


def hang_up(handler):
    handler.close_connection = True


FAULTS = {
    **{str(status): lambda handler, status=status: handler.send(status) for status in (400, 403, 404, 416, 500, 501)},
    "hangs up": hang_up,
    "sends the start": lambda handler: part(handler, 0, 2**16),
    "sends the start, and calls it the end": lambda handler: part(
        handler, 0, 99, f"bytes {SIZE - 100}-{SIZE - 1}/{SIZE}"
    ),
    "no Content-Range": lambda handler: handler.send(206, WHEEL.data[-(2**16) :]),
    "no size": lambda handler: part(handler, SIZE - 100, SIZE - 1, f"bytes {SIZE - 100}-{SIZE - 1}/*"),
    "wrong length": lambda handler: part(handler, SIZE - 100, SIZE - 1, f"bytes 0-{SIZE - 1}/{SIZE}"),
    "sends all": lambda handler: handler.send(200, WHEEL.data),
}


@pytest.fixture
def read(empty_index):
    """Inspect the wheel on a server that answers the ranges which match a pattern with a fault."""
    empty_index.add(WHEEL)
    reader = IndexClient(IndexSettings(retries=0, timeout=2), Credentials(), Cache(None))

    def read(pattern, fault, folder="/files"):
        empty_index.faults["whl$"] = lambda handler: (
            fault(handler) if re.search(pattern, handler.headers.get("Range", "")) else False
        )
        return reader.inspect(Link(f"{empty_index.url}{folder}/{WHEEL.filename}", WHEEL.filename), ())

    return read


@pytest.fixture
def too_large(monkeypatch):
    monkeypatch.setattr(client, "WHOLE_FILE_LIMIT", 2**19)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_large_wheel_is_read_without_suffix_ranges(read, too_large, fault):
    assert read("=-", FAULTS[fault]).metadata.requires == ("torch",)


@pytest.mark.parametrize("ranges", ["=", "=[1-9]"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_small_wheel_is_read_whole_if_no_range_works(read, fault, ranges):
    assert read(ranges, FAULTS[fault]).metadata.requires == ("torch",)


@pytest.mark.parametrize("fault", ["404", "500", "sends the start", "sends all"])
def test_a_large_wheel_is_left_unread_if_no_range_works(read, too_large, fault):
    assert read("=", FAULTS[fault]) is None


def test_a_host_is_not_asked_twice_for_what_it_cannot_do(read, empty_index):
    empty_index.publish("/other", WHEEL)
    assert read("=-", FAULTS["500"]) == read("=-", FAULTS["500"], "/other")
    assert sum("=-" in headers["Range"] for _, headers in empty_index.requests) == 1


def test_a_missing_file_is_still_a_failure(read):
    with pytest.raises(IndexFailure, match="HTTP 404"):
        read("", FAULTS["404"])


def test_a_large_wheel_that_is_damaged_does_not_pass_for_unread(read, too_large, empty_index):
    empty_index.files[f"/files/{WHEEL.filename}"] = damaged = Wheel("a", "1.0")
    damaged.data = bytes(2**20)
    with pytest.raises(DamagedArchive):
        read("never", None)


@pytest.mark.parametrize(
    "fault", [lambda handler: handler.send(429), lambda handler: handler.server.index.closing.wait(60)]
)
def test_a_busy_server_is_not_asked_in_other_ways(read, empty_index, fault):
    with pytest.raises(IndexFailure):
        read("", fault)
    assert len(empty_index.requests) == 1
