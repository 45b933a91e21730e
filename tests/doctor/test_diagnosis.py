"""`doctor` and `--fix` on real environments, with real uv and pip. The hardware and torch are stand-ins."""

import io
import json
import sys
import zipfile
from dataclasses import replace

import pytest
from support import world
from support.wheels import Wheel, cudnn, torch, torchvision

from smartinstall._machine import target as _target

CUDNN = "nvidia/cudnn/lib/libcudnn.so.9"
TRITON = Wheel("triton", "3.1.0")


def cuda_torch(release="2.14.0", variant="cu130", gpus=world.NEW):
    return torch(release, variant, gpus), cudnn(variant[2:4]), TRITON


@pytest.fixture
def put(venv):
    """Unpack wheels over whatever is there, as careless installs leave them."""
    site = venv.site

    def unpack(*wheels):
        for wheel in wheels:
            zipfile.ZipFile(io.BytesIO(wheel.data)).extractall(site)
        return site

    return unpack


@pytest.fixture
def doctor(cli, venv, hardware):
    return lambda *options: cli("doctor", "--python", venv.path, *options)


@pytest.fixture
def fix(doctor, index):
    return lambda *options: doctor("--fix", "--installer", "uv", *index.options, *options)


def causes(run):
    assert run.code == (4 if run.json["findings"] else 0)
    return [(finding["cause"], finding["reinstall_helps"]) for finding in run.json["findings"]]


def test_a_healthy_environment_is_proved_in_a_child_and_reported_with_no_path(doctor, put, hardware, venv):
    hardware(world.H100)
    put(*cuda_torch())
    run = doctor()
    assert run.code == 0 and "torch computed on the Card" in run.out and "No problem found" in run.out
    assert str(venv.path) not in run.out and "torch" not in sys.modules


def test_an_empty_environment_is_healthy(doctor):
    assert doctor("--json").json["notes"] == ["No framework is installed here."]


BROKEN_DRIVER = world.machine({"vendor": "nvidia", "name": "Card", "arch": "9.0", "problem": "reboot"})


@pytest.mark.parametrize(
    ("machine", "wheels", "expected"),
    [
        (world.H100, [torch("2.14.0", "cpu")], [("cpu-build-on-gpu-machine", True)]),
        (world.PASCAL, cuda_torch(), [("gpu-arch-unsupported", True)]),
        (world.machine("6.1", "9.0", driver="580.95.05"), cuda_torch(), [("gpu-arch-unsupported", True)]),
        (world.machine("gfx1100"), cuda_torch(), [("gpu-arch-unsupported", True)]),
        (world.machine("3.5", driver="470.82"), cuda_torch(), [("gpu-arch-unsupported", False)]),
        (world.machine("3.5", driver="470.82"), [torch("2.14.0", "cpu")], []),
        (world.machine("gfx1103"), [torch("2.14.0", "cpu")], []),
        (world.A100, cuda_torch(), [("driver-too-old", True)]),
        (BROKEN_DRIVER, cuda_torch(), [("driver-broken", False)]),
        (world.H100, [torch("2.14.0", "cu130", world.NEW), TRITON], [("missing-cuda-library", True)]),
        (world.H100, [*cuda_torch(), cudnn(12)], [("clobbered-distributions", True)]),
        (world.CPU, [torch("2.0.1", "cpu"), Wheel("numpy", "2.2.6")], [("numpy-abi", True)]),
        (
            world.CPU,
            [torch("2.14.0", "cpu"), torchvision("0.22.1", "cpu", "==2.7.1")],
            [("family-mismatch", True)],
        ),
        (world.CPU, [torchvision("0.22.1", "cpu", "==2.7.1")], [("family-mismatch", True)]),
    ],
)
def test_builds_are_held_against_the_machine(doctor, put, hardware, machine, wheels, expected):
    hardware(machine)
    put(*wheels)
    assert causes(doctor("--json")) == expected


@pytest.mark.parametrize(
    ("changes", "wheel", "expected"),
    [
        ({"rosetta": True}, torch("2.14.0", "cpu"), ("wrong-cpu-arch", True)),
        ({"libc": "glibc 2.17"}, torch("2.14.0", "cpu"), ("os-too-old", True)),
        ({"cpu_features": ()}, Wheel("tensorflow-cpu", "2.20.0"), ("missing-cpu-feature", False)),
    ],
)
def test_the_system_can_be_at_fault(doctor, put, monkeypatch, changes, wheel, expected):
    detect = _target.detect
    monkeypatch.setattr(_target, "detect", lambda interpreter: replace(detect(interpreter), **changes))
    put(wheel)
    assert causes(doctor("--json")) == [expected]


