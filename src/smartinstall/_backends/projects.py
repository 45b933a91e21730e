"""Learn the requirements of a project that is given by path or URL."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from packaging.utils import canonicalize_name

from .._formats.options import Option
from .._formats.requirement import InstallRequirement
from .._index.client import Client, local_path
from .._index.errors import IndexFailure
from .._index.pages import is_distribution
from .._index.settings import as_url
from .._model.errors import UsageError
from .._model.metadata import Metadata
from .._model.releases import Link
from .._system.files import read_toml
from .._system.process import capture
from .pip import Pip

_VCS = re.compile(r"(git|hg|svn|bzr)\+")
_BUILD_SECONDS = 300
_FOR_BUILDS = (
    "--index-url", "--extra-index-url", "--find-links", "--no-index", "--trusted-host", "--cert", "--client-cert",
    "--proxy", "--no-build-isolation", "--no-cache-dir", "--config-settings",
)  # fmt: skip


def read_project(entry: InstallRequirement, client: Client, pip: Pip, options: Sequence[Option]) -> Metadata | None:
    """From a wheel or a static pyproject.toml; else pip runs the project's build back end. None if that fails."""
    location = entry.location or ""
    url, _, fragment = (location, "", "") if _VCS.match(location) else as_url(location).partition("#")
    path, filename = local_path(url), unquote(url.partition("?")[0].rpartition("/")[2])
    if path and not path.exists():
        raise UsageError(f"{entry}: no such file or folder")
    if path and path.is_dir():
        if metadata := _static(path / "pyproject.toml"):
            return metadata
    elif is_distribution(filename):
        try:
            if contents := client.contents(Link(url, filename, fragment.partition("sha256=")[2][:64])):
                return contents.metadata
        except IndexFailure:
            return None  # the installer will say what is wrong with it
    if (client.offline and not path) or filename.endswith(".whl"):
        return None
    passed = [option.argument for option in options if option.name in _FOR_BUILDS]
    command = [
        *pip.command("install"),
        *passed,
        "--dry-run",
        "--no-deps",
        "--ignore-installed",
        "--quiet",
        "--report=-",
        "--",
        location,
    ]
    outcome = capture(
        command,
        timeout=_BUILD_SECONDS,
        env={"GIT_TERMINAL_PROMPT": "0", "PIP_NO_INPUT": "1", "PIP_BREAK_SYSTEM_PACKAGES": "1"},
    )
    try:
        found = json.loads(outcome.stdout)["install"][0]["metadata"]
        return Metadata(canonicalize_name(found["name"]), found["version"], tuple(found.get("requires_dist", ())))
    except (ValueError, LookupError):
        return None


def _static(file: Path) -> Metadata | None:
    project = read_toml(file).get("project") if file.is_file() else None
    try:
        if not project or {"dependencies", "optional-dependencies"} & set(project.get("dynamic", ())):
            return None
        requires = [str(line) for line in project.get("dependencies", ())]
        for extra, lines in project.get("optional-dependencies", {}).items():
            for requirement, _, marker in (line.partition(";") for line in lines):
                requires.append(f'{requirement} ; extra == "{extra}"' + (f" and ({marker})" if marker else ""))
        return Metadata(canonicalize_name(project["name"]), str(project.get("version", "")), tuple(requires))
    except (AttributeError, KeyError, TypeError):
        raise UsageError(f"{file}: its [project] table is not valid") from None
