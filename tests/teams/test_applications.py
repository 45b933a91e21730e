"""An application's frameworks live in its branches alone, and the branches outlast a team's edits. Real uv."""

import shutil
import subprocess

import pytest
from support import host, world
from support.wheels import Wheel


@pytest.fixture
def check(cli):
    return lambda: cli("rewrite", "pyproject.toml", "--check")


def test_no_bare_uv_command_brings_another_build(project, rewrite, cli, hardware):
    checkout = project("detector", "torch>=2", more='[dependency-groups]\ndev = ["torchvision"]\n')
    assert rewrite("cpu", "gtx1080").code == 0
    hardware(world.PASCAL)
    run = cli("sync")
    assert run.code == 0 and "Give `uv sync` --group=gtx1080" in run.out and "undoes" not in run.err, run.err
    checkout.run("uv", "add", "plain")
    checkout.run("uv", "run", "python", "-c", "")
    assert (checkout.installed()["torch"], checkout.installed()["torchvision"]) == ("2.14.0+cu126", "0.29.0+cu126")
    assert cli("doctor", "--python", ".venv").code == 0
    checkout.run("uv", "sync")
    assert sorted(checkout.installed()) == ["backbone", "detector", "plain"]
    finding = cli("doctor", "--json", "--python", ".venv").json["findings"][0]
    assert finding["cause"] == "no-branch" and "`smartinstall sync`" in finding["fix"]


@pytest.mark.parametrize(
    ("more", "moves"),
    [
        ('[build-system]\nrequires = []\nbuild-backend = "x"\n', False),
        ("[tool.uv]\npackage = true\n", False),
        ('classifiers = ["Private :: Do Not Upload"]\n[tool.uv]\npackage = true\n', True),
        ('[build-system]\nrequires = []\nbuild-backend = "x"\n[tool.uv]\npackage = false\n', True),
    ],
)
def test_a_librarys_requirements_never_change(project, rewrite, more, moves):
    checkout = project("torch>=2", more=more)
    assert rewrite("cpu", "gtx1080").code == 0
    assert ("\ndependencies = []\n" in checkout.file.read_text()) == moves


def test_a_package_that_is_tied_to_a_release_moves_too(project, rewrite, check):
    checkout = project("engine", "plain")
    assert rewrite("gtx1080", "h100", options=["--releases=newest"]).code == 0
    assert {"engine==1.0", f"torch=={host.TORCH_2_7_ON_PASCAL}"} <= checkout.exported("--group=gtx1080")
    assert {"engine==2.0", "torch==2.15.0+cu132"} <= checkout.exported("--group=h100")
    assert checkout.exported() == {"plain==1.0"}
    checkout.edit("['engine']", "['engine>=2']")
    assert "has engine 1.0" in check().err


def test_a_rival_distribution_needs_no_stand_in(project, rewrite):
    checkout = project("reader", "onnxruntime")
    assert rewrite("cpu", "a100").code == 0
    runtimes = {line for line in checkout.exported("--group=a100") if line.startswith("onnxruntime")}
    assert runtimes == {"onnxruntime-gpu==1.20.1"} and not (checkout.path / ".smartinstall").exists()


@pytest.mark.parametrize("line", ["numpy", "numpy<2"])
def test_our_limit_on_numpy_holds_for_a_bare_command_too(project, rewrite, line):
    checkout = project("torch==2.0.1", line)
    before = checkout.file.read_bytes()
    assert rewrite("cpu", "gtx1080").code == 0
    assert checkout.exported() == {"numpy==1.26.4"}
    assert rewrite(options=["--undo"]).code == 0 and checkout.file.read_bytes() == before


def test_a_lock_of_a_rewritten_application_has_its_frameworks(project, rewrite, cli):
    checkout = project("torch<2.8")
    assert rewrite("cpu", "gtx1080").code == cli("lock").code == 0
    assert 'version = "2.7.1+cpu"' in (checkout.path / "pylock.cpu.toml").read_text()