def test_a_build_that_cannot_load_without_a_gpu(doctor, put):
    put(Wheel("mxnet-cu117", "1.9.1"))
    too_new = [("no-wheel-for-platform", False)] * (sys.version_info >= (3, 12))  # for MXNet, whatever the build
    assert causes(doctor("--json")) == [*too_new, ("gpu-code-on-machine-without-gpu", True)]


def test_an_unknown_failure_is_called_unknown_and_names_the_module(doctor, put):
    put(Wheel("paddlepaddle", "3.0.0", files={"paddle/__init__.py": "raise KeyError(1)"}))
    run = doctor()
    assert "Whether reinstalling helps is unknown" in run.out and '-c "import paddle"' in run.out


def test_idle_cuda_is_a_note_with_its_size(doctor, put, hardware):
    hardware({**world.CPU, "cuda_toolkit": "12.4"})
    record = next(put(*cuda_torch()).glob("nvidia_cudnn*/RECORD"))
    record.write_text(f"{CUDNN},,2700000000\n")
    run = doctor()
    assert run.code == 0 and "2.7 GB" in run.out and "CUDA 12.4 toolkit" in run.out


def test_a_hidden_gpu(doctor, put, hardware, monkeypatch):
    hardware(world.H100)
    put(*cuda_torch())
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    run = doctor()
    assert run.code == 4 and "CUDA_VISIBLE_DEVICES hides" in run.out


def test_a_shadowed_library_is_a_note_until_something_fails(doctor, put, hardware, monkeypatch, tmp_path):
    hardware(world.H100)
    put(*cuda_torch())
    (tmp_path / "libcudnn.so.9").touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    run = doctor()
    assert run.code == 0 and "Note: LD_LIBRARY_PATH puts another libcudnn.so.9" in run.out
    monkeypatch.setenv("FAKE_TORCH", "cuDNN version incompatibility")
    assert "LD_LIBRARY_PATH puts" in doctor("--json").json["findings"][0]["message"]


@pytest.mark.parametrize(
    ("fault", "says"),
    [
        ("crash", "crashed"),
        ("hang", "within 1 s"),
        ("no /home/ada/x.cfg", "no x.cfg"),
        ("Numpy is not available", "numpy-abi"),
    ],
)
def test_a_failed_computation_becomes_a_finding(doctor, put, monkeypatch, fault, says):
    put(torch("2.14.0", "cpu"))
    monkeypatch.setenv("FAKE_TORCH", fault)
    run = doctor("--verify-timeout", "1" if fault == "hang" else "60")
    assert run.code == 4 and says in run.out and "/home/ada" not in run.out


def test_a_failed_proof_after_an_install_prints_the_diagnosis(install, hardware, monkeypatch):
    hardware(world.H100)
    monkeypatch.setenv("FAKE_TORCH", "Error 802: system not yet initialized")
    run = install("--installer", "uv", "torch")
    assert run.code == 4 and "Problem (driver-broken)" in run.err and "fabricmanager" in run.err


def test_the_environment_sharpens_what_a_log_says(doctor, put, hardware, tmp_path):
    hardware(world.H100)
    put(Wheel("onnxruntime", "1.22.0"), Wheel("onnxruntime-gpu", "1.22.0"))
    (tmp_path / "log").write_text("Specified provider 'CUDAExecutionProvider' is not in available provider names")
    assert causes(doctor("--error", "log", "--json"))[0] == ("clobbered-distributions", True)


def test_djl_is_told_where_the_installed_torch_is(doctor, put, tmp_path):
    put(torch("2.7.1", "cpu"))
    (tmp_path / "log").write_text("UnsatisfiedLinkError: Can't load library: /c/0.34.0-libdjl_torch.so")
    assert "/torch/lib PYTORCH_VERSION=2.7.1 PYTORCH_FLAVOR=cpu" in doctor("--error", "log").out
    (tmp_path / "log").write_text("UnsatisfiedLinkError: Can't load library: /c/0.27.0-libdjl_torch.so")
    assert "takes torch 1.13.1 or 2.1.1" in doctor("--error", "log").out


