"""A real devpi-server with its web interface, on loopback. Companies run it, and so does Jetson's index."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import suppress

import pytest
import requests
from support import world
from support.installers import bare_command
from support.wheels import Wheel, torch

pytestmark = pytest.mark.skipif(not shutil.which("devpi-server"), reason="needs devpi-server and devpi-web on PATH")

ORIN = world.machine("8.7", arch="aarch64", python="3.10", jetson_l4t="36.4", cuda_toolkit="12.6")
WHEELS = {
    "team/prod": [
        torch("2.7.1", "cu126", world.OLD, labelled=False),
        Wheel("engine", "1.0", ["torch==2.7.1"], files={"engine/data": os.urandom(2**18)}),
        Wheel("corp", "1.0", ["corp-base"]),
        Wheel("corp-base", "1.0"),
        *world.libraries(),
    ],
    "jp6/cu126": [torch("2.8.0", "cu126", "8.7", labelled=False, tag="py3-none-linux_aarch64")],
}


@pytest.fixture(scope="module")
def devpi(tmp_path_factory):
    """Its address. It mirrors nothing."""
    folder = tmp_path_factory.mktemp("devpi")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
    url, state = f"http://127.0.0.1:{port}", f"--serverdir={folder / 'state'}"
    subprocess.run(["devpi-init", state, "--no-root-pypi", "--root-passwd=password"], check=True, capture_output=True)
    command = ["devpi-server", state, "--offline-mode", f"--listen=127.0.0.1:{port}"]
    log = folder / "log"
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            with requests.Session() as session:
                session.trust_env = False
                assert has_started(server, session, url), log.read_text()
                for index, wheels in WHEELS.items():
                    publish(session, url, index, wheels)
                is_web_page = "<form" in session.get(f"{url}/team/prod/engine/").text
            assert is_web_page, "devpi-web is not installed beside devpi-server"
            yield url
        finally:
            server.kill()


def has_started(server, session, url):
    deadline = time.monotonic() + 120
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(requests.ConnectionError):
            return session.get(f"{url}/+api").ok
        time.sleep(0.2)
    return False


def publish(session, url, index, wheels):
    user = index.partition("/")[0]
    login = (user, "password")
    session.put(f"{url}/{user}", json={"password": "password"}, auth=("root", "password")).raise_for_status()
    session.put(f"{url}/{index}", json={"bases": []}, auth=login).raise_for_status()
    for wheel in wheels:
        form = {":action": "file_upload", "name": wheel.name, "version": wheel.version}
        files = {"content": (wheel.filename, wheel.data)}
        session.post(f"{url}/{index}/", data=form, files=files, auth=login).raise_for_status()
    registered = {":action": "submit", "name": "flask-login", "version": "1.0"}  # a project with no files
    session.post(f"{url}/{index}/", data=registered, auth=login).raise_for_status()


@pytest.fixture
def plan(cli, profile):
    return lambda machine, *arguments: cli("--dry-run", "--json", "--machine", profile(machine), *arguments)


@pytest.mark.parametrize("path", ["team/prod", "team/prod/", "team/prod/+simple/"])
def test_each_address_that_pip_takes(plan, devpi, path):
    run = plan(world.PASCAL, "--index-url", f"{devpi}/{path}", "engine")
    assert (run.builds, run.err) == (["torch 2.7.1 cu126"], "")


def test_a_project_that_is_missing_or_has_no_files_is_no_failure(plan, devpi, index):
    index.add(Wheel("flask-login", "1.0"))
    run = plan(world.H100, *index.options, "--extra-index-url", f"{devpi}/team/prod", "flask-login", "detector")
    assert run.builds and run.json["warnings"] == []


def test_jetsons_index(plan, devpi, empty_index):
    empty_index.add(*world.libraries())
    run = plan(
        ORIN, "--index-url", f"{empty_index.url}/simple", "--mirror", "all=off", f"--mirror=jetson={devpi}", "torch"
    )
    assert run.builds == ["torch 2.8.0 cu126"]
    assert run.json["packages"][0]["url"].startswith(f"{devpi}/jp6/cu126/+f/")


@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.parametrize("option", ["--index-url", "--extra-index-url", "--index"])
def test_an_install_from_it_is_the_bare_installers(cli, devpi, empty_index, venv, monkeypatch, installer, option):
    empty_index.add(Wheel("corp", "99.0"))
    monkeypatch.setenv(f"{installer.upper()}_INDEX_URL", f"{empty_index.url}/simple")
    request = [option, f"{devpi}/team/prod/+simple/", "corp"]
    assert cli("--python", venv.path, "--installer", installer, *request).code == 0
    ours = venv.installed()
    venv.pip("uninstall", "--yes", *ours)
    subprocess.run([*bare_command(installer, venv.python), *request], check=True)
    assert ours == venv.installed()
