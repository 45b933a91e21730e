"""Find few changes to the user's specs with which a request solves.

1. Loosen the specs that the solver blames, a step at a time, until it solves. Python gives way last.
2. Take back the steps that were not needed, and bring each framework and Python to the nearest release that solves.
3. Pin what moved to the versions that were found.
"""

import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..._environment.conda import PackageRecord
from ..._formats.match_spec import MatchSpec
from ..._machine.model import Target
from ..._model.text import dotted, listed, numbers
from .families import CondaInput, Records
from .loosening import ceilings, forms_of, is_lead, is_met_by, pinned_to, with_version, without_build, written_release
from .program import UnsolvableError, subdir
from .spec_sets import Replacement, SpecSet
from .trials import Conflict, Solve, Solved, try_request

SECONDS = 30
# Where solves are slow, as conda's are, that would never find anything. So it is time for so many, up to a limit.
SOLVES, _MOST_SECONDS = 20, 180
_MANY = 12  # pins, among which the solver would take too long to blame one after the other
_PATIENCE = 2  # conflicts, after which so many pins are all loosened at once
_SYSTEMS = (("linux", "x86_64"), ("windows", "x86_64"), ("macos", "aarch64"), ("macos", "x86_64"))

Changes = Mapping[MatchSpec, Replacement]


class OutOfTimeError(Exception):
    pass


class DeadEndError(Exception):
    """No change of versions will do."""

    def __init__(self, obstacle: str) -> None:
        super().__init__(obstacle)
        self.obstacle = obstacle  # what remains in the way, if there is more to say than the first conflict did


class Clock:
    """Bounds all the searches for one request."""

    def __init__(self) -> None:
        self._start = time.monotonic()
        self._solves = 0

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    def limiting(self, solve: Solve) -> Solve:
        def limited(spec_set: SpecSet, specs: Sequence[MatchSpec], target: Target) -> Records:
            each = self.elapsed / self._solves if self._solves else 0
            allowed = max(SECONDS, min(SOLVES * each, _MOST_SECONDS))
            if self.elapsed + 2 * each > allowed:  # for this solve, and the one that confirms the result
                raise OutOfTimeError
            self._solves += 1
            return solve(spec_set, specs, target)

        return limited


class Found(NamedTuple):
    changes: Changes
    is_cut_short: bool = False  # time ran out before every change was shown to be needed


def changed(specs: Iterable[MatchSpec], changes: Changes) -> tuple[MatchSpec, ...]:
    return tuple(filter(None, (changes[spec].new if spec in changes else spec for spec in specs)))


def search(inputs: CondaInput, conflict: Conflict, solve: Solve, report: Callable[[str], None]) -> Found:
    """`inputs` meets that `conflict`. Raises DeadEndError, or OutOfTimeError if nothing has solved by then."""
    state = _Search(inputs, solve)
    state.loosen_until_solved(conflict)
    report("Found changes that solve; looking for fewer")
    try:
        state.tighten()
    except OutOfTimeError:
        return Found(state.changes(), is_cut_short=True)
    return Found(state.changes())


