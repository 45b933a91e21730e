"""smartinstall sync: bring a project's environment to this machine's branch or lock, and prove it."""

from collections.abc import Sequence
from pathlib import Path

from ..._formats.pyproject import FILE_NAME, POETRY, UV_PROJECT, Project
from ..._formats.written_locks import wheelhouses_in, written_locks_in
from ..._installers.project_tools import open_project_tool
from ..._jobs.context import Context
from ..._jobs.events import Info
from ..._model.errors import UsageError
from .branch_choice import recall_machine
from .sync_lock import sync_lock
from .sync_project import ProjectSync


def sync(context: Context, arguments: Sequence[str], folder: Path) -> None:
    """`arguments` go to the project's tool, or with a lock to the installer."""
    for place in (folder.absolute(), *folder.absolute().parents):
        project = Project.read(place / FILE_NAME) if (place / FILE_NAME).is_file() else None
        locks = [] if project and project.record else written_locks_in(place)
        if not project and not locks and place == folder.absolute():
            locks = wheelhouses_in(place)
        if locks:
            return sync_lock(context, arguments, locks, place)
        if project:
            return _sync_project(context, arguments, project)
    raise UsageError(
        "there is no pyproject.toml here or above, and no lock of smartinstall's",
        ["To install a requirements file: smartinstall -r FILE"],
    )


def _sync_project(context: Context, arguments: Sequence[str], project: Project) -> None:
    if project.root is not project and project.root.record:
        # The branches are dependency groups of the workspace's root, so the root is what has to be synced.
        project = project.root
        context.on_event(Info(f"Project  the workspace at {project.folder}"))
        if not any(word.partition("=")[0] in ("--package", "--all-packages") for word in arguments):
            arguments = ["--all-packages", *arguments]
    if project.tool not in (UV_PROJECT, POETRY):
        raise UsageError(f"sync is for uv and Poetry, and {project.tool} manages {project.folder}")
    tool = open_project_tool(project, arguments, context.settings.python, offline=context.settings.offline)
    tool.refuse_unknown_options()
    ProjectSync(recall_machine(context, tool.find_environment()), tool).run()
