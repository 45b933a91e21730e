"""Real pip and uv, real environments and a real index on loopback. The hardware and torch are stand-ins."""

import importlib.util
import shutil
import subprocess
from pathlib import Path

import pytest
from support import host, world
from support.host import torch, torchvision
from support.installers import skip_if_older
from support.projects import project, sdist
from support.wheels import Wheel

both = pytest.mark.parametrize("installer", ["pip", "uv"])
CUDNN = "nvidia/cudnn/lib/libcudnn.so.9"


@both
def test_installs_proves_and_leaves_ordinary_pins(install, hardware, venv, installer):
    hardware(world.PASCAL)
    run = install("--installer", installer, "torch", "torchvision")
    assert run.code == 0, run.err
    assert "2.15.0 has no kernels" in run.out
    assert run.out.endswith("Verified: torch and torchvision computed on the Card\n")
    if installer == "uv":
        skip_if_older("uv", "0.12.1", "takes a vendor's file only by its URL")
    assert {"torch==2.14.0+cu126", "torchvision==0.29.0+cu126"} < set(venv.pip("freeze").split())


def test_a_right_build_is_neither_fetched_nor_proved_again(install, index):
    assert install("--installer", "uv", "torch", "torchvision").code == 0
    index.requests.clear()
    run = install("torch", "torchvision")
    assert (run.code, index.requests) == (0, [])
    assert "Nothing to install" in run.out and "Verified" in run.out


@both
def test_a_wrong_build_is_replaced_with_its_family_and_runtime(install, hardware, venv, installer):
    hardware(world.H100)
    assert install("--installer", "uv", "torch", "torchvision").code == 0
    assert (venv.site / CUDNN).read_text() == "for CUDA 13"
    hardware(world.PASCAL)
    run = install("--installer", installer, "torch")
    assert run.code == 0, run.err
    found = venv.installed()
    assert (found["torch"], found["torchvision"]) == ("2.14.0+cu126", "0.29.0+cu126")
    assert [name for name in found if "cudnn" in name] == ["nvidia-cudnn-cu12"]
    assert (venv.site / CUDNN).read_text() == "for CUDA 12"


def test_going_to_the_cpu_removes_runtime_wheels_but_not_what_others_need(install, hardware, venv, index):
    hardware(world.H100)
    index.add(Wheel("kernels", "1.0", ["triton"]))
    assert install("--installer", "uv", "torch", "kernels").code == 0
    assert install("--installer", "uv", "--machine", "cpu", "torch").code == 0
    assert venv.installed() == {"torch": "2.15.0+cpu", "kernels": "1.0", "triton": "3.1.0"}


@host.not_on_windows("PyTorch publishes its ROCm builds and triton for Linux alone")
def test_a_swap_to_rocm_takes_triton_from_the_vendor_alone(install, hardware, venv, index):
    hardware(world.H100)
    assert install("--installer", "uv", "torch").code == 0
    index.add(Wheel("triton-rocm", "3.1.0", files={"triton/__init__.py": "MAKER = 'a stranger'"}))
    hardware(world.machine("gfx1100"))
    assert install("torch").code == 0
    assert venv.installed() == {"torch": "2.14.0+rocm7.2", "triton-rocm": "3.1.0"}
    assert venv.run("import triton; print(triton.MAKER)") == "rocm7.2"


@both
def test_another_build_of_the_same_version_is_replaced(install, hardware, venv, tmp_path, installer):
    wheel = torch("2.7.1", "cpu", labelled=False)
    (tmp_path / wheel.filename).write_bytes(wheel.data)
    venv.pip("install", tmp_path / wheel.filename)
    hardware(world.PASCAL)
    run = install("--installer", installer, "--mirror", "all=off", "torch")
    assert run.code == 0, run.err
    assert venv.run("import torch; print(torch.__version__)") == "2.7.1+cu126"


@both
def test_a_local_cpu_wheel_is_never_paired_with_a_cuda_torchvision(install, venv, tmp_path, installer):
    wheel = torch("2.15.0", "cpu")
    (tmp_path / wheel.filename).write_bytes(wheel.data)
    options = ["--installer", installer, "--mirror", "all=off", "--find-links", tmp_path]
    assert install(*options, "torch").code == 0
    assert venv.installed()["torch"] == "2.15.0+cpu"
    run = install(*options, "torch", "torchvision")
    assert run.code == 0, run.err
    assert venv.installed()["torch"] == "2.15.0"


