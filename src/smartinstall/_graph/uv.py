"""Run `uv pip compile` against our own index. It sees no source archive there, and so can build nothing."""

import os
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from .._index.errors import Outage
from .._model.errors import IndexFailure
from .._system.process import capture
from .._system.threads import affordable_threads
from .server import IndexServer, Listing

_PIN = re.compile(r"^([\w.-]+)(?:\[(.*)\])?==(\S+)", re.M)
_NO_SOLUTION = re.compile(r"No solution found when resolving dependencies\W*(?:cause:)?(.*?)(?:\n\s*hint:|\Z)", re.S)


class CannotCheck(Exception):
    """Nothing was learned about the graph. The message says why, and completes "..., as"."""


class Chosen(NamedTuple):
    version: Version
    extras: tuple[str, ...]


class Uv:
    """It starts nothing until it is first used, and must then be closed."""

    def __init__(self, find_program: Callable[[], str]) -> None:
        self._find_program = find_program
        self._resources = ExitStack()
        self.deadline = float("inf")  # by time.monotonic

    def close(self) -> None:
        self._resources.close()

    @cached_property
    def _folder(self) -> Path:
        temporary = tempfile.TemporaryDirectory(prefix="smartinstall-", ignore_cleanup_errors=True)
        return Path(self._resources.enter_context(temporary))

    @cached_property
    def _server(self) -> IndexServer:
        server = IndexServer()
        self._resources.callback(server.close)
        return server

    def resolve(
        self,
        listing: Listing,
        requirements: Sequence[str],
        constraints: Sequence[str],
        *,
        preferred: Mapping[str, Version],
        lowest: bool = False,
    ) -> dict[str, Chosen] | str:
        """Each package's version, or else uv's account of the conflict. `lowest` is for the direct requirements."""
        seconds = self.deadline - time.monotonic()
        if seconds <= 0:
            raise CannotCheck("the time ran out")
        try:
            command = [
                *(self._find_program(), "pip", "compile", self._write("requirements.in", requirements)),
                *("--constraint", self._write("constraints.txt", constraints)),
                # uv keeps the versions in its output file where it can.
                *("--output-file", self._write("output.txt", (f"{name}=={each}" for name, each in preferred.items()))),
                *("--resolution", "lowest-direct" if lowest else "highest"),
                *("--prerelease", "allow"),  # the listing has only those that count
                *("--python", sys.executable, "--cache-dir", str(self._folder / "cache"), "--no-config", "--no-build"),
                *("--no-strip-extras", "--no-header", "--no-annotate", "--color", "never"),
            ]
            with self._server.serving(listing) as url:
                done = capture(command, timeout=min(seconds, 3600), env=_variables(url))
        except OSError as error:
            raise CannotCheck(f"uv cannot be run ({error.strerror or error})") from None
        except Outage as outage:
            raise CannotCheck(f"an index failed: {outage.failure}") from None
        except IndexFailure as failure:
            raise CannotCheck(f"an index failed: {failure}") from None
        if done.code == 0:
            pins = _PIN.findall(done.stdout)
            return {
                name: Chosen(Version(version), tuple(re.findall(r"[\w.-]+", extras))) for name, extras, version in pins
            }
        if done.code is None:
            raise CannotCheck("the time ran out")
        if found := _NO_SOLUTION.search(done.stderr):
            return " ".join(found[1].split())
        raise CannotCheck(f"uv failed ({' '.join(done.stderr.split())[:200] or done.code})")

    def _write(self, name: str, lines: Iterable[str]) -> str:
        path = self._folder / name
        path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        return str(path)


def _variables(index_url: str) -> dict[str, str | None]:
    """The user's settings for uv are in the listing already, and no proxy may come between it and loopback."""
    unset = (name for name in os.environ if name.upper().startswith(("UV_", "SSL_")) or name.upper().endswith("_PROXY"))
    return dict.fromkeys(unset) | {
        "UV_DEFAULT_INDEX": index_url,  # other users can read a command line
        "NO_PROXY": "127.0.0.1",
        "UV_CONCURRENT_DOWNLOADS": str(max(1, affordable_threads())),
        "UV_HTTP_TIMEOUT": "3600",  # our own client has the time limits
        "UV_NO_WRAP": "1",
    }
