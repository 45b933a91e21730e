"""Projects and environments as earlier releases left them, with real uv and Poetry."""

import re
import shutil

import pytest
from support import ROOT, host, world

pytestmark = host.not_on_windows("the stored branches are for Linux")
needs_poetry = pytest.mark.skipif(not shutil.which("poetry"), reason="poetry is not on PATH")
STORED = ROOT / "tests/released/files/team"
LABEL = STORED / "environment/smartinstall-label.pth"  # for the branch gtx1080
WITH_GROUPS = ["uv", "uv-own-entries", "uv-no-label"]


@pytest.fixture
def stored(project, mirror):
    """Checks out a stored project. Its indexes are long gone, so it is pointed at the test's own."""

    def check_out(name):
        checkout = project()
        shutil.copytree(STORED / name, checkout.path, dirs_exist_ok=True)
        (checkout.path / "demo.py").touch()  # for Poetry to install
        for file in checkout.path.glob("*.toml"):
            file.write_text(re.sub(r"http://127\.0\.0\.1:\d+", mirror.url, file.read_text()))
        return checkout

    return check_out


def label(checkout):
    (site,) = checkout.path.glob(".venv/lib/*/site-packages")
    return site / LABEL.name


def sync_with_label(checkout, tool):
    checkout.run(tool, "lock")
    checkout.run("uv", "venv", "--no-project", "--allow-existing", ".venv")
    shutil.copy(LABEL, label(checkout))
    checkout.run(tool, "sync", *(["--refresh"] if tool == "uv" else []))


@pytest.mark.parametrize("name", [*WITH_GROUPS, "uv-workspace", pytest.param("poetry", marks=needs_poetry)])
def test_sync_gives_the_right_build_and_removes_the_label(stored, cli, hardware, name):
    checkout = stored(name)
    sync_with_label(checkout, name.partition("-")[0])
    before = checkout.file.read_bytes()
    hardware(world.PASCAL)
    run = cli("sync")
    assert run.code == 0 and "Verified: torch computed on the Card" in run.out, run.err
    assert (checkout.installed()["torch"], checkout.file.read_bytes()) == ("2.14.0+cu126", before)
    assert not label(checkout).exists()
    assert ("rewrite pyproject.toml --in-place" in run.err) == (name != "uv-no-label")


def test_the_label_of_another_machine_no_longer_counts(stored, cli):
    checkout = stored("uv-own-entries")
    sync_with_label(checkout, "uv")
    assert checkout.installed()["torch"] == "2.14.0+cu126"
    causes = [finding["cause"] for finding in cli("doctor", "--json", "--python", ".venv").json["findings"]]
    assert "environment-label" in causes
    assert cli("sync", "--dry-run").code == 0 and label(checkout).exists()
    run = cli("sync")
    assert (run.code, checkout.installed()["torch"]) == (0, "2.15.0+cpu"), run.err
    assert cli("doctor", "--json", "--python", ".venv").json["findings"] == []


@pytest.mark.parametrize("name", ["uv-own-entries", "uv-no-label"])
def test_a_rewrite_gives_plain_groups_and_keeps_what_the_user_wrote(stored, rewrite, mirror, name):
    checkout = stored(name)
    mirror.add_vendor("cpu", host.torch("2.16.0", "cpu"))
    run = rewrite()
    assert run.code == 0, run.err
    text = checkout.file.read_text()
    assert not re.search("platform_version|>=0|torchvision|include-group", text) and "format = 2" in text
    checkout.run("uv", "sync", "--group", "cpu")
    assert checkout.installed()["torch"] == "2.15.0+cpu", "the branch keeps its builds"
    assert rewrite(options=["--undo"]).code == 0
    assert checkout.file.read_text() == (checkout.path / "original.toml").read_text()


def test_a_rewrite_keeps_what_the_user_added_to_the_entries_that_were_created(stored, rewrite):
    checkout = stored("uv")
    checkout.run("uv", "add", "--frozen", "--dev", "plain")
    assert rewrite().code == 0
    checkout.run("uv", "sync", "--group", "gtx1080")
    found = checkout.installed()
    assert (found["torch"], found["plain"]) == ("2.14.0+cu126", "1.0")


@pytest.mark.parametrize("name", ["uv-own-entries", "uv-no-label", "uv-workspace"])
def test_undo_gives_the_original_back(cli, name):
    assert cli("rewrite", STORED / name / "pyproject.toml", "--check").code == 0
    run = cli("rewrite", STORED / name / "pyproject.toml", "--undo")
    assert (run.out, run.err) == ((STORED / name / "original.toml").read_text(), "")


def test_a_workspace_root_gets_groups_once_it_is_a_project(stored, rewrite):
    checkout = stored("uv-workspace")
    before = checkout.file.read_text()
    assert rewrite().code == 0 and "platform_version" not in checkout.file.read_text()
    assert (checkout.path / "pylock.gtx1080.toml").is_file()
    checkout.file.write_text(f'[project]\nname = "root"\nversion = "0"\nrequires-python = ">=3.10"\n{before}')
    assert rewrite().code == 0
    checkout.run("uv", "sync", "--all-packages", "--group", "gtx1080")
    assert checkout.installed()["torch"] == "2.14.0+cu126"


@needs_poetry
def test_poetrys_branches_give_way_to_locks_for_the_same_machines(stored, rewrite, cli, hardware):
    checkout = stored("poetry")
    sync_with_label(checkout, "poetry")
    run = rewrite()
    assert run.code == 0 and "platform_version" not in checkout.file.read_text(), run.err
    assert sorted(path.name for path in checkout.path.glob("pylock*")) == ["pylock.gtx1080.toml", "pylock.m2.toml"]
    hardware(world.PASCAL)
    run = cli("sync")
    assert (run.code, checkout.installed()["torch"], label(checkout).exists()) == (0, "2.14.0+cu126", False), run.err
    assert checkout.installed()["demo"] == "0"
    checkout.run("poetry", "lock")
    checkout.run("poetry", "add", "--lock", "plain")
    assert checkout.installed()["torch"] == "2.14.0+cu126"
    assert rewrite(options=["--undo"]).code == 0 and "smartinstall" not in checkout.file.read_text()


@pytest.mark.parametrize("arguments", [["plain"], ["--pin"], ["--no-pin"]])
def test_the_uv_function_is_taken_out_of_the_activation_script(install, venv, arguments):
    script = venv.path / "bin/activate"
    own = script.read_text()
    assert install("--installer", "uv", "--no-verify", "--pin", "torch").code == 0
    script.write_text(f"{own}{(STORED / 'activate-ending.sh').read_text()}export MINE=1\n")
    run = install("--installer", "uv", *arguments)
    assert (run.code, script.read_text()) == (0, f"{own}export MINE=1\n")
    assert ("UV_CONSTRAINT=" in run.err) == (arguments != ["--no-pin"])
