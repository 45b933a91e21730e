"""Source packages that import torch to build, with the real pip and uv. nvcc and torch are stand-ins."""

import json
import subprocess
import tarfile

import pytest
from support import host
from support.projects import project
from support.wheels import Wheel
from support.world import H100, PASCAL, machine

from smartinstall._machine.toolchain import find_toolchain

SETUP = "from torch.utils.cpp_extension import CUDAExtension\n"
# The build fails without torch, and records what it was built with.
RECORD = (
    "import json, os, torch; names = 'TORCH_CUDA_ARCH_LIST', 'FORCE_CUDA'; "
    "json.dump([torch.__version__, *map(os.environ.get, names)], open(os.environ['BUILD_RECORD'], 'w'))"
)
either_installer = pytest.mark.parametrize("installer", ["pip", "uv"])


@pytest.fixture
def nvcc(tmp_path, monkeypatch):
    def install(release):
        code = f"print('Cuda compilation tools, release {release}, V{release}.1')"
        host.write_program(tmp_path / "cuda/bin/nvcc", code)
        monkeypatch.setenv("CUDA_HOME", str(tmp_path / "cuda"))

    monkeypatch.setattr("smartinstall._machine.toolchain._has_cxx", lambda: True)
    return install


@pytest.fixture
def source(tmp_path, index, monkeypatch):
    """A project's folder, and its archive in `links`."""
    index.add(*(Wheel(name, "1.0") for name in ("setuptools", "wheel", "packaging", "ninja", "psutil")))
    monkeypatch.setenv("BUILD_RECORD", str(tmp_path / "built.json"))
    (tmp_path / "links").mkdir()

    def make(name="raster", requires=("plain",)):
        folder = project(tmp_path / name, list(requires), RECORD, name)
        (tmp_path / name / "setup.py").write_text(SETUP)
        with tarfile.open(tmp_path / f"links/{name.replace('-', '_')}-1.0.tar.gz", "w:gz") as archive:
            archive.add(folder, f"{name}-1.0")
        return tmp_path / name

    make.built_with = lambda: json.loads((tmp_path / "built.json").read_bytes())
    return make


@either_installer
def test_torch_comes_first_on_the_toolkits_major_and_the_build_is_for_this_gpu(
    install, hardware, nvcc, source, venv, installer
):
    hardware(H100)
    nvcc("12.4")
    source()
    run = install("--installer", installer, "--no-import-check", "-f", "links", "raster")
    assert run.code == 0, run.err
    assert source.built_with() == ["2.14.0+cu126", "9.0", "1"]
    assert {"raster", "plain"} <= venv.installed().keys()


def test_several_folders_in_a_file_and_the_users_own_targets(
    install, hardware, nvcc, source, venv, tmp_path, monkeypatch
):
    hardware(H100)
    nvcc("13.0")
    source("raster"), source("knn")
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.0")
    (tmp_path / "requirements.txt").write_text("./raster\n./knn\ntorch\n")
    run = install("--no-import-check", "-r", "requirements.txt")
    assert run.code == 0, run.err
    assert source.built_with() == ["2.15.0+cu132", "8.0", "1"] and {"raster", "knn"} <= venv.installed().keys()


@host.not_on_windows("it needs git")
def test_a_repository_shows_its_need_by_failing_in_isolation(install, source, venv):
    folder = source()
    for command in ("init -q", "add .", "-c user.name=a -c user.email=a@example.invalid commit -qm a"):
        subprocess.run(["git", "-C", folder, *command.split()], check=True)
    run = install("--no-import-check", f"git+{folder.as_uri()}")
    assert run.code == 0, run.err
    assert source.built_with() == ["2.15.0+cpu", None, None] and "raster" in venv.installed()


def test_a_gpu_that_the_toolkit_does_not_know_gets_ptx(install, hardware, nvcc, source):
    hardware(machine("8.9", driver="550.54"))
    nvcc("11.7")
    source()
    assert install("--no-import-check", "-f", "links", "torch==2.0.1", "raster").code == 0
    assert source.built_with()[1] == "8.6+PTX"


def test_without_nvcc_a_package_that_needs_it_is_refused_before_any_download(
    install, hardware, nvcc, source, index, venv
):
    hardware(H100)
    source("simple-knn")
    run = install("-f", "links", "simple-knn")
    assert run.code == 3 and "nvcc was not found. Install the CUDA 13 toolkit" in run.err
    assert not index.downloads() and not venv.installed()
    assert install("--dry-run", "-f", "links", "simple-knn").code == 3
    assert install("--no-build-isolation", "-f", "links", "simple-knn").code == 0


def test_a_gpu_that_is_too_old_is_refused_before_any_download(install, hardware, nvcc, source, index):
    hardware(PASCAL)
    nvcc("12.4")
    folder = source("flash-attn")
    run = install(f"flash-attn @ {folder.as_uri()}")
    assert run.code == 3 and "compute capability 7.5 or later" in run.err and not index.downloads()


def test_kernels_that_compile_at_first_use_choose_the_major_too(plan, index):
    index.add(Wheel("deepspeed", "0.18", ["torch"]))
    assert plan(H100 | {"cuda_toolkit": "11.8"}, "deepspeed").builds == ["torch 2.7.1 cu118"]
    assert plan(H100, "deepspeed").builds == ["torch 2.15.0 cu132"]


def test_a_rewrite_keeps_the_line_and_says_what_plain_pip_needs(cli, index, source, profile, tmp_path):
    source()
    (tmp_path / "requirements.txt").write_text("torch\n./raster\n")
    run = cli("rewrite", "requirements.txt", "-o", "out.txt", "--machine", profile(H100), *index.options)
    assert run.code == 0 and "--no-build-isolation" in run.err
    assert "\n./raster\n" in (tmp_path / "out.txt").read_text()


@host.not_on_windows("it needs a symbolic link")
def test_the_toolkit_behind_a_linked_nvcc_is_found(nvcc, tmp_path, monkeypatch):
    nvcc("12.4")
    monkeypatch.delenv("CUDA_HOME")
    monkeypatch.delenv("CUDA_PATH", raising=False)
    (tmp_path / "cuda/include").mkdir()
    (tmp_path / "cuda/include/cuda_runtime.h").touch()
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/nvcc").symlink_to(tmp_path / "cuda/bin/nvcc")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert find_toolchain()[:2] == ((12, 4), str(tmp_path / "cuda"))
    monkeypatch.setenv("PATH", str(tmp_path / "cuda/bin"))
    assert find_toolchain()[:2] == ((12, 4), "")
