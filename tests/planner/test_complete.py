import socket
import subprocess
from pathlib import Path

import pytest
from support import world
from support.installers import bare_command
from support.projects import Source
from support.wheels import LINUX, WINDOWS, Wheel
from support.world import CPU, H100, machine

from smartinstall._jobs import planning


@pytest.fixture(autouse=True)
def nothing_is_built(tmp_path, monkeypatch):
    monkeypatch.setenv("BUILD_MARK", str(tmp_path / "built"))
    yield
    assert not (tmp_path / "built").exists()


@pytest.fixture
def deep_conflict(index):
    """Below packages that our own search does not look into."""
    index.add(Wheel("requests", "2.0", ["idna<2"]), Wheel("idna", "1.0"), Wheel("idna", "3.0"))
    return "torch | requests==2.0 | idna==3.0"


def test_a_healthy_file_has_no_warning_and_says_what_was_chosen(rewrite):
    run = rewrite("torch | detector", machine=H100)
    assert (run.code, "warning" in run.err) == (0, False)
    assert "torch 2.15.0+cu132" in " ".join(run.err.split())


def test_a_conflict_among_ordinary_packages_is_a_refusal(rewrite, deep_conflict):
    run = rewrite(deep_conflict)
    assert (run.code, Path("out.txt").exists()) == (3, False)
    assert "in.txt cannot be installed on Linux x86-64, with Python 3.12" in run.err


def test_a_dry_run_meets_the_conflict_that_an_install_would(plan, deep_conflict):
    assert plan(CPU, *deep_conflict.split(" | ")).code == 3


def test_check_with_upgrade_rests_on_the_graph(rewrite, index, cli):
    index.add(Wheel("requests", "2.0", ["idna"]), idna := Wheel("idna", "1.0"))
    assert rewrite("torch | requests").code == 0
    assert cli("rewrite", "out.txt", "--check", "-U", *index.options).code == 0
    idna.yanked = True
    assert cli("rewrite", "out.txt", "--check", "-U", *index.options).code == 3


def test_markers_and_extras_are_the_targets(rewrite, index):
    needs = ['gone; sys_platform == "win32" and extra == "all"', 'gone; python_version < "3.9"']
    index.add(Wheel("requests", "2.0", needs))
    assert rewrite("torch | requests[all]").code == 0
    assert rewrite("torch | requests", machine=machine(os="windows")).code == 0
    assert rewrite("torch | requests[all]", machine=machine(os="windows")).code == 3


@pytest.mark.parametrize("ending", ["gz", "bz2"])
def test_a_source_archive_is_read_and_never_built(rewrite, index, ending):
    index.add(Source("old", "1.0", ["numpy<2"], ending), Source("alone", "1.0", []))
    healthy = rewrite("torch | old | alone")
    assert (healthy.code, "warning" in healthy.err) == (0, False)
    assert rewrite("torch | old | numpy==2.2.6").code == 3


def test_what_only_a_build_could_tell_is_said_to_be_unchecked(rewrite, index):
    index.add(Source("secretive", "1.0"), Wheel("app", "1.0", ["tool @ git+https://vcs.invalid/tool"]))
    run = rewrite("torch | secretive")
    assert run.code == 0 and "The requirements of secretive could not be read, and are unchecked" in run.err


def test_a_line_that_cannot_be_read_may_supply_what_others_need(rewrite, index):
    index.add(Wheel("requests", "2.0", ["private-tool>=3"]))
    run = rewrite(f"torch | requests | git+{index.url}/private_tool.git")
    assert run.code == 0 and "private_tool.git could not be read" in run.err


def test_a_local_projects_requirements_count(rewrite, deep_conflict):
    Path("pyproject.toml").write_text('[project]\nname = "mine"\nversion = "1"\ndependencies = ["requests==2.0"]\n')
    assert rewrite("torch | -e . | idna==1.0").code == 0
    assert rewrite("torch | -e . | idna==3.0").code == 3


def test_source_that_has_wheels_only_for_other_pythons_is_named(rewrite, index):
    old = [Source("fast", "1.0", []), Wheel("fast", "1.0", tag="cp38-cp38-manylinux_2_17_x86_64")]
    index.add(*old, Wheel("fast", "2.0", tag=LINUX))
    run = rewrite("torch | fast==1.0")
    assert run.code == 0 and "fast 1.0 has no wheel for Python 3.12, only for 3.8, so it is compiled" in run.err


