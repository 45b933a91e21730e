"""Detection on simulated hardware: a folder for `/`, and stand-ins for nvidia-smi and pynvml."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.host import IS_WINDOWS, not_on_windows, write_program

import smartinstall
from smartinstall._machine import nvidia, other_vendors, pci, probes, system
from smartinstall._machine.detect import detect, host, surroundings
from smartinstall._machine.model import Interpreter
from smartinstall._machine.nvidia import DriverFault
from smartinstall._machine.profile import from_profile, to_profile
from smartinstall._system import process
from smartinstall._system.process import ProcessResult

X86 = Interpreter("x86_64", "3.12", "glibc 2.35", rosetta=False)
NVML, LIBCUDA = "libnvidia-ml.so.1", "libcuda.so.1"
NOT_LOADED = "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."
MISMATCH = "Failed to initialize NVML: Driver/library version mismatch"

SMI = """
import sys
values, banner = {values!r}, {banner!r}
query = [arg.partition("=")[2].split(",") for arg in sys.argv if arg.startswith("--query-gpu")]
if not query:
    print(banner)
elif unknown := [column for column in query[0] if column not in values]:
    print(f'Field "{{unknown[0]}}" is not a valid field to query.')
    sys.exit(2)
else:
    print(", ".join(values[column] for column in query[0]))
"""
PYNVML = """
import os, time
class NVMLError(Exception): pass
def fail(message): raise NVMLError(message)
def nvmlInit(): {init}
def nvmlSystemGetDriverVersion(): return b"570.124.06"
def nvmlSystemGetCudaDriverVersion(): return 12080
def nvmlDeviceGetCount(): return 2
def nvmlDeviceGetHandleByIndex(index): return {handle}
def nvmlDeviceGetName(handle): return ["NVIDIA B200", "Tesla T4"][handle]
def nvmlDeviceGetCudaComputeCapability(handle): return fail("Not Supported") if handle else (10, 0)
"""


def address(slot):
    """On the PCI bus. Windows allows no colon in a file's name."""
    return f"0000-0{slot}-00.0" if IS_WINDOWS else f"0000:0{slot}:00.0"


class Computer:
    def __init__(self, root):
        self.root, self.libraries, self.slots = root, set(), 0

    def write(self, name, text=""):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def program(self, name, code):
        write_program(self.root / name, code)

    def card(self, ids, driver=None, kind="030000"):
        self.slots += 1
        folder = f"sys/bus/pci/devices/{address(self.slots)}"
        for name, value in zip(("vendor", "device", "class"), (*ids.split(":"), kind), strict=True):
            self.write(f"{folder}/{name}", f"0x{value}\n")
        self.write(f"{folder}/uevent", f"DRIVER={driver}\n" if driver else "PCI_CLASS=30000\n")
        self.write(f"{folder}/drm/renderD{127 + self.slots}/dev")

    def kfd_node(self, number, **properties):
        text = "".join(f"{name} {value}\n" for name, value in properties.items())
        self.write(f"sys/class/kfd/kfd/topology/nodes/{number}/properties", text)

    def smi(self, banner="", folder="bin", **values):
        self.program(f"{folder}/nvidia-smi", SMI.format(values=values, banner=banner))

    def failing_smi(self, message):
        self.program("bin/nvidia-smi", f"print({message!r}); raise SystemExit(9)")

    def nvml(self, init="pass", handle="index"):
        self.libraries.add(NVML)
        self.write("python/pynvml.py", PYNVML.format(init=init, handle=handle))

    def detect(self, interpreter=X86):
        machine = detect(interpreter, root=self.root)
        assert from_profile(to_profile(machine), "detected") == machine
        return machine

    def gpus(self):
        return [(gpu.arch or gpu.pci_id, gpu.problem) for gpu in self.detect().gpus]


@pytest.fixture
def computer(tmp_path, monkeypatch):
    computer = Computer(tmp_path)
    for name in list(os.environ):
        if name.startswith(("CUDA", "NV", "ROCM", "KUBERNETES", "container", "LD_LIBRARY_PATH")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "python"))
    monkeypatch.setattr(system, "name", lambda: "linux")
    monkeypatch.setattr(probes, "has_library", computer.libraries.__contains__)
    return computer


def test_the_running_interpreter():
    machine = host()
    assert machine.python.rstrip("t") == ".".join(platform.python_version_tuple()[:2])
    assert from_profile(to_profile(machine), "host") == machine


