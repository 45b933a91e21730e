"""Which interpreter `--python` means. The commands on PATH are small programs of the tests' own."""

import shutil
import sys

import pytest
from support.host import write_program

from smartinstall import UsageError
from smartinstall._environment import interpreter
from smartinstall._environment.interpreter import locate

STORE_STUB = "raise SystemExit('Python was not found')"
# Answers the probe as a Python of this version would.
PYTHON = """
import json, sys
version = {version}
print(json.dumps({{"executable": {path!r}, "free_threaded": False, "markers": {{"python_version": version}}}}))
"""


@pytest.fixture
def windows(tmp_path, monkeypatch):
    """Choose as on Windows. Gives the function that puts a command on PATH."""
    monkeypatch.setattr(interpreter, "_IS_WINDOWS", True)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.chdir(tmp_path)
    for name in ("python", "python3"):
        write_program(tmp_path / "bin" / name, STORE_STUB)

    def add(name, version):
        write_program(tmp_path / "bin" / name, PYTHON.format(version=version, path=str(tmp_path / name)))
        return str(tmp_path / name)

    return add


def test_the_stores_stubs_are_passed_over(windows):
    with pytest.raises(UsageError, match="no such interpreter"):
        locate("3")
    launchers = windows("py", "'3.13'")
    assert locate("3") == launchers
    on_path = windows("python", "'3.12'")
    assert locate("3") == on_path


def test_a_version_is_the_one_on_path_or_else_the_launchers(windows):
    on_path = windows("python", "'3.12'")
    with pytest.raises(UsageError, match="no such interpreter"):
        locate("3.11")
    launchers = windows("py", "sys.argv[1].removeprefix('-')")
    assert (locate("3.12"), locate("3.11")) == (on_path, launchers)


def test_a_command_and_a_version_name_a_real_environment(cli, venv, monkeypatch):
    monkeypatch.setenv("PATH", str(venv.python.parent))
    for name in ("python", "{}.{}".format(*sys.version_info)):
        assert venv.python.samefile(locate(name))
        assert cli("detect", "--python", name).code == 0


def test_a_shim_that_does_not_run_gives_its_own_reason(cli, tmp_path):
    write_program(tmp_path / "python3.12", "import sys; sys.exit('pyenv: python3.12: command not found')")
    run = cli("detect", "--python", shutil.which("python3.12", path=tmp_path))
    assert run.code == 2 and "does not run as a Python interpreter\n  pyenv: python3.12: command not found" in run.err
