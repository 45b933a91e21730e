"""Vendors' wheels that are not what their names, tags or pages say. The sources are in the family files."""

import pytest
from support.repository import MemoryRepository, chosen, inputs_for, resolve_on
from support.wheels import LINUX, WINDOWS, Wheel, torch
from support.world import A100, CPU, H100, OLD, PASCAL, machine

from smartinstall._environment.distributions import Distribution
from smartinstall._model.errors import NoBuildError

PLAIN_LINUX = "py3-none-linux_x86_64"  # it says nothing of the C library


def mirror(index, name):
    return "--mirror", f"{name}={index.url}/{name}"


# Jetson

ORIN = machine("8.7", arch="aarch64", python="3.10", jetson_l4t="36.4")
JETSON_PAGES = "/jetson/jp6/cu126/torch/", "/jetson/jp6/cu126/+simple/torch/"


@pytest.mark.parametrize(
    ("folder", "platform"),
    [
        ("jp6/cu126/+f/62a/1be", "linux_aarch64"),
        ("jp6/cu126/+f/62a/1be", "manylinux_2_35_aarch64"),
        ("where/a/proxy/keeps/it", "linux_aarch64"),
    ],
)
def test_cpu_wheels_that_the_jetson_index_passes_through_are_not_its_builds(plan, index, folder, platform):
    own = torch("2.8.0", "cu126", "8.7", labelled=False, tag=f"cp310-cp310-{platform}")
    index.publish(f"/jetson/{folder}", own, *JETSON_PAGES)
    for release in ("2.8.0", "2.9.1"):
        passed_through = torch(release, "cpu", labelled=False, tag="cp310-cp310-manylinux_2_28_aarch64")
        index.publish("/jetson/root/pypi/+f/a10/3b5", passed_through, *JETSON_PAGES)
    run = plan(ORIN, *mirror(index, "jetson"), "torch")
    assert run.builds == ["torch 2.8.0 cu126"]
    assert "/root/pypi/" not in run.json["packages"][0]["url"]


@pytest.mark.parametrize(("release", "needs_cudss"), [("2.7.0", False), ("2.8.0", True)])
def test_jetsons_torch_says_what_jetpack_lacks(plan, index, release, needs_cudss):
    wheel = torch(release, "cu126", "8.7", labelled=False, tag="cp310-cp310-linux_aarch64")
    index.publish("/jetson/jp6/cu126/+f/62a/1be", wheel, *JETSON_PAGES)
    run = plan(ORIN, *mirror(index, "jetson"), "torch")
    assert run.code == 0 and ("apt-get install cudss" in run.err) == needs_cudss


# flash-attn and PyG


def flash_attn(release, label):
    """As in the real ones, only the file's name has the label."""
    wheel = Wheel("flash-attn", release, ["torch"], PLAIN_LINUX)
    wheel.filename = f"flash_attn-{release}+{label}-{PLAIN_LINUX}.whl"
    return wheel


def with_flash_attn(repository, release, *labels):
    repository.add(Wheel("flash-attn", release, tag="py3-none-nowhere"))  # in place of its source archive
    wheels = (flash_attn(release, label) for label in labels)
    repository.add_vendor(f"expanded_assets/v{release}", *wheels, index="flash-attn")


def test_flash_attn_is_named_by_url_even_if_its_wheel_cannot_be_read(monkeypatch):
    repository = MemoryRepository.with_torch()
    with_flash_attn(repository, "2.8.3", "cu12torch2.7cxx11abiTRUE")
    read = repository.inspect
    monkeypatch.setattr(repository, "inspect", lambda name, *rest: None if name == "flash-attn" else read(name, *rest))
    _, pin = resolve_on(repository, H100, "flash-attn").pins
    assert pin.version.local and pin.needs_url and str(pin.metadata_version) == "2.8.3"


@pytest.fixture
def torch_2_6():
    repository = MemoryRepository.with_torch(torch("2.6.0", "cu124", OLD, labelled=False))
    for variant in ("cu124", "cu126"):
        repository.add_vendor(variant, torch("2.6.0", variant, OLD))
    for release in ("2.7.4.post1", "2.8.2"):
        with_flash_attn(repository, release, "cu12torch2.6cxx11abiFALSE", "cu12torch2.6cxx11abiTRUE")
    return repository


