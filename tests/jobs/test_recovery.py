"""A swap that is stopped at any of its steps is finished by one rerun, with nothing left behind."""

import shutil

import pytest
from support import world

from smartinstall._installers import transaction
from smartinstall._installers.base import Installer

CUDNN = "nvidia/cudnn/lib/libcudnn.so.9"
ON_PASCAL = {"torch": "2.14.0+cu126", "torchvision": "0.29.0+cu126", "nvidia-cudnn-cu12": "9.1", "triton": "3.1.0"}
ON_CPU = {"torch": "2.15.0+cpu", "torchvision": "0.29.2+cpu"}


@pytest.fixture
def site(install, hardware, venv):
    """Has the builds for an H100, in a machine that now has a Pascal card."""
    hardware(world.H100)
    assert install("--installer", "uv", "--no-verify", "torch", "torchvision").code == 0
    hardware(world.PASCAL)
    return venv.site


def assert_finished(run, venv, site, expected):
    assert run.code == 0 and "Verified: torch and torchvision" in run.out, run.err
    assert venv.installed() == expected | {"numpy": "2.2.6"}
    assert [path.name for pattern in ("~*", "*/~*", "smartinstall*") for path in site.glob(pattern)] == []
    if expected is ON_PASCAL:
        assert (site / CUDNN).read_text() == "for CUDA 12"


@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.parametrize(("machine", "expected"), [([], ON_PASCAL), (["--machine", "cpu"], ON_CPU)], ids=["GPU", "CPU"])
@pytest.mark.parametrize("step", ["before installing", "after installing", "after editing a RECORD", "after removing"])
def test_stopped_between_steps(install, venv, site, monkeypatch, installer, machine, expected, step):
    when, _, what = step.partition(" ")
    owner, name = {
        "installing": (Installer, "install"),
        "editing a RECORD": (transaction, "_remove_from_record"),
        "removing": (Installer, "uninstall"),
    }[what]
    real = getattr(owner, name)

    def stopping(*arguments, **keywords):
        if when == "after":
            real(*arguments, **keywords)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(owner, name, stopping)
        assert install("--installer", installer, *machine, "torch").code == 130
    assert_finished(install("--installer", installer, *machine, "torch"), venv, site, expected)


# Ends pip as SIGKILL would, at the first time that it is about to touch a path with these parts.
KILLER = """
import os, sys
event, *parts = os.environ.get("KILL_AT", "never").split()
def hook(name, arguments):
    is_read = name == "open" and "w" not in str(arguments[1]) and not arguments[2] & os.O_CREAT
    if name == event and not is_read and all(part in str(arguments[:2]) for part in parts):
        os._exit(137)
if any("pip" in word for word in sys.orig_argv[1:3]):
    sys.addaudithook(hook)
"""


@pytest.mark.parametrize(
    "point",
    [
        "os.rename ~orch'",  # its dist-info is moved aside, and its folder not yet
        "open torch version.py",
        "open torch-2.14.0+cu126.dist-info METADATA",
        "open torch-2.14.0+cu126.dist-info RECORD",
        "open torch-2.14.0+cu126.dist-info INSTALLER",
        "shutil.rmtree ~orch",
        "open nvidia_cudnn_cu12 WHEEL",
        "open torchvision __init__.py",  # the companion, which the request does not name, is out
        "shutil.rmtree ~vidia_cudnn_cu13",
    ],
)
def test_pip_killed_within_a_step(install, venv, site, monkeypatch, point):
    (site / "killer.py").write_text(KILLER)
    (site / "killer.pth").write_text("import killer")
    monkeypatch.setenv("KILL_AT", point)
    assert install("torch").code == 1
    monkeypatch.delenv("KILL_AT")
    assert_finished(install("torch"), venv, site, ON_PASCAL)


def test_uv_stopped_after_it_removed_the_old_builds(install, venv, site, monkeypatch):
    def removing_only(installer, *arguments, **keywords):
        installer.uninstall("torch", "torchvision")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Installer, "install", removing_only)
        assert install("--installer", "uv", "torch").code == 130
    assert install("--installer", "uv", "plain").code == 0  # an unrelated request in between
    assert_finished(install("--installer", "uv", "torch"), venv, site, ON_PASCAL | {"plain": "1.0"})


@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.parametrize("lost", ["RECORD", "METADATA"])
def test_what_the_bare_installer_left_half_written(install, venv, site, installer, lost):
    next(site.glob(f"torch-*/{lost}")).unlink()
    shutil.copytree(site / "torch", site / "~orch")
    assert_finished(install("--installer", installer, "torch"), venv, site, ON_PASCAL)


def test_an_ordinary_package_with_no_record_is_not_ours_to_remove(install, venv):
    assert install("--installer", "uv", "plain").code == 0
    for name in ("RECORD", "INSTALLER"):
        next(venv.site.glob(f"plain-*/{name}")).unlink()
    (venv.site / "~backup").mkdir()
    assert install("torch").code == 0
    assert venv.installed()["plain"] == "1.0" and (venv.site / "~backup").is_dir()
