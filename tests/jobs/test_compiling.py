"""Source packages that import torch to build, with the real pip, uv and conda. nvcc and torch are stand-ins."""

import io
import json
import os
import subprocess
import sys
import tarfile
import threading
import venv as venvs
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import channel, host
from support.projects import project
from support.wheels import Wheel
from support.world import H100, PASCAL, machine

from smartinstall._index.toolkit_store import ToolkitStore
from smartinstall._installers.conda import create_folder
from smartinstall._machine.toolchain import find_toolchain
from smartinstall._model.metadata import Toolkit
from smartinstall._system.libraries import how_to_get_cxx

SETUP = "from torch.utils.cpp_extension import CUDAExtension\nFEATURE = os.environ.get('RASTER_FEATURE')\n"
# The build fails without torch, and adds a line that records what it was built with.
RECORD = (
    "import json, os, torch; "
    "print(json.dumps({**os.environ, 'torch': torch.__version__}), file=open(os.environ['BUILD_RECORD'], 'a'))"
)
VERSION = "Cuda compilation tools, release {0}, V{0}.1"
either_installer = pytest.mark.parametrize("installer", ["pip", "uv"])


@pytest.fixture(autouse=True)
def host_tools(monkeypatch):
    """This computer's own compilers and conda have no say."""

    def pretend(**tools):
        monkeypatch.setattr("smartinstall._machine.toolchain._host_tools", lambda: tuple(tools.items()))

    pretend(gcc=(12,), glibc=(2, 35))
    monkeypatch.setattr("smartinstall._installers.conda.locate", lambda name: None)
    return pretend


@pytest.fixture
def nvcc(tmp_path, monkeypatch):
    def install(release):
        host.write_program(tmp_path / "cuda/bin/nvcc", f"print({VERSION.format(release)!r})")
        monkeypatch.setenv("CUDA_HOME", str(tmp_path / "cuda"))

    return install


class WheelOfPrograms(Wheel):
    """Its files are executable."""

    @cached_property
    def data(self):
        buffer = io.BytesIO()
        with zipfile.ZipFile(io.BytesIO(super().data)) as plain, zipfile.ZipFile(buffer, "w") as archive:
            for member in plain.infolist():
                content = plain.read(member)
                member.external_attr = 0o100755 << 16
                archive.writestr(member, content)
        return buffer.getvalue()


def nvcc_files(folder, release):
    if host.IS_WINDOWS:
        return {f"{folder}/nvcc.bat": f"@echo {VERSION.format(release)}\n"}
    return {f"{folder}/nvcc": f"#!/bin/sh\necho {VERSION.format(release)}\n"}


@pytest.fixture
def nvidia_wheels(index):
    def publish(release):
        parts = {"nvcc": f"nvidia-cuda-nvcc=={release}.1", "cudart": "runtime", "cublas": "blas"}
        parts |= dict.fromkeys(["crt", "nvvm", "cccl", "cusparse", "cusolver", "curand"], "runtime")
        index.add(
            Wheel("cuda-toolkit", f"{release}.1", [f'{line} ; extra == "{extra}"' for extra, line in parts.items()]),
            WheelOfPrograms("nvidia-cuda-nvcc", f"{release}.1", files=nvcc_files("nvidia/cu13/bin", release)),
        )

    index.add(Wheel("runtime", "1", files={} if host.IS_WINDOWS else {"nvidia/cu13/lib/libcudart.so.13": ""}))
    index.add(Wheel("blas", "1", files={"nvidia/cu13/include/cublas_v2.h": ""}))
    return publish


def toolkits():
    return sorted(Path(os.environ["SMARTINSTALL_CACHE_DIR"]).glob("toolkits-v1/cuda-*"))


