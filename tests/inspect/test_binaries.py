import os
import re
import struct
import time

import pytest
from hypothesis import strategies as st
from support.binaries import MACH_O, elf, fat_binary, pe
from support.properties import given_noise

from smartinstall._inspect import binaries
from smartinstall._inspect.binaries import inspect_installed, list_binaries, read_library
from smartinstall._model.binaries import CompiledFile


def read(data, upto=None, path="a/b.so"):
    return read_library(CompiledFile(path=path, size=len(data)), data[:upto])


@pytest.mark.parametrize(
    ("member", "path", "system", "python"),
    [
        ("a/_C.so", "a/_C.so", "", ""),
        ("a/_C.abi3.so", "a/_C.abi3.so", "", ""),
        ("a.libs/liba-8e20a9c9.so.4.9.5", "a.libs/liba-8e20a9c9.so.4.9.5", "linux", ""),
        ("_k2.cpython-38-x86_64-linux-gnu.so", "_k2.cpython-38-x86_64-linux-gnu.so", "linux", "3.8"),
        ("a.cpython-37m-x86_64-linux-gnu.so", "a.cpython-37m-x86_64-linux-gnu.so", "linux", "3.7"),
        ("a.cpython-313t-darwin.so", "a.cpython-313t-darwin.so", "macos", "3.13t"),
        ("a\\b.cp311-win_amd64.pyd", "a/b.cp311-win_amd64.pyd", "windows", "3.11"),
        ("a/B.DLL", "a/B.DLL", "windows", ""),
        ("a/libb.1.dylib", "a/libb.1.dylib", "macos", ""),
        ("a-1.0.data/platlib/a/b.pyd", "a/b.pyd", "windows", ""),
        ("a-1.0.data/purelib/b.so", "b.so", "", ""),
    ],
)
def test_what_a_name_tells(member, path, system, python):
    assert list_binaries([(member, 7)]) == (CompiledFile(path=path, size=7, system=system, python=python),)


@pytest.mark.parametrize(
    "member", ["a.py", "a.so/", "a.so.6-gdb.py", "a.sol", "a-1.data/scripts/a.dll", "../a.so", "/a.so", "C:/a.dll"]
)
def test_other_files_are_not_listed(member):
    assert list_binaries([(member, 7)]) == ()


def test_an_elf_library():
    needs, strings = ["libc10.so", "libcudart.so.12"], ["libcublas.so.12", "libcurl.so.4", "libcudnn.so", *["x"] * 3]
    found = read(elf("7.5 8.6+PTX 9.0a 10.0f", needs, [*strings, "libcudart.so.12"], cxx11_abi=True))
    assert (found.read, found.system, found.cxx11_abi) == ("whole", "linux", True)
    assert found.gpus == ("7.5", "8.6+PTX", "9.0a", "10.0f")
    assert found.needs == (*needs, "libc.so.6")
    assert found.mentions == ("libcublas.so.12",)


def test_a_dll():
    data = pe("6.1 12.0+PTX", ["c10.dll"], ["cublas64_12.dll", "user32.dll"], delayed=["nvrtc64_120_0.dll"])
    found = read(data)
    assert (found.read, found.system, found.gpus) == ("whole", "windows", ("6.1", "12.0+PTX"))
    assert (found.needs, found.mentions) == (("c10.dll", "nvrtc64_120_0.dll"), ("cublas64_12.dll",))


def test_mach_o_is_only_recognised():
    assert read(MACH_O) == CompiledFile(path="a/b.so", size=len(MACH_O), system="macos")


@pytest.mark.parametrize("abi", [True, False, None])
@pytest.mark.parametrize("upto", [None, -100])
def test_the_abi_comes_from_torchs_symbols_alone(abi, upto):
    others = ["_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE9_M_createERmm", "_ZN3c104cuda9SetDeviceEa"]
    assert read(elf(undefined=others, cxx11_abi=abi), upto).cxx11_abi is abi