@pytest.mark.parametrize(
    ("target", "request_", "versions"),
    [
        (A100, "torch==2.6.0 flash-attn", ["2.6.0+cu124", "2.7.4.post1+cu12torch2.6cxx11abifalse"]),
        (A100, "torch==2.6.0 flash-attn==2.8.2", ["2.6.0+cu126", "2.8.2+cu12torch2.6cxx11abi"]),
        (H100, "torch==2.6.0 flash-attn", ["2.6.0+cu126", "2.8.2+cu12torch2.6cxx11abi"]),
        (H100, "torch==2.6.0 flash-attn<2.8", ["2.6.0+cu126", "2.7.4.post1+cu12torch2.6cxx11abitrue"]),
    ],
)
def test_flash_attn_has_the_abi_of_its_torch_whatever_its_label_says(torch_2_6, target, request_, versions):
    lead, companion = resolve_on(torch_2_6, target, request_).pins
    assert str(lead.version) == versions[0] and str(companion.version).startswith(versions[1])


@pytest.mark.parametrize(
    ("glibc", "builds"),
    [
        ("2.31", ["torch 2.6.0 cu126", "flash-attn 2.7.4.post1 cu12"]),
        ("2.32", ["torch 2.7.1 cu128", "flash-attn 2.8.3 cu12"]),
    ],
)
def test_flash_attn_steps_back_on_an_old_glibc(torch_2_6, glibc, builds):
    with_flash_attn(torch_2_6, "2.8.3", "cu12torch2.7cxx11abiTRUE")
    with_flash_attn(torch_2_6, "2.7.4.post1", "cu12torch2.7cxx11abiTRUE")
    assert chosen(resolve_on(torch_2_6, H100 | {"libc": f"glibc {glibc}"}, "flash-attn")) == builds


@pytest.mark.parametrize(
    ("package", "release", "lead", "oldest_minor"),
    [
        ("torch-scatter", "2.1.2", "2.6.0", 28),
        ("torch-scatter", "2.1.2", "2.7.0", 32),
        ("torch-cluster", "1.6.3", "2.10.0", 32),
        ("torch-cluster", "1.6.3", "2.1.0", 28),
        ("torch-sparse", "0.6.18", "2.6.0", 29),
        ("torch-sparse", "0.6.18", "2.8.0", 32),
        ("pyg-lib", "0.4.0", "2.6.0", 29),
        ("pyg-lib", "0.4.0", "2.7.0", 32),
        ("pyg-lib", "0.5.0", "2.8.0", 33),
        ("pyg-lib", "0.6.0", "2.8.0", 28),
    ],
)
def test_pygs_wheels_need_a_glibc_that_their_tag_does_not_name(package, release, lead, oldest_minor):
    repository = MemoryRepository.with_libraries()
    repository.add_vendor("cpu", torch(lead, "cpu"))
    label = f"pt{lead.removesuffix('.0').replace('.', '')}cpu"
    repository.add_vendor(
        f"torch-{lead}%2Bcpu.html", Wheel(package, f"{release}+{label}", tag=PLAIN_LINUX), index="pyg"
    )

    def takes_wheel(minor):
        try:
            return len(resolve_on(repository, machine(libc=f"glibc 2.{minor}"), package).pins) == 2
        except NoBuildError:  # pyg-lib cannot be compiled
            return False

    assert takes_wheel(oldest_minor) and not takes_wheel(oldest_minor - 1)


# Paddle


