"""Which Python a project gets, and where that comes from."""

import os
import shutil
import subprocess
import sys

import pytest
from support import host
from support.projects import Source

import smartinstall
from smartinstall._installers import environments

MAIN = "\nif __name__ == '__main__':\n    pass\n"
THIS_PYTHON = "{}.{}".format(*sys.version_info)
OTHER_PYTHON = "3.8"


def tag(python):
    return f"cp{python.replace('.', '')}-none-{host.TAG.rpartition('-')[2]}"


@pytest.mark.parametrize(
    ("files", "line"),
    [
        ({"requirements.txt": "tqdm"}, "3.9, the newest with wheels for its packages"),
        ({"requirements.txt": "scipy==1"}, "3.8, the newest with wheels for its pins"),
        ({"requirements.txt": "tqdm", "README.md": "`conda create -n a python=3.7`"}, "3.7, as README.md says"),
        ({"requirements.txt": "scipy==1", ".python-version": "3.9"}, "3.8, the newest with wheels for its pins"),
        ({"setup.py": "setup(name='a', python_requires='<3.9')"}, "3.8"),
        ({"setup.py": "setup(name='a', python_requires='==3.7.13')"}, "3.7"),
    ],
)
def test_the_right_python_comes_before_a_compile(sync, clone, publish, files, line):
    publish("tqdm 1")
    publish(Source("scipy", "1", []))
    for python in ("3.7", "3.8"):
        publish("scipy 1", tag=tag(python))
    clone({**files, "train.py": MAIN})
    assert f"Python   {line}" in sync("--dry-run", python=None).out


def test_a_python_that_cannot_be_had_is_passed_over_unless_it_was_asked_for(sync, clone, monkeypatch, environment):
    monkeypatch.setattr(environments, "_candidates", lambda version: [sys.executable])
    clone({"train.py": MAIN})
    assert "Python 3.8 is not on this machine" in sync(python=OTHER_PYTHON).err
    assert f"Python   {THIS_PYTHON}" in sync(python=None).out


def test_an_environment_that_the_user_made_is_kept(sync, clone, publish, environment):
    publish("tqdm 1")
    clone({"train.py": "import tqdm" + MAIN})
    smartinstall.create_environment(environment.path)
    (environment.path / "notes.txt").touch()
    assert "Remove it, so that it can be made with Python 3.8" in sync(python=OTHER_PYTHON).err
    assert f"Python   {THIS_PYTHON}, as .venv has it" in sync(python=None).out
    assert environment.installed() == {"tqdm": "1"} and (environment.path / "notes.txt").exists()


def test_a_folder_that_is_no_environment_is_not_touched(sync, clone, environment):
    clone({"train.py": MAIN, ".venv/notes.txt": "mine"})
    assert sync().code != 0
    assert os.listdir(environment.path) == ["notes.txt"]  # noqa: PTH208


def test_a_module_that_python_has_dropped_changes_the_python(sync, clone, environment):
    if sys.version_info >= (3, 12) or not environments.find_installed_python("3.13"):
        pytest.skip("needs Python 3.13 beside one before 3.12")
    clone({"train.py": "import imp" + MAIN}, "2025-01-01")
    done = sync(python=None)
    assert done.code == 0 and "as the project failed on the other" in done.out
    environment.run("import imp")


def test_a_dataclass_that_python_3_11_refuses_changes_the_python(sync, clone, publish):
    if not all(map(environments.find_installed_python, ("3.10", "3.13"))):
        pytest.skip("needs Python 3.10 and 3.13")
    publish(
        "timm 1", code="from dataclasses import dataclass\n@dataclass\nclass A: pass\n@dataclass\nclass B: a: A = A()"
    )
    clone({"train.py": "import timm" + MAIN}, "2025-01-01")
    done = sync(python=None)
    assert done.code == 0 and "Python   3.10, as the project failed on the other" in done.out


def test_the_api_creates_an_environment_and_never_replaces_one(tmp_path):
    python = smartinstall.create_environment(tmp_path / "app", THIS_PYTHON)
    prefix = subprocess.run([python, "-c", "import sys; print(sys.prefix)"], capture_output=True, text=True, check=True)
    assert prefix.stdout.strip() == str(tmp_path / "app")
    assert smartinstall.create_environment(tmp_path / "app", sys.executable) == python
    with pytest.raises(smartinstall.UsageError, match=f"has Python {THIS_PYTHON}, and not 3.8"):
        smartinstall.create_environment(tmp_path / "app", OTHER_PYTHON)
    with pytest.raises(smartinstall.UsageError, match="is not an environment"):
        smartinstall.create_environment(tmp_path)


@pytest.mark.real
def test_conda_fetches_a_python_that_the_machine_lacks(tmp_path, monkeypatch):
    if not (shutil.which("micromamba") or shutil.which("conda")):
        pytest.skip("needs conda or micromamba")
    monkeypatch.delenv("UV_PYTHON_DOWNLOADS")
    monkeypatch.setenv("UV_PYTHON_INSTALL_MIRROR", tmp_path.as_uri())  # so that uv finds none
    monkeypatch.setattr(environments, "_fetched_folder", lambda version: tmp_path / "pythons" / version)
    monkeypatch.setattr(environments, "_candidates", lambda version: [])
    python = smartinstall.create_environment(tmp_path / "app", "3.9")
    code = "import ssl, sqlite3, sys; print(sys.base_prefix)"
    assert subprocess.run([python, "-c", code], capture_output=True, text=True, check=True).stdout.startswith(
        str(tmp_path)
    )
