"""Real conda and micromamba, on a local channel. Those marked `real` use conda-forge."""

import json
import os
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest
from support import ROOT, world
from support import channel as local
from support.channel import builds, need

import smartinstall
from smartinstall._system.files import read_toml

PASCAL = ("--machine", "gtx1080", "--driver", "580")
H100 = ("--machine", "h100", "--driver", "580")


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["torch"], "pytorch 2.14.1 cpu"),
        ([*PASCAL, "torch"], "pytorch 2.13.0 cu129"),
        ([*H100, "pytorch"], "pytorch 2.13.0 cu130"),
        ([*H100, *PASCAL[:2], "pytorch"], "pytorch 2.13.0 cu129"),
        (["--machine", "a100", "--driver", "470", "pytorch"], "pytorch 2.5.1 cu118"),
        (["--machine", "cu126", "pytorch"], "pytorch 2.5.1 cu126"),
        (["--machine", "cu126", "pytorch=2.13"], "pytorch 2.13.0 cu129"),
        (["--machine", "a100", "torch==2.5.1+cu118"], "pytorch 2.5.1 cu118"),
        ([*H100, "trainer"], "pytorch 2.13.0 cu130"),
        ([*H100, "legacy"], "pytorch 2.5.1 cu126"),
        ([*H100, "--on-cpu", "torch", "pytorch"], "pytorch 2.14.1 cpu"),
        ([*H100, "faiss"], "faiss 1.10.0 cpu"),
    ],
)
def test_the_solve_gives_the_build_for_the_machine(mamba, words, expected):
    assert mamba("--dry-run", "--json", *words).builds == [expected]


def test_a_written_variant_is_kept_if_it_solves_and_otherwise_replaced(mamba):
    kept = mamba("--machine", "a100", "--dry-run", "--json", "pytorch", "pytorch-cuda=11.8")
    assert kept.builds == ["pytorch 2.5.1 cu118"]
    done = mamba(*H100, "--dry-run", "--json", "legacy", "pytorch", "cuda-version=13.0")
    assert (done.builds, "was written for cu130" in done.err) == (["pytorch 2.5.1 cu126"], True)


def test_a_written_variant_outranks_the_installed_one(mamba, hardware):
    hardware(world.machine("9.0", driver="580.95.05"))
    mamba("-p", "env", "pytorch")
    assert mamba("-p", "env", "--dry-run", "--json", "pytorch", "pytorch-cuda=12.4").builds == ["pytorch 2.13.0 cu129"]


def test_pips_names_get_the_channels_spelling(cli, channel, hardware, program):
    Path("r.txt").write_text("Scikit_Learn>=1\nml-dtypes\nruamel_yaml\ntorch\n")
    done = cli("--installer", program, "-c", channel, "--override-channels", "--dry-run", "--json", "-r", "r.txt")
    assert done.code == 0, done.err
    assert done.json["specs"] == ["scikit-learn >=1", "ml_dtypes", "ruamel.yaml", "pytorch * *cpu*"]


@pytest.mark.parametrize("framework", ["python", "pytorch"])
@pytest.mark.parametrize("path", ["./gone-1-py3-none-any.whl", "wheels/gone-1-py3-none-any.whl", "-e ./gone"])
def test_a_missing_path_under_pip_changes_nothing(mamba, framework, path):
    Path("e.yml").write_text(f"dependencies:\n- {framework}\n- pip:\n  - {path}\n")
    done = mamba("-r", "e.yml", "-p", "env")
    assert (done.code, "(e.yml:4): no such file" in done.err, Path("env").exists()) == (2, True, False), done.err


def test_a_marker_under_pip_decides_what_conda_installs(mamba):
    Path("e.yml").write_text("dependencies:\n- pytorch\n- pip:\n  - torchvision; sys_platform=='win32'\n")
    assert mamba("-r", "e.yml", "--dry-run", "--json").json["specs"] == ["pytorch * *cpu*", "pip"]


def test_the_plan_holds_a_command_that_works(mamba):
    plan = mamba("--dry-run", "--json", "-p", "env", *PASCAL, "torchvision").json
    assert plan["specs"] == ["torchvision * *cuda*", "pytorch >=2.0 *cuda*", "cuda-version >=12,<13"]
    assert not Path("env").exists()
    subprocess.run(plan["command"], env=os.environ | plan["overrides"], check=True)
    assert builds("env") == {"pytorch": "2.13.0 cuda129", "torchvision": "0.28.0 cuda129"}


