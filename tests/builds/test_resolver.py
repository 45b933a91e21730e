"""A request in, and a Resolution or a refusal out."""

from dataclasses import replace

import pytest
from support.repository import MemoryRepository, chosen, resolve_on
from support.wheels import LINUX, Wheel, torch, torchvision
from support.world import A100, CPU, H100, PASCAL, machine

from smartinstall import NoBuildError
from smartinstall._builds.inputs import PackageRules
from smartinstall._formats.options import PackageSet
from smartinstall._model.errors import IndexFailure
from smartinstall._model.metadata import Metadata


@pytest.fixture
def repository():
    return MemoryRepository.with_torch()


def refusal(repository, machine, request, **settings):
    with pytest.raises(NoBuildError) as caught:
        resolve_on(repository, machine, request, **settings)
    return caught.value


# Pins


def test_a_pin_says_who_needs_it(repository):
    pins = resolve_on(repository, CPU, "detector").pins
    assert {pin.name: pin.needed_by for pin in pins} == {"torch": "backbone 1.0", "torchvision": "backbone 1.0"}
    assert resolve_on(repository, CPU, "detector torch").pins[0].needed_by == ""


def test_an_installed_companion_follows_its_lead(repository):
    installed = [torch("2.7.1", "cpu"), torchvision("0.22.1", "cpu", "==2.7.1")]
    resolution = resolve_on(repository, PASCAL, "torch", installed=installed)
    assert chosen(resolution) == ["torch 2.7.1 cu126", "torchvision 0.22.1 cu126"]
    resolution = resolve_on(repository, PASCAL, "torch", installed=installed, upgrade=True)
    assert chosen(resolution) == ["torch 2.14.0 cu126", "torchvision 0.29.0 cu126"]


@pytest.mark.parametrize(("request_", "release"), [("torch", "0.29.2"), ("torch torchvision", "0.30.0")])
def test_upgrade_moves_only_the_companions_that_are_named(repository, request_, release):
    repository.add_vendor("cpu", torchvision("0.30.0", "cpu", ">=2.14.0"))
    installed = [torch("2.14.0", "cpu"), torchvision("0.29.2", "cpu", ">=2.14.0")]
    resolution = resolve_on(repository, CPU, request_, installed=installed, upgrade=True)
    assert chosen(resolution) == ["torch 2.15.0 cpu", f"torchvision {release} cpu"]


def test_a_companion_with_no_kernels_for_the_gpu_is_passed_over(repository):
    # By the catalog's rules, xformers needs capability 7.5 from 0.0.31 on.
    for release in ("0.0.30", "0.0.31"):
        repository.add_vendor("cu126", Wheel("xformers", f"{release}+cu126", ["torch==2.7.1"], LINUX))
    assert chosen(resolve_on(repository, PASCAL, "xformers")) == ["torch 2.7.1 cu126", "xformers 0.0.30 cu126"]


def test_a_packages_prerelease_counts_only_where_nothing_else_does(repository):
    repository.add(Wheel("engine", "3.0rc1", ["torch==2.14.0"]), Wheel("preview", "1.0a1", ["torch==2.7.1"]))
    assert chosen(resolve_on(repository, CPU, "engine")) == ["torch 2.15.0 cpu"]
    assert chosen(resolve_on(repository, CPU, "engine", rules=PackageRules(prereleases=PackageSet(True)))) == [
        "torch 2.14.0 cpu"
    ]
    assert chosen(resolve_on(repository, CPU, "preview")) == ["torch 2.7.1 cpu"]
    with pytest.raises(NoBuildError):
        resolve_on(repository, CPU, "engine torch==2.14.0")


def test_a_wrong_build_that_nobody_named_is_replaced_within_its_release(repository):
    resolution = resolve_on(repository, PASCAL, "backbone", installed=[torch("2.7.1", "cpu")])
    assert chosen(resolution) == ["torch 2.7.1 cu126"]


