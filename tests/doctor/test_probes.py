"""What every kind of probe has in common: the child process, and the memory of successes."""

import ast
from pathlib import Path

import pytest
from support.wheels import torch

from smartinstall._doctor import probe_script


def torch_that_runs(code):
    wheel = torch("2.15.1", "cpu", tag="py3-none-any")
    wheel.files["torch/__init__.py"] += f"\n{code}"
    return wheel


@pytest.mark.parametrize("name", ["importer_script.py", "walk_script.py"])
def test_the_walk_has_the_syntax_of_the_oldest_python(name):
    assert ast.parse(Path(probe_script.__file__).with_name(name).read_bytes(), feature_version=(3, 7)).body


def test_the_script_has_the_syntax_of_the_oldest_python_and_imports_nothing_of_ours():
    tree = ast.parse(Path(probe_script.__file__).read_bytes(), feature_version=(3, 7))
    assert not [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and node.level]


def test_an_install_trusts_a_success_until_doctor_sees_a_failure(install, doctor, index, tmp_path, monkeypatch):
    runs = tmp_path / "runs"
    index.add_vendor("cpu", torch_that_runs(f"open({str(runs)!r}, 'a').write('x')"))
    for _ in range(2):
        assert "Verified: torch computed on the CPU" in install("--installer", "uv", "torch").out
    assert runs.read_text() == "x"
    assert doctor().code == 0 and runs.read_text() == "xx"
    monkeypatch.setenv("FAKE_TORCH", "boom")
    assert (doctor().code, install("--installer", "uv", "torch").code) == (4, 4)


@pytest.mark.parametrize(
    ("code", "says"),
    [
        ("import sys; print('Numpy is not available', file=sys.stderr); 1 / 0", "Problem (numpy-abi)"),
        ("os.write(2, b'no licence'); os._exit(3)", "it ended Python with exit code 3: no licence"),
        ("os._exit(0)", "it ended Python with exit code 0"),
        ("raise ImportError('see above') from KeyError('cause')", "KeyError: 'cause'"),
    ],
)
def test_a_failed_computation_is_told_by_its_first_exception_and_its_output(doctor, put, code, says):
    put(torch_that_runs(code))
    run = doctor()
    assert run.code == 4 and says in run.out


def test_a_computation_leaves_no_litter_and_is_not_held_up_by_its_threads(doctor, put, tmp_path):
    put(
        torch_that_runs(
            "import threading; threading.Thread(target=time.sleep, args=[600]).start(); open('litter', 'w')"
        )
    )
    assert doctor("--json").json["tests"] == ["torch computed on the CPU"]
    assert not list(tmp_path.rglob("litter"))
