import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from smartinstall import UsageError
from smartinstall._system.files import decode, read_bytes, read_toml, write_atomically


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_toml_with_a_byte_order_mark(tmp_path, encoding):
    (tmp_path / "a.toml").write_bytes('\ufeffname = "é"'.encode(encoding))
    assert read_toml(tmp_path / "a.toml") == {"name": "é"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_text_loses_its_mark_and_is_saved_with_it(encoding):
    decoded = decode("\ufeffé\r\n".encode(encoding))
    assert decoded.text == "é\r\n"
    assert decoded.encode("ü\n") == "\ufeffü\n".encode(encoding)


def test_bytes_that_are_not_utf8_come_back_only_on_request():
    data = "# café\n".encode("cp1252")
    decoded = decode(data, "surrogateescape")
    assert decoded.encode(decoded.text) == data
    with pytest.raises(UnicodeDecodeError):
        decode(data)


def test_a_bad_file_is_a_usage_error(tmp_path):
    path = tmp_path / "a.toml"
    with pytest.raises(UsageError, match="cannot read"):
        read_toml(path)
    path.write_text("name")
    with pytest.raises(UsageError, match="not valid TOML"):
        read_toml(path)
    assert read_bytes(path, 4) == b"name"
    with pytest.raises(UsageError, match="larger than"):
        read_bytes(path, 3)


@pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links and permission bits")
def test_writing_keeps_links_and_permissions(tmp_path):
    path, link = tmp_path / "file", tmp_path / "link"
    write_atomically(path, b"old")
    path.chmod(0o640)
    link.symlink_to(path)
    write_atomically(link, b"new")
    assert (path.read_bytes(), path.stat().st_mode & 0o777, link.is_symlink()) == (b"new", 0o640, True)


def test_a_failed_write_leaves_nothing_behind(tmp_path):
    (tmp_path / "folder").mkdir()
    with pytest.raises(OSError):
        write_atomically(tmp_path / "folder", b"new")
    assert [path.name for path in tmp_path.iterdir()] == ["folder"]


def test_a_file_that_is_being_read_is_replaced(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    threading.Timer(0.2, path.open().close).start()
    write_atomically(path, b"new")
    assert path.read_text() == "new"


@pytest.mark.skipif(sys.platform == "win32" or os.geteuid() != 0, reason="only root can write another's private file")
def test_a_file_that_root_rewrites_keeps_its_owner(cli, index, tmp_path):
    path = tmp_path / "r.txt"
    path.write_text("torch\n")
    path.chmod(0o600)
    os.chown(path, 1234, 5678)
    assert cli("rewrite", path, "--in-place", "--machine=cpu", *index.options).code == 0
    status = path.stat()
    assert "torch @" in path.read_text()
    assert (status.st_uid, status.st_gid, status.st_mode & 0o777) == (1234, 5678, 0o600)


# Ends the command as SIGKILL would, just before it moves the new file into place.
KILLED_WHILE_WRITING = """
import os, sys
from smartinstall._cli import main
sys.addaudithook(lambda event, values: event == "os.rename" and str(values[1]).endswith("r.txt") and os._exit(137))
main(sys.argv[1:])
"""


def test_a_rerun_removes_what_a_killed_write_left(cli, index, tmp_path):
    own = {tmp_path / name for name in ("r.txt", ".r.txt.202401011200")}
    for path in own:
        path.write_text("torch\n")
    arguments = ["rewrite", "r.txt", "--in-place", "--machine=cpu", *index.options]
    assert subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING, *arguments], check=False).returncode == 137
    assert set(tmp_path.iterdir()) > own
    assert cli(*arguments).code == 0
    assert set(tmp_path.iterdir()) == own


def test_writers_of_one_file_do_not_fail_each_other(tmp_path):
    contents = [bytes([number]) * 1000 for number in range(200)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(partial(write_atomically, tmp_path / "file"), contents))
    assert [path.read_bytes() in contents for path in tmp_path.iterdir()] == [True]
