"""Rewrites that solve, ways out and --relax, with real conda and micromamba on a local channel."""

import json
import os
import shlex
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from support import channel as local
from support import world
from support.channel import PYTHON, builds, need

import smartinstall
from smartinstall._conda import search
from smartinstall._conda.program import Program, UnsolvableError
from smartinstall._formats.rewrite_header import undo_rewrite
from smartinstall._jobs.context import Context
from smartinstall._operations.rewrite.environment import environment_would_change
from smartinstall._system.settings import load_settings

BLACKWELL = ("--machine", "rtx5090", "--driver", "580")
MAC = ("--machine", "osx-arm64")
CPU = ("--machine", "cpu")
OLD = "python=3.8 pytorch=1.12.1 torchvision=0.13.1 cudatoolkit=11.3 numpy=1.21.6 tqdm=4.60.0"
ONTO_THE_GPU = {
    "python=3.8": f"python={PYTHON}",
    "pytorch=1.12.1": "pytorch=2.8.0",
    "torchvision=0.13.1": "torchvision=0.23.0",
    "numpy=1.21.6": "numpy=1.26.4",
}
EXPORT = "libgcc-ng=9.1.0=hdf63c60_0 python=3.8.5=hl_0 tqdm=4.60.0=pyh0_0 zlib=1.2.11=hl_0"
FILE = Path("e.yml")


@pytest.fixture(scope="session")
def years(tmp_path_factory):
    return local.publish_several_years(tmp_path_factory.mktemp("conda") / "years")


@pytest.fixture
def write(years, cli, hardware):
    def save(specs, *, pip=(), channel=years):
        items = [*specs.split(), *([{"pip": list(pip)}] if pip else [])]
        FILE.write_text(yaml.safe_dump({"channels": [channel, "nodefaults"], "dependencies": items}))
        return FILE.read_text()

    return save


@pytest.fixture
def rewrite(cli):
    need("micromamba")
    return lambda *words, program="micromamba": cli("rewrite", FILE, "--in-place", "--installer", program, *words)


def changes_in(done):
    rows = (line.split() for line in done.err.splitlines() if line.strip().startswith("line "))
    return {row[2]: None if row[4] == "left" else row[4] for row in rows}


def commands_in(done):
    return [shlex.split(line)[1:] for line in done.err.splitlines() if line.strip().startswith("smartinstall ")]


def dependencies():
    return yaml.safe_load(FILE.read_text())["dependencies"]


def test_a_file_that_solves_is_written_as_the_catalog_would_have_it(write, rewrite, program):
    write("pytorch")
    done = rewrite(*BLACKWELL, program=program)
    assert (done.code, "warning" in done.err) == (0, False), done.err
    assert dependencies() == ["pytorch >=2.7.1 *cuda*", "cuda-version >=12.8,<14"]


def test_a_framework_that_only_the_solver_knows_of_is_steered(write, rewrite):
    write("trainer")
    assert "No framework" not in rewrite(*CPU).err
    assert dependencies() == ["pytorch * *cpu*", "trainer"]


def test_a_linux_export_does_not_pass_on_a_mac(write, rewrite, program):
    text = write(EXPORT)
    done = rewrite(*MAC, program=program)
    assert (done.code, FILE.read_text()) == (3, text), done.err
    assert changes_in(done) == {
        "libgcc-ng=9.1.0=hdf63c60_0": None,
        "python=3.8.5=hl_0": "python=3.8.5",
        "zlib=1.2.11=hl_0": "zlib=1.2.11",
    }
    assert "line 5  libgcc-ng" in done.err


def test_an_old_file_gets_the_nearest_way_onto_the_gpu(write, rewrite, program):
    write(OLD)
    done = rewrite(*BLACKWELL, program=program)
    assert (done.code, changes_in(done)) == (3, ONTO_THE_GPU), done.err


def test_every_suggested_command_works(write, rewrite, cli):
    text = write(OLD)
    relaxing, on_cpu = commands_in(rewrite(*BLACKWELL))
    for command, expected in ((relaxing, "pytorch 2.8.0.* *cuda*"), (on_cpu, "pytorch 1.12.1.* *cpu*")):
        FILE.write_text(text)
        assert (cli(*command).code, expected in dependencies()) == (0, True)


