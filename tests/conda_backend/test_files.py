"""Requests that come from requirements files, conda's own lists and package files."""

from pathlib import Path

import pytest
from support import world
from support.channel import PYTHON, builds

from smartinstall._environment.conda import installed_records

PASCAL = ("--machine", "gtx1080", "--driver", "580")


def versions():
    return {name: record.version for name, record in installed_records(Path("env")).items()}


def test_markers_are_for_the_target(mamba, profile):
    Path("r.txt").write_text("plain; sys_platform == 'win32'\nnonesuch; sys_platform == 'linux'\n")
    done = mamba("--dry-run", "--machine", profile(world.machine(os="windows")), "-r", "r.txt")
    assert ("plain" in done.err, "nonesuch" in done.err) == (True, False), done.err  # there is no win-64 folder


@pytest.mark.parametrize(
    ("installed", "named", "expected"),
    [
        ("", "python=3.8", "plain"),
        ("", "python<3.9", "plain"),
        ("python=3.8", "tzdata", "plain"),
        ("", "tzdata", "scikit-learn"),
    ],
)
def test_markers_are_for_the_environments_python(mamba, installed, named, expected):
    if installed:
        assert mamba("-p", "env", installed).code == 0
    Path("r.txt").write_text(f"plain; python_full_version == '3.8.5'\nscikit-learn; python_version == '{PYTHON}'\n")
    assert mamba("-p", "env", "--dry-run", "--json", "-r", "r.txt", named).json["specs"][1:] == [expected]


def test_a_file_whose_markers_rule_out_everything_is_no_error(mamba):
    Path("r.txt").write_text("nonesuch; sys_platform == 'plan9'\n")
    assert mamba("-p", "env", "-r", "r.txt").code == 0


def test_constraints_limit_and_install_nothing(either):
    Path("r.txt").write_text("-c c.txt\napp\ntrainer\n")
    Path("c.txt").write_text(
        "Py-Base>=1,<2\ntorch<2.14\nplain==1.0\nnonesuch==3\ntzdata==2024.1\napp<1; os_name=='x'\n"
    )
    assert (done := either("-p", "env", "-r", "r.txt")).code == 0, done.err
    assert (versions()["py_base"], versions()["pytorch"], "plain" in versions()) == ("1.0", "2.13.0", False)
    assert "py_base" not in Path("env/conda-meta/history").read_text().rpartition("specs:")[2]


def test_a_constraint_changes_an_installed_package_only_if_it_is_needed(either):
    either("-p", "env", "app")
    Path("c.txt").write_text("py-base<2\n")
    for asked, expected in (("plain", "2.0"), ("app", "1.0")):
        Path("r.txt").write_text(f"-c c.txt\n{asked}\n")
        assert (done := either("-p", "env", "-r", "r.txt")).code == 0, done.err
        assert versions()["py_base"] == expected


def test_a_constraint_on_a_named_framework_counts_as_its_pin(mamba):
    Path("r.txt").write_text("-c c.txt\ntorch\n")
    Path("c.txt").write_text("torch==2.5.1+cu118\n")
    assert mamba("--machine", "a100", "--dry-run", "--json", "-r", "r.txt").builds == ["pytorch 2.5.1 cu118"]


def test_a_constraint_that_cannot_be_met_changes_nothing(mamba):
    Path("r.txt").write_text("-c c.txt\napp\n")
    Path("c.txt").write_text("py-base>2\n")
    done = mamba("-p", "env", "-r", "r.txt")
    assert (done.code, "py_base" in done.err, Path("env").exists()) == (1, True, False)


@pytest.mark.parametrize(
    ("text", "specs"),
    [
        (f"# export\r\npython={PYTHON}\r\nplain 1.0 h0_0  # exact\r\n", [f"python={PYTHON}", "plain 1.0 h0_0"]),
        ("\ufeffpytorch=2.5\n", ["pytorch 2.5.* *cpu*"]),
        ("ML-dtypes>=1\nnonesuch; os_name == 'x'\n", ["ml_dtypes >=1"]),
    ],
)
def test_file_takes_condas_format_and_pips(mamba, text, specs):
    Path("list.txt").write_bytes(text.encode())
    assert mamba("--dry-run", "--json", "--file", "list.txt").json["specs"] == specs


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("python=3\n?\n", "list.txt:2: '?' is not a match spec"),
        ("-r gone.txt\n", "cannot read"),
        ("@EXPLICIT\nplain\n", "plain is a name"),
        ("@EXPLICIT\n./plain-1.0-h0_0.conda\n", "nothing else can be installed"),
    ],
)
def test_a_wrong_list_is_a_usage_error(cli, text, said):
    Path("list.txt").write_text(text)
    done = cli("--installer", "conda", "--file", "list.txt", "numpy")
    assert (done.code, said in done.err) == (2, True), done.err


