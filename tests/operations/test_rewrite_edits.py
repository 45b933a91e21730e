"""The lines that carry a resolution into a requirements file."""

from pathlib import Path

import pytest
from support.repository import MemoryRepository, resolve_on
from support.wheels import torch
from support.world import A100, CPU, PASCAL

from smartinstall import UsageError
from smartinstall._formats.request import Request
from smartinstall._formats.requirements_file import read_requirements
from smartinstall._operations.rewrite.edits import as_seen_from, edits_for

PYTORCH = "https://download.pytorch.org/whl"
TORCH_CPU = "torch @ cpu/torch-2.15.0%2Bcpu"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, *lines):
    path = Path(name)
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def edits_of(*lines, target=CPU, folder=".", repository=None, **settings):
    file = read_requirements(save("requirements.txt", *lines))
    resolution = resolve_on(repository or MemoryRepository.with_torch(), target, Request((file,)), **settings)
    return edits_for(resolution, file, Path(folder))


def codes(lines):
    """Without the remarks. A wheel's URL is cut down to its folder, name and version."""
    return [line.code.replace("https://pytorch.invalid/", "").partition("-py3-")[0] for line in lines if line.code]


def replaced(edits):
    return {line.code: codes(stand_ins) for line, stand_ins in edits.replaced.items()}


def test_a_file_with_no_framework_needs_no_edit():
    assert edits_of("# a comment", "plain==1.0", "--pre", 'torch; sys_platform == "win32"').is_empty


def test_a_pin_takes_the_place_of_its_line_with_the_marker_and_a_hash():
    edits = edits_of("plain", 'torch>=2 ; sys_platform == "linux"')
    [(line, [stand_in])] = edits.replaced.items()
    wheel = torch("2.15.0", "cpu")
    url = f"https://pytorch.invalid/cpu/{wheel.filename.replace('+', '%2B')}#sha256={wheel.sha256}"
    assert line.number == 2
    assert stand_in == (f'torch @ {url} ; sys_platform == "linux"', "the cpu build")
    assert not edits.added


def test_a_pin_is_written_once():
    assert replaced(edits_of("torch", "pytorch>=2")) == {"torch": [TORCH_CPU], "pytorch>=2": []}


def test_what_no_line_asks_for_goes_to_the_top():
    edits = edits_of("engine", target=PASCAL)
    assert not edits.replaced
    assert codes(edits.added) == ["torch @ cu126/torch-2.7.1%2Bcu126", "engine<=1.0"]
    assert edits.added[0].reason.startswith("the cu126 build for engine 1.0; 2.14.0 is ruled out by torch==2.7.1")


def test_a_pin_with_no_url_is_written_as_a_version():
    assert replaced(edits_of("torch", installed=[torch("2.7.1", "cpu")])) == {"torch": ["torch==2.7.1+cpu"]}


def test_a_wheel_that_the_user_names_stays():
    edits = edits_of(f"https://files.invalid/{torch('2.7.1', 'cpu').filename}")
    assert edits.resolution.pins[0].is_user_file
    assert edits.is_empty


def test_the_pins_of_another_builds_libraries_leave_only_a_remark():
    edits = edits_of("torch==2.7.1+cu126", "nvidia-cudnn-cu12==9.1", "nvidia-cudnn-cu11==9.1", target=A100)
    assert replaced(edits) == {
        "torch==2.7.1+cu126": ["torch @ cu126/torch-2.7.1%2Bcu126"],
        "nvidia-cudnn-cu11==9.1": [],
    }
    assert all(edits.replaced.values())


def test_a_vendors_index_goes_and_the_rest_of_its_line_stays():
    line = f"--extra-index-url {PYTORCH}/cpu --pre"
    assert replaced(edits_of(line, "torch")) == {line: ["--pre"], "torch": [TORCH_CPU]}


# Included files


def test_an_include_that_agrees_with_the_pins_stays():
    save("base.txt", "torch>=2")
    edits = edits_of("-r base.txt")
    assert (replaced(edits), codes(edits.added)) == ({}, [TORCH_CPU])


def test_an_include_that_would_have_to_change_is_copied_in():
    save("sub/base.txt", "plain  # a comment", "torch==2.15.0+cu132", "-r more.txt")
    save("sub/more.txt", "numpy")
    edits = edits_of("-r sub/base.txt")
    assert replaced(edits) == {"-r sub/base.txt": ["plain", TORCH_CPU, "-r sub/more.txt"]}
    assert not edits.inlines_constraints


def test_only_the_constraints_that_apply_are_copied_in():
    save("limits.txt", "torch==2.15.0+cu132", "plain<2", "unrelated<2")
    edits = edits_of("-c limits.txt", "plain", "torch")
    assert replaced(edits) == {"-c limits.txt": ["plain<2"], "torch": [TORCH_CPU]}
    assert edits.inlines_constraints


def test_copied_paths_are_written_as_seen_from_the_new_folder():
    save("sub/base.txt", "pytorch", "-f wheels", "-c limits.txt")
    save("sub/limits.txt", "numpy<3")
    Path("sub/wheels").mkdir()
    lines = replaced(edits_of("-r sub/base.txt", folder="out"))["-r sub/base.txt"]
    assert lines == [TORCH_CPU, "--find-links ../sub/wheels", "-c ../sub/limits.txt"]


@pytest.mark.parametrize(
    ("written", "folder", "seen"),
    [
        ("-r ./base.txt", ".", "-r ./base.txt"),
        ("-r base.txt  # base.txt", "out", "-r ../base.txt  # base.txt"),
        ("-rbase.txt", "out", "-r../base.txt"),
        ("--constraint=base.txt", "out", "--constraint=../base.txt"),
        ('-r "two words.txt"', "out", "-r '../two words.txt'"),
        ("-f https://files.invalid/base.txt", "out", "-f https://files.invalid/base.txt"),
    ],
)
def test_a_kept_line_as_seen_from_another_folder(written, folder, seen):
    save("base.txt")
    save("two words.txt")
    [line] = read_requirements(save("requirements.txt", written)).lines
    assert as_seen_from(Path(folder), line).rstrip() == seen


# Secrets


def test_a_pins_url_takes_its_login_from_the_files_variable(monkeypatch):
    monkeypatch.setenv("TOKEN", "a-long-secret")
    edits = edits_of("--extra-index-url https://me:${TOKEN}@pytorch.invalid/cpu/", "torch")
    *_, [pin] = edits.replaced.values()
    assert pin.code.startswith("torch @ https://me:${TOKEN}@pytorch.invalid/cpu/torch-")


def test_a_line_with_a_secret_is_copied_only_if_that_is_a_variable(monkeypatch):
    monkeypatch.setenv("TOKEN", "a-long-secret")
    with_variable = "--extra-index-url https://me:${TOKEN}@files.invalid/simple"
    save("base.txt", "pytorch", with_variable)
    assert replaced(edits_of("-r base.txt")) == {"-r base.txt": [TORCH_CPU, with_variable]}

    save("base.txt", "pytorch", "--extra-index-url https://me:a-long-secret@files.invalid/simple")
    with pytest.raises(UsageError, match=r"base\.txt:2") as caught:
        edits_of("-r base.txt")
    assert "a-long-secret" not in str(caught.value)
