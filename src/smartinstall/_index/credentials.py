"""Take logins out of URLs, so that they are never shown or cached, and supply each to its own host only."""

from contextlib import suppress
from itertools import takewhile
from urllib.parse import quote, unquote, urlsplit

from .._system.process import capture

Login = tuple[str, str]  # user and password


def _origin(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return parts.scheme, parts.netloc.rpartition("@")[2].lower()


def _shared_folders(one: str, other: str) -> int:
    """How many leading folders two paths have in common."""
    pairs = zip(one.split("/"), other.split("/"), strict=False)
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


class Credentials:
    def __init__(self, keyring: str = "disabled") -> None:
        self._keyring = keyring
        self._logins: dict[tuple[str, str], dict[str, Login]] = {}  # by origin, then by path

    def take_from(self, url: str) -> str:
        """Remember the login in `url`, and return the URL without it."""
        if "@" not in url:
            return url
        parts = urlsplit(url)
        if "@" not in parts.netloc:
            return url
        self._remember(url, (unquote(parts.username or ""), unquote(parts.password or "")))
        return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()

    def _remember(self, url: str, login: Login) -> None:
        # A new dictionary, since another thread may be reading the old one.
        self._logins[_origin(url)] = {**self._logins.get(_origin(url), {}), urlsplit(url).path: login}

    def login(self, url: str) -> Login | None:
        """The login for `url`. If its host has several, as with a token for each project, the nearest path's."""
        logins, path = self._logins.get(_origin(url), {}), urlsplit(url).path
        nearest = max(logins, key=lambda own: (_shared_folders(own, path), -len(own)), default=None)
        return None if nearest is None else logins[nearest]

    def put_into(self, url: str) -> str:
        """`url` with its login, to hand to the installer. It must not be shown or stored."""
        login = self.login(url)
        if not login:
            return url
        user, password = (quote(part, safe="") for part in login)
        return url.replace("://", f"://{user}:{password}@", 1)

    def ask_keyring(self, url: str) -> bool:
        """After a 401, look for a password in the keyring, as pip does. Returns whether one was found."""
        user, password = self.login(url) or ("", "")
        if password or self._keyring == "disabled":
            return False
        host = _origin(url)[1]
        # Back ends fail in their own ways, and a missing login is reported as the 401 that it causes.
        with suppress(Exception):
            if self._keyring == "subprocess":
                password = capture(["keyring", "get", host, user], timeout=30).stdout.strip()
            else:
                import keyring

                found = keyring.get_credential(host, user or None)
                user, password = found.username, found.password
        if password:
            self._remember(url, (user, password))
        return bool(password)
