"""Which build is chosen, against an index on loopback. The machines are declared."""

import tarfile

import pytest
from support import world
from support.wheels import LINUX, Wheel, cudnn, torch, torchvision
from support.world import A100, BLACKWELL, CPU, H100, PASCAL, mac, machine

ARC = {"vendor": "intel", "name": "Arc A770", "pci_id": "56a0"}
ARC_INSIDE = {"vendor": "intel", "name": "Arc Graphics", "pci_id": "7d55"}
IRIS = {"vendor": "intel", "name": "Iris Xe", "pci_id": "9a49"}
RTX = {"vendor": "nvidia", "name": "RTX 4060", "arch": "8.9"}


@pytest.mark.parametrize(
    ("target", "request_", "build", "warning"),
    [
        (CPU, "torch", "2.15.0 cpu", ""),
        (CPU, "pytorch<2.8", "2.7.1 cpu", "taken to mean torch"),
        (H100, "torch", "2.15.0 cu132", ""),
        (A100, "torch", "2.14.0 cu126", ""),
        (PASCAL, "torch", "2.14.0 cu126", ""),
        (BLACKWELL, "torch", "2.7.1 cu128", ""),
        (machine("8.6", driver="581.57", os="windows"), "torch", "2.15.0 cu132", ""),
        (machine("3.7", driver="470.256.02"), "torch", "2.7.1 cu118", ""),
        (machine("6.1", "8.9", driver="580.95.05"), "torch", "2.14.0 cu126", ""),
        (machine("6.1", "12.0", "12.0", driver="580.95.05"), "torch", "2.15.0 cu132", "(6.1) is left unused"),
        (machine("3.5", driver="470.86"), "torch", "2.15.0 cpu", "(3.5) is left unused"),
        (machine("7.5", driver="418.39"), "torch", "2.15.0 cpu", "needs driver 450.80.02"),
        # The variant closest to the driver's level, unless it does not know the GPU.
        (machine("8.6", driver="515.65.01", python="3.11"), "torch==2.0.1", "2.0.1 cu117", ""),
        (machine("8.9", driver="515.65.01", python="3.11"), "torch==2.0.1", "2.0.1 cu118", ""),
        (machine("gfx1100"), "torch", "2.14.0 rocm7.2", ""),
        (machine("gfx1032"), "torch", "2.14.0 rocm7.2", "HSA_OVERRIDE_GFX_VERSION=10.3.0"),
        (machine("gfx906"), "torch", "2.7.1 rocm6.3", ""),
        (machine("gfx1100", "gfx1036"), "torch", "2.14.0 rocm7.2", "HIP_VISIBLE_DEVICES"),
        (machine("gfx90c"), "torch", "2.15.0 cpu", "gfx90c"),
        (machine(ARC), "torch", "2.14.0 xpu", ""),
        (machine(IRIS), "torch", "2.15.0 cpu", "Iris Xe"),
        (machine(ARC_INSIDE, RTX, driver="566.03", os="windows"), "torch", "2.14.0 cu126", "Arc Graphics"),
        (mac("15.5"), "torch", "2.15.0 cpu", ""),
        (mac("14.6"), "torch", "2.14.0 cpu", ""),
        (mac("13.6"), "torch", "2.7.1 cpu", ""),
        (mac("13.6"), "torch>=2.14", "2.15.0 cpu", "needs macOS 15"),
        # A written variant is kept if it suits the machine.
        (H100, "torch==2.7.1+cu118", "2.7.1 cu118", ""),
        (H100, "torch>=2.0+cu118", "2.7.1 cu118", ""),
        (H100, "torch===2.7.1+cpu", "2.7.1 cpu", "left unused"),
        (BLACKWELL, "torch==2.7.1+cu118", "2.7.1 cu128", "names cu118"),
        (CPU, "torch==2.7.1+cu118", "2.7.1 cpu", "names cu118"),
        ("h100", "torch==2.7.1+cpu", "2.7.1 cu128", "names cpu"),
        (H100, "torch -i https://download.pytorch.org/whl/cu126", "2.14.0 cu126", ""),
        (
            PASCAL,
            "https://download.pytorch.org/whl/cu128/torch-2.7.1%2Bcu128-cp39-cp39-win_amd64.whl",
            "2.7.1 cu126",
            "names cu128",
        ),
        # A tag means that variant, and only failing that the nearest of its major.
        ("cu118", "torch", "2.7.1 cu118", ""),
        ("cu117", "torch>2.1", "2.7.1 cu118", "has a cu117 build"),
        ("cu129", "torch", "2.7.1 cu128", "has a cu129 build"),
        ("rocm6.3", "torch", "2.7.1 rocm6.3", ""),
    ],
)
def test_the_newest_build_that_runs(plan, on_linux, target, request_, build, warning):
    run = plan(target, *request_.split())
    assert run.builds[0] == f"torch {build}"
    warnings = [line for line in run.json["warnings"] if not line.startswith("Assuming")]
    assert (warning in run.err and warning in " ".join(warnings)) if warning else not warnings


