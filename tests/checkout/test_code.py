"""What one file is seen to import."""

import pytest

from smartinstall._checkout.code import read_code


@pytest.mark.parametrize(
    ("code", "imports"),
    [
        ("import a.b, c as d\nfrom .e import f", ["a.b", "c", ".e.f"]),
        ("try:\n import a\nexcept ImportError:\n a = None", []),
        ("if TYPE_CHECKING:\n import a\ndef later():\n import b", []),
        ("import a\nprint 'Python 2'\nfrom b import c", ["a", "b.c"]),
        ("import a\0", []),
        (f"import a\nassert {'1+' * 5000}1", ["a"]),
    ],
)
def test_only_what_always_runs_counts(code, imports):
    assert [found.full_name for found in read_code(code).imports] == imports


@pytest.mark.parametrize("guard", ["__name__ == '__main__'", '"__main__" == __name__', "__name__ in ('__main__', 'x')"])
def test_the_imports_of_a_main_block_count_for_the_script_alone(guard):
    code = read_code(f"def main():\n import a\nif {guard}:\n import b\n main()")
    assert (code.imports, [found.module for found in code.imports_as_script], code.has_main) == ([], ["a", "b"], True)


def test_a_file_tells_its_versions_its_folders_and_its_compiles():
    code = read_code(
        "import sys, timm\nfrom torch.utils.cpp_extension import load\n"
        "assert timm.__version__ == '0.3.2'\nsys.path.append('./core')\nop = load('op', ['op.cu'])"
    )
    assert (code.versions, code.compiles, code.does_work) == ({"timm": "0.3.2"}, True, False)
    assert "core" in code.added_folders
