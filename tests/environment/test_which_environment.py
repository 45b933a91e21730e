"""Which environment a command works on. smartinstall runs as its real console script, in environments of its own."""

import json
import os
import site
import subprocess
import sys
import venv as venvs
from pathlib import Path

import pytest
from conftest import Run, Venv
from support import host
from support.installers import bare_command, skip_if_older

from smartinstall._installers.uv import find_uv

pytestmark = host.not_on_windows("its console scripts are programs that name their Python, and cannot be copied")
UV = ("--installer", "uv")


def create(path):
    venvs.create(path, symlinks=True)
    return Venv(Path(path).absolute())


def with_smartinstall(path):
    """An environment with the console script, which imports what the tests' own Python does."""
    environment = create(path)
    (environment.site / "tests.pth").write_text(f"import site; list(map(site.addsitedir, {site.getsitepackages()!r}))")
    script = environment.path / "bin" / "smartinstall"
    body = Path(sys.executable).with_name("smartinstall").read_text()
    script.write_text(f"#!{environment.python}\n{body[body.index('import sys') :]}")
    script.chmod(0o755)
    environment.python.with_name("uv").symlink_to(find_uv())
    return environment


def run(*command, **variables):
    variables = os.environ | {name: str(value) for name, value in variables.items()}
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=variables, check=False)
    return Run(done.returncode, done.stdout, done.stderr)


def python_in(plan):
    """The interpreter that the plan's command installs into."""
    assert plan.code == 0, plan.err
    command = plan.json["command"]
    return Path(command[command.index("--python") + 1] if "--python" in command else command[0])


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    host.skip_without_builds()
    monkeypatch.delenv("CONDA_PREFIX", raising=False)
    (tmp_path / "project" / "sub").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project" / "sub")


@pytest.fixture
def tool(tmp_path):
    """As the README installs it."""
    return with_smartinstall(tmp_path / ".tool").path / "bin" / "smartinstall"


@pytest.fixture
def planning(index):
    return ("--dry-run", "--json", *index.options, "plain")


def test_an_install_a_pin_and_doctor_take_the_active_environment(tool, index, tmp_path):
    active = create(tmp_path / "active")
    create("../.venv")
    done = run(tool, *UV, *index.options, "torch", "--machine", "cpu", VIRTUAL_ENV=active.path)
    assert (done.code, active.installed().get("torch")) == (0, "2.15.0+cpu"), done.err
    assert run(tool, "--pin", *index.options, VIRTUAL_ENV=active.path).code == 0
    assert (active.path / "pip.conf").exists()
    assert run(tool, "doctor", "--json", VIRTUAL_ENV=active.path).json["installed"] == ["torch 2.15.0+cpu"]


def test_the_order(planning, tmp_path):
    own = with_smartinstall(tmp_path / "own")
    command = (own.path / "bin" / "smartinstall", *planning)
    named, active, conda, base = (create(tmp_path / name) for name in ("named", "active", "conda", "base"))
    (base.path / "condabin").mkdir()
    assert python_in(run(*command, CONDA_PREFIX=base.path)) == own.python
    above = create(tmp_path / "project" / ".venv")
    assert python_in(run(*command, CONDA_PREFIX=base.path)) == above.python
    assert python_in(run(*command, CONDA_PREFIX=conda.path)) == conda.python
    variables = {"CONDA_PREFIX": conda.path, "VIRTUAL_ENV": active.path, "UV_PYTHON": named.path}
    assert python_in(run(*command, **variables)) == active.python, "uv's variables say nothing to pip"
    assert python_in(run(*command, *UV, **variables)) == named.python
    assert python_in(run(*command, *UV, "--python", above.path, **variables)) == above.python


