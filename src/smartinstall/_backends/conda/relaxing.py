"""What follows when a request does not solve: with --relax the changes that make it, or else a refusal with them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, TypeVar

from ..._catalog.conda import CondaFamily
from ..._formats.match_spec import parse_match_spec
from ..._formats.rewrite_header import RewriteHeader, damaged_record
from ..._model.changes import Change, WayOut
from ..._model.errors import NoBuildError, SmartinstallError
from ..._model.text import listed
from ..base import Context, Started
from ..way_out import refusal_with
from .families import CPU_HINT, CondaInput, requested_families
from .program import without_tokens
from .search import Changes, Clock, DeadEndError, Found, OutOfTimeError, changed, search
from .spec_sets import Replacement
from .trials import Conflict, Solve, Solved, try_request

_T = TypeVar("_T")
AS_OF_WARNING = "--as-of applies only to `pip:` lists; conda has no such limit, and chooses among today's packages"
_CUT_SHORT = "Time ran out before each of these changes was shown to be needed, so fewer may do"


class Way(NamedTuple):
    """One that was seen to solve."""

    changes: Changes
    on_cpu: tuple[str, ...] = ()  # the frameworks that give up the GPU, by pip's names, which conda's side knows too

    def applied_to(self, inputs: CondaInput) -> CondaInput:
        families = {family.name for family in inputs.catalog.families if family.family.lead in self.on_cpu}
        return replace(inputs, specs=changed(inputs.specs, self.changes), on_cpu=inputs.on_cpu | families)

    def as_shown(self) -> WayOut:
        return WayOut(as_shown(self.changes), on_cpu=self.on_cpu)


@dataclass(frozen=True, kw_only=True)
class Outcome(Generic[_T]):
    ways: Sequence[Way] = ()  # the best first
    result: _T | None = None  # of the request, the best way
    notes: Sequence[str] = ()  # on the limits of the search
    is_complete: bool = False  # the search ran to its end
    failure: SmartinstallError | None = None  # of the program or a channel, if that ended it

    @property
    def warnings(self) -> list[str]:
        """For when --relax takes the best way."""
        on_cpu = self.ways[0].on_cpu
        lost_gpu = [f"--relax puts {listed(on_cpu)} on the CPU, as nothing was found that solves for the GPU"]
        return [*(lost_gpu if on_cpu else ()), *self.notes]

    def refusal(
        self, context: Context, cause: SmartinstallError, conflict: Conflict, further: WayOut | None = None
    ) -> NoBuildError:
        """`further` is what the best way takes beyond conda's specs."""
        hints = [hint for hint in cause.hints if hint != CPU_HINT or not (self.ways or self.is_complete)]
        if self.result and not self.ways[0].on_cpu and conflict.refusal is None:
            hints = []  # the reasons beside the changes say it better than the solver's tree does
        ways = [way.as_shown() for way in self.ways]
        if further and (further.changes or further.on_cpu):
            ways = [WayOut((*ways[0].changes, *further.changes), on_cpu=(*ways[0].on_cpu, *further.on_cpu))]
        refusal = refusal_with(context, NoBuildError(cause.message, hints), ways)
        worded = NoBuildError(refusal.message, [*refusal.hints, *(f"{note}." for note in self.notes)])
        worded.ways_out = refusal.ways_out
        return worded


