"""Doctor on compiled packages outside the families. The loader is real, and loads what the real C compiler made."""

import shutil

import pytest
from support import host, world
from support.binaries import elf
from support.host import torch
from support.wheels import LINUX, Wheel

pytestmark = pytest.mark.skipif(host.TAG != LINUX or not shutil.which("cc"), reason="needs Linux x86-64 and cc")
TORCH_FUNCTION = "_ZN3c104cuda9SetDeviceEi"


@pytest.fixture
def cuda_torch(library, hardware):
    """The stand-in, with a libc10.so that has this function."""
    hardware(world.H100)

    def make(*functions):
        wheel = torch("2.14.0", "cu130", "9.0", with_runtime=False, tag="py3-none-any")
        wheel.files["torch/lib/libc10.so"] = library("libc10.so", defines=functions)
        return wheel

    return make


def package(name, data, requires=(), version="1.0"):
    folder = name.replace("-", "_")
    return Wheel(name, version, list(requires), LINUX, {f"{folder}/__init__.py": "", f"{folder}/_C.so": data})


def test_an_extension_that_loads(doctor, put, library, cuda_torch):
    extension = package("ops", library("_C.so", calls=[TORCH_FUNCTION], needs=["libc10.so"]), ["torch"])
    put(extension, cuda_torch(TORCH_FUNCTION))
    report = doctor("--json").json
    assert report["findings"] == [] and report["tests"][1].startswith("the GPU code of ops can be loaded")


def test_an_undefined_symbol_names_the_distribution_and_fix_says_that_it_cannot(doctor, fix, put, library, cuda_torch):
    put(package("ops", library("_C.so", calls=[TORCH_FUNCTION], needs=["libc10.so"]), ["torch"]), cuda_torch())
    (finding,) = doctor("--json").json["findings"]
    assert finding["cause"] == "family-mismatch" and finding["message"].startswith("ops 1.0 cannot load _C.so: ")
    assert TORCH_FUNCTION in finding["message"] and "--no-build-isolation" in finding["fix"]
    run = fix("--yes")
    assert run.code == 4 and "--fix cannot make these repairs" in run.err


def test_a_missing_library_is_named_and_repaired_with_no_framework(doctor, fix, put, library, hardware, index, venv):
    hardware(world.A100)
    engine = package("gpu-engine", library("_C.so", needs=["libnppc.so.11"]))
    files = {"nvidia/npp/lib/libnppc.so.11": library("libnppc.so.11")}
    index.add(engine, Wheel("nvidia-npp-cu11", "11.8", tag=LINUX, files=files))
    put(engine)
    run = doctor()
    assert run.code == 4 and "gpu-engine 1.0 needs NPP (libnppc.so.11) for CUDA 11" in run.out
    assert "No framework is installed" not in run.out
    run = fix("--yes")
    assert run.code == 0 and "nvidia-npp-cu11" in venv.installed(), run.out + run.err


def test_an_install_adds_the_library_and_says_what_it_verified(install, library, hardware, index):
    hardware(world.A100)
    files = {"nvidia/npp/lib/libnppc.so.11": library("libnppc.so.11")}
    index.add(package("gpu-engine", library("_C.so", needs=["libnppc.so.11"])))
    index.add(Wheel("nvidia-npp-cu11", "11.8", tag=LINUX, files=files))
    run = install("--installer", "uv", "gpu-engine")
    assert "Verified: the GPU code of gpu-engine can be loaded; nothing was computed with it" in run.out
    assert run.code == 0 and "warning" not in run.err


def test_a_library_that_does_not_load_fails_the_install_and_its_rerun(install, doctor, library, hardware, index):
    hardware(world.A100)
    # Only the name of a file says that it has GPU code, so the plan of the rerun does not look at it.
    index.add(Wheel("speech", "1.0", tag=LINUX, files={"speech/cuda.so": library("a.so", needs=["libnppc.so.11"])}))
    for _ in range(2):
        run = install("--installer", "uv", "speech")
        assert run.code == 4 and "speech 1.0 needs NPP" in run.err
    assert "speech 1.0 needs NPP" in doctor().out