def test_a_machine_without_gpus_starts_no_child_and_reads_no_table(computer):
    code = (
        "import pathlib, sys; from smartinstall._machine import detect, probes, system;"
        "probes.has_library = lambda name: False; system.name = lambda: 'linux';"
        f"detect.detect({tuple(X86)}, root=pathlib.Path(sys.argv[1]));"
        "print({'subprocess', 'tomllib', 'tomli', 'pynvml'} & set(sys.modules))"
    )
    source = Path(smartinstall.__file__).parents[1]
    assert subprocess.check_output([sys.executable, "-c", code, computer.root], cwd=source, text=True) == "set()\n"


@not_on_windows("runs a loader, and needs os.uname")
def test_musl_and_a_32_bit_python(computer, monkeypatch):
    computer.program("lib/ld-musl-i386.so.1", r"raise SystemExit('musl libc (i386)\nVersion 1.2.4')")
    monkeypatch.setattr(os, "confstr", lambda name: None)
    monkeypatch.setattr(os, "uname", lambda: os.uname_result(("Linux", "", "", "", "x86_64")))
    monkeypatch.setattr(sys, "maxsize", 2**31 - 1)
    machine = host(root=computer.root)
    assert (machine.libc, machine.arch) == ("musl 1.2", "x86")


@pytest.mark.parametrize(
    ("cpuinfo", "features"),
    [("flags\t: fpu avx2 sse4_2 avx", ("sse4_2", "avx", "avx2")), ("flags\t: fpu", ()), ("", None)],
)
def test_cpu_features(computer, cpuinfo, features):
    computer.write("proc/cpuinfo", f"processor\t: 0\n{cpuinfo}\n")
    assert computer.detect().cpu_features == features


def test_nvml_comes_first(computer):
    computer.nvml()
    computer.smi(name="Tesla K80", driver_version="470.86")
    machine = computer.detect()
    assert [str(gpu) for gpu in machine.gpus] == ["B200 (10.0)", "Tesla T4 (7.5)"]
    assert (machine.nvidia_driver, machine.cuda_level) == ("570.124.06", "12.8")


@pytest.mark.parametrize(
    ("error", "others"), [("GPU is lost", [(None, DriverFault.LOST.value)]), ("Insufficient Permissions", [])]
)
def test_one_gpu_that_nvml_cannot_open(computer, error, others):
    computer.nvml(handle=f"fail({error!r}) if index else 0")
    assert computer.gpus() == [("10.0", None), *others]


def test_nvidia_smi_answers_when_nvml_crashes(computer):
    computer.nvml(init="os._exit(1)")
    computer.smi(name="Tesla K80", driver_version="470.86")
    assert computer.gpus() == [("3.7", None)]


@pytest.mark.parametrize(
    ("driver", "capability", "banner", "level"),
    [
        (
            "470.256.02",
            {},
            "| NVIDIA-SMI 470.256.02  Driver Version: 470.256.02  CUDA Version: 11.4 |",
            "11.4",
        ),
        (
            "616.56",
            {"compute_cap": "8.6"},
            "| NVIDIA-SMI 615.65.06  KMD Version: 616.56  CUDA UMD Version: 13.4 |",
            "13.4",
        ),
        ("580.95.05", {"compute_cap": "[N/A]"}, "CUDA Version: N/A", None),
    ],
)
def test_nvidia_smi_is_believed_even_in_a_container(computer, driver, capability, banner, level):
    computer.write(".dockerenv")
    computer.smi(banner, name="NVIDIA GeForce RTX 3080", driver_version=driver, **capability)
    machine = computer.detect()
    assert [str(gpu) for gpu in machine.gpus] == ["GeForce RTX 3080 (8.6)"]
    assert (machine.nvidia_driver, machine.cuda_level) == (driver, level)


@pytest.mark.parametrize(
    ("message", "fault"),
    [
        (MISMATCH, DriverFault.MISMATCH),
        (NOT_LOADED, DriverFault.NOT_LOADED),
        ("Failed to initialize NVML: Unknown Error", DriverFault.OTHER),
        ("No devices were found", None),
        ("NVIDIA-SMI couldn't find libnvidia-ml.so library in your system.", None),
    ],
)
def test_errors_from_nvidia_smi(computer, message, fault):
    computer.write(".dockerenv")
    computer.failing_smi(message)
    assert computer.gpus() == ([(None, fault.value)] if fault else [])


