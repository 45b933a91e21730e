"""What an install must leave alone: other folders, what the user named, and what somebody compiled."""

import json
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import host, world
from support.host import torch, torchvision
from support.installers import bare_command
from support.wheels import Wheel

import smartinstall
from smartinstall._formats.options import InstallOptions, Option
from smartinstall._installers.pip import Pip

both = pytest.mark.parametrize("installer", ["pip", "uv"])


def add(python, folder, index, *wheels):
    for wheel in wheels:
        (folder / wheel.filename).write_bytes(wheel.data)
    files = [folder / wheel.filename for wheel in wheels]
    command = [*bare_command("uv", python), "--index-url", f"{index.url}/simple", *files]
    subprocess.run(command, check=True, capture_output=True)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"}


# Only the place that is installed into may change


@pytest.fixture
def user_install(cli, index, hardware, venv, tmp_path, monkeypatch):
    """Install with the Python that the tests' environment was made from, into a user site of the test's own."""
    monkeypatch.setenv("PYTHONUSERBASE", str(tmp_path / "user"))
    monkeypatch.setenv("PIP_BREAK_SYSTEM_PACKAGES", "1")  # which a distribution's Python wants even for --user
    python = venv.run("import os, sys; print(os.path.realpath(sys._base_executable))")
    finding = "import importlib.util as u, sys; sys.exit(any(map(u.find_spec, ['torch', 'triton'])))"
    if subprocess.run([python, "-c", finding], check=False).returncode:
        pytest.skip("the system's Python has torch")
    return lambda *arguments: cli("--python", python, *index.options, *arguments)


def in_user_site(tmp_path):
    return sorted(info.stem for info in (tmp_path / "user").rglob("*.dist-info"))


def test_the_first_install_into_the_user_site_and_a_swap_there(user_install, hardware, tmp_path):
    hardware(world.H100)
    run = user_install("--user", "torch")
    assert run.code == 0 and "Verified" in run.out, run.err
    assert in_user_site(tmp_path) == ["nvidia_cudnn_cu13-9.1", "torch-2.15.0+cu132", "triton-3.1.0"]
    assert "Nothing to install" in user_install("--user", "torch").out
    assert user_install("--user", "--machine", "cpu", "torch").code == 0
    assert in_user_site(tmp_path) == ["torch-2.15.0+cpu"]


def test_pip_turns_to_the_user_site_where_it_may_not_write(tmp_path, monkeypatch):
    environment = SimpleNamespace(site_folders=(tmp_path / "site",), user_site=tmp_path / "user")
    assert Pip(environment, InstallOptions()).own_folders == environment.site_folders
    monkeypatch.setattr("smartinstall._installers.pip._is_writable", lambda folder: False)
    assert Pip(environment, InstallOptions()).own_folders == [environment.user_site]
    assert Pip(environment, InstallOptions((Option("--no-user"),))).own_folders == environment.site_folders


def test_a_swap_leaves_the_folders_that_the_environment_only_sees(install, hardware, venv, tmp_path):
    hardware(world.H100)
    assert install("--installer", "uv", "--target", "base", "torch").code == 0
    (venv.site / "base.pth").write_text(str(tmp_path / "base"))
    before = contents(tmp_path / "base")
    hardware(world.PASCAL)
    for _ in range(2):
        run = install("torch")
        assert run.code == 0 and "Verified" in run.out, run.err
    assert "Nothing to install" in run.out
    assert venv.installed() == {"torch": "2.14.0+cu126", "nvidia-cudnn-cu12": "9.1"}
    assert contents(tmp_path / "base") == before


# Other makers' distributions


@pytest.fixture
def onnx(index, venv):
    for name in ("onnxruntime", "onnxruntime-openvino"):
        index.add(Wheel(name, "1.22.0", tag=host.TAG, files={"onnxruntime/__init__.py": f"MAKER = {name!r}"}))
    index.add(Wheel("magika", "1.0", ["onnxruntime"]))


@both
@pytest.mark.parametrize(
    "requests",
    [["magika onnxruntime-openvino"], ["onnxruntime-openvino", "magika"], ["magika", "onnxruntime-openvino"]],
)
def test_the_distribution_that_the_user_named_wins(install, venv, onnx, installer, requests):
    for request in requests:
        run = install("--installer", installer, "--no-verify", *request.split())
        assert run.code == 0, run.err
    assert venv.installed() == {"magika": "1.0", "onnxruntime-openvino": "1.22.0"}
    assert venv.run("import onnxruntime; print(onnxruntime.MAKER)") == "onnxruntime-openvino"