@pytest.fixture
def source(tmp_path, index, monkeypatch):
    """A project's folder, and its archive in `links`."""
    index.add(*(Wheel(name, "1.0") for name in ("setuptools", "wheel", "packaging", "ninja", "psutil")))
    monkeypatch.setenv("BUILD_RECORD", str(tmp_path / "built.json"))
    (tmp_path / "links").mkdir()

    def make(name="raster", requires=("plain",), setup=SETUP):
        folder = project(tmp_path / name, list(requires), RECORD, name)
        (tmp_path / name / "setup.py").write_text(setup)
        with tarfile.open(tmp_path / f"links/{name.replace('-', '_')}-1.0.tar.gz", "w:gz") as archive:
            archive.add(folder, f"{name}-1.0")
        return tmp_path / name

    (tmp_path / "built.json").touch()
    make.builds = lambda: [json.loads(line) for line in (tmp_path / "built.json").read_text().splitlines()]
    make.built_with = lambda: [make.builds()[-1].get(name) for name in ("torch", "TORCH_CUDA_ARCH_LIST", "FORCE_CUDA")]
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
    assert run.code == 3 and "your index has no nvidia-cuda-nvcc" in run.err and "CUDA 13.2 toolkit" in run.err
    assert not index.downloads() and not venv.installed()
    assert install("--dry-run", "-f", "links", "simple-knn").code == 3
    assert install("--no-build-isolation", "-f", "links", "simple-knn").code == 0


def test_uv_is_not_given_the_users_own_option_twice(install, hardware, nvcc, source):
    hardware(H100)
    nvcc("13.2")
    source()
    run = install("--installer", "uv", "--no-build-isolation", "--no-cache-dir", "./raster")
    assert run.code == 0, run.err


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


# Fetching a toolkit


@either_installer
def test_nvcc_is_fetched_for_the_best_torch_and_stays_out_of_the_environment(
    install, cli, hardware, nvcc, nvidia_wheels, source, venv, installer
):
    hardware(H100)
    nvcc("12.4")
    nvidia_wheels("13.2"), nvidia_wheels("13.4")
    source()
    run = install("--installer", installer, "--no-import-check", "-f", "links", "raster")
    assert run.code == 0, run.err
    (home,), build = toolkits(), source.builds()[-1]
    assert source.built_with() == ["2.15.0+cu132", "9.0", "1"]
    assert home.name.startswith("cuda-13.2-") and build["CUDA_HOME"] == str(home)
    assert build["PATH"].split(os.pathsep)[:2] == [str(home / "bin"), str(venv.python.parent)]
    assert (home / "include/cublas_v2.h").is_file(), "this torch comes without cuBLAS's wheel"
    assert host.IS_WINDOWS or (home / "lib64/libcudart.so").is_file()
    assert {"raster", "plain"} <= venv.installed().keys() and "nvidia-cuda-nvcc" not in venv.installed()
    assert "Toolkits" in cli("cache").out
    assert cli("cache", "clear").code == 0 and not toolkits()


@host.not_on_windows("torch has no wheels of NVIDIA's there")
def test_the_headers_of_torchs_own_wheels_are_used(install, hardware, nvidia_wheels, source, index, venv):
    hardware(H100)
    nvidia_wheels("13.2")
    index.add(Wheel("nvidia-cublas", "13.1", files={"nvidia/cu13/include/cublas_v2.h": ""}))
    venv.pip("install", "--index-url", f"{index.url}/simple", "nvidia-cublas")
    source()
    assert install("--no-import-check", "-f", "links", "raster").code == 0
    assert not (toolkits()[0] / "include/cublas_v2.h").exists()
    assert str(venv.site / "nvidia/cu13/include") in source.builds()[-1]["CPATH"].split(os.pathsep)


def test_a_dry_run_says_what_it_would_fetch_and_fetches_nothing(install, hardware, nvidia_wheels, source, index):
    hardware(H100)
    nvidia_wheels("13.2")
    source()
    run = install("--dry-run", "-f", "links", "raster")
    assert "Compiler nvcc 13.2 from NVIDIA's wheels" in run.out and "Would fetch nvcc 13.2" in run.err
    assert install("--dry-run", "--json", "-f", "links", "raster").json["compiler"][0].endswith("==13.2.*")
    assert not toolkits() and not index.downloads()


