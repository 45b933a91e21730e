"""The walk through a script's imports, against Python itself: it must fail just where a real run does."""

import json
import subprocess
import sys

import pytest
from support.clones import write_files

from smartinstall._doctor import probe_script
from smartinstall._installers.environments import find_installed_python

OPTIONAL = "try:\n    {}\nexcept ImportError:\n    {}\n"
GUARD = "if __name__ == '__main__':\n    "
WORK = "def work(*_): return True\n"


@pytest.fixture(scope="module", params=["this", "3.7"])
def python(request):
    return sys.executable if request.param == "this" else find_installed_python("3.7") or pytest.skip("needs 3.7")


@pytest.fixture
def walk(tmp_path, python):
    """Returns the errors for each script. `site` stands for the installed packages."""

    def run(files, scripts=("train.py",)):
        project, site = write_files(tmp_path / "project", files), tmp_path / "site"
        write_files(
            site, {"lib/__init__.py": "real = 1\ndef f(a=1): return id", "lib/sub.py": "", "rotten.py": "import gone"}
        )
        described = [
            {"file": str(path), "first_folder": str(path.parent), "module": "", "is_package": False}
            for path in (project / script for script in scripts)
        ]
        task = {"function": "walk_scripts", "keeps_stderr": True, "paths": [str(site)]}
        task["arguments"] = {"folder": str(project), "scripts": described}
        (tmp_path / probe_script.TASK).write_text(json.dumps(task))
        subprocess.run([python, "-B", probe_script.__file__, tmp_path], check=False)
        *answers, last = map(json.loads, (tmp_path / probe_script.ANSWERS).read_text().splitlines())
        assert last == {"exception": None}
        errors = []
        for answer in answers:
            if "script" in answer:
                errors.append([])
            elif "failed" in answer:
                errors[-1].append(answer["raised"]["message"])
        return errors

    return run


@pytest.mark.parametrize(
    ("script", "others", "error"),
    [
        ("import lib.sub, json as j\nfrom lib import real", {}, ""),
        ("import rotten", {}, "gone"),
        ("from lib import gone", {}, "gone"),
        ("import sys\nif sys.version_info[0] >= 3:\n    import gone", {}, "gone"),
        ("import sys\nif sys.version_info[0] < 3:\n    import gone", {}, ""),
        ("from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    import gone", {}, ""),
        (f"{WORK}if not work():\n    import gone", {}, ""),
        (f"{WORK}result = work()\nif result is None:\n    import gone", {}, ""),
        ("import warnings\nwith warnings.catch_warnings():\n    import gone", {}, "gone"),
        ("import contextlib\nwith contextlib.suppress(ImportError):\n    import gone", {}, ""),
        ("class A:\n    import gone", {}, "gone"),
        (OPTIONAL.format("import gone", "gone = None"), {}, ""),
        (OPTIONAL.format("import gone", "import lib"), {}, ""),
        (OPTIONAL.format("import lib", "import gone"), {}, ""),
        (OPTIONAL.format("import other", "import gone"), {}, "gone"),
        (OPTIONAL.format("import gone", "raise RuntimeError('no gone')"), {}, "gone"),
        ("import sys\n" + OPTIONAL.format("import gone", "sys.exit('no gone')"), {}, "gone"),
        (OPTIONAL.format("import gone; HAS = True", "HAS = False") + "if HAS:\n    import gone.more", {}, ""),
        (OPTIONAL.format("import gone", "gone = None") + "if not gone:\n    raise ImportError('no gone')", {}, "gone"),
        (OPTIONAL.format("import own", "pass"), {"own.py": "import gone"}, ""),
        (OPTIONAL.format("import lib", "pass") + "else:\n    import gone", {}, "gone"),
        ("try:\n    import gone\nexcept KeyError:\n    pass", {}, "gone"),
        (
            "def f(): 1 / 0\ntry:\n    f(); OK = True\nexcept Exception:\n    OK = False\nif OK:\n    import gone",
            {},
            "",
        ),
        ("def later():\n    import gone", {}, ""),
        (f"def cli(x):\n    import gone\n{GUARD}cli(print())", {}, "gone"),
        (f"def main(*_):\n    import gone\nimport functools\n{GUARD}functools.reduce(main, [1, 2])", {}, "gone"),
        (f"{WORK}def cli():\n    if work():\n        return\n    import gone\n{GUARD}cli()", {}, ""),
        ("import own", {"own.py": f"{GUARD}import gone"}, ""),
        ("import importlib\nimportlib.import_module('gone')", {}, "gone"),
        ("import lib\nkind = lib.gone", {}, "gone"),
        ("import lib\ndef f(kind=lib.gone): pass", {}, "gone"),
        ("import lib\nclass A(lib.gone): pass", {}, "gone"),
        ("from __future__ import annotations\nimport lib\ndef f(x: lib.gone): pass", {}, ""),
        ("import lib\nlib.gone = 1\nkind = lib.gone", {}, ""),
        (f"{WORK}import lib\nlib.gone = work()\nkind = lib.gone", {}, ""),
        ("import lib\nkind = lib.gone if hasattr(lib, 'gone') else lib.real", {}, ""),
        ("import lib\n@lib.f(gone=1)\ndef g(): pass", {}, "gone"),
        ("import lib\n@lib.f(a=1)\ndef g(): pass", {}, ""),
        ("from own import gone", {"own.py": "x = 1"}, "gone"),
        ("from own import x, y, z", {"own.py": f"{WORK}x = work()\nfor y in [1]:\n    import json as z"}, ""),
        ("from own import x", {"own.py": "globals().update(x=1)"}, ""),
        ("from own import x", {"own.py": "def f():\n    global x\n    x = 1\nf()"}, ""),
        ("from own import x", {"own.py": "def __getattr__(name): return [] if name == '__path__' else 1"}, ""),
        ("from own import x", {"own.py": "from more import *", "more.py": "x = repr(1)"}, ""),
        ("from pk import *", {"pk/__init__.py": "__all__ = ['a']", "pk/a.py": "import gone"}, "gone"),
        ("from pk import gone", {"pk/__init__.py": ""}, "gone"),
        (
            "import pk",
            {"pk/__init__.py": "from . import a", "pk/a.py": "from . import b", "pk/b.py": "from . import a"},
            "",
        ),
        ("import a", {"a.py": "from b import x\ngone = 1", "b.py": "from a import gone\nx = 1"}, "gone"),
        ("import own", {"own.py": "print 'gone'"}, "gone"),
        ("from lib.gone import x", {"lib/gone.py": "x = 1"}, "gone"),
        ("import os, sys\nsys.path.append(os.path.join(os.path.dirname(__file__), 'a'))\nimport b", {"a/b.py": ""}, ""),
        (
            "import sys, pathlib\nsys.path.insert(0, str(pathlib.Path(__file__).resolve().parent / 'a'))\nimport b",
            {"a/b.py": ""},
            "",
        ),
        ("import warnings\ndef quiet(*_): pass\nwarnings.warn = quiet\nimport lib", {}, ""),
    ],
)
def test_the_walk_agrees_with_a_real_run(walk, python, tmp_path, script, others, error):
    ((*errors,),) = walk({"train.py": script, **others})
    starter = (
        f"import runpy, sys; sys.path.append({str(tmp_path / 'site')!r}); runpy.run_path('train.py', None, '__main__')"
    )
    real = subprocess.run([python, "-B", "-c", starter], cwd=tmp_path / "project", capture_output=True, text=True)
    assert bool(real.returncode) == bool(error), real.stderr
    assert bool(errors) == bool(error) and (not errors or error in errors[0] or "print" in errors[0])


