"""Turn a failure into a refusal that names the obstacle."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import combinations, islice

from .._index.errors import IndexFailure
from .._model.errors import NoBuildError
from .._model.text import listed
from .explain import lead_rejections
from .need import Need, contradictory
from .provider import Dead
from .solve import Conflict, Failure, NoCommonMajor
from .warnings import ROSETTA
from .ways_out import ways_out

_MOST_OBSTACLES = 4


def refusal(failure: Failure) -> NoBuildError:
    if isinstance(failure, NoCommonMajor):
        frameworks = [name for name in failure.majors if not name.startswith("nvidia-")]
        tried = [_on_major(major, failure.failures[major]) for major in sorted(set(failure.majors.values()))]
        return NoBuildError(
            f"{listed(failure.majors)} share no CUDA major here, and two majors overwrite each other's libraries",
            [*tried, _on_cpu(frameworks)],
        )
    hints = list(_obstacles(failure))
    if isinstance(failure, Conflict):
        hints += ["Loosen one of these.", *[_on_cpu(failure.families)] * (len(set(failure.families)) > 1)]
    else:
        with suppress(IndexFailure):  # advice is not worth failing for
            hints += ways_out(failure)
        hints += filter(None, [ROSETTA * failure.chooser.aim.machine.rosetta, failure.chooser.family.limits])
    return NoBuildError(_headline(failure), hints)


def _headline(failure: Dead | Conflict) -> str:
    if isinstance(failure, Conflict):
        return f"no version of {listed(_clashes(failure), 'or')} meets what the builds that run here need"
    asked = [f"{need.name}{need.specifier}" for own in failure.needs.values() for need in own if not need.limit_only]
    return f"no build of {listed(asked[:6])} fits {failure.chooser.aim}"


def _clashes(conflict: Conflict) -> dict[str, tuple[Need, ...]]:
    """For the first few packages, two needs that contradict each other, or else the one that nothing meets."""
    needs = list({str(need): need for need in conflict.needs if need.specifier}.values()) or conflict.needs
    pairs = (pair for pair in combinations(needs[:200], 2) if pair[0].name == pair[1].name and contradictory(pair))
    clashes: dict[str, tuple[Need, ...]] = {}
    for pair in pairs:
        clashes.setdefault(pair[0].name, pair)
    return dict(islice(clashes.items(), _MOST_OBSTACLES)) or {needs[0].name: (needs[0],)}


def _on_major(major: int, failure: Failure) -> str:
    assert not isinstance(failure, NoCommonMajor)
    return f"On CUDA {major}, {_headline(failure)}: {' '.join(list(_obstacles(failure))[:2])}"


def _on_cpu(families: list[str]) -> str:
    return f"To put one on the CPU: {listed((f'--on-cpu {name}' for name in families), 'or')}."


def _obstacles(failure: Dead | Conflict) -> Iterator[str]:
    if isinstance(failure, Conflict):
        yield from (f"{' conflicts with '.join(map(str, needs))}." for needs in _clashes(failure).values())
        return
    limits = [[need for need in own if need.specifier] for own in failure.needs.values()]
    if own := next(filter(contradictory, limits), None):
        yield f"These contradict each other: {listed(own)}."
        return
    yield from (f"{need} limits the choice." for own in limits for need in own if need.parent or need.limit_only)
    yield from _kept_in_the_way(failure) or _closest_builds(failure)


def _kept_in_the_way(dead: Dead) -> list[str]:
    chooser = dead.chooser
    kept = chooser.kept(dead.terms)
    if kept is None:
        return []
    incompatibility = chooser.incompatibility(kept, dead.needs.get(chooser.family.lead, ()), dead.terms)
    reason = incompatibility.reason if incompatibility else f"has no fitting {listed(chooser.companions(dead.needs))}"
    why = "It was not asked for, so changing it needs -U."
    if kept.from_conda:
        why = "conda installed it, so pip must leave it alone: use --installer conda."
    return [f"The installed {kept.build} {reason}.", why]


def _closest_builds(dead: Dead) -> list[str]:
    """The newest release's reason, then each further kind of reason that older ones have."""
    chooser, lead, aim = dead.chooser, dead.chooser.family.lead, dead.chooser.aim
    releases = chooser.releases(lead, dead.needs.get(lead, ()))
    if not releases and (known := chooser.releases(lead)):
        return [f"There is no such release of {lead}; the newest is {known[0]}."]
    by_cause: dict[str, str] = {}
    for release in releases:
        for pick, rejection in lead_rejections(chooser, release, dead.needs, dead.terms):
            other_vendor = pick and aim.top and pick.build.variant.vendor != aim.vendor
            if not (other_vendor and by_cause):
                advice = (
                    pick.build.facts.advice
                    if pick and rejection.incompatibility.cause == "missing-cuda-library"
                    else ""
                )
                by_cause.setdefault(rejection.incompatibility.cause, f"{rejection}. {advice}".strip())
    return list(by_cause.values())[:_MOST_OBSTACLES] or [f"The indexes have no {lead} for this system and hardware."]
