"""Sync a uv or Poetry project: choose a branch or an extra, run its tool, and check what arrived."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from ..._builds.resolution import DeviceAssignment, Resolution
from ..._catalog.known_builds import SavedBuild, machine_tag
from ..._catalog.wheel_tags import marker_environment
from ..._doctor.add_ons import installed_add_ons
from ..._doctor.context import DoctorContext
from ..._environment.interpreter import Environment, inspect
from ..._formats import migration
from ..._formats.branches import Branch, ProjectRecord
from ..._formats.options import Option
from ..._formats.pyproject import UV_PROJECT, Project, pinned_python
from ..._formats.request import Request
from ..._installers.project_tools import ProjectTool, Selection
from ..._jobs.backend import Installation
from ..._jobs.choosing import fit_of_builds, gpus_driven_by
from ..._jobs.context import Context
from ..._jobs.events import Caution, Info, Started
from ..._jobs.job import Job
from ..._jobs.loading import update_loader
from ..._jobs.opening import open_for_new_environment, open_job, version_named, with_version_named
from ..._jobs.remembering import settle_target
from ..._jobs.wheels import WheelBackend
from ..._machine.model import Target
from ..._model.errors import NoBuildError, ProofError
from ..._model.text import listed
from ..._system.advice import smartinstall_command
from ..._system.cache import Cache
from ..._system.settings import Settings
from ..install import install
from ..pin import remove_uv_function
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

    @property
    def project(self) -> Project:
        return self.tool.project

    def run(self) -> None:
        self.context.on_event(Started(f"Asking {self.project.tool} for the environment"))
        if self.project.record:
            self._sync_branch(self.project.record)
        else:
            self._sync_as_written()

    def _python(self) -> str:
        """The minor version of Python that the environment will have. It is empty if nothing has settled that yet."""
        if python := self.context.settings.python:
            return version_named(python) or python_of(python)
        folders = (self.project.folder, self.project.root.folder) if self.project.tool == UV_PROJECT else ()
        pinned = next(filter(None, map(pinned_python, folders)), "")
        environment = None if pinned else self.tool.find_environment()
        return python_of(environment) if environment else pinned

    @property
    def _rewriting(self) -> list[str]:
        root = self.project.root
        return ["rewrite", root.path.name if root.folder == Path.cwd() else str(root.path), "--in-place"]

    @property
    def _adding(self) -> list[str]:
        """The command that adds a machine, without that machine."""
        if self.project.tool == UV_PROJECT:
            return self._rewriting
        if self.project.folder == Path.cwd():
            return ["lock", self.project.path.name]
        return ["lock", str(self.project.path), "-o", str(self.project.folder)]

    def _sync_branch(self, record: ProjectRecord) -> None:
        context, python = self.context, self._python()
        rewriting = smartinstall_command(context.settings, self._rewriting, repeating=())
        if not is_up_to_date(self.project, Settings()):
            context.on_event(Caution(f"The project has changed since its branches were planned; run `{rewriting}`"))
        elif migration.is_labelled(record):
            context.on_event(Caution(f"An earlier release wrote these branches for a label; run `{rewriting}`"))
        branch, target = choose_or_refuse(context, record.branches, python, self._rewriting)
        if context.settings.dry_run:
            self._announce(target, f"Branch   {branch.name}", branch.builds)
            return
        environment = self._create_environment([] if python else branch.pythons)
        branch, target = choose_or_refuse(context, record.branches, environment.interpreter.python, self._rewriting)
        self._announce(target, f"Branch   {branch.name}", branch.builds)
        if migration.needs_label(record):
            self._install_over(self._sync(environment, []), target, branch)
            return
        options = self.tool.selecting(Selection("group", branch.name))
        environment = self._sync(environment, options)
        # uv may have made the environment anew for another Python, for which the group may have other builds.
        spans = [span for span in record.branches if span.name == branch.name]
        branch, target = choose_or_refuse(context, spans, environment.interpreter.python, self._rewriting)
        self._prove(environment, target, {build.name: build.version for build in branch.builds}, options)

    def _install_over(self, environment: Environment, target: Target, branch: Branch) -> None:
        """Replace the builds that the tool installed with those of a branch that the tool cannot select."""
        lines = [f"{build.name}[{','.join(build.extras)}]=={build.version}" for build in branch.builds]
        install(self._context_for(environment, target), [*self.project.index_options, *lines])

    def _sync_as_written(self) -> None:
        """The project has no branches of ours, but perhaps extras or groups for kinds of hardware."""
        context = self.context
        target = with_version_named(settle_target(context, None), self._python())
        with self.tool.restoring_lock() if context.settings.dry_run else nullcontext():
            options = self._choose_own_variant(target)
        if not context.settings.dry_run:
            environment = self._sync(self._create_environment([]), options)
            self._prove(environment, target, self._locked_builds(options, environment.markers), options)

    def _choose_own_variant(self, target: Target) -> list[str]:
        """Choose among the project's own extras and groups, and return the tool's options for the choice.

        The candidate None stands for the project with no such extra or group.
        """
        context, project, catalog = self.context, self.project, self.context.catalog
        variants = own_variants(project, catalog)
        asked: list[Selection | None] = [variant for variant in variants if self.tool.is_selected(variant)]
        options = {
            candidate: self.tool.selecting(candidate, list(variants)) if candidate else []
            for candidate in asked or [*variants, None]
        }
        fits, builds = {}, {}
        indexes = open_for_new_environment(*read_project_request(context.with_settings(python=""), project, []), target)
        context.on_event(Started("Reading the project's lock"))
        for candidate, selecting in options.items():
            versions = self._locked_builds(selecting, marker_environment(target.machine))
            extras = variants[candidate] if candidate else {}
            builds[candidate] = [SavedBuild(name, version, extras.get(name, ())) for name, version in versions.items()]
            fits[candidate] = fit_of_builds(identify_leads(builds[candidate], indexes), target, catalog)
        running = [candidate for candidate, fit in fits.items() if not fit.problem]
        chosen = max(running, key=lambda candidate: (bool(builds[candidate]), fits[candidate].rank), default=None)
        gives_up_gpu = running and fits[chosen].unused_gpu and (context.settings.require_gpu or not variants)
        if not running or gives_up_gpu:
            raise self._refusal(target, {candidate: fit.problem or fit.unused_gpu for candidate, fit in fits.items()})
        self._announce(target, f"Taking   {chosen or 'the project as it is locked'}", builds[chosen])
        if fits[chosen].unused_gpu:
            context.on_event(Caution(f"The GPU is left unused, as {chosen or 'the project'} {fits[chosen].unused_gpu}"))
        return options[chosen]

    def _locked_builds(self, options: Sequence[str], markers: Mapping[str, str]) -> dict[str, Version]:
        versions = self.tool.locked_versions(options, markers)
        return {name: version for name, version in versions.items() if self.context.catalog.member(name)}

    def _create_environment(self, pythons: Sequence[str]) -> Environment:
        environment, named = inspect(self.tool.create_environment(pythons), Cache(None)), self.context.settings.python
        if named and Path(named).is_dir() and not Path(named).samefile(environment.prefix):
            message = f"Only the Python is taken from {named}. The project's environment is {environment.prefix}"
            self.context.on_event(Caution(message))
        return environment

    def _sync(self, environment: Environment, options: Sequence[str]) -> Environment:
        remove_uv_function(self.context, environment.prefix)
        record = self.project.record
        # uv may still remember a label whose file is gone.
        if migration.remove_label(environment) or (record and migration.is_labelled(record)):
            self.tool.refresh_markers()
        self.tool.sync(options)
        return inspect(environment.executable, Cache(None))

    def _refusal(self, target: Target, problems: Mapping[Selection | None, str]) -> NoBuildError:
        hints = [
            f"{str(candidate or 'as it is locked, the project').capitalize()} {why}."
            for candidate, why in problems.items()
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
        if self.project.tool != UV_PROJECT:
            hints.append(f"To write a lock for this machine, which `smartinstall sync` then installs: {command}")
        elif len(problems) > 1 or None not in problems:
            tag = machine_tag(target, self.context.catalog)
            hints.append(
                f"Add an extra or a group with {tag} builds. Or take out the project's sources, and run: {command}"
            )
        else:
            hints.append(f"To add a branch for this machine: {command}")
        return NoBuildError(f"nothing in {self.project.path} suits this machine ({target.machine})", hints)

    def _announce(self, target: Target, choice: str, builds: Sequence[SavedBuild]) -> None:
        self.context.on_event(Info(f"Machine  {target.machine}"))
        for line in target.assumptions:
            self.context.on_event(Caution(line))
        pins = listed(f"{build.name} {build.version}" for build in builds)
        self.context.on_event(Info(f"{choice}: {pins}" if pins else choice))

    def _context_for(self, environment: Environment, target: Target) -> Context:
        on_cpu = self.project.record.planned_with.on_cpu if self.project.record else ()
        context = self.context.with_settings(python=environment.executable, installer="uv", on_cpu=on_cpu)
        return replace(context, target=target)

    def _prove(
        self, environment: Environment, target: Target, intended: Mapping[str, Version], options: Sequence[str]
    ) -> None:
        if options:
            commands = "`uv sync` or `uv run`" if self.project.tool == UV_PROJECT else "`poetry sync`"
            message = f"A bare {commands} undoes this choice; give it {' '.join(options)} each time"
            self.context.on_event(Caution(message))
        prove_project(
            self._context_for(environment, target),
            self.project,
            intended,
            self._adding,
            may_be_partial=bool(self.tool.arguments),
            no_code_because=self.tool.setting_against_builds(),
        )


# After the sync: whether the intended builds arrived, and whether they compute


def prove_project(
    context: Context,
    project: Project,
    intended: Mapping[str, Version],
    adding: Sequence[str],
    *,
    may_be_partial: bool,
    no_code_because: str = "",
) -> None:
    """`context` names the environment. `adding` is the command that plans branches.

    `may_be_partial` allows an intended build to be absent, as after --no-dev. `no_code_because` is the tool's
    setting that rules out builds from source, if it has one.
    """
    request = Request((Option("--no-config"),), context.tool)
    job = open_job(context, request, installs_nothing=False)
    doctor = DoctorContext(job)
    _check_arrived(job, project.tool, intended, may_be_partial=may_be_partial)
    _check_other_frameworks(doctor, intended, smartinstall_command(context.settings, adding, repeating=()))
    resolution = Resolution(
        request=request.adding(*project.requirements()),
        target=job.target,
        tag=machine_tag(job.target, context.catalog),
        devices=tuple(_devices(doctor)),
        add_ons=tuple(add_on.name for add_on in installed_add_ons(doctor) if add_on.has_gpu_code),
    )
    WheelBackend(job).remember(resolution)
    update_loader(job, resolution)
    verify_installations(context, [Installation(resolution, lambda: job)], no_code_because=no_code_because)


def _check_arrived(job: Job, tool: str, intended: Mapping[str, Version], *, may_be_partial: bool) -> None:
    context, installed = job.context, job.installed.distributions
    absent = [name for name in intended if name not in installed]
    wrong = [
        f"{installed[name]} in place of {version}"
        for name, version in intended.items()
        if name in installed and installed[name].version not in (version, _as_in_metadata(name, version, context))
    ]
    if wrong or (absent and not may_be_partial):
        raise ProofError(f"{tool} installed {listed([*wrong, *(f'no {name}' for name in absent)])}")
    if absent:
        context.on_event(Caution(f"With these options, {tool} left out {listed(absent)}"))


def _check_other_frameworks(doctor: DoctorContext, intended: Collection[str], rewriting: str) -> None:
    """An extra may bring in a framework that no branch is for. A test on the CPU must not pass for the GPU."""
    context = doctor.job.context
    cure = f"To put it into the branches, run `{rewriting}` with its --extra or --group"
    for lead, *_ in doctor.families.values():
        if not lead.is_lead or lead.name in intended:
            continue
        fit = fit_of_builds([SavedBuild.of(lead)], doctor.target, doctor.catalog)
        if fit.problem or (fit.unused_gpu and context.settings.require_gpu):
            raise ProofError(f"the environment {fit.problem or fit.unused_gpu}", [f"{cure}."])
        if fit.unused_gpu:
            context.on_event(Caution(f"The environment {fit.unused_gpu}. {cure}"))


def _as_in_metadata(name: str, version: Version, context: Context) -> Version:
    member = context.catalog.member(name)
    return Version(version.public) if member and member.package.label_only_in_filename else version


def _devices(doctor: DoctorContext) -> Iterator[DeviceAssignment]:
    for builds in doctor.families.values():
        if builds[0].is_lead:
            gpus = gpus_driven_by(builds[0], doctor.target)
            yield DeviceAssignment(tuple(builds), gpus, for_unseen_gpu=bool(doctor.gpu_tag), complete=True)
