"""Environments that uv, Poetry, PDM or pixi manages: what will undo an install there, and each tool's own cure."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from .._environment.managers import Manager, find_manager
from .._formats.migration import label_file
from .._formats.pyproject import FILE_NAME, Project
from .._jobs.job import Job
from .._model.causes import Cause
from .._model.errors import UsageError
from .advice import shown_folder
from .context import DoctorContext, Finding

_REINSTALLING = {
    "uv": "`uv sync --reinstall`",
    "poetry": "`poetry env remove --all`, and then `smartinstall sync`",
    "pdm": "`pdm sync --reinstall`",
    "pixi": "`pixi reinstall`",
}


def manager_of(job: Job) -> Manager | None:
    return None if job.options.install_folder else find_manager(job.environment.prefix)


def undoing_warning(manager: Manager) -> str:
    return f"{manager} manages this environment, so the next {manager.undoing_commands} undoes this. {_cure(manager)}"


def _project_of(manager: Manager) -> Project | None:
    """A project that cannot be read counts as none, as its own tool will report that."""
    with suppress(UsageError):
        if manager.project and manager.tool in ("uv", "poetry"):
            project = Project.read(manager.project / FILE_NAME)
            return project if project.record or project.document else None
    return None


def _cure(manager: Manager) -> str:
    place = f" in {shown_folder(manager.project)}" if manager.project and manager.project != Path.cwd() else ""
    if manager.tool == "pdm":
        return (
            "To make it last, give the build's index to its packages with `include_packages` in a [[tool.pdm.source]],"
            f" and run `pdm update`{place}. `smartinstall --dry-run PACKAGE` shows the build and its address."
        )
    if manager.tool == "pixi":
        return (
            f"To make it last, declare the machine's CUDA in the manifest{place} and add the build there with"
            " `pixi add`. `smartinstall --dry-run --installer conda PACKAGE` shows the specs."
        )
    project = _project_of(manager)
    has_own_choice = project and project.has_own_sources and not project.record
    if manager.tool == "poetry" and not has_own_choice:
        return (
            "Poetry cannot hold a build for each machine, so change the project with `poetry add --lock`, and install"
            f" it with `smartinstall lock` and `smartinstall sync`{place}."
        )
    rewriting = "" if has_own_choice else "`smartinstall rewrite pyproject.toml --in-place` and then "
    return (
        f"To make it last, add packages with `{manager.tool} add`, and run {rewriting}`smartinstall sync`{place}."
        f" Give later {manager} commands the option that it prints."
    )


def with_managers_cure(findings: Sequence[Finding], doctor: DoctorContext) -> tuple[Finding, ...]:
    """Advise the managing tool's own cure, as a repair by pip would last only until that tool's next run."""
    manager = None if doctor.is_someone_elses else manager_of(doctor.job)
    if manager is None:
        return tuple(findings)

    def cured(finding: Finding) -> Finding:
        if finding.damaged:
            return replace(finding, fix=f"{manager} manages this environment: run {_REINSTALLING[manager.tool]}.")
        if finding.reinstall_helps and not finding.harmless:
            now = "" if finding.repairable and not finding.requires else f"{finding.fix} "
            return replace(
                finding, fix=f"{now}{manager} manages this environment, and undoes repairs. {_cure(manager)}"
            )
        return finding

    return tuple(map(cured, findings))


def check_label(doctor: DoctorContext) -> Iterator[Finding]:
    """Report the label that an earlier release left in a project's environment."""
    if doctor.job.environment_suits_target and label_file(doctor.job.environment).is_file():
        yield Finding(
            cause=Cause.ENVIRONMENT_LABEL,
            message="An earlier smartinstall labelled this environment, and projects no longer choose builds by label.",
            reinstall_helps=False,
            harmless=True,
            fix="Rewrite the project again, and run `smartinstall sync`, which removes the label.",
        )
