"""Learn the requirements of a project that is given by path or URL."""

import json
import re
from urllib.parse import unquote

from packaging.utils import canonicalize_name

from .._formats.options import Command
from .._formats.project_files import read_static_metadata
from .._index.client import IndexClient
from .._index.pages import is_distribution
from .._model.errors import IndexFailure, UsageError
from .._model.metadata import Metadata
from .._model.releases import Link
from .._model.urls import link_to, local_path
from .._system.process import capture
from .pip import Pip

_VCS = re.compile(r"(git|hg|svn|bzr)\+")
_BUILD_SECONDS = 300
_ASK_NOTHING = {"GIT_TERMINAL_PROMPT": "0", "PIP_NO_INPUT": "1", "PIP_BREAK_SYSTEM_PACKAGES": "1"}


def read_project(location: str, description: str, client: IndexClient, pip: Pip) -> Metadata | None:
    """From an archive or a static pyproject.toml; else pip runs the project's build back end. None if that fails."""
    link = (
        Link(location, unquote(location.partition("?")[0].rpartition("/")[2]))
        if _VCS.match(location)
        else link_to(location)
    )
    path = local_path(link.url)
    if path and not path.exists():
        raise UsageError(f"{description}: no such file or folder")
    if path and path.is_dir():
        if metadata := read_static_metadata(path / "pyproject.toml"):
            return metadata
    elif is_distribution(link.filename):
        try:
            if info := client.inspect(link, ()):
                return info.metadata
        except IndexFailure:
            return None  # the installer will say what is wrong with it
    if link.filename.endswith(".whl") or (client.offline and not path):
        return None
    return _ask_pip(location, pip)


def _ask_pip(location: str, pip: Pip) -> Metadata | None:
    options = [option.argument for option in pip.options.passed_to(Command.READ_PROJECT)]
    options += ["--dry-run", "--no-deps", "--ignore-installed", "--quiet", "--report=-"]
    command = [*pip.command("install"), *options, "--", location]
    result = capture(command, timeout=_BUILD_SECONDS, env={**pip.environment.variables, **_ASK_NOTHING})
    try:
        found = json.loads(result.stdout)["install"][0]["metadata"]
        return Metadata(canonicalize_name(found["name"]), found["version"], tuple(found.get("requires_dist", ())))
    except (ValueError, LookupError):
        return None