class _Search:
    """Its tables go by the specs as the user wrote them."""

    _solved: Solved  # the latest solution

    def __init__(self, inputs: CondaInput, solve: Solve) -> None:
        self._inputs, self._catalog, self._solve = inputs, inputs.catalog, solve
        self._forms = {spec: forms_of(spec, inputs.catalog) for spec in inputs.specs}
        self._now: dict[MatchSpec, MatchSpec | None] = {spec: spec for spec in inputs.specs}
        self._strictest = {spec: spec for spec in inputs.specs}  # the first form that some package may match
        self._rivals: dict[MatchSpec, list[str]] = {}  # the names that its own version was blamed with

    def _try(self, forms: Mapping[MatchSpec, MatchSpec | None]) -> Solved | Conflict:
        specs = tuple(dict.fromkeys(filter(None, forms.values())))
        return try_request(replace(self._inputs, specs=specs), self._solve)

    # Loosening

    def loosen_until_solved(self, conflict: Conflict) -> None:
        outcome: Solved | Conflict = conflict
        clashes = 0
        while isinstance(outcome, Conflict):
            if not self._loosen(outcome):
                raise DeadEndError(self._obstacle(outcome))
            if not outcome.unmatched and not outcome.refusal:
                clashes += 1
                if clashes % _PATIENCE == 0:
                    self._loosen_all(keeping_majors=clashes == _PATIENCE)
            outcome = self._try(self._now)
        self._solved = outcome

    def _obstacle(self, conflict: Conflict) -> str:
        """Empty where the catalog has said it already."""
        names = [spec.name for spec, form in self._now.items() if form in conflict.blamed]
        if conflict.refusal or not names:
            return ""
        return f"{listed(names, at_most=4)} cannot be installed{' together' if len(names) > 1 else ''}"

    def _loosen_all(self, *, keeping_majors: bool) -> None:
        """For an export, where a new framework or Python moves most lines."""
        pinned = [spec for spec in self._now if self._looser(spec) and self._is_ordinary(spec)]
        if len(pinned) > _MANY:
            self._now |= {spec: self._forms[spec][-2 if keeping_majors else -1] for spec in pinned}

    def _loosen(self, conflict: Conflict) -> bool:
        """False if nothing is left to give."""
        blamed = [spec for spec, form in self._now.items() if form in conflict.blamed]
        unmatched = [spec for spec in blamed if self._now[spec] in conflict.unmatched]
        absent = [spec for spec in unmatched if not self._looser(spec)]
        if absent:
            self._leave_out(absent)

        # Another build or patch release of the same Python is as small a change as any.
        giving = [spec for spec in blamed if spec in unmatched or not self._leaves_its_python(spec)]
        giving = list(filter(self._looser, giving))
        if not giving and not absent:
            giving = [spec for spec in self._now if spec.name == "python" and self._looser(spec)]
            if not giving:
                broken = [spec for spec in blamed if self._is_ordinary(spec) and self._fails_alone(spec)]
                self._leave_out(broken)
                return bool(broken)

        lead_moves = any(is_lead(spec, self._catalog) and not self._has_own_version(spec) for spec in self._now)
        for spec in giving:
            had_own_version = self._has_own_version(spec)
            looser = self._now[spec] = self._looser(spec)
            if looser and spec in unmatched:
                self._strictest[spec] = looser
            elif had_own_version and conflict.refusal is None:
                self._rivals[spec] = [each.name for each in blamed if each.name != spec.name and each not in unmatched]
                # Another patch release seldom suits a new framework, and each try costs a solve.
                if lead_moves and self._is_ordinary(spec) and looser and len(looser.release) == 2:
                    self._now[spec] = looser if self._has_own_version(spec) else self._looser(spec)
        return True

    def _has_own_version(self, spec: MatchSpec) -> bool:
        return self._now[spec] in (spec, without_build(spec))

    def _looser(self, spec: MatchSpec) -> MatchSpec | None:
        forms, now = self._forms[spec], self._now[spec]
        return forms[forms.index(now) + 1] if now and now != forms[-1] else None

    def _leaves_its_python(self, spec: MatchSpec) -> bool:
        looser = self._looser(spec)
        return spec.name == "python" and looser is not None and (not looser.release or looser.release != spec.release)

    def _is_ordinary(self, spec: MatchSpec) -> bool:
        """Neither Python nor part of a framework, which are never left out."""
        return spec.name != "python" and not self._catalog.family_of(spec.name)

    def _fails_alone(self, spec: MatchSpec) -> bool:
        return bool(self._not_installable([spec], self._inputs.target))

    def _leave_out(self, specs: Sequence[MatchSpec]) -> None:
        """Only what belongs to another system. A name that none has is a typo, or needs another channel."""
        target = self._inputs.target
        if needed := [spec.name for spec in specs if not self._is_ordinary(spec)]:
            raise DeadEndError(f"the channels have no suitable {listed(needed, 'or')} for {subdir(target.machine)}")
        unknown = [spec for spec in specs if not spec.build]  # a build string shows that it was installed somewhere
        for os, arch in _SYSTEMS:
            if unknown and (os, arch) != (target.machine.os, target.machine.arch):
                machine = replace(target.machine, os=os, arch=arch, libc=None, os_version=None)
                unknown = self._not_installable(unknown, replace(target, machine=machine, declared=True))
        if unknown:
            names = listed((spec.name for spec in unknown), "or", at_most=4)
            raise DeadEndError(f"the channels have no {names} that installs, for any system")
        self._now |= dict.fromkeys(specs)

    def _not_installable(self, specs: Sequence[MatchSpec], target: Target) -> list[MatchSpec]:
        """In any version."""
        try:
            self._solve(SpecSet(), [self._forms[spec][-1] for spec in specs], target)
        except UnsolvableError as error:
            return [spec for spec in specs if spec.name in error.blamed] or list(specs)
        return []

    # Tightening

    def tighten(self) -> None:
        leads = [spec for spec in self._now if is_lead(spec, self._catalog)]
        foremost = [*leads, *(spec for spec in self._now if spec.name == "python")]
        for spec in reversed(foremost):  # Python first, as a newer framework is the better change
            self._take_back({spec: without_build(spec)})
            if self._keeps_version(spec):
                self._take_back({spec: spec})
        for spec in foremost:
            self._bring_nearer(spec)
        others = [spec for spec in self._now if spec not in foremost]
        # A version counts for more than a build string, should time run out.
        self._take_back({spec: without_build(spec) for spec in others})
        self._take_back({spec: spec for spec in others if self._keeps_version(spec)})

    def _adopt(self, forms: Mapping[MatchSpec, MatchSpec]) -> Solved | Conflict:
        """If the request still solves with them."""
        outcome = self._try({**self._now, **forms})
        if isinstance(outcome, Solved):
            self._now.update(forms)
            self._solved = outcome
        return outcome

    def _take_back(self, stricter: Mapping[MatchSpec, MatchSpec]) -> None:
        """Adopt as many of these forms as solve: a few one by one, and many in ever smaller groups."""
        doubtful = []
        for spec, form in stricter.items():
            forms, now, record = self._forms[spec], self._now[spec], self._record(spec)
            if now is None or not forms.index(self._strictest[spec]) <= forms.index(form) < forms.index(now):
                continue
            if record and is_met_by(form, record):
                self._now[spec] = form
            else:
                doubtful.append(spec)
        # Pure Python packages seldom stand in the way, so one solve may settle them all.
        pure = [spec for spec in doubtful if not spec.build or spec.build.startswith(("pyh", "py_"))]
        groups = deque([pure, [spec for spec in doubtful if spec not in pure]])
        while groups:
            group = groups.popleft()
            outcome = self._adopt({spec: stricter[spec] for spec in group}) if group else None
            if isinstance(outcome, Conflict) and len(group) > 1:
                rest = [spec for spec in group if stricter[spec] not in outcome.blamed]
                half = len(rest) // 2 if len(rest) > _MANY or rest == group else 0
                groups.extendleft([rest[half:], rest[:half]])
                groups.extend([spec] for spec in group if spec not in rest)

    def _bring_nearer(self, spec: MatchSpec) -> None:
        """Left free, the solver takes the newest release."""
        written, record = written_release(spec)[:2], self._record(spec)
        if record is None or self._keeps_version(spec):
            return
        found = numbers(record.version)[:2]
        limits = [f">={dotted(written)},<{dotted(ceiling)}" for ceiling in ceilings(written, found)]
        for limit in limits:
            if isinstance(self._adopt({spec: with_version(spec, limit, self._catalog)}), Solved):
                nearer = self._record(spec)
                if nearer and numbers(nearer.version)[0] < found[0]:  # the newest of an earlier major
                    self._bring_nearer(spec)
                return
        self._now[spec] = pinned_to(record, spec, self._catalog)  # so that later trials do not move it

    def _record(self, spec: MatchSpec) -> PackageRecord | None:
        family = self._catalog.family_of(spec.name)
        name = family.source.package(spec.name) if family else self._catalog.companion_name(spec.name)
        return self._solved.records.get(name or spec.name)

    def _keeps_version(self, spec: MatchSpec) -> bool:
        record = self._record(spec)
        return self._now[spec] == spec or (record is not None and is_met_by(without_build(spec), record))

    # The result

    def changes(self) -> Changes:
        new: dict[MatchSpec, MatchSpec | None] = {}
        for spec, form in self._now.items():
            automatic = self._solved.spec_set.changes.get(form) if form else None
            if form == spec or (automatic and automatic.new is None):
                continue
            record = self._record(spec)
            new[spec] = pinned_to(record, spec, self._catalog) if form and record else form
        new = {spec: form for spec, form in new.items() if form != spec}
        return {spec: Replacement(form, self._reason(spec, new)) for spec, form in new.items()}

    def _reason(self, spec: MatchSpec, new: Mapping[MatchSpec, MatchSpec | None]) -> str:
        platform = subdir(self._inputs.target.machine)
        if new[spec] is None:
            return f"it is not available for {platform}"
        what = "build" if self._keeps_version(spec) else "version"
        moved = [other for other in new if new[other] and not self._keeps_version(other)]
        leads = [other.name for other in moved if is_lead(other, self._catalog)]
        rivals = self._rivals.get(spec)
        family = next((each for each in self._solved.spec_set.families if each.source.package(spec.name)), None)

        if family and spec.name in leads and not rivals:
            where = f"runs on {family.device}" if family.on_gpu else f"is available for {platform}"
            return f"no build of that version {where}"
        if leads and spec.name not in leads and (family or self._strictest[spec] == spec):
            python = [other.name for other in moved if other.name == "python" and other != spec and not family]
            return f"goes with the new {listed([*leads, *python])}"
        if rivals:
            return f"that {what} conflicts with {listed(rivals, at_most=3)}"
        if self._strictest[spec] == spec:
            return f"that {what} cannot be installed with the rest"
        return f"that {what} is not available for {platform}"
