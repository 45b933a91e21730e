"""Which module stands for a distribution."""

import pytest
from support.wheels import Wheel

from smartinstall._environment.distributions import Distribution
from smartinstall._environment.modules import main_module


def installed(folder, name, files):
    wheel = Wheel(name, "1.0")
    info = folder / f"{wheel.stem}.dist-info"
    info.mkdir()
    (info / "RECORD").write_text("".join(f"{file},,\n" for file in files.split()))
    return Distribution.at(info)


@pytest.mark.parametrize(
    ("name", "files", "module"),
    [
        ("six", "six.py __pycache__/six.cpython-311.pyc", "six"),
        ("my-lib", "my_lib/__init__.py helper/__init__.py helper/a.py", "my_lib"),
        ("pyyaml", "_yaml/__init__.py yaml/__init__.py", "yaml"),
        ("pillow", "PIL/__init__.py pillow.libs/libz.so", "PIL"),
        ("careless", "real/__init__.py tests/__init__.py tests/a.py docs/conf.py setup.py train.py", "real"),
        ("protobuf", "google/protobuf/__init__.py google/_upb/_message.abi3.so", "google.protobuf"),
        ("ruamel-yaml", "ruamel/yaml/__init__.py", "ruamel.yaml"),
        ("loose", "loose/one.py loose/two.py", "loose"),
        ("ujson", "ujson.cpython-311-x86_64-linux-gnu.so", "ujson"),
        ("ujson", "ujson.cp311-win_amd64.pyd", "ujson"),
        ("nvidia-ml-py", "pynvml.py example.py", "pynvml"),
        ("pysocks", "socks.py sockshandler.py", "socks"),
        ("research-code", "train.py evaluate.py", None),
        ("program", "../../../bin/program.py", None),
        ("types-thing", "thing-stubs/__init__.pyi", None),
        ("libraries", "vendor/lib/libthing.so", None),
        ("metapackage", "", None),
    ],
)
def test_the_main_module(tmp_path, name, files, module):
    assert main_module(installed(tmp_path, name, files)) == module


def test_without_a_record_top_level_txt_tells(tmp_path):
    distribution = installed(tmp_path, "scikit-thing", "")
    (distribution.info / "top_level.txt").write_text("gone\nskthing\n")
    (tmp_path / "skthing").mkdir()
    (tmp_path / "skthing/__init__.py").touch()
    assert main_module(distribution) == "skthing"
