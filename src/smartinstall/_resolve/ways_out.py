"""The smallest changes that turn a refusal into a plan. Each is tried, not guessed."""

from collections.abc import Iterator
from dataclasses import replace

from packaging.specifiers import SpecifierSet

from .._catalog.wheel_tags import marker_environment
from .._machine import cuda
from .._machine.model import Machine
from .._model.text import dotted, listed, numbers
from .aim import Aim
from .chooser import Chooser, Selection
from .need import ANY, Need
from .ordinary import Ordinaries
from .provider import Dead
from .shelf import Shelf

_PYTHON_MINORS = range(7, 16)


def ways_out(dead: Dead) -> Iterator[str]:
    chooser, machine = dead.chooser, dead.chooser.aim.machine
    if chooser.kept(dead.terms):
        return

    def works(other: Chooser) -> bool:
        return any(other.selections(dead.needs, dead.terms))

    parents = listed(need.parent for own in dead.needs.values() for need in own if need.parent and need.specifier)
    ours = _nearest_versions(dead, of_parents=False)
    if nearest := ours or (_nearest_versions(dead, of_parents=True) if parents else None):
        builds = [pick.build for pick in nearest.picks if pick.build.package in (chooser.family.lead, *dead.needs)]
        pins = " ".join(f"{build.package}=={build.release}" for build in builds)
        yield f"The nearest that works: {pins}." if ours else f"{pins} would work, if {parents} allowed it."
    pythons = (other for other in _other_pythons(machine) if works(_on(chooser, replace(machine, python=other))))
    if python := next(pythons, None):
        yield f"It works as asked with Python {python}."
    drivers = (replace(machine, nvidia_driver=driver, cuda_level=None) for driver in _newer_drivers(machine))
    if updated := next((other for other in drivers if works(_on(chooser, other))), None):
        yield f"It works as asked with NVIDIA driver {updated.nvidia_driver} or later."
    if machine.arch == "x86":
        yield "Use a 64-bit Python."
    if (machine.libc or "").startswith("musl"):
        yield "Use a system with glibc, such as a Debian-based image."
    if chooser.aim.top and works(replace(chooser, given_aim=Aim(machine=machine))):
        yield "To go without the GPU: --machine cpu."
    elif chooser.aim.top:
        yield "--machine cpu would go without the GPU, but does not help by itself."


def _nearest_versions(dead: Dead, *, of_parents: bool) -> Selection | None:
    """Free the companions' versions first, then the lead's, by as few releases as possible."""
    lead = dead.chooser.family.lead
    needs = {
        name: [need if need.parent and not of_parents else replace(need, specifier=ANY) for need in own]
        for name, own in dead.needs.items()
    }
    chooser = replace(dead.chooser, wish=replace(dead.chooser.wish, hashes={}, files={}), given_aim=dead.chooser.aim)
    releases, allowed = chooser.releases(lead), dead.chooser.releases(lead, dead.needs.get(lead, ()))
    start = releases.index(allowed[0]) if allowed and allowed[0] in releases else 0
    for _, release in sorted(enumerate(releases), key=lambda pair: abs(pair[0] - start)):
        pinned = {**needs, lead: [*needs.get(lead, ()), Need(name=lead, specifier=SpecifierSet(f"=={release}"))]}
        if selection := next(chooser.selections(pinned, dead.terms), None):
            return selection
    return None


def _on(chooser: Chooser, machine: Machine) -> Chooser:
    """The same choice in an empty environment on a slightly different machine."""
    problem = replace(chooser.problem, target=replace(chooser.problem.target, machine=machine), installed={})
    shelf = Shelf(problem.indexes, machine, marker_environment(machine))
    aim, can_be_met = replace(chooser.aim, machine=machine), Ordinaries(problem, shelf).can_meet
    return replace(chooser, problem=problem, shelf=shelf, can_be_met=can_be_met, given_aim=aim)


def _other_pythons(machine: Machine) -> list[str]:
    here = numbers(machine.python)[1]
    nearest_first = [f"3.{minor}" for minor in sorted(_PYTHON_MINORS, key=lambda minor: (abs(minor - here), -minor))]
    return [python for python in nearest_first if python != machine.python]


def _newer_drivers(machine: Machine) -> list[str]:
    """Each CUDA major's first driver, as far as NVIDIA still serves these GPUs."""
    if not machine.nvidia_driver or machine.jetson_l4t:
        return []
    last = (cuda.last_driver(gpu.arch) for gpu in machine.gpus if gpu.vendor == "nvidia" and gpu.arch)
    limit = min(map(numbers, filter(None, last)), default=(10**6,))
    floors = {numbers(cuda.driver_floor(release, machine.os) or "") for release in cuda.releases()}
    return [dotted(floor) for floor in sorted(floors) if numbers(machine.nvidia_driver) < floor <= limit]
