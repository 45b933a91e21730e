"""The catalog's test computation runs on the GPU that it names, and fails where that GPU cannot run the build."""

import json
import subprocess

import pytest
from support import world
from support.host import torch, torchvision
from support.wheels import Wheel, cudnn

from smartinstall._catalog.catalog import SHIPPED

RUNTIME = cudnn(12), Wheel("triton", "3.1.0")


def test_a_build_that_lacks_the_kernels_that_it_declares_is_not_verified(install, index, hardware):
    hardware(world.H100)
    wheel = torch("2.15.1", "cu132", world.NEW)
    wheel.files["torch/_kernels.py"] = "KERNELS = ['8.0']"
    index.add_vendor("cu132", wheel)
    run = install("--installer", "uv", "torch")
    assert run.code == 4 and "Verified" not in run.out
    assert "no kernel image is available" in run.err


@pytest.mark.parametrize("call", ["torch.ones(8, 8, device=device)", "[0.9, 0.8], device=device"])
def test_a_computation_that_is_moved_to_the_cpu_does_not_pass_for_the_gpus(doctor, put, hardware, tmp_path, call):
    hardware(world.H100)
    put(torch("2.14.0", "cu126", world.OLD), torchvision("0.29.0", "cu126", "==2.14.0"), *RUNTIME)
    assert doctor("--json").json["tests"] == ["torch and torchvision computed on the Card"]
    shipped = (SHIPPED / "torch.toml").read_text(encoding="utf-8")
    (tmp_path / "torch.toml").write_text(shipped.replace(call, call.replace("=device", '="cpu"')), encoding="utf-8")
    run = doctor("--catalog", "torch.toml")
    assert run.code == 4 and "the computation is on the CPU" in run.out


def test_a_gpu_that_the_build_was_not_chosen_for_is_left_out(install, hardware):
    old = {"vendor": "nvidia", "name": "Old card", "arch": "3.0"}
    hardware(world.machine(old, "9.0", driver="580.95.05"))
    run = install("--installer", "uv", "torch")
    assert run.code == 0 and "Verified: torch computed on the Card\n" in run.out, run.err


@pytest.mark.parametrize(
    ("variant", "gpu", "device", "error"),
    [
        ("cu126", ("nvidia", "8.9"), "cuda:0", ""),
        ("cu126", ("nvidia", "12.0"), "cuda:0", "no kernel image"),
        ("cu126", ("nvidia", "8.9"), "cuda:1", "invalid device ordinal"),
        ("cu126", ("amd", "gfx1100"), "cuda:0", "No CUDA GPUs"),
        ("cpu", ("nvidia", "8.9"), "cuda:0", "not compiled with CUDA"),
        ("rocm7.2", ("amd", "gfx1100"), "cuda:0", ""),
        ("rocm7.2", ("amd", "gfx1031"), "cuda:0", "invalid device function"),
    ],
)
def test_the_stand_in_fails_as_torch_does(put, venv, monkeypatch, variant, gpu, device, error):
    put(torch("2.14.0", variant, world.OLD if variant == "cu126" else ""))
    vendor, arch = gpu
    monkeypatch.setenv("FAKE_GPUS", json.dumps([(vendor, "Card", arch)]))
    code = f"import torch; torch.ones(2, 2, device={device!r}).sum()"
    done = subprocess.run([venv.python, "-c", code], capture_output=True, text=True, check=False)
    assert bool(done.returncode) == bool(error) and error in done.stderr
