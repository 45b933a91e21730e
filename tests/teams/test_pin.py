"""--pin, against later plain commands of the real pip and uv."""

import os
import shlex
import shutil
import subprocess

import pytest
from support import host, world
from support.projects import project as source_project
from support.wheels import Wheel

from smartinstall._environment import pin
from smartinstall._installers.uv import find_uv

CONFIGS = {
    "none": "",
    "global": "[global]\n# mine\nconstraint = MINE\n",
    "install": "[install]\nconstraint = MINE  \nno-color = 1\n\n[list]\nformat = freeze\n",
    "indented": "  [install]\n  build-constraint = MINE\n  [global]\n  constraint = MINE\n  [list]\n  pre = 1\n",
    "several lines, CRLF": "[install]\r\nconstraint =\r\n    MINE\r\n",
}


@pytest.fixture
def pinned(install, hardware, monkeypatch, tmp_path, venv):
    """Installs with --pin. pip reads an environment's pip.conf only if its configuration is not turned off."""
    (tmp_path / "pip.conf").touch()
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path))
    hardware(world.PASCAL)

    def run(*arguments):
        result = install("--installer", "uv", "--no-verify", "--pin", *arguments)
        assert result.code == 0, result.err
        return result

    return run


def test_plain_pip_stays_on_the_builds_and_finds_their_companions(pinned, index, venv):
    assert "Pinned   torch and torchvision" in pinned("torch").out
    venv.pip("install", "-i", f"{index.url}/simple", "--upgrade", "--force-reinstall", "torch", "detector")
    found = venv.installed()
    assert (found["torch"], found["torchvision"]) == ("2.14.0+cu126", "0.29.0+cu126")


def test_an_unrelated_install_keeps_the_pin_though_the_vendor_is_out_of_reach(pinned, install, venv):
    pinned("torch")
    before = pin.pins_file(venv.path).read_text()
    assert install("--installer", "uv", "--mirror", "all=off", "plain").code == 0
    assert pin.pins_file(venv.path).read_text() == before
    assert "companions are not pinned" in install("--pin", "--mirror", "all=off").err


def test_an_isolated_build_gets_the_pinned_build(pinned, index, venv, tmp_path):
    pinned("torch")
    folder = source_project(
        tmp_path / "extension", [], guard="import torch; assert torch.__version__ == '2.14.0+cu126'"
    )
    file = folder / "pyproject.toml"
    file.write_text(file.read_text().replace("requires = []", 'requires = ["torch"]'))
    venv.pip("install", "-i", f"{index.url}/simple", folder)
    assert "built" in venv.installed()


def test_smartinstall_moves_its_own_pin(pinned, install, hardware, index, venv):
    pinned("torch")
    hardware(world.CPU)
    assert install("--no-verify", "--machine", "cpu", "-U", "torch").code == 0
    venv.pip("install", "-i", f"{index.url}/simple", "torchvision")
    found = venv.installed()
    assert (found["torch"], found["torchvision"]) == ("2.15.0+cpu", "0.29.2+cpu")


@pytest.mark.parametrize("config", CONFIGS)
def test_the_users_configuration_still_holds_and_comes_back_to_the_byte(pinned, install, index, venv, tmp_path, config):
    (tmp_path / "mine.txt").write_text("numpy<2\n")
    file, original = (
        venv.path / pin.PIP_CONFIG,
        CONFIGS[config].replace("MINE", (tmp_path / "mine.txt").as_uri()).encode(),
    )
    if original:
        file.write_bytes(original)
    before = {path: path.read_bytes() for path in venv.path.glob("*/activate")}
    pinned("torch")
    pinned()
    venv.pip("install", "-i", f"{index.url}/simple", "--upgrade", "numpy", "torch")
    found = venv.installed()
    assert (found["torch"], found["numpy"]) == ("2.14.0+cu126", "1.26.4" if original else "2.2.6")
    assert "removed" in install("--no-pin").out
    assert (file.read_bytes() if file.exists() else b"") == original
    assert before == {path: path.read_bytes() for path in before} and not pin.is_pinned(venv.path)


def test_the_pin_comes_out_of_a_file_that_pip_has_written_since(pinned, install, venv):
    pinned("torch")
    venv.pip("config", "--site", "set", "install.no-color", "1")
    assert install("--no-pin").code == 0
    assert (venv.path / pin.PIP_CONFIG).read_text().split() == ["[install]", "no-color", "=", "1"]


