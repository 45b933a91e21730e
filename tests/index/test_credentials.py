import sys
from types import SimpleNamespace

import pytest

from smartinstall._index import credentials as module
from smartinstall._index.credentials import Credentials
from smartinstall._system.process import ProcessResult


def test_a_login_goes_back_only_to_its_own_origin():
    credentials = Credentials()
    assert credentials.take_from("https://me:p%40ss@Host/simple") == "https://Host/simple"
    assert credentials.put_into("https://host/a.whl") == "https://me:p%40ss@host/a.whl"
    for url in ("http://host/a", "https://host:8443/a", "https://other/a", "https://other/a@v1"):
        assert credentials.put_into(url) == credentials.take_from(url) == url


@pytest.mark.parametrize(("path", "user"), [("a/files/x", "a"), ("b/files/x", "b"), ("c", "root")])
def test_the_login_with_the_nearest_path_wins(path, user):
    credentials = Credentials()
    for url in ("https://a:1@host/a/simple", "https://b:2@host/b/simple", "https://root:3@host/"):
        credentials.take_from(url)
    assert credentials.login(f"https://host/{path}")[0] == user


@pytest.fixture
def keyring(monkeypatch):
    """A stand-in for both the library and the command, which knows one host."""

    def get_credential(host, user):
        return SimpleNamespace(username="me", password="secret") if host == "host" else None

    def capture(command, timeout):
        return ProcessResult(0, "secret\n" if command == ["keyring", "get", "host", "me"] else "", "")

    monkeypatch.setitem(sys.modules, "keyring", SimpleNamespace(get_credential=get_credential))
    monkeypatch.setattr(module, "capture", capture)


@pytest.mark.parametrize("provider", ["auto", "subprocess"])
def test_the_keyring_gives_a_password_once(keyring, provider):
    credentials = Credentials(provider)
    url = credentials.take_from("https://me@host/simple")
    assert credentials.ask_keyring(url) and credentials.login(url) == ("me", "secret")
    assert not credentials.ask_keyring(url) and not credentials.ask_keyring("https://other/")


def test_a_disabled_keyring_is_not_asked(keyring):
    assert not Credentials("disabled").ask_keyring("https://host/")
