"""Real CUDA builds of torch say whether they run on a card and a driver, and we must agree: `tox -e verdicts`.

The card and the driver are the libraries in `stand_ins`. Both torch and smartinstall find them as they would NVIDIA's.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest
from uv import find_uv_bin

pytestmark = [
    pytest.mark.verdicts,
    pytest.mark.real,
    pytest.mark.skipif(sysconfig.get_platform() != "linux-x86_64", reason="the builds are for Linux on x86-64"),
]

STAND_INS = Path(__file__).with_name("stand_ins")
RUNS, NO_KERNELS, DRIVER_TOO_OLD = "runs", "no kernels", "driver too old"
VERDICT_OF_CAUSE = {"gpu-arch-unsupported": NO_KERNELS, "driver-too-old": DRIVER_TOO_OLD}

# The releases on the default index, and the variant that each has there.
BUILDS = {"2.0.1": "cu117", "2.8.0": "cu128", "2.14.1": "cu130"}


class Machine(NamedTuple):
    card: str
    capability: str
    driver: str
    level: str  # the newest CUDA release that the driver supports

    def __str__(self):
        return f"{self.card.removeprefix('NVIDIA ').replace(' ', '-')}-{self.driver}"

    @property
    def variables(self):
        major, minor = self.capability.split(".")
        cuda_major, cuda_minor = map(int, self.level.split("."))
        return {
            "STAND_IN_CARD": self.card,
            "STAND_IN_MAJOR": major,
            "STAND_IN_MINOR": minor,
            "STAND_IN_DRIVER": self.driver,
            "STAND_IN_LEVEL": str(1000 * cuda_major + 10 * cuda_minor),
        }


NEW_DRIVER = {"driver": "580.65.06", "level": "13.0"}
MACHINES = [
    # Cards on both sides of each end of each build's list of kernels, and between its entries.
    Machine("Tesla K40m", "3.5", "470.256.02", "11.4"),
    Machine("Tesla K80", "3.7", "470.256.02", "11.4"),
    Machine("NVIDIA GeForce GTX 1080", "6.1", **NEW_DRIVER),
    Machine("Tesla V100-SXM2-16GB", "7.0", **NEW_DRIVER),
    Machine("Tesla T4", "7.5", **NEW_DRIVER),
    Machine("NVIDIA GeForce RTX 4090", "8.9", **NEW_DRIVER),
    Machine("NVIDIA H100 80GB HBM3", "9.0", **NEW_DRIVER),
    Machine("NVIDIA GeForce RTX 5090", "12.0", **NEW_DRIVER),
    # No table has this name, so only NVML can give the capability.
    Machine("NVIDIA Graphics Device", "10.3", **NEW_DRIVER),
    # Drivers on both sides of the start of each CUDA major.
    Machine("Tesla T4", "7.5", "440.118.02", "10.2"),
    Machine("Tesla T4", "7.5", "450.80.02", "11.0"),
    Machine("NVIDIA A100-SXM4-40GB", "8.0", "520.61.05", "11.8"),
    Machine("NVIDIA A100-SXM4-40GB", "8.0", "525.60.13", "12.0"),
    Machine("NVIDIA B200", "10.0", "575.57.08", "12.9"),
]

FIRST_KERNEL = "import torch; torch.ones(8, device='cuda'); torch.cuda.synchronize()"
# torch compares the card with the targets that it was compiled for, and the words differ between releases.
CARD_WARNING = re.compile(
    r"is not compatible with the current PyTorch|no longer supports this GPU|which is of compute capability"
)


class Build(NamedTuple):
    """An environment with torch, and the stand-ins that were compiled for it."""

    release: str
    folder: Path

    @property
    def python(self):
        return self.folder / "venv/bin/python"

    def run(self, machine, *command):
        # With no PATH, neither a real nvidia-smi nor a real toolkit has a say.
        variables = {
            **{name: value for name, value in os.environ.items() if not name.startswith(("PIP_", "UV_", "CUDA"))},
            **machine.variables,
            "PATH": "",
            "PIP_CONFIG_FILE": os.devnull,
            "LD_LIBRARY_PATH": str(self.folder),
            "LD_PRELOAD": str(self.folder / "runtime.so"),
        }
        return subprocess.run(command, env=variables, capture_output=True, text=True, check=False, timeout=600)

    def smartinstall(self, machine, *arguments):
        done = self.run(machine, sys.executable, "-m", "smartinstall", *arguments, "--json")
        assert done.stdout, done.stderr
        return json.loads(done.stdout)


def install_torch(build):
    variables = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
    uv = [find_uv_bin(), "--quiet", "--no-config", "--no-cache"]
    subprocess.run([*uv, "venv", "--python", sys.executable, build.folder / "venv"], env=variables, check=True)
    install = ["pip", "install", "--python", build.python, f"torch=={build.release}", "numpy<2"]
    subprocess.run([*uv, *install], env=variables, check=True)


def compile_stand_ins(build):
    (runtime,) = build.folder.glob("venv/lib/*/site-packages/nvidia/*/lib/libcudart.so.*")
    flags = ["-shared", "-fPIC", "-Wall", "-Werror", f'-DREAL_RUNTIME="{runtime}"']
    flags += ["-I", STAND_INS, "-isystem", runtime.parents[1] / "include"]
    for source, library in {
        "nvml.c": "libnvidia-ml.so.1",
        "driver.c": "libcuda.so.1",
        "runtime.c": "runtime.so",
    }.items():
        output = [f"-Wl,-soname,{library}", "-o", build.folder / library]
        subprocess.run(["gcc", *flags, STAND_INS / source, "-ldl", *output], check=True)


@pytest.fixture(scope="module", params=BUILDS)
def build(request, tmp_path_factory):
    """Each takes gigabytes, so it is removed before the next is installed."""
    build = Build(request.param, tmp_path_factory.mktemp("torch"))
    request.addfinalizer(lambda: shutil.rmtree(build.folder))
    install_torch(build)
    compile_stand_ins(build)
    return build


@cache
def torchs_verdict(build, machine):
    done = build.run(machine, build.python, "-c", FIRST_KERNEL)
    if "The NVIDIA driver on your system is too old" in done.stderr:
        return DRIVER_TOO_OLD
    lacks_image = "no kernel image is available" in done.stderr
    assert lacks_image or done.returncode == 0, done.stderr
    # The launch is decided by a stand-in, so torch's own warning has to bear it out.
    assert lacks_image == bool(CARD_WARNING.search(done.stderr)), done.stderr
    return NO_KERNELS if lacks_image else RUNS


def our_verdict(report):
    """What doctor's rules say, before it has seen torch fail.

    doctor also explains a failed test computation, and would then only repeat torch's verdict. But it computes on the
    GPU only if its rules allow the build there. That never passes on the stand-ins, as cuBLAS does not start.
    """
    (test,) = (test for test in report["tests"] if test.startswith("torch "))
    causes = [finding["cause"] for finding in report["findings"]]
    if test == "torch computed on the CPU":
        assert len(causes) == 1 and causes[0] in VERDICT_OF_CAUSE, report
        return VERDICT_OF_CAUSE[causes[0]]
    assert test.startswith("torch failed the test computation"), report
    return RUNS


@pytest.mark.parametrize("machine", MACHINES, ids=str)
def test_doctor_agrees_with_torch(build, machine):
    expected = torchs_verdict(build, machine)
    # torch stops at the driver. Where a new one would not help, we name the card, and torch must then refuse that too.
    if expected == DRIVER_TOO_OLD and torchs_verdict(build, machine._replace(**NEW_DRIVER)) == NO_KERNELS:
        expected = NO_KERNELS

    report = build.smartinstall(machine, "doctor", "--python", build.python)
    assert report["installed"] == [f"torch {build.release} ({BUILDS[build.release]})"]
    assert our_verdict(report) == expected, report
    if expected == RUNS:
        assert not any(finding["cause"] in VERDICT_OF_CAUSE for finding in report["findings"]), report


def test_the_machines_draw_every_verdict_from_torch(build):
    assert {torchs_verdict(build, machine) for machine in MACHINES} == {RUNS, NO_KERNELS, DRIVER_TOO_OLD}


def test_detect_reads_each_machine_through_nvml(build):
    for machine in MACHINES:
        found = build.smartinstall(machine, "detect")
        card = {"vendor": "nvidia", "name": machine.card.removeprefix("NVIDIA "), "arch": machine.capability}
        assert [gpu for gpu in found["gpus"] if gpu["vendor"] == "nvidia"] == [card]
        assert (found["nvidia_driver"], found["cuda_level"]) == (machine.driver, machine.level)
