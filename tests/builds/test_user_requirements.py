"""From what the user wrote to the resolver's first dependencies, and the variants that are named on the way."""

from pathlib import Path

import pytest
from support.repository import CATALOG, MemoryRepository, inputs_for
from support.world import CPU, H100, machine

from smartinstall._builds.inputs import PackageRules
from smartinstall._builds.user_requirements import parse_request
from smartinstall._builds.vendor_lines import VendorLines, vendor_address
from smartinstall._formats.options import PackageSet
from smartinstall._formats.request import Request
from smartinstall._formats.requirement import UNNAMED, parse_requirement
from smartinstall._formats.requirements_file import read_requirements
from smartinstall._model.metadata import Metadata

PYTORCH = "https://download.pytorch.org/whl"


def parse(*lines, target=H100, repository=None, constraints_file=False, **settings):
    """These lines of a requirements file."""
    file = read_requirements(Path("requirements.txt"), constraints=constraints_file, data="\n".join(lines).encode())
    inputs, repository = inputs_for(target, Request((file,)), **settings), repository or MemoryRepository()
    return parse_request(inputs, repository, VendorLines(inputs, repository))


def dependencies(parsed):
    return [f"{each.name}{each.specifier}" for each in parsed.dependencies]


def variants(parsed, family):
    return [str(variant) for variant in parsed.families[family].variants]


@pytest.mark.parametrize(
    ("line", "dependency", "family", "named_variants"),
    [
        ("torch", "torch", "torch", []),
        ("PyTorch<2.8", "torch<2.8", "torch", []),
        ("torch==2.0.1+cu117", "torch==2.0.1", "torch", ["cu117"]),
        ("torch===2.0.1+cpu", "torch==2.0.1", "torch", ["cpu"]),
        ("torch>=2.0+cu118", "torch>=2.0", "torch", ["cu118"]),
        ("torchvision==0.22.1+rocm6.3", "torchvision==0.22.1", "torch", ["rocm6.3"]),
        (f"{PYTORCH}/cu128/torch-2.7.1%2Bcu128-cp39-cp39-win_amd64.whl", "torch==2.7.1", "torch", ["cu128"]),
        (f"{PYTORCH}/cu102/torch-1.8.0-cp39-cp39-linux_x86_64.whl", "torch==1.8.0", "torch", ["cu102"]),
        ("mxnet-cu102==1.9.1", "mxnet==1.9.1", "mxnet", ["cu102"]),
        ("cupy-cuda12x", "cupy", "cupy", ["cu12"]),
        ("onnxruntime-gpu", "onnxruntime", "onnxruntime", ["cuda"]),
        ("jax[cuda12]", "jax", "jax", ["cu12"]),
    ],
)
def test_each_way_to_name_a_variant_becomes_a_preference(line, dependency, family, named_variants):
    parsed = parse(line)
    assert dependencies(parsed) == [dependency]
    assert variants(parsed, family) == named_variants
    assert parsed.families[family].named == {parsed.dependencies[0].name}
    assert not parsed.families[family].files


def test_only_an_extra_that_selects_no_variant_stays_on_the_dependency():
    parsed = parse("jax[cuda12,k8s]")
    assert (parsed.dependencies[0].extras, parsed.families["jax"].extras) == ({"k8s"}, {"cuda12"})


@pytest.mark.parametrize(("name", "warnings"), [("pytorch", 1), ("torch", 0), ("cupy-cuda102", 0), ("faiss-cpu", 0)])
def test_only_a_name_that_pip_would_take_for_something_else_is_warned_of(name, warnings):
    assert len(parse(name).warnings) == warnings


def test_an_index_line_names_a_variant_for_its_own_family():
    parsed = parse(f"--extra-index-url {PYTORCH}/cu118", "torch", "jax")
    assert (variants(parsed, "torch"), variants(parsed, "jax")) == (["cu118"], [])


def test_a_label_counts_before_an_index_line():
    assert variants(parse(f"--extra-index-url {PYTORCH}/cu118", "torch==2.7.1+cu126"), "torch") == ["cu126"]


@pytest.mark.parametrize(
    ("url", "address"),
    [
        (f"{PYTORCH}/cu126/", ("pytorch", "cu126")),
        (PYTORCH, ("pytorch", "")),
        ("http://user:secret@Download.PyTorch.org/whl/nightly/cu126", ("pytorch", "nightly/cu126")),
        ("https://download-r2.pytorch.org/whl/cpu", ("pytorch", "cpu")),
        ("https://mirror.invalid/torch/cu118", ("pytorch", "cu118")),
        (f"{PYTORCH}-other/cu126", None),
        ("https://download.pytorch.org.invalid/whl/cu126", None),
    ],
)
def test_a_vendor_index_is_known_by_any_of_its_addresses(url, address):
    assert vendor_address(url, CATALOG, {"pytorch": "https://mirror.invalid/torch"}) == address


