"""Sync a uv, Poetry or PDM project: choose a branch, replace the builds that do not suit, and run the tool."""

import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from ..._catalog.known_builds import SavedBuild
from ..._environment.interpreter import Environment, environment_at
from ..._formats import migration
from ..._formats.options import InstallOptions
from ..._formats.pyproject import PDM, UV_PROJECT, Project
from ..._installers.base import Installer
from ..._installers.project_tools import ProjectTool
from ..._jobs.context import Context
from ..._jobs.events import Caution, Info, Installing, Started
from ..._jobs.opening import open_installer, with_version_named
from ..._jobs.wheels import WheelBackend
from ..._machine.model import Target
from ..._model.errors import IndexFailure, NoBuildError
from ..._model.text import listed
from ..._system.advice import smartinstall_command
from ..pin import remove_uv_function
from ..rewrite.project_check import unmet_needs
from .branch_choice import adding_command, choose_or_refuse, target_for
from .locked_choice import LockedChoice, LockJudge, lacking_files
from .machines import declare_entry, nearest_first
from .replacing import OwnBuilds, OwnPlan
from .sync_proof import prove_project
from .sync_result import Synced


class Decision(NamedTuple):
    target: Target
    choice: LockedChoice
    is_bare_sync_harmless: bool  # without the branch's options, the tool installs no framework at all
    replacement: OwnPlan | None = None  # None if the lock is installed as it is

    @property
    def left_out(self) -> set[str]:
        return self.replacement.left_out if self.replacement else set()

    @property
    def builds(self) -> dict[str, Version]:
        pins = self.replacement.resolution.pins if self.replacement else ()
        locked = {build.name: build.version for build in self.choice.builds if build.name not in self.left_out}
        return {pin.name: pin.version for pin in pins if pin.build} | locked