def test_an_add_on_that_no_plan_could_read_is_judged_without_running_it(install, hardware, index, tmp_path):
    hardware(world.BLACKWELL)
    files = {"speech/__init__.py": f"open({str(tmp_path / 'ran')!r}, 'w')", "speech/_C.so": elf("8.0")}
    index.add(Wheel("speech", "1.0", tag=LINUX, files=files))
    run = install("--installer", "uv", "--no-build", "speech")
    assert run.code == 4 and "speech 1.0 has no kernels" in run.err and not (tmp_path / "ran").exists()


def test_the_loader_runs_no_code_where_imports_are_off(install, doctor, library, hardware, index, tmp_path):
    hardware(world.A100)
    engine = package("gpu-engine", library("_C.so", needs=["libnppc.so.11"]))
    engine.files["gpu_engine/__init__.py"] = f"open({str(tmp_path / 'ran')!r}, 'w')"
    index.add(engine, Wheel("nvidia-npp-cu11", "11.8", tag=LINUX))
    run = install("--installer", "uv", "--only-binary", ":all:", "gpu-engine")
    assert run.code == 0 and "Not verified: the GPU code of gpu-engine" in run.out
    assert doctor("--no-import-check").code == 0 and not (tmp_path / "ran").exists()


def test_without_a_gpu_its_libraries_are_not_missed(doctor, put, library):
    put(package("gpu-engine", library("_C.so", needs=["libnppc.so.11"])))
    assert doctor().code == 0


def test_kernels_for_other_gpus(doctor, fix, put, hardware, index, venv):
    hardware(world.BLACKWELL)
    old = package("gpu-engine", elf("8.0 9.0"))
    index.add(old)
    put(old)
    (finding,) = doctor("--json").json["findings"]
    assert finding["message"] == "gpu-engine 1.0 has no kernels for the Card (12.0): it has 8.0 and 9.0."
    run = fix("--yes")
    assert run.code == 3 and "--fix found no release of gpu-engine that works here" in run.err
    index.add(package("gpu-engine", elf("12.0"), version="2.0"))
    fix("--yes", "--no-cache-dir")
    assert venv.installed()["gpu-engine"] == "2.0"


def test_a_companion_that_was_compiled_for_another_gpu(doctor, put, cuda_torch):
    put(cuda_torch(), package("torch-cluster", elf("7.5"), ["torch"]))
    assert "torch-cluster 1.0 has no kernels for the Card (9.0)" in doctor().out


def test_a_log_is_explained_by_the_package_in_its_traceback(doctor, put, cuda_torch):
    put(cuda_torch(), package("gpu-engine", elf("7.5")), package("gpu-other", elf("7.0")))
    log = 'File "/e/site-packages/gpu_other/a.py", line 1, in f\nRuntimeError: CUDA error: no kernel image is available'
    assert doctor("--json", "--error", log).json["findings"][0]["message"].startswith("gpu-other 1.0 has no kernels")


@pytest.mark.parametrize(
    ("log", "says"),
    [
        (f"/e/site-packages/any_ops/_C.abi3.so: undefined symbol: {TORCH_FUNCTION}", "smartinstall -U torch any-ops"),
        (
            'File "/e/site-packages/any_ops/a.py", line 1, in f\nFile "/e/site-packages/torch/_ops.py", line 2, in g\n'
            "OSError: libcublas.so.11: cannot open shared object file",
            "`smartinstall any-ops`",
        ),
        (
            'File "C:\\e\\Lib\\site-packages\\any_ops\\a.py", line 1\nImportError: DLL load failed while importing _C',
            "If any-ops extends torch",
        ),
        (f"/home/me/mine.so: undefined symbol: {TORCH_FUNCTION}", "Rebuild an extension that you compiled"),
    ],
)
def test_one_rule_serves_packages_that_no_table_has(explain, log, says):
    assert says in explain(log, world.H100, "--json").json["findings"][0]["fix"]