@pytest.mark.parametrize(
    ("system", "tools", "compiler"),
    [
        ("13.0", {"gcc": (12,)}, "nvcc 13.0 from this system"),
        ("13.0", {"gcc": (15,), "glibc": (2, 42)}, "nvcc 13.2 from NVIDIA's wheels"),
        ("12.4", {"gcc": (16,)}, "nvcc 13.4 from NVIDIA's wheels"),
        ("13.0", {"gcc": (17,)}, "nvcc 13.0 from this system"),
    ],
)
def test_the_nvcc_suits_the_hosts_compiler(
    install, hardware, nvcc, nvidia_wheels, source, host_tools, system, tools, compiler
):
    hardware(H100)
    nvcc(system)
    host_tools(**tools)
    nvidia_wheels("13.2"), nvidia_wheels("13.4")
    source()
    run = install("--dry-run", "-f", "links", "raster")
    assert f"Compiler {compiler}" in run.out and "2.15.0+cu132" in run.out, run.err


def test_the_plan_takes_a_torch_for_which_nvcc_can_be_had(install, hardware, source, monkeypatch):
    hardware(H100)
    source()
    assert install("--dry-run", "--json", "-f", "links", "raster").builds == ["torch 2.15.0 cu132"]
    monkeypatch.setattr("smartinstall._installers.conda.locate", lambda name: name)
    assert install("--dry-run", "--json", "-f", "links", "raster").builds == ["torch 2.14.0 cu126"]


@pytest.mark.parametrize(
    ("torch", "has_conda", "tools", "words"),
    [
        ("torch", False, {"gcc": (12,)}, "only conda can fetch one. Put micromamba"),
        ("torch==2.0.1", True, {"gcc": (12,)}, "none is published that could be fetched. Install the CUDA 11."),
        ("torch", True, {"gcc": (15,)}, "12.9, does not work with gcc 15. Install a gcc before 15"),
        ("torch", True, {"gcc": (14,), "glibc": (2, 41)}, "does not work with glibc 2.41"),
    ],
)
def test_where_no_nvcc_can_be_had_the_refusal_says_why(
    install, hardware, source, index, host_tools, monkeypatch, torch, has_conda, tools, words
):
    hardware(PASCAL)
    host_tools(**tools)
    monkeypatch.setattr("smartinstall._installers.conda.locate", lambda name: name if has_conda else None)
    source("simple-knn")
    run = install("-f", "links", torch, "simple-knn")
    assert run.code == 3 and words in run.err and not index.downloads(), run.err


def test_a_missing_cxx_compiler_is_refused_before_any_download(
    install, hardware, nvidia_wheels, source, index, host_tools
):
    hardware(H100)
    host_tools()
    nvidia_wheels("13.2")
    source()
    run = install("-f", "links", "raster")
    assert run.code == 3 and f"no C++ compiler was found. {how_to_get_cxx()}" in run.err
    assert not index.downloads() and not toolkits()


@pytest.mark.parametrize(
    ("name", "setup", "code"),
    [
        ("raster", "from torch.utils.cpp_extension import CppExtension", 3),
        ("raster", "import torch", 0),
        ("deepspeed", "from torch.utils.cpp_extension import CppExtension", 0),
    ],
)
def test_an_extension_with_no_cuda_needs_a_cxx_compiler_too(install, source, index, host_tools, name, setup, code):
    source(name, setup=setup)
    assert install("--dry-run", "-f", "links", name).code == 0
    host_tools()
    run = install("--no-import-check", "-f", "links", name)
    assert run.code == code, run.err
    assert not code or ("no C++ compiler was found" in run.err and not index.downloads())


@pytest.mark.skipif(sys.platform != "linux", reason="the package managers are Linux's")
def test_the_command_for_a_cxx_compiler_is_this_systems(tmp_path, monkeypatch):
    monkeypatch.undo()  # the real detection
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    host.write_program(tmp_path / "dnf", "")
    assert find_toolchain().cxx_cure.endswith("dnf install gcc-c++`")
    host.write_program(tmp_path / "c++", "print('#define __GNUC__ 4\\n#define __clang_major__ 19')")
    assert ("clang", (19,)) in find_toolchain().host_tools and not find_toolchain().cxx_cure
    monkeypatch.setenv("CXX", "g++-99")
    assert "CXX names one that does not run" in find_toolchain().cxx_cure


