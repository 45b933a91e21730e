"""Which environment a file may change, and the commands that must change none."""

import re
import shlex
from pathlib import Path

import pytest

from smartinstall._environment.conda import installed_records


def packages(prefix):
    return set(installed_records(Path(prefix)))


def contents(folder):
    """Without the bytecode that Python caches whenever it runs."""
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and path.suffix != ".pyc"}


@pytest.mark.parametrize(("name", "prefix"), [("work", "root/envs/work"), ("base", "root")])
def test_a_files_name_does_not_change_an_environment_that_is_not_active(cli, mamba, monkeypatch, name, prefix):
    assert mamba("-n", name, "tzdata").code == mamba("-p", "active", "tzdata").code == 0
    monkeypatch.setenv("CONDA_PREFIX", str(Path("active").absolute()))
    Path("e.yml").write_text(f"name: {name}\ndependencies:\n- plain\n")
    assert mamba("-r", "e.yml", "--dry-run").code == 2
    refused = mamba("-r", "e.yml")
    assert refused.code == 2 and packages(prefix) == packages("active") == {"tzdata"}
    change_it, use_active = re.findall(r": smartinstall (.*)", refused.err)
    assert cli(*shlex.split(use_active)).code == 0
    assert "plain" in packages("active") - packages(prefix)
    assert cli(*shlex.split(change_it)).code == 0
    assert "plain" in packages(prefix)


def test_a_files_name_creates_an_environment_and_changes_it_while_it_is_active(mamba, monkeypatch):
    Path("e.yml").write_text("name: work\ndependencies:\n- tzdata\n")
    assert mamba("-r", "e.yml").code == 0
    Path("e.yml").write_text("name: work\ndependencies:\n- plain\n")
    assert mamba("-r", "e.yml").code == 2
    monkeypatch.setenv("CONDA_PREFIX", str(Path("root/envs/work").absolute()))
    assert mamba("-r", "e.yml").code == 0
    assert packages("root/envs/work") == {"tzdata", "plain"}


def test_a_files_prefix_never_chooses_the_environment(mamba):
    assert mamba("-p", "other", "tzdata").code == 0
    Path("e.yml").write_text(f"prefix: {Path('other').absolute()}\ndependencies:\n- plain\n")
    refused = mamba("-r", "e.yml")
    assert refused.code == 2 and "-n or --prefix" in refused.err
    assert packages("other") == {"tzdata"}


@pytest.fixture
def requests(channel):
    Path("e.yml").write_text("variables:\n  MODE: fast\ndependencies:\n- plain\n")
    Path("lock.txt").write_text(f"@EXPLICIT\n{channel}/linux-64/plain-1.0-h0_0.tar.bz2\n")
    return [("plain",), ("-r", "e.yml"), ("--file", "lock.txt")]


@pytest.mark.parametrize("words", [["--requre-gpu"], ["--dry-run", "--machin=h100"], ["-d"]])
def test_an_unknown_option_is_refused(either, requests, words):
    for request in requests[::2]:
        done = either("-p", "env", *request, *words)
        assert done.code == 2 and not Path("env").exists(), done.err


def test_a_dry_run_changes_nothing(mamba, requests):
    assert mamba("-p", "env", "--pin", "pytorch").code == 0
    before = contents("env")
    for request in requests:
        assert mamba("-p", "env", "--dry-run", "--no-pin", *request).code == 0
        assert mamba("-n", "new", "--dry-run", *request).code == 0
    assert contents("env") == before and not Path("root/envs/new").exists()