def test_a_right_installed_build_needs_no_index():
    resolution = resolve_on(MemoryRepository(), CPU, "torch", installed=[torch("2.7.1", "cpu")])
    assert resolution.satisfied
    assert resolution.pins[0].installed


def test_a_damaged_build_is_installed_again(repository):
    resolution = resolve_on(repository, CPU, "torch", installed=[torch("2.7.1", "cpu")], damaged=["torch"])
    assert chosen(resolution) == ["torch 2.7.1 cpu"]
    assert resolution.pins[0].needs_force_reinstall
    assert not resolution.satisfied


def test_a_vendors_own_library_never_comes_from_the_default_index(repository):
    repository.add(Wheel("triton-rocm", "3.1.0"))
    library = resolve_on(repository, machine("gfx1100"), "torch").pins[1]
    assert (library.name, library.vendor_index, library.needs_url) == ("triton-rocm", "pytorch", True)
    assert library.link.url.startswith(repository.vendor_indexes["pytorch"])


def test_no_deps_pins_only_what_was_named(repository):
    assert chosen(resolve_on(repository, CPU, "torchvision detector", no_deps=True)) == ["torchvision 0.29.2 cpu"]


@pytest.mark.parametrize(
    ("target", "request_", "gpus", "for_unseen_gpu", "complete"),
    [
        (CPU, "torch", [], False, True),
        (H100, "torch", ["9.0"], False, True),
        (H100, "torch xformers", ["9.0"], False, False),
        (machine("6.1", "9.0", driver="580.95.05"), "torch>=2.15", ["9.0"], False, False),
        ("cu126", "torch", [], True, True),
        ("cu129", "torch", [], True, False),
    ],
)
def test_what_the_builds_are_to_compute_on(repository, target, request_, gpus, for_unseen_gpu, complete):
    [device] = resolve_on(repository, target, request_).devices
    assert [gpu.arch for gpu in device.gpus] == gpus
    assert (device.for_unseen_gpu, device.complete) == (for_unseen_gpu, complete)


# Changes to the request


@pytest.mark.parametrize(
    ("target", "request_", "installed", "constraints"),
    [
        pytest.param(CPU, "torch", [], [], id="none"),
        pytest.param(CPU, "torch==2.0.1", [], ["numpy<2"], id="what the metadata leaves out"),
        pytest.param(PASCAL, "engine", [], ["engine<=1.0"], id="how far a package was stepped back"),
        pytest.param(
            CPU,
            "plain",
            [torch("2.0.1", "cpu"), Wheel("numpy", "1.26.4")],
            ["numpy<2"],
            id="what a framework outside the request needs",
        ),
    ],
)
def test_the_constraints_that_are_added(repository, target, request_, installed, constraints):
    resolution = resolve_on(repository, target, request_, installed=installed)
    assert [str(constraint) for constraint in resolution.constraints] == constraints


def test_a_companion_to_compile_is_taken_out_of_the_request(repository):
    resolution = resolve_on(repository, H100, "torch xformers<1")
    assert [str(requirement) for requirement in resolution.to_compile] == ["xformers<1"]
    assert [requirement.text for requirement in resolution.dropped] == ["xformers<1"]


def test_only_the_frozen_pins_of_another_build_are_dropped(repository):
    resolution = resolve_on(repository, A100, "torch nvidia-cudnn-cu12==9.1 nvidia-cudnn-cu11==9.1 triton==3.1.0")
    assert [requirement.name for requirement in resolution.dropped] == ["nvidia-cudnn-cu11"]


def test_a_project_counts_if_it_can_be_read(repository):
    repository.projects["./app"] = Metadata(name="app", version="1.0", requires=("torch<2.8",))
    resolution = resolve_on(repository, CPU, "./app ./unreadable")
    assert (chosen(resolution), resolution.unread) == (["torch 2.7.1 cpu"], ("./unreadable",))


