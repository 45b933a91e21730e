import pytest

from smartinstall._system.cache import Cache, stamp


def test_a_value_is_kept_until_it_is_dropped(tmp_path):
    cache = Cache(tmp_path)
    cache.put("pages", "../secret", {"a": [1]})
    assert (cache.get("pages", "../secret"), cache.get("builds", "../secret")) == ({"a": [1]}, None)
    assert "secret" not in str(cache.path("pages", "../secret"))
    cache.drop("pages", "../secret")
    cache.drop("pages", "../secret")
    assert cache.get("pages", "../secret") is None


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:-1] + b"9"])
def test_a_damaged_file_is_a_miss(tmp_path, damage):
    cache = Cache(tmp_path)
    cache.put("pages", "key", 123)
    path = cache.path("pages", "key")
    path.write_bytes(damage(path.read_bytes()))
    assert cache.get("pages", "key") is None


def test_with_no_usable_folder_nothing_is_kept(tmp_path):
    (tmp_path / "file").touch()
    for cache in (Cache(None), Cache(tmp_path / "file")):
        cache.put("pages", "key", 1)
        assert cache.get("pages", "key") is None
        cache.drop("pages", "key")


def test_a_stamp_changes_with_its_file(tmp_path):
    path = tmp_path / "file"
    assert stamp(path) == [None]
    path.write_text("a")
    before = stamp(path)
    path.write_text("ab")
    assert before != stamp(path) == stamp(path)
