"""Packages outside the families, judged by their compiled files. The libraries are tiny imitations."""

import pytest
from support.binaries import MACH_O, elf, pe
from support.repository import MemoryRepository, chosen, resolve_on
from support.wheels import LINUX, MAC, WINDOWS, Wheel
from support.world import A100, BLACKWELL, CPU, H100, PASCAL, mac, machine

from smartinstall._builds.inputs import Host
from smartinstall._inspect.binaries import by_name, read_library
from smartinstall._model.errors import NoBuildError

EVERY_GPU = "6.0 7.0 8.0 9.0+PTX"
WINDOWS_3060 = machine("8.6", driver="580.88", os="windows")


def extension(version="1.0", major=12, gpus=EVERY_GPU, name="kernels", requires=("torch",), **more):
    library = elf(gpus, [f"libcudart.so.{major}", "libc10.so", "libtorch_cuda.so"], **more)
    return Wheel(name, version, list(requires), LINUX, {f"{name}/_C.so": library})


def engine(version="1.0", major=12, gpus=EVERY_GPU, loads=("libcublas.so.{}",)):
    """As ctranslate2: it needs no framework, and names its libraries only in strings."""
    library = elf(gpus, strings=[name.format(major) for name in loads])
    return Wheel("gpu-engine", version, tag=LINUX, files={"engine/_ext.so": library})


def bitsandbytes(version, *variants):
    files = {f"bitsandbytes/libbitsandbytes_cuda{each}.so": elf(EVERY_GPU) for each in variants}
    return Wheel("bitsandbytes", version, ["torch"], LINUX, files)


def index(*wheels):
    libraries = [Wheel("nvidia-cublas-cu12", "12.9", tag=LINUX), Wheel("nvidia-cublas", "13.1", tag=LINUX)]
    return MemoryRepository.with_torch(*wheels, *libraries)


def added(resolution):
    return list(map(str, resolution.constraints))


def refusal(*arguments, **settings):
    with pytest.raises(NoBuildError) as caught:
        resolve_on(*arguments, **settings)
    return str(caught.value)


def on_disk(*wheels):
    """Settings under which these are installed, with their files."""
    by_name_ = {wheel.name: wheel for wheel in wheels}

    def binaries_of(distribution):
        files = by_name_[distribution.name].files.items()
        return tuple(read_library(by_name(path), data) for path, data in files if by_name(path))

    return {"installed": wheels, "host": Host(binaries_of=binaries_of)}


def installed_torch(repository, version):
    return next(wheel for wheel in repository._wheels.values() if wheel.filename == f"torch-{version}-{LINUX}.whl")


# The framework's build


def test_an_extension_that_fits_changes_nothing():
    resolution = resolve_on(index(extension(major=13)), H100, "kernels")
    assert (chosen(resolution), added(resolution), resolution.warnings) == (["torch 2.15.0 cu132"], [], ())
    assert resolution.add_ons == ("kernels",)


def test_an_extensions_cuda_major_chooses_torchs():
    resolution = resolve_on(index(extension(major=12)), H100, "torch kernels")
    assert (chosen(resolution), resolution.warnings) == (["torch 2.14.0 cu126"], ())
    assert "kernels 1.0, which is built for torch on CUDA 12" in resolution.pins[0].note


def test_the_old_cxx_abi_chooses_an_old_torch():
    assert chosen(resolve_on(index(extension(major=11, cxx11_abi=False)), H100, "kernels")) == ["torch 2.0.1 cu118"]


def test_the_package_that_pins_torch_steps_back_only_with_a_note():
    resolution = resolve_on(index(extension(major=12)), H100, "engine kernels")
    assert (chosen(resolution), str(resolution.limits["engine"])) == (["torch 2.7.1 cu128"], "1.0")
    assert resolution.notes == (
        "Taking torch<=2.14.0, as kernels 1.0 is built for torch on CUDA 12, so it does not work beside torch"
        " 2.15.0+cu132",
    )


def test_a_library_for_each_cuda_release_chooses_the_variant():
    repository = index(bitsandbytes("0.46.0", "118", "128"))
    assert chosen(resolve_on(repository, H100, "torch bitsandbytes")) == ["torch 2.7.1 cu128"]


def test_beside_a_pinned_torch_the_add_on_moves():
    repository = index(extension("1.0", 12), extension("2.0", 13))
    resolution = resolve_on(repository, H100, "torch==2.7.1 kernels")
    assert (added(resolution), resolution.warnings) == (["kernels==1.0"], ())


@pytest.mark.parametrize(
    ("request_", "torch", "constraints"),
    [("torch==2.7.1", "2.7.1", ["triton-windows==3.3.1"]), ("torch", "2.14.0", [])],
)
def test_a_table_pairs_what_no_file_can(request_, torch, constraints):
    repository = index(*(Wheel("triton-windows", version, tag=WINDOWS) for version in ("3.3.1", "3.4.0", "3.8.0")))
    resolution = resolve_on(repository, WINDOWS_3060, f"{request_} triton-windows")
    assert (resolution.pins[0].version.public, added(resolution), resolution.warnings) == (torch, constraints, ())


