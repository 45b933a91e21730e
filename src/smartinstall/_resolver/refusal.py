"""Turn a failure into a refusal that names the obstacle and the smallest change that works."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from packaging.specifiers import SpecifierSet

from .._catalog.wheel_tags import marker_environment
from .._errors import NoBuildError
from .._hardware import cuda
from .._index.errors import IndexFailure
from .._machine.model import Machine
from .._text import dotted, listed, numbers
from .aim import Aim, describe
from .chooser import Chooser, Needs, Selection
from .explain import lead_rejections
from .need import ANY, Need, contradictory
from .provider import Dead
from .shelf import Shelf
from .solve import Conflict, Failure, NoCommonMajor

ROSETTA = (
    "This Python is an x86-64 one under Rosetta. A native arm64 Python gets current releases and the GPU."
)
_PYTHON_MINORS = range(7, 16)
_MOST_OBSTACLES = 4


def refusal(failure: Failure) -> NoBuildError:
    if isinstance(failure, Conflict):
        name = failure.needs[0].name
        lines = list(dict.fromkeys(str(need) for need in failure.needs if need.name == name))
        hints = [*lines[:2], *lines[2:][-2:]]
        return NoBuildError(
            f"no available version of {name} meets what the builds that run here need",
            [
                *hints,
                f"Loosen one of these.{f' {_on_cpu(failure.families)}' * (len(set(failure.families)) > 1)}",
            ],
        )
    if isinstance(failure, NoCommonMajor):
        return _no_common_major(failure)
    chooser, needs = failure.chooser, failure.needs
    asked = [need for own in needs.values() for need in own if not need.limit_only]
    wanted = listed(f"{need.name}{need.specifier}" for need in asked[:6])
    hints = list(_obstacles(failure))
    with suppress(IndexFailure):
        hints += _changes(failure)
    if chooser.aim.machine.rosetta:
        hints.append(ROSETTA)
    return NoBuildError(
        f"no build of {wanted} fits {describe(chooser.aim)}", [*hints, *filter(None, [chooser.family.limits])]
    )


def _no_common_major(failure: NoCommonMajor) -> NoBuildError:
    hints = []
    for major, cause in failure.failures.items():
        if major in failure.majors.values():
            error = refusal(cause)
            detail = next(_obstacles(cause), "") if isinstance(cause, Dead) else " ".join(error.hints[:-1])
            hints.append(f"On CUDA {major}: {error.message}. {detail}")
            if isinstance(cause, Dead) and cause.chooser.kept(cause.terms):
                hints.append(f"With -U, the installed {cause.chooser.family.lead} may change too.")
    frameworks = [name for name in failure.majors if not name.startswith("nvidia-")]
    hints.append(_on_cpu(frameworks))
    return NoBuildError(
        f"{listed(frameworks)} share no CUDA major here, and two majors overwrite each other's libraries",
        hints,
    )


def _on_cpu(families: list[str]) -> str:
    return f"To put one on the CPU: {listed((f'--on-cpu {name}' for name in families), 'or')}."


def _obstacles(dead: Dead) -> Iterator[str]:
    chooser, needs, terms = dead.chooser, dead.needs, dead.terms
    lead = chooser.family.lead
    for own in needs.values():
        if contradictory(own):
            yield f"These contradict each other: {listed(need for need in own if need.specifier)}."
            return
    yield from (
        f"{need} limits the choice."
        for own in needs.values()
        for need in own
        if need.specifier and (need.parent or need.limit_only)
    )
    if (kept := chooser.kept(terms)) and kept.distribution:
        obstacle = chooser.obstacle(kept, needs.get(lead, ()), terms)
        yield f"The installed {kept.build} {obstacle.reason if obstacle else 'has no matching build of the rest'}."
        conda = kept.distribution.installer == "conda"
        yield (
            "conda installed it, so pip must not replace it: use --installer conda."
            if conda
            else "It was not asked for, so changing it needs -U."
        )
        return
    releases = chooser.releases(lead, needs.get(lead, ()))
    if not releases:
        known = chooser.releases(lead, ())
        yield (
            f"There is no such release of {lead}; the newest is {known[0]}."
            if known
            else f"The indexes have no {lead} for this system and hardware."
        )
    # The newest release's reasons, then each further kind of reason that older ones have.
    causes: dict[str, str] = {}
    advice = []
    for release in releases:
        for pick, rejection in lead_rejections(chooser, release, needs, terms):
            ours = not pick or not chooser.aim.top or pick.build.variant.vendor == chooser.aim.vendor
            if ours or not causes:
                causes.setdefault(rejection.obstacle.cause, f"{rejection}.")
            if pick and rejection.obstacle.cause == "missing-cuda-library":
                advice.append(f"{pick.build}: {pick.build.facts.advice}")
    yield from list(causes.values())[:_MOST_OBSTACLES]
    yield from advice[:1]


def _changes(dead: Dead) -> Iterator[str]:
    chooser, needs, terms = dead.chooser, dead.needs, dead.terms
    aim, machine = chooser.aim, chooser.aim.machine
    if (
        chooser.kept(terms)
        and dead.chooser.family.lead not in chooser.wish.named
        and any(need.parent for own in needs.values() for need in own)
    ):
        return

    def first(other: Chooser, needs: Needs = needs) -> Selection | None:
        return next(other.selections(needs, terms), None)

    if nearest := _nearest_versions(dead):
        pins = " ".join(
            f"{pick.build.package}=={pick.build.release}"
            for pick in nearest.picks
            if pick.build.package in needs or pick is nearest.picks[0]
        )
        yield f"The nearest that works: {pins}."
    here = numbers(machine.python)[1]
    for minor in sorted(_PYTHON_MINORS, key=lambda minor: (abs(minor - here), -minor)):
        if f"3.{minor}" != machine.python and first(_on(chooser, replace(machine, python=f"3.{minor}"))):
            yield f"It works as asked with Python 3.{minor}."
            break
    for driver in _newer_drivers(machine):
        if first(_on(chooser, replace(machine, nvidia_driver=driver, cuda_level=None))):
            yield f"It works as asked with NVIDIA driver {driver} or later."
            break
    if machine.arch == "x86":
        yield "Use a 64-bit Python."
    if (machine.libc or "").startswith("musl"):
        yield "Use a system with glibc, such as a Debian-based image."
    if aim.top:
        on_cpu = first(
            Chooser(
                chooser.problem,
                chooser.shelf,
                chooser.family,
                chooser.wish,
                chooser.names,
                Aim(machine=machine),
            )
        )
        yield (
            "To go without the GPU: --machine cpu."
            if on_cpu
            else "--machine cpu would go without the GPU, but does not help by itself."
        )


def _nearest_versions(dead: Dead) -> Selection | None:
    """Free the companions' versions first, then the lead's, by as few releases as possible."""
    chooser, lead = dead.chooser, dead.chooser.family.lead
    free = {name: [replace(need, specifier=ANY) for need in own] for name, own in dead.needs.items()}
    free_chooser = Chooser(
        chooser.problem,
        chooser.shelf,
        chooser.family,
        replace(chooser.wish, hashes={}, files={}),
        chooser.names,
        chooser.aim,
    )
    releases = free_chooser.releases(lead, ())
    allowed = chooser.releases(lead, dead.needs.get(lead, ()))
    anchor = releases.index(allowed[0]) if allowed and allowed[0] in releases else 0
    for _, release in sorted(enumerate(releases), key=lambda pair: abs(pair[0] - anchor)):
        pinned = {**free, lead: [Need(name=lead, specifier=SpecifierSet(f"=={release}"))]}
        if selection := next(free_chooser.selections(pinned, dead.terms), None):
            return selection
    return None


def _on(chooser: Chooser, machine: Machine) -> Chooser:
    """The same choice in an empty environment on a slightly different machine."""
    problem = replace(chooser.problem, target=replace(chooser.problem.target, machine=machine), installed={})
    shelf = Shelf(problem.indexes, machine, marker_environment(machine))
    return Chooser(
        problem, shelf, chooser.family, chooser.wish, chooser.names, replace(chooser.aim, machine=machine)
    )


def _newer_drivers(machine: Machine) -> list[str]:
    if not machine.nvidia_driver or machine.jetson_l4t:
        return []
    last = [
        numbers(driver)[:1]
        for gpu in machine.gpus
        if gpu.vendor == "nvidia" and gpu.arch and (driver := cuda.last_driver(gpu.arch))
    ]
    floors = {numbers(cuda.driver_floor(release, machine.os) or "") for release in cuda.releases()}
    return [
        dotted(floor)
        for floor in sorted(floors)
        if floor > numbers(machine.nvidia_driver) and all(floor[:1] <= limit for limit in last)
    ]