def test_what_pip_takes_only_if_it_must_is_no_conflict(rewrite, index):
    index.add(
        Wheel("requests", "2.0", ["beta>=2.0b1", "withdrawn==1.0"]),
        *(Wheel("beta", version) for version in ("1.0", "2.0b2")),
        Wheel("withdrawn", "1.0", yanked=True),
    )
    assert rewrite("torch | requests").code == 0
    assert rewrite("torch | withdrawn").code == 3


def test_a_conflict_counts_only_if_the_chosen_installer_would_meet_it(rewrite, index):
    index.add(Wheel("odd", "1.0", requires_python="<3.12"))
    assert rewrite("torch | odd==1.0").code == 3
    assert rewrite("torch | odd==1.0", "--installer", "uv").code == 0


def test_an_invalid_requirement_is_refused_where_the_real_uv_refuses_it(rewrite, index, tmp_path):
    index.add(Wheel("odd", "1.0", ["numpy>=1.20.*"]))
    bare = [*bare_command("uv"), f"--target={tmp_path / 'bare'}", f"--index-url={index.url}/simple", "odd"]
    is_refused = subprocess.run(bare, capture_output=True, check=False).returncode != 0
    run = rewrite("torch | odd==1.0", "--installer", "uv")
    assert run.code == (3 if is_refused else 0)
    assert ("uv refuses as invalid: numpy>=1.20.*" in run.err) == is_refused
    assert "pip refuses as invalid: numpy>=1.20.*" in rewrite("torch | odd==1.0").err


@pytest.mark.parametrize("line", ["numpy<2.*", "numpy>=1.20<2", "numpy<'2'", "numpy (!=2.2*)", "numpy!=~2.2"])
def test_an_invalid_requirement_is_followed_for_an_installer_that_forgives_it(cli, index, monkeypatch, on_linux, line):
    monkeypatch.setattr("smartinstall._jobs.inputs.uv_version", lambda: (0, 13, 17))
    index.add(Wheel("odd", "1.0", [line]))
    run = cli("lock", "odd", "--machine", "cpu", "--installer", "uv", *index.options)
    assert run.code == 0, run.err
    assert "numpy-1.26.4" in Path("pylock.cpu.toml").read_text()


def test_pip_merges_its_indexes_and_uv_takes_the_first(rewrite, index):
    index.publish("/extra", Wheel("numpy", "1.0"), "/extra/numpy/")
    lines = f"--extra-index-url {index.url}/extra | torch | numpy==2.2.6"
    assert rewrite(lines).code == 0
    assert rewrite(lines, "--installer", "uv").code == 3


def test_uvs_overrides_hold(rewrite, deep_conflict):
    Path("override.txt").write_text("idna==3.0\n")
    assert rewrite(deep_conflict, "--installer", "uv", "--overrides", "override.txt").code == 0


def test_without_dependencies_only_the_lines_must_exist(rewrite, index, deep_conflict):
    index.add(Wheel("pywin32", "306", tag=WINDOWS))
    assert rewrite(deep_conflict, "--no-deps").code == 0
    assert rewrite("torch | pywin32", "--no-deps").code == 3


def test_a_conflict_on_a_cached_page_is_asked_about_again(rewrite, index):
    index.add(Wheel("requests", "2.0", ["idna>=2"]), Wheel("idna", "1.0"))
    assert rewrite("torch | idna").code == 0
    index.add(Wheel("idna", "2.0"))
    assert rewrite("torch | requests").code == 0


def test_with_an_index_out_of_reach_a_conflict_is_only_a_warning(plan, deep_conflict, index):
    index.faults["^/extra"] = lambda handler: handler.send(500)
    run = plan(world.CPU, f"--extra-index-url={index.url}/extra", "--retries=0", "--relax", *deep_conflict.split(" | "))
    assert run.code == 0 and "The other packages are unchecked, as an index is out of reach" in run.err


def test_a_page_that_fails_ends_a_dry_run_and_leaves_no_file(rewrite, plan, deep_conflict, index):
    index.faults["/idna/"] = lambda handler: handler.send(500)
    run = plan(world.CPU, "torch", "requests", "--relax", "--retries=0")
    assert run.code == 1 and "idna/ (HTTP 500)" in run.err
    assert rewrite("torch | requests", "--retries=0").code == 1 and not Path("out.txt").exists()


