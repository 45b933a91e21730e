"""Reading the libraries of remote wheels: the budget, the cache and the snapshot."""

import json
import random

import pytest
from support.binaries import elf
from support.wheels import LINUX, Wheel
from support.world import PASCAL

from smartinstall._index import binaries

MEGABYTE = 2**20


def large(name, megabytes):
    """Its kernels come first, and what follows cannot be packed."""
    library = elf("8.0") + random.Random(name).randbytes(megabytes * MEGABYTE)
    return Wheel(name, "1.0", tag=LINUX, files={f"{name}/_C.so": library})


def test_a_wheel_is_read_once(plan, index):
    index.add(large("gpu-one", 1))
    assert "gpu-one 1.0 has no kernels" in plan(PASCAL, "gpu-one").err
    index.requests.clear()
    assert "gpu-one 1.0 has no kernels" in plan(PASCAL, "gpu-one").err
    assert not index.asked_for(r"\.whl$")


def test_a_plan_stays_within_its_budget_and_says_what_it_left(plan, index):
    index.add(*(large(f"gpu-{name}", 30) for name in ("one", "two", "three")))
    run = plan(PASCAL, "gpu-one", "gpu-two", "gpu-three", "--no-deps")
    assert index.sent < binaries.PLAN_BUDGET
    assert run.err.count("has no kernels") == 2 and len(run.json["unchecked"]) == 1


def test_a_wheel_that_the_budget_cut_short_is_read_again_by_a_later_plan(plan, index):
    index.side_metadata = True
    index.add(*(large(f"gpu-{name}", 30) for name in ("one", "two")))
    plan(PASCAL, "gpu-one", "gpu-two", "--no-deps")
    was_read = []
    for name in ("gpu-one", "gpu-two"):
        index.requests.clear()
        plan(PASCAL, name)
        was_read.append(bool(index.asked_for(r"\.whl$")))
    assert sorted(was_read) == [False, True]


@pytest.mark.parametrize("fault", ["no ranges", "error"])
def test_a_server_that_fails_leaves_the_wheel_unchecked(plan, index, fault):
    index.side_metadata = True
    index.add(large("gpu-one", 1))
    index.faults[r"\.whl$"] = lambda handler: handler.send(404 if fault == "error" else 200, b"<html>")
    run = plan(PASCAL, "gpu-one")
    assert run.code == 0 and run.json["unchecked"] == ["gpu-one 1.0"]


def test_a_local_wheel_is_read_too(plan, tmp_path):
    wheel = large("gpu-one", 0)
    (tmp_path / wheel.filename).write_bytes(wheel.data)
    assert "gpu-one 1.0 has no kernels" in plan(PASCAL, f"./{wheel.filename}").err


def test_the_snapshot_spares_the_reading_of_the_very_same_file(cli, plan, index, tmp_path):
    index.side_metadata = True
    index.add(large("ctranslate2", 1))
    assert cli("snapshot", "--no-cache-dir", "--family", "add-ons", "-o", "out", *index.options).code == 0
    recorded = json.loads((tmp_path / "out/pypi/ctranslate2.json").read_bytes())
    assert recorded["partial"] and recorded["binaries"]["1.0 linux_x86_64"][0]["gpus"] == "8.0"
    index.requests.clear()
    assert "has no kernels" in plan(PASCAL, "--snapshots", "out", "--no-cache-dir", "ctranslate2").err
    assert not index.asked_for(r"\.whl$")

    (path,) = (path for path in index.files if "ctranslate2" in path)
    index.files[path] = Wheel("ctranslate2", "1.0", tag=LINUX, files={"ctranslate2/_C.so": elf("6.0")})
    assert "has no kernels" not in plan(PASCAL, "--snapshots", "out", "--no-cache-dir", "ctranslate2").err
