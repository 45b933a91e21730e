"""What users store opens in every later release. The files in files/ are as 0.1.0 wrote or accepted them.

Never regenerate them: a new format gets new files beside these. The snapshot is of stand-in wheels.
"""

import json
import shutil
from pathlib import Path

import pytest
from support import host
from support.wheels import LINUX, Wheel
from support.world import machine

from smartinstall._checkout.files import Checkout
from smartinstall._environment import pin
from smartinstall._environment.loader import is_started, read_loader
from smartinstall._environment.made_for import read_made_for
from smartinstall._formats.lock_requirements import render_requirements
from smartinstall._formats.pyproject import Project
from smartinstall._formats.written_locks import read_written_lock
from smartinstall._operations.set_up.record import read_record
from smartinstall._operations.set_up.survey import Survey

FILES = Path(__file__).with_name("files")
OFFLINE = ("--offline", "--snapshots", "snapshots")
VENDOR = "https://download.pytorch.org/whl"


def on(*gpus, **changes):
    """With a Python that is not the tests' own, so that their environment has no say."""
    return machine(*gpus, python="3.9", **changes)


H100 = on("9.0", driver="580.95.05")


@pytest.fixture(autouse=True)
def copies(cli, tmp_path, monkeypatch):
    shutil.copytree(FILES, tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("SMARTINSTALL_MIRROR", f"all=off pytorch={VENDOR}")  # only ever used offline


def test_a_profile(cli, plan):
    saved = json.loads((FILES / "profile.json").read_bytes())
    assert saved.items() <= cli("detect", "--json", "--machine", "profile.json").json.items()
    assert plan("profile.json", "torch").builds == ["torch 2.14.0 cu126"]


@pytest.mark.parametrize("name", ["requirements.txt", "environment.yml"])
@pytest.mark.parametrize("target", [(), ("--machine", "profile.json")], ids=["recorded", "named"])
def test_a_rewritten_file_is_current_and_stays(cli, name, target):
    checked = cli("rewrite", "--check", name, "--offline", *target)
    assert (checked.code, checked.err) == (0, "")
    assert cli("rewrite", name, "--in-place", *OFFLINE, *target).code == 0
    assert Path(name).read_bytes() == (FILES / name).read_bytes()


@pytest.mark.parametrize(("name", "line"), [("requirements.txt", b"pillow>=9"), ("environment.yml", b"torch>=2")])
def test_an_edit_to_a_rewritten_file_is_noticed(cli, name, line):
    Path(name).write_bytes((FILES / name).read_bytes().replace(line, line + b".1"))
    assert cli("rewrite", "--check", name, "--offline").code == 1


def test_a_rewritten_requirements_file_is_planned_from_the_users_lines(cli, profile):
    run = cli("--dry-run", "--json", *OFFLINE, "--machine", profile(on()), "-r", "requirements.txt")
    assert run.builds == ["torch 2.0.1 cpu", "torchvision 0.15.2 cpu"]


def test_a_rewritten_environment_file_goes_to_another_machine(cli, profile):
    run = cli("rewrite", "environment.yml", *OFFLINE, "--machine", profile(on()))
    assert "- jaxlib * *cpu*" in run.out and f"torch @ {VENDOR}/cpu/torch-2.14.0%2Bcpu-" in run.out
    assert "cuda-version" not in run.out


def test_a_snapshot(cli, profile):
    run = cli("--dry-run", "--json", *OFFLINE, "--machine", "profile.json", "torch", "torchvision")
    assert run.builds == ["torch 2.14.0 cu126", "torchvision 0.29.0 cu126"]  # 2.14.1 is yanked
    recorded = json.loads((FILES / "snapshots/pytorch/torch.json").read_bytes())
    lead = run.json["packages"][0]
    assert lead["url"] == f"{VENDOR}/cu126/torch-2.14.0%2Bcu126-{LINUX}.whl"
    assert lead["sha256"] == recorded["files"]["cu126/torch-2.14.0+cu126"][LINUX]
    assert f"snapshot of pytorch of {recorded['recorded']}" in run.err
    alone = cli("--dry-run", "--json", *OFFLINE, "--mirror", "all=off", "--machine", "profile.json", "torch")
    assert alone.builds == ["torch 2.7.1 cu126"]  # told by the recorded contents, as the file has no label


@pytest.fixture
def acme(plan, index):
    for variant in ("cpu", "cu126", "cu130"):
        index.add_vendor(variant, Wheel("acme-kernels", f"1.4+{variant}", tag=LINUX), base="/acme")
    index.publish("/acme/f", Wheel("acme-ops", "0.3+acme14cu126", tag=LINUX), "/acme/ops/1.4/cu126.html")
    index.add(Wheel("acme-kernels-rocm", "1.4", ['plain; extra == "device-gfx942"'], LINUX))
    return lambda target, *request: plan(
        target, "--catalog", "acme.toml", "--mirror", f"acme={index.url}/acme", *request
    )


@pytest.mark.parametrize(
    ("target", "request_", "builds", "constraints", "warning"),
    [
        (H100, "acme-kernels", ["acme-kernels 1.4 cu130"], ["numpy<2"], ""),
        (on(), "acme-kernels[gpu]", ["acme-kernels 1.4 cpu"], ["numpy<2"], ""),
        (on("6.1", driver="580.95.05"), "acme", ["acme-kernels 1.4 cu126"], ["numpy<2"], ""),
        (on("9.0", driver="580.10"), "acme", ["acme-kernels 1.4 cu126"], ["numpy<2"], ""),
        (H100, "acme-ops", ["acme-kernels 1.4 cu126", "acme-ops 0.3 cu126"], ["numpy<2"], ""),
        (on("gfx942"), "acme", ["acme-kernels-rocm[device-gfx942] 1.4 rocm7"], ["plain>=1"], "It is experimental"),
    ],
)
def test_a_family_file(acme, target, request_, builds, constraints, warning):
    run = acme(target, request_)
    assert (run.builds, run.json["constraints"]) == (builds, constraints) and warning in run.err


@pytest.mark.parametrize(
    ("target", "said"),
    [(on(libc="glibc 2.28"), "2.31"), (on(cpu_features=["avx"]), "AVX2"), (on(os="windows"), "for Linux only")],
)
def test_a_family_files_limits(acme, target, said):
    run = acme(target, "acme-kernels")
    assert run.code == 3 and said in run.err, run.err


def test_a_family_file_replaces_the_shipped_one(plan):
    run = plan(H100, "--catalog", "torch.toml", "torch")
    assert run.builds == ["torch 2.7.1 cu128"] and "Our site supports only this release" in run.err
    assert plan(on("8.0", driver="580.95.05"), "--catalog", "torch.toml", "torch").builds == ["torch 2.7.1 cpu"]


def test_a_configuration(cli, monkeypatch):
    monkeypatch.setenv("SMARTINSTALL_CONFIG_FILE", "config.toml")
    for name in ("SMARTINSTALL_MIRROR", "SMARTINSTALL_CACHE_DIR"):
        monkeypatch.delenv(name)
    run = cli("--offline", "torch")  # said here too, so that no request is made if the file is not read
    assert (run.builds, run.json["machine"]["cuda_toolkit"]) == (["torch 2.14.0 cpu"], "12.4")
    assert run.json["packages"][0]["url"].startswith("https://mirror.example.com/pytorch-wheels/cpu/")
    assert Path(run.json["command"][0]).stem == "uv" and Path("kept").is_dir()
    assert "Acme builds for Linux only" in cli("--offline", "acme").err


# What a team stores. The indexes that these files name are long gone, and none is asked.


@pytest.mark.parametrize("folder", ["uv", "poetry"])
def test_a_rewritten_project(cli, folder):
    file = Path("team", folder, "pyproject.toml")
    assert cli("rewrite", file, "--check").code == 0
    assert [machine.name for machine in Project.read(file).machines] == ["m2", "gtx1080"]
    assert "smartinstall" not in cli("rewrite", file, "--undo").out


@pytest.mark.parametrize("folder", ["locks", "wheelhouse"])
def test_sync_chooses_from_a_stored_record(cli, hardware, on_linux, folder):
    hardware(machine("6.1", driver="580.95.05"))
    run = cli("sync", "--dry-run", "--project", f"team/{folder}")
    assert run.code == 0 and ("gtx1080" in run.out or "pylock.toml" in run.out), run.err
    hardware(machine("12.0", driver="580.95.05"))
    assert "has no kernels" in cli("sync", "--dry-run", "--project", f"team/{folder}").err


def test_a_lock_is_current(cli):
    assert cli("lock", "torch", "--check", "-o", "team/locks").code == 0


def test_a_locks_requirements_file_is_current(cli):
    shutil.copy("team/requirements.gtx1080.lock.txt", "team/locks")
    assert cli("lock", "torch", "--check", "-o", "team/locks", "--requirements-txt").code == 0


def test_a_wheelhouses_requirements_file_is_what_its_lock_gives():
    rendered = render_requirements(read_written_lock(Path("team/wheelhouse/pylock.toml")))
    assert rendered.splitlines() == Path("team/wheelhouse/requirements.txt").read_bytes().splitlines()


def test_a_pin(venv, cli):
    shutil.copytree("team/environment", venv.path, dirs_exist_ok=True)
    (venv.path / "pip.conf").replace(venv.path / pin.PIP_CONFIG)
    assert cli("--python", venv.path, "--no-pin").code == 0
    assert not (venv.path / pin.PIP_CONFIG).exists()


@host.not_on_windows("the stored machine is a Linux one")
def test_the_machine_that_an_environment_was_made_for(venv, cli, index, hardware):
    shutil.copy("smartinstall-target.json", venv.path)
    made_for = read_made_for(venv.path)
    assert (made_for.on_cpu, made_for.other_gpus) == (("jax",), ("8.6",))
    run = cli("--dry-run", "--json", "--python", venv.path, *index.options, "torch")
    assert run.builds == ["torch 2.14.0 cu126"] and run.json["machine"]["nvidia_driver"].startswith("535")


# A project that `sync` has set up


def test_the_record_of_a_sync():
    record = read_record(Path("set-up"))
    assert (record.day, record.lines, record.python) == ("2021-06-10", ["pyyaml==5", "timm==1"], "3.11")
    assert record.created and record.declared == Survey.read(Checkout(Path("set-up"))).digest


def test_a_lock_that_sync_wrote_still_suits_its_project(cli, on_linux, hardware):
    run = cli("sync", "--project", "set-up", "--dry-run", "--json", "--offline")
    assert run.json["lock"].endswith("pylock.cpu.toml")


# The loader


def test_a_loader_is_read():
    entries = read_loader([Path("loader")])
    assert is_started([Path("loader")]) and list(entries) == ["gpu-engine", "tensorflow", "torch"]
    assert entries["gpu-engine"].libraries == ["nvidia/cublas/lib/libcublas.so.11"]
    assert entries["tensorflow"].variables == {"XLA_FLAGS": '--xla_gpu_cuda_data_dir="{site}/nvidia/cuda_nvcc"'}
    assert entries["tensorflow"].named == ["nvidia-cufft-cu11"]
    assert entries["torch"].gfx_overrides == {"10.3.1": "10.3.0"}


def test_a_loader_is_updated_and_at_last_removed(install, index, venv, library):
    cublas = {"nvidia/cublas/lib/libcublas.so.11": library("libcublas.so.11")}
    engine = {"gpu_engine/__init__.py": "", "gpu_engine/engine.so": library("engine.so", needs=["libcublas.so.11"])}
    index.add(Wheel("nvidia-cublas-cu11", "11.11", files=cublas), Wheel("gpu-engine", "1.0", tag=LINUX, files=engine))
    venv.pip("install", *index.options[:2], "gpu-engine", "nvidia-cublas-cu11")
    shutil.copytree("loader", venv.site, dirs_exist_ok=True)
    # With no GPU in sight, only the stored entry can tell what the package needs.
    request = "--mirror", "all=off", "--installer", "uv", "--machine", "cpu", "plain"
    assert install(*request).code == 0 and list(read_loader([venv.site])) == ["gpu-engine"]
    assert "libcublas.so.11" in venv.run("import gpu_engine; print(open('/proc/self/maps').read())")
    venv.pip("uninstall", "--yes", "gpu-engine")
    shutil.copytree("loader", venv.site, dirs_exist_ok=True)
    assert install(*request).code == 0 and not list(venv.site.rglob("_smartinstall_loader*"))
