"""uv and Poetry as the managers of a project, through their command lines."""

import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from .._formats.pyproject import POETRY, UV_PROJECT, Project
from .._model.errors import SmartinstallError, UsageError
from .._model.releases import parse_version
from .._model.text import numbers
from .._model.urls import link_to
from .._system.files import read_toml
from .._system.process import capture, run
from .installer import InstallerFailed
from .uv import find_uv

# uv 0.6 loses packages from a lock with conflicting groups, and Poetry 1 has no `sync`.
_OLDEST = {UV_PROJECT: "0.7", POETRY: "2"}
_SECONDS = 1800  # it may have to download a Python, or to lock
_PRINT_EXECUTABLE = "import sys; print(ascii(sys.executable))"


class Selection(NamedTuple):
    """One extra or dependency group."""

    kind: str
    name: str

    def __str__(self) -> str:
        return f"the {self.kind} {self.name}"


@dataclass(frozen=True)
class ProjectTool(ABC):
    project: Project
    python: str  # as --python gave it
    offline: bool

    @abstractmethod
    def find_environment(self) -> Path | None:
        """The project's, if it exists."""

    @abstractmethod
    def create_environment(self, pythons: Sequence[str]) -> str:
        """If need be, and then with one of these minors if any are given. Returns its interpreter."""

    @abstractmethod
    def selecting(self, chosen: Selection, rivals: Sequence[Selection] = ()) -> list[str]:
        """The options for `sync`."""

    @abstractmethod
    def locked_versions(self, options: Sequence[str], markers: Mapping[str, str]) -> dict[str, Version]:
        """What `sync` would install with the options from `selecting`. It locks the project if need be."""

    @abstractmethod
    def sync(self, arguments: Sequence[str]) -> None: ...

    @abstractmethod
    def notice_label(self) -> None:
        """After the label has changed."""

    @abstractmethod
    def _command(self, *words: str) -> list[str]: ...

    def version(self) -> tuple[int, ...]:
        return numbers(capture([self._command()[0], "--version"], timeout=60).stdout)

    @property
    def _variables(self) -> Mapping[str, str | None]:
        return {}

    def _run(self, *words: str) -> None:
        if code := run(self._command(*words), env=self._variables):
            raise InstallerFailed(f"{self.project.tool} {words[0]}", code)

    def _ask(self, *words: str) -> str:
        done = capture(self._command(*words), timeout=_SECONDS, env=self._variables)
        if done.code != 0:
            raise SmartinstallError(f"{self.project.tool} {words[0]} failed", done.stderr.strip().splitlines())
        return done.stdout

    def _ask_for_interpreter(self, *words: str) -> str:
        from ast import literal_eval

        return str(literal_eval(self._ask(*words, "python", "-c", _PRINT_EXECUTABLE).splitlines()[-1]))


class UvProject(ProjectTool):
    def find_environment(self) -> Path | None:
        folder = self.project.folder / (os.environ.get("UV_PROJECT_ENVIRONMENT") or ".venv")
        return folder if (folder / "pyvenv.cfg").is_file() or (folder / "conda-meta").is_dir() else None

    def create_environment(self, pythons: Sequence[str]) -> str:
        wanted = self.python
        if pythons and not wanted and not self.find_environment():
            wanted = f">={pythons[0]},<3.{numbers(pythons[-1])[1] + 1}"
        return self._ask_for_interpreter("run", "--no-sync", *([f"--python={wanted}"] if wanted else []))

    def selecting(self, chosen: Selection, rivals: Sequence[Selection] = ()) -> list[str]:
        in_the_way = (each.name for each in rivals if each.kind == "group" and each.name in self.project.default_groups)
        return [f"--{chosen.kind}={chosen.name}", *(f"--no-group={name}" for name in in_the_way if name != chosen.name)]

    def locked_versions(self, options: Sequence[str], markers: Mapping[str, str]) -> dict[str, Version]:
        lines = self._ask("export", "--format=requirements-txt", "--no-hashes", "--no-header", *options).splitlines()
        return {canonicalize_name(name): version for name, version in _pins_among(lines, markers)}

    def sync(self, arguments: Sequence[str]) -> None:
        self._run("sync", *([f"--python={self.python}"] if self.python else []), *arguments)

    def notice_label(self) -> None:
        """uv remembers an interpreter's answers. This refreshes them alone; `sync --refresh` asks indexes too."""
        command = self._command("run", "--no-sync", "--refresh", "python", "-c", "")
        capture(command, timeout=_SECONDS, env={**self._variables, "UV_OFFLINE": None})

    def _command(self, *words: str) -> list[str]:
        # The user's own uv first, as that is the one which runs the bare commands afterwards.
        return [shutil.which("uv") or find_uv(), f"--project={self.project.folder}", "--color=never", *words]

    @property
    def _variables(self) -> Mapping[str, str | None]:
        return {"VIRTUAL_ENV": None, **({"UV_OFFLINE": "1"} if self.offline else {})}  # it only warns of the first


