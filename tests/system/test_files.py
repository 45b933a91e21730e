import sys
import threading

import pytest

from smartinstall import UsageError
from smartinstall._system.files import read_bytes, read_toml, write_atomically


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_toml_with_a_byte_order_mark(tmp_path, encoding):
    (tmp_path / "a.toml").write_bytes('\ufeffname = "é"'.encode(encoding))
    assert read_toml(tmp_path / "a.toml") == {"name": "é"}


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
