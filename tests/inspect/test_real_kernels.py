"""The inspector on what the real nvcc compiles, with NVIDIA's cuobjdump as a second opinion. No GPU is needed."""

import io
import re
import shutil
import subprocess
import sys

import pytest
from support.wheels import Wheel

from smartinstall._inspect.binaries import inspect_installed, read_wheel

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not (shutil.which("nvcc") and shutil.which("cuobjdump")),
    reason="needs nvcc and cuobjdump on PATH",
)
KERNEL = '__global__ void twice(float *x) { *x *= 2; }\nextern "C" void run(float *x) { twice<<<1, 1>>>(x); }\n'


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def second_opinion(library):
    """The targets with machine code, and those with PTX. The linker adds a file of its own, which has no kernel."""
    machine_code = {
        found[1]
        for part in output_of("cuobjdump", "-symbols", library).split("Fatbin ")
        if part.startswith("elf") and "twice" in part and (found := re.search(r"arch = sm_(\w+)", part))
    }
    return machine_code, set(re.findall(r"sm_(\w+)\.ptx", output_of("cuobjdump", "-lptx", library)))


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("-gencode=arch=compute_75,code=sm_75 -gencode=arch=compute_86,code=sm_86", "7.5 8.6"),
        ("-gencode=arch=compute_80,code=[sm_80,compute_80] -Xfatbin=-compress-all", "8.0+PTX"),
        ("-gencode=arch=compute_90a,code=sm_90a --cudart=shared", "9.0a"),
        ("-gencode=arch=compute_89,code=[sm_89,compute_89] -rdc=true", "8.9"),  # device linking leaves the PTX out
    ],
)
def test_the_targets_read_back(tmp_path, flags, expected):
    (tmp_path / "kernel.cu").write_text(KERNEL)
    library = tmp_path / "libkernel.so"
    output_of("nvcc", "--shared", "-Xcompiler=-fPIC", *flags.split(), "-o", library, tmp_path / "kernel.cu")
    (installed,) = inspect_installed(tmp_path, [library.name])
    assert " ".join(installed.gpus) == expected
    assert any(name.startswith("libcudart.so.") for name in installed.needs) == ("--cudart=shared" in flags)

    wheel = Wheel("kernel", "1.0", files={library.name: library.read_bytes()})
    assert read_wheel(io.BytesIO(wheel.data), [library.name], 2**30) == (installed,)

    machine_code, ptx = second_opinion(library)
    digits = {target: target.replace(".", "").removesuffix("+PTX") for target in installed.gpus}
    assert set(digits.values()) == machine_code
    if "-rdc=true" not in flags:  # cuobjdump also lists the section that is never loaded
        assert {digits[target] for target in digits if target.endswith("+PTX")} == ptx