def test_offline_what_is_not_cached_is_named(rewrite, deep_conflict):
    assert rewrite("torch").code == 0
    run = rewrite(deep_conflict, "--offline")
    assert run.code == 0 and "nothing is known of what requests and idna would bring in" in run.err


@pytest.mark.parametrize(
    "wheels",
    [
        [Wheel("triton", "0.1")],
        [Wheel("sympy", "0.1"), Wheel("sympy", "1.14.0", tag=WINDOWS)],
        [Wheel("sympy", "1.14.0", ["mpmath<1.4"]), Wheel("mpmath", "1.4.0")],
    ],
    ids=["another release", "another system", "further down"],
)
def test_offline_what_a_folder_lacks_does_not_hold_torch_back(cli, profile, tmp_path, wheels):
    request = ["--dry-run", "--json", "--offline", "--machine", profile(H100), "torch"]
    without_folder = cli(*request).builds
    for wheel in wheels:
        (tmp_path / wheel.filename).write_bytes(wheel.data)
    run = cli(*request, f"--find-links={tmp_path}")
    assert run.builds == without_folder and "conflict" not in run.err


def test_offline_no_release_is_passed_over_for_a_package_that_is_not_cached(plan, tmp_path):
    for wheel in (Wheel("app", "2.0", ["uncached"]), Wheel("app", "1.0")):
        (tmp_path / wheel.filename).write_bytes(wheel.data)
    run = plan(CPU, "--offline", f"--find-links={tmp_path}", "app")
    assert "nothing is known of what uncached would bring in" in run.err


def test_where_uv_cannot_be_asked_the_work_goes_on(rewrite, deep_conflict, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(planning, "_SECONDS_TO_RESOLVE", 0)
        assert "unchecked, as the time ran out" in rewrite(deep_conflict).err

    def refuse(*_):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(socket.socket, "listen", refuse)
    run = rewrite(deep_conflict)
    assert run.code == 0 and "unchecked, as uv cannot be run (Permission denied)" in run.err


def test_neither_a_proxy_nor_uvs_settings_come_between(rewrite, index, deep_conflict, monkeypatch):
    monkeypatch.setenv("UV_INDEX", f"{index.url}/elsewhere")
    monkeypatch.setenv("HTTP_PROXY", index.url)
    monkeypatch.delenv("NO_PROXY")
    monkeypatch.delenv("no_proxy", raising=False)
    assert rewrite(deep_conflict).code == 3
    assert index.asked_for("elsewhere|metadata") == []


def test_builds_are_chosen_again_to_suit_packages_that_we_had_not_read(rewrite, index):
    index.add(Wheel("requests", "2.0", ["torch<2.8"]))
    assert rewrite("torch | requests").code == 0
    assert rewrite.result() == ["torch @ 2.7.1+cpu", "requests"]


def test_a_framework_below_a_package_that_we_had_not_read_gets_its_build(rewrite, index):
    index.add(Wheel("requests", "2.0", ["torch"]))
    assert rewrite("requests").code == 0
    assert rewrite.result() == ["torch @ 2.15.0+cpu", "requests"]


def test_an_application_steps_back_for_what_the_build_needs(plan, index):
    index.add(*(Wheel("layers", f"{major}.0", [f"numpy>={major}"]) for major in (1, 2)))
    run = plan(CPU, "torch==2.0.1", "layers")
    assert run.builds == ["torch 2.0.1 cpu"]
    assert {"name": "layers", "old": None, "new": "1.0"} in run.json["transaction"]


def test_an_install_that_fails_on_a_conflict_gives_the_way_out(install, venv, deep_conflict):
    run = install(*deep_conflict.split(" | "))
    assert (run.code, venv.installed()) == (3, {})
    assert "idna==3.0  -> idna==1.0  requests 2.0 needs idna<2" in run.err


def test_an_install_that_fails_for_our_choice_is_done_with_a_better_one(install, venv, index):
    index.add(Wheel("requests", "2.0", ["torch<2.8"]))
    run = install("torch", "requests")
    assert (run.code, venv.installed()["torch"]) == (0, "2.7.1+cpu")


def test_with_nothing_bound_to_hardware_the_failure_is_the_installers(install, deep_conflict):
    assert install("requests==2.0", "idna==3.0").code == 1
