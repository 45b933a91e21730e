"""A small CUDA extension, built against the real torch by an nvcc that is fetched: `tox -e real`."""

import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

pytestmark = [pytest.mark.real, pytest.mark.skipif(sys.platform != "linux", reason="PyPI's CUDA torch is for Linux")]

SETUP = """
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

extension = CUDAExtension("twice._C", ["twice.cu"], libraries=["cublas"])
setup(name="twice", version="1.0", packages=["twice"], ext_modules=[extension], cmdclass={"build_ext": BuildExtension})
"""
# CUDAContext.h includes the headers of cuBLAS, cuSPARSE and cuSOLVER, and CUB is part of CCCL.
KERNEL = """
#include <Python.h>
#include <ATen/cuda/CUDAContext.h>
#include <cub/cub.cuh>

__global__ void twice_kernel(float* numbers) { numbers[threadIdx.x] *= 2; }
void twice(float* numbers) { twice_kernel<<<1, 32, 0, at::cuda::getCurrentCUDAStream()>>>(numbers); }

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_C"};
PyMODINIT_FUNC PyInit__C() {
    int major = 0;
    cublasGetProperty(MAJOR_VERSION, &major);
    PyObject* module = PyModule_Create(&definition);
    PyModule_AddIntConstant(module, "cublas", major);
    return module;
}
"""
FILES = {
    "setup.py": SETUP,
    "twice.cu": KERNEL,
    "twice/__init__.py": "import torch\nfrom ._C import cublas\n",
    "PKG-INFO": "Metadata-Version: 2.2\nName: twice\nVersion: 1.0\n",
}


@pytest.mark.parametrize(("torch", "driver", "major"), [("2.14.1", "580", "13"), ("2.7.1", "560", "12")])
def test_an_extension_is_built_for_a_named_gpu_with_no_toolkit(cli, venv, tmp_path, monkeypatch, torch, driver, major):
    if major == "12" and not any(map(shutil.which, ("micromamba", "mamba", "conda"))):
        pytest.skip("no conda program is on PATH")
    for name, text in FILES.items():
        (tmp_path / "source" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "source" / name).write_text(text)
    with tarfile.open(tmp_path / "twice-1.0.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "source", "twice-1.0")
    with monkeypatch.context() as hidden:
        hidden.setenv("CUDA_HOME", str(tmp_path))  # so that no toolkit of this computer is looked for
        machine = ["--machine", "h100", "--driver", driver]
        run = cli("--python", venv.path, *machine, f"torch=={torch}", tmp_path / "twice-1.0.tar.gz")
    assert run.code == 0 and f"Fetching nvcc {major}." in run.out, run.err
    assert list(Path(os.environ["SMARTINSTALL_CACHE_DIR"]).glob("toolkits-v1/cuda-*/bin/nvcc"))
    assert venv.run("import twice; print(twice.cublas)") == major
    (library,) = venv.site.glob("twice/_C*.so")
    assert b"twice_kernel" in library.read_bytes()
    if shutil.which("cuobjdump"):
        listing = subprocess.check_output(["cuobjdump", "--list-text", library], text=True)
        assert any("twice_kernel" in line and "sm_90" in line for line in listing.splitlines())
