"""Whether a build runs on a machine, one rule at a time."""

import pytest
from support.builds import APPLE, ARC, IRIS, amd, build, computer, nvidia

from smartinstall._catalog.fit import (
    gpu_incompatibility,
    gpu_warnings,
    hardware_incompatibility,
    hsa_override,
    pairing_incompatibility,
    system_incompatibility,
)
from smartinstall._model.causes import Cause

NEW_DRIVER = "580.95.05"


def cause_of(incompatibility):
    return incompatibility.cause if incompatibility else None


def cause_on(gpu, candidate, **details):
    return cause_of(gpu_incompatibility(candidate, gpu, computer(gpu, **details)))


@pytest.mark.parametrize(
    ("gpu", "candidate", "cause"),
    [
        (nvidia("8.6"), build("cpu"), Cause.CPU_BUILD_ON_GPU_MACHINE),
        (APPLE, build("cpu"), Cause.CPU_BUILD_ON_GPU_MACHINE),
        (nvidia("8.6"), build("rocm7.2", "any"), Cause.GPU_ARCH_UNSUPPORTED),
        (amd("gfx1100"), build("cu126", "any"), Cause.GPU_ARCH_UNSUPPORTED),
        (amd("gfx1100"), build("directml"), None),
        (IRIS, build("directml"), None),
        (ARC, build("xpu", "pvc dg2"), None),
        (ARC, build("xpu", "any"), None),
        (ARC, build("xpu", "pvc"), Cause.GPU_ARCH_UNSUPPORTED),
        (IRIS, build("xpu", "any"), Cause.GPU_ARCH_UNSUPPORTED),
    ],
)
def test_the_kind_of_gpu(gpu, candidate, cause):
    assert cause_on(gpu, candidate, driver=NEW_DRIVER) is cause


@pytest.mark.parametrize(("macos", "cause"), [("13.6", Cause.OS_TOO_OLD), ("14", None), ("15.1", None), (None, None)])
def test_apples_gpu_needs_a_recent_macos(macos, cause):
    assert cause_on(APPLE, build("cpu", "apple", gpu_needs_macos="14.0"), os="macos", os_version=macos) is cause


@pytest.mark.parametrize(
    ("capability", "variant", "kernels", "driver", "runs"),
    [
        pytest.param("8.6", "cu126", "8.6", NEW_DRIVER, True, id="its own capability"),
        pytest.param("8.9", "cu126", "8.6", NEW_DRIVER, True, id="a later one of the major"),
        pytest.param("8.0", "cu126", "8.6", NEW_DRIVER, False, id="an earlier one"),
        pytest.param("9.0", "cu126", "8.6", NEW_DRIVER, False, id="another major"),
        pytest.param("9.0", "cu126", "8.6+PTX", NEW_DRIVER, True, id="PTX"),
        pytest.param("9.0", "cu126", "8.6+PTX", "550.144.03", False, id="PTX that is newer than the driver"),
        pytest.param("12.0", "cu126", "9.0+PTX", NEW_DRIVER, False, id="PTX, on a GPU that its CUDA does not know"),
        pytest.param("6.1", "cu130", "5.0+", NEW_DRIVER, False, id="a GPU that its CUDA has dropped"),
        pytest.param("12.0", "cu126", "any", NEW_DRIVER, True, id="any"),
        pytest.param(None, "cu126", "8.6", NEW_DRIVER, True, id="an unknown capability"),
    ],
)
def test_cuda_kernels(capability, variant, kernels, driver, runs):
    cause = cause_on(nvidia(capability), build(variant, kernels), driver=driver)
    assert cause is (None if runs else Cause.GPU_ARCH_UNSUPPORTED)


@pytest.mark.parametrize(
    ("capability", "kernels", "ending"),
    [
        ("6.1", "7.5 8.0", ": it needs 7.5 or later"),
        ("3.7", "3.5+", ": it needs 5.0 or later"),
        ("12.0", "9.0 8.0", ": it has 8.0 and 9.0"),
        ("12.0", "5.0+", "(12.0)"),
    ],
)
def test_the_reason_says_which_kernels_there_are(capability, kernels, ending):
    gpu = nvidia(capability)
    assert gpu_incompatibility(build("cu126", kernels), gpu, computer(gpu, driver=NEW_DRIVER)).reason.endswith(ending)


