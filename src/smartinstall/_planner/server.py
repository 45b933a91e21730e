"""An index on loopback for uv to resolve against. It has no files: every release is a wheel's name and its metadata."""

import json
import re
import secrets
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer
from typing import Any
from urllib.parse import quote, unquote

from packaging.version import Version

from .._system.threads import start_if_possible
from .graph import Listing

_PATH = re.compile(r"/(?P<key>\w+)/(?P<name>[a-z0-9-]+)/(?:[^/-]+-(?P<version>[^/-]+)-py3-none-any\.whl\.metadata)?")
_EXTRA = re.compile(r"""\bextra\s*==\s*["']([\w.-]+)""")


class IndexServer(TCPServer):
    """The server answers only while `handle_request` is being called, and must be closed with `server_close`."""

    timeout = 0.002  # seconds for which `handle_request` waits
    request_queue_size = 128

    def __init__(self) -> None:
        """Raises OSError where no port is to be had."""
        super().__init__(("127.0.0.1", 0), _Handler)
        self.listings: dict[str, Listing] = {}
        self.errors: dict[str, Exception] = {}

    def process_request(self, request: Any, client_address: Any) -> None:
        """Each connection gets a thread. Where none can be started, as on a login node, one request is served here."""

        def serve(handler: type[_Handler]) -> None:
            with suppress(OSError):  # uv hangs up on what it no longer needs
                handler(request, client_address, self)
            self.shutdown_request(request)

        if not start_if_possible(threading.Thread(target=serve, args=[_Handler])):
            serve(_OneRequestHandler)

    @contextmanager
    def serving(self, listing: Listing) -> Iterator[str]:
        """Gives the index's URL. What the listing raised meanwhile is raised at the end."""
        key = secrets.token_hex(16)  # so that this computer's other users cannot read a private package's metadata
        self.listings[key] = listing
        try:
            yield f"http://127.0.0.1:{self.server_address[1]}/{key}"
        finally:
            del self.listings[key]
        if key in self.errors:
            raise self.errors.pop(key)


class _Handler(BaseHTTPRequestHandler):
    server: IndexServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1  # one packet for the head and the body

    def do_GET(self) -> None:
        found = _PATH.fullmatch(unquote(self.path))
        listing = found and self.server.listings.get(found["key"])
        if not found or not listing:
            self._send(404)
            return
        name = found["name"]
        try:
            if found["version"]:
                version = Version(found["version"])
                body, kind = _metadata(name, version, listing.requirements(name, version)), "text/plain"
            else:
                body, kind = _page(name, listing.versions(name)), "application/vnd.pypi.simple.v1+json"
        except Exception as error:
            self.server.errors.setdefault(found["key"], error)
            self._send(400)  # which uv does not retry
        else:
            self._send(200, body, kind)

    def _send(self, status: int, body: str = "", kind: str = "text/plain") -> None:
        data = body.encode(errors="replace")
        self.send_response_only(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(data)))
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, format: str, *args: Any) -> None:
        pass


class _OneRequestHandler(_Handler):
    protocol_version = "HTTP/1.0"  # which closes the connection after the answer
    timeout = 1  # uv may open a connection that it never uses


def _page(name: str, versions: Iterable[Version]) -> str:
    """PEP 691, with the promise of PEP 658 that each wheel's metadata is beside it."""
    filenames = (f"{name.replace('-', '_')}-{version}-py3-none-any.whl" for version in versions)
    files = [{"filename": file, "url": quote(file), "hashes": {}, "core-metadata": True} for file in filenames]
    return json.dumps({"meta": {"api-version": "1.0"}, "name": name, "files": files})


def _metadata(name: str, version: Version, requirements: Sequence[str]) -> str:
    extras = dict.fromkeys(extra for line in requirements for extra in _EXTRA.findall(line))
    fields = [
        *("Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"),
        *(f"Provides-Extra: {extra}" for extra in extras),
        *(f"Requires-Dist: {line}" for line in requirements),
    ]
    return "".join(f"{field}\n" for field in fields)