@pytest.mark.parametrize(("damage", "cure"), [("deleted", "--no-pin"), ("moved", "--no-pin"), ("moved", "--pin")])
def test_doctor_reports_a_broken_pin_and_either_option_cures_it(pinned, install, cli, index, venv, damage, cure):
    def causes():
        return [finding["cause"] for finding in cli("doctor", "--json", "--python", venv.path).json["findings"]]

    pinned("plain")
    assert causes() == []
    if damage == "deleted":
        shutil.rmtree(pin.pins_file(venv.path).parent)
    else:
        place = venv.python.relative_to(venv.path)
        venv.path = venv.path.rename(venv.path.with_name("moved"))
        venv.python = venv.path / place
    assert causes() == ["broken-pin"]
    assert install(cure).code == 0
    venv.pip("install", "-i", f"{index.url}/simple", "numpy")
    assert (causes(), (venv.path / pin.PIP_CONFIG).exists()) == ([], cure == "--pin")


def test_the_pin_comes_out_of_lines_that_the_user_has_rearranged():
    ours = "file:///env/smartinstall-pin/pip-constraint.txt"
    config = f"[global]\nconstraint: {ours} mine.txt\n[install]\n  Build_Constraint={ours}"
    assert pin.without_pin(config) == "[global]\nconstraint: mine.txt\n[install]\n"


def test_a_dry_run_says_what_it_would_do(pinned, install, venv):
    assert "Would pin nothing yet" in install("--pin", "--dry-run").out and not pin.is_pinned(venv.path)
    pinned()
    assert "Would remove the pin" in install("--no-pin", "--dry-run").out and pin.is_pinned(venv.path)


def test_a_rival_distribution_is_kept_out(pinned, hardware, index, venv):
    index.add(Wheel("onnxruntime", "1.20.1"), Wheel("onnxruntime-gpu", "1.20.1"), Wheel("reader", "1", ["onnxruntime"]))
    hardware(world.machine("8.0", driver="550.144.03", cuda_toolkit="12.4"))
    pinned("onnxruntime")
    with pytest.raises(AssertionError, match="onnxruntime<0"):
        venv.pip("install", "-i", f"{index.url}/simple", "reader")


def test_a_companion_with_no_matching_build_is_kept_out(pinned, install, index, venv):
    index.add(Wheel("torchaudio", "2.11.0", tag=host.TAG))  # built for one torch, though it requires none
    pinned("torch==2.0.1")
    with pytest.raises(AssertionError, match="torchaudio<0"):
        venv.pip("install", "-i", f"{index.url}/simple", "torchaudio")
    index.add_vendor("cu118", Wheel("torchaudio", "2.0.2+cu118", ["torch==2.0.1"], host.TAG))
    assert install("--pin", "--no-cache-dir").code == 0
    venv.pip("install", "-i", f"{index.url}/simple", "torchaudio")
    assert venv.installed()["torchaudio"] == "2.0.2+cu118"


def test_a_variable_that_hides_the_pin_is_named(pinned, monkeypatch, tmp_path):
    (tmp_path / "empty.txt").touch()
    monkeypatch.setenv("PIP_CONSTRAINT", str(tmp_path / "empty.txt"))
    assert "While PIP_CONSTRAINT is set" in pinned("torch").err


@host.not_on_windows("the printed line is read as a POSIX shell would")
@pytest.mark.parametrize("name", ["env", "my env"])
def test_uv_pip_obeys_it_with_the_variables_that_are_printed(pinned, index, venv, name):
    venv.path = venv.path.rename(venv.path.with_name(name))
    venv.python = venv.path / "bin/python"
    script = (venv.path / "bin/activate").read_bytes()
    line = pinned("torch").out.partition("these variables set: ")[2].splitlines()[0]
    variables = dict(word.split("=", 1) for word in shlex.split(line))
    command = [
        find_uv(),
        "pip",
        "install",
        "-p",
        venv.python,
        "-U",
        "-i",
        f"{index.url}/simple",
        "torch",
        "torchvision",
    ]
    subprocess.run(command, check=True, env={**os.environ, **variables})
    found = venv.installed()
    assert (found["torch"], found["torchvision"]) == ("2.14.0+cu126", "0.29.0+cu126")
    assert (venv.path / "bin/activate").read_bytes() == script


def test_it_is_off_by_default_and_needs_an_environment(install, venv, tmp_path):
    assert install("--installer", "uv", "torch").code == 0
    assert not (venv.path / pin.PIP_CONFIG).exists()
    assert install("--pin", "--target", tmp_path / "folder", "torch").code == 2
