"""Vendors' wheels that are not what their names, tags or pages say. The sources are in the family files."""

import pytest
from support.repository import MemoryRepository, chosen, resolve_on
from support.wheels import LINUX, WINDOWS, Wheel, torch
from support.world import A100, CPU, H100, NEW, OLD, PASCAL, machine

from smartinstall._model.errors import NoBuildError

PLAIN_LINUX = "py3-none-linux_x86_64"  # it says nothing of the C library


def mirror(index, name):
    return "--mirror", f"{name}={index.url}/{name}"


# Jetson

ORIN = machine("8.7", arch="aarch64", python="3.10", jetson_l4t="36.4")
JETSON_PAGES = "/jetson/jp6/cu126/torch/", "/jetson/jp6/cu126/+simple/torch/"


@pytest.mark.parametrize(
    ("folder", "platform"),
    [
        ("jp6/cu126/+f/62a/1be", "linux_aarch64"),
        ("jp6/cu126/+f/62a/1be", "manylinux_2_35_aarch64"),
        ("where/a/proxy/keeps/it", "linux_aarch64"),
    ],
)
def test_cpu_wheels_that_the_jetson_index_passes_through_are_not_its_builds(plan, index, folder, platform):
    own = torch("2.8.0", "cu126", "8.7", labelled=False, tag=f"cp310-cp310-{platform}")
    index.publish(f"/jetson/{folder}", own, *JETSON_PAGES)
    for release in ("2.8.0", "2.9.1"):
        passed_through = torch(release, "cpu", labelled=False, tag="cp310-cp310-manylinux_2_28_aarch64")
        index.publish("/jetson/root/pypi/+f/a10/3b5", passed_through, *JETSON_PAGES)
    run = plan(ORIN, *mirror(index, "jetson"), "torch")
    assert run.builds == ["torch 2.8.0 cu126"]
    assert "/root/pypi/" not in run.json["packages"][0]["url"]


@pytest.mark.parametrize(("release", "needs_cudss"), [("2.7.0", False), ("2.8.0", True)])
def test_jetsons_torch_says_what_jetpack_lacks(plan, index, release, needs_cudss):
    wheel = torch(release, "cu126", "8.7", labelled=False, tag="cp310-cp310-linux_aarch64")
    index.publish("/jetson/jp6/cu126/+f/62a/1be", wheel, *JETSON_PAGES)
    run = plan(ORIN, *mirror(index, "jetson"), "torch")
    assert run.code == 0 and ("apt-get install cudss" in run.err) == needs_cudss


# flash-attn and PyG


def flash_attn(release, label):
    """As in the real ones, only the file's name has the label."""
    wheel = Wheel("flash-attn", release, ["torch"], PLAIN_LINUX)
    wheel.filename = f"flash_attn-{release}+{label}-{PLAIN_LINUX}.whl"
    return wheel


def with_flash_attn(repository, release, *labels):
    repository.add(Wheel("flash-attn", release, tag="py3-none-nowhere"))  # in place of its source archive
    wheels = (flash_attn(release, label) for label in labels)
    repository.add_vendor(f"expanded_assets/v{release}", *wheels, index="flash-attn")


def test_flash_attn_is_named_by_url_even_if_its_wheel_cannot_be_read(monkeypatch):
    repository = MemoryRepository.with_torch()
    with_flash_attn(repository, "2.8.3", "cu12torch2.7cxx11abiTRUE")
    read = repository.inspect
    monkeypatch.setattr(repository, "inspect", lambda name, *rest: None if name == "flash-attn" else read(name, *rest))
    _, pin = resolve_on(repository, H100, "flash-attn").pins
    assert pin.version.local and pin.needs_url and str(pin.metadata_version) == "2.8.3"
