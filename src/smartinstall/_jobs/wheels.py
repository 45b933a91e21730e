"""The back end for pip and uv: plan, install, and do both again for a framework that came unplanned."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path

from .._builds.resolution import Resolution
from .._formats.options import Effect
from .._formats.request import Request
from .._formats.requirement import parse_requirement
from .._installers.cleanup import Distributions
from .._model.errors import NoBuildError
from .._model.text import listed
from .._system.own_environment import breakage, refuse_to_replace_loaded
from .backend import Installation, after_changes
from .events import Caution, Resolved
from .installing import carry_out, command_for, foreseen_steps, rehearse, steps_between
from .job import Job
from .loading import update_loader
from .planning import plan
from .remembering import record_folder, remember

_IMPORTED_LATE = (
    "smartinstall._index.downloads",
    "smartinstall._inspect.archives",
    "filelock",
    "packaging.metadata",
    "platformdirs",
)


@dataclass(frozen=True)
class WheelBackend:
    """The `Backend` for pip and uv. That protocol describes the methods."""

    job: Job

    @property
    def name(self) -> str:
        return self.job.installer.name

    @property
    def dry_run(self) -> bool:
        return self.job.installs_nothing

    @property
    def activity(self) -> str:
        return "Choosing builds"

    def resolve(self) -> Resolution:
        return self.with_steps(plan(self.job))

    def with_steps(self, resolution: Resolution) -> Resolution:
        """The resolution with the changes that installing it would make."""
        if resolution.satisfied and not self.dry_run:
            return resolution
        return replace(resolution, package_changes=foreseen_steps(self.job, resolution))

    def destination(self, resolution: Resolution) -> Path | None:
        if not self.job.environment_suits_target:
            return None
        return self.job.options.install_folder or self.job.environment.prefix

    def command(self, resolution: Resolution) -> list[str]:
        return command_for(self.job, resolution)

    def finish_dry_run(self, resolution: Resolution) -> None:
        self._spare_ourselves(resolution)
        rehearse(self.job, resolution)

    def install(self, resolution: Resolution) -> Installation:
        job = self.job
        # `job.installed` will not do: it counts vanished builds, and is empty for pip's --target folder.
        before = job.installer.read_distributions()
        self._spare_ourselves(resolution)
        had_work = carry_out(job, resolution)
        if not job.installs_outside_environment:
            from .._formats.migration import remove_label  # imported late, as a dry run starts quicker without it

            remove_label(job.environment)
        if not had_work:
            update_loader(job, resolution)
            return Installation(resolution, lambda: job, "Nothing to install: the right builds are there")
        after = job.reread()
        if unplanned := _unplanned_frameworks(after, resolution, before):
            with after_changes():
                resolution = resolution.followed_by(_second_pass(job, resolution, unplanned))
            after = job.reread()
        update_loader(after, resolution, before)
        if job.changes_ourselves and (problem := breakage()):
            job.context.on_event(Caution(problem))
        if not job.options.with_effect(Effect.INSTALLS_ELSEWHERE):
            resolution = replace(
                resolution, package_changes=steps_between(before, after.installed.distributions, resolution)
            )
        return Installation(resolution, lambda: after)

    def _spare_ourselves(self, resolution: Resolution) -> None:
        """An install into our own environment may replace our dependencies, so all that we still need is loaded now."""
        if not self.job.changes_ourselves or resolution.satisfied:
            return
        if not self.dry_run:
            for module in _IMPORTED_LATE:
                import_module(module)
        refuse_to_replace_loaded(step.name for step in resolution.package_changes if step.old)

    def remember(self, resolution: Resolution) -> None:
        remember(self.job.with_recorded_settings(), record_folder(self.job.installer), resolution)

    def open_next(self, resolution: Resolution) -> None:
        """pip and uv leave nothing to another installer."""

    def preview_next(self, resolution: Resolution) -> None:
        pass


def _unplanned_frameworks(job: Job, resolution: Resolution, before: Distributions) -> list[str]:
    """The frameworks that came or changed with an unread package, so that nobody chose their builds."""
    if job.options.with_effect(Effect.INSTALLS_ELSEWHERE) or job.request.hashed:
        return []
    planned = {name for name, package in resolution.packages.items() if not package.is_unchosen_build}
    return [
        name
        for name, distribution in job.installed.distributions.items()
        if name not in planned and job.context.catalog.member(name)
        if name not in before or before[name].version != distribution.version
    ]


def _second_pass(job: Job, first: Resolution, frameworks: Sequence[str]) -> Resolution:
    """Plan and install again, for just these frameworks, within every limit of the first pass."""
    if job.options.install_folder and job.installer.name == "pip":
        raise NoBuildError(
            f"{listed(frameworks)} came with a package that could not be read, and pip cannot replace it there",
            [f"Empty the --target folder, and add {listed(frameworks)} to the request."],
        )
    request = Request((*first.as_limits(), *map(parse_requirement, frameworks)), job.request.tool)
    second = job.with_request(request).reread()
    installed = replace(second.installed, incidental=frozenset(frameworks))
    second = replace(second, installed=installed, context=job.context.with_settings(relax=False))
    resolution = plan(second, advise=False)
    job.context.on_event(Resolved(WheelBackend(second), resolution))
    carry_out(second, resolution)
    return resolution
