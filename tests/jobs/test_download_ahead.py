"""Large wheels reach the real pip and uv as local files. Here a wheel of 100 kB counts as large."""

import errno
import os
import random
import shutil
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import host, world
from support.installers import skip_if_older
from support.wheels import Wheel

from smartinstall._index.wheel_store import WheelStore
from smartinstall._jobs import downloads
from smartinstall._model.releases import Link

both = pytest.mark.parametrize("installer", ["pip", "uv"])
FILLER = random.Random(0).randbytes(200_000)


@pytest.fixture(autouse=True)
def large(monkeypatch, index, hardware):
    """A torch and a cuDNN that are large, on a link that is slow."""
    monkeypatch.setattr(downloads, "LARGE_FILE", 100_000)
    monkeypatch.setattr("smartinstall._index.downloads._BYTES_TO_TIME", 10_000)
    monkeypatch.setattr(downloads, "FAST_ENOUGH_FOR_UV", float("inf"))
    torch = host.torch("2.14.1", "cu126", world.OLD, with_runtime=True)
    torch.files["torch/filler"] = FILLER
    index.add_vendor("cu126", torch)
    index.add(Wheel("nvidia-cudnn-cu12", "9.2", files={"nvidia/filler": FILLER}))
    index.side_metadata = True
    hardware(world.PASCAL)


def sent_of(index):
    """The large wheels of which more than a sample was asked for."""
    requests = (path for path, headers in index.requests if headers.get("Range", "bytes=0-9") != "bytes=0-0")
    return {path for path in requests if path.endswith(".whl") and len(index.files[path].data) > 100_000}


def by_installer(index):
    return [path for path in index.downloads() if len(index.files[path].data) > 100_000]


def stored():
    return sorted(path.name.partition("-")[0] for path in Path(os.environ["SMARTINSTALL_CACHE_DIR"]).rglob("*.whl"))


@both
def test_the_installer_takes_our_copies_and_freeze_stays_clean(install, index, venv, installer):
    if installer == "uv":
        skip_if_older("uv", "0.12.1", "takes a vendor's file only by its URL")
    run = install("--installer", installer, "torch")
    assert run.code == 0, run.err
    assert "in 2 files" in run.out and by_installer(index) == []
    assert venv.pip("freeze").split() == ["nvidia-cudnn-cu12==9.2", "torch==2.14.1+cu126", "triton==3.1.0"]
    venv.pip("uninstall", "--yes", "torch")
    index.requests.clear()
    assert install("--installer", installer, "torch").code == 0
    assert sent_of(index) == set(), "one is installed, and the other is kept"


def test_a_package_that_is_bound_to_no_hardware_counts_too(install, index, venv):
    index.add(
        Wheel("solver", "2.3.0", files={"solver/filler": FILLER}, tag="2-py3-none-any"), Wheel("app", "1", ["solver"])
    )
    run = install("--no-verify", "app")
    assert (run.code, venv.installed()) == (0, {"app": "1", "solver": "2.3.0"}), run.err
    assert not [name for name in by_installer(index) if "solver" in name]
    assert "solver-2.3.0-2-py3-none-any.whl" in run.err and "WARNING" not in run.err, "pip gets it by its own name"


def test_uv_is_left_alone_on_a_fast_link_and_with_what_it_has(install, index, venv, monkeypatch):
    skip_if_older("uv", "0.12.1", "takes a vendor's file only by its URL")
    monkeypatch.setattr(downloads, "FAST_ENOUGH_FOR_UV", 0)
    assert "uv downloads 4" in install("--installer", "uv", "torch").out
    assert (len(by_installer(index)), stored()) == (2, [])
    monkeypatch.setattr(downloads, "FAST_ENOUGH_FOR_UV", float("inf"))
    venv.pip("uninstall", "--yes", "torch", "nvidia-cudnn-cu12")
    assert "Downloading" not in install("--installer", "uv", "torch").out
    assert stored() == []


def test_a_server_with_no_ranges_works(install, index, venv):
    index.ranges = False
    assert install("torch").code == 0
    assert venv.installed()["torch"] == "2.14.1+cu126"


