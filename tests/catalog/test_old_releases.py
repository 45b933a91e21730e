"""Releases whose metadata leaves out what they go with, or that have no wheel."""

import pytest
from support.repository import MemoryRepository, chosen, resolve_on
from support.wheels import LINUX, MAC, Wheel, torch
from support.world import CPU, H100, mac, machine

from smartinstall import NoBuildError, UsageError
from smartinstall._catalog.catalog import read_family
from smartinstall._formats.requirements_file import read_requirements
from smartinstall._operations.rewrite.edits import UrlWriter

ARM = "py3-none-manylinux2014_aarch64"


def jax(release):
    gpu = [f'{name}=={release}; extra == "cuda12"' for name in ("jaxlib", "jax-cuda12-plugin")]
    return Wheel("jax", release, ["numpy", *gpu])


@pytest.fixture
def jaxes():
    source_only = jax("0.4.13")
    source_only.filename = "jax-0.4.13.tar.gz"
    return MemoryRepository.with_libraries(
        source_only,
        Wheel("scipy", "1.12.0"),
        Wheel("nvidia-cudnn-cu12", "8.9"),
        *map(jax, ("0.4.16", "0.4.25", "0.4.26")),
        *(Wheel("jaxlib", release) for release in ("0.4.13", "0.4.19", "0.4.25", "0.4.26", "0.10.2")),
        *(Wheel("jax-cuda12-plugin", release) for release in ("0.4.25", "0.4.26")),
        Wheel("layers", "1.0", ["jax<0.4.26", "jaxlib"]),
    )


@pytest.mark.parametrize("target", [CPU, H100, mac("15.1"), machine(os="windows")])
@pytest.mark.parametrize("request_", ["jax==0.4.25", "jax==0.4.25 jaxlib", "layers"])
def test_an_old_jax_gets_a_jaxlib_that_is_not_newer(jaxes, target, request_):
    resolution = resolve_on(jaxes, target, request_)
    assert [f"{pin.name} {pin.version}" for pin in resolution.pins] == ["jax 0.4.25", "jaxlib 0.4.25"]
    assert "numpy<2" in map(str, resolution.constraints)


@pytest.mark.parametrize("request_", ["jax==0.4.16", "jax==0.4.25 jaxlib==0.4.19", "jax==0.4.25 jaxlib==0.4.26"])
def test_a_jax_with_no_jaxlib_in_its_range_is_refused(jaxes, request_):
    with pytest.raises(NoBuildError) as refusal:
        resolve_on(jaxes, CPU, request_)
    assert "requires jaxlib" in refusal.value.hints[0]


def test_a_jax_on_the_cpu_says_so(jaxes):
    (warning,) = resolve_on(jaxes, machine("8.6", driver="560.94", os="windows"), "jax").warnings
    assert "jax runs on the CPU" in warning


def test_a_pure_python_lead_is_taken_as_source_and_written_by_version(jaxes, tmp_path):
    resolution = resolve_on(jaxes, CPU, "jax==0.4.13")
    assert chosen(resolution) == ["jax 0.4.13 cpu", "jaxlib 0.4.13 cpu"]
    assert not resolution.to_compile
    writer = UrlWriter(read_requirements(tmp_path / "requirements.txt", data=b""))
    assert writer.requirement_for(resolution.pins[0]) == "jax===0.4.13"


def test_any_other_lead_needs_a_wheel():
    source_only = Wheel("onnxruntime", "1.20.0", tag=LINUX)
    source_only.filename = "onnxruntime-1.20.0.tar.gz"
    with pytest.raises(NoBuildError):
        resolve_on(MemoryRepository(source_only), CPU, "onnxruntime")


@pytest.mark.parametrize(("target", "tag"), [(mac("15.1"), MAC), (machine(arch="aarch64"), ARM)])
@pytest.mark.parametrize(
    ("companion", "fitting", "later"),
    [("torchvision", "0.13.0", "0.13.1"), ("torchaudio", "0.12.0", "0.13.1"), ("torchtext", "0.13.0", "0.14.1")],
)
def test_an_arm_companion_that_pins_no_torch_goes_with_its_own(target, tag, companion, fitting, later):
    repository = MemoryRepository.with_libraries(
        torch("1.12.0", "cpu", labelled=False, tag=tag),
        torch("2.7.1", "cpu", labelled=False, tag=tag),
        *(Wheel(companion, release, ["torch"], tag) for release in (fitting, later)),
    )
    for request in (f"torch==1.12.0 {companion}", f"{companion}=={fitting}"):
        assert chosen(resolve_on(repository, target, request)) == ["torch 1.12.0 cpu", f"{companion} {fitting} cpu"]


def test_condas_companion_goes_with_the_torch_that_conda_gave_it():
    installed = [Wheel("torch", "1.12.1"), Wheel("torchvision", "0.13.0", ["torch"])]
    resolution = resolve_on(
        MemoryRepository.with_libraries(), mac("15.1"), "torchvision", installed=installed, installer="conda"
    )
    assert [pin.installed for pin in resolution.pins] == [True, True]


@pytest.mark.parametrize("entry", ['"1.4" = "core"', '"<1.4" = "core<{release}"'])
def test_a_mistake_in_requires_by_version(tmp_path, entry):
    path = tmp_path / "acme.toml"
    path.write_text(
        'format = 1\n[packages.acme]\n[[offers]]\nsource = "x"\n'
        f'[[rules]]\nsource = "x"\nrequires_by_version = {{ {entry} }}\n'
    )
    with pytest.raises(UsageError, match=r"rules\[0\]\.requires_by_version"):
        read_family(path)