@dataclass(frozen=True, kw_only=True)
class Relaxer(Generic[_T]):
    context: Context
    inputs: CondaInput
    solve: Solve
    confirm: Callable[[CondaInput], _T | None]  # does what the command would do with these inputs; None if it fails

    def look_for_ways_out(self, conflict: Conflict, earlier: Changes, *, again: bool = False) -> Outcome[_T]:
        """`earlier` are a rewrite's changes. While they work they stay, unless a search `again` runs to its end."""
        result = self._confirmed(Way(earlier)) if earlier else None
        if result and not again:
            return Outcome(ways=[Way(earlier)], result=result)
        clock = Clock()
        try:
            outcome = self._search(conflict, clock.limiting(self.solve))
        except OutOfTimeError:
            outcome = Outcome(notes=[f"The search for changes that solve gave up after {clock.elapsed:.0f} seconds"])
        except NoBuildError:  # a looser spec brought in a framework that this hardware cannot have
            outcome = Outcome()
        except SmartinstallError as error:
            outcome = Outcome(notes=[f"The search for changes that solve stopped, as {error.message}"], failure=error)
        if result and not (outcome.result and outcome.is_complete):
            return Outcome(ways=[Way(earlier)], result=result)
        return outcome

    def _search(self, conflict: Conflict, solve: Solve) -> Outcome[_T]:
        self._report("Looking for changes that solve")
        obstacle = ""
        try:
            found = search(self.inputs, conflict, solve, self._report)
        except DeadEndError as dead_end:
            obstacle = dead_end.obstacle
        else:
            if result := self._confirmed(Way(found.changes)):
                if found.is_cut_short:
                    return Outcome(ways=[Way(found.changes)], result=result, notes=[_CUT_SHORT])
                ways = [Way(found.changes), *self._as_written_on_cpu(found.changes, solve)]
                return Outcome(ways=ways, result=result, is_complete=True)
        on_cpu = self._on_cpu(solve)
        notes = [f"Other versions do not help{' on the GPU' if on_cpu else ''}, as {obstacle}"] if obstacle else []
        if on_cpu is None:
            return Outcome(notes=notes, is_complete=True)
        return Outcome(ways=[on_cpu[0]], result=on_cpu[1], notes=notes, is_complete=True)

    def _report(self, activity: str) -> None:
        self.context.on_event(Started(activity))

    def _confirmed(self, way: Way) -> _T | None:
        try:
            return self.confirm(way.applied_to(self.inputs))
        except NoBuildError:
            return None

    def _as_written_on_cpu(self, changes: Changes, solve: Solve) -> list[Way]:
        """For a user to whom the pins matter more than the GPU."""
        families = [family for family in requested_families(self.inputs) if changes.keys() & family.lead_specs]
        way = Way({}, tuple(each.family.family.lead for each in families if each.on_gpu))
        if way.on_cpu and not self.context.settings.relax and not self.inputs.require_gpu:
            with suppress(OutOfTimeError, SmartinstallError):
                if isinstance(try_request(way.applied_to(self.inputs), solve), Solved):
                    return [way]
        return []

    def _on_cpu(self, solve: Solve) -> tuple[Way, _T] | None:
        """The first that works: one framework alone, and then all."""
        names = [] if self.inputs.require_gpu else [family.family.lead for family in self._families_on_gpu(solve)]
        for on_cpu in dict.fromkeys(filter(None, [*((name,) for name in names), tuple(names)])):
            self._report("Trying the CPU")
            inputs = Way({}, on_cpu).applied_to(self.inputs)
            with suppress(NoBuildError, DeadEndError):  # the first if it has no CPU build
                outcome = try_request(inputs, solve)
                found = search(inputs, outcome, solve, self._report) if isinstance(outcome, Conflict) else Found({})
                way = Way(found.changes, on_cpu)
                if result := self._confirmed(way):
                    return way, result
        return None

    def _families_on_gpu(self, solve: Solve) -> list[CondaFamily]:
        inputs = self.inputs
        families = requested_families(inputs)
        has_cuda = inputs.target.variant or any(gpu.vendor == "nvidia" for gpu in inputs.target.machine.gpus)
        if not families and has_cuda:  # a package may bring one in
            with suppress(NoBuildError):
                outcome = try_request(replace(inputs, on_cpu=frozenset(inputs.catalog.wheels.families)), solve)
                if isinstance(outcome, Solved):
                    return [family.family for family in outcome.spec_set.families]
        return [family.family for family in families if family.on_gpu]


def as_shown(changes: Changes) -> tuple[Change, ...]:
    return tuple(
        Change(spec.origin, without_tokens(str(spec)), without_tokens(str(new)) if new else None, reason)
        for spec, (new, reason) in changes.items()
    )


def as_record(changes: Changes) -> dict[str, list[str | None]]:
    """For the "relaxed" key of a rewritten file's record."""
    return {change.old: [change.new, change.reason] for change in as_shown(changes)}


def recorded_changes(header: RewriteHeader, inputs: CondaInput) -> Changes:
    """Those to lines that the file still has."""
    record, changes = header.record.get("relaxed", {}), {}
    if not isinstance(record, dict):
        raise damaged_record(header.origin)
    for spec in inputs.specs:
        match record.get(str(spec)):
            case None:
                continue
            case [None, str(reason)]:
                changes[spec] = Replacement(None, reason)
            case [str(new), str(reason)]:
                changes[spec] = Replacement(replace(parse_match_spec(new, header.origin), origin=spec.origin), reason)
            case _:
                raise damaged_record(header.origin)
    return changes