@pytest.mark.parametrize(
    ("target", "request_", "words"),
    [
        (BLACKWELL, "torch==2.0.1", ["no kernels for the Card (12.0)", "torch==2.7.1", "--on-cpu torch"]),
        (BLACKWELL | {"os": "windows", "libc": None}, "torch==2.0.1", ["no kernels"]),  # its PTX is no help
        (A100, "torch==2.15.0", ["needs driver 580", "torch==2.14.0", "with NVIDIA driver 580"]),
        (machine(RTX | {"problem": "reboot to load the new driver"}), "torch", ["reboot", "--on-cpu torch"]),
        (machine(libc="musl 1.2"), "torch", ["musl"]),
        (machine(libc="glibc 2.17"), "torch", ["needs glibc 2.28"]),
        (machine(os="windows", arch="x86"), "torch", ["32-bit"]),
        (mac("14.3", arch="x86_64", rosetta=True), "torch", ["Rosetta", "arm64"]),
        (CPU, "torch==2.7.1 torchvision==0.15.2", ["requires torch==2.0.1", "torchvision==0.22.1"]),
        (CPU, "torch==2.0.1 numpy>=2", ["numpy<2", "cannot use NumPy 2"]),
        (CPU, "torch>2.7 torch<2.1", ["contradict"]),
        (CPU, "torch==9", ["the newest is 2.15.0"]),
        (A100, "engine==2.0", ["needs driver 580", "-> engine==1.0"]),
        ("gtx780", "--machine rtx5090 torch", ["gtx780 and rtx5090 conflict"]),
        ("cu117", "torch>=2.14", ["the target is cu117"]),
        (CPU, "--require-gpu torch", ["would run on the CPU"]),
        (machine("3.5", driver="470.86"), "--require-gpu torch", ["(3.5)"]),
    ],
)
def test_a_refusal_names_the_obstacle_and_a_way_out(plan, target, request_, words):
    run = plan(target, *request_.split())
    assert (run.code, "packages" in run.json) == (3, False)
    assert [word for word in words if word not in run.err] == [], run.err


def test_a_refusal_names_the_python_that_works(plan, index):
    index.add(torch("1.12.1", "cpu", labelled=False, tag="cp310-cp310-manylinux1_x86_64"))
    assert "works as it is with Python 3.10" in plan(CPU, "torch==1.12.1").err


def test_the_family_shares_one_variant_and_torch_steps_back_for_it(plan, index):
    index.add_vendor("cu126", torch("2.14.1", "cu126", world.OLD))
    assert plan(PASCAL, "torch").builds == ["torch 2.14.1 cu126"]
    assert plan(PASCAL, "torchvision").builds == ["torch 2.14.0 cu126", "torchvision 0.29.0 cu126"]


def test_a_companion_does_not_hold_torch_back_for_its_own_variants_sake(plan, index):
    index.add_vendor("cu134", torch("2.15.0", "cu134", world.NEW), torchvision("0.29.3", "cu134", ">=2.14"))
    index.add(torch("2.16.0", "cu132", world.NEW, labelled=False))
    assert plan(machine("9.0", driver="620.70"), "torchvision").builds == [
        "torch 2.16.0 cu132",
        "torchvision 0.29.2 cu132",
    ]


