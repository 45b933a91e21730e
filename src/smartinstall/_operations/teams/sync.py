"""smartinstall sync: bring a project's environment to this machine's branch or lock, and prove it."""

from collections.abc import Sequence
from pathlib import Path

from ..._backends.base import Context
from ..._backends.project_tools import open_project_tool
from ..._formats.pyproject import POETRY, UV_PROJECT, Project
from ..._formats.written_locks import written_locks_in
from ..._model.errors import UsageError
from .sync_lock import sync_lock
from .sync_project import ProjectSync


def sync(context: Context, arguments: Sequence[str], folder: Path) -> None:
    """`arguments` go to the project's tool, or with a lock to the installer."""
    for place in (folder.absolute(), *folder.absolute().parents):
        project = Project.read(place / "pyproject.toml") if (place / "pyproject.toml").is_file() else None
        locks = [] if project and project.record else written_locks_in(place)
        if locks:
            return sync_lock(context, arguments, locks)
        if project:
            if project.tool not in (UV_PROJECT, POETRY):
                raise UsageError(f"sync is for uv and Poetry, and {project.tool} manages {place}")
            tool = open_project_tool(project, context.settings.python, offline=context.settings.offline)
            return ProjectSync(context, tool, arguments).run()
    raise UsageError(
        "there is no pyproject.toml here or above, and no lock of smartinstall's",
        ["To install a requirements file: smartinstall -r FILE"],
    )
