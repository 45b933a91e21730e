import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.properties import seeded

from smartinstall._machine.model import Gpu, Machine
from smartinstall._machine.profile import from_profile, read_profile, to_profile
from smartinstall._model.errors import UsageError

MINIMAL = {"os": "linux", "arch": "x86_64", "python": "3.12"}
FULL = Machine(
    **MINIMAL,
    libc="glibc 2.35",
    gpus=(
        Gpu(vendor="nvidia", name="GeForce GTX 1080 Ti", arch="6.1"),
        Gpu(vendor="amd", name="AMD GPU", arch="gfx90a", pci_id="740f", problem="no access"),
    ),
    nvidia_driver="580.95.05",
    cuda_level="13.0",
    cuda_toolkit="11.7",
    cpu_features=("avx", "avx2"),
    wsl=True,
)


def parse(**fields):
    return from_profile({**MINIMAL, **fields}, "node.json")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_round_trip_however_the_file_was_saved(tmp_path, encoding):
    path = tmp_path / "node.json"
    path.write_bytes(json.dumps(to_profile(FULL), indent=1).replace("\n", "\r\n").encode(encoding))
    assert read_profile(path) == FULL


def test_empty_keys_are_left_out():
    assert to_profile(Machine(**MINIMAL)) == {"format": 1, **MINIMAL}


def test_a_cpu_with_no_features_does_not_become_a_current_one():
    assert from_profile(to_profile(Machine(**MINIMAL, cpu_features=())), "").cpu_features == ()


def test_unknown_keys_and_nulls_are_ignored():
    assert parse(tag="cu126", libc=None, gpus=None) == Machine(**MINIMAL)


@pytest.mark.parametrize(
    ("field", "written", "meant"),
    [
        ("os", "Darwin", "macos"),
        ("os", "win32", "windows"),
        ("arch", "AMD64", "x86_64"),
        ("arch", "arm64", "aarch64"),
        ("python", "3.12.1", "3.12"),
        ("python", "3.13.0T", "3.13t"),
        ("libc", "MUSL 1.2.4", "musl 1.2"),
        ("cuda_toolkit", "11.7.1", "11.7"),
        ("cpu_features", ["SSE4.2", "AVX"], ("sse4_2", "avx")),
    ],
)
def test_spellings(field, written, meant):
    assert getattr(parse(**{field: written}), field) == meant


@pytest.mark.parametrize(
    ("entry", "arch", "pci_id"),
    [
        ({"vendor": "NVIDIA", "arch": "SM_120"}, "12.0", None),
        ({"vendor": "nvidia", "name": "NVIDIA A100-SXM4-80GB"}, "8.0", None),
        ({"vendor": "nvidia", "name": "NVIDIA RTX 6000 Ada Generation"}, "8.9", None),
        ({"vendor": "nvidia", "name": "TITAN X (Pascal)"}, "6.1", None),
        ({"vendor": "nvidia", "name": "RTX 6000"}, None, None),
        ({"vendor": "nvidia", "pci_id": "2330"}, "9.0", "2330"),
        ({"vendor": "amd", "arch": "gfx942:sramecc+:xnack-"}, "gfx942", None),
        ({"vendor": "amd", "name": "AMD Radeon(TM) 780M Graphics"}, "gfx1103", None),
        ({"vendor": "intel", "pci_id": "0x56A0"}, None, "56a0"),
        ({"vendor": "intel", "name": "Intel(R) Arc(TM) B580 Graphics"}, None, "e20b"),
    ],
)
def test_gpus(entry, arch, pci_id):
    (gpu,) = parse(gpus=[entry]).gpus
    assert (gpu.arch, gpu.pci_id) == (arch, pci_id)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"os": None}, "os must be .* but is missing"),
        ({"python": 3.10}, "python must be .* put it in quotes"),
        ({"format": 2}, "format must be 1, but is 2; upgrade"),
        ({"format": True}, "format must be 1"),
        ({"nvidia_driver": "580 --flag"}, "nvidia_driver must be"),
        ({"rosetta": "no"}, "rosetta must be true or false"),
        ({"gpus": {}}, "gpus must be a list"),
        ({"gpus": ["h100"]}, r"gpus\[0\] must be an object"),
        ({"gpus": [{"vendor": "apple"}, {"vendor": "nvidia", "arch": "gfx90a"}]}, r"gpus\[1\]\.arch must be"),
        ({"gpus": [{"vendor": "amd", "name": "\x1b[2J"}]}, r"gpus\[0\]\.name must be"),
        ({"cpu_features": ["avx", 2]}, r"cpu_features\[1\] must be"),
    ],
)
def test_a_refusal_names_the_file_and_field(fields, message):
    with pytest.raises(UsageError, match=f"^node.json: {message}") as refusal:
        parse(**fields)
    assert str(refusal.value).isprintable()


@pytest.mark.parametrize(
    "content",
    [b"", b"{", b"[]", b"\xff\x00\x80", b"[" * 10**5, b" " * 2**21],
    ids=["empty", "cut short", "list", "binary", "deep", "huge"],
)
def test_files_that_are_no_profile(tmp_path, content):
    path = tmp_path / "node.json"
    path.write_bytes(content)
    with pytest.raises(UsageError, match=r"node\.json"):
        read_profile(path)


GPU_KEYS = st.sampled_from(["vendor", "name", "arch", "pci_id", "problem"])
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text() | st.sampled_from(["nvidia", "amd", "8.6", "580"]),
    lambda inner: st.lists(inner) | st.dictionaries(GPU_KEYS, inner),
    max_leaves=6,
)


@seeded
@given(st.sampled_from(list(to_profile(FULL))), JSON_VALUES)
def test_any_value_is_refused_by_name_or_round_trips(key, value):
    try:
        machine = parse(**{key: value})
    except UsageError as error:
        assert error.message.startswith(f"node.json: {key}")
    else:
        assert from_profile(to_profile(machine), "") == machine
