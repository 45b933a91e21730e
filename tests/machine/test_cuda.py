import pytest

from smartinstall._machine import cuda
from smartinstall._machine.model import Gpu, Machine, architecture_of, cuda_level


@pytest.mark.parametrize(
    ("architecture", "capability", "release", "runs"),
    [
        ("8.0", "8.9", (12, 6), True),
        ("8.6", "8.0", (12, 6), False),
        ("8.6", "9.0", (12, 6), False),
        ("8.6+PTX", "9.0", (12, 6), True),
        ("9.0+PTX", "12.0", (12, 6), False),  # cuBLAS has no kernels for it
        ("10.0a", "10.0", (13, 0), True),
        ("10.0a", "10.3", (13, 0), False),
        ("10.0f", "10.3", (13, 0), True),
        ("7.5+", "12.0", (12, 8), True),
        ("7.5+", "7.0", (12, 8), False),
        ("7.5+", "8.7", (12, 8), False),
        ("6.0", "6.1", (13, 0), False),
        ("8.0", "8.7", (12, 6), False),
        ("8.0", "8.7", (13, 2), True),
        ("8.7", "8.9", (12, 6), False),
    ],
)
def test_which_code_runs_on_a_gpu(architecture, capability, release, runs):
    assert cuda.covers([architecture], capability, release, compiles_ptx=True) == runs


def test_ptx_counts_only_where_it_is_compiled():
    assert cuda.covers(["8.6+PTX"], "8.9", (12, 6), compiles_ptx=False)
    assert not cuda.covers(["8.6+PTX"], "9.0", (12, 6), compiles_ptx=False)


def test_every_minor_runs_on_its_majors_first_driver():
    assert cuda.driver_floor((12, 8), "linux") == cuda.driver_floor((12, 0), "linux")
    assert cuda.driver_floor((99, 0), "linux") is None


@pytest.mark.parametrize(
    ("fields", "level"),
    [
        ({"nvidia_driver": "550.54.15"}, (12, 4)),
        ({"nvidia_driver": "550.54.15", "cuda_level": "12.8"}, (12, 8)),
        ({"jetson_l4t": "36.4.3"}, (12, 6)),
        ({}, None),
    ],
)
def test_cuda_level(fields, level):
    assert cuda_level(Machine(os="linux", arch="x86_64", python="3.12", **fields)) == level


@pytest.mark.parametrize(
    ("fields", "architecture", "integrated"),
    [
        ({"vendor": "nvidia", "arch": "8.6"}, "8.6", False),
        ({"vendor": "amd", "arch": "gfx1103"}, "gfx1103", True),
        ({"vendor": "intel", "pci_id": "56a0"}, "dg2", False),
        ({"vendor": "intel", "pci_id": "9a49"}, None, True),
        ({"vendor": "apple"}, "apple", False),
    ],
)
def test_a_gpus_architecture(fields, architecture, integrated):
    gpu = Gpu(name="GPU", **fields)
    assert (architecture_of(gpu), gpu.target, gpu.integrated) == (architecture, architecture, integrated)
