"""`sync` of a lock that was made for other machines. Real uv, Poetry and PDM; the hardware and torch are stand-ins."""

import shutil
import sys
from contextlib import closing
from pathlib import Path

import pytest
from support import host, world
from support.server import Index
from support.wheels import Wheel, torch, torchvision

from smartinstall._operations.teams.sync_project import ProjectSync

pytestmark = host.not_on_windows("the stand-in's default build is for Linux")
TOOLS = [
    pytest.param(name, marks=pytest.mark.skipif(name != "uv" and not shutil.which(name), reason=f"no {name} on PATH"))
    for name in ("uv", "poetry", "pdm")
]
CU128 = """
[tool.uv.sources]
torch = { index = "cuda" }
[[tool.uv.index]]
name = "cuda"
url = "URL/whl/cu128"
explicit = true
"""


def committed(checkout):
    return {path.name: path.read_bytes() for path in checkout.path.iterdir() if path.suffix in (".toml", ".lock")}


@pytest.mark.parametrize("tool", TOOLS)
def test_the_locked_versions_are_installed_with_this_machines_builds(project, mirror, cli, hardware, tool):
    # uv locks a release by the metadata of one wheel, so this release has none but for Linux.
    mirror.add(
        torch("2.13.0", "cu130", world.NEW, labelled=False), torchvision("0.28.0", "cu130", "==2.13.0", labelled=False)
    )
    mirror.add_vendor("cu126", torch("2.13.0", "cu126", world.OLD), torchvision("0.28.0", "cu126", "==2.13.0"))
    checkout = project("detector", "torch==2.13.0", "torchvision==0.28.0", "plain", tool=tool)
    checkout.run(tool, "lock")
    assert "nvidia-cudnn-cu13" in (checkout.path / f"{tool}.lock").read_text()
    shutil.rmtree(checkout.path / ".venv", ignore_errors=True)  # as in a clone
    (checkout.path / ".pdm-python").unlink(missing_ok=True)
    mirror.add(Wheel("plain", "2.0"), Wheel("numpy", "2.9.0"))
    before, files = committed(checkout), checkout.files()
    hardware(world.PASCAL)
    planned = cli("sync", "--dry-run", "--json").json
    assert checkout.files() == files
    mirror.requests.clear()
    run = cli("sync")
    assert run.code == 0 and "Verified: torch and torchvision computed on the Card" in run.out, run.err
    found = checkout.installed()
    assert [f"{name}=={found[name]}" for name in ("torch", "torchvision")] == planned["builds"]
    assert (found["torch"], found["plain"], found["numpy"]) == ("2.13.0+cu126", "1.0", "2.2.6")
    assert "nvidia-cudnn-cu13" not in found and not mirror.asked_for(r"cudnn_cu13.*\.whl$")
    assert planned["replaced"] == ["torch==2.13.0", "torchvision==0.28.0"] and committed(checkout) == before
    assert f"`{' '.join(planned['run'])}`" in run.out
    shown = checkout.run(*planned["run"], "python", "-c", "import torch; print(torch.__version__)")
    assert shown.stdout == "2.13.0+cu126\n"
    hardware(world.H100)
    run = cli("sync", "--json")
    assert (run.json["replaced"], checkout.installed()["torch"]) == ([], "2.13.0"), run.err


def test_a_laptop_gets_no_cuda_and_downloads_none(project, mirror, cli):
    checkout = project("torch==2.7.1", more=CU128)
    checkout.run("uv", "lock")
    mirror.requests.clear()
    assert (cli("sync").code, checkout.installed()) == (0, {"torch": "2.7.1+cpu"})
    assert not mirror.asked_for(r"(cu128|cudnn).*\.whl$")
    mirror.requests.clear()
    assert cli("sync").code == 0 and not mirror.asked_for(r"\.whl$")


def test_with_no_other_build_to_be_had_a_lock_that_runs_is_taken(project, cli):
    checkout = project("torch==2.7.1", "nvidia-cudnn-cu12", "triton")
    run = cli("sync", "--mirror", "all=off", "--json")
    assert (run.code, run.json["replaced"], checkout.installed()["torch"]) == (0, [], "2.7.1"), run.err
    assert "for a GPU that this machine lacks" in run.err


def test_a_mac_gets_its_own_wheel_in_place_of_cuda(project, cli):
    project("torch==2.7.1", more=CU128)
    result = cli("sync", "--dry-run", "--json", "--machine=m2").json
    assert (result["replaced"], result["builds"]) == (["torch==2.7.1+cu128"], ["torch==2.7.1"])