def test_a_relaxed_file_is_stable_and_installs(write, rewrite, cli, monkeypatch):
    text = write(OLD)
    assert changes_in(rewrite(*BLACKWELL, "--relax")) == ONTO_THE_GPU
    relaxed = FILE.read_text()
    assert "".join(line for _, line in undo_rewrite(relaxed, "")[0]) == text
    for words in ([], ["-U"], [*BLACKWELL, "--relax"]):
        assert (rewrite(*words).code, FILE.read_text()) == (0, relaxed)
    assert cli("rewrite", FILE, "--check").code == 0
    assert cli("rewrite", FILE, "--check", "-U", "--installer", "micromamba").code == 0

    expected = {"pytorch": "2.8.0 cuda129", "torchvision": "0.23.0 cuda129"}
    done = cli("-r", FILE, "-p", "ours", "--installer", "micromamba", "--no-verify", *BLACKWELL)
    assert (done.code, builds("ours")) == (0, expected), done.err
    command = [need("micromamba"), "create", "-y", "-p", "./plain", "-f", FILE]
    subprocess.run(command, env=os.environ | {"CONDA_OVERRIDE_CUDA": "13.0"}, check=True)
    assert builds("plain") == expected

    local.hide_programs(monkeypatch)
    done = rewrite("-U")
    assert (done.code, FILE.read_text(), "was not solved" in done.err) == (0, relaxed, True)


def test_an_edit_to_a_relaxed_file_is_followed(write, rewrite, cli):
    write(OLD)
    rewrite(*BLACKWELL, "--relax")
    FILE.write_text(FILE.read_text().replace("- pytorch=1.12.1", "- pytorch=2.13"))
    assert cli("rewrite", FILE, "--check", "--installer", "micromamba").code == 1
    assert changes_in(rewrite())["torchvision=0.13.1"] == "torchvision=0.28.0"


@pytest.mark.parametrize("record", [[], {"pywin32": 1}, {"pywin32": [None]}])
def test_a_damaged_record_of_changes(write, rewrite, record):
    write("python pywin32")
    rewrite(*CPU, "--relax")
    head, rest = FILE.read_text().split("\n", 1)
    marker, _, fields = head.partition(": ")
    FILE.write_text(f"{marker}: {json.dumps(json.loads(fields) | {'relaxed': record})}\n{rest}")
    done = rewrite("-U")
    assert (done.code, "record is damaged" in done.err) == (2, True), done.err


@pytest.mark.parametrize(
    ("specs", "expected"),
    [
        ("python pywin32 tqdm", {"pywin32": None}),
        (f"python={PYTHON} numpy=1.21", {"numpy=1.21": "numpy=1.26"}),
        (f"python={PYTHON} ancient", {f"python={PYTHON}": "python=3.8"}),
        ("python=3.8.2 zlib==1.2.8", {"python=3.8.2": "python=3.8.5", "zlib==1.2.8": "zlib==1.2.11"}),
        ("torch=2.8 torchvision=0.13", {"torchvision=0.13": "torchvision=0.23"}),
    ],
)
def test_the_fewest_changes(write, rewrite, specs, expected):
    write(specs)
    done = rewrite(*CPU)
    assert (done.code, changes_in(done)) == (3, expected), done.err


def test_a_long_export_keeps_the_pins_that_can_stay(write, rewrite):
    tied = [f"lib{number}=1.0=py38hl_0" for number in range(20)]
    write(f"{EXPORT} pytorch=1.12.1=cuda112_mkl_h0_0 {' '.join(tied)}")
    done = rewrite(*BLACKWELL, "--relax")
    assert set(changes_in(done)) == {"python=3.8.5=hl_0", "pytorch=1.12.1=cuda112_mkl_h0_0", *tied}, done.err


@pytest.mark.parametrize(
    ("specs", "machine", "said"),
    [
        ("python nonesuch", CPU, "no nonesuch that installs, for any system"),
        ("python pytorch torchvision", MAC, "no suitable torchvision for osx-arm64"),
        ("python=3.8 pytorch=1.12.1 ancient", (*BLACKWELL, "--require-gpu"), "cannot be installed together"),
    ],
)
def test_with_no_way_out_there_is_no_advice(write, rewrite, specs, machine, said):
    text = write(specs)
    done = rewrite(*machine, "--relax")
    assert (done.code, said in done.err, FILE.read_text()) == (3, True, text), done.err
    assert (commands_in(done), "For the CPU" in done.err) == ([], False)


@pytest.mark.parametrize("specs", ["python=3.8 pytorch=1.12.1 ancient", "old-trainer"])
def test_the_cpu_comes_last(write, rewrite, cli, specs):
    text = write(specs)
    done = rewrite(*BLACKWELL)
    [command] = commands_in(done)
    assert (done.code, command[-2:], cli(*command).code) == (3, ["--on-cpu", "torch"], 0), done.err

    FILE.write_text(text)
    assert "--relax puts torch on the CPU" in rewrite(*BLACKWELL, "--relax").err
    relaxed = FILE.read_text()
    assert (cli("rewrite", FILE, "--check").code, rewrite("-U").code, FILE.read_text()) == (0, 0, relaxed)
    planned = cli("-r", FILE, "--dry-run", "--json", "--installer", "micromamba", *BLACKWELL)
    assert planned.builds == ["pytorch 1.12.1 cpu"]


