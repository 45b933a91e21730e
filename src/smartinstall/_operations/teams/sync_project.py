"""Sync a uv or Poetry project: choose, label, run its tool, and check what arrived."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from ..._backends.base import Caution, Context, Info, Installation, Started
from ..._backends.choosing import fit_of_builds, gpus_driven_by
from ..._backends.opening import open_for_new_environment, open_wheel_backend, version_named, with_version_named
from ..._backends.project_tools import ProjectTool, Selection
from ..._catalog.known_builds import machine_tag
from ..._catalog.saved_builds import SavedBuild
from ..._catalog.wheel_tags import marker_environment
from ..._doctor.add_ons import installed_add_ons
from ..._doctor.context import DoctorContext
from ..._environment.interpreter import Environment, inspect
from ..._environment.label import read_label, set_label
from ..._formats.branches import Branch
from ..._formats.options import Option
from ..._formats.pyproject import UV_PROJECT, Project, pinned_python
from ..._formats.request import Request
from ..._machine.model import Target
from ..._machine.target import find_target
from ..._model.errors import NoBuildError, ProofError
from ..._model.text import listed
from ..._resolve.resolution import DeviceAssignment, Resolution
from ..._system.advice import smartinstall_command
from ..._system.cache import Cache
from ..rewrite.project_digests import is_up_to_date
from ..verify import verify_installations
from .branch_choice import choose_or_refuse, python_of
from .machines import entry_for
from .own_variants import identify_leads, own_variants
from .team_request import read_project_request


@dataclass(frozen=True)
class ProjectSync:
    context: Context
    tool: ProjectTool
    arguments: Sequence[str]

    @property
    def project(self) -> Project:
        return self.tool.project

    def run(self) -> None:
        self.context.on_event(Started(f"Asking {self.project.tool} for the environment"))
        if self.project.record:
            self._sync_branch(self.project.record.branches)
        else:
            self._sync_as_written()

    def _python(self) -> str:
        """The minor that the environment will have. Empty if that is still open."""
        if python := self.context.settings.python:
            return version_named(python) or python_of(python)
        pinned = pinned_python(self.project.folder) if self.project.tool == UV_PROJECT else ""
        environment = None if pinned else self.tool.find_environment()
        return python_of(environment) if environment else pinned

    @property
    def _adding(self) -> list[str]:
        is_here = self.project.folder == Path.cwd()
        return ["rewrite", self.project.path.name if is_here else str(self.project.path), "--in-place"]

    def _sync_branch(self, branches: Sequence[Branch]) -> None:
        context, python = self.context, self._python()
        if not is_up_to_date(context, self.project):
            command = smartinstall_command(context.settings, self._adding, repeating=())
            context.on_event(Caution(f"The project has changed since its branches were planned; run `{command}`"))
        branch, target = choose_or_refuse(context, branches, python, self._adding)
        if context.settings.dry_run:
            self._announce(target, f"Branch   {branch.name}", branch.builds)
            return
        environment = inspect(self.tool.create_environment([] if python else branch.pythons), Cache(None))
        # The tool may make the environment anew, as for another Python, and the label is lost with it.
        for _ in range(2):
            branch, target = choose_or_refuse(context, branches, environment.interpreter.python, self._adding)
            self._announce(target, f"Branch   {branch.name}", branch.builds)
            label = branch.name if self.project.uses_label else ""
            if set_label(environment, label):
                self.tool.notice_label()
            options = [] if label else self.tool.selecting(Selection("group", branch.name))
            self.tool.sync([*options, *self.arguments])
            environment = inspect(environment.executable, Cache(None))
            if read_label(environment) == label:
                break
        self._prove(environment, target, {build.name: build.version for build in branch.builds}, options)

    def _sync_as_written(self) -> None:
        """The project has no branches of ours, but perhaps extras or groups for kinds of hardware."""
        context, project, catalog = self.context, self.project, self.context.catalog
        target = find_target(context.settings, None)
        target = with_version_named(target, self._python())
        variants = own_variants(project, catalog)
        asked = [each for each in variants if self._is_asked_for(each)]
        options = {each: self.tool.selecting(each, list(variants)) for each in asked or variants}
        fits, builds = {}, {}
        indexes = open_for_new_environment(*read_project_request(context.with_settings(python=""), project, []), target)
        context.on_event(Started("Reading the project's lock"))
        for each in [*options, *([] if asked else [None])]:
            versions = self._locked_versions(options[each] if each else [], marker_environment(target.machine))
            extras = variants[each] if each else {}
            builds[each] = [
                SavedBuild(name, one, extras.get(name, ())) for name, one in versions.items() if catalog.member(name)
            ]
            fits[each] = fit_of_builds(identify_leads(builds[each], indexes), target, catalog)
        running = [each for each, fit in fits.items() if not fit.problem]
        chosen = max(running, key=lambda each: (bool(builds[each]), fits[each].rank), default=None)
        gives_up_gpu = running and fits[chosen].unused_gpu and (context.settings.require_gpu or not variants)
        if not running or gives_up_gpu:
            raise self._refusal(target, {each: fit.problem or fit.unused_gpu for each, fit in fits.items()})
        self._announce(target, f"Taking   {chosen or 'the project as it is locked'}", builds[chosen])
        if fits[chosen].unused_gpu:
            context.on_event(Caution(f"The GPU is left unused, as {chosen or 'the project'} {fits[chosen].unused_gpu}"))
        if context.settings.dry_run:
            return
        environment = inspect(self.tool.create_environment([]), Cache(None))
        if set_label(environment, ""):
            self.tool.notice_label()
        selecting = options[chosen] if chosen else []
        self.tool.sync([*selecting, *self.arguments])
        environment = inspect(environment.executable, Cache(None))
        versions = self._locked_versions(selecting, environment.markers)
        self._prove(
            environment, target, {name: one for name, one in versions.items() if catalog.member(name)}, selecting
        )

    def _locked_versions(self, options: Sequence[str], markers: Mapping[str, str]) -> dict[str, Version]:
        keeping_lock = [word for word in self.arguments if word in ("--locked", "--frozen")]
        return self.tool.locked_versions([*options, *keeping_lock], markers)

    def _is_asked_for(self, selection: Selection) -> bool:
        options = ("--extra", "--extras", "-E") if selection.kind == "extra" else ("--group", "--with")
        pairs = zip(self.arguments, [*self.arguments[1:], ""], strict=False)
        return any(
            word == f"{each}={selection.name}" or (word, following) == (each, selection.name)
            for word, following in pairs
            for each in options
        )

    def _refusal(self, target: Target, problems: Mapping[Selection | None, str]) -> NoBuildError:
        hints = [
            f"{str(each or 'as it is locked, the project').capitalize()} {why}."
            for each, why in problems.items()
            if why
        ]
        entry = entry_for(target, self.context.catalog)
        command = smartinstall_command(
            self.context.settings,
            self._adding,
            repeating=("mirror", "catalog"),
            machine=entry.machine,
            driver=entry.driver,
        )
        if len(problems) > 1 or None not in problems:
            tag = machine_tag(target, self.context.catalog)
            hints.append(f"Add one like them for {tag}. Or take out the project's own sources, and run: {command}")
        else:
            hints.append(f"To add a branch for this machine: {command}")
        return NoBuildError(f"nothing in {self.project.path} suits this machine ({target.machine})", hints)

    def _announce(self, target: Target, choice: str, builds: Sequence[SavedBuild]) -> None:
        self.context.on_event(Info(f"Machine  {target.machine}"))
        pins = listed(f"{build.name} {build.version}" for build in builds)
        self.context.on_event(Info(f"{choice}: {pins}" if pins else choice))

    def _prove(
        self, environment: Environment, target: Target, intended: Mapping[str, Version], options: Sequence[str]
    ) -> None:
        context = replace(self.context.with_settings(python=environment.executable, installer="uv"), target=target)
        request = Request((Option("--no-config"),), context.tool)
        backend = open_wheel_backend(context, request, dry_run=False)
        installed = backend.installed.distributions
        absent = [name for name in intended if name not in installed]
        wrong = [
            f"{installed[name]} in place of {version}"
            for name, version in intended.items()
            if name in installed and installed[name].version not in (version, _as_in_metadata(name, version, context))
        ]
        if absent and self.arguments and not wrong:  # as with --no-dev
            context.on_event(Caution(f"With these options, {self.project.tool} left out {listed(absent)}"))
        elif wrong := [*wrong, *(f"no {name}" for name in absent)]:
            hints = (
                [f"This {self.project.tool} may not heed the environment's label."] if read_label(environment) else []
            )
            raise ProofError(f"{self.project.tool} installed {listed(wrong)}", hints)
        if options:
            commands = "`uv sync` or `uv run`" if self.project.tool == UV_PROJECT else "`poetry sync`"
            context.on_event(Caution(f"A bare {commands} undoes this choice; give it {' '.join(options)} each time"))
        doctor = DoctorContext(backend)
        resolution = Resolution(
            request=request.adding(*self.project.requirements()),
            target=backend.target,
            tag=machine_tag(target, context.catalog),
            devices=tuple(_devices(doctor)),
            add_ons=tuple(add_on.name for add_on in installed_add_ons(doctor)),
        )
        verify_installations(context, [Installation(resolution, lambda: backend)])


def _as_in_metadata(name: str, version: Version, context: Context) -> Version:
    member = context.catalog.member(name)
    return Version(version.public) if member and member.package.label_only_in_filename else version


def _devices(doctor: DoctorContext) -> Iterator[DeviceAssignment]:
    for builds in doctor.families.values():
        if builds[0].is_lead:
            gpus = gpus_driven_by(builds[0], doctor.target)
            yield DeviceAssignment(tuple(builds), gpus, for_unseen_gpu=bool(doctor.gpu_tag), complete=True)
