"""Choose conda's part of a rewritten environment.yml: with the solver where there is one, or else from the catalog."""

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from ..._backends.base import Caution, Context, Started
from ..._backends.conda.families import CondaInput, Records
from ..._backends.conda.program import Program, UnsolvableError, subdir, virtual_package_overrides
from ..._backends.conda.relaxing import Outcome, Relaxer, Way
from ..._backends.conda.search import Changes, changed
from ..._backends.conda.spec_sets import SpecSet, spec_sets
from ..._backends.conda.trials import Conflict, Solved, try_request
from ..._formats.environment_file import EnvironmentFile
from ..._formats.match_spec import MatchSpec
from ..._machine.model import Target
from ..._model.changes import WayOut
from ..._model.errors import NoBuildError, SmartinstallError
from ..._model.text import dotted, numbers
from .environment_channels import NO_DEFAULTS, channels_after, with_channel

_SOLVE_SECONDS = 300  # the first one downloads the channels' indexes


@dataclass(frozen=True)
class PendingRefusal:
    """conda's specs need changes that were not allowed. It waits to learn what the `pip:` lists need."""

    context: Context
    cause: SmartinstallError
    conflict: Conflict
    outcome: Outcome[Solved]

    def with_changes(self, further: WayOut | None = None) -> NoBuildError:
        return self.outcome.refusal(self.context, self.cause, self.conflict, further)

    def beside(self, pip_refusal: NoBuildError) -> NoBuildError:
        note = f"That mends conda's part only; under `pip:`, {pip_refusal.message}"
        return replace(self, outcome=replace(self.outcome, notes=[*self.outcome.notes, note])).with_changes()


@dataclass(frozen=True, kw_only=True)
class Choice:
    spec_set: SpecSet  # for the user's specs as `relaxed` leaves them
    relaxed: Changes = field(default_factory=dict)
    on_cpu: tuple[str, ...] = ()  # the frameworks that --relax took off the GPU
    records: Records = field(default_factory=dict)  # what the solver chose; empty if it was not asked
    brought_in: tuple[MatchSpec, ...] = ()  # the leads that only the solver knew to be needed
    warnings: Sequence[str] = ()
    refusal: PendingRefusal | None = None  # set if `relaxed` is only what --relax would do