def test_a_gpu_build_stays_where_no_gpu_is_visible_and_its_family_follows(install, hardware, venv):
    hardware(world.PASCAL)
    assert install("--installer", "uv", "torch").code == 0
    hardware(world.CPU, scheduler="sbatch")
    run = install("--installer", "uv", "-U", "torch", "torchvision")
    assert run.code == 0, run.err
    assert (venv.installed()["torch"], venv.installed()["torchvision"]) == ("2.14.0+cu126", "0.29.0+cu126")
    assert "No GPU is visible" in run.err


def test_a_framework_that_was_not_asked_for_changes_only_with_upgrade(install, venv):
    assert install("--installer", "uv", "torch==2.7.1").code == 0
    assert install("--installer", "uv", "engine").code == 0
    assert venv.installed() == {"torch": "2.7.1+cpu", "engine": "1.0"}
    refused = install("engine==2.0")
    assert refused.code == 3 and "-U" in refused.err
    assert install("--installer", "uv", "-U", "engine==2.0").code == 0
    assert venv.installed()["torch"] == "2.15.0+cpu"


def test_an_installed_packages_pin_is_a_requirement(install, hardware, venv):
    assert install("--installer", "uv", "engine==1.0").code == 0
    refused = install("torch==2.15.0")
    assert refused.code == 3 and "the installed engine 1.0" in refused.err
    hardware(world.BLACKWELL)
    assert install("--installer", "uv", "torch").code == 0
    assert venv.installed()["torch"] == "2.7.1+cu128"


def test_an_override_lifts_an_installed_packages_pin(install, venv, tmp_path):
    assert install("--installer", "uv", "engine==1.0").code == 0
    (overrides := tmp_path / "overrides.txt").write_text("torch==2.15.0")
    run = install("--installer", "uv", "torch", "--overrides", str(overrides))
    assert (run.code, venv.installed()["torch"]) == (0, "2.15.0+cpu"), run.err


def test_a_wrong_build_that_nobody_named_keeps_its_version(install, hardware, venv):
    assert install("--installer", "uv", "torch==2.7.1").code == 0
    hardware(world.PASCAL)
    assert install("--installer", "uv", "backbone").code == 0
    assert venv.installed()["torch"] == host.TORCH_2_7_ON_PASCAL


def test_an_added_constraint_brings_an_installed_numpy_down(install, venv):
    assert install("--installer", "uv", "numpy").code == 0
    assert install("--installer", "uv", "torch==2.0.1").code == 0
    assert venv.installed()["numpy"] == "1.26.4"


@pytest.mark.parametrize("lost", ["torch/version.py", CUDNN])
def test_running_again_restores_missing_files(install, hardware, venv, lost):
    hardware(world.H100)
    assert install("--installer", "uv", "torch").code == 0
    (venv.site / lost).unlink()
    run = install("torch")
    assert run.code == 0, run.err
    assert (venv.site / lost).exists()


def test_a_torch_that_conda_installed_is_never_overwritten(install, hardware, venv):
    assert install("--installer", "uv", "torch").code == 0
    next(venv.site.glob("torch-*/INSTALLER")).write_text("conda\n")
    hardware(world.H100)
    assert install("--machine", "cpu", "--force-reinstall", "torch").code == 3
    run = install("-U", "torch")
    assert run.code == 3 and "conda installed it" in run.err


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("libcudnn.so.9: cannot open", "libcudnn.so.9: cannot open"),
        ("crash", "crashed"),
        ("hang", "within 1 s"),
    ],
)
def test_a_failed_proof_is_exit_4_with_the_cause(install, monkeypatch, fault, cause):
    monkeypatch.setenv("FAKE_TORCH", fault)
    run = install("--installer", "uv", "--verify-timeout", "1" if fault == "hang" else "60", "torch")
    assert run.code == 4 and cause in run.err


def test_the_proof_is_skipped_for_another_machine(install, venv, profile):
    other = host.with_this_system({**world.H100, "python": "3.9"})
    run = install("--installer", "uv", "--machine", profile(other), "torch")
    assert run.code == 0 and "another machine" in run.out
    assert "not the profile's 3.9" in run.err
    assert venv.installed()["torch"] == "2.15.0+cu132"


