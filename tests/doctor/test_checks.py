"""What doctor finds in an environment, with no log."""

import sys
from dataclasses import replace
from pathlib import Path

import pytest
from support import world
from support.host import torch, torchvision
from support.wheels import LINUX, Wheel, cudnn

from smartinstall._machine import target as _target

CUDNN = "nvidia/cudnn/lib/libcudnn.so.9"
TRITON = Wheel("triton", "3.1.0")


def cuda_torch(release="2.14.0", variant="cu130", gpus=world.NEW):
    return torch(release, variant, gpus), cudnn(variant[2:4]), TRITON


BROKEN_DRIVER = world.machine({"vendor": "nvidia", "name": "Card", "arch": "9.0", "problem": "reboot"})


def test_a_healthy_environment_is_proved_in_a_child_and_reported_with_no_path_but_its_own(doctor, put, hardware, venv):
    hardware(world.H100)
    put(*cuda_torch())
    run = doctor()
    assert run.code == 0 and "torch computed on the Card" in run.out and "No problem found" in run.out
    assert run.out.count(venv.path.name) == 1 and "torch" not in sys.modules


def test_an_empty_environment_is_healthy(doctor):
    assert doctor("--json").json["notes"] == ["No framework is installed here."]


@pytest.mark.parametrize(
    ("machine", "wheels", "expected"),
    [
        (world.H100, [torch("2.14.0", "cpu")], [("cpu-build-on-gpu-machine", True)]),
        (world.PASCAL, cuda_torch(), [("gpu-arch-unsupported", True)]),
        (world.machine("6.1", "9.0", driver="580.95.05"), cuda_torch(), [("gpu-arch-unsupported", True)]),
        (world.machine("3.5", driver="470.82"), cuda_torch(), [("gpu-arch-unsupported", False)]),
        (world.machine("3.5", driver="470.82"), [torch("2.14.0", "cpu")], []),
        (world.machine("gfx1103"), [torch("2.14.0", "cpu")], []),
        (world.A100, cuda_torch(), [("driver-too-old", True)]),
        (BROKEN_DRIVER, cuda_torch(), [("driver-broken", False)]),
        (world.H100, [torch("2.14.0", "cu130", world.NEW), TRITON], [("missing-cuda-library", True)]),
        (world.H100, [*cuda_torch(), cudnn(12)], [("clobbered-distributions", True)]),
        (world.CPU, [torch("2.0.1", "cpu"), Wheel("numpy", "2.2.6")], [("numpy-abi", True)]),
        (
            world.CPU,
            [torch("2.14.0", "cpu"), torchvision("0.22.1", "cpu", "==2.7.1")],
            [("family-mismatch", True)],
        ),
        (world.CPU, [torchvision("0.22.1", "cpu", "==2.7.1")], [("family-mismatch", True)]),
    ],
)
def test_builds_are_held_against_the_machine(causes, doctor, put, hardware, machine, wheels, expected):
    hardware(machine)
    put(*wheels)
    assert causes(doctor("--json")) == expected


def test_a_cuda_build_on_a_radeon(causes, doctor, put, hardware):
    hardware(world.machine("gfx1100"))
    put(*cuda_torch())
    assert causes(doctor("--json")) == [("gpu-arch-unsupported", True)]


@pytest.mark.parametrize(
    ("changes", "wheel", "expected"),
    [
        ({"rosetta": True}, torch("2.14.0", "cpu"), ("wrong-cpu-arch", True)),
        ({"libc": "glibc 2.17"}, torch("2.14.0", "cpu", tag=LINUX), ("os-too-old", True)),
        ({"cpu_features": ()}, Wheel("tensorflow-cpu", "2.20.0"), ("missing-cpu-feature", False)),
    ],
)
def test_the_system_can_be_at_fault(causes, doctor, put, monkeypatch, on_linux, changes, wheel, expected):
    detect = _target.detect
    monkeypatch.setattr(_target, "detect", lambda interpreter: replace(detect(interpreter), **changes))
    put(wheel)
    assert causes(doctor("--json")) == [expected]


