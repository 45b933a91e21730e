"""On a real NVIDIA GPU, with the real default index: `tox -e gpu`. Nothing is simulated or declared."""

import shutil
import subprocess
import sys

import pytest
from support.wheels import Wheel

pytestmark = [pytest.mark.gpu, pytest.mark.real]

NO_KERNEL_IMAGE = 209  # cudaErrorNoKernelImageForDevice
KERNEL = r"""
#ifdef _WIN32
#define EXPORT extern "C" __declspec(dllexport)
#else
#define EXPORT extern "C"
#endif

__global__ void answer(int *out) { *out = 42; }

// 0 if the kernel ran, else CUDA's error, or -1 for a wrong result.
EXPORT int launch() {
    int *on_gpu, result = 0;
    if (cudaError_t error = cudaMalloc(&on_gpu, sizeof result)) return error;
    answer<<<1, 1>>>(on_gpu);
    if (cudaError_t error = cudaGetLastError()) return error;
    if (cudaError_t error = cudaMemcpy(&result, on_gpu, sizeof result, cudaMemcpyDeviceToHost)) return error;
    return result == 42 ? 0 : -1;
}
"""
LIBRARY = "kernel.dll" if sys.platform == "win32" else "libkernel.so"
MODULE = f"import ctypes, os\nlaunch = ctypes.CDLL(os.path.join(__path__[0], {LIBRARY!r})).launch\n"


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=300).stdout


@pytest.fixture(scope="module", autouse=True)
def cards():
    """The name, driver and compute capability of each, as nvidia-smi gives them."""
    try:
        rows = output_of("nvidia-smi", "--query-gpu=name,driver_version,compute_cap", "--format=csv,noheader")
    except (OSError, subprocess.CalledProcessError):
        rows = ""
    if not rows.strip():
        pytest.skip("nvidia-smi shows no GPU")
    return [[field.strip() for field in row.split(",")] for row in rows.strip().splitlines()]


@pytest.fixture
def install_kernel(venv, cards, tmp_path):
    """Compile a package with machine code alone, either for the GPUs here or for another generation."""
    if not shutil.which("nvcc"):
        pytest.skip("nvcc is not on PATH")

    def install(*, for_these_gpus):
        targets = {capability.replace(".", "") for _, _, capability in cards}
        if not for_these_gpus:
            known = [code.removeprefix("sm_") for code in output_of("nvcc", "--list-gpu-code").split()]
            majors = {target[:-1] for target in targets}
            targets = {next(code for code in known if code.isdecimal() and code[:-1] not in majors)}
        (tmp_path / "kernel.cu").write_text(KERNEL)
        flags = [f"-gencode=arch=compute_{target},code=sm_{target}" for target in targets]
        if sys.platform != "win32":
            flags.append("-Xcompiler=-fPIC")
        output_of("nvcc", "--shared", *flags, "-o", tmp_path / LIBRARY, tmp_path / "kernel.cu")
        files = {"kernel/__init__.py": MODULE, f"kernel/{LIBRARY}": (tmp_path / LIBRARY).read_bytes()}
        wheel = Wheel("kernel", "1.0", files=files)
        (tmp_path / wheel.filename).write_bytes(wheel.data)
        venv.pip("install", "--no-index", tmp_path / wheel.filename)

    return install


def test_detection_agrees_with_nvidia_smi(cli, cards):
    machine = cli("detect", "--json").json
    found = [gpu for gpu in machine["gpus"] if gpu["vendor"] == "nvidia"]
    expected = [(name.removeprefix("NVIDIA "), driver, capability) for name, driver, capability in cards]
    assert sorted((gpu["name"], machine["nvidia_driver"], gpu["arch"]) for gpu in found) == sorted(expected)
    assert not any(gpu.get("problem") for gpu in found)


@pytest.mark.parametrize("request_", ["torch torchvision", "jax", "tensorflow", "onnxruntime", "xgboost", "cupy"])
def test_a_framework_computes_on_the_gpu_and_doctor_agrees(cli, venv, request_):
    if sys.platform == "win32" and request_ in ("jax", "tensorflow"):
        pytest.skip("it has no CUDA build for Windows")
    run = cli("--python", venv.path, "--installer", "uv", "--require-gpu", *request_.split())
    assert run.code == 0 and "computed on the" in run.out and "on the CPU" not in run.out, run.out + run.err
    assert cli("doctor", "--python", venv.path, "--json").json["findings"] == []


def test_bitsandbytes_quantizes_where_doctor_finds_nothing(cli, venv):
    run = cli("--python", venv.path, "--installer", "uv", "--require-gpu", "torch", "bitsandbytes")
    assert run.code == 0 and "bitsandbytes" in run.out, run.err
    assert cli("doctor", "--python", venv.path, "--json").json["findings"] == []
    code = "import torch, bitsandbytes.functional as F; ones = torch.ones(64, device='cuda')"
    assert venv.run(f"{code}; print(round(F.dequantize_4bit(*F.quantize_4bit(ones)).sum().item()))") == "64"


def test_a_kernel_for_this_gpu_passes_doctor_and_launches(cli, venv, install_kernel):
    install_kernel(for_these_gpus=True)
    report = cli("doctor", "--python", venv.path, "--json").json
    assert report["findings"] == [] and any("kernel" in test and "loaded" in test for test in report["tests"])
    assert venv.run("import kernel; print(kernel.launch())") == "0"


def test_a_kernel_for_another_gpu_is_named_by_doctor_and_does_not_launch(cli, venv, install_kernel):
    install_kernel(for_these_gpus=False)
    run = cli("doctor", "--python", venv.path, "--json")
    assert run.code == 4 and {finding["cause"] for finding in run.json["findings"]} == {"gpu-arch-unsupported"}
    assert run.json["findings"][0]["message"].startswith("kernel 1.0 has no kernels for the ")
    assert venv.run("import kernel; print(kernel.launch())") == str(NO_KERNEL_IMAGE)