def test_a_lock_with_no_file_for_this_machine_is_not_approved(project, mirror, cli):
    mirror.add(Wheel("linux-only", "1.0", tag=host.TAG))
    project("torch==2.7.1", "linux-only", more=CU128)
    for options in ([], ["--frozen"]):
        run = cli("sync", "--dry-run", "--json", "--machine=m2", *options)
        assert run.code == 3 and "no file of linux-only" in run.json["error"]
        cli("sync", "--no-verify")


@pytest.mark.parametrize("machine", ["cpu", "m2", "h100"])
def test_an_extra_that_is_named_for_hardware_but_chooses_no_build_is_left_out(project, mirror, cli, machine):
    mirror.add(Wheel("kernels", "1.0"))
    project("torch==2.7.1", more='[project.optional-dependencies]\nmetal = ["kernels"]\ncuda = ["kernels"]')
    assert cli("sync", "--dry-run", "--json", f"--machine={machine}").json["branch"] is None
    assert cli("sync", "--dry-run", "--json", f"--machine={machine}", "--extra=cuda").json["branch"]["name"] == "cuda"


@pytest.mark.parametrize("machine", ["cpu", "h100"])
def test_a_branch_with_a_package_for_another_system_gives_way(project, mirror, cli, machine):
    mirror.add(Wheel("mac-only", "1.0", tag="py3-none-macosx_11_0_arm64"))
    project("torch==2.7.1", more='[project.optional-dependencies]\nmetal = ["torch", "mac-only"]')
    assert cli("sync", "--dry-run", "--json", f"--machine={machine}").json["branch"] is None
    assert cli("sync", "--dry-run", "--json", "--machine=m2").json["branch"]["name"] == "metal"


def test_a_companion_from_another_index_is_matched_to_the_locked_lead(project, cli, hardware):
    checkout = project("torch==2.14.0", "torchvision==0.29.0", more=CU128.replace("cu128", "cu126"))
    hardware(world.H100)
    assert cli("sync").code == 0
    assert (checkout.installed()["torch"], checkout.installed()["torchvision"]) == ("2.14.0+cu126", "0.29.0+cu126")


def test_a_library_that_another_package_needs_stays(project, mirror, cli):
    mirror.add(Wheel("speech", "1.0", ["torch", "triton"]))
    checkout = project("speech", "torch==2.7.1", more=CU128)
    assert cli("sync").code == 0 and sorted(checkout.installed()) == ["speech", "torch", "triton"]


def test_a_release_with_no_build_for_this_gpu_moves_only_with_relax(project, cli, hardware):
    checkout = project("torch")
    hardware(world.PASCAL)
    assert (cli("sync").code, checkout.installed()) == (3, {})
    run = cli("sync", "--relax")
    assert (run.code, checkout.installed()["torch"]) == (0, "2.14.0+cu126"), run.err
    assert "torch==2.15.0" in run.out and "torch==2.14.0" in run.out


def test_a_package_that_the_new_lock_replaces_does_not_hold_the_builds_back(project, cli):
    checkout = project("engine==1.0")
    assert (cli("sync").code, checkout.installed()["torch"]) == (0, "2.7.1+cpu")
    checkout.edit("'engine==1.0'", "'torch==2.14.0'")
    run = cli("sync")
    assert (run.code, checkout.installed()["torch"]) == (0, "2.14.0+cpu"), run.err


@pytest.mark.parametrize("machines", [[], ["cpu", "gtx1080"]], ids=["own lock", "a lock for each machine"])
def test_an_overridden_limit_does_not_come_back_once_it_is_installed(project, rewrite, cli, hardware, machines):
    checkout = project("engine==1.0", more='[tool.uv]\noverride-dependencies = ["torch==2.14.0"]')
    assert not machines or rewrite(*machines).code == 0
    assert (cli("sync").code, checkout.installed()["torch"]) == (0, "2.14.0+cpu")
    hardware(world.PASCAL)
    run = cli("sync")
    assert (run.code, checkout.installed()["torch"]) == (0, "2.14.0+cu126"), run.err


def test_on_cpu_is_remembered(project, cli, hardware):
    checkout = project("torch")
    hardware(world.PASCAL)
    for options in (["--on-cpu=torch"], []):
        assert (cli("sync", *options).code, checkout.installed()["torch"]) == (0, "2.15.0+cpu")


@pytest.mark.skipif(not shutil.which("pdm"), reason="no pdm on PATH")
@pytest.mark.skipif(Path(sys.base_prefix, "conda-meta").exists(), reason="conda's Python is in an environment")
def test_a_pdm_project_with_no_environment_never_changes_the_systems_python(project, cli, monkeypatch):
    checkout = project("torch==2.7.1", tool="pdm")
    monkeypatch.setenv("PDM_USE_VENV", "false")
    monkeypatch.setattr(ProjectSync, "_install", lambda *_: pytest.fail("it would install into the system's Python"))
    (checkout.path / ".pdm-python").write_text(str(Path(sys.executable).resolve()))
    run = cli("sync")
    assert run.code == 2 and "is in no environment" in run.err


