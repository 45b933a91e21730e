import os
import shutil
import subprocess
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest
from support.binaries import elf
from support.host import with_this_system
from support.installers import skip_unless_installer_has
from support.projects import Source
from support.wheels import LINUX, Wheel, torch
from support.world import BLACKWELL, CPU, H100, PASCAL, RELEASES

from smartinstall._formats.cutoffs import read_cutoffs
from smartinstall._formats.options import InstallOptions, Option
from smartinstall._model.errors import UsageError

DAYS = {"2.0.1": "2023-05-08", "2.7.1": "2025-06-04", "2.14.0": "2026-09-01", "2.15.0": "2026-11-01"}


@pytest.fixture(autouse=True)
def dated(index):
    """Only the default index has dates, as in the real world."""
    index.json = True
    for release, vision, *_ in RELEASES:
        index.dates |= {("torch", release): DAYS[release], ("torchvision", vision): DAYS[release]}
    index.dates |= {
        ("numpy", "1.23.5"): "2022-11-20",
        ("numpy", "1.26.4"): "2024-02-06",
        ("numpy", "2.2.6"): "2025-05-17",
    }
    index.dates |= {
        (name, "9.1"): "2020-01-01" for name in ("nvidia-cudnn-cu11", "nvidia-cudnn-cu12", "nvidia-cudnn-cu13")
    }
    index.dates["triton", "3.1.0"] = "2020-01-01"

    def add(day, *files):
        index.add(*files)
        index.dates |= {(file.name, file.version): day for file in files}

    add("2023-01-01", Wheel("app", "1.0", ["hub"]), Wheel("hub", "1.0"))
    add("2024-01-01", Wheel("hub", "2.0"))
    add("2025-01-01", Wheel("hub", "3.0"), Wheel("app", "2.0", ["hub>=2"]))
    return add


def test_unpinned_packages_are_as_they_were_and_a_rewrite_pins_them(rewrite, cli, index):
    run = rewrite("torchvision | app==1.0", "--as-of", "2023-06-30")
    assert (run.code, "warning" in run.err) == (0, False)
    assert rewrite.result() == [
        "torch @ 2.0.1+cpu",
        "numpy<2",
        "hub==1.0",
        "numpy==1.23.5",
        "torchvision @ 0.15.2+cpu",
        "app==1.0",
    ]
    assert cli("rewrite", "out.txt", "--check", "-U", *index.options).code == 0


def test_the_day_itself_counts(plan):
    assert "hub==2.0" in plan(CPU, "hub", "--as-of", "2024-01-01").json["constraints"]
    assert "hub==1.0" in plan(CPU, "hub", "--as-of", "2023-12-31").json["constraints"]


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_an_install_steps_back_what_is_newer(install, venv, installer):
    assert install("torch", "app", "--installer", "uv").code == 0
    run = install("torch", "app", "--installer", installer, "--as-of", "2023-06-30")
    assert run.code == 0, run.err
    assert venv.installed() == {"torch": "2.0.1+cpu", "numpy": "1.23.5", "app": "1.0", "hub": "1.0"}


def test_a_rewritten_file_installs_as_of_its_day(install, cli, index, venv):
    Path("r.txt").write_text("torch\napp\n")
    assert cli("rewrite", "r.txt", "--in-place", "--as-of", "2023-06-30", *index.options).code == 0
    assert install("-r", "r.txt", "--installer", "uv").code == 0
    assert venv.installed()["hub"] == "1.0"


def test_a_framework_is_newer_only_where_the_gpu_needs_it_and_that_is_said(plan):
    assert plan(H100, "torchvision", "--as-of", "2023-06-30").builds == [
        "torch 2.0.1 cu118",
        "torchvision 0.15.2 cu118",
    ]
    run = plan(BLACKWELL, "torchvision", "app", "--as-of", "2023-06-30")
    assert run.builds == ["torch 2.7.1 cu128", "torchvision 0.22.1 cu128"]
    assert "torch 2.7.1 is newer than 2023-06-30, as 2.0.1 has no kernels for the Card" in run.err
    assert {"app==1.0", "hub==1.0", "numpy==1.23.5"} <= set(run.json["constraints"])