@pytest.mark.parametrize("words", [["torch"], ["--fixx"], ["--error", "absent.log"]])
def test_wrong_usage(cli, words):
    assert cli("doctor", *words).code == 2


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_fix_keeps_the_versions_and_leaves_one_whole_runtime(fix, put, hardware, venv, installer):
    hardware(world.PASCAL)
    site = put(*cuda_torch(), torchvision("0.29.0", "cu130", "==2.14.0"), Wheel("numpy", "1.26.4"))
    run = fix("--yes", "--installer", installer)
    assert run.code == 0 and run.out.endswith("computed on the Card\nNo problem found\n"), run.err
    assert venv.installed() == {
        "torch": "2.14.0+cu126",
        "torchvision": "0.29.0+cu126",
        "nvidia-cudnn-cu12": "9.1",
        "triton": "3.1.0",
        "numpy": "1.26.4",
    }
    assert (site / CUDNN).read_text() == "for CUDA 12"


def test_fix_changes_the_version_only_where_it_must(fix, put, hardware, venv):
    hardware(world.PASCAL)
    put(*cuda_torch("2.15.0", "cu132"))
    assert fix("--yes").code == 0
    assert venv.installed()["torch"] == "2.14.0+cu126"


def test_fix_brings_a_companion_to_its_lead(fix, put, venv):
    put(torch("2.7.1", "cpu"), torchvision("0.29.0", "cu130", "==2.14.0", labelled=False))
    assert causes(fix("--yes", "--json")) == []
    assert (venv.installed()["torch"], venv.installed()["torchvision"]) == ("2.7.1+cpu", "0.22.1+cpu")


def test_fix_restores_a_library_that_its_rival_overwrote(fix, put, hardware, venv):
    hardware(world.H100)
    site = put(*cuda_torch(), cudnn(12))
    assert fix("--yes").code == 0
    assert (site / CUDNN).read_text() == "for CUDA 13" and "nvidia-cudnn-cu12" not in venv.installed()


def test_fix_lays_a_corrupt_build_down_again(fix, put):
    (put(torch("2.14.0", "cpu")) / "torch/version.py").write_bytes(b"\0" * 9)
    assert fix("--yes").code == 0


@pytest.mark.parametrize("library", ["torch/lib/libtorch.so", CUDNN])
def test_fix_restores_a_library_that_was_cut_short(fix, doctor, put, hardware, index, library):
    hardware(world.H100)
    wheel = torch("2.14.1", "cu130", world.NEW)
    wheel.files["torch/lib/libtorch.so"] = "all of the code"
    wheel.files["torch/__init__.py"] += (
        f"\nimport os\nif os.stat(__path__[0] + '/../{library}').st_size < 9: os._exit(7)"
    )
    index.add_vendor("cu130", wheel)
    path = put(wheel, cudnn(13), TRITON) / library
    whole = path.read_bytes()
    path.write_bytes(whole[:3])
    assert causes(doctor("--json")) == [("clobbered-distributions", True)]
    run = fix("--yes")
    assert run.code == 0 and f"only 3 of its {len(whole)} bytes" in run.out and path.read_bytes() == whole


def test_a_stripped_library_that_works_is_a_note(doctor, put, hardware):
    hardware(world.H100)
    (put(*cuda_torch()) / CUDNN).write_text("for")
    run = doctor()
    assert run.code == 0 and f"Note: {CUDNN}" in run.out


def test_what_the_catalog_adds_to_a_repair_respects_other_packages(fix, put, hardware, venv):
    hardware(world.H100)
    put(torch("2.0.1", "cpu"), Wheel("frames", "1.0", ["numpy>=2"]))
    assert fix("--yes").code == 0
    assert venv.installed().get("numpy", "2.2.6") == "2.2.6" and not venv.installed()["torch"].startswith("2.0.1")


@pytest.mark.parametrize(("limit", "after"), [(">=1.20", ("2.0.1+cpu", "1.26.4")), (">=2", ("2.15.0+cpu", "2.2.6"))])
def test_fix_moves_numpy_unless_something_else_needs_it(fix, put, venv, limit, after):
    put(torch("2.0.1", "cpu"), Wheel("numpy", "2.2.6"), Wheel("frames", "1.0", [f"numpy{limit}"]))
    assert fix("--yes").code == 0
    assert (venv.installed()["torch"], venv.installed()["numpy"]) == after