@pytest.mark.parametrize("program", ["conda", "mamba", "micromamba"])
def test_install_and_prove(cli, channel, hardware, program):
    need(program)
    hardware(world.machine("6.1", driver="580.95.05"))
    words = ("--installer", program, "-c", channel, "--override-channels", "-n", "work")
    done = cli(*words, "torch", "torchvision==0.28.0")
    assert "Verified: torch and torchvision computed on the" in done.out, done.err
    assert builds("root/envs/work") == {"pytorch": "2.13.0 cuda129", "torchvision": "0.28.0 cuda129"}


def test_a_pin_holds_the_plain_program_and_moves_with_our_own_installs(mamba, channel, hardware):
    assert mamba("-p", "env", *PASCAL, "pytorch=2.13").code == 0
    pinned = Path("env/conda-meta/pinned")
    pinned.write_text("numpy <9\n")
    assert mamba("-p", "env", *PASCAL, "--pin", "pytorch").code == 0
    plain = ["micromamba", "--yes", "--prefix", Path("env").absolute(), "-c", channel, "--override-channels"]
    for words in (["update", "--all"], ["install", "torchvision"]):
        subprocess.run([plain[0], *words, *plain[1:]], check=True, env=os.environ | {"CONDA_OVERRIDE_CUDA": "13.0"})
    assert builds("env") == {"pytorch": "2.13.0 cuda129", "torchvision": "0.28.0 cuda129"}
    assert mamba("-p", "env", *H100, "-U", "pytorch", "torchvision").code == 0
    assert "pytorch ==2.13.0 cuda130" in pinned.read_text()
    assert mamba("-p", "env", *H100, "--no-pin", "pytorch").code == 0
    assert pinned.read_text() == "numpy <9\n"


def test_a_right_build_stays_unless_upgraded(mamba):
    assert mamba("-p", "env", "pytorch=2.5").code == 0
    assert "Nothing for micromamba to install" in mamba("-p", "env", "pytorch").out
    assert mamba("-p", "env", "torchvision").code == 0
    assert builds("env") == {"pytorch": "2.5.1 cpu", "torchvision": "0.20.1 cpu"}
    assert mamba("-p", "env", "-U", "pytorch", "torchvision").code == 0
    assert builds("env") == {"pytorch": "2.14.1 cpu", "torchvision": "0.29.1 cpu"}


def test_a_wrong_build_is_swapped_and_a_gpu_build_survives_a_login_node(mamba, hardware):
    mamba("-p", "env", "pytorch")
    hardware(world.machine("9.0", driver="580.95.05"))
    assert mamba("-p", "env", "pytorch").code == 0
    hardware(scheduler="sbatch")
    done = mamba("-p", "env", "torchvision")
    assert (done.code, "Not verified" in done.out) == (0, True), done.err
    assert builds("env") == {"pytorch": "2.13.0 cuda130", "torchvision": "0.28.0 cuda130"}


def test_a_wrong_build_that_matches_every_spec_is_swapped_too(either, hardware):
    either("-p", "env", "pytorch=2.13")
    record = Path("env/conda-meta/pytorch-2.13.0-cpu_mkl_h0_0.json")
    foreign = record.with_name("pytorch-2.13.0-py3_cuda9.2_0.json")  # from a channel with no cuda-version
    foreign.write_text(record.read_text().replace('"cpu_mkl_h0_0"', '"py3_cuda9.2_0"'))
    record.unlink()
    hardware(world.machine("12.0", driver="570.86"))
    assert either("-p", "env", "--dry-run", "--json", "pytorch").builds == ["pytorch 2.13.0 cu129"]


def test_a_framework_that_was_not_named_changes_only_with_upgrade(mamba):
    mamba("-p", "env", "pytorch")
    refused = mamba("-p", "env", "legacy")
    assert (refused.code, "unless -U" in refused.err) == (3, True), refused.err
    assert builds("env") == {"pytorch": "2.14.1 cpu"}


