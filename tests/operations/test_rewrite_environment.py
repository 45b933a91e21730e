"""environment.yml, from the catalog alone. backends/conda/test_relaxing.py has the rewrites that solve."""

import codecs
from pathlib import Path

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import channel, world

from smartinstall._formats.rewrite_header import undo_rewrite

PASCAL, AMPERE, BLACKWELL = (f"{gpu} --driver 580" for gpu in ("gtx1080", "rtx3090", "rtx5090"))
SAMPLE = """\
name: demo  # mine
channels:
  - pytorch
  - defaults
dependencies:
  - python=3.10
  - pytorch::pytorch=2.4   # pinned
  - pytorch-cuda=12.1
  - numpy
prefix: /opt/demo"""


@pytest.fixture(autouse=True)
def no_conda(monkeypatch):
    channel.hide_programs(monkeypatch)


@pytest.fixture
def rewrite(cli, index, on_linux):
    def run(content, machine, *more):
        Path("e.yml").write_bytes(content if isinstance(content, bytes) else content.encode())
        named = ["--machine", *machine.split()] if machine else []
        done = cli("rewrite", "e.yml", "--in-place", *named, *index.options, *more)
        done.data = Path("e.yml").read_bytes()
        return done

    return run


def loaded(done):
    assert done.code == 0, done.err
    return yaml.safe_load(done.data)


def environment(*dependencies, channels=("conda-forge",)):
    return yaml.safe_dump({"channels": list(channels), "dependencies": list(dependencies)})


@pytest.mark.parametrize(
    ("written", "machine", "expected"),
    [
        ("pytorch", "cpu", ["pytorch * *cpu*"]),
        ("pytorch", PASCAL, ["pytorch >=1.6 *cuda*", "cuda-version >=10.2,<13"]),
        ("pytorch", BLACKWELL, ["pytorch >=2.7.1 *cuda*", "cuda-version >=12.8,<14"]),
        ("pytorch cpuonly", "cu126", ["pytorch >=2.0 *cuda*", "cuda-version 12.6.*"]),
        ("pytorch-gpu cudatoolkit=11.3", BLACKWELL, ["pytorch >=2.7.1 *cuda*", "cuda-version >=12.8,<14"]),
        ("pytorch cuda-version=13.0", PASCAL, ["pytorch >=1.6 *cuda*", "cuda-version >=10.2,<13"]),
        ("pytorch=2.4 cuda-version=12.6", AMPERE, ["pytorch 2.4.* *cuda*", "cuda-version=12.6"]),
        ("pytorch pytorch-cuda=12.1", "osx-arm64", ["pytorch"]),
        ("jax=0.7", PASCAL, ["jaxlib * *cuda*", "cuda-version >=12.9,<13", "jax=0.7"]),
        ("tensorflow-gpu", "cpu", ["tensorflow * *cpu*"]),
        (
            "tensorflow faiss",
            BLACKWELL,
            ["tensorflow >=2.19 *cuda*", "cuda-version >=12.9,<13", "faiss >=1.10 *cuda*"],
        ),
        ("cupy-cuda11x", BLACKWELL, ["cupy >=13.4", "cuda-version >=12.8,<14"]),
        ("onnxruntime", PASCAL, ["onnxruntime * *cpu*"]),
        ("pytorch-lightning", PASCAL, ["pytorch >=1.6 *cuda*", "cuda-version >=10.2,<13", "pytorch-lightning"]),
        ("numpy flax", "cpu", ["numpy", "jaxlib * *cpu*", "flax"]),
        (
            "python=3.14 pytorch pytorch-cuda=11.8",
            PASCAL,
            ["python=3.14", "pytorch >=2.7.1 *cuda*", "cuda-version >=12.8,<13"],
        ),
        ("xgboost", "cpu", ["py-xgboost * *cpu*", "xgboost"]),
        (
            "pytorch=2.10.0=cuda129_mkl_303 libtorch=2.10.0=cuda129_mkl_303 nccl=2.27=h0_0",
            "cpu",
            ["pytorch 2.10.0 *cpu*"],
        ),
    ],
)
def test_specs_for_a_machine(rewrite, written, machine, expected):
    assert loaded(rewrite(environment(*written.split()), machine))["dependencies"] == expected