def test_a_library_for_each_release_of_torch():
    dgl = Wheel("dgl", "2.2.0", tag=MAC, files={"dgl/graphbolt/libgraphbolt_pytorch_2.7.1.dylib": MACH_O})
    assert chosen(resolve_on(index(dgl), mac("15.0"), "dgl torch")) == ["torch 2.7.1 cpu"]


def test_a_plug_in_for_torch_that_the_package_can_do_without_has_no_say():
    files = {
        "viewer/cuda/core.so": elf(EVERY_GPU, padding=bytes(9000)),
        "viewer/torch_ops.so": elf(needs=["libc10.so"], cxx11_abi=False),
    }
    resolution = resolve_on(index(Wheel("viewer", "1.0", tag=LINUX, files=files)), H100, "torch viewer")
    assert (chosen(resolution), resolution.warnings) == (["torch 2.15.0 cu132"], ())


def test_a_release_that_also_has_a_pure_wheel_has_no_say():
    repository = index(extension(major=12), Wheel("kernels", "1.0", ["torch"]))
    assert chosen(resolve_on(repository, H100, "kernels")) == ["torch 2.15.0 cu132"]


# NVIDIA's libraries


def test_a_missing_library_is_added():
    resolution = resolve_on(index(engine()), H100, "gpu-engine")
    assert (added(resolution), resolution.warnings) == (["nvidia-cublas-cu12"], ())
    assert resolution.constraints[0].reason == "gpu-engine 1.0 loads cuBLAS"
    assert added(resolve_on(index(engine(major=13)), H100, "gpu-engine")) == ["nvidia-cublas==13.*"]


@pytest.mark.parametrize("target", [CPU, "cpu", H100 | {"cuda_toolkit": "12.4"}])
def test_none_is_added_without_a_gpu_or_beside_a_toolkit(target):
    assert added(resolve_on(index(engine()), target, "gpu-engine")) == []


def test_on_windows_a_dll_tells_the_same():
    wheel = Wheel("gpu-engine", "1.0", tag=WINDOWS, files={"engine/a.dll": pe(EVERY_GPU, ["cublas64_12.dll"])})
    repository = index(wheel, Wheel("nvidia-cublas-cu12", "12.9", tag=WINDOWS))
    assert added(resolve_on(repository, WINDOWS_3060, "gpu-engine")) == ["nvidia-cublas-cu12"]


def test_torch_shares_the_major_unless_the_user_wrote_another():
    assert chosen(resolve_on(index(engine()), H100, "torch gpu-engine")) == ["torch 2.14.0 cu126"]
    resolution = resolve_on(index(engine()), H100, "torch==2.14.0+cu130 gpu-engine")
    assert (chosen(resolution), added(resolution)) == (["torch 2.14.0 cu130"], ["nvidia-cublas-cu12"])


def test_a_library_that_no_index_has_is_a_warning():
    resolution = resolve_on(index(engine(loads=["libcublas.so.12", "libcudnn.so.8"])), H100, "gpu-engine")
    assert added(resolution) == ["nvidia-cublas-cu12"]
    assert resolution.warnings[0].startswith("gpu-engine 1.0 needs cuDNN 8 for CUDA 12, which cannot be added")


@pytest.mark.parametrize(
    ("target", "request_", "expected"),
    [
        (A100, "numba-cuda", ["numba-cuda[cu12]"]),
        (H100, "numba-cuda", ["numba-cuda[cu13]"]),
        (PASCAL, "numba-cuda", ["numba-cuda[cu12]"]),
        (H100, "numba-cuda torch==2.7.1", ["numba-cuda[cu12]"]),
        (H100, "numba-cuda[cu12]", []),
        (H100 | {"cuda_toolkit": "12.4"}, "numba-cuda", []),
        (CPU, "numba-cuda", []),
        ("tpu", "torch-xla torch", ["torch-xla[tpu]"]),
    ],
)
def test_an_extra_for_the_hardware_is_added(target, request_, expected):
    numba = Wheel("numba-cuda", "0.30.0", ['plain; extra == "cu12"', 'plain; extra == "cu13"'])
    repository = index(numba, Wheel("torch-xla", "2.7.0", ['plain; extra == "tpu"']))
    assert added(resolve_on(repository, target, request_)) == expected


# Kernels, drivers and systems


def test_a_release_without_kernels_for_the_gpu_steps_back():
    repository = index(engine("1.0", loads=()), engine("2.0", gpus="7.5 8.0", loads=()))
    resolution = resolve_on(repository, PASCAL, "gpu-engine")
    assert (added(resolution), resolution.warnings) == (["gpu-engine==1.0"], ())
    message = refusal(repository, PASCAL, "gpu-engine==2.0")
    assert message.startswith("gpu-engine 2.0 has no kernels for the Card (6.1): it needs 7.5 or later")