def test_no_cache_dir_keeps_nothing(install, index):
    assert install("--no-cache-dir", "torch").code == 0
    assert (by_installer(index), Path(os.environ["SMARTINSTALL_CACHE_DIR"]).exists()) == ([], False)


def test_a_wrong_hash_installs_nothing(install, index, venv):
    wheel = next(each for each in index.files.values() if each.version == "9.2")
    assert wheel.sha256
    wheel.data = wheel.data.replace(FILLER[:9], b"different")
    run = install("torch")
    assert (run.code, venv.installed()) == (1, {}) and "SHA-256" in run.err


def list_with(index, wheel, fragment):
    """Publish it on a page that gives some other hash than SHA-256, or none."""
    index.publish("/files", wheel)
    page = f'<a href="/files/{wheel.filename}{fragment}">{wheel.filename}</a>'.encode()
    index.faults[f"^/simple/{wheel.name}/"] = lambda handler: handler.send(200, page, {"Content-Type": "text/html"})


@pytest.mark.parametrize("is_right", [True, False])
def test_an_indexs_other_hash_is_checked_as_pip_would(install, index, venv, is_right):
    wheel = Wheel("big", "1.0", files={"big/filler": FILLER})
    list_with(index, wheel, f"#sha512={wheel.sha512 if is_right else '0' * 128}")
    run = install("--no-verify", "big")
    assert (run.code, venv.installed()) == ((0, {"big": "1.0"}) if is_right else (1, {}))
    assert ("SHA-512" in run.err, by_installer(index)) == (not is_right, [])


def test_a_wheel_with_no_hash_is_kept_from_other_runs(install, index, venv):
    """One that another run has fetched, perhaps from another index, may be a later release."""
    store = WheelStore(Path(os.environ["SMARTINSTALL_CACHE_DIR"], "wheels-v1"))
    other = Wheel("big", "2.0")
    path = store.path_of(Link("", other.filename))
    path.parent.mkdir(parents=True)
    path.write_bytes(other.data)
    list_with(index, Wheel("big", "1.0", files={"big/filler": FILLER}), "")
    assert install("--no-verify", "big").code == 0
    assert (venv.installed(), by_installer(index), stored()) == ({"big": "1.0"}, [], [])


@both
def test_a_file_with_hashes_has_nothing_downloaded_twice(install, index, venv, tmp_path, installer):
    if installer == "uv":
        skip_if_older("uv", "0.12.1", "takes a vendor's file only by its URL")
    wheels = [each for each in index.files.values() if each.version in ("2.14.1+cu126", "9.2") or each.name == "triton"]
    lines = (f"{each.name}=={each.version} --hash=sha256:{each.sha256}\n" for each in wheels)
    (tmp_path / "r.txt").write_text("".join(lines))
    run = install("--installer", installer, "--no-verify", "-r", "r.txt")
    assert run.code == 0, run.err
    assert (len(stored()), len(by_installer(index))) == ((2, 0) if installer == "pip" else (0, 2))


def test_where_our_download_fails_the_installer_has_its_turn(install, index, venv):
    index.faults[r"cudnn.*\.whl$"] = lambda handler: (
        handler.headers.get("Range", "-0")[-2:] != "-0" and handler.send(403)
    )
    run = install("torch")
    assert run.code == 0 and "The download is left to pip" in run.err


@pytest.mark.parametrize(("installer", "free"), [("pip", 500), ("uv", 300)])
def test_a_disk_that_is_too_small_is_refused_before_the_download(install, index, venv, monkeypatch, installer, free):
    usage = shutil.disk_usage(venv.path)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=free * 1000))
    run = install("--installer", installer, "torch")
    assert (run.code, venv.installed(), stored()) == (1, {}, [])
    assert f"{free} kB is free" in run.err


def test_uv_does_its_own_download_where_only_our_copies_would_not_fit(install, venv, monkeypatch):
    usage = shutil.disk_usage(venv.path)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=500_000))
    run = install("--installer", "uv", "--no-verify", "torch")
    assert (run.code, stored()) == (0, []) and "uv downloads" in run.out


