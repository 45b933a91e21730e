"""One rerun finishes a swap that was stopped at any point."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from support import world
from support.channel import SITE, builds

from smartinstall._conda import interrupted
from smartinstall._environment.conda import installed_records

H100 = world.machine("9.0", driver="580.95.05")
OLD = {"pytorch": "2.5.1 cpu", "torchvision": "0.20.1 cpu"}
NEW = {"pytorch": "2.5.1 cuda126", "torchvision": "0.20.1 cuda126"}


@pytest.fixture
def killed(either, program, monkeypatch, tmp_path):
    """Run a command whose program gets SIGKILL as it is about to change one file of the environment."""
    if not shutil.which("strace") or subprocess.run(["strace", "true"], capture_output=True, check=False).returncode:
        pytest.skip("strace does not work here")

    def run(file, *words):
        real, calls = shlex.quote(shutil.which(program)), "unlink,unlinkat,rename,renameat,link,linkat,write,writev"
        strace = f"strace -o /dev/null -P {shlex.quote(str(tmp_path / 'env' / file))} -e inject={calls}:signal=KILL"
        wrapper = tmp_path / "bin" / program
        wrapper.parent.mkdir(exist_ok=True)
        wrapper.write_text(f'#!/bin/sh\ncase "$*" in *--json*) exec {real} "$@";; esac\nexec {strace} {real} "$@"\n')
        wrapper.chmod(0o755)
        with monkeypatch.context() as patch:
            patch.setenv("PATH", str(wrapper.parent), prepend=os.pathsep)
            done = either(*words)
        assert "exit code -9" in done.err, done.err

    return run


@pytest.mark.parametrize(
    "file",
    [
        f"{SITE}/torch/version.py",  # the old lead is half removed
        f"{SITE}/torchvision/version.py",  # so is a package that the command does not name
        f"{SITE}/torch/include/ATen/cuda/CUDAConfig.h",  # the new lead is half there
        "conda-meta/pytorch-2.5.1-cuda126_mkl_h0_0.json",  # its record is empty
    ],
)
def test_one_rerun_finishes_a_killed_swap(either, killed, hardware, file):
    either("-p", "env", "pytorch<2.6", "torchvision")
    hardware(H100)
    words = ("-p", "env", "pytorch<2.6")
    killed(file, *words)
    done = either(*words)
    assert (done.code, builds("env")) == (0, NEW), done.err
    assert "Verified: torch and torchvision computed on the" in done.out
    assert not [*Path("env").rglob("*.c~"), *Path("env/conda-meta").glob("smartinstall*")]


def stop_before_any_change():
    leaving = [record for name, record in installed_records(Path("env")).items() if name in OLD]
    interrupted.begin(Path("env"), leaving, [record._replace(build="cuda126_0") for record in leaving])


def test_a_stopped_swap_can_be_taken_back(mamba):
    mamba("-p", "env", "pytorch<2.6", "torchvision")
    stop_before_any_change()
    Path("env", SITE, "torch/version.py").unlink()
    assert "stopped halfway" in mamba("-p", "env", "--dry-run", "pytorch").out
    assert Path("env", SITE, "torch/__init__.py").exists()
    done = mamba("-p", "env", "--machine", "cpu", "pytorch<2.6")
    assert (done.code, builds("env")) == (0, OLD), done.err


def test_a_stop_during_the_downloads_leaves_nothing_to_repair(mamba):
    mamba("-p", "env", "pytorch<2.6", "torchvision")
    Path("env", SITE, "torch-2.5.1.dist-info/INSTALLER").unlink()  # as in a slimmed image
    stop_before_any_change()
    assert "Nothing for micromamba to install" in mamba("-p", "env", "pytorch").out


def test_what_the_user_did_since_is_not_undone(mamba):
    mamba("-p", "env", "pytorch<2.6", "torchvision")
    stop_before_any_change()
    subprocess.run(["micromamba", "remove", "-y", "-p", "./env", "torchvision"], check=True)
    assert mamba("-p", "env", "pytorch").code == 0
    assert builds("env") == {"pytorch": "2.5.1 cpu"}


def test_micromamba_gets_past_a_python_that_is_gone(mamba):
    mamba("-p", "env", "pytorch")
    before = installed_records(Path("env"))
    interrupted.begin(Path("env"), [before["python"]], [before["python"]])
    Path("env/bin/python").unlink()
    done = mamba("-p", "env", "pytorch")
    assert (done.code, installed_records(Path("env"))) == (0, before), done.err


def test_a_build_that_was_damaged_otherwise_can_be_installed_again(either):
    either("-p", "env", "pytorch")
    Path("env", SITE, "torch/version.py").unlink()
    done = either("-p", "env", "pytorch", "--force-reinstall")
    assert done.code == 0, done.err