def explicit(channel, *stems):
    Path("lock.txt").write_text("@EXPLICIT\n" + "".join(f"{channel}/linux-64/{stem}.tar.bz2\n" for stem in stems))
    return "--file", "lock.txt"


def test_an_explicit_list_is_installed_as_written_and_proved(either, channel):
    words = ("-n", "work", *explicit(channel, f"python-{PYTHON}.0-h0_0", "pytorch-2.5.1-cpu_mkl_h0_0"))
    done = either(*words)
    assert "Verified: torch computed on the CPU" in done.out, done.err
    assert installed_records(Path("root/envs/work")).keys() == {"python", "pytorch"}
    assert "to install: the right builds are there" in either(*words).out


def test_an_explicit_list_is_checked_against_the_machine(mamba, channel):
    words = ("-p", "env", *explicit(channel, "pytorch-2.13.0-cuda130_mkl_h0_0"))
    refused = mamba(*PASCAL, *words)
    assert (refused.code, "no kernels for the GTX 1080" in refused.err, Path("env").exists()) == (3, True, False)
    done = mamba(*words)
    assert (done.code, "installed as written" in done.err) == (0, True), done.err


def test_micromamba_is_not_let_lay_one_build_over_another(mamba, channel):
    mamba("-p", "env", "pytorch")
    assert mamba("-p", "env", *explicit(channel, "pytorch-2.5.1-cpu_mkl_h0_0")).code == 3


def test_a_package_url_is_a_spec(either, channel):
    either("-p", "env", "pytorch")
    done = either("-p", "env", f"{channel}/linux-64/pytorch-2.5.1-cpu_mkl_h0_0.tar.bz2")
    assert (done.code, builds("env")) == (0, {"pytorch": "2.5.1 cpu"}), done.err


def test_a_framework_that_a_package_url_needs_is_steered(mamba, channel):
    url = f"{channel}/linux-64/trainer-1.0-h0_0.tar.bz2"
    assert mamba(*PASCAL, "--dry-run", "--json", url).builds == ["pytorch 2.13.0 cu129"]


WRONG_FILES = {
    "nul": "- a\0",
    "escaped nul": '- pip: ["./a\\0"]',
    "nul in a channel": 'channels: ["a\\0"]',
    "nul in a variable": 'variables: {A: "\\0"}',
    "unknown escape": '- "\\q"',
    "escape past Unicode": '- "\\U00110000"',
    "escape past an int": '- "\\UFFFFFFFF"',
    "surrogate": 'name: "\\ud800"',
    "deep": "- " + "[" * 5000 + "]" * 5000,
    "huge version": "- numpy=" + "9" * 5000,
    "huge name": "name: " + "9" * 5000,
    "huge channel": "channels: [" + "a" * 200_000 + "]",
    "list in itself": "- pip: &a [*a]",
    "unknown anchor": "- *a",
    "name as a list": "name: [a]",
    "variables as a list": "variables: [a]",
    "variable as a list": "variables: {A: [b]}",
    "loop": "- pip: [./loop]",
    "no such user": "- pip: [~nouser/x]",
}


@pytest.mark.parametrize("case", WRONG_FILES)
def test_a_wrong_environment_file_is_one_line_and_changes_nothing(mamba, case):
    Path("loop").symlink_to("loop")
    text = f"dependencies:\n- plain\n{WRONG_FILES[case]}\n"
    Path("e.yml").write_text(text if "name:" in text else f"{text}name: work\n")
    done = mamba("-re.yml")
    said = [line for line in done.err.splitlines() if not line.endswith(" ...")]
    assert (done.code, len(said), Path("root/envs/work").exists()) == (2, 1, False), done.err


@pytest.mark.parametrize(
    "prefix", ["loop", "loop/x", "~nouser/x", "file/x", "a" * 300, "a\0"], ids=lambda text: repr(text[:9])
)
def test_a_prefix_that_cannot_be_is_one_line(mamba, prefix):
    Path("loop").symlink_to("loop")
    Path("file").touch()
    done = mamba("-p", prefix, "plain")
    assert (done.code, done.err.count("\n")) == (2, 1), done.err


def test_a_listed_build_that_is_newer_than_the_catalog_is_not_refused(mamba, channel):
    done = mamba(*PASCAL, "--dry-run", *explicit(channel, "pytorch-9.0-cuda990_0"))
    assert (done.code, "does not know which GPUs" in done.err) == (0, True), done.err
