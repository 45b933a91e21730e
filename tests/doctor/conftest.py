"""Run doctor on a real environment or on a log. The hardware and the frameworks are stand-ins."""

import io
import json
import os
import shlex
import subprocess
import sys
import zipfile

import pytest
from support.world import CPU


@pytest.fixture
def put(venv):
    """Unpack wheels over whatever is there, as careless installs leave them."""
    site = venv.site

    def unpack(*wheels):
        for wheel in wheels:
            zipfile.ZipFile(io.BytesIO(wheel.data)).extractall(site)
        return site

    return unpack


@pytest.fixture
def by_conda(venv):
    """Record a wheel's files as those of a conda package."""

    def record(name, wheel, build="0"):
        files = [f"lib/python3.12/site-packages/{file}" for file in [*wheel.files, f"{wheel.stem}.dist-info/RECORD"]]
        (venv.path / "conda-meta").mkdir(exist_ok=True)
        contents = {"name": name, "version": wheel.version, "files": files}
        (venv.path / f"conda-meta/{name}-{wheel.version}-{build}.json").write_text(json.dumps(contents))
        return wheel

    return record


@pytest.fixture
def doctor(cli, venv, hardware):
    return lambda *options: cli("doctor", "--python", venv.path, *options)


@pytest.fixture
def fix(doctor, index):
    return lambda *options: doctor("--fix", "--installer", "uv", *index.options, *options)


@pytest.fixture
def explain(cli, profile, tmp_path):
    def run(log, on=CPU, *options):
        path = tmp_path / "log.txt"
        path.write_bytes(log if isinstance(log, bytes) else log.encode())
        return cli("doctor", "--error", path, "--machine", profile(on), *options)

    return run


@pytest.fixture
def causes():
    """Each finding's cause, and whether reinstalling helps, from a run with --json."""

    def read(run):
        assert run.code == (4 if run.json["findings"] else 0)
        return [(finding["cause"], finding["reinstall_helps"]) for finding in run.json["findings"]]

    return read


@pytest.fixture
def paste(tmp_path_factory):
    """Run a line in a real shell, where `smartinstall` is the code under test."""
    if sys.platform == "win32":
        pytest.skip("it needs a POSIX shell")
    program = tmp_path_factory.mktemp("bin") / "smartinstall"
    program.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m smartinstall "$@"\n')
    program.chmod(0o755)

    def run(line):
        variables = {**os.environ, "PATH": f"{program.parent}:{os.environ['PATH']}"}
        done = subprocess.run(["sh", "-c", line], capture_output=True, text=True, env=variables, check=False)
        assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
        return done.stdout

    return run
