"""An add-on that cannot work is refused by every command that plans, with a way out. The libraries are imitations."""

import pickle
import shlex
from hashlib import sha256
from pathlib import Path

import pytest
from support import host
from support.binaries import elf
from support.wheels import LINUX, Wheel
from support.world import BLACKWELL, H100, PASCAL

import smartinstall

EVERY_GPU = "6.0 7.0 8.0 9.0+PTX"
on_linux_only = pytest.mark.skipif(host.TAG != LINUX, reason="it installs wheels for Linux x86-64")


def bitsandbytes(version, *variants):
    files = {f"bitsandbytes/libbitsandbytes_cuda{variant}.so": elf(EVERY_GPU) for variant in variants}
    return Wheel("bitsandbytes", version, ["torch"], LINUX, files)


def extension(version="1.0", major=12):
    library = elf(EVERY_GPU, [f"libcudart.so.{major}", "libc10.so", "libtorch_cuda.so"])
    return Wheel("kernels", version, ["torch"], LINUX, {"kernels/_C.so": library})


def engine(gpus):
    return Wheel("gpu-engine", "1.0", tag=LINUX, files={"engine/_ext.so": elf(gpus)})


@pytest.fixture(autouse=True)
def releases(index):
    old = [bitsandbytes(version, "118", "121") for version in ("0.43.3", "0.44.0")]
    index.add(*old, *(bitsandbytes(version, "126", "128", "130", "132") for version in ("0.48.0", "0.49.0")))
    index.add(Wheel("nvidia-cuda-runtime-cu12", "12.9", tag=LINUX))


def changes(entry):
    return [(change["old"], change["new"]) for change in entry["changes"]]


@pytest.mark.parametrize("options", [[], ["--require-gpu"]])
def test_a_pinned_add_on_is_refused_and_its_way_out_works(cli, plan, options):
    run = plan(BLACKWELL, "torch", "bitsandbytes==0.43.3", *options)
    assert run.code == 3 and "does not work beside torch" in run.json["error"]
    way_out = run.json["ways_out"][0]
    assert changes(way_out) == [("bitsandbytes==0.43.3", "bitsandbytes==0.48.0")]
    relaxed = cli(*shlex.split(way_out["commands"][0], posix=not host.IS_WINDOWS)[1:])
    assert relaxed.builds == ["torch 2.7.1 cu128"] and changes(relaxed.json) == changes(way_out)
    assert relaxed.json["warnings"] == []


@pytest.mark.parametrize(
    "command",
    [["lock", "-r", "r.txt"], ["download", "-d", "out", "-r", "r.txt"], ["rewrite", "r.txt", "-o", "out.txt"]],
)
def test_no_file_is_written_for_it_until_relax_moves_it(cli, index, profile, command):
    Path("r.txt").write_text("torch\nbitsandbytes==0.43.3\n")
    words = [*command, "--machine", profile(BLACKWELL), *index.options]
    before = set(Path().rglob("*.*"))
    run = cli(*words)
    assert run.code == 3 and "--relax" in run.err and set(Path().rglob("*.*")) == before
    run = cli(*words, "--relax")
    assert run.code == 0, run.err
    written = [path for path in set(Path().rglob("*.*")) - before if path.suffix in (".toml", ".txt")]
    assert any("0.48.0" in path.read_text() for path in written)


@pytest.mark.parametrize(
    ("machine", "request_", "expected"),
    [
        (BLACKWELL, "torch==2.0.1 bitsandbytes==0.43.3", ["torch==2.7.1", "bitsandbytes==0.48.0"]),
        (BLACKWELL, "tuner==1.0", ["tuner==2.0"]),
        (H100, "torch==2.15.0 kernels", ["torch==2.14.0"]),
        (PASCAL, "torch gpu-engine", [None]),
        (PASCAL, "plain speech", [None]),
    ],
)
def test_the_add_on_moves_or_else_its_framework_or_else_it_is_left_out(plan, index, machine, request_, expected):
    index.add(Wheel("tuner", "1.0", ["bitsandbytes==0.43.3"]), Wheel("tuner", "2.0", ["bitsandbytes"]))
    index.add(extension(), engine("7.5"), Wheel("speech", "1.0", ["gpu-engine"]))
    run = plan(machine, *request_.split(), "--relax")
    assert run.code == 0 and [new for _, new in changes(run.json)] == expected, run.err


def test_as_of_takes_the_first_later_release_that_works(plan, index):
    index.json = True
    days = {"0.43.3": "2024-07-01", "0.44.0": "2024-09-01", "0.48.0": "2025-09-01", "0.49.0": "2025-12-01"}
    index.dates |= {("bitsandbytes", version): day for version, day in days.items()}
    run = plan(BLACKWELL, "torch", "bitsandbytes", "--as-of", "2024-08-01")
    assert run.code == 0 and "bitsandbytes==0.48.0" in run.json["constraints"], run.err


def test_one_unserved_gpu_is_a_warning_but_an_unserved_machine_is_refused(plan, index, profile):
    index.add(engine("9.0"))
    run = plan(H100 | {"gpus": [*H100["gpus"], *PASCAL["gpus"]]}, "gpu-engine")
    assert run.code == 0 and "has no kernels" in run.json["warnings"][0]
    assert plan(H100, "--machine", profile(PASCAL), "gpu-engine").code == 3


@on_linux_only
def test_one_with_no_way_out_can_be_installed_for_the_cpu(install, hardware, index, venv):
    hardware(PASCAL)
    index.add(engine("7.5"))
    run = install("--installer", "uv", "gpu-engine")
    assert run.code == 3 and "--machine cpu" in run.err and not venv.installed()
    assert install("--installer", "uv", "gpu-engine", "--machine", "cpu").code == 0


@on_linux_only
def test_an_installed_add_on_counts_only_if_the_request_has_it_or_would_break_it(install, hardware, index, venv):
    def run(*words):
        return install("--installer", "uv", "--no-import-check", *words)

    hardware(H100)
    index.add(extension())
    assert run("torch", "kernels").code == 0
    refused = run("torch==2.15.0")
    assert refused.code == 3 and "Add kernels to the request" in refused.err
    index.add(extension("2.0", 13))
    assert run("torch==2.15.0", "kernels", "--no-cache-dir").code == 0 and venv.installed()["kernels"] == "2.0"
    assert run("--no-deps", "kernels==1.0").code == 0
    assert run("torch", "plain").code == 0
    assert run("torch==2.15.0", "kernels==1.0").code == 3


def test_hashes_leave_no_way_out_but_to_lock_again(index, profile, tmp_path):
    wheel = engine("7.5")
    index.add(wheel)
    (tmp_path / "r.txt").write_text(f"gpu-engine==1.0 --hash=sha256:{sha256(wheel.data).hexdigest()}\n")
    with pytest.raises(smartinstall.NoBuildError, match="lock that again") as caught:
        smartinstall.plan(["-r", tmp_path / "r.txt", "-i", f"{index.url}/simple"], machine=profile(PASCAL))
    assert "has no kernels" in pickle.loads(pickle.dumps(caught.value)).message