@pytest.mark.parametrize("with_nvml", [False, True])
def test_a_hanging_driver(computer, monkeypatch, with_nvml):
    monkeypatch.setattr(probes, "TIME_LIMIT", 0.3)
    computer.card("10de:2330", "nvidia")
    computer.program("bin/nvidia-smi", "import time; time.sleep(60)")
    if with_nvml:
        computer.nvml(init="time.sleep(60)")
    assert computer.gpus() == [("9.0", DriverFault.HANG.value)]


def test_a_server_with_many_cards_may_be_slow_to_answer(computer, monkeypatch):
    monkeypatch.setattr(probes, "TIME_LIMIT", 0.3)
    for _ in range(8):
        computer.card("10de:20b0", "nvidia")
    computer.nvml(init="time.sleep(0.6)")
    assert computer.gpus() == [("10.0", None), ("7.5", None)]


def test_each_call_of_nvidia_smi_gets_the_time_for_every_card(computer, monkeypatch):
    limits = []

    def capture(command, timeout, env):
        limits.append(timeout)
        return process.ProcessResult(0, "NVIDIA A100, 570.124.06, 8.0\n" * 8, "")

    monkeypatch.setattr(process, "capture", capture)
    monkeypatch.setattr(shutil, "which", lambda name: name)
    for _ in range(8):
        computer.card("10de:20b0", "nvidia")
    assert (computer.gpus(), limits) == ([("8.0", None)] * 8, [26, 26])


def test_the_kernel_describes_a_card_whose_driver_is_mismatched(computer):
    computer.nvml(init="fail('RM has detected an NVML/RM version mismatch.')")
    computer.card("10de:2330", "nvidia", kind="030200")
    computer.write(f"proc/driver/nvidia/gpus/{address(1)}/information", "Model: \t\t NVIDIA H100 PCIe\nIRQ: 41")
    computer.write("proc/driver/nvidia/version", "NVRM version: Open Kernel Module for x86_64  580.178.04  Release")
    machine = computer.detect()
    assert str(machine) == "Linux x86-64, H100 PCIe (9.0), driver 580.178.04"
    assert machine.gpus[0].problem == DriverFault.MISMATCH.value


@pytest.mark.parametrize(
    ("driver", "libraries", "fault"),
    [
        (None, [], DriverFault.NOT_LOADED),
        ("nouveau", [], DriverFault.NOUVEAU),
        ("nvidia", [], DriverFault.NO_LIBRARIES),
        ("nvidia", [LIBCUDA], None),
    ],
)
def test_a_card_with_neither_tool(computer, driver, libraries, fault):
    computer.card("10de:1b06", driver)
    computer.libraries.update(libraries)
    assert computer.gpus() == [("6.1", fault and fault.value)]


def test_a_card_too_old_for_the_working_driver(computer):
    computer.smi(name="NVIDIA L4", driver_version="580.95.05")
    computer.card("10de:27b8", "nvidia")
    computer.card("10de:128b")
    assert computer.gpus() == [("8.9", None), ("3.5", DriverFault.UNLISTED.value)]


def test_a_driver_installed_on_a_machine_with_no_card(computer):
    computer.nvml(init="fail('Driver Not Loaded')")
    computer.failing_smi(NOT_LOADED)
    assert computer.gpus() == []


def test_a_container_has_only_the_gpus_it_was_given(computer):
    computer.write("run/.containerenv")
    computer.write("sys/module/nvidia/version", "580.95.05")
    for ids, driver in [("10de:2330", "nvidia"), ("1002:744c", "amdgpu"), ("8086:9a49", "i915")]:
        computer.card(ids, driver)
    computer.kfd_node(1, gfx_target_version=110000, drm_render_minor=129)
    computer.kfd_node(2, gfx_target_version=100306, drm_render_minor=140)
    computer.nvml(init="fail('Unknown Error')")
    assert (computer.gpus(), computer.detect().nvidia_driver) == ([], None)

    computer.libraries.symmetric_difference_update({NVML, LIBCUDA})
    for device in ("nvidia0", "kfd", "dri/renderD129"):
        computer.write(f"dev/{device}")
    assert computer.gpus() == [("9.0", None), ("gfx1100", None)]


@pytest.mark.parametrize(
    ("ids", "driver", "kind"),
    [
        ("10de:2684", "vfio-pci", "030000"),
        ("10de:22ba", "snd_hda_intel", "040300"),
        ("1a03:2000", "ast", "030000"),
        ("1002:515e", "radeon", "030000"),
        ("1234:1111", "bochs-drm", "030000"),
        ("8086:7d1d", "intel_vpu", "120000"),
    ],
)
def test_devices_that_are_no_gpu_of_ours(computer, ids, driver, kind):
    computer.card(ids, driver, kind)
    assert computer.gpus() == []


