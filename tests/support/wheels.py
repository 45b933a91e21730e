"""Small real wheels. Their torch is a stand-in that records its build and fails as a real one would."""

import base64
import hashlib
import io
import re
import zipfile
from dataclasses import dataclass, field
from functools import cached_property

LINUX = "py3-none-manylinux_2_28_x86_64"
WINDOWS = "py3-none-win_amd64"
MAC = "py3-none-macosx_11_0_arm64"


@dataclass(eq=False)
class Wheel:
    name: str
    version: str
    requires: list = field(default_factory=list)
    tag: str = "py3-none-any"
    files: dict = field(default_factory=dict)
    requires_python: str = ""
    yanked: bool = False

    @property
    def stem(self):
        return f"{self.name.replace('-', '_')}-{self.version}"

    @cached_property
    def filename(self):
        return f"{self.stem}-{self.tag}.whl"

    @cached_property
    def metadata(self):
        extras = sorted({extra for line in self.requires for extra in re.findall(r'extra == "(.*?)"', line)})
        lines = ["Metadata-Version: 2.1", f"Name: {self.name}", f"Version: {self.version}"]
        if self.requires_python:
            lines.append(f"Requires-Python: {self.requires_python}")
        lines += [f"Provides-Extra: {extra}" for extra in extras]
        lines += [f"Requires-Dist: {line}" for line in self.requires]
        return "".join(f"{line}\n" for line in lines).encode()

    @cached_property
    def data(self):
        info = f"{self.stem}.dist-info"
        members = {name: text.encode() if isinstance(text, str) else text for name, text in self.files.items()}
        members[f"{info}/METADATA"] = self.metadata
        members[f"{info}/WHEEL"] = f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {self.tag}\n".encode()
        rows = [f"{name},sha256={_digest(content)},{len(content)}\n" for name, content in members.items()]
        members[f"{info}/RECORD"] = "".join([*rows, f"{info}/RECORD,,\n"]).encode()
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, content in members.items():
                archive.writestr(zipfile.ZipInfo(name), content)
        return buffer.getvalue()

    @cached_property
    def sha256(self):
        return hashlib.sha256(self.data).hexdigest()

    @property
    def sha512(self):
        return hashlib.sha512(self.data).hexdigest()


def _digest(content):
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()