def test_it_never_steps_back_to_before_it_had_gpu_code():
    repository = index(engine("1.0", gpus="", loads=()), engine("2.0", gpus="7.5", loads=()))
    assert "gpu-engine 2.0 has no kernels" in refusal(repository, PASCAL, "gpu-engine")


def test_no_older_release_is_read_for_a_gpu_that_is_too_new():
    repository = index(*(engine(f"{n}.0", gpus="8.0 9.0", loads=()) for n in (1, 2, 3)))
    assert "it has 8.0 and 9.0" in refusal(repository, BLACKWELL, "gpu-engine")
    assert set(repository.read) == {f"gpu_engine-3.0-{LINUX}.whl"}


def test_a_release_that_the_driver_cannot_run_steps_back():
    resolution = resolve_on(index(engine("1.0", 12), engine("2.0", 13)), A100, "gpu-engine")
    assert added(resolution) == ["gpu-engine==1.0", "nvidia-cublas-cu12"]


def test_linux_libraries_in_a_wheel_for_any_system():
    wheel = Wheel("bitsandbytes", "0.40.0", files={"bitsandbytes/liba.so": elf(), "bitsandbytes/libb.so": elf()})
    assert "0.40.0 has compiled libraries only for Linux" in refusal(index(wheel), mac("15.0"), "bitsandbytes")
    assert resolve_on(index(wheel), CPU, "bitsandbytes").warnings == ()


def test_the_search_never_ends_on_a_release_that_cannot_load():
    dead = Wheel("speech", "0.3", ["torch"], files={"_speech.cpython-38-x86_64-linux-gnu.so": elf()})
    repository = index(dead, Wheel("speech", "1.0", ["torch==1.13.1"], LINUX))
    with pytest.raises(NoBuildError, match=r"torch==1\.13\.1"):
        resolve_on(repository, H100, "speech")


def test_what_was_not_read_is_unchecked_and_no_warning():
    repository = index(extension())
    repository.unreadable.add("kernels")
    resolution = resolve_on(repository, H100, "kernels")
    assert (resolution.unchecked_add_ons, resolution.warnings) == (("kernels 1.0",), ())


def test_a_small_library_with_no_sign_of_a_gpu_is_not_read():
    repository = index(Wheel("parser", "1.0", tag=LINUX, files={"parser/_ext.so": elf()}), extension())
    resolve_on(repository, H100, "parser")
    resolve_on(repository, CPU, "kernels")
    assert repository.read == []


def test_a_placeholder_is_named():
    assert "kaolin 0.1 is only a placeholder" in resolve_on(index(Wheel("kaolin", "0.1")), H100, "kaolin").warnings[0]


def test_nothing_is_added_without_dependencies():
    resolution = resolve_on(index(extension(major=12)), H100, "torch kernels", no_deps=True)
    assert chosen(resolution) == ["torch 2.15.0 cu132"] and "does not work beside" in resolution.warnings[0]


# Which GPUs are in use


def test_a_plug_in_drives_the_gpu_for_a_cpu_build():
    radeon = machine("gfx803", os="windows")
    repository = index(Wheel("torch-directml", "0.2", ["torch==2.7.1"], WINDOWS))
    assert "left unused" in resolve_on(repository, radeon, "torch").warnings[0]
    assert resolve_on(repository, radeon, "torch-directml", require_gpu=True).warnings == ()


def test_a_gpu_that_another_package_drives_is_not_called_unused():
    repository = index(engine(), Wheel("onnxruntime", "1.22.0", tag=LINUX), Wheel("speech", "1.0", ["onnxruntime"]))
    assert "left unused" in resolve_on(repository, H100, "speech").warnings[0]
    assert resolve_on(repository, H100, "speech gpu-engine").warnings == ()


# What is installed


def test_an_installed_extension_holds_an_upgrade_of_torch_to_its_major():
    repository = index()
    settings = on_disk(extension(major=12), installed_torch(repository, "2.7.1+cu126"))
    resolution = resolve_on(repository, H100, "torch", upgrade=True, **settings)
    assert chosen(resolution) == ["torch 2.14.0 cu126"]
    assert resolution.warnings[0].startswith("The installed kernels 1.0 is compiled against torch, and may not load")
    message = refusal(repository, H100, "torch==2.15.0", **settings)
    assert message.startswith("the installed kernels 1.0 is built for torch on CUDA 12")


def test_a_right_installed_torch_changes_only_if_it_is_named():
    repository = index(extension(major=12))
    settings = on_disk(installed_torch(repository, "2.14.0+cu130"))
    assert "Add torch to the request" in refusal(repository, H100, "kernels", **settings)
    assert chosen(resolve_on(repository, H100, "kernels torch", **settings)) == ["torch 2.14.0 cu126"]