def test_conda_forge_takes_the_place_of_the_retired_channel(rewrite):
    after = loaded(rewrite(SAMPLE, PASCAL))
    assert after["channels"] == ["conda-forge", "defaults"]
    assert after["dependencies"][1:3] == ["conda-forge::pytorch 2.4.* *cuda*", "cuda-version >=12,<13"]
    late = loaded(rewrite(environment("pytorch", channels=["defaults", "conda-forge"]), "cpu"))
    assert late["dependencies"] == ["conda-forge::pytorch * *cpu*"]


@pytest.mark.parametrize(
    ("written", "machine", "expected"),
    [
        ("pytorch=1.8 cudatoolkit=10.2", AMPERE, ["pytorch 1.8.* *cuda*", "cudatoolkit 11.1.*"]),
        ("pytorch=1.8 cudatoolkit=10.2", PASCAL, ["pytorch 1.8.* *cuda*", "cudatoolkit=10.2"]),
        ("pytorch=1.8.1=py3.8_cuda10.2_0 cudatoolkit=10.2", "cpu", ["pytorch 1.8.1", "cpuonly"]),
        (
            "pytorch=1.13 cpuonly pytorch-mutex=1.0=cpu",
            AMPERE,
            ["pytorch 1.13.* *cuda*", "pytorch-cuda 11.7.*"],
        ),
        ("pytorch=2.5 torchaudio", AMPERE, ["pytorch 2.5.* *cuda*", "pytorch-cuda 12.4.*", "torchaudio"]),
    ],
)
def test_an_old_pin_keeps_the_retired_channel(rewrite, written, machine, expected):
    after = loaded(rewrite(environment(*written.split(), channels=["pytorch"]), machine))
    assert (after["dependencies"], "pytorch" in after["channels"]) == (expected, True)


def test_an_export_that_suits_the_machine_is_left_alone(rewrite):
    text = environment("pytorch=2.10.0=cuda129_mkl_303", "cuda-version=12.9=h4f385c5_3", "nccl=2.27=h0_0")
    assert rewrite(text, PASCAL).data == text.encode()


@pytest.mark.parametrize(
    ("text", "machine", "said"),
    [
        (environment("pytorch=1.8", channels=["pytorch"]), BLACKWELL, "no kernels"),
        (environment("python=3.7", "pytorch=2.5"), AMPERE, "python=3.7"),
        (environment("mxnet"), "cpu", "under `pip:`"),
        (environment("pytorch"), "rocm6.4", "no ROCm build"),
    ],
)
def test_refusals_leave_the_file(rewrite, text, machine, said):
    done = rewrite(text, machine)
    assert (done.code, said in done.err, done.data) == (3, True, text.encode()), done.err


def test_pip_lists_get_wheels_for_the_files_python(rewrite, profile):
    text = "dependencies:\n- python=3.11\n- pip:\n  - torch==2.0.1+cu117\n- pip: [plain, torchvision]\n"
    done = rewrite(text, str(profile(world.machine(python="3.13"))))
    _, first, second = loaded(done)["dependencies"]
    assert [item.split(" @ ")[0] for item in first["pip"] + second["pip"]] == [
        "numpy<2",
        "torch",
        "plain",
        "torchvision",
    ]
    assert b'"python": "3.11"' in done.data
    assert rewrite(done.data, "").data == done.data


def test_pip_gets_nothing_that_conda_supplies(rewrite):
    text = environment("pytorch", {"pip": ["torch", "torchvision==0.28.0+cpu"]}, {"pip": ["detector"]})
    expected = ["pytorch * *cpu*", "torchvision ==0.28.0 *cpu*", {"pip": ["detector"]}]
    assert loaded(rewrite(text, "cpu"))["dependencies"] == expected


def test_pip_gets_no_torch_beside_a_package_that_brings_condas(rewrite):
    done = rewrite(environment("pytorch-lightning", {"pip": ["torchvision"]}), "cpu")
    assert loaded(done)["dependencies"] == ["torchvision * *cpu*", "pytorch * *cpu*", "pytorch-lightning"]


def test_a_file_with_no_known_framework_gets_a_warning(rewrite):
    done = rewrite(text := environment("python", "trainer"), PASCAL)
    assert (done.data, "list that framework too" in done.err) == (text.encode(), True)