def test_with_no_gpu_in_sight(mamba, hardware, monkeypatch):
    hardware(scheduler="sbatch")
    assert "login node" in mamba("--dry-run", "pytorch").err
    hardware(container=True)
    assert mamba("--dry-run", "--json", "pytorch", "pytorch-cuda=12.4").builds == ["pytorch 2.13.0 cu129"]
    monkeypatch.setenv("CONDA_OVERRIDE_CUDA", "11.8")
    assert mamba("--dry-run", "--json", "pytorch").builds == ["pytorch 2.5.1 cu118"]


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [
        (["mxnet"], 3, "--installer pip"),
        (["--machine", "gfx1100", "pytorch"], 3, "no ROCm build"),
        (["cupy"], 3, "has no CPU build"),
        ([*H100, "pytorch=2.14"], 3, "--on-cpu torch"),
        ([*H100, "--require-gpu", "faiss"], 3, "no build of faiss"),
        (["--machine", "a100", "--driver", "470", "pytorch=2.13"], 3, "needs driver 525"),
        ([*H100, "pytorch", "nonesuch"], 3, "nonesuch"),
        (["nonesuch"], 1, "nonesuch"),
        (["py torch; rm"], 2, "not a match spec"),
        (["--frobnicate", "plain"], 2, "--frobnicate"),
        (["-c", "./nowhere", "plain"], 1, "nowhere"),
    ],
)
def test_a_failure_names_its_cause_and_changes_nothing(mamba, words, code, said):
    done = mamba("-p", "env", *words)
    assert (done.code, said in done.err) == (code, True), done.err
    assert len(done.err.splitlines()) <= 13
    assert not Path("env").exists()


def test_a_folder_of_the_users_is_not_made_an_environment(mamba):
    Path("notes").mkdir()
    Path("notes/a.txt").write_text("mine")
    assert "not a conda environment" in mamba("-p", "notes", "plain").err
    assert Path("notes/a.txt").read_text() == "mine"
    assert "no conda environment is active" in mamba("plain").err


def test_a_missing_program_is_named(cli, monkeypatch):
    monkeypatch.setenv("PATH", "")
    done = cli("--installer", "mamba", "-n", "x", "pytorch")
    assert (done.code, done.err.splitlines()[0]) == (2, "error: mamba is not on PATH")


def test_a_failed_computation_is_exit_4(mamba, monkeypatch):
    monkeypatch.setenv("FAKE_TORCH", "no luck")
    done = mamba("-p", "env", "pytorch")
    assert (done.code, "no luck" in done.err) == (4, True)


def test_neither_installer_overwrites_the_others_torch(mamba, cli, index):
    mamba("-p", "env", "pytorch=2.5")
    done = cli("--python", "env", *index.options, "engine")
    assert (done.code, "--installer conda" in done.err) == (3, True), done.err
    mamba("-p", "other", "python")
    assert cli("--python", "other", *index.options, "torch").code == 0
    assert "pip uninstall torch" in mamba("-p", "other", "pytorch").err


def test_an_environment_file_creates_and_then_updates(cli, channel, index, hardware):
    need("micromamba")
    file = Path("environment.yml")
    file.write_text(
        f"name: work\nchannels: ['{channel}', nodefaults]\nvariables:\n  MODE: fast\ndependencies:\n"
        "  - pytorch=2.13\n  - cpuonly\n  - pip:\n    - backbone\n    - torchvision\n"
    )
    words = ("--installer", "micromamba", *index.options, "-r", file)
    assert (done := cli(*words)).code == 0, done.err
    prefix = Path("root/envs/work")
    assert builds(prefix) == {"pytorch": "2.13.0 cpu", "torchvision": "0.28.0 cpu"}
    assert {path.name.partition("-")[0] for path in (prefix / local.SITE).glob("*.dist-info")} == {
        "backbone",
        "torch",
        "torchvision",
    }
    assert json.loads((prefix / "conda-meta/state").read_text()) == {"env_vars": {"MODE": "fast"}}
    file.write_text(file.read_text().replace("2.13", "2.14"))
    assert cli(*words, "-n", "work").code == 0
    assert builds(prefix)["pytorch"] == "2.14.1 cpu"


def test_a_framework_under_pip_is_planned_before_anything_changes(mamba, index):
    Path("e.yml").write_text("dependencies:\n- python\n- pip:\n  - torch==2.15.0\n")
    assert mamba(*index.options, "-r", "e.yml", "-p", "env", *PASCAL).code == 3
    assert not Path("env").exists()
    assert mamba(*index.options, "-r", "e.yml", "-p", "env", "--json").builds == ["torch 2.15.0 cpu"]