@pytest.mark.parametrize("library", [False, True])
def test_check_fails_only_for_what_the_branches_do_not_satisfy(project, rewrite, check, library):
    checkout = project("torch>=2", "numpy>=1.20", library=library)
    assert rewrite("cpu", "gtx1080").code == 0
    checkout.run("uv", "add", "--no-sync", "plain", "numpy>=1.26")
    checkout.edit("torch>=2'", "torch>=2.7'") if not library else checkout.edit("torch>=2", "torch>=2.7")
    assert check().code == 0
    checkout.run("uv", "add", "--no-sync", "detector")
    assert "the group cpu lacks torchvision" in check().err
    assert ("backbone requires torch outside the branches" in check().err) != library
    assert rewrite().code == check().code == 0
    checkout.run("uv", "lock")
    assert check().code == 0
    checkout.edit("torch>=2.7", "torch>=2.15")
    run = check()
    assert run.code == 1 and "has torch 2.14.0, and the project requires >=2.15" in run.err


def test_check_follows_the_list_of_machines(project, rewrite, check):
    checkout = project("torch")
    assert rewrite("cpu", "gtx1080").code == 0
    checkout.edit('machines = ["cpu", "gtx1080"]', 'machines = ["cpu", "h100"]')
    assert "no branch suits h100" in check().err and "no machine is called gtx1080" in check().err
    assert rewrite().code == check().code == 0 and "gtx1080" not in checkout.file.read_text()


@pytest.mark.skipif(not shutil.which("git"), reason="git is not on PATH")
def test_two_bumps_merge(project, rewrite, check):
    checkout = project()
    checkout.edit("[]", '[\n    "numpy>=1.20",\n    "torch",\n    "backbone",\n    "plain>=0.5",\n]')
    assert rewrite("cpu", "gtx1080").code == 0
    base = checkout.file.read_text()
    (checkout.path / "base").write_text(base)
    for old, new, name in [("numpy>=1.20", "numpy>=1.26", "theirs"), ("plain>=0.5", "plain>=1.0", "pyproject.toml")]:
        checkout.file.write_text(base.replace(old, new))
        assert rewrite().code == 0
        (checkout.path / name).write_text(checkout.file.read_text())
    subprocess.run(["git", "merge-file", "pyproject.toml", "base", "theirs"], check=True)
    assert check().code == 0 and "numpy>=1.26" in checkout.file.read_text()


def test_a_formatter_does_no_harm(project, rewrite, check):
    checkout = project("torch", "backbone")
    assert rewrite("cpu", "gtx1080").code == 0
    checkout.edit('["torch==2.14.0"]', "[\n  'torch == 2.14',\n]")
    checkout.edit('{ group = "cpu" }, { group = "gtx1080" }', '{group="gtx1080"},{group="cpu"}')
    formatted = checkout.file.read_bytes()
    assert check().code == rewrite().code == 0 and checkout.file.read_bytes() == formatted


def test_an_exclusion_of_the_projects_own_stays(project, rewrite, mirror):
    mirror.add(Wheel("other", "1.0", ["torch", "plain"]))
    own = '[tool.uv]\nexclude-dependencies = [{ package = { name = "other" }, dependencies = ["torch"] }, "plain"]\n'
    checkout = project("other", "backbone", more=own)
    before = checkout.file.read_bytes()
    assert rewrite("cpu", "gtx1080").code == 0
    assert checkout.exported() == {"other==1.0", "backbone==1.0"}
    assert rewrite(options=["--undo"]).code == 0 and checkout.file.read_bytes() == before


def test_moved_lines_go_back_after_they_were_sorted_or_added_to(project, rewrite):
    checkout = project("torch", "plain", more="[dependency-groups]\ndev = ['torchvision']\n")
    expected = checkout.file.read_text().replace("'plain']", "'plain', 'numpy']")
    assert rewrite("cpu", "gtx1080").code == 0
    checkout.edit("['torch', 'torchvision']", "['numpy', 'torchvision', 'torch']")
    assert rewrite(options=["--undo"]).code == 0 and checkout.file.read_text() == expected


