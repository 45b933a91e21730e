"""One build takes the place of another: nothing else changes, and the plan says what does and why."""

import pytest
from support import world
from support.installers import skip_if_older

RTX_4090 = world.machine("8.9", driver="580.95.05")
UV = ("--installer", "uv")


def test_another_variant_keeps_the_installed_version(install, hardware, venv):
    hardware(RTX_4090)
    assert install(*UV, "torch==2.7.1").code == 0
    old = venv.installed()["torch"]
    request = (*UV, "torch", "--on-cpu", "torch")
    assert install(*request, "-U", "--dry-run", "--json").builds == ["torch 2.15.0 cpu"]
    planned = install(*request, "--dry-run", "--json")
    assert (planned.builds, planned.json["packages"][0]["replaces"]) == (["torch 2.7.1 cpu"], old)
    run = install(*request)
    assert f"torch  {old} -> 2.7.1+cpu  2.14.0 is newer than the installed version, which only -U changes" in run.out
    assert venv.installed() == {"torch": "2.7.1+cpu"}


def test_a_kept_version_is_not_called_a_conflict(install, hardware):
    assert install(*UV, "torch==2.7.1").code == 0
    hardware(RTX_4090)
    run = install(*UV, "backbone", "--dry-run", "--explain")
    assert "2.14.0 is newer than the installed version" in run.out and "conflict" not in run.out


def test_on_cpu_is_the_reason_that_a_gpu_build_lost(plan):
    reasons = {
        rival["build"]: rival["reason"]
        for rival in plan(RTX_4090, "torch", "--on-cpu=torch", "--explain").json["rejected"]
    }
    assert reasons["torch 2.15.0+cu132"] == "is a cu132 build, and the CPU was asked for"


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_a_library_that_the_user_named_outlives_the_old_build(install, hardware, venv, installer):
    if installer == "uv":
        skip_if_older("uv", "0.14", "marks every package as requested")
    hardware(RTX_4090)
    assert install("--installer", installer, "torch==2.7.1", "triton").code == 0
    assert install(*UV, "torch==2.7.1", "--on-cpu", "torch").code == 0
    assert venv.installed() == {"torch": "2.7.1+cpu", "triton": "3.1.0"}


def test_the_marks_of_an_old_uv_keep_no_library(install, hardware, venv):
    hardware(RTX_4090)
    assert install(*UV, "torch==2.7.1").code == 0
    for folder in venv.site.glob("*.dist-info"):
        (folder / "REQUESTED").touch()
        with (folder / "RECORD").open("a") as record:
            record.write(f"{folder.name}/REQUESTED,,\n")
    assert install(*UV, "torch==2.7.1", "--on-cpu", "torch").code == 0
    assert venv.installed() == {"torch": "2.7.1+cpu"}
