"""The catalog's test computation runs on the GPU that it names, and fails where that GPU cannot run the build."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import pytest
from support import host, world
from support.host import torch, torchvision
from support.wheels import Wheel, cudnn

from smartinstall._catalog.catalog import SHIPPED, load_catalog
from smartinstall._doctor.visibility import hiding_mask
from smartinstall._machine.model import Gpu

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


# A driver with an old card and a new one. The last byte of a UUID is the card's number, which a mask may give too.
TWO_CARDS = """
#include <stdlib.h>
#include <string.h>
static const char *visible(void) { return getenv("CUDA_VISIBLE_DEVICES") ?: "0,1"; }
int cuInit(unsigned flags) { return 0; }
int cuDeviceGetCount(int *count) { *count = (strlen(visible()) + 1) / 2; return 0; }
int cuDeviceGet(int *device, int index) { *device = visible()[2 * index] - '0'; return 0; }
int cuDeviceGetUuid(char *uuid, int device) { memset(uuid, 0, 16); uuid[15] = device; return 0; }
int cuDeviceComputeCapability(int *major, int *minor, int device) { *major = device ? 9 : 3; *minor = 0; return 0; }
"""


@pytest.fixture
def beside_an_old_card(hardware, library, monkeypatch, tmp_path):
    hardware(world.machine({"vendor": "nvidia", "name": "Old card", "arch": "3.0"}, "9.0", driver="580.95.05"))
    library("libcuda.so.1", code=TWO_CARDS)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))


@pytest.mark.parametrize("mask", [None, "1,0", "1"])
def test_a_gpu_that_the_build_was_not_chosen_for_is_hidden(install, beside_an_old_card, monkeypatch, mask):
    if mask:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", mask)
    run = install("--installer", "uv", "torch")
    assert run.code == 0 and "Verified: torch computed on the Card\n" in run.out, run.err
    assert "hide it with CUDA_VISIBLE_DEVICES" in run.err


def test_a_gpu_that_the_user_has_hidden_stays_hidden(install, beside_an_old_card, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    run = install("--installer", "uv", "torch")
    assert run.code == 4 and "Verified" not in run.out


@pytest.mark.skipif(host.IS_WINDOWS, reason="ROCm counts the cards in another way there")
def test_a_ryzens_graphics_are_hidden_beside_a_radeon(install, hardware, index):
    hardware(world.machine("gfx90c", "gfx1100"))
    wheel = torch("2.15.1", "rocm7.2")
    wheel.files["torch/__init__.py"] += "assert len(_gpus) == 1\n"
    index.add_vendor("rocm7.2", wheel)
    run = install("--installer", "uv", "torch")
    assert run.code == 0 and "computed on the Card\n" in run.out, run.err


@pytest.mark.parametrize(
    ("error", "says"),
    [
        ("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED", "failed even in a tiny test"),
        ("CUDA out of memory. Tried to allocate 2.00 MiB.", "other programs must be holding it"),
        ("<unknown cudnn status: 5003>", "cuDNN 9.11"),
    ],
)
def test_cudnn_counts_and_its_failure_is_not_blamed_on_a_program(install, hardware, monkeypatch, error, says):
    hardware(world.H100)
    monkeypatch.setenv("FAKE_CUDNN", error)
    run = install("--installer", "uv", "torch")
    assert run.code == 4 and says in " ".join(run.err.split())
    assert "batch" not in run.err and "shows whether the install computes" not in run.err


def test_error_803_beside_a_working_driver_is_another_libcuda(doctor, put, hardware, monkeypatch, tmp_path):
    hardware(world.H100)
    put(torch("2.14.0", "cu126", world.OLD), *RUNTIME)
    (tmp_path / "compat").mkdir()
    (tmp_path / "compat" / "libcuda.so.1").touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "compat"))
    monkeypatch.setenv("FAKE_TORCH", "Error 803: system has unsupported display driver / cuda driver combination")
    (finding,) = doctor("--json").json["findings"]
    assert "compat before its own" in finding["message"] and "A reboot will not help" in finding["fix"]


def run_proof(package, modules, backend, unused=()):
    """The names of the devices on which a lead's test computation ran, with these objects as its modules."""
    computed = []
    proof = load_catalog().member(package).package.smoke_test
    with mock.patch.dict(sys.modules, modules), mock.patch.dict(os.environ):
        exec(proof, {"backend": backend, "unused": unused, "computed": computed.append})
    return computed


@pytest.mark.parametrize("has_ids", [True, False])
def test_an_intel_card_with_no_name_is_told_from_the_cpus_graphics(has_ids):
    cards = [("Intel(R) UHD Graphics 770", 0xA780), ("Intel(R) Graphics [0xe223]", 0xE223)]
    fake = mock.MagicMock()
    fake.xpu.device_count.return_value = len(cards)
    fake.xpu.get_device_name = lambda index: cards[index][0]
    fake.xpu.get_device_properties = lambda device: SimpleNamespace(
        **({"device_id": cards[int(device[-1])][1]} if has_ids else {})
    )
    (fake.ones() @ None).sum().item.return_value = 512
    fake.nn.functional.conv2d().sum().item.return_value = 144
    assert run_proof("torch", {"torch": fake}, "xpu", ["a780"]) == ["Intel(R) Graphics [0xe223]"]


@pytest.mark.parametrize(
    ("vendor", "family", "setting", "hides"),
    [
        ("nvidia", "jax", "JAX_PLATFORMS=cpu", True),
        ("nvidia", "jax", "JAX_PLATFORMS=cuda,cpu", False),
        ("nvidia", "torch", "JAX_PLATFORMS=cpu", False),
        ("intel", "torch", "ZE_AFFINITY_MASK=-1", True),
        ("intel", "torch", "ZE_AFFINITY_MASK=", False),
    ],
)
def test_the_variables_that_keep_a_framework_off_the_gpu(monkeypatch, vendor, family, setting, hides):
    name, _, value = setting.partition("=")
    monkeypatch.setenv(name, value)
    mask = hiding_mask([Gpu(vendor=vendor, name="Card")], load_catalog().families[family])
    assert mask == (name if hides else None)


def test_a_virtual_mac_is_tested_on_its_cpu(doctor, put, hardware):
    hardware(world.machine({"vendor": "apple", "name": "Apple M1 (Virtual)"}))
    put(torch("2.14.0", "cpu"))
    with mock.patch("smartinstall._doctor.computations.gpu_incompatibility", return_value=None):
        (test,) = doctor("--json").json["tests"]
    assert test == "torch computed on the CPU only, as a virtual Mac's GPU may not work"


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
