"""One request against one conda environment: find it, and solve as a dry run until the builds are right."""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ..._catalog.family import matches
from ..._environment.distributions import find_distributions
from ..._environment.interpreter import inspect, locate
from ..._machine.detect import host
from ..._machine.model import Target
from ..._machine.target import find_target, restrict_to_environment
from ..._model.errors import NoBuildError, SmartinstallError, UsageError
from ..._model.text import dotted, listed, numbers
from ..._model.variant import Variant
from ..._system.cache import Cache
from ..base import Context
from .attempts import Attempt, attempts
from .judge import objections, variant_of
from .platforms import overrides, subdir, with_python
from .program import Program, Record, UnsolvableError, installed_records
from .recipes import CHANNEL, channels_after, recipe_of, recipes
from .request import CondaRequest
from .spec import Spec, python_among
from .wants import ON_THE_CPU, Problem, problem_for

if TYPE_CHECKING:
    from .manifest import Dependencies


@dataclass(frozen=True, kw_only=True)
class Solved:
    attempt: Attempt
    specs: tuple[Spec, ...]
    arguments: tuple[str, ...]  # of the command that installs them
    variables: dict[str, str]  # that it needs
    prefix: Path | None
    records: dict[str, Record]  # the environment afterwards
    changes: bool
    rejected: list[str] = field(default_factory=list)  # why each earlier attempt failed


