"""What must go, and what must be installed again, after one build has replaced another."""

import pytest
from support.repository import CATALOG, MemoryRepository, distributions_of, inputs_for, resolve
from support.wheels import LINUX, Wheel, cudnn, torch
from support.world import CPU, H100, machine

from smartinstall._installers.cleanup import Cleanup, libraries_of, overlaps, plan_cleanup

TRITON = Wheel("triton", "3.1.0")
OLD_TORCH = [torch("2.7.1", "cu126"), cudnn(12), TRITON]
NEW_TORCH = [torch("2.15.0", "cu132"), cudnn(13), TRITON]
CPU_TORCH = [torch("2.15.0", "cpu")]
ONNX = Wheel("onnxruntime", "1.22.0", tag=LINUX)
ONNX_GPU = Wheel("onnxruntime-gpu", "1.22.0", ['nvidia-cudnn-cu12; extra == "cudnn"', 'plain; extra == "cuda"'], LINUX)


def cleanup_after(target, request, before, added, *, from_conda=(), inherited=()):
    """The installer has put `added` into an environment that held `before`, and has removed nothing."""
    inputs = inputs_for(target, request, installed=before, upgrade=True)
    resolution = resolve(inputs, MemoryRepository.with_torch(ONNX, ONNX_GPU))
    old = distributions_of(*before) | distributions_of(*from_conda, installer="conda")
    libraries = libraries_of([pin.build.package for pin in resolution.pins if pin.build], old, CATALOG, inputs.markers)
    after = old | distributions_of(*added)
    return plan_cleanup(old, after, resolution, CATALOG, inputs.markers, old_libraries=libraries, inherited=inherited)


@pytest.mark.parametrize(
    ("wheels", "groups"),
    [
        (OLD_TORCH, []),
        ([cudnn(12), TRITON, cudnn(13)], [["nvidia-cudnn-cu12", "nvidia-cudnn-cu13"]]),
        ([ONNX, ONNX_GPU], [["onnxruntime", "onnxruntime-gpu"]]),
        pytest.param([Wheel("onnxruntime", "1.0", ["ONNXRuntime_GPU>=1"]), ONNX_GPU], [], id="a metapackage"),
    ],
)
def test_the_distributions_that_write_the_same_files(wheels, groups):
    assert overlaps(distributions_of(*wheels), CATALOG) == groups


def test_a_first_install_needs_no_cleanup():
    assert cleanup_after(H100, "torch", [], NEW_TORCH) == Cleanup(uninstall=[], reinstall=[])


def test_the_old_builds_libraries_go():
    assert cleanup_after("cpu", "torch", OLD_TORCH, CPU_TORCH) == Cleanup(["nvidia-cudnn-cu12", "triton"], [])


def test_a_library_that_the_new_build_needs_too_stays():
    assert cleanup_after(H100, "torch", OLD_TORCH, NEW_TORCH) == Cleanup(["nvidia-cudnn-cu12"], [])


def test_amds_triton_displaces_nvidias():
    added = [torch("2.14.0", "rocm7.2", requires=["triton-rocm==3.1.0"]), Wheel("triton-rocm", "3.1.0")]
    assert cleanup_after(machine("gfx1100"), "torch", OLD_TORCH, added) == Cleanup(["nvidia-cudnn-cu12", "triton"], [])


@pytest.mark.parametrize(
    ("request_", "others", "uninstall"),
    [
        pytest.param("torch triton", [], ["nvidia-cudnn-cu12"], id="the user asks for it"),
        pytest.param("torch", [Wheel("app", "1", ["triton"])], ["nvidia-cudnn-cu12"], id="a package requires it"),
        pytest.param("torch", [ONNX_GPU], ["triton"], id="another framework's extra may"),
        pytest.param(
            "torch",
            [Wheel("app", "1", ['triton; extra == "gpu"'])],
            ["nvidia-cudnn-cu12", "triton"],
            id="an ordinary package's extra does not count",
        ),
    ],
)
def test_a_library_that_something_else_needs_stays(request_, others, uninstall):
    assert cleanup_after("cpu", request_, [*OLD_TORCH, *others], CPU_TORCH).uninstall == uninstall


def test_only_the_old_builds_runtime_libraries_go():
    before = [torch("2.7.1", "cpu", requires=["plain"]), Wheel("plain", "1.0"), cudnn(12)]
    assert cleanup_after(CPU, "torch", before, CPU_TORCH).uninstall == []


def test_what_conda_installed_is_never_removed():
    assert cleanup_after("cpu", "torch", OLD_TORCH, CPU_TORCH, from_conda=[TRITON]).uninstall == ["nvidia-cudnn-cu12"]


@pytest.mark.parametrize(
    ("before", "added", "reinstall"),
    [
        pytest.param([ONNX], [ONNX_GPU], [], id="the planned one was written last"),
        pytest.param([ONNX, ONNX_GPU], [], ["onnxruntime-gpu"], id="both were there"),
        pytest.param([], [ONNX, ONNX_GPU], ["onnxruntime-gpu"], id="both came in one install"),
    ],
)
def test_a_displaced_framework_goes_even_if_it_is_required(before, added, reinstall):
    embedder = Wheel("embedder", "1.0", ["onnxruntime"])
    assert cleanup_after(H100, "onnxruntime", [*before, embedder], added) == Cleanup(["onnxruntime"], reinstall)


def test_a_frozen_pin_with_no_framework_displaces_its_other_major():
    request = "plain nvidia-cudnn-cu12==9.1 nvidia-cudnn-cu12==9.1.0 triton==3.1.0"
    assert cleanup_after(H100, request, [cudnn(13)], [cudnn(12)]) == Cleanup(["nvidia-cudnn-cu13"], [])


def test_an_overlap_outside_the_request_is_left_alone():
    assert cleanup_after(CPU, "torch", [ONNX, ONNX_GPU], CPU_TORCH) == Cleanup([], [])


def test_what_another_folder_holds_is_never_removed():
    cleanup = cleanup_after(H100, "torch", OLD_TORCH, NEW_TORCH, inherited=["nvidia-cudnn-cu12"])
    assert cleanup == Cleanup([], [])