@pytest.mark.skipif(not shutil.which("poetry"), reason="no poetry on PATH")
def test_the_project_itself_is_installed_too(project, cli):
    checkout = project("torch==2.7.1", tool="poetry")
    written = checkout.file.read_text().replace("package-mode = false", "").replace('"0"', '"1.0"')
    checkout.file.write_text(written)
    (checkout.path / "demo.py").touch()
    run = cli("sync")
    assert (run.code, checkout.installed()) == (0, {"demo": "1.0", "torch": "2.7.1+cpu"}), run.err
    shutil.rmtree(checkout.path / ".venv")
    assert cli("rewrite", "pyproject.toml", "--in-place", "--machine=cpu").code == 0
    assert cli("sync", "--no-root").code == 0 and "demo" not in checkout.installed()
    assert cli("sync").code == 0 and checkout.installed()["demo"] == "1.0"


@pytest.mark.parametrize("rewritten", [False, True])
def test_uv_python_is_followed_and_no_build_is_installed_twice(project, rewrite, mirror, cli, monkeypatch, rewritten):
    other = next((name for name in ("python3.10", "python3.13") if shutil.which(name)), None)
    if not other or other.endswith(f".{sys.version_info.minor}"):
        pytest.skip("no second Python is on PATH")
    checkout = project("torch", python=">=3.10")
    assert not rewritten or rewrite("cpu", "gtx1080").code == 0
    checkout.run("uv", "venv", "--python", sys.executable)
    checkout.run("uv", "lock")
    monkeypatch.setenv("UV_PYTHON", shutil.which(other))
    mirror.requests.clear()
    run = cli("sync")
    assert run.code == 0 and (checkout.path / ".venv/lib" / other).is_dir(), run.err
    assert checkout.installed()["torch"].endswith("+cpu") and not mirror.asked_for(r"cudnn.*\.whl$")


def test_a_build_from_a_url_is_told_from_the_locks_other_builds(project, mirror, rewrite, cli, hardware):
    wheel = f"URL/whl/cu128/torch-2.7.1%2Bcu128-{host.TAG}.whl"
    checkout = project("torch", more=f'[tool.uv.sources]\ntorch = {{ url = "{wheel}" }}\n')
    checkout.run("uv", "lock")
    assert rewrite("cpu", "gtx1080", "h100").code == 0
    hardware(world.H100)
    run = cli("sync", "--json")
    assert (run.code, run.json["replaced"], checkout.installed()["torch"]) == (0, [], "2.7.1+cu128"), run.err


@pytest.mark.skipif(not shutil.which("pdm"), reason="no pdm on PATH")
def test_pdms_editable_line_in_a_dependency_group_is_read(project, cli):
    groups = '[dependency-groups]\ndev = ["-e file:///${PROJECT_ROOT}/lib#egg=lib"]\n'
    checkout = project("torch==2.7.1", more=groups, tool="pdm")
    (checkout.path / "lib").mkdir()
    (checkout.path / "lib/pyproject.toml").write_text('[project]\nname = "lib"\nversion = "1"\n')
    run = cli("sync", "--dry-run", "--json")
    assert (run.code, run.json.get("builds")) == (0, ["torch==2.7.1+cpu"]), run.err


def test_an_index_on_the_command_line_is_asked_for_the_lock_too(project, mirror, cli):
    private = Index().start()
    private.add(Wheel("plain", "0.5"), Wheel("in-house", "1.0"))
    checkout = project("torch", "plain", "in-house")
    mirror.requests.clear()
    with closing(private):
        run = cli("sync", "--index", f"{private.url}/simple")
    assert run.code == 0, run.err
    assert (checkout.installed()["plain"], checkout.installed()["in-house"]) == ("0.5", "1.0")
    assert not mirror.asked_for("in.house|plain")


def test_an_upgrade_is_judged_by_the_lock_that_it_makes(project, mirror, cli, hardware):
    checkout = project("torch<2.13")
    checkout.run("uv", "lock")
    checkout.edit("torch<2.13", "torch")
    before = committed(checkout)
    hardware(world.PASCAL)
    run = cli("sync", "--upgrade-package", "torch")
    assert run.code == 3 and "The lock has torch 2.15.0" in run.err and committed(checkout) == before
    run = cli("sync", "--upgrade-package", "torch", "--relax")
    assert run.code == 0 and checkout.installed()["torch"] == "2.14.0+cu126", run.err


def test_no_binary_takes_no_value_in_uv_sync(project, cli):
    run = cli("sync", "--project", project().path, "--no-binary")
    assert run.code == 0, run.err