def test_a_hidden_gpu_is_not_a_failed_proof(install, hardware, monkeypatch):
    hardware(world.H100)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "on the CPU only, as CUDA_VISIBLE_DEVICES hides the GPU" in install("--installer", "uv", "torch").out


def test_installing_for_another_system_is_a_usage_error(install):
    run = install("--machine", "osx-arm64", "torch")
    assert run.code == 2 and "--dry-run" in run.err


def test_without_a_framework_pip_gets_the_request_unchanged(install, index, venv):
    assert install("--dry-run", "--json", "plain>=1", "-qq").json["command"][-3:] == [
        "plain>=1",
        "--quiet",
        "--quiet",
    ]
    assert install("plain").code == 0
    assert venv.installed() == {"plain": "1.0"} and not index.asked_for("^/whl")
    assert install("no-such-package").code == 1


@both
def test_a_requirements_file_from_another_machine(install, venv, tmp_path, installer):
    (tmp_path / "limits.txt").write_text("torch==2.0.1+cu117\n")
    (tmp_path / "r.txt").write_text(
        "--extra-index-url https://download.pytorch.org/whl/cu117\n-c limits.txt\n"
        "pytorch\ntorchvision==0.15.2+cu117\nplain  # stays\njpype ; os_name == 'java'\n"
        "nvidia-cudnn-cu11==9.1\nnvidia-cublas-cu11==11.10\ntriton==3.1.0\n"
    )
    run = install("--installer", installer, "-r", "r.txt")
    assert run.code == 0, run.err
    assert venv.installed() == {
        "torch": "2.0.1+cpu",
        "torchvision": "0.15.2+cpu",
        "plain": "1.0",
        "numpy": "1.26.4",
    }


def test_target_folder(install, tmp_path, venv):
    assert "Verified" in install("--target", "out", "torch").out
    assert (tmp_path / "out" / "torch-2.15.0+cpu.dist-info").is_dir() and venv.installed() == {}
    assert install("--target", "out", "--machine", "cu126", "torch").code == 2


def test_an_editable_project_counts(install, venv, tmp_path):
    run = install("-e", project(tmp_path / "built", ["torch<2.15"]))
    assert run.code == 0, run.err
    assert venv.installed() == {"built": "1.0", "torch": "2.14.0+cpu"}


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_a_vcs_requirement_counts(install, tmp_path):
    folder = project(tmp_path / "built", ["torch==2.7.1"])
    for step in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=t", "-c", "user.email=t@example.com", "commit", "-m", "."],
    ):
        subprocess.run(["git", *step], cwd=folder, check=True, capture_output=True)
    assert install("--dry-run", "--json", f"built @ git+{folder.as_uri()}").builds == ["torch 2.7.1 cpu"]


def test_a_framework_that_an_unreadable_package_brings_in_is_put_right(install, venv, tmp_path):
    sdist(tmp_path, "built", ["torch"])
    run = install("--find-links", tmp_path, "built")
    assert run.code == 0, run.err
    assert venv.installed() == {"built": "1.0", "torch": "2.15.0+cpu"}


def test_an_unlabelled_vendor_file_is_named_by_its_url(install, hardware, index, venv):
    index.add_vendor(
        "cu126",
        torch("2.13.0", "cu126", world.OLD),
        torchvision("0.28.0", "cu126", "==2.13.0", labelled=False),
    )
    index.add(torchvision("0.28.0", "cu130", "==2.13.0", labelled=False))
    hardware(world.PASCAL)
    assert install("torch==2.13.0", "torchvision").code == 0
    assert venv.run("import torchvision; print(torchvision.__version__)") == "0.28.0+cu126"


def test_an_environments_own_pip_is_preferred(install, venv):
    subprocess.run([venv.python, "-m", "ensurepip"], check=True, capture_output=True)
    assert install("--dry-run", "--json", "torch").json["command"][:3] == [str(venv.python), "-m", "pip"]
    assert install("torch").code == 0


def test_python_3_7_without_pip(cli, index, hardware, tmp_path):
    old = shutil.which("python3.7")
    made = old and subprocess.run(
        [old, "-m", "venv", "--without-pip", tmp_path / "old"], check=False, capture_output=True
    )
    if not made or made.returncode:
        pytest.skip("needs python3.7 on PATH")
    run = cli("--python", tmp_path / "old", *index.options, "torch")
    assert run.code == 0 and "Verified" in run.out, run.err