def test_check_passes_for_a_workspace_whose_member_requires_the_framework(project, rewrite, check):
    checkout = project("plain", more='[tool.uv.workspace]\nmembers = ["lib"]\n')
    member = checkout.path / "lib/pyproject.toml"
    member.parent.mkdir()
    member.write_text('[project]\nname = "lib"\nversion = "1"\ndependencies = ["torch<2.8"]\n')
    assert rewrite("cpu", "gtx1080").code == check().code == 0
    assert f"torch=={host.TORCH_2_7_ON_PASCAL}" in checkout.exported("--package=lib", "--group=gtx1080")
    member.write_text(member.read_text().replace('"torch<2.8"', '"torch<2.8", "torchvision"'))
    assert "lacks torchvision" in check().err


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("\ncpu = [", '\nbench = ["torch"]\ncpu = [', "the group bench requires torch outside the branches"),
        ("\nconflicts", '\nconstraint-dependencies = ["torch<2.8"]\nconflicts', "the project requires <2.8"),
    ],
    ids=["group", "constraint"],
)
def test_check_sees_a_new_group_and_a_constraint(project, rewrite, check, old, new, reason):
    checkout = project("torch")
    assert rewrite("cpu", "gtx1080").code == 0
    checkout.edit(old, new)
    assert reason in check().err
    assert rewrite().code == check().code == 0


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\nconflicts", '\ndefault-groups = ["dev", "cpu"]\nconflicts'),
        ('"plain"]', '"plain", { include-group = "cpu" }]'),
        ("conflicts = [\n", 'conflicts = [\n    [{ group = "gtx1080" }, { group = "dev" }],\n'),
        ('name = "pytorch-cpu"\n', 'name = "pytorch-cpu"\nauthenticate = "never"\n'),
    ],
    ids=["default", "included", "conflict", "index"],
)
def test_what_the_user_says_of_our_branches_is_kept(project, rewrite, check, old, new):
    checkout = project("torch", more='[dependency-groups]\ndev = ["plain"]\n')
    original = checkout.file.read_bytes()
    assert rewrite("cpu", "gtx1080").code == 0
    checkout.edit(old, new)
    edited = checkout.file.read_bytes()
    assert check().code == rewrite().code == 0 and checkout.file.read_bytes() == edited
    assert rewrite("h100").code == check().code == 0
    checkout.run("uv", "lock")
    assert rewrite(options=["--undo"]).code == 0 and checkout.file.read_bytes() == original


def test_a_branch_that_was_deleted_is_written_again(project, rewrite, check):
    checkout = project("torch")
    assert rewrite("cpu", "gtx1080").code == 0
    checkout.edit('cpu = ["torch==2.14.0"]\n', "")
    assert check().code == 1 and rewrite().code == check().code == 0


@pytest.mark.parametrize("name", ["old", "cu118"])
def test_a_branch_that_was_added_by_hand_leaves_ours_as_they_are(project, rewrite, check, name):
    checkout = project("torch")
    assert rewrite("cpu", "gtx1080").code == 0
    checkout.edit("\ncpu = [", f'\n{name} = ["torch==2.7.1"]\ncpu = [')
    checkout.edit('{ group = "gtx1080" }]', f'{{ group = "gtx1080" }}, {{ group = "{name}" }}]')
    edited = checkout.file.read_bytes()
    assert check().code == rewrite().code == 0 and checkout.file.read_bytes() == edited
    assert rewrite("h100").code == check().code == 0
    assert "torch==2.7.1" in checkout.exported(f"--group={name}")
    assert "torch==2.14.0+cu126" in checkout.exported("--group=gtx1080")