@pytest.mark.parametrize(
    ("folder", "mark"),
    [
        (".tool", None),
        ("pipx", "pipx/pipx_metadata.json"),
        ("uv-tool", "uv-tool/uv-receipt.toml"),
        ("cache/archive-v0/uvx", "cache/CACHEDIR.TAG"),
    ],
)
def test_a_tool_with_no_environment_in_sight_refuses(planning, tmp_path, folder, mark):
    script = with_smartinstall(tmp_path / folder).path / "bin" / "smartinstall"
    if mark:
        (tmp_path / mark).touch()
    for words in (planning, ["doctor"]):
        refused = run(script, *words)
        assert (refused.code, "no environment is active" in refused.err) == (2, True), refused.out


def test_an_environment_that_has_lost_its_python_is_not_passed_over(tool, planning, tmp_path):
    create("../.venv")
    refused = run(tool, *planning, VIRTUAL_ENV=tmp_path / "gone")
    assert (refused.code, "gone has no Python" in refused.err) == (2, True)


def test_what_needs_only_a_python_version_works_with_no_environment(tool, index):
    Path("r.txt").write_text("torch\n")
    for words in (["lock", "torch"], ["download", "torch", "-d", "wheels"], ["rewrite", "r.txt"]):
        done = run(tool, *words, "--machine", "cpu", *index.options)
        assert done.code == 0, done.err
    assert run(tool, "detect").code == 0
    assert "Into     a new environment" in run(tool, "--dry-run", "--machine", "h100", "torch", *index.options).out
    explained = run(tool, "doctor", "--json", "--error", "AssertionError: Torch not compiled with CUDA enabled")
    assert explained.json["findings"] and explained.json["environment"] is None


def test_a_module_and_the_api_mean_their_own_python(index, planning, tmp_path):
    own, active = with_smartinstall(tmp_path / ".tool"), create(tmp_path / "active")
    variables = {"VIRTUAL_ENV": active.path, "UV_PYTHON": active.path}
    assert python_in(run(own.python, "-m", "smartinstall", *UV, *planning, **variables)) == own.python
    request = json.dumps(["--index-url", f"{index.url}/simple", "plain"])
    code = "import json, sys, smartinstall as s; print(json.dumps(s.plan(json.loads(sys.argv[1])).to_dict()))"
    assert python_in(run(own.python, "-c", code, request, SMARTINSTALL_INSTALLER="uv", **variables)) == own.python


@pytest.mark.parametrize(
    ("variables", "configuration", "options"),
    [
        ({"UV_PYTHON": "{}.{}".format(*sys.version_info)}, "", []),
        ({"UV_SYSTEM_PYTHON": 1}, "", []),
        ({"UV_PIP_SYSTEM_PYTHON": 1}, "", []),
        ({"UV_PIP_SYSTEM_PYTHON": 0, "UV_SYSTEM_PYTHON": 1}, "", []),
        ({"UV_SYSTEM_PYTHON": 1}, "", ["--no-system"]),
        ({}, "system = true", []),
        ({"UV_SYSTEM_PYTHON": 0}, "system = true", []),
        ({}, "python = 'named'", []),
        ({"UV_PYTHON": "../.venv"}, "python = 'named'", []),
    ],
)
def test_uvs_settings_lead_where_uv_itself_goes(tool, index, planning, monkeypatch, variables, configuration, options):
    if "UV_PIP_SYSTEM_PYTHON" in variables:
        skip_if_older("uv", "0.14", "has only UV_SYSTEM_PYTHON")
    create("../.venv")
    create("named")
    monkeypatch.delenv("UV_NO_CONFIG")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(Path.cwd()))
    monkeypatch.setenv("PATH", str(Path(sys.executable).resolve().parent))
    Path("../uv.toml").write_text(f"[pip]\nbreak-system-packages = true\n{configuration}\n")
    bare = run(*bare_command("uv"), "--dry-run", "--index-url", f"{index.url}/simple", "plain", *options, **variables)
    prefix = Path(bare.err.partition(" environment at: ")[2].splitlines()[0]).resolve()
    assert python_in(run(tool, *UV, *planning, *options, **variables)).parent.parent.resolve() == prefix
