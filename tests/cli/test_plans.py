"""How a plan reads."""

import pytest
from support import world


@pytest.fixture
def shown(cli, index, profile):
    return lambda machine, *arguments: cli("--dry-run", "--machine", profile(machine), *index.options, *arguments)


def test_the_arrow_names_the_variant_that_is_taken(shown, plan):
    assert shown(world.A100, "torch").out.splitlines()[0].endswith("-> cu126")
    assert plan(world.A100, "torch").json["tag"] == "cu124"


def test_a_macs_torch_is_shown_with_its_gpu(shown, plan):
    assert "2.15.0 (Apple GPU)" in shown(world.mac("15.1"), "torch").out
    assert plan(world.mac("15.1"), "torch").json["packages"][0]["variant"] == "cpu"


def test_an_assumed_driver_comes_with_the_one_that_the_build_needs(plan):
    needs = "torch 2.15.0+cu132 needs NVIDIA driver 580 or later"
    assert needs in plan(world.machine("9.0"), "torch").json["warnings"][-1]
    assert not plan(world.H100, "torch").json["warnings"]
