"""Why each other build lost. Many reasons share one cause, so these tests look at a few of their words too."""

import pytest
from support.repository import MemoryRepository, chosen, resolve_on
from support.wheels import LINUX, WINDOWS, Wheel, torch, torchvision
from support.world import A100, BLACKWELL, CPU, H100, PASCAL, machine

from smartinstall import NoBuildError
from smartinstall._builds.inputs import PackageRules
from smartinstall._formats.requirement import parse_requirement
from smartinstall._model.causes import Cause


@pytest.fixture
def repository():
    return MemoryRepository.with_torch()


def rejections(repository, machine, request, **settings):
    """By build."""
    resolution = resolve_on(repository, machine, request, explain=True, **settings)
    return {rejection.build: rejection for rejection in resolution.rejected}


def assert_lost(rejection, cause, words):
    assert rejection.cause is cause
    assert words in rejection.reason


def test_the_rivals_are_the_newer_builds_and_those_of_the_same_release(repository):
    assert chosen(resolve_on(repository, PASCAL, "torch")) == ["torch 2.14.0 cu126"]
    assert list(rejections(repository, PASCAL, "torch")) == [
        "torch 2.15.0+cu132",
        "torch 2.15.0 (cu132)",
        "torch 2.15.0+cpu",
        "torch 2.14.0+cu130",
        "torch 2.14.0 (cu130)",
        "torch 2.14.0+cpu",
        "torch 2.14.0+rocm7.2",
        "torch 2.14.0+xpu",
    ]


@pytest.mark.parametrize("target", [CPU, PASCAL, H100, "cu129"])
def test_explaining_changes_no_choice(repository, target):
    plain = resolve_on(repository, target, "torch torchvision")
    explained = resolve_on(repository, target, "torch torchvision", explain=True)
    assert (explained.pins, explained.warnings) == (plain.pins, plain.warnings)
    assert explained.rejected
    assert not plain.rejected


@pytest.mark.parametrize(
    ("target", "request_", "rival", "cause", "words"),
    [
        # The machine rules it out.
        (PASCAL, "torch", "2.15.0+cu132", Cause.GPU_ARCH_UNSUPPORTED, "7.5"),
        (PASCAL, "torch<2.15", "2.15.0+cu132", Cause.GPU_ARCH_UNSUPPORTED, "7.5"),
        (A100, "torch", "2.15.0+cu132", Cause.DRIVER_TOO_OLD, "580"),
        (H100, "torch", "2.15.0+cpu", Cause.CPU_BUILD_ON_GPU_MACHINE, "CPU"),
        (machine(libc="glibc 2.17"), "torch", "2.15.0", Cause.OS_TOO_OLD, "glibc 2.28"),
        # The request does.
        (H100, "torch<2.15", "2.15.0+cu132", Cause.REQUEST, "ruled out by torch<2.15"),
        (H100, "engine==1.0", "2.15.0+cu132", Cause.REQUEST, "required by engine 1.0"),
        # It would run, and serve the machine less well.
        (CPU, "torch", "2.15.0+cu132", Cause.REQUEST, "no GPU for it"),
        ("cu126", "torch", "2.15.0+cu132", Cause.REQUEST, "the target is cu126"),
        # It would serve the machine as well.
        (H100, "torch==2.7.1+cu118", "2.7.1+cu128", Cause.REQUEST, "not the cu118 build that was asked for"),
        (H100, "torch", "2.15.0 (cu132)", Cause.REQUEST, "same build from another index"),
        (H100, "torch==2.14.0", "2.14.0+cu126", Cause.REQUEST, "further from the driver's CUDA level"),
    ],
)
def test_the_reason_that_a_build_lost(repository, target, request_, rival, cause, words):
    repository.add_vendor("cpu", torch("2.0.0", "cpu", tag="py3-none-manylinux2014_x86_64"))
    assert_lost(rejections(repository, target, request_)[f"torch {rival}"], cause, words)


def test_a_right_installed_build_wins(repository):
    found = rejections(repository, H100, "torch", installed=[torch("2.7.1", "cu126")])
    assert_lost(found["torch 2.15.0+cu132"], Cause.REQUEST, "would replace an installed build")


def test_a_newer_build_whose_requirements_conflict(repository):
    repository.add_vendor("cpu", torch("2.16.0", "cpu", requires=["numpy>=2"]))
    found = rejections(repository, CPU, "torch numpy<2")
    assert_lost(found["torch 2.16.0+cpu"], Cause.REQUEST, "conflict with another package's")


def test_with_no_gpu_to_drive_one_gpu_build_is_as_good_as_another():
    repository = MemoryRepository.with_libraries()
    repository.add_vendor("cu126", torch("2.14.0", "cu126"))
    repository.add_vendor("cu130", torch("2.14.0", "cu130"))
    assert_lost(rejections(repository, CPU, "torch")["torch 2.14.0+cu126"], Cause.REQUEST, "no better here")


