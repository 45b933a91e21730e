"""What `sync` imports once a project's tool has run, and what a failure there means."""

import shutil

import pytest
from support import world
from support.wheels import Wheel

needs_poetry = pytest.mark.skipif(not shutil.which("poetry"), reason="poetry is not on PATH")


@pytest.fixture
def ran(mirror, tmp_path):
    """The file that `painter` leaves when it is imported, which then fails."""
    code = f"open({str(tmp_path / 'ran')!r}, 'w'); import absent"
    mirror.add(Wheel("painter", "1.0", files={"painter/__init__.py": code}))
    return tmp_path / "ran"


def test_a_finding_is_exit_4_unless_uv_may_build_nothing(project, rewrite, cli, ran):
    checkout = project("torch", "painter")
    assert rewrite("cpu").code == 0
    run = cli("sync", "--no-build")
    assert run.code == 0 and "Verified: torch" in run.out and not ran.exists(), run.err
    run = cli("sync")
    assert run.code == 4 and "`import painter` failed" in run.err
    (checkout.path / "uv.toml").write_text("no-build = true\n")
    assert cli("sync", "--frozen").code == 0


@needs_poetry
def test_poetrys_only_binary_turns_the_imports_off(project, cli, hardware, ran, monkeypatch):
    project("torch", "painter", "nvidia-cudnn-cu13", "triton", tool="poetry")
    hardware(world.H100)
    monkeypatch.setenv("POETRY_INSTALLER_ONLY_BINARY", ":all:")
    run = cli("sync")
    assert run.code == 0 and "because of installer.only-binary" in run.out and not ran.exists(), run.err


def test_a_project_with_nothing_bound_to_hardware_runs_no_code(project, cli, ran):
    checkout = project("painter")
    assert cli("sync").code == 0 and "painter" in checkout.installed() and not ran.exists()
