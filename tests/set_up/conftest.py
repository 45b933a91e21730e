import sys

import pytest
from support import host
from support.clones import commit
from support.wheels import Wheel

THIS_PYTHON = "{}.{}".format(*sys.version_info)


@pytest.fixture(autouse=True)
def no_downloads_of_python(monkeypatch):
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")


@pytest.fixture
def publish(empty_index):
    """Put a release on the index, with one module that bears its name unless `files` says otherwise."""
    empty_index.json = True

    def add(release, day="2020-01-01", code="", **more):
        if isinstance(release, str):
            name, version = release.split()
            release = Wheel(name, version, **{"files": {f"{name.replace('-', '_')}/__init__.py": code}, **more})
        empty_index.add(release)
        empty_index.dates[release.name, release.version] = day

    return add


@pytest.fixture
def project(tmp_path):
    return tmp_path / "my paper"


@pytest.fixture
def clone(project):
    return lambda files, day="2021-06-10": commit(project, day, files)


@pytest.fixture
def sync(cli, empty_index, publish, project, hardware):
    """`sync` on the tests' own Python. With `python=None`, it chooses."""
    host.skip_without_builds()

    def run(*arguments, python=THIS_PYTHON):
        return cli(
            "sync", "--project", project, *empty_index.options, *(["--python", python] if python else []), *arguments
        )

    return run


@pytest.fixture
def environment(project, venv):
    return type(venv)(project / ".venv")
