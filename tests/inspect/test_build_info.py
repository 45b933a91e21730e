"""Telling a build's variant and GPUs from the files in it, by the shipped inspection rules."""

import json

import pytest
from support.repository import CATALOG

from smartinstall._catalog.build import BuildInfo
from smartinstall._catalog.family import InspectionRule
from smartinstall._inspect.build_info import inspect_files, inspect_folder
from smartinstall._model.metadata import Metadata

RULES = CATALOG.families["torch"].inspection
CUDA_HEADER = "include/ATen/cuda/CUDAConfig.h"


def inspect(files, names=(), rules=RULES):
    return inspect_files(Metadata(), [(name, text.encode()) for name, text in files.items()], rules, names)


@pytest.mark.parametrize(
    ("text", "variant"),
    [
        ("__version__ = '2.7.1+cu126'\ncuda = '12.6'\n", "cu126"),
        ('__version__ = "2.7.1+rocm6.3"\ncuda = None\n', "rocm6.3"),
        ("__version__ = '2.7.1'\ncuda: Optional[str] = '12.8'\nhip: Optional[str] = None\n", "cu128"),
        ("__version__ = '2.7.1'\ncuda: Optional[str] = None\nhip: Optional[str] = '6.4.43482-0f2d'\n", "rocm6.4"),
        ("__version__ = '2.7.1a0+git1234'\ncuda = '11.8'\n", "cu118"),
        ("__version__ = '2.7.1'\r\ncuda = None\r\nhip = None\r\n", "cpu"),
        ("__version__ = '2.7.1'\n# cuda = '12.6'\n", ""),
    ],
)
def test_the_variant_in_version_py(text, variant):
    assert inspect({"version.py": text}).variant == variant


def test_the_gpus_in_torchs_cuda_header():
    flags = [
        "arch=compute_120,code=sm_120",
        "arch=compute_120,code=compute_120",
        "arch=compute_90a,code=sm_90a",
        "arch=compute_75,code=sm_75",
    ]
    header = f'#define NVCC_FLAGS_EXTRA "-gencode;{";-gencode;".join(flags)}"'
    assert inspect({CUDA_HEADER: header}).gpus == ("7.5", "9.0a", "12.0", "12.0+PTX")


@pytest.mark.parametrize(
    ("cuda", "architectures", "variant", "gpus"),
    [
        (1208, "7.5 8.0+PTX 9.0a", "cu128", ("7.5", "8.0+PTX", "9.0a")),
        (1300, "8.0;12.0", "cu130", ("8.0", "12.0")),
        (None, None, "", ()),
    ],
)
def test_xformers_cpp_lib_json(cuda, architectures, variant, gpus):
    record = {"version": {"cuda": cuda, "torch": "2.8.0"}, "env": {"TORCH_CUDA_ARCH_LIST": architectures}}
    info = inspect({"cpp_lib.json": json.dumps(record), "version.py": '__version__ = "0.0.32"'})
    assert (info.variant, info.gpus) == (variant, gpus)


def test_amds_gpus_are_in_the_names_of_rocblas_files():
    names = [
        "torch/lib/rocblas/library/TensileLibrary_lazy_gfx1100.dat",
        "torch/lib/rocblas/library/Kernels.so-000-gfx90a-xnack-.hsaco",
        "torch/lib/rocblas/library/Kernels.so-000-gfx1100.hsaco",
        "torch/share/miopen/db/gfx803.db",
    ]
    assert inspect({}, names).gpus == ("gfx90a", "gfx1100")


def test_the_first_variant_wins_and_every_gpu_counts():
    rules = [
        InspectionRule(source="a test", file=file, pattern=r"(\w+) for (\S+)", variant=r"\1", gpus=r"\2")
        for file in ("first", "second")
    ]
    info = inspect({"second": "cu118 for 7.5", "first": "cu126 for 9.0"}, rules=rules)
    assert (info.variant, info.gpus) == ("cu126", ("7.5", "9.0"))


def test_an_installed_package_is_read_from_whichever_files_it_has(tmp_path):
    metadata = Metadata(name="torch")
    assert inspect_folder(metadata, tmp_path, RULES) == BuildInfo(metadata)
    (tmp_path / "version.py").write_bytes(b"# not UTF-8: \xff\ncuda = '12.6'\n")
    assert inspect_folder(metadata, tmp_path, RULES) == BuildInfo(metadata, "cu126")
