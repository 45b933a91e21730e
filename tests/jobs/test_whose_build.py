"""Which index a build comes from, where the user names an index of their own or a vendor's."""

from pathlib import Path

import pytest
from support import host, world
from support.server import Index
from support.wheels import Wheel, torch, torchvision

both = pytest.mark.parametrize("installer", ["pip", "uv"])

# An index of the user's own


@pytest.fixture
def own():
    index = Index().start()
    index.add(Wheel("numpy", "2.2.6"), Wheel("triton", "3.1.0"), Wheel("nvidia-cudnn-cu12", "9.1"))
    yield index
    index.close()


@pytest.fixture
def plan_with_own(plan, own):
    return lambda machine, *arguments: plan(machine, f"--index-url={own.url}/simple", *arguments)


def hosts(run, own):
    return ["own" if package["url"].startswith(own.url) else "vendor" for package in run.json["packages"]]


@both
def test_an_approved_build_is_installed_although_a_vendor_has_a_later_one(cli, index, own, venv, hardware, installer):
    own.add(host.torch("2.7.1", "cpu"), torchvision("0.22.1", "cpu", "==2.7.1", tag=host.TAG))
    options = [f"--installer={installer}", f"--index-url={own.url}/simple", f"--mirror=pytorch={index.url}/whl"]
    run = cli("--python", venv.path, *options, "torch", "torchvision")
    assert run.code == 0 and "Verified" in run.out, run.err
    assert "is a vendor's build, and your index has one that suits" in run.out
    assert (venv.installed()["torch"], len(own.downloads())) == ("2.7.1+cpu", 3)


def test_so_is_one_with_no_label(plan_with_own, own):
    own.add(
        torch("2.7.1", "cu126", world.OLD, labelled=False), torchvision("0.22.1", "cu126", "==2.7.1", labelled=False)
    )
    run = plan_with_own(world.H100, "torch", "torchvision")
    assert (run.builds, hosts(run, own)) == (["torch 2.7.1 cu126", "torchvision 0.22.1 cu126"], ["own", "own"])


def test_the_first_of_uvs_indexes_that_has_the_framework_counts_as_the_users_own(plan, own):
    own.add(torch("2.7.1", "cpu"))
    assert plan(world.CPU, "--installer=uv", f"--index={own.url}/simple", "torch").builds == ["torch 2.7.1 cpu"]
    assert plan(world.CPU, f"--extra-index-url={own.url}/simple", "torch").builds == ["torch 2.15.0 cpu"]


def test_an_older_approved_build_wins_where_the_newest_does_not_run(plan_with_own, own):
    own.add(torch("2.7.1", "cu126", world.OLD, labelled=False), torch("2.15.0", "cu132", world.NEW, labelled=False))
    assert plan_with_own(world.A100, "torch").builds == ["torch 2.7.1 cu126"]


def test_a_mirror_of_the_default_index_does_not_hold_the_release_back(plan_with_own, index, own):
    world.stock(own)
    for minor in range(7, 14):
        own.add(*(torch(f"1.{minor}.{patch}", "cu117", world.OLD, labelled=False) for patch in (0, 1)))
    own.add(
        *(torch(f"2.{minor}.{patch}", "cu121", world.OLD, labelled=False) for minor in range(1, 6) for patch in (0, 1))
    )
    run = plan_with_own(world.A100, "torch")
    assert (run.builds, hosts(run, own)) == (["torch 2.14.0 cu126"], ["vendor"])
    run = plan_with_own(world.H100, "torch")
    assert (run.builds, hosts(run, own)) == (["torch 2.15.0 cu132"], ["own"])
    index.add_vendor("cu132", torch("2.99.0", "cu132", world.NEW))
    assert plan_with_own(world.H100, "torch", "-U").builds == ["torch 2.99.0 cu132"]


def test_a_vendor_that_is_needed_is_named(cli, index, own, profile):
    own.add(torch("2.7.1", "cpu"))
    options = ["--dry-run", "--machine", profile(world.H100), *index.options, "torch"]
    assert "Taking torch from 127.0.0.1, as your index" in cli(*options, f"--index-url={own.url}/simple").out
    assert "Taking" not in cli(*options).out


def test_a_vendor_that_is_not_needed_may_be_out_of_reach(cli, index, own, on_linux):
    own.add(torch("2.7.1", "cpu"))
    index.faults["^/whl"] = lambda handler: handler.send(503)
    run = cli("lock", "torch", "--machine=cpu", *index.options, f"--index-url={own.url}/simple", "--retries=0")
    assert (run.code, run.err.count("warning")) == (0, 0), run.err
    assert "torch-2.7.1" in Path("pylock.cpu.toml").read_text()


# A vendor's index line


def kernels(version, *requires):
    return Wheel("fbgemm-gpu", version, list(requires), files={"fbgemm_gpu.py": ""})