def test_neither_of_two_that_are_named_is_removed_until_the_user_chooses(install, venv, onnx):
    assert install("--installer", "uv", "onnxruntime", "onnxruntime-openvino").code == 0
    assert len(venv.installed()) == 2
    assert install("--installer", "uv", "--no-verify", "onnxruntime").code == 0
    assert venv.installed() == {"onnxruntime": "1.22.0"}
    assert venv.run("import onnxruntime; print(onnxruntime.MAKER)") == "onnxruntime"


# Builds that somebody compiled


@pytest.fixture
def ngc(venv, index, tmp_path):
    lead = torch("2.6.0a0", "cu126", world.OLD)
    lead.version, lead.requires = "2.6.0a0+df5bbc09d1.nv24.12", []
    vision = torchvision("0.20.0a0", "cu126", "", labelled=False)
    add(venv.python, tmp_path, index, lead, vision)
    return venv.installed()


@both
@pytest.mark.parametrize("request_", ["torch torchvision", "detector", "-U detector"])
@pytest.mark.parametrize("machine", [world.H100, world.CPU], ids=["with its GPU", "in an image build"])
def test_an_images_own_build_stays(install, hardware, venv, ngc, installer, request_, machine):
    hardware(machine)
    run = install("--installer", installer, *request_.split())
    assert run.code == 0 and "CPU build" not in run.err, run.err
    assert ngc.items() <= venv.installed().items()


@pytest.mark.parametrize(
    ("machine", "request_", "expected"),
    [
        (world.H100, "-U torch", "2.15.0+cu132"),
        (world.H100, "torch==2.7.1", "2.7.1+cu128"),
        (world.H100, "--machine cpu torch", "2.15.0+cpu"),
        pytest.param(world.BLACKWELL, "torch", "2.7.1+cu128", id="it has no kernels"),
    ],
)
def test_it_goes_if_the_user_asks_or_it_cannot_work(install, hardware, venv, ngc, machine, request_, expected):
    hardware(machine)
    run = install("--installer", "uv", *request_.split())
    assert (run.code, venv.installed()["torch"]) == (0, expected), run.err


@pytest.mark.parametrize("request_", ["engine", "torch engine", "--force-reinstall backbone"])
def test_it_is_not_replaced_for_another_packages_sake(install, hardware, venv, ngc, index, request_):
    hardware(world.H100)
    run = install("--installer", "uv", *request_.split())
    assert (run.code, venv.installed()) == (3, ngc) and "omebody compiled" in run.err


@both
@pytest.mark.parametrize("records_its_build", [True, False])
def test_an_editable_build_stays(install, hardware, venv, index, tmp_path, installer, records_its_build):
    checkout, built = tmp_path / "pytorch", torch("2.13.0", "cu126", "9.0", labelled=False)
    folder = checkout if records_its_build else checkout / "elsewhere"
    for name, text in built.files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    add(venv.python, tmp_path, index, Wheel("torch", "2.13.0", files={"torch.pth": str(folder)}))
    origin = {"url": checkout.as_uri(), "dir_info": {"editable": True}}
    next(venv.site.glob("torch-*/direct_url.json")).write_text(json.dumps(origin))
    (checkout / "pyproject.toml").touch()
    hardware(world.H100)
    run = install("--installer", installer, "torch", "backbone")
    assert run.code == 0 and "computed on the Card" in run.out, run.err
    assert venv.installed() == {"torch": "2.13.0", "backbone": "1.0"}


# smartinstall in the environment that it changes


@pytest.fixture
def shared(venv, tmp_path):
    """An environment that has smartinstall, and our own copies of its dependencies behind it."""
    places = [Path(smartinstall.__file__).parent.parent, Path(pytest.__file__).parent.parent]
    (venv.site / "ours.pth").write_text("\n".join(map(str, places)))
    return venv


def test_it_warns_before_it_breaks_itself_and_afterwards_names_the_cure(shared, index, monkeypatch):
    monkeypatch.delenv("SMARTINSTALL_TRACEBACK")
    index.add(Wheel("packaging", "20.9", files={"packaging/__init__.py": ""}), Wheel("dated", "1.0", ["packaging<21"]))

    def run(*arguments):
        command = [shared.python, "-m", "smartinstall", *index.options, *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    for request in ("packaging==20.9", "dated"):
        assert "will break it" in run("--dry-run", request).stderr
    assert "will break it" not in run("--dry-run", "plain").stderr
    installing = run("packaging==20.9")
    assert installing.returncode == 0 and "20.9 is installed. Give smartinstall" in installing.stderr
    after = run("plain")
    assert (after.returncode, after.stderr.count("\n")) == (1, 1) and "an environment of its own" in after.stderr
