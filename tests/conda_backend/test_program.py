"""What the programs' own settings and messages mean for a request."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support.channel import builds, need

from smartinstall._conda.program import Program, UnsolvableError


@pytest.fixture
def configure(cli, empty_index):
    """Write a .condarc in which a channel's bare name leads to a server that has nothing."""

    def write(**settings):
        Path(".condarc").write_text(json.dumps({"channel_alias": empty_index.url, **settings}))

    return write


@pytest.mark.parametrize("package", ["plain", "trainer"])
def test_a_sites_own_channel_gets_no_other_beside_it(cli, program, channel, hardware, configure, package):
    configure(channels=[channel])
    done = cli("--installer", program, "--dry-run", "--json", package)
    assert done.code == 0, done.err
    assert not [word for word in done.json["command"] if "channel" in word]


def test_a_site_may_redefine_defaults(cli, program, channel, hardware, configure):
    configure(channels=["defaults"], default_channels=[channel])
    assert cli("--installer", program, "--dry-run", "--json", "torch").builds == ["pytorch 2.14.1 cpu"]


def test_a_refusal_says_which_channels_were_searched(cli, mamba, channel, configure):
    configure(channels=[channel])
    done = cli("--installer", "micromamba", "--dry-run", "jax")
    assert (done.code, "-c conda-forge adds" in done.err) == (3, True), done.err


@pytest.mark.parametrize(
    ("configured", "package", "added"),
    [(True, "plain", False), (True, "pytorch", True), (True, "lightning", True), (False, "plain", True)],
)
def test_conda_forge_comes_first_only_for_frameworks_or_for_want_of_another(
    cli, mamba, channel, configure, configured, package, added
):
    Path("conda-forge").symlink_to(Path(channel.removeprefix("file://")))
    configure(channel_alias=Path.cwd().as_uri(), **({"channels": [channel, "conda-forge"]} if configured else {}))
    command = cli("--installer", "micromamba", "--dry-run", "--json", package).json["command"]
    assert ("--channel=conda-forge" in command) is added


def test_an_environment_under_another_root_is_updated_and_not_created_again(mamba, monkeypatch, tmp_path):
    monkeypatch.delenv("CONDA_ENVS_DIRS")
    words = ("-n", "work", "--root-prefix", tmp_path / "elsewhere")
    assert mamba(*words, "pytorch").code == 0
    assert mamba(*words, "plain").code == 0
    assert builds("elsewhere/envs/work") == {"pytorch": "2.14.1 cpu"}


def test_a_wait_for_a_lock_does_not_hide_the_solvers_message(mamba, channel):
    assert mamba("--dry-run", "plain").code == 0
    hold = "import fcntl, sys, time; fcntl.lockf(f := open(sys.argv[1], 'w'), fcntl.LOCK_EX); print(); time.sleep(1)"
    with subprocess.Popen([sys.executable, "-uc", hold, "pkgs/cache/cache.lock"], stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        with pytest.raises(UnsolvableError) as caught:
            Program.find("micromamba", []).dry_run("create", ["-nx", "-c", channel, "--override-channels", "gone"], {})
    assert caught.value.missing == {"gone"}


@pytest.mark.parametrize(
    ("name", "version", "code", "said"),
    [
        ("mamba", "mamba 1.5.8\nconda 24.3.0", 2, "mamba 1.5.8 is too old; smartinstall needs 2.0 or later"),
        ("conda", "conda 23.9.0", 2, "conda 23.9.0 is too old; smartinstall needs 23.11 or later"),
        ("conda", "conda 23.11.0", 1, "no luck"),
    ],
)
def test_a_failure_is_blamed_on_the_release_only_below_the_floor(cli, hardware, monkeypatch, name, version, code, said):
    need("micromamba")
    script = Path(name).absolute()
    script.write_text(f'#!/bin/sh\n[ "$1" = --version ] && echo "{version}" && exit\necho no luck >&2\nexit 1\n')
    script.chmod(0o755)
    monkeypatch.setenv(f"{name.upper()}_EXE", str(script))
    done = cli("--installer", name, "--dry-run", "plain")
    assert (done.code, said in done.err) == (code, True), done.err


@pytest.mark.conda_twin
def test_a_conflict_in_the_classic_solver_names_the_cure(cli, channel, hardware):
    need("conda")
    words = ("--installer", "conda", "-c", channel, "--override-channels", "--dry-run", "--solver=classic")
    done = cli(*words, "legacy", "pytorch=2.13")
    assert (done.code, "--solver=libmamba" in done.err) == (2, True), done.err
