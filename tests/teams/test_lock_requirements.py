"""A lock as a hashed requirements file, installed by real pip and uv."""

import shutil
import subprocess
from pathlib import Path

import pytest
from support import world
from support.installers import bare_command
from support.projects import project as source_project
from support.projects import sdist
from support.wheels import Wheel

from smartinstall._system.files import read_toml

both = pytest.mark.parametrize("installer", ["pip", "uv"])
CPU = Path("requirements.cpu.lock.txt")


@pytest.fixture
def lock(cli, index, hardware):
    return lambda *arguments: cli("lock", *index.options, *arguments)


def install_plainly(installer, venv, *arguments):
    command = [*bare_command(installer, venv.python), "--no-index", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@both
def test_a_plain_installer_takes_the_vendors_build_and_asks_no_index(lock, index, venv, installer):
    index.add(Wheel("app", "1.0", ["detector", "helper[more]>=1"]), Wheel("helper", "1.0", ['plain; extra == "more"']))
    run = lock("app", "--machine=gtx1080", "--requirements-txt")
    assert "Wrote    requirements.gtx1080.lock.txt" in run.out, run.err
    done = install_plainly(installer, venv, "--require-hashes", "-r", "requirements.gtx1080.lock.txt")
    assert done.returncode == 0, done.stderr
    locked = read_toml(Path("pylock.gtx1080.toml"))["packages"]
    assert venv.installed() == {package["name"]: package["version"] for package in locked}
    assert (venv.installed()["torch"], venv.installed()["plain"]) == ("2.14.0+cu126", "1.0")


def test_smartinstall_takes_it_only_where_it_runs(lock, install, hardware, venv):
    assert lock("torch", "--machine=h100", "--machine=gtx1080", "--releases=newest", "--requirements-txt").code == 0
    hardware(world.PASCAL)
    assert (install("-r", "requirements.h100.lock.txt").code, venv.installed()) == (3, {})
    assert install("-r", "requirements.gtx1080.lock.txt").code == 0
    assert venv.installed()["torch"] == "2.14.0+cu126"


def test_later_runs_keep_the_files_current(lock, index):
    assert lock("torch", "--machine=cpu").code == 0
    index.requests.clear()
    checked = lock("--check", "--requirements-txt")
    assert checked.code == 1 and f"{CPU} is missing" in checked.err and "--requirements-txt" in checked.err
    assert f"Would write {CPU}" in lock("--requirements-txt", "--dry-run").out and not CPU.exists()
    assert (lock("--requirements-txt", "--no-cache-dir").code, index.requests) == (0, [])
    assert lock("torch", "plain", "--machine=cpu", "--machine=m2").code == 0
    assert "plain @ " in CPU.read_text() and "plain @ " in Path("requirements.m2.lock.txt").read_text()
    written = CPU.read_bytes()
    CPU.write_bytes(written.replace(b"\n", b"\r\n"))
    assert lock("--check").code == 0 and "Wrote" not in lock().out
    for damage in (lambda: CPU.write_bytes(written + b"numpy\n"), CPU.unlink):
        damage()
        assert (lock("--check").code, lock().code, CPU.read_bytes()) == (1, 0, written)
    Path("pylock.m2.toml").unlink()
    assert "requirements.m2.lock.txt is not kept up to date" in lock().err
    Path("requirements.m2.lock.txt").unlink()
    CPU.unlink()
    assert (lock("--check").code, lock().code, CPU.exists()) == (0, 0, False)


def test_neither_the_users_file_nor_the_request_is_written_over(lock):
    CPU.write_text("torch\n")
    run = lock("-r", CPU, "--machine=cpu", "--requirements-txt")
    assert run.code == 2 and "was not written by smartinstall" in run.err
    assert (CPU.read_text(), Path("pylock.cpu.toml").exists()) == ("torch\n", False)
    assert (lock("-r", CPU, "--machine=cpu").code, CPU.read_text()) == (0, "torch\n")
    CPU.unlink()
    assert lock("torch", "--requirements-txt").code == 0
    assert "is a lock already" in lock("-r", CPU).err


@both
@pytest.mark.parametrize("folder", ["links", "my lïnks"])
def test_local_files_are_named_from_the_working_folder(lock, venv, tmp_path, monkeypatch, installer, folder):
    links, wheel = tmp_path / "first" / folder, Wheel("own", "1.0+site", ["plain"])
    links.mkdir(parents=True)
    (links / wheel.filename).write_bytes(wheel.data)
    sdist(links, "from-source", [])
    monkeypatch.chdir(links.parent)
    assert lock("own", "from-source", "-f", folder, "--machine=cpu", "-o", "locks", "--requirements-txt").code == 0
    monkeypatch.chdir(tmp_path)
    monkeypatch.chdir(links.parent.rename(tmp_path / "moved"))
    assert lock("--check", "-o", "locks").code == 0
    done = install_plainly(installer, venv, "--require-hashes", "-r", "locks" / CPU)
    assert done.returncode == 0, done.stderr
    assert venv.installed() == {"own": "1.0+site", "plain": "1.0", "from-source": "1.0"}


@both
@pytest.mark.skipif(not shutil.which("git"), reason="git is not on PATH")
def test_beside_a_repository_or_a_folder_the_hashes_are_still_checked(lock, venv, tmp_path, installer):
    folder = tmp_path / "repository"
    folder.mkdir()
    source_project(folder / "inner", ["plain"], name="cloned")
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init"], ["add", "."], ["commit", "-m", "one"]):
        subprocess.run([*git, *words], check=True, capture_output=True)
    source_project(tmp_path / "local", ["torch"], name="local")
    run = lock(f"git+{folder.as_uri()}#subdirectory=inner", "-e", "./local", "--machine=cpu", "--requirements-txt")
    assert "cannot be installed with --require-hashes" in run.err and "cloned and local" in run.err
    assert "\n-e ./local\n" in CPU.read_text()
    Path("wrong.txt").write_text(CPU.read_text().replace(Wheel("plain", "1.0").sha256, "0" * 64))
    refused = install_plainly(installer, venv, "-r", "wrong.txt")
    assert "0" * 64 in refused.stderr and venv.installed() == {}
    done = install_plainly(installer, venv, "-r", CPU)
    assert done.returncode == 0, done.stderr
    assert venv.installed() == {"cloned": "1.0", "local": "1.0", "plain": "1.0", "torch": "2.15.0+cpu"}