@pytest.mark.parametrize(
    ("target", "request_", "build"),
    [
        (PASCAL, "paddlepaddle", "3.2.0 cu118"),
        (machine("7.5", driver="580.95.05"), "paddlepaddle", "3.2.0 cu129"),
        (machine("12.0", driver="581.57", os="windows"), "paddlepaddle", "3.2.0 cu129"),
        (machine("12.0", driver="581.57", os="windows"), "paddlepaddle<3.2", None),
        (machine("8.9", driver="581.57", os="windows"), "paddlepaddle<3.2", "3.1.1 cu129"),
        (H100, "paddlepaddle==3.0.0", None),
    ],
)
def test_each_of_paddles_variants_has_its_own_gpus(target, request_, build):
    repository = MemoryRepository(Wheel("setuptools", "1.0"))
    for variant, releases in {"cu118": ["3.0.0", "3.1.1", "3.2.0"], "cu129": ["3.1.1", "3.2.0"]}.items():
        wheels = [Wheel("paddlepaddle-gpu", release, tag=tag) for release in releases for tag in (LINUX, WINDOWS)]
        repository.add_vendor(variant, *wheels, index="paddle")
    if build:
        assert chosen(resolve_on(repository, target, request_)) == [f"paddlepaddle-gpu {build}"]
    else:
        with pytest.raises(NoBuildError) as refusal:
            resolve_on(repository, target, request_)
        assert "has no kernels" in " ".join(refusal.value.hints)


# llama-cpp-python

LLAMA = "llama-cpp-python"
LLAMA_FOLDERS = {
    "cpu": [LINUX, WINDOWS],
    "cu124": [LINUX, WINDOWS],
    "cu130": [LINUX, WINDOWS],
    "cu132": [LINUX, WINDOWS],
    "rocm72": [LINUX],
    "hip-radeon": [WINDOWS],
    "vulkan": [LINUX, WINDOWS],
}
ARC = {"vendor": "intel", "name": "Arc A770", "pci_id": "56a0"}
IRIS = {"vendor": "intel", "name": "Iris Xe", "pci_id": "9a49"}
NEW_RADEON = {"vendor": "amd", "name": "A Radeon that no table knows"}


def publish_llama(index, folder, release, tag):
    """The pages link to GitHub, where each variant has a release of its own."""
    code = f"def llama_backend_init(): pass\ndef llama_supports_gpu_offload(): return {folder != 'cpu'}"
    wheel = Wheel(LLAMA, release, tag=tag, files={"llama_cpp.py": code})
    git_tag = f"v{release}" if folder == "cpu" else f"v{release}-{folder}"
    index.publish(f"/releases/download/{git_tag}", wheel, f"/llama-cpp/{folder}/{LLAMA}/")


@pytest.fixture
def llama(plan, index):
    index.add(Wheel("nvidia-cuda-runtime", "13.0"), Wheel("nvidia-cublas", "13.0"))
    for folder, tags in LLAMA_FOLDERS.items():
        for tag in tags:
            publish_llama(index, folder, "0.3.35", tag)
    return lambda target, *request: plan(target, *mirror(index, "llama-cpp"), *(request or [LLAMA]))


@pytest.mark.parametrize(
    ("target", "variant"),
    [
        (CPU, "cpu"),
        (H100 | {"cuda_toolkit": "12.4"}, "cu124"),
        (H100 | {"cuda_toolkit": "13.0"}, "cu130"),
        (machine("8.6", driver="581.57", os="windows", cuda_toolkit="12.6"), "cu124"),
        (machine("8.6", driver="581.57", os="windows"), "cu130"),
        (machine("gfx1100"), "rocm7.2"),
        (machine("gfx1100", os="windows"), "rocm7"),
        (machine("gfx1031", os="windows"), "rocm7"),
        (machine("gfx1010"), "vulkan"),
        (machine("gfx1010", os="windows"), "vulkan"),
        (machine("gfx1103", os="windows"), "vulkan"),
        (machine(NEW_RADEON, os="windows"), "vulkan"),
        (machine(ARC), "vulkan"),
        (machine(ARC, os="windows"), "vulkan"),
        (machine("gfx950"), "cpu"),
        (machine("gfx1036", os="windows"), "cpu"),
        (machine(IRIS, os="windows"), "cpu"),
    ],
)
def test_llama_cpp_gets_the_build_for_the_gpu_and_the_systems_libraries(llama, target, variant):
    assert llama(target).builds == [f"{LLAMA} 0.3.35 {variant}"]


def test_llama_cpp_gets_nvidias_wheels_where_there_is_no_toolkit(llama):
    assert llama(H100).json["constraints"] == ["nvidia-cuda-runtime==13.*", "nvidia-cublas==13.*"]
    assert llama(H100 | {"cuda_toolkit": "13.0"}).json["constraints"] == []