def test_markers_are_those_of_the_target():
    lines = ['torch; sys_platform == "win32"', 'jax; sys_platform == "linux"']
    assert dependencies(parse(*lines, target=machine(os="windows"))) == ["torch"]
    assert dependencies(parse(*lines, target=CPU)) == ["jax"]


def test_a_constraint_asks_for_nothing():
    parsed = parse("torch<2.8", constraints_file=True, rules=PackageRules(constraints=(parse_requirement("numpy<2"),)))
    assert dependencies(parsed) == ["torch<2.8", "numpy<2"]
    assert all(dependency.is_constraint for dependency in parsed.dependencies)
    assert not parsed.families["torch"].named


def test_a_lock_file_is_taken_as_written():
    parsed = parse("torch==2.7.1+cu126 --hash=sha256:AB", "onnxruntime-gpu==1.22.0 --hash=sha256:cd")
    assert dependencies(parsed) == ["torch==2.7.1+cu126", "onnxruntime-gpu==1.22.0"]
    assert parsed.families["torch"].hashes == {"torch": {"sha256:ab"}}


# Paths and URLs


def test_a_wheel_that_is_not_on_a_vendor_index_is_the_very_file_that_is_wanted():
    url = "https://files.invalid/torch-2.7.1+cu126-py3-none-any.whl"
    assert parse(url).families["torch"].files["torch"].location == url


@pytest.mark.parametrize(("line", "no_binary"), [("torch @ git+https://git.invalid/torch", ()), ("torch", ["torch"])])
def test_no_build_is_chosen_of_a_framework_that_the_user_builds(line, no_binary):
    parsed = parse(line, rules=PackageRules(no_binary=PackageSet(exceptions=frozenset(no_binary))))
    assert parsed.from_source == {"torch"}
    assert not parsed.catalog_packages


def test_a_project_is_known_by_the_name_in_its_metadata():
    repository = MemoryRepository()
    repository.projects["./readable"] = Metadata(name="app")
    assert dependencies(parse("./readable", "./unreadable", repository=repository)) == ["app", UNNAMED]


def test_the_label_of_another_projects_wheel_says_what_it_was_built_for():
    line = "https://files.invalid/kernels-1.0%2Bcu128.torch2.9.0-py3-none-any.whl"
    parsed = parse(line)
    assert dependencies(parsed) == ["kernels", "torch==2.9.*"]
    assert parsed.dependencies[1].is_constraint
    assert variants(parsed, "torch") == ["cu128"]
    assert not parsed.warnings
    assert len(parse(line, target=CPU).warnings) == 1


# Pins of runtime libraries

CUDNN, NCCL, TRITON = "nvidia-cudnn-cu12==9.1", "nvidia-nccl-cu12==2.21", "triton==3.1.0"


@pytest.mark.parametrize(
    ("target", "lines", "set_aside"),
    [
        pytest.param(H100, ["torch", CUDNN, NCCL], [], id="a person pins one or two"),
        pytest.param(H100, ["torch", CUDNN, NCCL, TRITON], [CUDNN, NCCL, TRITON], id="pip freeze pins more"),
        pytest.param(H100, ["torch", CUDNN, NCCL, "triton>=3"], [], id="a range is no pin"),
        pytest.param(H100, ["torch==2.7.1+cu126", CUDNN], [CUDNN], id="beside a GPU label"),
        pytest.param(machine(os="windows"), ["torch", TRITON], [TRITON], id="off Linux"),
        pytest.param(H100, ["torch", CUDNN, "triton-rocm==3.1"], ["triton-rocm==3.1"], id="from a vendor index"),
        pytest.param(H100, [CUDNN, NCCL, TRITON], [], id="nothing else is asked for"),
        pytest.param(H100, ["--require-hashes", "torch", CUDNN, NCCL, TRITON], [], id="a lock file"),
    ],
)
def test_pins_that_were_frozen_on_another_machine_are_set_aside(target, lines, set_aside):
    parsed = parse(*lines, target=target)
    assert [pin.text for pin in parsed.runtime_pins] == set_aside
    assert set(dependencies(parsed)).isdisjoint(set_aside)


@pytest.mark.parametrize(
    ("line", "specifier", "written"),
    [
        ("torch!=2.7.1+cu118", "!=2.7.1+cu118", []),
        ("torch==2.7.1+cu126,!=2.7.1+cu118", "!=2.7.1+cu118,==2.7.1", ["cu126"]),
        ("torch===2.7.1+cu118", "==2.7.1", ["cu118"]),
        ("torch===foo", "===foo", []),
    ],
)
def test_only_a_label_that_is_asked_for_names_a_variant(line, specifier, written):
    parsed = parse(line)
    assert dependencies(parsed) == [f"torch{specifier}"]
    assert list(map(str, parsed.families["torch"].variants)) == written
