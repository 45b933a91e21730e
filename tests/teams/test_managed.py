"""Environments that a project's tool manages. PDM's and pixi's are laid out as those tools do it."""

import sys
import venv as venvs

import pytest
from support import world


@pytest.mark.parametrize(
    ("folder", "lock", "undoing", "cure"),
    [
        (".venv", "uv.lock", "`uv run`", "`smartinstall sync`"),
        (".venv", "poetry.lock", "`poetry install`", "`poetry add`"),
        ("cache/pypoetry/virtualenvs/demo-AbC123-py3.12", "poetry.lock", "`poetry install`", "smartinstall sync"),
        (".venv", "pdm.lock", "`pdm sync`", "`smartinstall sync`"),
        (".pixi/envs/default", "pixi.lock", "`pixi run`", "`pixi add`"),
    ],
)
def test_an_install_says_what_will_undo_it_and_doctor_gives_the_cure(
    cli, index, hardware, tmp_path, venv, folder, lock, undoing, cure
):
    (tmp_path / "pyproject.toml").write_text('[project]\nname = "demo"\n')
    (tmp_path / lock).touch()
    venvs.create(tmp_path / folder, symlinks=sys.platform != "win32")
    run = cli("--python", folder, *index.options, "--installer", "uv", "--no-verify", "torch")
    assert run.code == 0 and undoing in run.err and cure in run.err
    hardware(world.H100)
    (finding,) = cli("doctor", "--json", "--python", folder).json["findings"]
    assert cure in finding["fix"] and "--fix" not in finding["fix"]


def test_another_environment_beside_a_lock_is_not_managed(install, tmp_path):
    (tmp_path / "pyproject.toml").touch()
    (tmp_path / "uv.lock").touch()
    assert "manages" not in install("--installer", "uv", "plain").err