def test_the_older_rocm_loses(repository):
    repository.add_vendor("rocm7.1", torch("2.14.0", "rocm7.1"))
    found = rejections(repository, machine("gfx1100"), "torch")
    assert_lost(found["torch 2.14.0+rocm7.1"], Cause.REQUEST, "older runtime")


def test_a_build_on_another_cuda_major_than_the_rest(repository):
    found = rejections(repository, H100, "torch nvidia-cudnn-cu12")
    assert_lost(found["torch 2.15.0+cu132"], Cause.FAMILY_MISMATCH, "the rest is on CUDA 12")


@pytest.mark.parametrize(
    ("wheel", "cause", "words"),
    [
        (Wheel("torch", "2.16.0+cpu", tag=LINUX, yanked=True), Cause.REQUEST, "yanked"),
        (Wheel("torch", "2.16.0+cpu", tag=WINDOWS), Cause.NO_WHEEL_FOR_PLATFORM, "Linux on x86_64"),
        (Wheel("torch", "2.16.0+cpu", tag="cp313-cp313-linux_x86_64"), Cause.NO_WHEEL_FOR_PLATFORM, "only for 3.13"),
        (Wheel("torch", "2.16.0+cpu", tag=LINUX, requires_python=">=3.13"), Cause.NO_WHEEL_FOR_PLATFORM, ">=3.13"),
        (Wheel("torch", "2.16.0+cpu", ["torchtriton==9"], LINUX), Cause.FAMILY_MISMATCH, "torchtriton==9"),
    ],
)
def test_a_newer_release_that_cannot_be_installed(repository, wheel, cause, words):
    repository.add_vendor("cpu", wheel)
    newest = resolve_on(repository, CPU, "torch", explain=True).rejected[0]
    assert newest.build.startswith("torch 2.16.0")
    assert_lost(newest, cause, words)


# Companions


@pytest.mark.parametrize(
    ("request_", "installed", "words"),
    [
        ("torch torchvision", [], "has no torchvision to go with it"),
        ("torch torchvision<0.29", [], "torchvision 0.22.1+cpu requires torch==2.7.1"),
        ("torch", [torchvision("0.22.1", "cpu", "==2.7.1")], "has no torchvision, which is installed,"),
    ],
)
def test_a_lead_that_has_no_companion(request_, installed, words):
    repository = MemoryRepository.with_libraries()
    repository.add_vendor("cpu", torch("2.7.1", "cpu"), torchvision("0.22.1", "cpu", "==2.7.1"), torch("2.14.0", "cpu"))
    found = rejections(repository, CPU, request_, installed=installed)
    assert_lost(found["torch 2.14.0+cpu"], Cause.FAMILY_MISMATCH, words)


def test_companions_that_each_fit_the_lead_and_not_each_other(repository):
    repository.add_vendor(
        "cpu",
        Wheel("torchaudio", "2.7.1+cpu", ["torch==2.7.1"], LINUX),
        Wheel("torchaudio", "2.14.0+cpu", ["torch==2.14.0", "torchvision<0.29"], LINUX),
    )
    found = rejections(repository, CPU, "torch torchvision torchaudio")
    assert_lost(found["torch 2.14.0+cpu"], Cause.FAMILY_MISMATCH, "no set of companions")


# The note beside the lead's pin


@pytest.mark.parametrize(
    ("target", "request_", "settings", "start"),
    [
        (PASCAL, "torch", {}, "2.15.0 has no kernels"),
        (BLACKWELL, "torch", {}, "2.14.0 needs driver 580"),
        (H100, "engine==1.0", {}, "2.14.0 is ruled out by torch==2.7.1"),
        # The newest release has no kernels for this GPU, or is on another CUDA major, but the pin decided.
        (PASCAL, "engine==1.0", {}, "2.14.0 is ruled out by torch==2.7.1"),
        (H100, "engine==1.0 nvidia-cudnn-cu12", {}, "2.14.0 is ruled out by torch==2.7.1"),
        (H100, "torch", {"installed": [torch("2.7.1", "cu126")]}, "already installed"),
        (H100, "torch", {"installed": [torch("2.7.1", "cu126")], "installer": "conda"}, "conda's"),
    ],
)
def test_the_note_says_why_the_lead_is_not_the_newest(repository, target, request_, settings, start):
    assert resolve_on(repository, target, request_, **settings).pins[0].note.startswith(start)


@pytest.mark.parametrize("request_", ["torch", "torch<2.15"])
def test_the_newest_release_that_the_user_allows_has_no_note(repository, request_):
    assert resolve_on(repository, H100, request_).pins[0].note == ""


def test_a_refusal_blames_only_the_constraints_that_narrow_the_choice():
    rules = PackageRules(constraints=tuple(map(parse_requirement, ["torch<=2.15.0", "torchvision<1", "torch>=2.15"])))
    with pytest.raises(NoBuildError) as refusal:
        resolve_on(MemoryRepository.with_torch(), PASCAL, "torch", rules=rules)
    assert [hint for hint in refusal.value.hints if "limits" in hint] == ["torch>=2.15 (as asked) limits the choice."]
