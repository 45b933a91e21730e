"""Installing on one machine for another. Hardware, containers and schedulers are simulated."""

import shlex
from pathlib import Path

import pytest
from support import world

from smartinstall._model.variant import Variant


@pytest.fixture
def build(cli, index, hardware, profile):
    """Plan requirements.txt with no --machine, on a Linux computer that shows no GPU."""
    if cli("detect", "--json").json["os"] != "linux" or cli("detect", "--json").json["arch"] != "x86_64":
        pytest.skip("the generated GPU wheels are for Linux x86-64")

    def run(text, *arguments, **surroundings):
        hardware(**surroundings)
        Path("requirements.txt").write_text(text)
        return cli("--dry-run", "--json", "-r", "requirements.txt", *index.options, *arguments)

    return run


@pytest.mark.parametrize(("image", "torch"), [("cu126", "2.14.0 cu126"), ("rocm6.3", "2.7.1 rocm6.3")])
def test_a_base_image_sets_the_target(build, image, torch):
    run = build("torch", container=True, image_variant=Variant.parse(image))
    assert run.builds[0] == f"torch {torch}"
    assert f"the target is {image}, as in this base image" in run.err


def test_a_build_argument_overrules_the_image_unless_it_is_empty(build, monkeypatch):
    for value, torch in (("", "2.14.0 cu126"), ("cpu", "2.15.0 cpu"), ("h100", "2.15.0 cu132")):
        monkeypatch.setenv("SMARTINSTALL_MACHINE", value)
        assert build("torch", container=True, image_variant=Variant.parse("cu126")).builds == [f"torch {torch}"]


def test_another_container_keeps_a_written_variant_or_names_the_way_out(build):
    assert build("torch==2.7.1+cu128", container=True).builds == ["torch 2.7.1 cu128"]
    run = build("torch", container=True)
    assert run.builds == ["torch 2.15.0 cpu"]
    assert len([line for line in run.err.splitlines() if "--machine" in line]) == 1


def test_a_login_node_needs_a_machine(build):
    run = build("torch", scheduler="sbatch")
    assert run.code == 3 and "--machine node.json" in run.err


def test_a_profile_from_a_gpu_node_drives_a_login_node(cli, install, hardware, venv, tmp_path, monkeypatch):
    hardware(world.PASCAL)
    Path("node.json").write_text(cli("detect", "--json").out)
    hardware(scheduler="sbatch")
    monkeypatch.setenv("SMARTINSTALL_CACHE_DIR", str(tmp_path / "cache"))
    run = install("--machine", "node.json", "--no-cache-dir", "torch")
    assert (run.code, venv.installed()["torch"]) == (0, "2.14.0+cu126")
    assert "the plan is for another machine" in run.out
    assert "\x1b" not in run.out + run.err and not (tmp_path / "cache").exists()


def test_a_fleet_gets_one_build_or_the_pair_that_conflicts(plan, profile):
    pascal, blackwell = profile(world.PASCAL), profile(world.BLACKWELL)
    assert plan(world.H100, "--machine", pascal, "torch").builds == ["torch 2.14.0 cu126"]
    run = plan(world.H100, "--machine", pascal, "--machine", blackwell, "torch")
    assert run.code == 3 and f"{pascal} and {blackwell} conflict" in run.err


def variables(run):
    return dict(word.split("=", 1) for word in shlex.split(run.out))


@pytest.mark.parametrize(
    ("machine", "values"),
    [
        (
            world.machine("8.6", "6.1", "8.6", driver="580.95.05"),
            ["sm_61 sm_86", "580.95.05", "cu126", "13.0", "6.1;8.6", "cu126"],
        ),
        # uv is given the variant of the newest torch that runs, which need not be the tag.
        (world.A100, ["sm_80", "550.144.03", "cu126", "12.4", "8.0", "cu124"]),
        (world.H100, ["sm_90", "580.178.04", "cu132", "13.0", "9.0", "cu130"]),
        (world.BLACKWELL, ["sm_120", "575.57.08", "cu129", "12.9", "12.0", "cu129"]),
        (world.machine("12.0", driver="572.16", os="windows"), ["sm_120", "572.16", "cu128", "12.8", "12.0", "cu128"]),
        (world.CPU, ["cpu", "", "cpu", "", "", "cpu"]),
        (world.mac("15.1"), ["osx-arm64", "", "cpu", "", "", "cpu"]),
        ("cu118", ["cu118", "", "cu118", "11.8", "", "cu118"]),
        ("rocm6.4", ["rocm6.4", "", "rocm6.4", "", "", "cpu"]),
    ],
)
def test_variables_for_other_tools(cli, profile, machine, values):
    names = "SMARTINSTALL_MACHINE SMARTINSTALL_DRIVER UV_TORCH_BACKEND CONDA_OVERRIDE_CUDA TORCH_CUDA_ARCH_LIST"
    found = variables(cli("detect", "--format", "env", "--machine", profile(machine)))
    assert found == dict(zip([*names.split(), "PYTORCH_FLAVOR"], values, strict=True))


@pytest.mark.parametrize("machine", [world.PASCAL, world.A100, world.BLACKWELL, world.machine("gfx1100")])
def test_the_variables_carry_the_choice(build, cli, plan, hardware, monkeypatch, machine):
    expected = plan(machine, "torch").builds
    hardware(machine)
    for name, value in variables(cli("detect", "--format", "env")).items():
        monkeypatch.setenv(name, value)
    assert build("torch", container=True).builds == expected