@pytest.mark.parametrize(
    ("marker", "moves"),
    [("sys_platform=='win32'", False), ("python_version<'3.12'", False), ("python_version=='3.12'", True)],
)
def test_markers_are_read_for_the_target(rewrite, profile, marker, moves):
    pip = {"pip": [f"torchvision==0.20.1 ; {marker}"]}
    done = rewrite(environment("python=3.12", "pytorch", pip), str(profile(world.machine(python="3.11"))))
    assert (pip not in loaded(done)["dependencies"], "pip may not match" in done.err) == (moves, False)


def test_the_comments_say_that_a_written_variant_was_kept(rewrite):
    text = rewrite(environment("pytorch", "pytorch-cuda=11.8"), AMPERE).data.decode()
    assert "cuda-version >=11.2,<12  # smartinstall added: in keeping with the cu118 that was written" in text
    assert "pytorch-cuda is left out, as cuda-version >=11.2,<12 takes its place" in text


def test_check_passes_in_another_checkout(rewrite, cli):
    done = rewrite(environment("timm", {"pip": ["-e ."]}), PASCAL)
    Path("clone").mkdir()
    Path("clone/e.yml").write_bytes(done.data)
    assert cli("rewrite", "clone/e.yml", "--check").code == 0


def test_check_and_another_machine(rewrite, cli):
    first = rewrite(SAMPLE, PASCAL).data
    assert cli("rewrite", "e.yml", "--check").code == 0
    assert rewrite(rewrite(first, "cpu").data, PASCAL).data == first
    Path("e.yml").write_bytes(first.replace(b"pytorch=2.4", b"pytorch=2.5"))
    assert cli("rewrite", "e.yml", "--check").code == 1


@pytest.mark.parametrize(("mark", "encoding"), [(codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le")])
def test_a_file_as_windows_saves_it(rewrite, mark, encoding):
    clean = rewrite(SAMPLE, "cpu").data.decode()
    done = rewrite(mark + SAMPLE.replace("\n", "\r\n").encode(encoding), "cpu")
    assert done.data == mark + clean.replace("\n", "\r\n").encode(encoding)


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (b"name: x\ndependencies:\n  - a\n - b\n", "e.yml:4: not valid YAML"),
        (b"dependencies:\n\t- a\n", "e.yml:2: not valid YAML"),
        (b"dependencies: pytorch\n", "e.yml:1: `dependencies:` must be a list"),
        (b"dependencies:\n- a\n- pytorch: 2\n", "e.yml:3: this item"),
        (b"dependencies:\n- a\n- '>=2'\n", "e.yml:3: '>=2' is not a match spec"),
        (b"dependencies:\n- pip:\n  - a\n  - b=1\n", "e.yml:4: invalid requirement"),
        (b"dependencies:\n- caf\xe9\n", "e.yml:2: not valid UTF-8"),
        (b"\0\1", "binary"),
        (b"", "no `dependencies:`"),
        (b"[" * 5000, "nested too deeply"),
    ],
)
def test_bad_input_is_reported_with_its_line(rewrite, data, said):
    done = rewrite(data, "cpu")
    assert (done.code, said in done.err, done.data) == (2, True, data), done.err


_ITEMS = ["pytorch", "'torchvision>=0.15'  # why", "cpuonly ", "cudatoolkit=11.8", "numpy", '"jax"']


@settings(max_examples=25, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.lists(st.sampled_from(_ITEMS), min_size=1, max_size=5),
    st.sampled_from(["", "  ", "    "]),
    st.sampled_from(["", "channels: [pytorch]\n", "---\nchannels:\n- defaults\n\n# note\n"]),
    st.sampled_from(["", "\n"]),
    st.sampled_from(["cpu", PASCAL, BLACKWELL]),
)
def test_lossless_and_idempotent(rewrite, items, indent, head, end, machine):
    text = head + "dependencies:\n" + "\n".join(f"{indent}- {item}" for item in items) + end
    done = rewrite(text, machine)
    assert loaded(done)["dependencies"]
    assert "".join(line for _, line in undo_rewrite(done.data.decode(), "")[0]) == text
    assert rewrite(done.data, machine, "-U").data == done.data