@dataclass(frozen=True)
class ProjectSync:
    context: Context
    tool: ProjectTool

    @property
    def project(self) -> Project:
        return self.tool.project

    def run(self) -> Synced:
        context = self.context
        context.on_event(Started("Reading the project's lock"))
        self._warn_if_branches_are_behind()
        targets = {entry.name: declare_entry(entry, self.project.folder).target for entry in self.project.machines}
        target = target_for(context, targets)
        with self.tool.restoring_lock() as undo:  # so that a refusal or a dry run changes nothing
            python, must_be_named = self._choose_python(target)
            decision = self._decide(with_version_named(target, python))
            if context.settings.dry_run:
                return self._announce(decision)
            undo.pop_all()
        context.on_event(Started(f"Asking {self.project.tool} for the environment"))
        environment = self._create_environment(python if must_be_named else "")
        if environment.interpreter.python != python and not self._named_python:
            decision = self._decide(with_version_named(target, environment.interpreter.python))
        synced = self._announce(decision)
        environment = self._install(decision, environment)
        self._say_how_to_keep(decision, synced)
        prove_project(
            self._context_for(environment, decision.target),
            self.project,
            decision.builds,
            may_be_partial=bool(self.tool.arguments),
            no_code_because=self.tool.setting_against_builds(),
        )
        return synced._replace(environment=environment.prefix)

    def _warn_if_branches_are_behind(self) -> None:
        record = self.project.record
        rewriting = smartinstall_command(self.context.settings, self._rewriting, repeating=())
        if migration.is_labelled(record):
            self.context.on_event(Caution(f"An earlier release wrote these branches for a label; run `{rewriting}`"))
        elif record and (unmet := unmet_needs(self.context, self.project)):
            self.context.on_event(Caution(f"The branches are behind the project, as {unmet[0]}; run `{rewriting}`"))

    @property
    def _rewriting(self) -> list[str]:
        root = self.project.root
        return ["rewrite", root.path.name if root.folder == Path.cwd() else str(root.path), "--in-place"]

    # The Python

    @cached_property
    def _named_python(self) -> str:
        """The minor version that an option, a variable or a file asks for. It is empty if none does."""
        request = self.tool.python_request
        if request and (Path(request).exists() or shutil.which(request)) and not re.fullmatch(r"[\d.]+t?", request):
            return environment_at(request).interpreter.python
        found = re.search(r"(?<![\d.<>=~!])(3\.\d+)(?:\.\d+)?(t?)", request)
        return found[1] + found[2] if found else ""

    @cached_property
    def _existing(self) -> Environment | None:
        folder = self.tool.find_environment()
        return environment_at(folder) if folder else None

    def _choose_python(self, target: Target) -> tuple[str, bool]:
        """The environment's minor version, and whether the tool has to be told, as it would take another."""
        if self._named_python:
            return self._named_python, False
        if self._existing and self.project.allows_python(self._existing.interpreter.python):
            return self._existing.interpreter.python, False
        default = self.tool.default_python()
        usual = environment_at(default).interpreter.python if default else target.machine.python
        pythons = nearest_first(self.project.pythons, usual) or [usual]
        machines = {python: with_version_named(target, python).machine for python in pythons}
        python = next((python for python in pythons if self._judge.has_files_for(machines[python])), pythons[0])
        return python, python != usual and self.project.allows_python(usual)

    def _create_environment(self, python: str) -> Environment:
        environment, named = environment_at(self.tool.create_environment(python)), self.context.settings.python
        if named and Path(named).is_dir() and not Path(named).samefile(environment.prefix):
            message = f"Only the Python is taken from {named}. The project's environment is {environment.prefix}"
            self.context.on_event(Caution(message))
        return environment

    # The builds

    @cached_property
    def _judge(self) -> LockJudge:
        return LockJudge(self.context, self.tool)

    def _decide(self, target: Target) -> Decision:
        choices = self._judge.choices(target)
        is_harmless = any(choice.branch is None and not choice.builds for choice in choices)
        decision = Decision(target, choices[0], is_harmless)
        wanted = self._builds_behind_label(target)
        if decision.choice.flaws or wanted:
            try:
                decision = decision._replace(replacement=self._replacement(decision.choice, target, wanted))
            except (NoBuildError, IndexFailure) as failure:
                decision = decision._replace(choice=self._next_best(choices, target, failure))
        lacking = set(lacking_files(decision.choice.releases, target.machine)) - decision.left_out
        if lacking and not self.tool.leaves_out_packages:
            raise NoBuildError(
                f"{self.project.lock_file.name} has no file of {listed(sorted(lacking), at_most=6)} for this machine",
                [f"This is {target.machine}, with Python {target.machine.python}. The lock has to change to serve it."],
            )
        return decision

    def _builds_behind_label(self, target: Target) -> Sequence[SavedBuild]:
        """This machine's builds in a project of format 1, where the tool cannot select them; see `migration`."""
        record = self.project.record
        if not (record and migration.needs_label(record)):
            return ()
        branches = migration.former_branches(record)
        return choose_or_refuse(self.context, branches, target.machine.python, self._rewriting)[0].builds

    def _replacement(self, choice: LockedChoice, target: Target, wanted: Sequence[SavedBuild]) -> OwnPlan | None:
        """None if the locked builds run, and no better ones can be had."""
        self.context.on_event(Started("Choosing builds"))
        builds, existing = OwnBuilds(self.context, self.project, choice, wanted), self._existing
        can_stay = existing and existing.interpreter.python == target.machine.python
        executable = existing.executable if existing and can_stay and not self.context.settings.dry_run else ""
        planned = builds.plan(target, executable)
        return planned if builds.changes_anything(planned) or not choice.runs else None

    def _next_best(
        self, choices: Sequence[LockedChoice], target: Target, failure: NoBuildError | IndexFailure
    ) -> LockedChoice:
        """A choice that runs as it is locked, for when no replacement could be planned. Otherwise raises `failure`.

        The GPU is given up only for a branch that the project itself offers for that.
        """
        for choice in (choice for choice in choices if choice.runs and choice.builds):
            may_give_up_gpu = choice.branch and not self.project.record and not self.context.settings.require_gpu
            if may_give_up_gpu or not choice.fit.unused_gpu:
                return choice
        reasons = [f"{_sentence(choice, flaw.reason)}." for choice in choices for flaw in choice.flaws.values()]
        failure.hints = (*reasons, *failure.hints)
        if isinstance(failure, NoBuildError) and self.project.machines:
            failure.hints += (f"To add this machine: {adding_command(self.context, self._rewriting, target)}",)
        raise failure

    # Carrying the decision out

    def _announce(self, decision: Decision) -> Synced:
        tell, target, choice, builds = self.context.on_event, decision.target, decision.choice, decision.builds
        resolution = decision.replacement.resolution if decision.replacement else None
        tell(Info(f"Machine  {target.machine}"))
        for line in (*target.assumptions, *(resolution.warnings if resolution else ())):
            tell(Caution(line))
        locked = listed(f"{build.name} {build.version}" for build in choice.builds)
        tell(Info(f"Taking   {choice}: {locked}" if locked else f"Taking   {choice}"))
        replaced = [build for build in choice.builds if builds.get(build.name) != build.version]
        for flaw in choice.flaws.values():
            line = _sentence(choice, flaw.reason)
            tell(Info(f"Note     {line}") if resolution else Caution(line))
        if resolution:
            for change in resolution.changes:
                tell(Info(f"Changed  {change.old} -> {change.new or 'left out'}, as {change.reason}"))
            pins = (f"{pin.name_with_extras} {pin.version}" for pin in resolution.pins)
            tell(Info(f"Instead  {listed([*pins, *map(str, resolution.constraints)], at_most=8)}"))
        return Synced(
            folder=self.project.folder,
            target=target,
            builds=[f"{name}=={version}" for name, version in builds.items()],
            lock=self.project.lock_file,
            tool=self.project.tool,
            branch=choice.branch,
            options=choice.options,
            replaced=[f"{build.name}=={build.version}" for build in replaced],
            run="uv run" if self._is_kept_by_uv_run(decision) else self.tool.RUN,
        )

    def _is_kept_by_uv_run(self, decision: Decision) -> bool:
        is_default = not decision.choice.options and not decision.replacement
        return self.project.tool == UV_PROJECT and (is_default or decision.is_bare_sync_harmless)

    def _install(self, decision: Decision, environment: Environment) -> Environment:
        remove_uv_function(self.context, environment.prefix)
        # uv caches an environment's markers, and so may remember a format 1 label whose file is gone.
        if migration.remove_label(environment) or migration.is_labelled(self.project.record):
            self.tool.refresh_markers()
        choice, replacement = decision.choice, decision.replacement
        if replacement is None:
            if self.project.tool == PDM:
                self._remove_other_builds(decision, environment)
            self.context.on_event(Installing(f"Installing with {self.project.tool}"))
            self.tool.sync(choice.options)
            return environment_at(environment.executable)

        if environment.interpreter.python != decision.target.machine.python:
            self.tool.renew_environment()
            environment = environment_at(environment.executable)
        if replacement.job.for_new_environment:
            replacement = replacement.source.plan(decision.target, environment.executable)
        # The builds come first, as a package may need them to be compiled.
        backend = WheelBackend(replacement.job)
        backend.install(backend.with_steps(replacement.resolution))
        uv = self._uv_for(environment, decision.target)
        self.tool.sync_part(choice.options, choice.releases, replacement.left_out, uv)
        return environment_at(environment.executable)

    def _remove_other_builds(self, decision: Decision, environment: Environment) -> None:
        """PDM takes torch 2.7.1+cpu for the 2.7.1 of its lock, and leaves a former build's libraries in place."""
        installed, locked = environment.distributions(), {release.name for release in decision.choice.releases}
        other = [
            name
            for name, version in decision.builds.items()
            if name in installed and installed[name].version != version
        ]
        if other:
            libraries = (name for name in installed if self.context.catalog.is_runtime(name) and name not in locked)
            self._uv_for(environment, decision.target).uninstall(*other, *libraries)

    def _uv_for(self, environment: Environment, target: Target) -> Installer:
        return open_installer(self._context_for(environment, target), InstallOptions())

    def _say_how_to_keep(self, decision: Decision, synced: Synced) -> None:
        tool, options = self.project.tool, " ".join(decision.choice.options)
        if decision.replacement:
            advice = f"Use `smartinstall sync` for that, and `{synced.run}` for programs"
            self.context.on_event(Info(f"Keep     `{tool} sync` would undo this. {advice}"))
        elif options and self._is_kept_by_uv_run(decision):
            self.context.on_event(Info(f"Keep     `uv run` and `uv add` keep these builds. Give `uv sync` {options}"))
        elif options:
            commands = "`uv sync` or `uv run`" if tool == UV_PROJECT else f"`{tool} sync`"
            self.context.on_event(Info(f"Keep     A bare {commands} undoes this choice; give it {options} each time"))

    def _context_for(self, environment: Environment, target: Target) -> Context:
        return replace(self.context.with_settings(python=environment.executable, installer="uv"), target=target)


def _sentence(choice: LockedChoice, reason: str) -> str:
    return f"{str(choice.branch or 'the lock').capitalize()} {reason}"
