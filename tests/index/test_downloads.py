"""The downloader, against a server on loopback that cuts, stalls, refuses and changes its files."""

import errno
import hashlib
import os
import re
import shutil
import threading
from dataclasses import dataclass
from pathlib import Path

import pytest

from smartinstall._index import http, partial_file
from smartinstall._index.credentials import Credentials
from smartinstall._index.downloads import Downloader, WrongHash
from smartinstall._index.http import Http
from smartinstall._index.settings import IndexSettings
from smartinstall._model.errors import IndexFailure, SmartinstallError
from smartinstall._model.releases import Link
from smartinstall._system import threads
from smartinstall._system.disk import exclusively, require_space

SIZE = 2**20


@dataclass
class File:
    data: bytes
    filename: str = "big-1.0-py3-none-any.whl"


@pytest.fixture
def server(empty_index, monkeypatch):
    monkeypatch.setattr(partial_file, "_SMALLEST_PIECE", 2**16)
    monkeypatch.setattr(http, "_FIRST_PAUSE_SECONDS", 0.001)
    empty_index.file = File(os.urandom(SIZE))
    empty_index.publish("/files", empty_index.file)
    return empty_index


@pytest.fixture
def fetch(server, tmp_path):
    sha256 = hashlib.sha256(server.file.data).hexdigest()

    def run(on_progress=lambda done: None, sha256=sha256, login="", timeout=10):
        session = Http(IndexSettings(timeout=timeout), Credentials())
        link = Link(f"{server.url}/files/{server.file.filename}".replace("//", f"//{login}"), "big.bin", sha256)
        downloader = Downloader(lambda: session)
        downloader.fetch({tmp_path / "big.whl": downloader.ask_about([link])[link]}, tmp_path / "scratch", on_progress)
        assert not list((tmp_path / "scratch").glob("*.part*"))
        return (tmp_path / "big.whl").read_bytes()

    return run


def span_of(handler):
    found = re.fullmatch(r"bytes=(\d+)-(\d+)", handler.headers.get("Range", ""))
    return (int(found[1]), int(found[2])) if found else (0, SIZE - 1)


def cut_short(handler, data, count):
    """Promise the whole range, and send `count` bytes of it."""
    first, last = span_of(handler)
    if last - first < count:
        return False
    handler.send_response(206 if "Range" in handler.headers else 200)
    handler.send_header("Content-Length", str(last - first + 1))
    handler.send_header("Content-Range", f"bytes {first}-{last}/{SIZE}")
    handler.end_headers()
    handler.wfile.write(data[first : first + count])
    handler.close_connection = True
    return True


class Crowd:
    """Counts the requests that are being answered at once. It holds each back until `size` are there."""

    def __init__(self, size):
        self.now, self.most = 0, 0
        self._barrier, self._lock = threading.Barrier(size, timeout=30), threading.Lock()

    def __call__(self, handler):
        if span_of(handler) == (0, 0):
            return False
        with self._lock:
            self.now += 1
            self.most = max(self.most, self.now)
        self._barrier.wait()
        with self._lock:
            self.now -= 1
        return False


def test_a_file_comes_over_eight_connections_and_no_more(server, fetch):
    server.faults["whl"] = crowd = Crowd(8)
    seen = []
    assert fetch(seen.append) == server.file.data
    assert (crowd.most, server.sent, seen[-1]) == (8, SIZE + 1, SIZE)


def test_after_a_429_it_takes_fewer(server, fetch):
    crowd = Crowd(4)
    server.faults["whl"] = lambda handler: handler.send(429) if len(server.requests) == 1 else crowd(handler)
    assert fetch() == server.file.data
    assert crowd.most == 4


def test_a_download_needs_no_thread(server, fetch, monkeypatch):
    monkeypatch.setattr(threads, "affordable_threads", lambda: 0)
    assert fetch() == server.file.data


def test_every_cut_is_taken_up_where_it_happened(server, fetch):
    server.faults["whl"] = lambda handler: cut_short(handler, server.file.data, 9000)
    assert fetch() == server.file.data
    assert len(server.requests) == 1 + 16 * 8


def test_a_stalled_connection_is_replaced(server, fetch):
    server.faults["whl"] = lambda handler: len(server.requests) == 3 and server.closing.wait()
    assert fetch(timeout=2) == server.file.data


