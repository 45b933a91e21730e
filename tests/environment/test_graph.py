"""The graph of what is installed."""

from pathlib import Path

from packaging.markers import default_environment
from support.wheels import Wheel

from smartinstall._environment.distributions import Distribution, InstalledGraph


def graph_of(**requires):
    distributions = {
        name: Distribution(name=name, info=Path(name), raw_metadata=Wheel(name, "1.0", lines).metadata)
        for name, lines in requires.items()
    }
    return InstalledGraph(distributions, {**default_environment(), "sys_platform": "linux"})


def test_dependencies_follow_markers_and_extras_and_leave_out_what_is_absent():
    graph = graph_of(
        app=["Backbone[Vision]", "absent", 'colors; sys_platform == "win32"'],
        backbone=["base", 'images; extra == "vision"', 'sound; extra == "audio"'],
        base=[],
        images=[],
        sound=[],
        colors=[],
    )
    assert graph.dependencies("app") == {"backbone", "base", "images"}
    assert graph.dependencies("backbone") == {"base"}
    assert graph.with_dependencies({"backbone": ["audio"], "absent": []}) == {"backbone", "base", "sound"}


def test_a_cycle_may_ask_for_an_extra_of_where_it_started():
    graph = graph_of(hen=["egg", 'corn; extra == "fed"'], egg=["hen[fed]"], corn=[])
    assert graph.dependencies("hen") == {"egg", "corn"}


def test_the_dependants_of_a_package_come_with_their_limits():
    graph = graph_of(old=["NumPy<2"], new=["numpy>=2", "plain"], optional=['numpy==1.0; extra == "arrays"'])
    found = [required for required in graph.all_requirements() if required.name == "numpy"]
    assert [(required.dependant.name, str(required.requirement.specifier)) for required in found] == [
        ("old", "<2"),
        ("new", ">=2"),
    ]
