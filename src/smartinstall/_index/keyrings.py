"""Look a login up in the user's keyring, through the library or the command, as `--keyring-provider` says."""

import os
from contextlib import suppress

from .._system.process import capture

Login = tuple[str, str]  # user and password

_SECONDS = 30


def find_login(provider: str, service: str, user: str) -> Login | None:
    """`service` is an index's URL or a host, and `user` may be empty."""
    # Back ends fail in their own ways, and a missing login is reported as the 401 that it causes.
    with suppress(Exception):
        if provider == "import" or (provider == "auto" and _can_import()):
            return _from_library(service, user)
        if provider in ("subprocess", "auto") and (command := _find_command()):
            return _from_command(command, service, user)
    return None


def _can_import() -> bool:
    with suppress(Exception):
        import keyring  # noqa: F401

        return True
    return False


def _from_library(service: str, user: str) -> Login | None:
    import keyring

    found = keyring.get_credential(service, user or None)
    return (found.username, found.password) if found and found.password else None


def _find_command() -> str | None:
    """The `keyring` of our own environment comes last: pip passes over it, as `import` reaches it, but uv takes it."""
    import sysconfig
    from shutil import which

    own_folder = os.path.realpath(sysconfig.get_path("scripts"))
    other_folders = [folder for folder in os.get_exec_path() if os.path.realpath(folder) != own_folder]
    return which("keyring", path=os.pathsep.join(other_folders)) or which("keyring")


def _from_command(command: str, service: str, user: str) -> Login | None:
    """The command has had these options since keyring 25.2.1."""
    import json

    query = ["get", service, user] if user else ["get", service]
    env = {"PYTHONIOENCODING": "utf-8"}
    result = capture([command, "--mode=creds", "--output=json", *query], timeout=_SECONDS, env=env)
    if result.code != 0:
        return None
    found = json.loads(result.stdout)
    return found["username"], found["password"]
