"""Which branch or lock a machine takes."""

from pathlib import Path

import pytest
from packaging.version import Version
from support import world

from smartinstall._catalog.catalog import load_catalog
from smartinstall._catalog.known_builds import SavedBuild
from smartinstall._formats.branches import Branch
from smartinstall._formats.pyproject import MachineEntry
from smartinstall._jobs.choosing import choose_branch
from smartinstall._machine.model import Target
from smartinstall._machine.profile import from_profile
from smartinstall._operations.teams.machines import declare_entry, entry_for


def branch(name):
    target = declare_entry(MachineEntry(name), Path(), "3.12").target
    return Branch(name=name, target=target, pythons=("3.12",), builds=(SavedBuild("torch", Version("2.14.0+cpu")),))


@pytest.mark.parametrize(
    ("profile", "for_cpu", "to_add"),
    [
        (world.machine("gfx1100", os="windows"), "windows", "windows-gfx1100"),
        (world.machine("gfx1010"), "cpu", "gfx1010"),
    ],
)
def test_a_gpu_that_only_its_maker_serves_does_not_take_the_branch_for_the_cpu(profile, for_cpu, to_add):
    target, catalog = Target(machine=from_profile(profile, "test")), load_catalog(())
    assert choose_branch([branch(for_cpu)], target, catalog, "3.12") == (None, [f"{for_cpu} is for the CPU alone."])
    assert entry_for(target, catalog).machine == to_add


def test_a_gpu_that_no_build_serves_takes_the_branch_for_the_cpu():
    target = Target(machine=from_profile(world.machine("gfx906", os="windows"), "test"))
    assert choose_branch([branch("windows")], target, load_catalog(()), "3.12")[0].name == "windows"
