"""NVIDIA's libraries by name, and the sum of a distribution's compiled files."""

import pytest

from smartinstall._catalog.gpu_code import (
    driver_incompatibility,
    gpu_code,
    kernel_incompatibility,
    platform_incompatibility,
)
from smartinstall._catalog.nvidia_libraries import is_driver_library, nvidia_library
from smartinstall._machine.model import Gpu, Machine
from smartinstall._model.binaries import CompiledFile


def library(path="pkg/_C.so", gpus="", needs="", mentions="", **more):
    return CompiledFile(
        path=path, gpus=tuple(gpus.split()), needs=tuple(needs.split()), mentions=tuple(mentions.split()), **more
    )


@pytest.mark.parametrize(
    ("filename", "major", "requirement"),
    [
        ("libcublas.so.12", 12, "nvidia-cublas-cu12"),
        ("cublasLt64_12.dll", 12, "nvidia-cublas-cu12"),
        ("libcublas.so.13", 13, "nvidia-cublas==13.*"),
        ("libcublas.so.12", 13, None),
        ("libcudart.so.11.0", 11, "nvidia-cuda-runtime-cu11"),
        ("cudart64_110.dll", 11, "nvidia-cuda-runtime-cu11"),
        ("cudart64_102.dll", 10, None),
        ("x.libs/libcudart-d0da41ae.so.12.1.105", 12, "nvidia-cuda-runtime-cu12"),
        ("libcudart.41118559.so.12", 12, "nvidia-cuda-runtime-cu12"),
        ("nvrtc64_120_0.dll", 12, "nvidia-cuda-nvrtc-cu12"),
        ("nvJitLink_130_0.dll", 13, "nvidia-nvjitlink==13.*"),
        ("libcufft.so.11", 12, "nvidia-cufft-cu12"),
        ("libcufft.so.12", 13, "nvidia-cufft==12.*"),
        ("libcudnn_ops_infer.so.8", 12, "nvidia-cudnn-cu12==8.*"),
        (r"C:\app\cudnn64_9.dll", 13, "nvidia-cudnn-cu13==9.*"),
    ],
)
def test_a_library_is_traced_to_its_wheel(filename, major, requirement):
    assert nvidia_library(filename).requirement(major) == requirement


@pytest.mark.parametrize("filename", ["libcublas.so", "libcuda.so.1", "libcurl.so.4", "libcublas_helper.so.12", ""])
def test_other_names_are_no_library_of_nvidias(filename):
    assert nvidia_library(filename) is None


def test_the_drivers_libraries_are_known():
    names = ["libcuda.so.1", "nvcuda.dll", "libnvidia-ml.so.1", "libcudart.so.12"]
    assert [is_driver_library(name) for name in names] == [True, True, True, False]


def test_a_torch_extension_tells_its_major_and_its_libraries():
    code = gpu_code((library(gpus="8.0 7.5", needs="libcudart.so.12 libcurand.so.10 libc10_cuda.so libm.so.6"),))
    assert (code.gpus, code.cuda_majors, code.links_cuda_torch) == (("7.5", "8.0"), (12,), True)
    assert [each.title for each in code.libraries] == ["the CUDA runtime", "cuRAND"]


def test_bundled_libraries_are_neither_needed_nor_its_own_kernels():
    own = library(gpus="8.0", needs="libnvjpeg-1234abcd.so.12")
    code = gpu_code((own, library("pkg.libs/libnvjpeg-1234abcd.so.12", gpus="5.0")))
    assert (code.gpus, code.cuda_majors, code.libraries) == (("8.0",), (12,), ())


def test_cudnns_main_file_alone_is_not_cudnn():
    own, main = library(needs="libcudnn-1234abcd.so.9"), library("pkg.libs/libcudnn-1234abcd.so.9")
    assert [each.title for each in gpu_code((own, main)).libraries] == ["cuDNN"]
    assert gpu_code((own, main, library("pkg.libs/libcudnn_ops.so.9"))).libraries == ()


@pytest.mark.parametrize(
    ("gpus", "mentions", "majors"),
    [("8.6", "libcublas.so.12", (12,)), ("", "libcublas.so.12", ()), ("8.6", "libnvrtc.so.11 libnvrtc.so.12", ())],
)
def test_a_name_in_a_string_counts_only_if_it_is_no_mere_probe(gpus, mentions, majors):
    assert gpu_code((library(gpus=gpus, mentions=mentions),)).cuda_majors == majors


@pytest.mark.parametrize(
    ("targets", "capability", "reason"),
    [
        ("7.5 8.0", "8.9", None),
        ("7.5 8.0", "6.1", "it needs 7.5 or later"),
        ("8.0 9.0a", "12.0", "it has 8.0 and 9.0"),
        ("8.0 8.0+PTX", "12.0", None),
        ("6.0", "6.1", None),
        ("", "6.1", None),
    ],
)
def test_kernels_are_judged_against_a_gpu(targets, capability, reason):
    found = kernel_incompatibility(gpu_code((library(gpus=targets),)), Gpu(vendor="nvidia", name="G", arch=capability))
    assert (found and found.reason.partition(": ")[2]) == reason


def test_a_driver_must_know_one_of_its_majors():
    machine = Machine(os="linux", arch="x86_64", python="3.12", nvidia_driver="550.54")
    twelve, thirteen = library("a.so", needs="libcudart.so.12"), library("b.so", needs="libcudart.so.13")
    assert "built for CUDA 13" in driver_incompatibility(gpu_code((thirteen,)), machine).reason
    assert driver_incompatibility(gpu_code((twelve, thirteen)), machine) is None


def test_files_for_another_system_or_python_cannot_load():
    mac = Machine(os="macos", arch="aarch64", python="3.12")
    assert "only for Linux" in platform_incompatibility((library(system="linux"),), mac).reason
    assert "only for Python 3.8" in platform_incompatibility((library(python="3.8"),), mac).reason
    assert platform_incompatibility((library(system="linux"), library(system="macos"), library()), mac) is None
