"""What one file is seen to need as it is imported."""

import pytest

from smartinstall._checkout.code import read_code


@pytest.mark.parametrize(
    ("code", "uses"),
    [
        ("import a.b, c as d\nfrom .e import f", ["import a.b", "import c", "from .e import f"]),
        ("try:\n import a\nexcept ImportError:\n a = None", []),
        ("try:\n import a\nexcept ImportError:\n raise SystemExit('install a')", ["import a"]),
        ("try:\n import a\nexcept ImportError:\n print('no a')\n exit(1)", ["import a"]),
        ("if TYPE_CHECKING:\n import a\ndef later():\n import b", []),
        ("import tensorflow as tf\nflags = tf.app.flags", ["import tensorflow", "tensorflow.app.flags"]),
        ("import np\ndef f(kind=np.float): return np.int", ["import np", "np.float"]),
        ("from a import nn\nclass Net(nn.Module): pass", ["from a import nn", "a.nn.Module"]),
        ("import np\nnp.float = float\nkind = np.float", ["import np"]),
        ("import a\na = Other()\nx = a.b", ["import a"]),
        ("import a\nx = a.new if recent else a.old", ["import a"]),
        ("import a\nprint 'Python 2'\nfrom b import c", ["import a", "from b import c"]),
        ("import a\0", []),
    ],
)
def test_only_what_always_runs_is_needed(code, uses):
    assert list(map(str, read_code(code).uses)) == uses


def test_a_fallback_is_needed_unless_the_first_import_works():
    (use,) = read_code("try:\n from a import x\nexcept ImportError:\n from b import x").uses
    assert (str(use), list(map(str, use.unless))) == ("from b import x", ["from a import x"])


def test_the_imports_of_a_main_block_count_for_the_script_alone():
    code = read_code("def main():\n import a\nif __name__ == '__main__':\n import b\n main()")
    assert (code.uses, [use.module for use in code.uses_as_script], code.has_main) == ([], ["a", "b"], True)


def test_a_file_tells_its_versions_its_folders_and_its_compiles():
    code = read_code(
        "import sys, timm\nfrom torch.utils.cpp_extension import load\n"
        "assert timm.__version__ == '0.3.2'\nsys.path.append('./core')\nop = load('op', ['op.cu'])"
    )
    assert (code.versions, code.added_folders, code.compiles) == ({"timm": "0.3.2"}, {"core"}, True)
    assert not code.does_work