def test_nothing_of_the_program_is_run(walk, tmp_path):
    train = """
        import os, pathlib, shutil, subprocess, own
        def mark(*_): open("marked", "w")
        @mark
        class A(metaclass=mark): mark()
        pathlib.Path("marked").touch()
        result = [os.mkdir(name) for name in ["marked"]]
        os.remove("own.py")
        while True: mark()
    """
    assert walk({"train.py": train, "own.py": "open('marked', 'w')"}) == [[]]
    assert sorted(path.name for path in (tmp_path / "project").iterdir()) == ["own.py", "train.py"]


def test_every_failure_is_found_in_one_walk(walk):
    (errors,) = walk({"train.py": "import a, own\nfrom own import x\nimport c", "own.py": "from b import x"})
    assert errors == [f"No module named '{name}'" for name in "abc"]


def test_scripts_do_not_help_or_harm_one_another(walk):
    files = {
        "a/train.py": "import sys\nsys.path.append('extra')\nimport lib, util, more\nlib.real",
        "a/util.py": "",
        "extra/more.py": "",
        "b/train.py": "from lib import own\nimport util, more",
        "b/lib.py": "own = 1",
        "c/train.py": "from lib import real",
    }
    errors = walk(files, ["a/train.py", "b/train.py", "c/train.py"])
    assert errors == [[], ["No module named 'util'", "No module named 'more'"], []]


def test_a_union_in_an_annotation_needs_a_python_that_has_it(walk, python):
    (errors,) = walk({"train.py": "class A: pass\ndef f(x: int | None, y: A[int]): pass"})
    assert len(errors) == (python != sys.executable)


def test_an_extension_is_really_compiled_and_only_once(walk, tmp_path):
    load = "tries = []\ndef load(name, sources):\n    tries.append(name)\n    raise OSError(f'no nvcc for {tries}')"
    write_files(tmp_path / "site", {"torch/utils/cpp_extension.py": load})
    op = "from torch.utils.cpp_extension import load\nop = load('fused', sources=['a.cu'])"
    errors = walk({"a.py": "import op", "b.py": "import op", "op.py": op}, ["a.py", "b.py"])
    assert errors == [["no nvcc for ['fused']"]] * 2
