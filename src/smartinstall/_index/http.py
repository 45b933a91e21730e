"""HTTP as the installer is configured, with a bound on every wait and every size."""

import os
import re
import ssl
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import requests
import urllib3
from requests.adapters import HTTPAdapter
from requests.utils import DEFAULT_CA_BUNDLE_PATH

from .._model.errors import UsageError
from .credentials import Credentials
from .errors import IndexFailure, TooLarge
from .memo import Memo
from .settings import IndexSettings

CONNECTIONS = 16
_CONNECT_SECONDS = 5
_STALL_SECONDS = 30  # a longer --timeout is meant for the installer's downloads
_TRANSIENT = {429, 500, 502, 503, 504, 520, 527}


class Response(NamedTuple):
    status: int
    url: str
    headers: Mapping[str, str]
    body: bytes


def _tls_context(settings: IndexSettings) -> ssl.SSLContext:
    """Trusts what pip trusts: `--cert`, or else both the system's authorities and certifi's."""
    cert = settings.cert or os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
    try:
        if cert and Path(cert).is_dir():
            context = ssl.create_default_context(capath=cert)
        else:
            context = ssl.create_default_context(cafile=cert)
        if not cert:
            context.load_verify_locations(DEFAULT_CA_BUNDLE_PATH)
        if settings.client_cert:
            context.load_cert_chain(settings.client_cert)
    except OSError as error:
        raise UsageError(f"cannot load the certificate {settings.client_cert or cert}: {error}") from None
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # company authorities often fail it
    return context


class _TlsAdapter(HTTPAdapter):
    """Loads the authorities once, and only when a connection needs them."""

    def __init__(self, settings: IndexSettings) -> None:
        super().__init__(pool_maxsize=CONNECTIONS)
        self._context = partial(Memo().get, "context", partial(_tls_context, settings))

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        host, pool = super().build_connection_pool_key_attributes(request, bool(verify), cert)
        return host, ({**pool, "ssl_context": self._context()} if verify else pool)

    def cert_verify(self, conn: Any, url: Any, verify: Any, cert: Any) -> None:
        """The context has done it."""


class Http:
    def __init__(self, settings: IndexSettings, credentials: Credentials) -> None:
        self._settings, self._credentials = settings, credentials
        self._patience = min(settings.timeout, _STALL_SECONDS)
        self._session = requests.Session()
        self._session.headers["User-Agent"] = "smartinstall"
        self._session.max_redirects = 10
        self._session.mount("http://", HTTPAdapter(pool_maxsize=CONNECTIONS))
        self._session.mount("https://", _TlsAdapter(settings))
        if settings.trusted_hosts:
            urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)

    def get(self, url: str, headers: Mapping[str, str], limit: int) -> Response:
        """Any answer but a transient error, which is retried and then raised as IndexFailure."""
        attempts = 0
        while True:
            try:
                response = self._get_once(url, headers, limit)
            except (requests.RequestException, urllib3.exceptions.HTTPError, OSError, ValueError) as error:
                reason, transient = _diagnose(error)
                pause = 0.2
            else:
                if response.status == 401 and self._credentials.ask_keyring(url):
                    continue
                if response.status not in _TRANSIENT:
                    return response
                reason, transient = f"HTTP {response.status}", True
                asked = response.headers.get("Retry-After", "")
                pause = min(int(asked), 5) if re.fullmatch("[0-9]{1,9}", asked) else 0.2
            attempts += 1
            if not transient or attempts > self._settings.retries:
                raise IndexFailure(url, reason)
            time.sleep(pause * attempts)

    def _get_once(self, url: str, headers: Mapping[str, str], limit: int) -> Response:
        settings, parts = self._settings, urlsplit(url)
        login = self._credentials.login(url)
        deadline = time.monotonic() + 4 * self._patience
        with self._session.get(
            url,
            headers=headers,
            auth=login and (login[0].encode(), login[1].encode()),  # type: ignore[arg-type]
            proxies=dict.fromkeys(("http", "https"), settings.proxy) if settings.proxy else None,
            verify={parts.netloc, parts.hostname}.isdisjoint(settings.trusted_hosts),
            timeout=(min(_CONNECT_SECONDS, self._patience), self._patience),
            stream=True,
        ) as response:
            if int(response.headers.get("Content-Length", 0)) > limit:
                raise TooLarge(url, limit)
            body = bytearray()
            # read1 returns what has arrived, so a server that drips cannot outlast the deadline.
            while chunk := response.raw.read1(2**16, decode_content=True):
                body += chunk
                if len(body) > limit:
                    raise TooLarge(url, limit)
                if time.monotonic() > deadline:
                    raise IndexFailure(url, "it answers too slowly")
            response.raw.release_conn()
            return Response(response.status_code, response.url, response.headers, bytes(body))


def _diagnose(error: Exception) -> tuple[str, bool]:
    """A short reason, and whether asking again may help."""
    text = str(error)
    if isinstance(error, requests.Timeout | urllib3.exceptions.TimeoutError | TimeoutError):
        return "timed out", False
    if isinstance(error, requests.TooManyRedirects):
        return "it redirects in a loop", False
    if isinstance(error, requests.exceptions.SSLError):
        return "its TLS certificate was not accepted; see --cert", False
    if isinstance(error, requests.exceptions.ProxyError):
        return "the proxy failed", False
    if "NameResolutionError" in text:
        return "its host name is unknown", False
    if "NewConnectionError" in text:
        return "no connection", False
    if isinstance(error, ValueError):
        return "its address or answer is malformed", False
    return "the connection broke", True