@pytest.mark.parametrize(
    ("target", "folder", "variant"),
    [
        (H100, "vulkan", "vulkan"),
        (machine(IRIS), "vulkan", "vulkan"),
        (machine("gfx1100", os="windows"), "vulkan", "vulkan"),
        (machine("gfx1100", os="windows"), "hip-radeon", "rocm7"),
        (machine("gfx1100"), "rocm72", "rocm7.2"),
    ],
)
def test_an_index_line_names_llama_cpps_variant(llama, index, target, folder, variant):
    run = llama(target, LLAMA, "--extra-index-url", f"{index.url}/llama-cpp/{folder}")
    assert run.builds == [f"{LLAMA} 0.3.35 {variant}"] and "takes its place" not in run.err


def test_small_graphics_are_told_of_vulkan(llama):
    assert "vulkan build of llama-cpp-python may use it" in llama(machine("gfx1036", os="windows")).err


def test_llama_cpps_musl_wheels_are_left_and_the_release_is_compiled(llama, index):
    for tag in (PLAIN_LINUX, WINDOWS):
        publish_llama(index, "cpu", "0.3.2", tag)
    source = Wheel(LLAMA, "0.3.2")
    source.filename = "llama_cpp_python-0.3.2.zip"
    index.add(source)
    run = llama(CPU, f"{LLAMA}==0.3.2")
    assert run.builds == [] and "a compile follows" in run.err
    assert llama(machine(os="windows"), f"{LLAMA}==0.3.2").builds == [f"{LLAMA} 0.3.2 cpu"]


@pytest.mark.parametrize(
    ("target", "reason"), [(H100 | {"libc": "glibc 2.31"}, "needs glibc 2.32"), (PASCAL, "7.0 or later")]
)
def test_llama_cpps_older_cuda_wheels_ask_more_than_their_tags_say(llama, index, target, reason):
    publish_llama(index, "cu124", "0.3.19", PLAIN_LINUX)
    run = llama(target | {"cuda_toolkit": "12.4"}, f"{LLAMA}==0.3.19")
    assert run.code == 3 and reason in run.err, run.err


@pytest.mark.parametrize(
    ("folder", "platform", "variant"),
    [("rocm72", "linux", "rocm7.2"), ("hip-radeon", "windows", "rocm7"), ("vulkan", "windows", "vulkan")],
)
def test_an_installed_llama_cpp_is_told_by_where_it_came_from(monkeypatch, folder, platform, variant):
    url = f"https://github.invalid/releases/download/v0.3.35-{folder}/llama_cpp_python-0.3.35-{WINDOWS}.whl"
    monkeypatch.setattr(Distribution, "read_direct_url", lambda self: url)
    inputs = inputs_for(machine("gfx1100", os=platform), LLAMA, installed=[Wheel(LLAMA, "0.3.35")])
    assert str(inputs.installed.builds[LLAMA].variant) == variant


def test_the_vulkan_build_is_installed_tested_and_kept(install, hardware, index):
    for folder in ("cpu", "vulkan"):
        publish_llama(index, folder, "0.3.35", "py3-none-any")
    request = *mirror(index, "llama-cpp"), LLAMA
    hardware(machine(ARC))
    run = install(*request)
    assert "Verified: llama-cpp-python computed on the GPU" in run.out, run.err
    for target in (machine(ARC), machine(IRIS), H100, CPU):
        hardware(target)
        assert "Nothing to install" in install(*request).out


def test_doctor_does_not_send_a_jetson_user_to_reinstall_for_cudss(cli, profile, tmp_path):
    log = tmp_path / "error.log"
    log.write_text(
        "Traceback (most recent call last):\n"
        '  File "/venv/site-packages/torch/__init__.py", line 416, in <module>\n'
        "    from torch._C import *  # noqa: F403\n"
        "ImportError: libcudss.so.0: cannot open shared object file: No such file or directory\n"
    )
    run = cli("doctor", "--machine", profile(ORIN), "--error", log)
    assert "apt-get install cudss" in run.out and "Reinstalling helps" not in run.out