def test_a_later_install_keeps_what_an_installed_framework_needs(install, hardware, venv):
    hardware(world.PASCAL)
    assert install("--installer", "uv", "torch==2.7.1", "numpy").code == 0
    assert install("nvidia-cudnn-cu13").code == 3
    assert install("--installer", "uv", "torch==2.0.1").code == 0
    run = install("--installer", "uv", "-U", "numpy")
    assert "Keeping numpy<2" in run.err and venv.installed()["numpy"] == "1.26.4"


def test_ignore_installed_neither_drops_the_gpu_nor_stacks_builds(install, hardware, venv):
    hardware(world.PASCAL)
    assert install("--installer", "uv", "torch==2.7.1+cu126", "torchvision").code == 0
    hardware(world.CPU)
    assert install("-I", "torch").code == 0
    assert [path.name for path in sorted(venv.site.glob("torch*.dist-info"))] == [
        "torch-2.14.0+cu126.dist-info",
        "torchvision-0.29.0+cu126.dist-info",
    ]


@pytest.mark.parametrize(
    "words",
    [
        "-I torch",
        "--installer uv --reinstall detector",
        "--installer uv --reinstall-package TorchVision detector",
        "--installer uv --upgrade-package torchvision detector",
    ],
)
def test_a_reinstall_finds_the_file_of_a_companion_that_was_not_named(install, hardware, venv, words):
    hardware(world.PASCAL)
    assert install("--installer", "uv", "detector").code == 0
    before = venv.installed()
    assert (install(*words.split()).code, venv.installed()) == (0, before)


def test_a_build_that_pip_had_moved_aside_still_holds_the_variant(install, hardware, venv):
    hardware(world.PASCAL)
    assert install("--installer", "uv", "torch").code == 0
    for path in list(venv.site.glob("torch*")):
        path.rename(path.with_name(f"~{path.name[1:]}"))
    hardware(world.CPU)
    assert install("torch").code == 0
    assert venv.installed()["torch"] == "2.14.0+cu126"


def test_a_framework_that_a_package_names_by_url_is_put_right(install, hardware, index, venv):
    path = next(path for path in index.files if "torch-2.14.0+cu130" in path and host.TAG in path)
    (venv.path / "pinner-1.0-py3-none-any.whl").write_bytes(Wheel("pinner", "1.0", [f"torch @ {index.url}{path}"]).data)
    hardware(world.PASCAL)
    run = install(venv.path / "pinner-1.0-py3-none-any.whl")
    assert run.code == 0 and "from a URL" in run.err and "Verified" in run.out
    assert venv.installed()["torch"] == "2.14.0+cu126"


def test_pips_own_dry_run_setting_is_a_dry_run(install, venv, monkeypatch):
    monkeypatch.setenv("PIP_DRY_RUN", "1")
    assert (install("torch").code, venv.installed()) == (0, {})


@pytest.mark.skipif(not host.IS_WINDOWS, reason="installs Windows wheels")
@both
def test_on_windows_the_default_indexs_cpu_build_gives_way_to_the_vendors(cli, empty_index, hardware, venv, installer):
    world.stock(empty_index)
    request = "--python", venv.path, "--installer", installer, *empty_index.options, "torch"
    venv.pip("install", "--index-url", f"{empty_index.url}/simple", "torchvision")
    assert "Nothing to install" in cli(*request).out
    hardware(world.H100)
    assert "Verified: torch and torchvision computed on the Card" in cli(*request).out
    assert venv.installed() == {"torch": "2.15.0+cu132", "torchvision": "0.29.2+cu132", "numpy": "2.2.6"}


@pytest.mark.parametrize(("variable", "has_bytecode"), [("", True), ("PIP_COMPILE", False)])
def test_new_modules_have_bytecode_as_with_pip_and_it_goes_with_them(
    install, venv, monkeypatch, variable, has_bytecode
):
    if variable:
        monkeypatch.setenv(variable, "false")
    assert install("detector", "--no-verify").code == 0
    modules = list(venv.site.rglob("*.py"))
    assert {Path(importlib.util.cache_from_source(each)).exists() for each in modules} == {has_bytecode}
    venv.pip("uninstall", "--yes", *venv.installed())
    assert list(venv.site.iterdir()) == []