@pytest.mark.parametrize("how", ["ignores them", "refuses them", "answers only the first"])
def test_a_server_with_no_ranges_works(server, fetch, how):
    server.ranges = how != "ignores them"

    def answer(handler):
        if how == "refuses them" and "Range" in handler.headers:
            return handler.send(416)
        return how == "answers only the first" and span_of(handler) != (0, 0) and handler.send(200, server.file.data)

    server.faults["whl"] = answer
    assert fetch() == server.file.data


def test_without_ranges_a_cut_starts_again_and_in_the_end_fails(server, fetch, tmp_path):
    server.ranges = False
    server.faults["whl"] = lambda handler: len(server.requests) == 2 and cut_short(handler, server.file.data, 9000)
    assert fetch() == server.file.data
    (tmp_path / "big.whl").unlink()
    server.faults["whl"] = lambda handler: cut_short(handler, server.file.data, 9000)
    with pytest.raises(IndexFailure, match="the connection broke"):
        fetch()
    assert not (tmp_path / "big.whl").exists()


def wait_for_workers(threads_before):
    """The downloader does not wait for its threads after an error."""
    for thread in set(threading.enumerate()) - threads_before:
        if "_work" in thread.name:
            thread.join()


def interrupt_halfway(server, fetch):
    threads_before, interrupted = set(threading.enumerate()), threading.Event()

    def stop(done):
        if done >= SIZE // 2:
            raise KeyboardInterrupt

    def hang_up_on_second_half(handler):
        if span_of(handler)[0] < SIZE // 2:
            return False
        handler.close_connection = True
        return interrupted.wait()

    server.faults["whl"] = hang_up_on_second_half
    with pytest.raises(KeyboardInterrupt):
        fetch(stop)
    interrupted.set()
    wait_for_workers(threads_before)
    server.faults.clear()
    server.sent = 0


def test_after_ctrl_c_the_next_run_fetches_only_the_rest(server, fetch, tmp_path):
    interrupt_halfway(server, fetch)
    assert not (tmp_path / "big.whl").exists()
    assert fetch() == server.file.data
    assert server.sent == SIZE // 2 + 1


def test_pieces_that_were_damaged_meanwhile_are_fetched_again(server, fetch, tmp_path):
    interrupt_halfway(server, fetch)
    with next(tmp_path.glob("scratch/*.part")).open("r+b") as file:
        file.write(b"damage")
    assert fetch() == server.file.data


def test_a_file_that_changes_on_the_way_is_never_a_mixture(server, fetch):
    versions = [server.file.data, os.urandom(SIZE)]

    def changing(handler):
        version, (first, last) = len(server.requests) > 5, span_of(handler)
        headers = {"ETag": f'"{version}"', "Content-Range": f"bytes {first}-{last}/{SIZE}"}
        handler.send(206 if "Range" in handler.headers else 200, versions[version][first : last + 1], headers)

    server.faults["whl"] = changing
    assert fetch(sha256="") == versions[1]


def test_a_wrong_hash_is_an_error_and_leaves_nothing(server, fetch, tmp_path):
    with pytest.raises(WrongHash):
        fetch(sha256="0" * 64)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def test_a_login_is_sent_and_never_shown(server, fetch):
    server.login = "Basic dXNlcjpzZWNyZXQ="
    assert fetch(login="user:secret@") == server.file.data
    with pytest.raises(IndexFailure, match="HTTP 401") as failure:
        fetch(login="user:wrong@")
    assert "wrong" not in str(failure.value)


def test_a_disk_that_fills_up_is_an_error_and_what_arrived_is_kept(server, fetch, monkeypatch):
    opened, real_open, threads_before = [], Path.open, set(threading.enumerate())

    def open_until_full(path, mode="r", *arguments, **options):
        opened.append(mode)
        if mode == "r+b" and opened.count(mode) > 12:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return real_open(path, mode, *arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(Path, "open", open_until_full)
        fetch()
    wait_for_workers(threads_before)
    server.sent = 0
    assert fetch() == server.file.data and server.sent < SIZE


def test_needs_on_one_disk_add_up(tmp_path):
    most = shutil.disk_usage(tmp_path).free * 2 // 3
    require_space([(tmp_path / "not" / "yet", most)])
    with pytest.raises(SmartinstallError, match="is free there"):
        require_space([(tmp_path / "one", most), (tmp_path, most)])


def test_a_second_run_waits_for_the_folder(tmp_path):
    def give_up():
        raise TimeoutError

    with exclusively(tmp_path, give_up), pytest.raises(TimeoutError), exclusively(tmp_path, give_up):
        pass
    with exclusively(tmp_path, give_up):
        assert (tmp_path / ".lock").exists()