@pytest.fixture
def line(index):
    """fbgemm-gpu is on the default index too."""
    index.add(kernels("0.9.0"), kernels("1.0.0"), Wheel("recommender", "1.0", ["fbgemm-gpu", "torch"]))
    for variant in ("cu118", "cu128"):
        index.add_vendor(variant, kernels(f"1.0.0+{variant}", "numpy"))
    return f"--extra-index-url={index.url}/whl/cu118"


@both
@pytest.mark.parametrize("wanted", ["fbgemm-gpu", "fbgemm-gpu==1.0.0", "fbgemm-gpu==1.0.0+cu118", "recommender"])
@pytest.mark.parametrize(("machine", "variant"), [(world.A100, "cu118"), (world.BLACKWELL, "cu128")])
def test_another_package_keeps_the_vendor_on_the_chosen_variant(plan, line, installer, wanted, machine, variant):
    run = plan(machine, f"--installer={installer}", line, "torch==2.7.1", wanted)
    assert run.builds == [f"torch 2.7.1 {variant}", f"fbgemm-gpu 1.0.0 {variant}"]


@both
def test_it_is_installed_so_and_then_stays(install, venv, hardware, line, installer):
    Path("in.txt").write_text(f"{line}\ntorch==2.7.1\nfbgemm-gpu==1.0.0+cu118\n")
    for machine, variant in ((world.A100, "cu118"), (world.BLACKWELL, "cu128")):
        hardware(machine)
        run = install(f"--installer={installer}", "-r", "in.txt")
        assert run.code == 0, run.err
        assert [venv.installed()[name] for name in ("torch", "fbgemm-gpu")] == [f"2.7.1+{variant}", f"1.0.0+{variant}"]
    assert "Nothing to install" in install(f"--installer={installer}", "-r", "in.txt").out


@pytest.mark.parametrize("wanted", ["fbgemm-gpu==1.0.0+cu118", "recommender"])
def test_files_name_the_vendors_build(cli, index, profile, line, wanted):
    Path("in.txt").write_text(f"{line}\ntorch==2.7.1\n{wanted}\n")
    options = ["--machine", profile(world.BLACKWELL), *index.options]
    assert cli("rewrite", "in.txt", "-o", "out.txt", *options).code == cli("lock", "-r", "in.txt", *options).code == 0
    (lock,) = Path().glob("pylock.*.toml")
    for text in (Path("out.txt").read_text(), lock.read_text()):
        assert "/whl/cu128/fbgemm_gpu-1.0.0%2Bcu128" in text
    assert "numpy" in lock.read_text()


def test_a_release_that_the_line_never_had_comes_from_the_default_index(plan, line):
    assert plan(world.A100, line, "torch==2.7.1", "fbgemm-gpu==0.9.0").builds == ["torch 2.7.1 cu118"]


@pytest.mark.parametrize(("installer", "from_vendor"), [("pip", []), ("uv", ["fbgemm-gpu 1.0.0 cu118"])])
def test_a_later_release_there_wins_only_where_it_would_with_the_installer(plan, index, line, installer, from_vendor):
    index.add(kernels("1.1.0"))
    run = plan(world.A100, f"--installer={installer}", line, "torch==2.7.1", "fbgemm-gpu")
    assert run.builds == ["torch 2.7.1 cu118", *from_vendor]


def test_a_line_in_the_configuration_counts_too(plan, line, monkeypatch):
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", line.partition("=")[2])
    assert plan(world.BLACKWELL, "torch==2.7.1", "fbgemm-gpu").builds == ["torch 2.7.1 cu128", "fbgemm-gpu 1.0.0 cu128"]


def test_it_follows_an_installed_framework(install, venv, hardware, line):
    hardware(world.BLACKWELL)
    assert install("--installer=uv", "torch==2.7.1").code == install("--installer=uv", line, "fbgemm-gpu").code == 0
    assert venv.installed()["fbgemm-gpu"] == "1.0.0+cu128"


def test_uv_does_not_go_on_without_the_line(plan, index, line):
    index.faults["/fbgemm-gpu/"] = lambda handler: "/whl" in handler.path and handler.send(503)
    run = plan(world.A100, "--installer=uv", line, "torch==2.7.1", "fbgemm-gpu")
    assert run.code == 1 and "HTTP 503" in run.err


def test_a_vendors_copy_of_an_ordinary_package_is_not_pinned(plan, index, line):
    copy = Wheel("helper", "1.0")
    index.add(copy, Wheel("helper", "2.0"))
    index.add_vendor("cu118", copy)
    assert plan(world.A100, line, "torch==2.7.1", "helper").builds == ["torch 2.7.1 cu118"]


def test_with_no_build_for_the_chosen_variant_it_is_refused(plan, line):
    run = plan(world.CPU, line, "torch==2.7.1", "fbgemm-gpu==1.0.0")
    assert run.code == 3 and "the pytorch index has no cpu build of fbgemm-gpu==1.0.0" in run.err