@pytest.mark.parametrize(
    ("variant", "details", "cause"),
    [
        ("cu126", {}, Cause.DRIVER_BROKEN),
        ("cu126", {"driver": "560.28.03"}, None),
        # From CUDA 11 on, a major's first driver runs all its minors.
        ("cu126", {"driver": "525.60.13"}, None),
        ("cu126", {"driver": "525.60.12"}, Cause.DRIVER_TOO_OLD),
        ("cu126", {"driver": "525"}, None),
        ("cu130", {"driver": "575.57.08"}, Cause.DRIVER_TOO_OLD),
        ("cu102", {"driver": "418.39"}, Cause.DRIVER_TOO_OLD),
        # Windows numbers its drivers differently, and WSL uses Windows' driver.
        ("cu126", {"driver": "527.41"}, None),
        ("cu126", {"driver": "527.41", "os": "windows"}, Cause.DRIVER_TOO_OLD),
        ("cu126", {"driver": "527.41", "wsl": True}, Cause.DRIVER_TOO_OLD),
        # Only the driver's CUDA level is known.
        ("cu126", {"cuda_level": "12.0"}, None),
        ("cu126", {"cuda_level": "11.8"}, Cause.DRIVER_TOO_OLD),
        ("cu102", {"cuda_level": "10.1"}, Cause.DRIVER_TOO_OLD),
        # A Jetson's driver number says nothing.
        ("cu126", {"jetson_l4t": "36.2", "driver": "500"}, None),
        ("cu126", {"jetson_l4t": "35.4", "driver": "540.4"}, Cause.DRIVER_TOO_OLD),
    ],
)
def test_the_nvidia_driver(variant, details, cause):
    assert cause_on(nvidia("7.5"), build(variant, "7.5"), **details) is cause


def test_a_build_may_need_a_newer_driver_than_its_major_does():
    demanding = build("cu126", "7.5", driver="550")
    assert cause_on(nvidia("7.5"), demanding, driver="535.54.03") is Cause.DRIVER_TOO_OLD
    assert cause_on(nvidia("7.5"), demanding, driver="550.54.14") is None


@pytest.mark.parametrize(
    ("architecture", "variant", "kernels", "runs"),
    [
        ("gfx1100", "rocm6.4", "gfx1030 gfx1100", True),
        ("gfx1200", "rocm6.4", "gfx1030 gfx1100", False),
        ("gfx1200", "rocm6.4", "any", True),
        ("gfx1032", "rocm6.4", "gfx1030", True),
        ("gfx906", "rocm6.3", "gfx906", True),
        ("gfx906", "rocm6.4", "gfx906", False),
    ],
)
def test_rocm_kernels(architecture, variant, kernels, runs):
    assert cause_on(amd(architecture), build(variant, kernels)) is (None if runs else Cause.GPU_ARCH_UNSUPPORTED)


@pytest.mark.parametrize(
    ("architecture", "kernels", "os", "override"),
    [
        ("gfx1032", "gfx1030", "linux", "10.3.0"),
        ("gfx1102", "gfx1100", "linux", "11.0.0"),
        ("gfx1102", "gfx1100 gfx1102", "linux", None),
        ("gfx1102", "gfx1030", "linux", None),
        ("gfx1032", "gfx1030", "windows", None),
    ],
)
def test_an_amd_card_runs_a_relatives_code_under_an_override(architecture, kernels, os, override):
    gpu = amd(architecture)
    assert hsa_override(build("rocm6.4", kernels), gpu, computer(gpu, os=os)) == override