def test_wsl(computer):
    computer.write("proc/sys/kernel/osrelease", "5.15.167.4-microsoft-standard-WSL2")
    computer.smi(folder="usr/lib/wsl/lib", name="NVIDIA GeForce RTX 4060 Laptop GPU", driver_version="566.03")
    assert (computer.detect().wsl, computer.gpus()) == (True, [("8.9", None)])
    computer.failing_smi(NOT_LOADED)
    assert computer.gpus() == [(None, DriverFault.WSL.value)]


def test_jetson(computer):
    computer.write("etc/nv_tegra_release", "# R35 (release), REVISION: 3.1, GCID: 32827747")
    computer.write("proc/device-tree/compatible", "nvidia,p3737-0000\0nvidia,tegra234\0")
    machine = computer.detect(X86._replace(arch="aarch64"))
    assert (machine.jetson_l4t, str(machine)) == ("35.3.1", "Linux Arm64, Jetson Orin (8.7)")


@pytest.mark.parametrize(
    ("node", "arch"),
    [
        ({"gfx_target_version": 90010}, "gfx90a"),
        ({"gfx_target_version": 110501}, "gfx1151"),
        ({"simd_count": 240, "device_id": 0x66AF}, "gfx906"),
    ],
)
def test_amd_through_kfd(computer, node, arch):
    computer.write("dev/kfd")
    computer.card("1002:66af", "amdgpu")
    computer.kfd_node(0, simd_count=0, gfx_target_version=0)
    computer.kfd_node(1, **node)
    assert computer.gpus() == [(arch, None)]


def test_amd_without_access(computer, monkeypatch):
    computer.write("dev/kfd")
    computer.kfd_node(1, gfx_target_version=110000)
    monkeypatch.setattr(other_vendors.os, "access", lambda path, mode: False)
    ((arch, problem),) = computer.gpus()
    assert arch == "gfx1100" and "render" in problem


def test_amd_without_a_driver(computer):
    computer.card("1002:74a1", kind="120000")
    ((arch, problem),) = computer.gpus()
    assert arch == "gfx942" and "install the driver" in problem


def test_intel_needs_its_compute_driver_only_where_it_is_supported(computer):
    computer.card("8086:9a49", "i915")
    computer.card("8086:56a0", "i915")
    iris, arc = computer.detect().gpus
    assert iris.problem is None and "libze1" in arc.problem
    computer.libraries.add("libze_loader.so.1")
    assert computer.gpus() == [("9a49", None), ("56a0", None)]


def test_a_failing_probe_does_not_end_detection(computer, monkeypatch):
    monkeypatch.setattr(nvidia, "_query_nvml", lambda *_: int("garbage"))
    computer.card("8086:9a49", "i915")
    assert computer.gpus() == [("9a49", None)]


def test_windows(computer, monkeypatch):
    devices = [
        {"HardwareID": [r"PCI\VEN_10DE&DEV_2684&CC_030000"], "Service": "BasicDisplay"},
        {
            "HardwareID": [r"PCI\VEN_1002&DEV_744C&CC_0300"],
            "Service": "amdwddmg",
            "DeviceDesc": "@a,%b%;RX 7900",
        },
        {"HardwareID": [r"PCI\VEN_8086&DEV_7A60&CC_0C0330"], "Service": "USBXHCI"},
        {},
    ]
    monkeypatch.setattr(system, "name", lambda: "windows")
    monkeypatch.setattr(pci, "_windows_devices", lambda: devices)
    monkeypatch.setattr(system, "_has_processor_feature", lambda code: code < 40)
    machine = computer.detect()
    assert str(machine) == "Windows x86-64, NVIDIA GPU (8.9), RX 7900 (gfx1100)"
    assert [gpu.problem for gpu in machine.gpus] == [DriverFault.NOT_LOADED.value, None]
    assert machine.cpu_features == ("sse4_2", "avx")


