"""The smallest changes that would give a family a build. Each is tried, not guessed."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from packaging.specifiers import SpecifierSet

from .._catalog.wheel_tags import marker_environment
from .._environment.installed import Installed
from .._machine import cuda
from .._machine.model import Machine
from .._model.text import dotted, listed, numbers
from .dependency import ANY_VERSION, Dependency
from .families import FamilyCandidate, FamilyResolver
from .packages import PackageFinder
from .policy import DevicePolicy
from .provider import NoMatchingBuild

_PYTHON_MINORS = range(7, 16)


def suggestions(failure: NoMatchingBuild) -> Iterator[str]:
    resolver, machine = failure.resolver, failure.resolver.policy.machine
    if resolver.kept_lead(failure.restrictions):
        return

    def works(other: FamilyResolver) -> bool:
        return any(other.candidates(failure.wanted, failure.restrictions))

    if other_versions := _suggest_versions(failure):
        yield other_versions
    for python in _other_pythons(machine):
        if works(_on_machine(resolver, replace(machine, python=python))):
            yield f"It works as asked with Python {python}."
            break
    for driver in _newer_drivers(machine):
        if works(_on_machine(resolver, replace(machine, nvidia_driver=driver, cuda_level=None))):
            yield f"It works as asked with NVIDIA driver {driver} or later."
            break
    if machine.arch == "x86":
        yield "Use a 64-bit Python."
    if (machine.libc or "").startswith("musl"):
        yield "Use a system with glibc, such as a Debian-based image."
    if resolver.policy.wants_gpu:
        if works(FamilyResolver(resolver.finder, DevicePolicy(machine=machine), resolver.packages)):
            yield "To go without the GPU: --machine cpu."
        else:
            yield "--machine cpu would go without the GPU, but does not help by itself."


def _suggest_versions(failure: NoMatchingBuild) -> str | None:
    """First by dropping the user's own version limits, and then those of other packages too."""

    def pins(candidate: FamilyCandidate) -> str:
        builds = (member.build for member in candidate.members)
        relevant = [build for build in builds if build.is_lead or build.package in failure.wanted]
        return " ".join(f"{build.package}=={build.release}" for build in relevant)

    if nearest := _nearest_candidate(failure, keep_packages_limits=True):
        return f"The nearest that works: {pins(nearest)}."
    dependencies = chain.from_iterable(failure.wanted.values())
    parents = listed(dependency.parent for dependency in dependencies if dependency.parent and dependency.specifier)
    if parents and (nearest := _nearest_candidate(failure, keep_packages_limits=False)):
        return f"{pins(nearest)} would work, if {parents} allowed it."
    return None


def _nearest_candidate(failure: NoMatchingBuild, *, keep_packages_limits: bool) -> FamilyCandidate | None:
    """The one whose lead is the fewest releases away from the newest that was allowed."""
    finder, lead = failure.resolver.finder, failure.resolver.family.lead
    wanted = {
        package: [
            each if each.parent and keep_packages_limits else replace(each, specifier=ANY_VERSION) for each in own
        ]
        for package, own in failure.wanted.items()
    }
    free_finder = finder.copy(request=replace(finder.request, hashes={}, files={}))
    resolver = FamilyResolver(free_finder, failure.resolver.policy, failure.resolver.packages)
    releases, allowed = free_finder.releases(lead), finder.releases(lead, failure.wanted.get(lead, ()))
    start = releases.index(allowed[0]) if allowed and allowed[0] in releases else 0
    for place in sorted(range(len(releases)), key=lambda place: abs(place - start)):
        pin = Dependency(name=lead, specifier=SpecifierSet(f"=={releases[place]}"))
        pinned = {**wanted, lead: [*wanted.get(lead, ()), pin]}
        if candidate := next(resolver.candidates(pinned, failure.restrictions), None):
            return candidate
    return None


def _on_machine(resolver: FamilyResolver, machine: Machine) -> FamilyResolver:
    """For the same request in an empty environment on a slightly different machine."""
    target = replace(resolver.inputs.target, machine=machine)
    inputs = replace(resolver.inputs, target=target, markers=marker_environment(machine), installed=Installed())
    finder = resolver.finder.copy(inputs=inputs)
    return FamilyResolver(finder, replace(resolver.policy, machine=machine), PackageFinder(inputs, finder.repository))


def _other_pythons(machine: Machine) -> list[str]:
    """The nearest first, and of two that are equally near, the newer."""
    here = numbers(machine.python)[1]
    pythons = [f"3.{minor}" for minor in sorted(_PYTHON_MINORS, key=lambda minor: (abs(minor - here), -minor))]
    return [python for python in pythons if python != machine.python]


def _newer_drivers(machine: Machine) -> list[str]:
    """Each CUDA major's first driver, as far as NVIDIA still serves these GPUs."""
    if not machine.nvidia_driver or machine.jetson_l4t:
        return []
    last_drivers = (cuda.last_driver(gpu.arch) for gpu in machine.gpus if gpu.vendor == "nvidia" and gpu.arch)
    limits = [numbers(driver) for driver in last_drivers if driver]
    floors = sorted({numbers(cuda.driver_floor(release, machine.os) or "") for release in cuda.releases()})
    newer = [floor for floor in floors if floor > numbers(machine.nvidia_driver)]
    return [dotted(floor) for floor in newer if all(floor <= limit for limit in limits)]
