"""Retries, limits and certificates, against a server on loopback."""

import itertools
import socket
import ssl
import time
import types
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import server
from support.certificates import make_certificate
from support.server import Index

from smartinstall import UsageError
from smartinstall._index import http
from smartinstall._index.credentials import Credentials
from smartinstall._index.errors import TooLarge
from smartinstall._index.settings import IndexSettings
from smartinstall._model.errors import IndexFailure


def get(url, credentials=None, **settings):
    return http.Http(IndexSettings(**settings), credentials or Credentials()).get(url, {}, 1000)


def failure(url, **settings):
    with pytest.raises(IndexFailure) as raised:
        get(url, **settings)
    return raised.value.reason


def answer(status, headers=None):
    return lambda handler: handler.send(status, b"body", headers)


def hang_up(handler):
    handler.close_connection = True


def cut_short(handler):
    handler.send(200, b"body", {"Content-Length": 100})
    hang_up(handler)


def stall(handler):
    handler.server.index.closing.wait(60)


def drip_after(start, piece):
    def fault(handler):
        handler.wfile.write(start)
        while not handler.server.index.closing.wait(0.05):
            handler.wfile.write(piece)

    return fault


@pytest.fixture
def racing_clock(monkeypatch):
    """Ten seconds pass before each read, so a minute's limit is met after a few, and none of them stalls."""
    monkeypatch.setattr(
        http, "time", types.SimpleNamespace(monotonic=itertools.count(step=10).__next__, sleep=time.sleep)
    )


@pytest.fixture
def pauses(monkeypatch):
    pauses = []
    monkeypatch.setattr(http, "time", types.SimpleNamespace(sleep=pauses.append, monotonic=time.monotonic))
    return pauses


@pytest.mark.parametrize(
    ("fault", "reason", "requests"),
    [
        (answer(429), "HTTP 429", 3),
        (answer(503), "HTTP 503", 3),
        (hang_up, "the connection broke", 3),
        (cut_short, "the connection broke", 3),
        (stall, "timed out", 1),
        (answer(200, {"Content-Length": "many"}), "its address or answer is malformed", 1),
        (answer(302, {"Location": "/"}), "it redirects in a loop", 11),
    ],
)
def test_what_is_tried_again(empty_index, pauses, fault, reason, requests):
    empty_index.faults["/"] = fault
    assert failure(empty_index.url, timeout=0.5 if fault is stall else 15) == reason
    assert len(empty_index.requests) == requests


CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
DRIPS = {
    "status line": drip_after(b"HTTP/1.1 200 ", b"O"),
    "header": drip_after(b"HTTP/1.1 200 OK\r\nServer: ", b"a"),
    "body": drip_after(b"HTTP/1.1 200 OK\r\nContent-Length: 999\r\n\r\n", b" "),
    "interim answers": drip_after(b"", b"HTTP/1.1 100 Continue\r\n\r\n"),
    "size of a chunk": drip_after(CHUNKED, b"0"),
    "trailer": drip_after(CHUNKED + b"0\r\n", b"a"),
    "body of a redirect": drip_after(b"HTTP/1.1 302 Found\r\nLocation: /\r\nContent-Length: 999\r\n\r\n", b"a"),
    "redirects": answer(302, {"Location": "/"}),
}


@pytest.mark.parametrize("part", DRIPS)
def test_the_time_limit_holds_for_every_part_of_an_answer(empty_index, racing_clock, part):
    empty_index.faults["/"] = DRIPS[part]
    assert failure(empty_index.url) == "it answers too slowly"
    assert len(empty_index.requests) == 1 or part == "redirects"


def test_the_time_limit_cuts_a_stall_short(empty_index, monkeypatch):
    times = itertools.chain([0], itertools.repeat(59.9))
    monkeypatch.setattr(http, "time", types.SimpleNamespace(monotonic=times.__next__, sleep=time.sleep))
    empty_index.faults["/"] = stall
    assert failure(empty_index.url) == "it answers too slowly"


def test_the_body_of_a_busy_servers_answer_is_not_read(empty_index, pauses):
    empty_index.faults["/"] = drip_after(b"HTTP/1.1 503 Busy\r\n\r\n", b" ")
    assert failure(empty_index.url) == "HTTP 503"


def test_the_time_limit_holds_for_a_proxys_answer(empty_index, racing_clock, monkeypatch):
    monkeypatch.setattr(server._Handler, "do_CONNECT", DRIPS["header"], raising=False)
    assert failure("https://127.0.0.1:9/", proxy=empty_index.url) == "it answers too slowly"


def test_the_long_body_of_a_redirect_is_not_read(empty_index):
    empty_index.faults["/old"] = drip_after(b"HTTP/1.1 302 Found\r\nLocation: /new\r\n\r\n", bytes(1000))
    assert get(f"{empty_index.url}/old").url == f"{empty_index.url}/new"