def test_a_framework_that_a_package_requires_by_url_is_judged_later(repository):
    repository.add(Wheel("app", "1.0", ["torch @ https://files.invalid/torch-2.7.1-py3-none-any.whl"]))
    resolution = resolve_on(repository, CPU, "app")
    assert (resolution.pins, resolution.unread) == ((), ("torch @ https://files.invalid/torch-2.7.1-py3-none-any.whl",))
    assert resolution.packages["torch"].is_unchosen_build


def test_every_package_has_its_version_and_its_file(repository):
    repository.add(Wheel("requests", "2.0", ["plain"]))
    resolution = resolve_on(repository, CPU, "requests torchvision")
    assert {name: package.files[0].filename.rpartition("-")[0] for name, package in resolution.packages.items()} == {
        "torch": "torch-2.15.0+cpu-py3-none",
        "torchvision": "torchvision-0.29.2+cpu-py3-none",
        "numpy": "numpy-2.2.6-py3-none",
        "plain": "plain-1.0-py3-none",
        "requests": "requests-2.0-py3-none",
    }
    assert resolution.unread == ()


# Refusals


def test_require_gpu_refuses_the_cpu(repository):
    assert "--require-gpu" in refusal(repository, CPU, "torch", require_gpu=True).message
    excepted = resolve_on(repository, H100, "torch", require_gpu=True, on_cpu=frozenset({"torch"}))
    assert chosen(excepted) == ["torch 2.15.0 cpu"]


def test_a_fleet_gets_one_build_for_all(repository):
    assert chosen(resolve_on(repository, ["sm_61", "sm_90", "cpu"], "torch")) == ["torch 2.14.0 cu126"]


@pytest.mark.parametrize(
    ("fleet", "request_", "start"),
    [
        (["sm_90", "sm_61"], "torch>=2.15", "for sm_61:"),
        (["sm_90", "sm_61", "sm_120"], "torch", "sm_61 and sm_120 conflict:"),
    ],
)
def test_a_refusal_names_the_machines_of_a_fleet_that_are_in_the_way(repository, fleet, request_, start):
    assert refusal(repository, fleet, request_).message.startswith(start)


@pytest.mark.parametrize(
    ("target", "request_", "installed", "hint"),
    [
        (CPU, "torch==9", [], "the newest is 2.15.0"),
        (CPU, "torch<2.8 engine==2.0", [], "contradict each other"),
        (CPU, "torch==2.0.1 numpy>=2", [], "numpy>=2 (as asked)"),
        (H100, "engine==2.0", [torch("2.7.1", "cu126")], "needs -U"),
        (machine(libc="musl 1.2"), "torch", [], "systems with glibc"),
        (machine(arch="x86", os="windows"), "torch", [], "64-bit Python"),
    ],
)
def test_a_refusal_says_what_is_in_the_way(repository, target, request_, installed, hint):
    assert hint in "\n".join(refusal(repository, target, request_, installed=installed).hints)


def test_frameworks_with_no_common_major_are_refused(repository):
    repository.add(Wheel("cupy-cuda12x", "14.0.0", ['nvidia-cudnn-cu12; extra == "ctk"'], LINUX))
    assert "share no CUDA major" in refusal(repository, H100, "torch>=2.15 cupy").message


def test_an_index_that_fails_is_not_taken_for_an_empty_one(repository, monkeypatch):
    def fail(project):
        raise IndexFailure("https://default.invalid/", "503")

    monkeypatch.setattr(repository, "releases", fail)
    with pytest.raises(IndexFailure):
        resolve_on(repository, CPU, "torch")


def test_a_later_resolution_replaces_the_pins_and_devices_that_it_has_too(repository):
    first = resolve_on(repository, CPU, "torch torchvision")
    later = resolve_on(repository, H100, "torch")
    both = replace(first, warnings=("earlier",)).followed_by(later)
    assert chosen(both) == ["torchvision 0.29.2 cpu", "torch 2.15.0 cu132"]
    assert both.devices == later.devices
    assert "earlier" in both.warnings