@dataclass(frozen=True)
class Chooser:
    context: Context
    file: EnvironmentFile
    inputs: CondaInput

    def from_catalog(self, relaxed: Changes) -> Choice:
        inputs = replace(self.inputs, specs=changed(self.inputs.specs, relaxed))
        return Choice(spec_set=spec_sets(inputs, merged=True)[0], relaxed=relaxed)

    def choose(self, relaxed_before: Changes, *, again: bool) -> Choice:
        """`relaxed_before` are an earlier rewrite's changes. They stay where nothing can be solved, too."""
        if not self.inputs.specs:
            return self.from_catalog({})
        try:
            return self._by_solving(relaxed_before, again=again)
        except NoBuildError:
            raise
        except SmartinstallError as error:
            why = f"{error.message} ({error.hints[0].strip()})" if error.hints else error.message
        try:
            choice = self.from_catalog(relaxed_before)
        except NoBuildError as refusal:
            raise NoBuildError(refusal.message, [*refusal.hints, f"No changes could be tried: {why}."]) from None
        self.context.on_event(Caution(f"{self.file.path} was not solved, so it may not install: {why}"))
        return choice

    def _by_solving(self, earlier: Changes, *, again: bool) -> Choice:
        self.context.on_event(Started(f"Solving with {self._program.name}"))
        first = try_request(self.inputs, self._solve)
        if isinstance(first, Solved):
            return _choice_of(first, Way({}))
        relaxer = Relaxer(context=self.context, inputs=self.inputs, solve=self._solve, confirm=self._solved)
        outcome = relaxer.look_for_ways_out(first, earlier, again=again)
        if outcome.failure and first.refusal:  # so the solver never had its say
            raise outcome.failure
        cause = first.refusal or NoBuildError(
            f"{self._program.name} cannot solve {self.file.path} for {self.inputs.target.machine}", first.hints
        )
        refusal = PendingRefusal(self.context, cause, first, outcome)
        if outcome.result is None:
            raise refusal.with_changes()
        choice = replace(_choice_of(outcome.result, outcome.ways[0]), warnings=outcome.warnings)
        return choice if self.context.settings.relax else replace(choice, refusal=refusal)

    def with_one_python(self, choice: Choice, preferred: str) -> tuple[Choice, MatchSpec] | None:
        """Wheels hold a file to one Python: the `preferred` one if that solves. None if there is nothing to change."""
        record = choice.records.get("python")
        chosen = dotted(numbers(record.version)[:2]) if record else preferred
        if chosen == preferred:
            return None
        python = MatchSpec("python", f"{dotted(numbers(preferred))}.*")
        inputs = Way(choice.relaxed, choice.on_cpu).applied_to(self.inputs)
        with suppress(SmartinstallError):
            if solved := self._solved(replace(inputs, specs=(python, *inputs.specs))):
                return replace(choice, spec_set=solved.spec_set, brought_in=solved.brought_in), python
        return choice, MatchSpec("python", f"{chosen}.*")

    def _solved(self, inputs: CondaInput) -> Solved | None:
        outcome = try_request(inputs, self._solve)
        return outcome if isinstance(outcome, Solved) else None

    @cached_property
    def _program(self) -> Program:
        try:
            program = Program.find(self.context.settings.installer, ())
        except SmartinstallError as error:
            raise SmartinstallError(error.message) from None  # its advice is for an install
        return replace(program, seconds=_SOLVE_SECONDS, lists_every_fault=True)

    def _solve(self, spec_set: SpecSet, specs: Sequence[MatchSpec], target: Target) -> Records:
        """As `conda env create` would on the target, for the file as it would be written."""
        if any(spec.url for spec in specs):
            raise SmartinstallError("it lists package files, which conda takes with no solve")
        try:
            return self._dry_run(spec_set, specs, target)
        except UnsolvableError as error:
            if self.context.settings.offline:
                raise SmartinstallError(f"offline, {self._program.name}'s cache is not enough") from None
            # That is also how a program that is itself set to be offline reports an empty cache.
            if target is self.inputs.target and error.unmatched >= {spec.name for spec in specs}:
                self._require_some_python(spec_set, target)
            raise

    def _require_some_python(self, spec_set: SpecSet, target: Target) -> None:
        try:
            self._dry_run(spec_set, [MatchSpec("python")], target)
        except UnsolvableError:
            raise SmartinstallError(f"its channels seem to be empty for {subdir(target.machine)}") from None

    def _dry_run(self, spec_set: SpecSet, specs: Sequence[MatchSpec], target: Target) -> Records:
        channels = channels_after(spec_set, self.inputs.channels)
        arguments = ["--yes", *(f"--channel={channel}" for channel in channels)]
        if NO_DEFAULTS in self.inputs.channels:
            arguments.append("--override-channels")
        if self.context.settings.offline:
            arguments.append("--offline")
        arguments += [str(with_channel(spec, channels, spec_set)) for spec in specs]
        if self.file.dependencies.pip and not any(spec.name == "pip" for spec in specs):
            arguments.append("pip")
        # A recorded target may have been detected on another computer, so nothing is left for conda to detect.
        variables = virtual_package_overrides(replace(target, declared=True), spec_set.cuda and spec_set.cuda.first)
        with tempfile.TemporaryDirectory(prefix="smartinstall-") as folder:
            return self._program.dry_run("create", [f"--prefix={Path(folder, 'env')}", *arguments], variables).linked


def _choice_of(solved: Solved, way: Way) -> Choice:
    return Choice(
        spec_set=solved.spec_set,
        relaxed=way.changes,
        on_cpu=way.on_cpu,
        records=solved.records,
        brought_in=solved.brought_in,
    )