def _pins_among(lines: Sequence[str], markers: Mapping[str, str]) -> Iterator[tuple[str, Version]]:
    for line in lines:
        try:
            requirement = Requirement(line)
        except InvalidRequirement:  # a comment or a path
            continue
        in_url = link_to(url).filename.split("-")[1:2] if ".whl" in (url := requirement.url or "") else []
        text = next(iter([*in_url, *(each.version for each in requirement.specifier)]), "")
        if (not requirement.marker or requirement.marker.evaluate(dict(markers))) and (version := parse_version(text)):
            yield requirement.name, version


class PoetryProject(ProjectTool):
    def find_environment(self) -> Path | None:
        path = capture(self._command("env", "info", "--path"), timeout=_SECONDS).stdout.strip()
        return Path(path) if path and Path(path).is_dir() else None

    def create_environment(self, pythons: Sequence[str]) -> str:
        if self.python:
            self._ask("env", "use", self.python)
        return self._ask_for_interpreter("run")

    def selecting(self, chosen: Selection, rivals: Sequence[Selection] = ()) -> list[str]:
        if chosen.kind == "extra":
            return [f"--extras={chosen.name}"]
        in_the_way = (each.name for each in rivals if each.kind == "group" and each.name in self.project.default_groups)
        return [f"--with={chosen.name}", *(f"--without={name}" for name in in_the_way if name != chosen.name)]

    def locked_versions(self, options: Sequence[str], markers: Mapping[str, str]) -> dict[str, Version]:
        def named(option: str) -> set[str]:
            return {each.partition("=")[2] for each in options if each.startswith(f"{option}=")}

        self._lock_if_stale()
        groups = {"main", *self.project.default_groups, *named("--with")} - named("--without")
        values = {**markers, "extra": min(named("--extras"), default="")}
        versions = {}
        with self.project.reading("poetry.lock"):
            for package in read_toml(self.project.folder / "poetry.lock").get("package", []):
                for group in groups.intersection(package.get("groups", ["main"])):
                    marker = package.get("markers", {})
                    marker = marker.get(group) if isinstance(marker, dict) else marker
                    if not marker or Marker(marker).evaluate(values):
                        versions[str(canonicalize_name(package["name"]))] = Version(package["version"])
        return versions

    def sync(self, arguments: Sequence[str]) -> None:
        self._lock_if_stale()
        self._run("sync", *arguments)

    def _lock_if_stale(self) -> None:
        """As uv does by itself. Poetry keeps the versions that are locked."""
        if capture(self._command("check", "--lock"), timeout=_SECONDS).code != 0:
            self._run("lock")

    def notice_label(self) -> None:
        """Poetry asks the interpreter each time."""

    def _command(self, *words: str) -> list[str]:
        program = shutil.which("poetry")
        if program is None:
            raise UsageError(f"{self.project.path} is a Poetry project, and poetry is not on PATH")
        return [program, f"--project={self.project.folder}", "--no-interaction", *words]


def open_project_tool(project: Project, python: str, *, offline: bool) -> ProjectTool:
    tool = {UV_PROJECT: UvProject, POETRY: PoetryProject}[project.tool](project, python, offline)
    oldest = _OLDEST[project.tool]
    if tool.version() < numbers(oldest):
        raise UsageError(f"sync needs {project.tool} {oldest} or later; upgrade it")
    return tool
