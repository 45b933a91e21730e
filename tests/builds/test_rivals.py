"""A file for pip or uv alone must hold one distribution of a package, as they cannot remove the other."""

import pytest
from support.repository import MemoryRepository, chosen, resolve_on
from support.wheels import LINUX, Wheel
from support.world import CPU, H100


@pytest.fixture
def repository():
    gpu_extras = ['nvidia-cuda-runtime-cu12; extra == "cuda"', 'nvidia-cudnn-cu12; extra == "cudnn"']
    return MemoryRepository.with_libraries(
        Wheel("nvidia-cuda-runtime-cu12", "12.9", tag=LINUX),
        *(Wheel("onnxruntime", release, tag=LINUX) for release in ("1.21.0", "1.22.0")),
        Wheel("onnxruntime-gpu", "1.22.0", gpu_extras, LINUX),
        *(Wheel(name, "2.16.1", tag=LINUX) for name in ("tensorflow", "tensorflow-cpu")),
        Wheel("cutout", "1.0", ["onnxruntime"]),
        Wheel("faces", "1.0", ["onnxruntime-gpu"]),
        Wheel("layers", "1.0", ["tensorflow"]),
    )


@pytest.mark.parametrize("line", ["onnxruntime==1.22.0", "onnxruntime-gpu==1.22.0"])
def test_a_file_takes_the_distribution_that_a_package_asks_for(repository, line):
    resolution = resolve_on(repository, H100, f"{line} cutout", for_plain_installer=True)
    assert chosen(resolution) == ["onnxruntime 1.22.0 cpu"]
    assert "cutout 1.0 asks for onnxruntime by name" in resolution.warnings[-1]
    assert "`smartinstall -r`" in resolution.warnings[-1]
    assert chosen(resolve_on(repository, H100, f"{line} cutout")) == ["onnxruntime-gpu 1.22.0 cu12"]


def test_an_install_is_not_promised_a_gpu_build_that_does_not_exist(repository):
    resolution = resolve_on(repository, H100, "onnxruntime==1.21.0 cutout", for_plain_installer=True)
    assert "smartinstall -r" not in " ".join(resolution.warnings)


@pytest.mark.parametrize(
    ("target", "request_", "name"),
    [
        (CPU, "tensorflow-cpu layers", "tensorflow"),
        (CPU, "onnxruntime faces", "onnxruntime-gpu"),
        (H100, "onnxruntime==1.22.0 onnxruntime-gpu==1.22.0", "onnxruntime-gpu"),
        (CPU, "onnxruntime==1.22.0 onnxruntime-gpu==1.22.0", "onnxruntime"),
    ],
)
def test_every_line_becomes_the_one_distribution(repository, target, request_, name):
    resolution = resolve_on(repository, target, request_, for_plain_installer=True)
    assert {pin.name for pin in (*resolution.pins, *resolution.pinned.values())} == {name}


def test_two_packages_that_ask_for_rivals_are_warned_of(repository):
    resolution = resolve_on(repository, H100, "cutout faces", for_plain_installer=True)
    assert "installs one over the other" in resolution.warnings[0]
