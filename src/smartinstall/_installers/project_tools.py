"""uv and Poetry as the managers of a project, through their command lines."""

import argparse
import os
import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar, NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from .._formats.options import UV, InstallOptions, Option, no_such_option, parse_arguments
from .._formats.pyproject import POETRY, UV_PROJECT, Project
from .._formats.tool_locks import versions_in_poetry_lock
from .._model.errors import SmartinstallError, UsageError
from .._model.releases import parse_version
from .._model.text import numbers, without_credentials
from .._model.urls import link_to
from .._system.files import write_all
from .._system.process import capture, run
from .base import InstallerFailed
from .secret_arguments import secrets_hidden
from .uv import find_uv
from .uv_settings import configured_options, find_tables

# A project is synced with the user's own uv, which may be older than the one that smartinstall depends on.
_OLDEST = {UV_PROJECT: "0.12.1", POETRY: "2"}  # Poetry 1 has no `sync`
_SECONDS = 1800  # the tool may have to download a Python, or to lock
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
    arguments: Sequence[str]  # the user's options for the tool's `sync`
    python: str  # as --python gave it
    offline: bool

    # The options of the tool's `sync` that say what to install.
    _SELECTING: ClassVar[Sequence[Sequence[str]]]  # the spellings of each option that takes a name
    _SELECTING_FLAGS: ClassVar[Sequence[str]]

    @cached_property
    def _selection(self) -> list[str]:
        """The user's options that say what to install, each as `--option` or `--option=name`."""
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        for spellings in self._SELECTING:
            parser.add_argument(*spellings, dest=spellings[0], action="append", nargs="?", const="", default=[])
        given, rest = parser.parse_known_args(self.arguments)
        named = [
            f"{option}={canonicalize_name(name)}"
            for option, values in vars(given).items()
            for name in re.findall(r"[^\s,]+", " ".join(values))
        ]
        return [*named, *(word for word in rest if word in self._SELECTING_FLAGS)]

    def is_selected(self, part: Selection) -> bool:
        """Whether the user's own options name this extra or group."""
        return self.selecting(part)[0] in self._selection

    @contextmanager
    def restoring_lock(self) -> Iterator[None]:
        """Put the lock back after the block. Neither tool can tell what it would install without writing its lock."""
        path = self.project.lock_file
        before = path.read_bytes() if path.is_file() else None
        try:
            yield
        finally:
            if path.is_file() and path.read_bytes() != before:
                write_all({path: before})

    @abstractmethod
    def find_environment(self) -> Path | None:
        """The folder of the project's environment, if that exists."""

    @abstractmethod
    def create_environment(self, pythons: Sequence[str]) -> str:
        """Return the environment's interpreter. A new environment gets one of `pythons`, if any are given."""

    @abstractmethod
    def selecting(self, chosen: Selection, rivals: Sequence[Selection] = ()) -> list[str]:
        """The options by which `sync` installs `chosen`, and none of its `rivals`."""

    @abstractmethod
    def locked_versions(self, options: Sequence[str], markers: Mapping[str, str]) -> dict[str, Version]:
        """What `sync` would install with these options and the user's. The project is locked if need be."""

    @abstractmethod
    def sync(self, options: Sequence[str]) -> None:
        """Run the tool's `sync` with these options and the user's."""

    @abstractmethod
    def setting_against_builds(self) -> str:
        """The option or setting that forbids `sync` to build from source, or an empty string if there is none."""

    @abstractmethod
    def refresh_markers(self) -> None:
        """Make the tool forget the values of markers that it has cached for the environment."""

    @abstractmethod
    def _command(self, *words: str) -> list[str]: ...

    def refuse_unknown_options(self) -> None:
        """Catch a mistyped option before anything is created, and in a dry run, which never runs the tool's `sync`."""
        names = [word.partition("=")[0] for word in self.arguments if word.startswith("--")]
        usage = capture(self._command("sync", "--help"), timeout=60).stdout if names else ""
        for name in names:
            if name not in re.findall(r"--[\w-]+", usage) and not self._has_hidden_option(name):
                raise no_such_option(name)

    def _has_hidden_option(self, name: str) -> bool:
        return False

    def version(self) -> tuple[int, ...]:
        return numbers(capture([self._command()[0], "--version"], timeout=60).stdout)

    def _default_rivals(self, chosen: Selection, rivals: Sequence[Selection]) -> list[str]:
        """The groups among `rivals` that the tool would install unasked."""
        groups = (rival.name for rival in rivals if rival.kind == "group" and rival != chosen)
        return [name for name in groups if name in self.project.default_groups]

    @property
    def _variables(self) -> Mapping[str, str | None]:
        return {}

    def _run(self, *words: str, **variables: str) -> None:
        if code := run(self._command(*words), env={**self._variables, **variables}):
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
    _SELECTING = tuple([f"--{name}"] for name in ("extra", "no-extra", "group", "no-group", "only-group", "package"))
    _SELECTING_FLAGS = (
        "--all-extras", "--all-groups", "--all-packages", "--no-default-groups", "--no-dev", "--only-dev",
        "--locked", "--frozen",
    )  # fmt: skip

    def find_environment(self) -> Path | None:
        folder = self.project.root.folder / (os.environ.get("UV_PROJECT_ENVIRONMENT") or ".venv")
        return folder if (folder / "pyvenv.cfg").is_file() or (folder / "conda-meta").is_dir() else None

    def create_environment(self, pythons: Sequence[str]) -> str:
        wanted = self.python
        if pythons and not wanted and not self.find_environment():
            wanted = f">={pythons[0]},<3.{numbers(pythons[-1])[1] + 1}"
        python_option = [f"--python={wanted}"] if wanted else []
        return self._ask_for_interpreter("run", "--no-sync", *python_option)

    def selecting(self, chosen: Selection, rivals: Sequence[Selection] = ()) -> list[str]:
        left_out = self._default_rivals(chosen, rivals)
        # uv refuses --group beside --only-group and --only-dev.
        is_only = chosen.kind == "group" and any(option.startswith("--only-") for option in self._selection)
        return [
            f"--{'only-group' if is_only else chosen.kind}={chosen.name}",
            *(f"--no-group={name}" for name in left_out),
        ]

    def locked_versions(self, options: Sequence[str], markers: Mapping[str, str]) -> dict[str, Version]:
        selection = dict.fromkeys([*options, *self._selection])
        lines = self._ask("export", "--format=requirements-txt", "--no-hashes", "--no-header", *selection).splitlines()
        return {canonicalize_name(name): version for name, version in _pins_among(lines, markers)}

    @cached_property
    def _parsed(self) -> list[Option | str]:
        return parse_arguments(self.arguments, UV)

    def sync(self, options: Sequence[str]) -> None:
        arguments = self.arguments
        if any(word != without_credentials(word) for word in arguments):
            # A secret can be hidden only if its option and the value are one word.
            arguments = [word if isinstance(word, str) else word.argument for word in self._parsed]
        python_option = [f"--python={self.python}"] if self.python else []
        with secrets_hidden(arguments, UV, InstallOptions()) as (hidden, secrets):
            self._run("sync", *python_option, *options, *hidden, **secrets)

    def setting_against_builds(self) -> str:
        given = (word for word in self._parsed if isinstance(word, Option))
        options = InstallOptions((Option("--project", str(self.project.root.folder)), *given))
        configured = configured_options(find_tables(options), options)
        return "--no-build" if Option("--no-build") in (*options, *configured) else ""

    def _has_hidden_option(self, name: str) -> bool:
        """uv's help leaves out aliases and negations."""
        return "unexpected argument" not in capture(self._command("sync", name, "--help"), timeout=60).stderr

    def refresh_markers(self) -> None:
        """Refresh with an empty `uv run`, as `uv sync --refresh` would also ask every index again."""
        command = self._command("run", "--no-sync", "--refresh", "python", "-c", "")
        capture(command, timeout=_SECONDS, env={**self._variables, "UV_OFFLINE": None})

    def _command(self, *words: str) -> list[str]:
        # The user's own uv is preferred, as it has to read the lock afterwards.
        return [shutil.which("uv") or find_uv(), f"--project={self.project.folder}", "--color=never", *words]

    @property
    def _variables(self) -> Mapping[str, str | None]:
        # uv ignores VIRTUAL_ENV in a project, and would only warn of it.
        return {"VIRTUAL_ENV": None, **({"UV_OFFLINE": "1"} if self.offline else {})}