def test_every_spec_that_matches_nothing_is_named_at_once(years, program):
    found = replace(Program.find(program, ()), lists_every_fault=True)
    arguments = ["--prefix=env", f"--channel={years}", "--override-channels", "zlib=0.1", "tqdm", "numpy=1.21.6=h9"]
    with pytest.raises(UnsolvableError) as failure:
        found.dry_run("create", arguments, {})
    assert failure.value.unmatched == {"zlib", "numpy"}


def test_a_search_that_gives_up_says_so(write, rewrite, monkeypatch):
    monkeypatch.setattr(search, "SECONDS", 0)
    monkeypatch.setattr(search, "SOLVES", 0)
    write(EXPORT)
    done = rewrite(*MAC, "--relax")
    assert (done.code, "gave up after" in done.err, commands_in(done)) == (3, True, [])


def test_what_cannot_be_checked_is_a_warning(write, rewrite, program, tmp_path):
    write("pytorch nonesuch", channel=(tmp_path / "gone").as_uri())
    unreachable = rewrite(*CPU, program=program)
    write("pytorch nonesuch")
    offline = rewrite(*CPU, "--offline", program=program)
    for done in (unreachable, offline):
        assert (done.code, "e.yml was not solved" in done.err) == (0, True), done.err
    assert dependencies() == ["pytorch * *cpu*", "nonesuch"]


def test_channels_with_nothing_for_the_system_show_no_conflict(write, rewrite, channel):
    write("python plain", channel=channel)
    done = rewrite(*MAC)
    assert (done.code, "seem to be empty for osx-arm64" in done.err) == (0, True), done.err


def test_only_a_check_with_upgrade_solves(write):
    need("micromamba")
    data = write(EXPORT).encode()
    context = Context.load(load_settings({"machine": ["osx-arm64"], "installer": "micromamba"}))
    assert not environment_would_change(context, FILE, data, [])
    with pytest.raises(smartinstall.NoBuildError):
        environment_would_change(context, FILE, data, ["-U"])


def test_a_plain_check_does_not_refuse_what_relax_may_mend(write, rewrite):
    write(OLD)
    rewrite(*BLACKWELL, "--relax")
    edited = FILE.read_bytes().replace(b"- pytorch=1.12.1", b"- pytorch=1.13")
    assert environment_would_change(Context.load(load_settings({})), FILE, edited, [])


def test_wheels_get_a_python_that_solves(write, rewrite, index, profile):
    write("python ancient", pip=["torch"])
    done = rewrite("--machine", profile(world.machine(python=PYTHON)), *index.options)
    assert (done.code, dependencies()[0]) == (0, "python=3.8"), done.err


def test_an_install_refuses_with_the_way_out_and_then_takes_it(write, cli, program):
    write("python pywin32 tqdm")
    done = cli("-r", FILE, "-p", "env", "--installer", program)
    assert (done.code, changes_in(done), Path("env").exists()) == (3, {"pywin32": None}, False), done.err
    [command] = commands_in(done)
    assert cli(*command).code == 0
    assert list(Path("env/conda-meta").glob("tqdm-*"))


def test_specs_on_the_command_line_are_relaxed_too(years, hardware):
    need("micromamba")
    words = ["pytorch=1.12.1", "-c", years, "--override-channels"]
    options = {"installer": "micromamba", "machine": "rtx5090", "driver": "580"}
    with pytest.raises(smartinstall.NoBuildError) as refusal:
        smartinstall.plan(words, **options)
    [change] = refusal.value.ways_out[0].changes
    assert change[:3] == ("", "pytorch=1.12.1", "pytorch=2.8.0")


def test_as_of_is_said_not_to_reach_conda(write, rewrite, cli):
    write("python")
    installing = cli("-r", FILE, "--dry-run", "--installer", "micromamba", "--as-of", "2022-01-01")
    for done in (installing, rewrite(*CPU, "--as-of", "2022-01-01")):
        assert (done.code, "--as-of applies only to `pip:` lists" in done.err) == (0, True), done.err


def test_a_refusal_has_the_changes_under_pip_too(write, rewrite, cli, index, profile):
    write(f"python={PYTHON} pywin32", pip=["torch==2.0.1"])
    done = rewrite("--machine", profile(world.BLACKWELL), *index.options)
    assert (done.code, set(changes_in(done))) == (3, {"pywin32", "torch==2.0.1"}), done.err
    [command] = commands_in(done)
    assert changes_in(cli(*command)) == changes_in(done)
    assert cli("rewrite", FILE, "--check").code == 0