@pytest.mark.parametrize(
    ("sysctl", "shown", "features"),
    [
        ("hw.optional.arm64: 1\nmachdep.cpu.brand_string: Apple M2", " under Rosetta, Apple M2", None),
        (
            "machdep.cpu.features: SSE4.2 AVX1.0\nmachdep.cpu.leaf7_features: AVX2",
            "",
            ("sse4_2", "avx", "avx2"),
        ),
    ],
)
def test_an_x86_python_on_a_mac(computer, monkeypatch, sysctl, shown, features):
    answer = ProcessResult(1, f"kern.osproductversion: 14.6.1\n{sysctl}\n", "sysctl: unknown oid")
    monkeypatch.setattr(system, "name", lambda: "macos")
    monkeypatch.setattr(system, "_arch", lambda: "x86_64")
    monkeypatch.setattr(probes, "run_probe", lambda *command, env: answer)
    monkeypatch.setattr(system, "_sysctl", system._sysctl.__wrapped__)
    machine = computer.detect(None)
    assert (str(machine), machine.cpu_features) == (f"macOS 14.6.1 x86-64{shown}", features)


def test_the_toolkit_that_is_nearest_to_the_user_wins(computer, monkeypatch):
    assert computer.detect().cuda_toolkit is None
    places = [
        ("usr/lib/x86_64-linux-gnu/libcudart.so.11.8.89", "", None, "11.8"),
        ("usr/local/cuda/version.txt", "CUDA Version 10.2.89", None, "10.2"),
        ("modules/libcudart.so.11.7.99", "", "LD_LIBRARY_PATH", "11.7"),
        ("home/version.json", '{"cuda": {"name": "CUDA SDK", "version": "12.4.1"}}', "CUDA_HOME", "12.4"),
    ]
    computer.write("modules/libcudart.so.11.0")
    for name, text, variable, release in places:
        path = computer.write(name, text)
        if variable:
            monkeypatch.setenv(variable, str(path.parent))
        assert computer.detect().cuda_toolkit == release


@pytest.mark.parametrize(
    ("name", "text", "inside"),
    [
        (".dockerenv", "", True),
        ("proc/1/cgroup", "0::/kubepods/burstable/pod1", True),
        ("proc/self/mountinfo", "5 4 0:9 / / rw - overlay overlay rw,lowerdir=/var/lib/buildkit/1", True),
        ("proc/self/mountinfo", "5 4 0:9 / /var/lib/docker/overlay2/1/merged rw - overlay overlay rw", False),
    ],
)
def test_containers(computer, name, text, inside):
    computer.write(name, text)
    assert surroundings(root=computer.root).container == inside


@pytest.mark.parametrize(
    ("mark", "first_program", "is_in_use"),
    [(".dockerenv", "jupyter-lab", True), (".dockerenv", "sh", False), ("run/.containerenv", "jupyter-lab", False)],
)
def test_a_container_in_use_is_told_from_a_build(computer, monkeypatch, mark, first_program, is_in_use):
    monkeypatch.setattr(os, "isatty", lambda _: False)
    computer.write(mark)
    computer.write("proc/1/comm", f"{first_program}\n")
    assert surroundings(root=computer.root).is_in_use == is_in_use


@pytest.mark.parametrize(
    ("variables", "variant"),
    [
        ({"CUDA_VERSION": "12.6.3"}, None),
        ({"CUDA_VERSION": "12.6.3", "container": "podman"}, "cu126"),
        ({"NVIDIA_REQUIRE_CUDA": "cuda>=11.8 brand=tesla,driver>=470"}, "cu118"),
        ({"CUDA_VERSION": "latest", "container": "podman"}, None),
        ({"ROCM_VERSION": "7.14", "container": "podman"}, "rocm7.14"),
    ],
)
def test_base_images(computer, monkeypatch, variables, variant):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert str(surroundings(root=computer.root).image_variant) == str(variant)


def test_installed_rocm_names_an_image_only_in_a_container(computer):
    computer.write("opt/rocm/.info/version", "6.4.1-83")
    assert surroundings(root=computer.root).image_variant is None
    computer.write(".dockerenv")
    assert str(surroundings(root=computer.root).image_variant) == "rocm6.4"


def test_a_batch_scheduler(computer):
    assert surroundings(root=computer.root).scheduler is None
    computer.program("bin/bsub", "")
    assert surroundings(root=computer.root).scheduler == "bsub"


def test_tpus_are_found_although_vfio_holds_them(computer):
    computer.card("1ae0:0063", "vfio-pci", kind="ff0000")
    computer.card("1ae0:0042", "gve", kind="020000")  # Google's network card
    assert [(gpu.vendor, gpu.name) for gpu in computer.detect().gpus] == [("google", "TPU v5e")]