def _pins_among(lines: Sequence[str], markers: Mapping[str, str]) -> Iterator[tuple[str, Version]]:
    for line in lines:
        try:
            requirement = Requirement(line)
        except InvalidRequirement:  # a comment or a path
            continue
        version = _pinned_version(requirement)
        if version and (not requirement.marker or requirement.marker.evaluate(dict(markers))):
            yield requirement.name, version


def _pinned_version(requirement: Requirement) -> Version | None:
    """The version in the name of the requirement's wheel, or else the one in its specifier."""
    if requirement.url and ".whl" in requirement.url:
        parts = link_to(requirement.url).filename.split("-")
        if len(parts) > 1:
            return parse_version(parts[1])
    return parse_version(next((clause.version for clause in requirement.specifier), ""))


class PoetryProject(ProjectTool):
    _SELECTING = (["--extras", "-E"], ["--with"], ["--without"], ["--only"])
    _SELECTING_FLAGS = ("--all-extras", "--all-groups")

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
        return [f"--with={chosen.name}", *(f"--without={name}" for name in self._default_rivals(chosen, rivals))]

    def locked_versions(self, options: Sequence[str], markers: Mapping[str, str]) -> dict[str, Version]:
        options = [*options, *self._selection]

        def named(option: str) -> set[str]:
            return {word.partition("=")[2] for word in options if word.startswith(f"{option}=")}

        self._lock_if_stale()
        project = self.project
        unasked = project.groups if "--all-groups" in options else project.default_groups
        groups = named("--only") or {"main", *unasked, *named("--with")} - named("--without")
        extras = project.extras if "--all-extras" in options else named("--extras")
        return versions_in_poetry_lock(project, markers, groups, extras)

    def sync(self, options: Sequence[str]) -> None:
        self._lock_if_stale()
        self._run("sync", *options, *self.arguments)

    def setting_against_builds(self) -> str:
        return "installer.only-binary" if ":all:" in self._ask("config", "installer.only-binary") else ""

    def _lock_if_stale(self) -> None:
        """Unlike uv, Poetry does not update a stale lock when it syncs. Its `lock` keeps the locked versions."""
        if capture(self._command("check", "--lock"), timeout=_SECONDS).code != 0:
            self._run("lock")

    def refresh_markers(self) -> None:
        """Poetry caches no markers: it asks the interpreter each time."""

    def _command(self, *words: str) -> list[str]:
        program = shutil.which("poetry")
        if program is None:
            raise UsageError(f"{self.project.path} is a Poetry project, and poetry is not on PATH")
        return [program, f"--project={self.project.folder}", "--no-interaction", *words]


def open_project_tool(project: Project, arguments: Sequence[str], python: str, *, offline: bool) -> ProjectTool:
    tool = {UV_PROJECT: UvProject, POETRY: PoetryProject}[project.tool](project, arguments, python, offline)
    oldest = _OLDEST[project.tool]
    if tool.version() < numbers(oldest):
        raise UsageError(f"sync needs {project.tool} {oldest} or later; upgrade it")
    return tool
