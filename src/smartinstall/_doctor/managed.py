"""Environments that uv, Poetry, PDM or pixi manages: what will undo an install there, and each tool's own cure."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from .._backends.choosing import choose_branch
from .._backends.wheels import WheelBackend
from .._environment.label import read_label
from .._environment.managers import Manager, find_manager
from .._formats.pyproject import FILE_NAME, Project
from .._model.causes import Cause
from .._model.errors import UsageError
from .._model.text import listed
from .advice import shown_folder
from .context import DoctorContext, Finding

_REINSTALLING = {
    "uv": "`uv sync --reinstall`",
    "poetry": "`poetry env remove --all`, and then `smartinstall sync`",
    "pdm": "`pdm sync --reinstall`",
    "pixi": "`pixi reinstall`",
}


def manager_of(backend: WheelBackend) -> Manager | None:
    return None if backend.options.install_folder else find_manager(backend.environment.prefix)


def undoing_warning(manager: Manager) -> str:
    return f"{manager} manages this environment, so the next {manager.undoing_commands} undoes this. {_cure(manager)}"


def _project_of(manager: Manager) -> Project | None:
    """None too if it cannot be read, which its own tool will say."""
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
    project, commands = _project_of(manager), "`smartinstall sync`"
    if not project or project.record or not project.has_own_sources:
        commands = f"`smartinstall rewrite pyproject.toml --in-place` and then {commands}"
    return f"To make it last, add packages with `{manager.tool} add`, and run {commands}{place}."


def with_managers_cure(findings: Sequence[Finding], doctor: DoctorContext) -> tuple[Finding, ...]:
    """A repair by pip would last only until the tool's next run."""
    manager = None if doctor.is_someone_elses else manager_of(doctor.backend)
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
    """Whether a project's environment has the label of the branch that suits the machine."""
    manager, environment = manager_of(doctor.backend), doctor.backend.environment
    project = _project_of(manager) if manager else None
    if manager is None or project is None or not doctor.backend.environment_suits_target:
        return
    label, branches = read_label(environment), project.record.branches if project.record else ()
    if not branches or not project.uses_label:
        return
    python, tool = environment.interpreter.python, manager.undoing_commands
    own = [branch for branch in branches if branch.name == label]
    if choose_branch(own, doctor.target, doctor.catalog, python)[0]:
        return
    if not label:
        message = (
            f"This environment has no label, so {tool} installs the project's builds for no machine in particular."
        )
    elif not own:
        message = (
            f"This environment's label is {label}, and the project has only {listed(each.name for each in branches)}."
        )
    else:
        message = (
            f"This environment's label is stale: {choose_branch(own, doctor.target, doctor.catalog, python)[1][0]}"
        )
    yield Finding(cause=Cause.ENVIRONMENT_LABEL, message=message, reinstall_helps=True, fix="Run `smartinstall sync`.")
