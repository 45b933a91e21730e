import json
import subprocess
import sys
from importlib.machinery import EXTENSION_SUFFIXES

import pytest

AVOID = "from smartinstall._system.compiled_modules import avoid_compiled_modules; avoid_compiled_modules()"
PRINT_COMPILED = """
import json, sys
files = [getattr(module, "__file__", None) or "" for module in list(sys.modules.values())]
print(json.dumps([file for file in files if file.endswith((".so", ".pyd")) and "site-packages" in file]))
"""


def last_line_of(code, folder):
    done = subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()[-1]


def test_an_online_plan_holds_no_library_of_another_package(index, tmp_path):
    (tmp_path / "environment.yml").write_text("dependencies: [numpy]\n")
    plan = ["--dry-run", "--machine", "cpu", *index.options, "torch"]
    rewrite = ["rewrite", "environment.yml", "--machine", "cpu", *index.options]
    code = f"from smartinstall._cli import main; assert main({plan}) == main({rewrite}) == 0\n{PRINT_COMPILED}"
    if sys.platform != "win32":  # where the command has no reason to do it
        code = f"{AVOID}\n{code}"
    assert json.loads(last_line_of(code, tmp_path)) == []


@pytest.mark.parametrize(("source", "result"), [("print('source')", "source"), (None, "absent")])
def test_a_compiled_module_gives_way_to_its_source_or_to_nothing(tmp_path, source, result):
    (tmp_path / f"_brotli{EXTENSION_SUFFIXES[0]}").write_text("no library")
    if source:
        (tmp_path / "_brotli.py").write_text(source)
    code = f"{AVOID}\ntry: import _brotli\nexcept ModuleNotFoundError: print('absent')"
    assert last_line_of(code, tmp_path) == result