def test_a_failed_fetch_leaves_no_toolkit_and_comes_before_torch(install, hardware, source, index, venv):
    hardware(H100)
    index.add(Wheel("nvidia-cuda-nvcc", "13.2.1"))
    source()
    run = install("-f", "links", "raster")
    assert run.code == 1 and "nvcc 13.2 could not be fetched" in run.err
    assert not toolkits() and not venv.installed()
    assert install("--no-build-isolation", "-f", "links", "raster").code == 0


def test_offline_takes_only_a_cached_toolkit(install, hardware, nvidia_wheels, source):
    hardware(H100)
    nvidia_wheels("13.2")
    request = ["--no-import-check", source("simple-knn")]
    assert install("--dry-run", *request).code == 0
    run = install("--dry-run", "--offline", *request)
    assert run.code == 3 and "Run this without --offline" in run.err
    assert install(*request).code == 0
    assert "nvcc 13.2 from the cache" in install("--dry-run", "--offline", *request).err


def test_with_no_cache_nothing_is_kept(install, hardware, nvidia_wheels, source):
    hardware(H100)
    nvidia_wheels("13.2")
    source()
    assert install("--no-cache-dir", "--no-import-check", "-f", "links", "raster").code == 0
    home = Path(source.builds()[-1]["CUDA_HOME"])
    assert home.name.startswith("cuda-13.2-") and not home.exists()
    assert not toolkits() and not list(Path(os.environ["SMARTINSTALL_CACHE_DIR"]).rglob("*.whl"))


@pytest.mark.parametrize("program", ["micromamba", "conda"])
def test_cuda_12_comes_from_the_users_conda_channel(install, hardware, source, tmp_path, monkeypatch, program):
    path, folder = channel.need(program), tmp_path / "token-secret/linux-64"
    folder.mkdir(parents=True)
    files = nvcc_files("bin", "12.6") | {"targets/x86_64-linux/include/cuda_runtime.h": "// header"}
    names = ["libcublas-dev", "libcusparse-dev", "libcusolver-dev", "libcurand-dev", "cuda-version"]
    records = [channel._package(folder, name, "12.6") for name in names]
    records.append(channel._package(folder, "cuda-nvcc-impl", "12.6", files=files))
    (tmp_path / "condarc").write_text(f"channels: ['{channel._index(folder.parent, {'linux-64': records})}']\n")
    places = {"CONDARC": "condarc", "HOME": "home", "CONDA_PKGS_DIRS": "packages", "MAMBA_ROOT_PREFIX": "root"}
    for name, place in places.items():
        monkeypatch.setenv(name, str(tmp_path / place))
    monkeypatch.setattr("smartinstall._installers.conda.locate", lambda name: path if name == program else None)
    hardware(PASCAL)
    source()
    run = install("--no-import-check", "-f", "links", "raster")
    assert run.code == 0, run.err
    (home,) = toolkits()
    assert source.built_with() == ["2.14.0+cu126", "6.1", "1"] and source.builds()[-1]["CUDA_HOME"] == str(home)
    assert (home / "include/cuda_runtime.h").is_file()
    assert not any(b"token-secret" in path.read_bytes() for path in home.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("channels", "are_used"),
    [
        (["defaults"], False),
        (["https://mirror.example/pkgs/main", "https://mirror.example/pkgs/r/"], False),
        (["https://mirror.example/pkgs/main", "https://mirror.example/community"], True),
        (["conda-forge"], True),
    ],
)
def test_conda_forge_is_named_unless_the_users_channels_may_have_it(tmp_path, monkeypatch, channels, are_used):
    commands, shown = [], SimpleNamespace(stdout=json.dumps({"channels": channels}))
    monkeypatch.setattr("smartinstall._installers.conda.capture", lambda *_, **__: shown)
    monkeypatch.setattr("smartinstall._installers.conda.run", lambda command, **_: commands.append(command))
    (tmp_path / "conda-meta").mkdir()
    create_folder("conda", tmp_path, ["cuda-nvcc-impl"])
    assert ("--override-channels" not in commands[0]) == are_used


