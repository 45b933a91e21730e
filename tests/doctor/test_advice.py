"""The commands that doctor suggests are pasted into a real shell."""

import re

import pytest
from support import world
from support.host import in_this_shell
from support.wheels import Wheel, torch

OLD_NUMPY = "ValueError: numpy.dtype size changed, may indicate binary incompatibility."


def commands(text):
    return re.findall(r"`([^`]+)`", text)


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_the_suggested_repair_reaches_the_same_environment_and_indexes(doctor, put, index, venv, paste, installer):
    put(torch("2.0.1", "cpu"), Wheel("numpy", "2.2.6"))
    (command,) = commands(doctor("--installer", installer, *index.options).out)
    assert f"--installer {installer}" in command
    paste(f"{command} --yes")
    assert venv.installed()["numpy"] == "1.26.4"


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_a_symptoms_pip_command_works_where_there_is_no_pip(doctor, put, index, venv, paste, tmp_path, installer):
    put(Wheel("numpy", "2.2.6"))
    (tmp_path / "log").write_text(OLD_NUMPY)
    paste(commands(doctor("--error", "log", "--installer", installer, *index.options).out)[1])
    assert venv.installed() == {"numpy": "1.26.4"}


@pytest.mark.parametrize(("variable", "shown"), [("HOME", '"$HOME"'), ("USER", '"$USER"')])
def test_a_path_hides_the_user_and_still_works(cli, put, index, venv, paste, tmp_path, monkeypatch, variable, shown):
    put(Wheel("numpy", "2.2.6"))
    (tmp_path / "my env").symlink_to(venv.path)
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    monkeypatch.setenv(variable, str(tmp_path) if variable == "HOME" else tmp_path.name)
    (tmp_path / "log").write_text(OLD_NUMPY)
    run = cli("doctor", "--error", tmp_path / "log", "--python", tmp_path / "my env", *index.options)
    assert shown in run.out and tmp_path.name not in run.out
    paste(commands(run.out)[1])
    assert venv.installed() == {"numpy": "1.26.4"}


def test_a_command_holds_no_password(doctor, put):
    put(torch("2.0.1", "cpu"), Wheel("numpy", "2.2.6"))
    run = doctor("--index-url", "http://me:secret@127.0.0.1:9/simple?key=secret")
    assert "--index-url http://127.0.0.1:9/simple " in run.out and "secret" not in run.out


def test_advice_for_the_cpu_replaces_the_declared_machine(doctor, put):
    put(torch("2.14.0", "cu130", world.NEW))
    assert in_this_shell("smartinstall torch --machine cpu --python ./venv") in commands(doctor("--machine", "cpu").out)


def test_someone_elses_commands_are_for_their_own_machine(explain):
    run = explain(OLD_NUMPY, world.machine(os="windows"))
    assert commands(run.out) == ["smartinstall doctor --fix", 'python -m pip install "numpy<2"']


def test_a_command_in_a_log_is_not_completed(doctor, tmp_path):
    (tmp_path / "log").write_text("No matching distribution found for torch>=2.1,<9 `pip install evil`")
    assert commands(doctor("--error", "log").out) == [in_this_shell("smartinstall 'torch>=2.1,<9' --python ./venv")]
