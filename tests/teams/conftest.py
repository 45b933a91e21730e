"""Real uv, Poetry and pip on projects whose indexes are on loopback. The hardware and torch are stand-ins."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import host, world
from support.wheels import Wheel

from smartinstall._installers.uv import find_uv
from smartinstall._machine.model import Machine
from smartinstall._operations.teams import machines

UV_FOLDER = Path(find_uv()).parent
PYTHON = f"3.{sys.version_info.minor}"


class Checkout:
    """A project's folder, with its tool at hand."""

    def __init__(self, path):
        self.path, self.file = path, path / "pyproject.toml"

    def run(self, program, *arguments, check=True):
        command = [shutil.which(program), *arguments]
        done = subprocess.run(command, cwd=self.path, capture_output=True, text=True, check=False, timeout=60)
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    def installed(self):
        folders = [*self.path.glob(".venv/lib/*/site-packages/*.dist-info"), *self.path.glob(".venv/Lib/*/*.dist-info")]
        names = (folder.stem.partition("-") for folder in folders)
        return {name.replace("_", "-"): version for name, _, version in names if name != "pip"}

    def exported(self, *options):
        """What `uv sync` would install with these options, for any system."""
        lines = self.run("uv", "export", "--no-hashes", "--no-header", "--no-annotate", *options).stdout.splitlines()
        return {line.partition(" ;")[0] for line in lines}

    def edit(self, old, new):
        assert old in self.file.read_text()
        self.file.write_text(self.file.read_text().replace(old, new))

    def clone(self, name):
        shutil.copytree(self.path, self.path.with_name(name), ignore=shutil.ignore_patterns(".venv"))
        return Checkout(self.path.with_name(name))

    def files(self):
        return {path: path.read_bytes() for path in self.path.rglob("*") if path.is_file()}


@pytest.fixture
def index(empty_index, monkeypatch):
    """On Windows, `h100` and the like are made to mean Windows, so that their branches and locks install there."""
    host.skip_without_builds()
    if host.IS_WINDOWS:
        monkeypatch.setattr(machines, "_USUAL_SYSTEM", Machine(os="windows", arch="x86_64", python=""))
    world.stock(empty_index, linux=host.TAG)
    return empty_index


@pytest.fixture
def mirror(index, monkeypatch):
    """The vendor's index as a team would configure it, and some packages beyond torch."""
    monkeypatch.setenv("SMARTINSTALL_MIRROR", f"all=off pytorch={index.url}/whl")
    index.add(
        *(Wheel(f"nvidia-{name}-cu12", "12.9") for name in ("cuda-runtime", "cuda-nvrtc", "cublas", "cufft", "curand")),
        Wheel("reader", "1.0", ["onnxruntime>=1.17"]),
        Wheel("onnxruntime", "1.20.1", files={"onnxruntime/__init__.py": "DEVICE = 'cpu'"}),
        Wheel("onnxruntime-gpu", "1.20.1", tag=host.TAG, files={"onnxruntime/__init__.py": "DEVICE = 'gpu'"}),
    )
    return index


@pytest.fixture
def project(mirror, tmp_path, monkeypatch, hardware):
    """Makes a project and goes into it. `more` is TOML that follows [project], with URL for the index."""
    monkeypatch.delenv("UV_NO_CONFIG")
    monkeypatch.delenv("CONDA_PREFIX", raising=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    monkeypatch.setenv("POETRY_CACHE_DIR", str(tmp_path / "poetry"))
    monkeypatch.setenv("POETRY_VIRTUALENVS_IN_PROJECT", "1")
    monkeypatch.setenv("POETRY_KEYRING_ENABLED", "0")
    for name, value in {"CACHE_DIR": tmp_path / "pdm", "LOG_DIR": tmp_path / "pdm", "CHECK_UPDATE": 0}.items():
        monkeypatch.setenv(f"PDM_{name}", str(value))
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    # uv makes a project's environment only from a Python that is outside any environment.
    folders = [UV_FOLDER, Path(sys.executable).parent, Path(sys.executable).resolve().parent, os.environ["PATH"]]
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, folders)))

    def make(*dependencies, more="", tool="uv", python=f"=={PYTHON}.*", library=False):
        more = more.replace("URL", mirror.url)
        if tool == "uv":
            own = f'[[tool.uv.index]]\nurl = "{mirror.url}/simple"\ndefault = true\n'
        elif tool == "pdm":
            own = f'[tool.pdm]\ndistribution = false\n[[tool.pdm.source]]\nname = "pypi"\nurl = "{mirror.url}/simple"\n'
        else:
            own = '[tool.poetry]\npackage-mode = false\n\n[[tool.poetry.source]]\nname = "main"\n'
            own += f'url = "{mirror.url}/simple"\n'
        checkout = Checkout(tmp_path / "project")
        checkout.path.mkdir()
        checkout.file.write_text(
            f'[project]\nname = "demo"  # ours\nversion = "0"\nrequires-python = "{python}"\n'
            f"dependencies = {list(dependencies)}\n\n{more}\n{own}"
        )
        if library:  # so that others can install it, while uv has nothing to build
            (checkout.path / "setup.py").touch()
        monkeypatch.chdir(checkout.path)
        return checkout

    return make


@pytest.fixture
def rewrite(cli):
    def run(*machines, options=()):
        return cli("rewrite", "pyproject.toml", "--in-place", *(f"--machine={name}" for name in machines), *options)

    return run