def test_a_toolkit_is_whole_or_absent_and_fetched_once(tmp_path):
    store, waiting = ToolkitStore(tmp_path), threading.Event()
    home = store.home_of(Toolkit((13, 0), "wheels"), "linux-x86_64")

    def fetch(scratch):
        (scratch / "toolkit").mkdir()
        (scratch / "toolkit/nvcc").write_text("nvcc")
        return scratch / "toolkit"

    def interrupted(scratch):
        fetch(scratch)
        raise KeyboardInterrupt

    def beside_another_run(scratch):
        others.append(pool.submit(store.provide, home, interrupted, waiting.set))
        assert waiting.wait(10) and not home.exists()
        return fetch(scratch)

    with store.in_use(), ThreadPoolExecutor() as pool:
        with pytest.raises(KeyboardInterrupt):
            store.provide(home, interrupted, waiting.set)
        assert not store.releases("linux-x86_64")
        others = []
        store.provide(home, beside_another_run, waiting.set)
        assert others[0].exception(10) is None and not store.trim(0)
    assert (store.releases("linux-x86_64"), store.releases("linux-aarch64")) == ({(13, 0)}, set())
    (store.scratch / "left-by-a-killed-run").mkdir()
    assert store.trim(4) and home.is_dir() and not store.scratch.exists()
    assert store.trim(3) and not home.exists()


# Keeping the wheel


@pytest.fixture
def compiles(cli, index, venv, source, tmp_path):
    """Install into a new environment, and tell whether anything was built."""

    def install(*arguments):
        before = len(source.builds())
        venvs.create(venv.path, clear=True, symlinks=not host.IS_WINDOWS)
        run = cli("--python", venv.path, *index.options, "--no-import-check", "-f", "links", *arguments)
        assert run.code == 0 and {"raster", "plain"} <= venv.installed().keys(), run.err
        return len(source.builds()) > before

    return install


def test_the_next_environment_gets_the_kept_wheel_and_needs_no_nvcc(
    compiles, hardware, nvidia_wheels, source, venv, tmp_path
):
    hardware(H100)
    nvidia_wheels("13.2")
    source()
    assert compiles("raster")
    toolkits()[0].rename(tmp_path / "gone")
    for installer in ("pip", "uv"):
        assert not compiles("--installer", installer, "raster") and not toolkits()
        assert "raster==1.0" in venv.pip("freeze").split()


def test_a_companion_with_no_wheel_is_compiled_once_and_kept(install, hardware, nvidia_wheels, source, venv):
    hardware(H100)
    nvidia_wheels("13.2")
    source("torch-cluster")
    request = ["--no-import-check", "-f", "links", "torch==2.15.0", "torch-cluster"]
    run = install(*request)
    assert run.code == 0 and "Fetching nvcc" in run.out and "Reusing" not in run.out, run.err
    venv.pip("uninstall", "--yes", "torch-cluster")
    run = install("--dry-run", *request)
    assert "Would reuse the wheel of torch-cluster" in run.err and "nvcc" not in run.err


def test_a_kept_wheel_is_only_for_the_same_build(compiles, hardware, nvcc, source, tmp_path, monkeypatch):
    hardware(H100)
    nvcc("12.4")
    folder, request = source(), ["--installer", "uv", "raster"]
    assert compiles(*request)
    monkeypatch.setenv("MAX_JOBS", "3")
    monkeypatch.setenv("SOME_TERMINALS_ID", "7")
    assert not compiles(*request)
    assert compiles(*request, "torch==2.7.1")
    assert compiles(*request, "--config-settings=fast=1")
    for name in ("RASTER_FEATURE", "CXXFLAGS"):
        monkeypatch.setenv(name, "-g")
        assert compiles(*request)
    hardware(machine("8.0", driver="580.95.05"))
    assert compiles(*request)
    with tarfile.open(tmp_path / "links/raster-1.0.tar.gz", "w:gz", compresslevel=1) as archive:
        archive.add(folder, "raster-1.0")
    assert compiles(*request)
    for wheel in Path(os.environ["SMARTINSTALL_CACHE_DIR"]).rglob("raster*.whl"):
        wheel.write_bytes(b"damaged")
    assert compiles(*request)


def test_a_folders_wheel_is_never_kept(compiles, hardware, nvcc, source):
    hardware(H100)
    nvcc("13.0")
    assert compiles("--installer", "uv", source())
    assert not list(Path(os.environ["SMARTINSTALL_CACHE_DIR"]).rglob("raster*.whl"))