@pytest.mark.parametrize(
    ("terminal", "answer", "options", "changed"),
    [
        (False, "y\n", [], False),
        (True, "\n", [], False),
        (True, "y\n", ["--dry-run"], False),
        (True, "y\n", [], True),
    ],
)
def test_fix_shows_the_plan_and_asks(fix, put, hardware, venv, monkeypatch, terminal, answer, options, changed):
    hardware(world.H100)
    put(torch("2.14.0", "cpu"))
    monkeypatch.setattr(sys, "stdin", io.StringIO(answer))
    sys.stdin.isatty = lambda: terminal
    run = fix(*options)
    assert "2.14.0+cu130" in run.out
    assert (run.code, venv.installed()["torch"]) == ((0, "2.14.0+cu130") if changed else (4, "2.14.0+cpu"))


def test_a_failed_download_removes_nothing(fix, put, hardware, venv, index):
    hardware(world.PASCAL)
    put(*cuda_torch())
    before = venv.installed()
    corrupt = Wheel("nvidia-cudnn-cu12", "9.9", files={"x.so": ""})
    index.add(corrupt)
    corrupt.data = corrupt.data.replace(b"PK\3\4", b"oops", 1)
    assert fix("--yes").code == 1
    assert venv.installed() == before


def by_conda(venv, name, wheel, build="0"):
    files = [f"lib/python3.12/site-packages/{file}" for file in [*wheel.files, f"{wheel.stem}.dist-info/RECORD"]]
    (venv.path / "conda-meta").mkdir(exist_ok=True)
    record = {"name": name, "version": wheel.version, "files": files}
    (venv.path / f"conda-meta/{name}-{wheel.version}-{build}.json").write_text(json.dumps(record))
    return wheel


def test_what_conda_installed_is_left_to_conda(fix, put, hardware, venv):
    hardware(world.H100)
    put(by_conda(venv, "pytorch", torch("2.14.0", "cpu", labelled=False)))
    run = fix("--yes")
    assert run.code == 4 and "smartinstall --installer conda torch" in run.out
    assert venv.installed() == {"torch": "2.14.0"}


def test_pips_copy_over_condas_is_reported_and_not_touched(fix, put, venv):
    by_conda(venv, "pytorch", torch("2.7.1", "cpu", labelled=False))
    put(torch("2.14.0", "cpu"))
    run = fix("--yes", "--json")
    assert causes(run) == [("clobbered-distributions", True)] and "Nothing was changed" in run.err
    assert "conda installed pytorch 2.7.1" in run.json["findings"][0]["message"]


def test_condas_numpy_is_left_to_conda(fix, put, venv):
    numpy = Wheel("numpy", "2.2.6", files={"numpy/__init__.py": ""})
    put(torch("2.0.1", "cpu"), by_conda(venv, "numpy-base", numpy))
    assert 'conda install "numpy<2"' in fix("--yes").out
    assert venv.installed()["numpy"] == "2.2.6"


@pytest.mark.parametrize(
    ("build", "expected"), [("cuda129_py312_0", []), ("cpu_py312_0", ["cpu-build-on-gpu-machine"])]
)
def test_condas_build_string_tells_the_variant(doctor, put, hardware, venv, build, expected):
    hardware(world.H100)
    jax = Wheel("jax", "0.7.2", files={"jax/__init__.py": "", "jax-0.7.2.dist-info/INSTALLER": "conda"})
    put(by_conda(venv, "jax", jax))
    by_conda(venv, "jaxlib", Wheel("jaxlib", "0.7.2"), build)
    found = [cause for cause, _ in causes(doctor("--json"))]
    assert [cause for cause in found if cause != "other"] == expected  # the stand-in cannot compute


def test_fix_adds_a_dependency_that_was_left_out(fix, put, venv):
    wheel = torch("2.14.0", "cpu", requires=["plain"])
    wheel.files["torch/__init__.py"] += "\nimport importlib.util as u; u.find_spec('absent.x')"
    put(wheel)
    assert "lacks a dependency" in fix("--yes").out and "plain" in venv.installed()


@pytest.mark.real
@pytest.mark.skipif(sys.platform != "linux" or sys.version_info >= (3, 12), reason="MXNet has no such wheel")
def test_fix_repairs_the_real_mxnet_beside_a_late_numpy(doctor, venv):
    venv.pip("install", "mxnet==1.9.1", "numpy==1.26.4")
    assert causes(doctor("--json")) == [("numpy-abi", True)]
    assert doctor("--fix", "--yes", "--json").json["tests"] == ["mxnet computed on the CPU"]
    assert venv.installed()["numpy"] == "1.23.5"