def test_a_build_that_cannot_load_without_a_gpu(causes, doctor, put, on_linux):
    put(Wheel("mxnet-cu117", "1.9.1"))
    too_new = [("no-wheel-for-platform", False)] * (sys.version_info >= (3, 12))  # for MXNet, whatever the build
    assert causes(doctor("--json")) == [*too_new, ("gpu-code-on-machine-without-gpu", True)]


def test_idle_cuda_is_a_note_with_its_size(doctor, put, hardware):
    hardware({**world.CPU, "cuda_toolkit": "12.4"})
    record = next(put(*cuda_torch()).glob("nvidia_cudnn*/RECORD"))
    record.write_text(f"{CUDNN},,2700000000\n")
    run = doctor()
    assert run.code == 0 and "2.7 GB" in run.out and "CUDA 12.4 toolkit" in run.out


def test_a_hidden_gpu(doctor, put, hardware, monkeypatch):
    hardware(world.H100)
    put(*cuda_torch())
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    run = doctor()
    assert run.code == 4 and "CUDA_VISIBLE_DEVICES hides" in run.out


def test_a_shadowed_library_is_a_note_until_something_fails(doctor, put, hardware, monkeypatch, tmp_path):
    hardware(world.H100)
    put(*cuda_torch())
    (tmp_path / "libcudnn.so.9").touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    run = doctor()
    assert run.code == 0 and "Note: LD_LIBRARY_PATH puts another libcudnn.so.9" in run.out
    monkeypatch.setenv("FAKE_TORCH", "cuDNN version incompatibility")
    assert "LD_LIBRARY_PATH puts" in doctor("--json").json["findings"][0]["message"]


@pytest.mark.parametrize("words", [["torch"], ["--fixx"], ["--error", "absent.log"]])
def test_wrong_usage(cli, words):
    assert cli("doctor", *words).code == 2


@pytest.mark.parametrize("words", [[], ["--error", "KeyError: 1"]])
def test_on_cpu_must_name_a_framework(doctor, words):
    run = doctor("--on-cpu", "bogus", *words)
    assert run.code == 2 and "--on-cpu bogus" in run.err


@pytest.mark.parametrize("option", ["--pre", "--upgrade", "--force-reinstall", "--only-binary=:all:"])
def test_an_option_that_only_a_repair_acts_on_needs_fix(doctor, option):
    run = doctor(option)
    assert run.code == 2 and f"{option.partition('=')[0]} has no effect without --fix" in run.err
    assert doctor(option, "--fix").code == 0


def test_a_framework_in_a_target_folder_is_tested_there(doctor, install):
    assert install("--installer", "uv", "--no-verify", "--target", "out", "torch").code == 0
    assert doctor("--json", "--target", "out").json["tests"] == ["torch computed on the CPU"]


def test_a_stripped_library_that_works_is_a_note(doctor, put, hardware):
    hardware(world.H100)
    (put(*cuda_torch()) / CUDNN).write_text("for")
    run = doctor()
    assert run.code == 0 and f"Note: {CUDNN}" in run.out


@pytest.mark.parametrize(
    ("build", "expected"), [("cuda129_py312_0", []), ("cpu_py312_0", ["cpu-build-on-gpu-machine"])]
)
def test_condas_build_string_tells_the_variant(by_conda, causes, doctor, put, hardware, on_linux, build, expected):
    hardware(world.H100)
    jax = Wheel("jax", "0.7.2", files={"jax/__init__.py": "", "jax-0.7.2.dist-info/INSTALLER": "conda"})
    put(by_conda("jax", jax))
    by_conda("jaxlib", Wheel("jaxlib", "0.7.2"), build)
    found = [cause for cause, _ in causes(doctor("--json"))]
    assert [cause for cause in found if cause != "other"] == expected  # the stand-in cannot compute


def test_the_report_names_the_environment_but_not_its_user(doctor, explain, venv, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(venv.path.parent))
    folder = str(Path("~", "venv"))
    assert f"Examined   {folder}\n" in doctor().out and doctor("--json").json["environment"] == folder
    assert doctor("--json", "--error", "KeyError: 1").json["environment"] == folder
    assert explain("KeyError: 1", world.CPU, "--json").json["environment"] is None