@pytest.fixture
def roomy_disk(monkeypatch, tmp_path):
    """A folder on another disk, while that of the environment and the cache has room for one copy of the wheels."""
    other = Path("/dev/shm")
    if not os.access(other, os.W_OK) or other.stat().st_dev == tmp_path.stat().st_dev:
        pytest.skip("there is no second disk")
    usage = shutil.disk_usage(tmp_path)

    def limit(free):
        monkeypatch.setattr(
            shutil, "disk_usage", lambda path: usage._replace(free=10**9 if path.is_relative_to(other) else free)
        )
        monkeypatch.setattr(tempfile, "tempdir", folder)
        return Path(folder)

    with tempfile.TemporaryDirectory(dir=other) as folder:
        yield limit


def test_the_wheels_go_to_the_temporary_folder_where_the_cache_would_crowd_the_environment(install, venv, roomy_disk):
    roomy_disk(500_000)
    run = install("torch")
    assert (run.code, stored(), venv.installed().get("torch")) == (0, [], "2.14.1+cu126"), run.err


@pytest.mark.parametrize("option", ["--prefix", "--root"])
def test_the_disk_that_counts_is_the_one_that_is_installed_into(install, roomy_disk, option):
    folder = roomy_disk(1000)
    run = install(option, folder / "out", "torch")
    assert run.code == 0 and any(folder.rglob("torch/filler")), run.err


def test_a_disk_that_fills_up_meanwhile_is_named(install, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("smartinstall._index.downloads.Downloader._fill", full)
    run = install("torch")
    assert run.code == 1 and "cannot save the download in" in run.err and "SMARTINSTALL_CACHE_DIR" in run.err


def test_a_run_waits_only_for_the_files_that_another_is_downloading(tmp_path):
    store, waited = WheelStore(tmp_path), threading.Event()
    one, other = (Link("", f"{name}-1-py3-none-any.whl") for name in ("one", "other"))

    def download(link):
        with store.downloading([link], waited.set):
            pass

    with ThreadPoolExecutor() as pool, store.downloading([one], waited.set):
        pool.submit(download, other).result(10)
        assert not waited.is_set()
        pool.submit(download, one)
        assert waited.wait(10)


def test_the_cache_is_shown_healed_and_cleared(install, cli, venv):
    assert install("torch").code == 0
    assert "Wheels   40" in cli("cache").out and "at most 10.0 GB" in cli("cache").out
    folder = Path(os.environ["SMARTINSTALL_CACHE_DIR"])
    next(folder.rglob("torch*.whl")).write_bytes(b"damaged")
    assert install("--force-reinstall", "torch").code == 0
    (folder / "mine.txt").touch()
    assert cli("cache", "clear").code == 0
    assert [path.name for path in folder.rglob("[!.]*") if path.is_file()] == ["mine.txt"]


def test_what_was_used_longest_ago_goes_first_and_nothing_while_it_is_in_use(tmp_path):
    store = WheelStore(tmp_path)
    paths = [store.path_of(Link("", "big-1-py3-none-any.whl", str(age) * 64)) for age in range(3)]
    for age, path in enumerate(paths):
        path.parent.mkdir()
        path.write_bytes(bytes(100))
        os.utime(path.parent, (1000 - age, 1000 - age))
    with store.in_use():
        assert not store.trim(0)
    assert store.trim(250)
    assert [path.exists() for path in paths] == [True, True, False]


def test_two_runs_that_share_a_cache_download_once(index, tmp_path, venv):
    index.add(Wheel("huge", "1.0", files={"huge/filler": bytes(21 * 10**6)}))
    command = [sys.executable, "-m", "smartinstall", "--python", venv.path, *index.options, "--no-verify", "huge"]
    runs = [subprocess.Popen([*command, "--target", tmp_path / name]) for name in "ab"]
    assert [run.wait() for run in runs] == [0, 0]
    assert 21 * 10**6 < index.sent < 22 * 10**6 and (tmp_path / "b/huge/filler").exists()


def test_threads_that_all_look_for_uv_at_once_find_it():
    code = (
        "import sys, uv; from concurrent.futures import ThreadPoolExecutor\n"
        "from smartinstall._installers.uv import find_uv\n"
        "sys.setswitchinterval(1e-6); print(len(set(ThreadPoolExecutor(12).map(lambda _: find_uv(), range(12)))))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "1"