class CondaJob:
    def __init__(self, context: Context, request: CondaRequest, *, installing: bool) -> None:
        self.settings, self.request, self.installing = context.settings, request, installing
        self.context, self.catalog = context, context.catalog
        self.program = Program(self.settings.installer)

    @cached_property
    def _place(self) -> tuple[str, Path | None]:
        """The environment's name, if it goes by one, and its folder, if that is known."""
        request, python = self.request, self.settings.python
        if request.prefix:
            return "", Path(request.prefix).expanduser().absolute()
        if python and not request.name:
            return "", inspect(locate(python), Cache(None)).prefix
        if name := request.name or (request.file.name if request.file else ""):
            if re.search(r"[/\\:# \x00-\x1f]|^\.+$", name):
                raise UsageError(f"{name!r} cannot be an environment's name; for a folder, use --prefix")
            return name, self.program.find_environment(name)
        if active := os.environ.get("CONDA_PREFIX"):
            return "", Path(active)
        if self.installing:
            raise UsageError("no conda environment is active; activate one, or name it with -n or --prefix")
        return "", None

    @cached_property
    def _is_for_here(self) -> bool:
        return subdir(self.target.machine) == subdir(host())

    @cached_property
    def existing(self) -> Path | None:
        prefix = self._place[1]
        if not prefix or not self._is_for_here:
            return None
        if (prefix / "conda-meta").is_dir():
            return prefix
        if prefix.is_file() or (prefix.exists() and any(prefix.iterdir())):
            raise UsageError(f"{prefix} is not a conda environment, and not empty")
        return None

    @cached_property
    def installed(self) -> dict[str, Record]:
        return installed_records(self.existing)

    @cached_property
    def target(self) -> Target:
        target, here = find_target(self.settings, None), host()
        if target.declared:
            # conda brings its own Python, so ours has no say.
            return (
                restrict_to_environment(target, replace(here, python=target.machine.python))
                if self.installing
                else target
            )
        override = numbers(os.environ.get("CONDA_OVERRIDE_CUDA", ""))
        if override and not target.variant and all(gpu.integrated for gpu in target.machine.gpus):
            assumption = f"No GPU is visible, so the target is CUDA {override[0]}, as CONDA_OVERRIDE_CUDA says"
            machine = replace(target.machine, gpus=())
            return replace(target, machine=machine, variant=Variant("cu", override[:1]), assumptions=(assumption,))
        return target

    @cached_property
    def needs(self) -> "Dependencies | None":
        """The environment file's, for the target."""
        if not self.request.file:
            return None
        there = [Spec("python", record.version) for record in filter(None, [self.installed.get("python")])]
        target = with_python(self.target, python_among([*self.request.specs, *there]))
        return self.request.file.dependencies.on(target.machine)

    @cached_property
    def _asked(self) -> list[Spec]:
        moved = self.needs.specs[len(self.needs.conda) :] if self.needs else ()
        names = self._conda_spellings()
        return [*(s.changed(name=names[s.name]) if s.name in names else s for s in self.request.specs), *moved]

    def _conda_spellings(self) -> dict[str, str]:
        """pip takes `-`, `_` and `.` alike and conda does not, so find the first spelling that the channels have."""
        spellings = {
            name: list(dict.fromkeys([name, *(re.sub(r"[-_.]+", mark, name) for mark in "-_.")]))
            for name in sorted(self.request.from_pip)
            if not name.isalnum()
        }
        while spellings:
            try:
                self._run(Attempt(), [Spec(own[0]) for own in spellings.values()], None, elsewhere=True)
                break
            except UnsolvableError as error:
                if not any(own[0] in error.missing for own in spellings.values()):
                    break
                left = {name: [each for each in own if each not in error.missing] for name, own in spellings.items()}
                spellings = {name: own for name, own in left.items() if own}
        return {name: own[0] for name, own in spellings.items()}

    def solve(self) -> Solved:
        specs = list(self._asked)
        if self.needs and self.needs.pip and not self._has("pip", specs):
            specs.append(Spec("pip"))
        while True:
            solved = self._solve_for(specs)
            # The solver also brings in, or changes, frameworks that nobody named.
            touched = [
                name
                for name in (recipe.lead for recipe in recipes())
                if name in solved.records and solved.records[name][:3] != self.installed.get(name, ())[:3]
                if not any(want.recipe.lead == name for want in solved.attempt.wants)
            ]
            if not touched:
                self._refuse_to_overwrite_pip(solved)
                return solved
            specs += map(self._unnamed, touched)

    def _has(self, name: str, specs: Sequence[Spec]) -> bool:
        return name in self.installed or any(spec.name == name for spec in specs)

    def _unnamed(self, name: str) -> Spec:
        """Changing a framework that was not asked for needs -U."""
        record = None if self.request.upgrade else self.installed.get(name)
        return Spec(name, record.version, record.build) if record else Spec(name)

    def _problem(self, specs: Sequence[Spec]) -> Problem:
        there = [recipe for recipe in recipes() if recipe.lead in self.installed]
        return replace(
            problem_for(specs, self.request.channels, self.target, self.settings, self.catalog),
            installed={recipe.family: variant_of(recipe, self.installed) for recipe in there},
        )

    def _solve_for(self, written: Sequence[Spec]) -> Solved:
        tried = attempts(self._problem(written))
        rejected, causes = list[str](), list[Sequence[str]]()
        last_resorts = [attempt for attempt in tried if attempt.replaces and not tried[0].replaces]
        if self._kept(written):
            tried = [attempt for attempt in tried if attempt not in last_resorts]
        if not self.request.upgrade:  # a right build stays, so try first the attempt that it belongs to
            tried.sort(key=lambda attempt: attempt in last_resorts or not self._is_installed(attempt))
        for attempt in tried:
            label = f"CUDA {attempt.span}" if attempt.span else "the CPU"
            try:
                solved = self._solve_attempt(attempt, attempt.specs(written))
            except UnsolvableError as error:
                if not attempt.wants:
                    raise SmartinstallError(error.message, error.hints) from None
                found: Sequence[str] = error.hints
            else:
                found = [line for want in attempt.wants for line in objections(want, solved.records)]
                if not found:
                    return replace(solved, rejected=rejected)
            causes.append([f"For {label}:", *found])
            rejected.append(f"{label}: {' '.join(line.strip(' │├└─') for line in found)}")
        raise self._refusal(tried[0], written, causes)

    def _kept(self, written: Sequence[Spec]) -> list[Spec]:
        """Those that hold an installed framework which nobody named."""
        return [spec for spec in written if spec.build and spec not in self._asked]

    def _is_installed(self, attempt: Attempt) -> bool:
        span, wants = attempt.span, attempt.wants
        if any(any(objections(want, self.installed)) for want in wants):
            return False
        runtime = self.installed.get("cuda-version")
        fell = any(want.aim.remark and not want.on_gpu for want in wants)
        return not fell and not (span and runtime and not span.first <= numbers(runtime.version) < span.below)

    def _refusal(self, best: Attempt, written: Sequence[Spec], causes: list[Sequence[str]]) -> NoBuildError:
        aim = next((want.aim for want in best.wants if want.on_gpu), None)
        hints = list(causes[0])
        if aim:
            # If the CPU fails too, the hardware is not the cause, and this solve says what is.
            with suppress(NoBuildError):
                problem = replace(self._problem(written), on_cpu=frozenset(self.catalog.families))
                on_cpu = attempts(replace(problem, require_gpu=False))[0]
                try:
                    self._run(on_cpu, on_cpu.specs(written), self.existing)
                except UnsolvableError as error:
                    hints, aim = list(error.hints), None
                else:
                    hints = [*min(causes, key=len), ON_THE_CPU]
        if kept := self._kept(written):
            hints.append(f"The installed {listed(spec.name for spec in kept)} stays unless -U is given.")
        names = listed(want.recipe.lead for want in best.wants)
        what = f"finds no build of {names} for {aim}" if aim else "cannot solve the request"
        return NoBuildError(f"{self.program.name} {what}", hints)

    def _solve_attempt(self, attempt: Attempt, specs: list[Spec]) -> Solved:
        if self.existing:
            with suppress(UnsolvableError):
                if (held := list(self._versions_to_hold(attempt, specs))) != specs:
                    solved = self._run(attempt, held, self.existing)
                    # With nothing to do there is no command, so show the specs that describe the machine.
                    return solved if solved.changes else replace(solved, specs=tuple(specs))
        return self._run(attempt, specs, self.existing)

    def _versions_to_hold(self, attempt: Attempt, specs: list[Spec]) -> Iterator[Spec]:
        """conda upgrades what is named and mamba does not. Make both keep it, or with -U neither."""
        if self.request.upgrade:
            python = self.installed.get("python")
            same_python = [Spec("python", f"{dotted(numbers(python.version)[:2])}.*")] if python else []
            free = not any(spec.name == "python" for spec in specs)
            versions = self._run(attempt, [*specs, *same_python * free], None, elsewhere=True).records
        else:
            versions = {name: record for name, record in self.installed.items() if recipe_of(name)}
        for spec in specs:
            record = versions.get(spec.name) if spec.name != "cuda-version" else None
            if record and spec.allows(f"=={dotted(numbers(record.version))}"):
                if self.request.upgrade and "|" not in spec.version:
                    spec = spec.changed(version=",".join(filter(None, [f">={record.version}", spec.version])))
                elif matches(record.build, [spec.build or "*"]):
                    spec = spec.changed(version=f"{record.version}")
            yield spec

    def _run(
        self, attempt: Attempt, specs: Sequence[Spec], existing: Path | None, *, elsewhere: bool = False
    ) -> Solved:
        name, prefix = self._place
        channels = channels_after(self.request.channels, moves=attempt.leaves_retired_channel) or [CHANNEL]
        rest = [
            "--yes",
            *(f"--channel={channel}" for channel in channels),
            *self.request.options,
            *["--offline"] * self.settings.offline,
            *map(str, specs),
        ]
        verb = "install" if existing else "create"
        place = [f"--prefix={prefix}"] if prefix else [f"--name={name or 'NAME'}"]
        variables = overrides(self.target, attempt)
        with tempfile.TemporaryDirectory(prefix="smartinstall-") as folder:
            # `create` may clear a folder even in a dry run, so it is only shown one that is not there.
            by_name = name and not prefix and not elsewhere
            tried = place if existing or by_name else [f"--prefix={Path(folder, 'env')}"]
            solution = self.program.solve([verb, *tried, *rest], variables)
        before = self.installed if existing else {}
        return Solved(
            attempt=attempt,
            specs=tuple(specs),
            arguments=(verb, *place, *rest),
            variables=variables,
            prefix=prefix or (solution.prefix if by_name else None),
            records={name: old for name, old in before.items() if name not in solution.unlinked} | solution.linked,
            changes=bool(solution.linked or solution.unlinked),
        )

    def _refuse_to_overwrite_pip(self, solved: Solved) -> None:
        if not self.existing:
            return
        folders = [*self.existing.glob("lib/python*/site-packages"), self.existing / "Lib" / "site-packages"]
        arriving = {
            package
            for want in solved.attempt.wants
            for name, package in want.recipe.packages.items()
            if name in solved.records and name not in self.installed
        }
        if theirs := [
            name
            for name, found in find_distributions(folders).items()
            if (member := self.catalog.member(name)) and member.package.name in arriving
            if found.installer not in ("conda", "")
        ]:
            raise NoBuildError(
                f"pip installed {listed(theirs)} in {self.existing}, and conda would write over its files",
                [f"First run `pip uninstall {' '.join(theirs)}` there, or stay with --installer pip."],
            )
