"""uv as the manager of a project."""

import os
import shutil
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from .._formats.branches import GROUP, Selection
from .._formats.options import UV, InstallOptions, Option, Topic, parse_arguments
from .._formats.pyproject import pinned_python
from .._formats.tool_locks import LockedRelease
from .._model.text import has_secret
from .._system.process import capture
from .base import Installer
from .project_tools import SECONDS, ProjectTool
from .secret_arguments import secrets_hidden
from .uv import find_uv
from .uv_settings import configured_options, find_tables


class UvProject(ProjectTool):
    OLDEST = "0.12.1"  # a project is synced with the user's own uv, which may be older than ours
    RUN = "uv run --no-sync"
    WITHOUT_PROJECT = "--no-install-project"
    _SELECTING = tuple([f"--{name}"] for name in ("extra", "no-extra", "group", "no-group", "only-group", "package"))
    _SELECTING_FLAGS = (
        "--all-extras", "--all-groups", "--all-packages", "--no-default-groups", "--no-dev", "--only-dev",
        "--locked", "--frozen",
    )  # fmt: skip

    def find_environment(self) -> Path | None:
        folder = self.project.root.folder / (os.environ.get("UV_PROJECT_ENVIRONMENT") or ".venv")
        return folder if (folder / "pyvenv.cfg").is_file() or (folder / "conda-meta").is_dir() else None

    @property
    def python_request(self) -> str:
        pinned = (pinned_python(project.folder) for project in (self.project, self.project.root))
        return self.python or os.environ.get("UV_PYTHON") or next(filter(None, pinned), "")

    def default_python(self) -> str:
        return capture(self._command("python", "find", "--system"), timeout=60, env=self._variables).stdout.strip()

    def create_environment(self, python: str) -> str:
        return self._ask_for_interpreter("run", "--no-sync", *_python_option(self.python or python))

    def renew_environment(self) -> None:
        if (folder := self.find_environment()) and (folder / "pyvenv.cfg").is_file():
            self._run("venv", "--clear", *_python_option(self.python), str(folder))

    def selecting(self, chosen: Selection, rivals: Sequence[Selection] = ()) -> list[str]:
        left_out = self._default_rivals(chosen, rivals)
        # uv refuses --group beside --only-group and --only-dev.
        is_only = chosen.kind == GROUP and any(option.startswith("--only-") for option in self._selection)
        return [
            f"--{'only-group' if is_only else chosen.kind}={chosen.name}",
            *(f"--no-group={name}" for name in left_out),
        ]

    def locked(self, options: Sequence[str], markers: Mapping[str, str]) -> list[LockedRelease]:
        python = _python_option(self.python)
        words = ["--format=requirements-txt", "--no-hashes", "--no-header", *python, *options, *self._selection]
        locking = [word.argument for word in self._parsed if isinstance(word, Option) and _bears_on_lock(word)]
        with secrets_hidden(locking, UV, InstallOptions()) as (hidden, secrets):
            return self._exported([*words, *hidden], markers, **secrets)

    def sync(self, options: Sequence[str]) -> None:
        self._sync(options, self.python)

    def _sync(self, options: Sequence[str], python: str) -> None:
        arguments = self.arguments
        if any(map(has_secret, arguments)):
            # A secret can be hidden only if its option and the value are one word.
            arguments = [word if isinstance(word, str) else word.argument for word in self._parsed]
        with secrets_hidden(arguments, UV, InstallOptions()) as (hidden, secrets):
            self._run("sync", *_python_option(python), *options, *hidden, **secrets)

    def sync_part(
        self, options: Sequence[str], releases: Sequence[LockedRelease], left_out: Collection[str], uv: Installer
    ) -> None:
        inexact = [] if "--inexact" in self.arguments else ["--inexact"]  # or uv would remove what is left out
        skipping = [f"--no-install-package={name}" for name in sorted(left_out)]
        # For a Python that is named by a shim of pyenv's, uv would make the environment anew each time.
        self._sync([*options, *inexact, *skipping], uv.environment.executable)

    def setting_against_builds(self) -> str:
        given = (word for word in self._parsed if isinstance(word, Option))
        options = InstallOptions((Option("--project", str(self.project.root.folder)), *given))
        configured = configured_options(find_tables(options), options)
        return "--no-build" if Option("--no-build") in (*options, *configured) else ""

    def refresh_markers(self) -> None:
        """Refresh with an empty `uv run`, as `uv sync --refresh` would also ask every index again."""
        command = self._command("run", "--no-sync", "--refresh", "python", "-c", "")
        capture(command, timeout=SECONDS, env={**self._variables, "UV_OFFLINE": None})

    @cached_property
    def _parsed(self) -> list[Option | str]:
        flag = "--no-binary"  # takes a value in `uv pip`, and so in our table, but none in `uv sync`
        parsed = parse_arguments([word for word in self.arguments if word != flag], UV)
        return [*parsed, Option(flag)] if flag in self.arguments else parsed

    def _has_hidden_option(self, name: str) -> bool:
        """uv's help leaves out aliases and negations."""
        return "unexpected argument" not in capture(self._command("sync", name, "--help"), timeout=60).stderr

    def _command(self, *words: str) -> list[str]:
        # The user's own uv is preferred, as it has to read the lock afterwards.
        return [shutil.which("uv") or find_uv(), *self._global_options, *words]

    @property
    def _global_options(self) -> list[str]:
        return [f"--project={self.project.folder}", "--color=never"]

    @property
    def _variables(self) -> Mapping[str, str | None]:
        # uv ignores VIRTUAL_ENV in a project, and would only warn of it.
        return {"VIRTUAL_ENV": None, **({"UV_OFFLINE": "1"} if self.offline else {})}


def _bears_on_lock(option: Option) -> bool:
    """Whether `uv export` needs this option of `uv sync` to make the same lock."""
    is_strategy = option.name in ("--resolution", "--fork-strategy", "--upgrade-group")
    return is_strategy or option.spec.topic in (Topic.RESOLVING, Topic.INDEXES)


def _python_option(python: str) -> list[str]:
    return [f"--python={python}"] if python else []