@pytest.mark.parametrize("status", [200, 403, 404, 413, 501])
def test_a_lasting_answer_is_returned_at_once(empty_index, status):
    empty_index.faults["/"] = answer(status, {"Retry-After": 1})
    assert (get(empty_index.url).status, len(empty_index.requests)) == (status, 1)


def test_faults_of_different_kinds_share_the_tries(empty_index, pauses):
    faults = [cut_short, answer(500), answer(200)]
    empty_index.faults["/"] = lambda handler: faults[(len(empty_index.requests) - 1) % 3](handler)
    assert get(empty_index.url).body == b"body"
    assert failure(empty_index.url, retries=1) == "HTTP 500"


@pytest.mark.parametrize(("asked", "waited"), [(2, [2, 2]), (86400, [5, 5]), ("soon", [0.2, 0.4])])
def test_retry_after(empty_index, pauses, asked, waited):
    empty_index.faults["/"] = answer(429, {"Retry-After": asked})
    assert (failure(empty_index.url), pauses) == ("HTTP 429", waited)


def test_no_connection_is_not_tried_again(pauses, empty_index, monkeypatch):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        closed = f"http://127.0.0.1:{unused.getsockname()[1]}"
        assert failure(closed) == "no connection"
        assert failure(empty_index.url, proxy=closed) == "the proxy failed"

    def unknown(*arguments):
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", unknown)
    assert (failure(empty_index.url), pauses) == ("its host name is unknown", [])


@pytest.mark.parametrize("header", [b"Content-Length: 1001\r\n", b""])
def test_the_size_limit(empty_index, header):
    def large(handler):
        handler.wfile.write(b"HTTP/1.0 200 OK\r\n" + header + b"\r\n" + bytes(1001))
        hang_up(handler)

    empty_index.faults["/"] = large
    with pytest.raises(TooLarge):
        get(empty_index.url)


def test_a_401_is_asked_again_with_the_keyrings_login(empty_index):
    class Keyring(Credentials):
        def look_up_login(self, url):
            self.take_from(url.replace("//", "//a:b@"))

    empty_index.login = "Basic YTpi"
    assert get(empty_index.url).status == 401
    assert get(empty_index.url, Keyring(), retries=0).status == 404


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """Two unrelated certificates for loopback, each in one file with its key."""
    folder = tmp_path_factory.mktemp("certificates")
    for name in ("server", "other"):
        make_certificate(folder, name)
        (folder / name).write_text((folder / "key").read_text() + (folder / "cert").read_text())
    return str(folder / "server"), str(folder / "other")


@pytest.fixture(params=["ssl", "truststore"])
def secure(request, certificates, monkeypatch):
    """The URL of a TLS server, and its context."""
    pytest.importorskip(request.param)
    monkeypatch.setattr(http, "_USE_TRUSTSTORE", request.param == "truststore")
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificates[0])
    index = Index().start(context)
    yield index.url, context
    index.close()


def test_which_certificates_are_accepted(secure, certificates, tmp_path, monkeypatch):
    (url, _), (own, other) = secure, certificates
    for cert in (None, other, str(tmp_path)):
        assert "certificate" in failure(url, cert=cert)
    assert get(url, cert=own).status == get(url, trusted_hosts=("127.0.0.1",)).status == 404
    with pytest.raises(UsageError, match="cannot load"):
        get(url, cert=str(tmp_path / "absent"))
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", own)
    assert get(url).status == 404


def test_a_certificate_for_another_name_is_refused(secure, certificates, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "localhost")
    assert "certificate" in failure(secure[0].replace("127.0.0.1", "localhost"), cert=certificates[0])


def test_cert_adds_to_the_other_authorities(secure, certificates, monkeypatch):
    monkeypatch.setattr(http, "DEFAULT_CA_BUNDLE_PATH", certificates[0])
    assert get(secure[0], cert=certificates[1]).status == 404


def test_a_client_certificate(secure, certificates):
    (url, context), (own, other) = secure, certificates
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(other)
    assert get(url, cert=own, client_cert=other).status == 404
    assert failure(url, cert=own, retries=0)
    assert get(url, trusted_hosts=("127.0.0.1",), client_cert=other).status == 404
    assert failure(url, trusted_hosts=("127.0.0.1",), retries=0)
    with pytest.raises(UsageError, match="cannot load the certificate absent"):
        get(url, trusted_hosts=("127.0.0.1",), client_cert="absent")


def test_trust_belongs_to_the_host_that_a_redirect_leads_to(secure, empty_index):
    url = secure[0]
    empty_index.faults["/"] = answer(302, {"Location": url})
    assert "certificate" in failure(empty_index.url, trusted_hosts=(empty_index.url.removeprefix("http://"),))
    assert get(empty_index.url, trusted_hosts=(url.removeprefix("https://"),)).status == 404


def test_threads_share_a_session(secure, certificates):
    session = http.Http(IndexSettings(cert=certificates[0]), Credentials())
    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(lambda _: session.get(secure[0], {}, 1000).status, range(12))) == {404}
