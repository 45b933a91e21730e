"""What uv, Poetry and PDM have in common as the managers of a project, through their command lines."""

import argparse
import re
import shutil
import tempfile
from abc import ABC, abstractmethod
from ast import literal_eval
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from .._formats.branches import Selection
from .._formats.options import no_such_option
from .._formats.pyproject import Project
from .._formats.tool_locks import LockedRelease, read_lock
from .._model.errors import SmartinstallError, UsageError
from .._model.metadata import applies
from .._model.releases import parse_version
from .._model.text import numbers
from .._system.files import write_all
from .._system.process import capture, run
from .base import Installer, InstallerFailed

SECONDS = 1800  # the tool may have to download a Python, or to lock
_PRINT_EXECUTABLE = "import sys; print(ascii(sys.executable))"
_EGG = re.compile(r"#egg=([\w.-]+)")


@dataclass(frozen=True)
class ProjectTool(ABC):
    project: Project
    arguments: Sequence[str]  # the user's options for the tool's `sync`
    python: str  # as --python gave it
    offline: bool
    _exports: dict[tuple[str, ...], str] = field(default_factory=dict)  # a cache, by the command's words

    OLDEST: ClassVar[str]
    RUN: ClassVar[str]  # the command that runs a program in the environment, and changes nothing there
    # The options of the tool's `sync` that say what to install.
    _SELECTING: ClassVar[Sequence[Sequence[str]]]  # the spellings of each option that takes a name
    _SELECTING_FLAGS: ClassVar[Sequence[str]]
    WITHOUT_PROJECT: ClassVar[str]  # the option that leaves the project itself out

    @abstractmethod
    def find_environment(self) -> Path | None:
        """The folder of the project's environment, if that exists."""

    @abstractmethod
    def create_environment(self, python: str) -> str:
        """Return the environment's interpreter. `python` is a minor version for a new one, or empty for any."""

    @abstractmethod
    def selecting(self, chosen: Selection, rivals: Sequence[Selection] = ()) -> list[str]:
        """The options by which `sync` installs `chosen`, and none of its `rivals`."""

    @abstractmethod
    def locked(self, options: Sequence[str], markers: Mapping[str, str]) -> list[LockedRelease]:
        """What `sync` would install with these options and the user's. The project is locked if need be."""

    def sync(self, options: Sequence[str]) -> None:
        """Run the tool's `sync` with these options and the user's."""
        self._run("sync", *options, *self.arguments)

    def sync_part(
        self, options: Sequence[str], releases: Sequence[LockedRelease], left_out: Collection[str], uv: Installer
    ) -> None:
        """As `sync`, but without touching the packages in `left_out`. `releases` is what `locked` gave.

        Poetry and PDM have no option for that, so `uv` installs the other releases, which their hashes identify.
        """
        wanted = [release for release in releases if release.name not in left_out]
        indexes = dict.fromkeys(f"--index={release.index_url}" for release in wanted if release.index_url)
        sources = [*self.project.index_options, *indexes]
        searching = [option for option in sources if not option.startswith("--index-strategy")]
        with tempfile.TemporaryDirectory(prefix="smartinstall-") as folder:
            file = Path(folder, "locked.txt")
            file.write_text("".join(f"{_line_for(release)}\n" for release in wanted), "utf-8")
            if wanted:
                uv.install(*searching, "--index-strategy=unsafe-best-match", "--no-deps", f"--requirement={file}")
        if self.WITHOUT_PROJECT not in self.arguments:
            self.install_project(uv)

    def install_project(self, uv: Installer) -> None:
        """Install the project itself into the environment of `uv`, where its dependencies are there already."""
        for package in (member for member in (self.project, *self.project.members) if member.is_package):
            uv.install(*self.project.index_options, "--no-deps", f"--editable={package.folder}")

    @property
    def python_request(self) -> str:
        """What names the Python of the environment, as a version or a path. It is empty if nothing does."""
        return self.python

    def default_python(self) -> str:
        """The interpreter that a new environment gets if nothing names one. It is empty if that is not known."""
        return ""

    def setting_against_builds(self) -> str:
        """The option or setting that forbids `sync` to build from source, or an empty string if there is none."""
        return ""

    def renew_environment(self) -> None:  # noqa: B027 (Poetry and PDM do this in `create_environment`)
        """Make the environment anew for `python_request`, as `sync` would."""

    def refresh_markers(self) -> None:  # noqa: B027 (only uv caches them)
        """Make the tool forget the values of markers that it has cached for the environment."""

    @property
    def selects(self) -> bool:
        """Whether the user's own options say what to install from the tool's lock."""
        return bool(self._selection)

    @property
    def leaves_out_packages(self) -> bool:
        """Whether the user's own options name packages that are not to be installed."""
        return any(word.startswith(("--no-install-package", "--only-install")) for word in self.arguments)

    def is_selected(self, part: Selection) -> bool:
        """Whether the user's own options name this extra or group."""
        return self.selecting(part)[0] in self._selection

    def restoring_lock(self) -> ExitStack:
        """Put the lock back after the block, as no tool can tell what it would install without writing its lock."""
        return restoring(self.project.lock_file)

    def refuse_old_version(self) -> None:
        if numbers(capture([self._command()[0], "--version"], timeout=60).stdout) < numbers(self.OLDEST):
            raise UsageError(f"sync needs {self.project.tool} {self.OLDEST} or later; upgrade it")

    def refuse_unknown_options(self) -> None:
        """Catch a mistyped option before anything is created, and in a dry run, which never runs the tool's `sync`."""
        names = [word.partition("=")[0] for word in self.arguments if word.startswith("--")]
        usage = capture(self._command("sync", "--help"), timeout=60).stdout if names else ""
        for name in names:
            if name not in re.findall(r"--[\w-]+", usage) and not self._has_hidden_option(name):
                raise no_such_option(name)

    def _has_hidden_option(self, name: str) -> bool:
        """Whether the tool's `sync` takes an option that its help leaves out."""
        return False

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

    def _default_rivals(self, chosen: Selection, rivals: Sequence[Selection]) -> list[str]:
        """The groups that the tool would install unasked, and that are among `rivals` or include one."""
        unwanted = self.project.with_including(set(rivals) - {chosen}) - {chosen}
        return [part.name for part in self.project.default_parts if part in unwanted]

    @cached_property
    def _lock(self) -> list[LockedRelease]:
        """The locked releases. This is cached, so it must not be read before the tool has updated the lock."""
        return read_lock(self.project)

    def _exported(self, words: Sequence[str], markers: Mapping[str, str], **variables: str) -> list[LockedRelease]:
        """The releases that the tool's `export` names, in a requirements file without hashes."""
        if (key := tuple(dict.fromkeys(words))) not in self._exports:
            self._exports[key] = self._ask("export", *key, **variables)
        found = []
        for name, pin in dict(_pins_in(self._exports[key], markers)).items():
            named = [release for release in self._lock if release.name == name]
            exact = [release for release in named if pin in (release.version, release.location)]
            # A tool may spell the URL of a repository or a folder differently in its lock.
            found += exact or [release for release in named if release.location]
        return found

    def _command(self, *words: str) -> list[str]:
        program = shutil.which(self.project.tool)
        if program is None:
            raise UsageError(f"{self.project.tool} manages {self.project.path}, and is not on PATH")
        return [program, *self._global_options, *words]

    @property
    def _global_options(self) -> list[str]:
        """The options that go before every subcommand, such as the one that names the project."""
        return []

    @property
    def _variables(self) -> Mapping[str, str | None]:
        return {}

    def _run(self, *words: str, **variables: str) -> None:
        if code := run(self._command(*words), env={**self._variables, **variables}):
            raise InstallerFailed(f"{self.project.tool} {words[0]}", code)

    def _ask(self, *words: str, **variables: str) -> str:
        done = capture(self._command(*words), timeout=SECONDS, env={**self._variables, **variables})
        if done.code != 0:
            raise SmartinstallError(f"{self.project.tool} {words[0]} failed", done.stderr.strip().splitlines())
        return done.stdout

    def _succeeds(self, *words: str) -> bool:
        return capture(self._command(*words), timeout=SECONDS, env=self._variables).code == 0

    def _ask_for_interpreter(self, *words: str) -> str:
        return str(literal_eval(self._ask(*words, "python", "-c", _PRINT_EXECUTABLE).splitlines()[-1]))


def restoring(*paths: Path) -> ExitStack:
    """Put these files back after the block as they were, and remove any that did not exist. `pop_all` cancels that."""
    undo = ExitStack()
    undo.callback(write_all, {path: path.read_bytes() if path.is_file() else None for path in paths})
    return undo


def _line_for(release: LockedRelease) -> str:
    hashes = "".join(f" --hash={text}" for text in release.hashes)
    if release.editable and release.location.startswith("file:"):
        return f"--editable {release.location}"
    if release.location:
        return f"{release.name} @ {release.location}{hashes}"
    return f"{release.name}=={release.version}{hashes}"


def _pins_in(text: str, markers: Mapping[str, str]) -> Iterator[tuple[str, Version | str]]:
    """The packages of a requirements file that apply, each with its version or else its URL."""
    for line in text.splitlines():
        try:
            requirement = Requirement(line)
        except InvalidRequirement:  # a comment, an option or a path
            if found := _EGG.search(line):
                yield canonicalize_name(found[1]), line
            continue
        if applies(requirement, markers):
            versions = (parse_version(clause.version) for clause in requirement.specifier)
            yield canonicalize_name(requirement.name), next(filter(None, versions), requirement.url or "")
