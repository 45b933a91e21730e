"""`doctor --fix` on real environments, with real uv and pip."""

import io
import sys

import pytest
from support import world
from support.host import in_this_shell, torch, torchvision
from support.wheels import Wheel, cudnn

CUDNN = "nvidia/cudnn/lib/libcudnn.so.9"
TRITON = Wheel("triton", "3.1.0")


def cuda_torch(release="2.14.0", variant="cu130", gpus=world.NEW):
    return torch(release, variant, gpus), cudnn(variant[2:4]), TRITON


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


def test_fix_brings_a_companion_to_its_lead(causes, fix, put, venv):
    put(torch("2.7.1", "cpu"), torchvision("0.29.0", "cu130", "==2.14.0", labelled=False))
    assert causes(fix("--yes", "--json")) == []
    assert (venv.installed()["torch"], venv.installed()["torchvision"]) == ("2.7.1+cpu", "0.22.1+cpu")


def test_fix_restores_a_library_that_its_rival_overwrote(fix, put, hardware, venv):
    hardware(world.H100)
    site = put(*cuda_torch(), cudnn(12))
    assert fix("--yes").code == 0
    assert (site / CUDNN).read_text() == "for CUDA 13" and "nvidia-cudnn-cu12" not in venv.installed()


def test_fix_lays_a_corrupt_build_down_again(fix, put):
    wheel = torch("2.14.0", "cpu")
    damaged = put(wheel) / "torch/version.py"
    damaged.write_bytes(b"\0" * 9)
    run = fix("--yes")
    assert run.code == 0 and run.out.endswith("torch computed on the CPU\nNo problem found\n"), run.err
    assert damaged.read_text() == wheel.files["torch/version.py"]


@pytest.mark.parametrize("library", ["torch/lib/libtorch.so", CUDNN])
def test_fix_restores_a_library_that_was_cut_short(causes, fix, doctor, put, hardware, index, library):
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


def test_what_conda_installed_is_left_to_conda(by_conda, fix, put, hardware, venv):
    hardware(world.H100)
    put(by_conda("pytorch", torch("2.14.0", "cpu", labelled=False)))
    run = fix("--yes")
    assert run.code == 4 and in_this_shell("smartinstall torch --python ./venv --installer conda") in run.out
    assert venv.installed() == {"torch": "2.14.0"}


def test_pips_copy_over_condas_is_reported_and_not_touched(by_conda, causes, fix, put):
    by_conda("pytorch", torch("2.7.1", "cpu", labelled=False))
    put(torch("2.14.0", "cpu"))
    run = fix("--yes", "--json")
    assert causes(run) == [("clobbered-distributions", True)] and "Nothing was changed" in run.err
    assert "conda installed pytorch 2.7.1" in run.json["findings"][0]["message"]


def test_condas_numpy_is_left_to_conda(by_conda, fix, put, venv):
    numpy = Wheel("numpy", "2.2.6", files={"numpy/__init__.py": ""})
    put(torch("2.0.1", "cpu"), by_conda("numpy-base", numpy))
    assert in_this_shell("conda install 'numpy<2' --prefix ./venv") in fix("--yes").out
    assert venv.installed()["numpy"] == "2.2.6"


def test_fix_adds_a_dependency_that_was_left_out(fix, put, venv):
    wheel = torch("2.14.0", "cpu", requires=["plain"])
    wheel.files["torch/__init__.py"] += "\nimport importlib.util as u; u.find_spec('absent.x')"
    put(wheel)
    assert "lacks a dependency" in fix("--yes").out and "plain" in venv.installed()


@pytest.mark.real
@pytest.mark.skipif(sys.platform != "linux" or sys.version_info >= (3, 12), reason="MXNet has no such wheel")
def test_fix_repairs_the_real_mxnet_beside_a_late_numpy(causes, doctor, venv):
    venv.pip("install", "mxnet==1.9.1", "numpy==1.26.4")
    assert causes(doctor("--json")) == [("numpy-abi", True)]
    assert doctor("--fix", "--yes", "--json").json["tests"] == ["mxnet computed on the CPU"]
    assert venv.installed()["numpy"] == "1.23.5"