def test_a_later_pin_stays_and_gets_the_oldest_that_it_can_take(plan):
    run = plan(CPU, "app==2.0", "--as-of", "2023-06-30")
    assert run.json["constraints"] == ["app==2.0", "hub==2.0"] and "Newer than 2023-06-30" in run.err


def test_a_later_wheel_is_better_than_source_that_predates_this_python(plan, dated):
    dated("2022-01-01", Source("fast", "1.0", []))
    dated("2024-01-01", Wheel("fast", "2.0", tag=LINUX))
    dated("2025-01-01", Wheel("fast", "3.0", tag=LINUX))
    assert plan(CPU, "fast", "--as-of", "2023-06-30").json["constraints"] == ["fast==2.0"]


def test_it_goes_with_relax(rewrite):
    assert rewrite("torch==2.0.1 | app", "--as-of", "2023-06-30", "--relax", machine=BLACKWELL).code == 0
    assert rewrite.result() == ["app==1.0", "hub==1.0", "torch @ 2.7.1+cu128", "app"]


def test_an_index_without_dates_is_named(plan, index):
    index.json = False
    assert "The index gives no dates for app and hub" in plan(CPU, "app", "--as-of", "2023-06-30").err


@pytest.fixture
def repository(cli, monkeypatch):
    """r.txt was last changed in 2024, and other.txt in 2025."""
    if not shutil.which("git"):
        pytest.skip("needs git")

    def commit(name, time):
        Path("my project", name).write_text("app==1.0\n")
        monkeypatch.setenv("GIT_COMMITTER_DATE", time)
        git = ["git", "-C", "my project", "-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        for words in (["init"], ["add", name], ["commit", "-m", name]):
            subprocess.run([*git, *words], check=True, capture_output=True)

    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    Path("my project").mkdir()
    commit("r.txt", "2024-03-01T10:00:00+00:00")
    commit("other.txt", "2025-03-01T10:00:00+00:00")
    return Path("my project")


def test_the_day_from_git_is_always_shown(cli, index, repository):
    path = repository / "r.txt"
    for command in (["--dry-run", "-r", path], ["lock", "-r", path], ["download", "-r", path, "-d", "house"]):
        assert "As of    2024-03-01" in cli(*command, "--as-of=git", "--machine=cpu", *index.options).err
    run = cli("rewrite", path, "--as-of=git", "--machine=cpu", *index.options)
    assert "As of    2024-03-01" in run.err and run.out.startswith("# smartinstall format")


def test_a_shallow_clone_gives_a_day_only_if_its_history_tells(plan, repository):
    for depth in (1, 2):
        clone = ["git", "clone", f"--depth={depth}", repository.absolute().as_uri(), f"depth-{depth}"]
        subprocess.run(clone, check=True, capture_output=True)
    run = plan(CPU, "-r", "depth-1/r.txt", "--as-of", "git")
    assert run.code == 2 and "git fetch --unshallow" in run.err
    assert "As of    2024-03-01" in plan(CPU, "-r", "depth-2/r.txt", "--as-of", "git").err


def test_git_is_the_day_of_the_files_last_commit(plan, repository):
    assert "hub==2.0" in plan(CPU, "-r", "my project/r.txt", "--as-of", "git").json["constraints"]
    Path("my project/new.txt").write_text("app\n")
    never = plan(CPU, "-r", "my project/new.txt", "--as-of", "git")
    assert never.code == 2 and "never committed" in never.err


@pytest.mark.parametrize("value", ["git", "last year", "2023-13-01"])
def test_a_day_that_cannot_be_told_is_a_usage_error(plan, value):
    assert plan(CPU, "app", "--as-of", value).code == 2


@pytest.mark.parametrize(("installer", "option"), [("pip", "--uploaded-prior-to"), ("uv", "--exclude-newer")])
def test_the_installers_own_cutoffs_are_strict(plan, install, venv, installer, option):
    arguments = ["torch", "--installer", installer, option, "2024-01-01T00:00:00Z"]
    assert plan(with_this_system(H100), *arguments).builds == ["torch 2.0.1 cu118"]
    assert plan(with_this_system(BLACKWELL), *arguments, "--require-gpu").code == 3
    skip_unless_installer_has(installer, option)
    assert install(*arguments).code == 0
    assert venv.installed() == {"torch": "2.0.1+cpu", "numpy": "1.23.5"}


def test_uv_has_a_cutoff_for_each_package(plan):
    arguments = ["--installer", "uv", "--exclude-newer", "2024-01-01", "--exclude-newer-package", "torch=2026-01-01"]
    assert plan(CPU, "torch", *arguments).builds == ["torch 2.7.1 cpu"]


def cutoff(name, value):
    return read_cutoffs(InstallOptions((Option(name, value),))).for_all


def test_the_forms_of_a_cutoff():
    assert cutoff("--exclude-newer", "2024-01-31T12:00:00.5+02:00") == "2024-01-31T10:00:00"
    assert cutoff("--exclude-newer", "2024-01-31") == cutoff("--uploaded-prior-to", "2024-02-01")
    week_ago = datetime.now(timezone.utc).replace(tzinfo=None) - timedelta(weeks=1)
    for span in ("1 week", "7 days", "P7D", "P6DT24H", "6d 24h"):
        assert abs(datetime.fromisoformat(cutoff("--exclude-newer", span)) - week_ago) < timedelta(minutes=1)
    with pytest.raises(UsageError, match="write a day"):
        cutoff("--exclude-newer", "soon")


@pytest.mark.parametrize(
    "machine", [CPU, H100, PASCAL, BLACKWELL, "cu129"], ids=["cpu", "h100", "pascal", "blackwell", "cu129"]
)
@pytest.mark.parametrize(
    "request_",
    ["torch kernels", "torch torchvision app", "detector engine", "torch==2.7.1+cu118 detector", "engine kernels"],
)
def test_a_day_after_every_release_changes_no_build(plan, index, on_linux, machine, request_):
    library = elf("6.0 9.0 12.0", ["libcudart.so.12", "libc10.so", "libtorch_cuda.so"])
    index.add(
        Wheel("kernels", "1.0", ["torch"], LINUX, {"kernels/_C.so": library}),
        Wheel("nvidia-cublas-cu12", "12.9", tag=LINUX),
    )
    undated, dated = (plan(machine, *request_.split(), *words) for words in ([], ["--as-of", "2099-01-01"]))
    assert dated.code == undated.code
    assert dated.json.get("packages") == undated.json.get("packages")


def test_the_day_counts_before_the_distribution_does(plan, dated):
    dated("2019-02-26", Wheel("tensorflow", "1.13.1", tag=LINUX))
    dated("2020-01-08", *(Wheel(name, "2.1.0", tag=LINUX) for name in ("tensorflow", "tensorflow-cpu")))
    assert plan(CPU, "tensorflow", "--as-of", "2019-03-04").builds == ["tensorflow 1.13.1 cpu"]
    assert plan(CPU, "tensorflow", "--as-of", "2020-02-01").builds == ["tensorflow-cpu 2.1.0 cpu"]


@pytest.mark.parametrize(
    ("lead", "variant", "companion", "limit"),
    [
        ("1.0.1", "cu90", "0.2.2", ""),
        ("1.1.0", "cu90", "0.3.0", ">=1.1.0"),
        ("1.2.0", "cu100", "0.4.0", "==1.2.0"),
        ("1.4.0", "cu101", "0.5.0", "==1.4.0"),
        ("1.6.0", "cu102", "0.7.0", "==1.6.0"),
    ],
)
def test_the_pairs_from_2019_and_2020_go_together(plan, dated, lead, variant, companion, limit):
    old_torch = torch(lead, variant, "3.5 5.0 6.0 7.0", labelled=False)
    old_torch.requires = []
    dated("2019-06-01", old_torch, Wheel("torchvision", companion, [f"torch{limit}"], LINUX))
    dated("2019-01-01", Wheel("numpy", "1.16.0"))
    expected = [f"torch {lead} {variant}", f"torchvision {companion} {variant}"]
    for machine in (CPU, PASCAL):
        assert plan(machine, f"torch=={lead}", "torchvision").builds == expected
        assert plan(machine, "torch", "torchvision", "--as-of", "2020-08-15").builds == expected