@pytest.mark.parametrize("items", ["torchvision, pytorch-cuda=12.4", "lightning, pip: [torchvision]"])
def test_a_rewritten_file_needs_only_the_plain_program(cli, channel, items):
    Path("e.yml").write_text(f"channels:\n- {channel}\ndependencies:\n- " + items.replace(", ", "\n- "))
    assert cli("rewrite", "e.yml", "--in-place", *PASCAL).code == 0
    command = [need("micromamba"), "create", "-y", "-p", "./env", "-f", "e.yml"]
    subprocess.run(command, env=os.environ | {"CONDA_OVERRIDE_CUDA": "13.0"}, check=True)
    assert builds("env") == {"pytorch": "2.13.0 cuda129", "torchvision": "0.28.0 cuda129"}


def test_the_api(channel, tmp_path, hardware):
    need("micromamba")
    words = ["pytorch", "-c", channel, "--override-channels", "-p", str(tmp_path / "env")]
    assert smartinstall.plan(words, installer="micromamba").specs == ("pytorch * *cpu*",)
    smartinstall.install(words, installer="micromamba")
    assert builds(tmp_path / "env") == {"pytorch": "2.14.1 cpu"}


@pytest.fixture
def conda(tmp_path):
    """Real conda, whose Python finds smartinstall, its entry point and its libraries on PYTHONPATH."""
    program, site = need("conda"), tmp_path / "site"
    (site / "smartinstall-0.dist-info").mkdir(parents=True)
    points = read_toml(ROOT / "pyproject.toml")["project"]["entry-points"]["conda"]
    (site / "smartinstall-0.dist-info/METADATA").write_text("Name: smartinstall\nVersion: 0\n")
    (site / "smartinstall-0.dist-info/entry_points.txt").write_text(f"[conda]\nsmartinstall = {points['smartinstall']}")
    for name in ("smartinstall", "resolvelib", "packaging", "pynvml"):
        origin = Path(find_spec(name).origin)
        origin = origin.parent if origin.name == "__init__.py" else origin
        (site / origin.name).symlink_to(origin)

    def run(*words, **variables):
        variables = os.environ | {"PYTHONPATH": str(site), "SMARTINSTALL_MACHINE": "cpu"} | variables
        return subprocess.run([program, *words], env=variables, cwd=tmp_path, capture_output=True, text=True)

    return run


def test_the_plugin_installs_and_checks_health(conda, channel):
    done = conda("smartinstall", "pytorch", "torchvision", "-p", "./env", "-c", channel, "--override-channels")
    assert "Verified: torch and torchvision computed on the CPU" in done.stdout, done.stderr
    assert "smartinstall found no problem" in conda("doctor", "smartinstall", "-p", "./env").stdout
    sick = conda("doctor", "smartinstall", "-p", "./env", FAKE_TORCH="crash")
    assert (sick.returncode, "smartinstall found a problem" in sick.stdout) == (0, True)
    broken = conda("doctor", "smartinstall", "-p", "./env", SMARTINSTALL_OFFLINE="perhaps")
    assert (broken.returncode, "could not check" in broken.stdout) == (0, True)
    assert conda("smartinstall", "mxnet", "--dry-run").returncode == 3


def test_the_plugin_costs_other_commands_next_to_nothing(conda):
    log = conda("info", PYTHONVERBOSE="1").stderr
    loaded = {line.split("'")[1] for line in log.splitlines() if line.startswith("import 'smartinstall")}
    assert "smartinstall._cli.conda_plugin" in loaded
    assert len(loaded) <= 9


@pytest.mark.real
@pytest.mark.parametrize("program", ["conda", "micromamba"])
def test_conda_forge(cli, hardware, program):
    need(program)
    words = ("--installer", program, "--override-channels")
    for name in ("pytorch", "jax"):
        assert cli(*words, "--dry-run", "--json", *PASCAL, name).json["packages"][0]["variant"][:4] == "cu12"
        assert cli(*words, "--dry-run", "--json", name).json["packages"][0]["variant"] == "cpu"
    assert "Verified: jax and jaxlib computed on the CPU" in cli(*words, "-p", "env", "jax").out