def test_frameworks_are_found_at_any_depth(plan):
    assert plan(PASCAL, "detector").builds == ["torch 2.14.0 cu126", "torchvision 0.29.0 cu126"]
    assert plan(PASCAL, "backbone").builds == ["torch 2.14.0 cu126"]
    assert plan(PASCAL, "--no-deps", "detector").builds == []


def test_a_package_that_pins_torch_steps_back_to_one_that_runs(plan):
    assert plan(H100, "torch", "engine").builds == ["torch 2.15.0 cu132"]
    run = plan(A100, "engine")
    assert (run.builds, run.json["constraints"]) == (["torch 2.7.1 cu126"], ["engine<=1.0"])
    assert plan(machine("6.1", "8.9", driver="580.95.05"), "engine").builds == ["torch 2.7.1 cu126"]


def test_it_never_steps_back_to_a_placeholder_or_to_source(plan, index):
    source = Wheel("tool", "0.5")
    source.filename = "tool-0.5.tar.gz"
    index.add(Wheel("tool", "1.0", ["torch==2.15.0"]), source, Wheel("tool", "0.0.1"))
    assert plan(A100, "tool").code == 3


def test_a_source_release_is_read_without_a_build(plan, tmp_path):
    (tmp_path / "whisper-1.0/whisper.egg-info").mkdir(parents=True)
    (tmp_path / "whisper-1.0/PKG-INFO").write_text("Name: whisper\nVersion: 1.0\n")
    (tmp_path / "whisper-1.0/whisper.egg-info/requires.txt").write_text(
        'torch<2.8\n\n[:os_name == "nt"]\ntorchvision\n'
    )
    with tarfile.open(tmp_path / "whisper-1.0.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "whisper-1.0", "whisper-1.0")
    assert plan(CPU, "-f", tmp_path, "whisper").builds == ["torch 2.7.1 cpu"]


def test_markers_are_evaluated_for_the_target(plan, tmp_path):
    (tmp_path / "pyproject.toml").write_text(
        '[project]\nname = "mine"\nversion = "1"\n'
        """dependencies = ['torch<2.1; sys_platform == "win32"', 'torch; python_version >= "3.12"']\n"""
        '[project.optional-dependencies]\nvision = ["torchvision"]\n'
    )
    assert plan(machine(os="windows"), "-e", ".").builds == ["torch 2.0.1 cpu"]
    assert plan(CPU, ".[vision]").builds == ["torch 2.15.0 cpu", "torchvision 0.29.2 cpu"]
    assert plan(machine(python="3.11"), ".").builds == []


def test_old_torch_gets_old_numpy(plan):
    assert plan(CPU, "torch<2.3").json["constraints"] == ["numpy<2"]
    assert plan(CPU, "torch").json["constraints"] == []


def test_a_release_that_no_table_knows_is_judged_by_reading_it(plan, index, on_linux):
    index.add_vendor("cu132", torch("2.99.0", "cu132", "8.0 9.0"))
    index.add_vendor("cu140", torch("2.99.0", "cu140", "9.0 10.0"))
    index.add(cudnn(14))
    assert plan(H100, "torch").builds == ["torch 2.99.0 cu132"]
    assert plan(machine("7.5", driver="595.71"), "torch").builds == ["torch 2.15.0 cu132"]
    assert plan(H100 | {"nvidia_driver": "650.1", "cuda_level": "14.0"}, "torch").builds == ["torch 2.99.0 cu140"]
    assert plan("cu140", "torch").builds == ["torch 2.99.0 cu140"]
    assert index.downloads() == []


def test_a_release_that_does_not_tell_is_flagged(plan, index):
    index.add_vendor("rocm11.0", torch("2.99.0", "rocm11.0"))
    run = plan(machine("gfx1100"), "torch")
    assert run.builds == ["torch 2.99.0 rocm11.0"] and "unchecked" in run.err


def test_yanked_files_and_prereleases_need_asking_for(plan, index):
    yanked = torch("2.15.1", "cpu")
    yanked.yanked = True
    index.add_vendor("cpu", yanked, torch("2.16.0rc1", "cpu"))
    assert plan(CPU, "torch").builds == ["torch 2.15.0 cpu"]
    assert plan(CPU, "torch==2.15.1").builds == ["torch 2.15.1 cpu"]
    assert plan(CPU, "--pre", "torch").builds == ["torch 2.16.0rc1 cpu"]


def test_special_editions_and_variant_wheels_are_passed_over(plan, index):
    index.add_vendor("cpu-cxx11-abi", Wheel("torch", "2.98.0+cpu.cxx11.abi", tag=LINUX))
    index.add_vendor("cpu", Wheel("torch", "2.97.0+cpu", tag=f"{LINUX}-x86_64_v3"))
    assert plan(CPU, "torch").builds == ["torch 2.15.0 cpu"]


def test_constraints_count_from_files_and_from_pips_configuration(plan, tmp_path, monkeypatch):
    (tmp_path / "limits.txt").write_text("torch<2.15\ntorchvision<1\n")
    assert plan(CPU, "-c", "limits.txt", "backbone").builds == ["torch 2.14.0 cpu"]
    monkeypatch.setenv("PIP_CONSTRAINT", str(tmp_path / "limits.txt"))
    assert plan(CPU, "backbone").builds == ["torch 2.14.0 cpu"]


def test_a_wheel_that_the_user_names_is_judged_and_kept(plan, tmp_path):
    wheel = torch("2.7.1", "cu128", world.NEW, labelled=False)
    (tmp_path / wheel.filename).write_bytes(wheel.data)
    assert plan(H100, wheel.filename, "torchvision").builds == [
        "torch 2.7.1 cu128",
        "torchvision 0.22.1 cu128",
    ]
    assert plan(PASCAL, wheel.filename).code == 3


def test_a_conflict_among_ordinary_packages_is_pips_failure_unless_there_are_builds_to_fetch(plan, index):
    index.add(Wheel("fussy", "1.0", ["plain>=2"]))
    assert plan(CPU, "fussy").code == 1
    assert plan(CPU, "torch", "fussy").code == 3


def test_explain_gives_each_rival_with_its_reason(plan, cli, index, profile):
    reasons = {each["build"]: each["reason"] for each in plan(PASCAL, "--explain", "torch").json["rejected"]}
    assert reasons["torch 2.15.0+cu132"].endswith("it needs 7.5 or later")
    assert reasons["torch 2.14.0+cpu"] == "is a CPU build"
    assert not any(build.startswith(("torch 2.7", "torch 2.14.0+cu126")) for build in reasons)
    text = cli("--dry-run", "--explain", "--machine", profile(PASCAL), *index.options, "torch").out
    assert "\n  torch 2.14.0+rocm7.2 is for AMD GPUs\n" in text


@pytest.mark.parametrize(
    ("target", "tag"),
    [
        (CPU, "cpu"),
        (H100, "cu130"),
        (PASCAL, "cu126"),
        (BLACKWELL, "cu129"),
        (machine("8.6", driver="515.65.01"), "cu117"),
        (machine("3.5", driver="470.86"), "cpu"),
        (machine("gfx906"), "rocm6.3"),
        (machine(ARC), "xpu"),
        (machine(IRIS), "cpu"),
        (machine(ARC_INSIDE, RTX, driver="550.54.15"), "cu124"),
        (mac("15.5"), "osx-arm64"),
    ],
)
def test_the_tag(cli, profile, target, tag):
    assert cli("detect", "--machine", profile(target)).out == f"{tag}\n"


def test_a_conflict_behind_many_combinations_is_found(plan, index):
    for number in range(12):
        index.add(*(Wheel(f"part{number}", f"{minor}.0", ["trouble"]) for minor in range(1, 9)))
    index.add(*(Wheel("trouble", f"{minor}.0", ["plain>=2"]) for minor in range(1, 9)))
    run = plan(CPU, "plain<2", *(f"part{number}" for number in range(12)))
    assert run.code == 1 and "trouble depend on plain>=2" in run.err