# FAKE_TORCH=crash, hang or any message makes the import fail, and FAKE_CUDNN a convolution on a GPU. FAKE_GPUS is the
# simulated hardware, as a JSON list of [vendor, name, architecture]. The kernels are the build's own.
_TORCH = """
import ctypes, glob, json, os, signal, time, types
from . import version
from .version import __version__
from ._kernels import KERNELS

_fault = os.environ.get("FAKE_TORCH")
if _fault == "crash":
    if os.name == "nt":  # where os.kill only sets an exit code, and a real fault may open a window
        os._exit(0xC0000005 - 2**32)
    os.kill(os.getpid(), signal.SIGSEGV)
if _fault == "hang":
    time.sleep(600)
if _fault:
    raise RuntimeError(_fault)
for _library in glob.glob(os.path.join(os.path.dirname(__file__), "lib", "libc10.so")):
    ctypes.CDLL(_library)
_vendor = "nvidia" if version.cuda else "amd" if version.hip else None
_gpus = [(name, arch) for vendor, name, arch in json.loads(os.environ.get("FAKE_GPUS", "[]")) if vendor == _vendor]
_mask = os.environ.get("CUDA_VISIBLE_DEVICES" if version.cuda else "ROCR_VISIBLE_DEVICES")
if _mask is not None:  # the last digit of a simulated UUID is the card's number
    _gpus = [_gpus[int(entry[-1])] for entry in _mask.split(",") if entry not in ("", "-1")]
_opened_gpus = False

def _init():
    global _opened_gpus
    if not _vendor:
        raise AssertionError("Torch not compiled with CUDA enabled")
    if not _gpus:
        raise RuntimeError("No CUDA GPUs are available")
    _opened_gpus = True

def _properties(device):
    _init()
    index = int(str(device).replace("cuda", "").strip(":") or 0)
    if index >= len(_gpus):
        raise RuntimeError("CUDA error: invalid device ordinal")
    name, arch = _gpus[index]
    major, minor = map(int, arch.split(".")) if version.cuda else (0, 0)
    return types.SimpleNamespace(name=name, major=major, minor=minor, gcnArchName=arch)

cuda = types.SimpleNamespace(
    init=_init,
    device_count=_gpus.__len__,
    get_device_properties=_properties,
    get_device_name=lambda device: _properties(device).name,
)

def _launch_kernel(device):
    if device == "cpu":
        # Real torch would allow this. The stand-in does not, so that no test takes the CPU's work for a GPU's.
        assert not _opened_gpus, "the GPUs were opened, but the computation is on the CPU"
        return
    if device.partition(":")[0] != "cuda":
        raise RuntimeError(f"PyTorch is not linked with support for {device} devices")
    gpu = _properties(device)
    if version.hip:
        override = os.environ.get("HSA_OVERRIDE_GFX_VERSION")
        if ("gfx%d%x%x" % tuple(map(int, override.split("."))) if override else gpu.gcnArchName) not in KERNELS:
            raise RuntimeError("HIP error: invalid device function")
    elif not any(f"{gpu.major}.{minor}" in KERNELS for minor in range(gpu.minor + 1)):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

class Tensor:
    def __init__(self, rows, device): self.rows, self.device = rows, device
    def __matmul__(self, other):
        _launch_kernel(self.device)
        rows = [[sum(a * b for a, b in zip(row, column)) for column in zip(*other.rows)] for row in self.rows]
        return Tensor(rows, self.device)
    def sum(self):
        _launch_kernel(self.device)
        return Tensor(sum(map(sum, self.rows)), self.device)
    def item(self): return self.rows

def _conv2d(image, kernel):
    _launch_kernel(image.device)
    if version.cuda and image.device != "cpu" and os.environ.get("FAKE_CUDNN"):
        raise RuntimeError(os.environ["FAKE_CUDNN"])
    (batch, channels, height, width), (filters, _, rows, columns) = image.shape, kernel.shape
    outputs = batch * filters * (height - rows + 1) * (width - columns + 1)
    return Tensor([[channels * rows * columns] * outputs], image.device)

nn = types.SimpleNamespace(functional=types.SimpleNamespace(conv2d=_conv2d))

def ones(*shape, device="cpu"):
    made = Tensor([[1] * shape[-1]] * shape[-2], device)
    made.shape = shape
    return made
def tensor(rows, device="cpu"): return Tensor(rows, device)
"""
_TORCHVISION = """
import types, torch
from .version import __version__

if torch.__version__.partition("+")[2] != __version__.partition("+")[2]:
    raise RuntimeError("operator torchvision::nms does not exist")

def _nms(boxes, scores, overlap):
    torch._launch_kernel(boxes.device)
    torch._launch_kernel(scores.device)
    return [0]

ops = types.SimpleNamespace(nms=_nms)
"""
_ROCM_GPUS = "gfx90a gfx942 gfx1030 gfx1100 gfx1101 gfx1102 gfx1200 gfx1201"


def torch(release, variant, gpus="", *, labelled=True, tag=LINUX, requires=(), with_runtime=False):
    """A build with kernels for `gpus`, which its CUDA header lists, as a real wheel's does.

    A CUDA build for Linux always needs runtime libraries.
    """
    cuda = f"{variant[2:-1]}.{variant[-1]}" if variant.startswith("cu") else None
    hip = variant[4:] if variant.startswith("rocm") else None
    kernels = (gpus or _ROCM_GPUS).split() if hip else gpus.split()
    if (release, variant, tag) == ("2.7.1", "cu128", WINDOWS):  # the real one has more kernels there than on Linux
        kernels += ["5.0", "6.0", "7.0"]
    files = {
        "torch/__init__.py": _TORCH,
        "torch/_kernels.py": f"KERNELS = {kernels!r}\n",
        "torch/version.py": f"__version__ = '{release}+{variant}'\ncuda = {cuda!r}\nhip = {hip!r}\n",
    }
    if cuda:
        numbers = [gpu.replace(".", "") for gpu in gpus.split()]
        flags = ";".join(f"-gencode;arch=compute_{number},code=sm_{number}" for number in numbers)
        files["torch/include/ATen/cuda/CUDAConfig.h"] = f'#define NVCC_FLAGS_EXTRA "{flags}"\n'
    runtime = [f"nvidia-cudnn-cu{variant[2:4]}", "triton"] if cuda and (with_runtime or "linux" in tag) else []
    return Wheel("torch", f"{release}+{variant}" if labelled else release, [*runtime, *requires], tag, files)


def torchvision(release, variant, needs_torch, *, labelled=True, tag=LINUX):
    files = {
        "torchvision/__init__.py": _TORCHVISION,
        "torchvision/version.py": f"__version__ = '{release}+{variant}'\n",
    }
    return Wheel(
        "torchvision",
        f"{release}+{variant}" if labelled else release,
        [f"torch{needs_torch}", "numpy"],
        tag,
        files,
    )


def cudnn(major):
    """Every major writes the same file, as the real ones do."""
    return Wheel(f"nvidia-cudnn-cu{major}", "9.1", files={"nvidia/cudnn/lib/libcudnn.so.9": f"for CUDA {major}"})