@pytest.mark.parametrize("library", [elf, pe])
@pytest.mark.parametrize("upto", [None, -100])
def test_only_the_code_that_is_loaded_counts(library, upto):
    """Neither the relocatable code, nor the empty fat binary for 5.2."""
    assert read(library("8.0 9.0", relocatable="8.0 9.0+PTX"), upto).gpus == ("8.0", "9.0")


def test_ptx_with_a_suffix_does_not_serve_later_gpus():
    assert read(elf("9.0a+PTX 10.0f+PTX")).gpus == ("9.0a", "10.0f")


@pytest.mark.parametrize("library", [elf, pe])
def test_a_sample_leaves_out_a_fat_binary_that_it_has_only_in_part(library):
    second = fat_binary("7.0 12.0")
    data = library(fat_binary("8.0") + second, ["libc10.so"], ["libcufft.so.11"])
    found = read(data, data.index(second) + len(second) - 1)
    assert (found.read, found.gpus, found.mentions) == ("sample", ("8.0",), ("libcufft.so.11",))
    assert found.needs[0] == "libc10.so"


def test_a_library_does_not_need_itself():
    assert read(elf(needs=["libb.so.1"]), -100, "a/libb.so.1.2").needs == ("libc.so.6",)


def test_targets_are_unknown_if_a_fat_binary_is_malformed():
    malformed = bytearray(fat_binary("12.0"))
    struct.pack_into("<I", malformed, 20, 0)  # the length of its entry's header
    found = read(elf(fat_binary("8.0") + malformed, ["libcudart.so.12"]))
    assert (found.gpus, found.needs[0]) == ((), "libcudart.so.12")


def test_a_name_that_could_steer_a_terminal_is_left_out():
    assert read(elf(needs=["lib\x1b[2J.so"])).needs == ("libc.so.6",)


def test_installed_files(tmp_path):
    contents = {"a.so": elf("8.0"), "b.dll": pe("9.0"), "empty.so": b"", "script.so": b"INPUT(-la)", "c.py": b""}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "folder.so").mkdir()
    if hasattr(os, "mkfifo"):
        os.mkfifo(tmp_path / "pipe.so")
    found = inspect_installed(tmp_path, [*contents, "missing.so", "folder.so", "pipe.so", "nul\0.so"])
    assert [(file.path, file.read, file.gpus) for file in found] == [
        ("a.so", "whole", ("8.0",)),
        ("b.dll", "whole", ("9.0",)),
        ("empty.so", "name", ()),
        ("script.so", "name", ()),
    ]


def test_files_beyond_the_time_limit_are_known_by_name(tmp_path, monkeypatch):
    (tmp_path / "a.so").write_bytes(elf("8.0"))
    monkeypatch.setattr(binaries, "READING_SECONDS", -1)
    assert [file.read for file in inspect_installed(tmp_path, ["a.so"])] == ["name"]


SAMPLES = [library("7.5 9.0+PTX", ["libcudart.so.12"], ["libcublas.so.12"]) for library in (elf, pe)]
# Most of a DLL is padding, so the damage goes where there is something to read.
PLACES = [[place for place, byte in enumerate(sample) if byte] for sample in SAMPLES]


@given_noise(
    st.integers(0, 1),
    st.lists(st.tuples(st.integers(0, 10**6), st.binary(min_size=1, max_size=8)), max_size=4),
    st.none() | st.integers(0, 2**14),
    checked=0.3,
)
def test_a_damaged_library_is_read_in_time_and_says_nothing_wild(which, changes, upto):
    data = bytearray(SAMPLES[which])
    for number, noise in changes:
        place = PLACES[which][number % len(PLACES[which])]
        data[place : place + len(noise)] = noise
    start = time.process_time()
    file = read(bytes(data), upto)
    assert time.process_time() - start < 2
    assert all(re.fullmatch(r"[0-9]{1,2}\.[0-9][af]?(\+PTX)?", target) for target in file.gpus)
    assert all(name.isascii() and name.isprintable() for name in (*file.needs, *file.mentions))
    return bool(file.gpus or file.needs)
