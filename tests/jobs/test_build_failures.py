"""Why a source did not build, from what the installer printed."""

import pytest
from support.projects import Archive

from smartinstall._installers.build_failures import diagnose_build


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_an_install_says_why_a_build_failed(install, index, tmp_path, installer):
    index.add(Archive(tmp_path, "rare", "import Cython"))
    run = install("--installer", installer, "rare")
    assert run.code != 0 and "rare could not be built, as its build imports Cython without requiring it" in run.err


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("error: command 'gcc' failed: No such file or directory", "there is no C++ compiler"),
        ("error: can't find Rust compiler", "it needs a Rust compiler"),
        ("a.c:1:10: fatal error: longintrepr.h: No such file or directory", "it was written for an older Python"),
        ("a.c:1:10: fatal error: mpi.h: No such file or directory", "the system lacks mpi.h"),
        ("error in a setup command: use_2to3 is invalid.", "it was written for older build tools"),
        ("ValueError: no README", "its build ends with: ValueError: no README"),
    ],
)
def test_the_cause(line, cause):
    assert diagnose_build(["Building a", line, "error: Failed to build a"]).startswith(cause)
