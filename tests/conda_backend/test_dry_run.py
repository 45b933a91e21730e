"""A dry run changes nothing, ends as the install does, and knows the whole transaction."""

from pathlib import Path

import pytest
from support.channel import PYTHON, need

from smartinstall._conda.backend import open_conda_backend
from smartinstall._environment.conda import installed_records
from smartinstall._jobs.context import Context
from smartinstall._system.settings import load_settings

H100 = ("--machine", "h100", "--driver", "580")


@pytest.fixture
def solve(channel, hardware, program):
    """The solver's answer for the environment `env`, with nothing of a command around it."""
    need(program)

    def solution(*words, **settings):
        context = Context.load(load_settings({"installer": program, "dry_run": True, **settings}))
        return (
            open_conda_backend(context, ["-p", "env", "-c", channel, "--override-channels", *words]).resolve().solution
        )

    return solution


def versions():
    return {name: f"{record.version} {record.build}" for name, record in installed_records(Path("env")).items()}


def test_the_transaction_is_what_the_install_then_does(solve, mamba, either):
    assert mamba("-p", "env", "--no-verify", "pytorch=2.13", "app").code == 0
    before = versions()
    transaction = solve("pytorch", "plain", machine=["h100"], driver="580").transaction()
    assert transaction == [
        ("cuda-version", "", "13.0 h0_0"),
        ("plain", "", "1.0 h0_0"),
        ("pytorch", "2.13.0 cpu_mkl_h0_0", "2.13.0 cuda130_mkl_h0_0"),
    ]
    assert either("-p", "env", "--no-verify", *H100, "pytorch", "plain").code == 0
    assert versions() == before | {name: new for name, _, new in transaction}


def test_the_transaction_of_a_new_environment_has_the_dependencies(solve):
    added = {name: (old, new) for name, old, new in solve("app").transaction()}
    assert (added["py_base"], added["python"]) == (("", "2.0 pyh0_0"), ("", f"{PYTHON}.0 h0_0"))


def test_the_transaction_has_a_package_that_is_removed(solve, mamba):
    assert mamba("-p", "env", "viewer=1").code == 0
    assert solve("viewer=2").transaction() == [("codec", "1.0 h0_0", ""), ("viewer", "1.0 h0_0", "2.0 h0_0")]
    assert solve("viewer=1").transaction() == []


def test_the_transaction_of_an_explicit_list(solve, mamba, channel):
    assert mamba("-p", "env", "py_base=1").code == 0
    Path("lock.txt").write_text(f"@EXPLICIT\n{channel}/linux-64/py_base-2.0-pyh0_0.tar.bz2\n")
    assert solve("--file", "lock.txt").transaction() == [("py_base", "1.0 pyh0_0", "2.0 pyh0_0")]


@pytest.mark.parametrize(
    ("conda", "pip", "code"),
    [
        ("pytorch", "plain", 0),
        ("nonesuch", "", 1),
        ("pytorch, nonesuch", "", 3),
        ("legacy, pytorch=2.13", "", 3),
        ("app, py_base=3", "", 3),
        ("python", "nonesuch", 1),
        ("pytorch", "nonesuch", 1),
        ("pytorch", "plain==9", 1),
    ],
)
def test_a_dry_run_exits_as_the_install_does(mamba, index, conda, pip, code):
    Path("e.yml").write_text(f"dependencies: [{conda}{f', pip: [{pip}]' if pip else ''}]\n")
    words = (*index.options, "-r", "e.yml", "-p", "env", "--no-verify")
    planned = mamba(*words, "--dry-run")
    assert (planned.code, Path("env").exists()) == (code, False), planned.err
    assert (done := mamba(*words)).code == code, done.err


def test_the_pip_lists_are_planned_beside_a_framework_that_stays(mamba, index):
    assert mamba("-p", "env", "--no-verify", "pytorch=2.5").code == 0
    Path("e.yml").write_text("dependencies: [pytorch, pip: [engine]]\n")
    words = (*index.options, "-r", "e.yml", "-p", "env")
    assert (mamba(*words, "--dry-run").code, mamba(*words).code) == (3, 3)


def test_a_pip_line_that_conda_supplies_need_not_be_on_an_index(mamba, index):
    Path("e.yml").write_text("dependencies: [pytorch, ml_dtypes, pip: [ml-dtypes]]\n")
    assert (done := mamba(*index.options, "-r", "e.yml", "--dry-run")).code == 0, done.err


@pytest.mark.parametrize("place", ["file", "condarc", "constraint"])
def test_the_solver_looks_past_our_pin_and_keeps_to_the_users(solve, mamba, place):
    assert mamba("-p", "env", "--no-verify", "--pin", "pytorch=2.13").code == 0
    pinned = Path("env/conda-meta/pinned")
    Path("r.txt").write_text("-c c.txt\napp\n")
    Path("c.txt").write_text("py-base<2\n" if place == "constraint" else "")
    if place == "file":
        pinned.write_text(f"{pinned.read_text()}py_base <2\nplain 1.0\n")
    elif place == "condarc":
        Path(".condarc").write_text("pinned_packages: [py_base <2, plain 1.0]\n")
    records = solve("pytorch=2.14", "-r", "r.txt").records
    assert "pytorch ==2.13.0" in pinned.read_text()
    assert (records["pytorch"].version, records["py_base"].version, "plain" in records) == ("2.14.1", "1.0", False)


@pytest.mark.conda_twin
@pytest.mark.parametrize("program", ["conda"])
def test_a_bare_name_among_the_users_pins_freezes_its_package_as_it_does_for_conda(solve, mamba):
    assert mamba("-p", "env", "--no-verify", "--pin", "pytorch", "py_base=1").code == 0
    Path("env/conda-meta/history").write_text("")  # so that only a pin can hold py_base
    assert solve("app", "--update-all").records["py_base"].version == "2.0"
    pinned = Path("env/conda-meta/pinned")
    pinned.write_text(f"{pinned.read_text()}py_base\n")
    assert solve("app", "--update-all").records["py_base"].version == "1.0"