@pytest.mark.parametrize(
    ("gpu", "facts", "details", "cause"),
    [
        (nvidia("8.6", problem="no driver is loaded"), {}, {}, Cause.DRIVER_BROKEN),
        (nvidia(None, problem="no driver is loaded"), {}, {}, Cause.DRIVER_BROKEN),
        (nvidia("8.6"), {"toolkit": "==12.*"}, {"driver": NEW_DRIVER}, Cause.MISSING_CUDA_LIBRARY),
        (
            nvidia("8.6"),
            {"toolkit": "==12.*"},
            {"driver": NEW_DRIVER, "cuda_toolkit": "11.8"},
            Cause.MISSING_CUDA_LIBRARY,
        ),
        (nvidia("8.6"), {"toolkit": "==12.*"}, {"driver": NEW_DRIVER, "cuda_toolkit": "12.4"}, None),
    ],
)
def test_what_the_user_can_repair_does_not_count_against_the_hardware(gpu, facts, details, cause):
    candidate = build("cu126", "8.6", **facts)
    assert cause_on(gpu, candidate, **details) is cause
    assert hardware_incompatibility(candidate, gpu, computer(gpu, **details)) is None


@pytest.mark.parametrize(
    ("facts", "details", "cause"),
    [
        ({"python": "<3.12"}, {"python": "3.12"}, Cause.NO_WHEEL_FOR_PLATFORM),
        ({"python": ">=3.13"}, {"python": "3.13t"}, None),
        ({"glibc": "2.28"}, {"libc": "glibc 2.17"}, Cause.OS_TOO_OLD),
        ({"glibc": "2.28"}, {"libc": "glibc 2.28"}, None),
        ({"glibc": "2.28"}, {"libc": None}, None),
        ({"cpu_features": ("avx",)}, {"cpu_features": ()}, Cause.MISSING_CPU_FEATURE),
        ({"cpu_features": ("avx",)}, {"cpu_features": ("avx", "avx2")}, None),
        ({"cpu_features": ("avx",)}, {"cpu_features": None}, None),
    ],
)
def test_the_system(facts, details, cause):
    assert cause_of(system_incompatibility(build("cpu", **facts), computer(**details))) is cause


@pytest.mark.parametrize(
    ("pairs", "pinned", "variants"),
    [
        ("variant", True, ["cu126", "cu12"]),
        ("major-if-pinned", False, ["cu126", "cu12"]),
        ("major-if-pinned", True, ["cu126", "cu12", "cu128"]),
        ("major", False, ["cu126", "cu12", "cu128"]),
        ("any", False, ["cu126", "cu12", "cu128", "cpu"]),
    ],
)
def test_the_companions_that_go_with_a_cu126_lead(pairs, pinned, variants):
    for variant in ("cu126", "cu12", "cu128", "cpu", "cu130", "rocm6.4"):
        companion = build(variant, package="torchvision", pairs=pairs)
        cause = cause_of(pairing_incompatibility(companion, build("cu126"), pinned=pinned))
        assert cause is (None if variant in variants else Cause.FAMILY_MISMATCH), variant


@pytest.mark.parametrize(
    ("gpu", "candidate", "words"),
    [
        (nvidia("8.9"), build("cu117", "8.6"), "they need CUDA 11.8"),
        (nvidia("9.0"), build("cu126", "8.0+PTX"), "no ready kernels"),
        (amd("gfx1032"), build("rocm6.4", "gfx1030"), "HSA_OVERRIDE_GFX_VERSION=10.3.0"),
        (amd("gfx1151"), build("rocm7.1", "gfx1151"), "known to crash"),
    ],
)
def test_a_build_that_runs_with_a_warning(gpu, candidate, words):
    assert cause_on(gpu, candidate, driver=NEW_DRIVER) is None
    [warning] = gpu_warnings(candidate, gpu, computer(gpu, driver=NEW_DRIVER))
    assert words in warning


@pytest.mark.parametrize(
    ("gpu", "candidate"),
    [
        (nvidia("8.9"), build("cu118", "8.6")),
        (nvidia("12.0"), build("cu12", "5.0+")),
        (nvidia("9.0"), build("cu126", "any")),
        (amd("gfx1151"), build("rocm7.2", "gfx1151")),
        (amd("gfx1151"), build("rocm7", "gfx1151")),
    ],
)
def test_a_build_that_runs_with_no_warning(gpu, candidate):
    assert list(gpu_warnings(candidate, gpu, computer(gpu, driver=NEW_DRIVER))) == []
