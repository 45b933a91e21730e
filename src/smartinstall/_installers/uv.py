"""uv, through `uv pip`, and the Python that uv's options, variables and configuration name."""

import json
import os
import tempfile
import threading
from base64 import b64decode
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

from .._builds.inputs import PackageRules
from .._builds.resolution import Pin
from .._formats.options import UV, Command, InstallOptions, Option, is_true
from .._formats.request import Request
from .._formats.requirements_file import Fetch
from .._index.credentials import Login
from .._index.settings import FIRST_INDEX, IndexSettings
from .._model.errors import UsageError
from .._model.releases import Link
from .._model.text import numbers
from .._system.process import capture
from .base import Installer
from .secret_arguments import secrets_hidden
from .uv_rules import with_uv_rules
from .uv_settings import (
    Table,
    configured_options,
    find_index,
    find_tables,
    index_rules,
    options_in_variables,
    with_login,
)

_PLACING_OPTIONS = (
    "--target", "--prefix", "--link-mode", "--compile", "--compile-bytecode", "--no-compile", "--offline", "--no-deps",
)  # fmt: skip
_BUILD_SETTINGS = ("config-settings", "config-settings-package", "extra-build-variables", "extra-build-dependencies")
_SYSTEM_VARIABLES = ("UV_PIP_SYSTEM_PYTHON", "UV_SYSTEM_PYTHON")  # the first is the newer name, and wins
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_FINDING = threading.Lock()  # find_uv_bin asks sysconfig, which before Python 3.12 gives a second thread None


def find_uv() -> str:
    try:
        from uv import find_uv_bin

        with _FINDING:
            return str(find_uv_bin())
    except (ImportError, FileNotFoundError):
        raise UsageError("uv is missing beside smartinstall; install smartinstall again") from None


@cache
def uv_version() -> tuple[int, ...]:
    return numbers(capture([find_uv(), "--version"], timeout=30).stdout)[:3]


class Uv(Installer):
    name = "uv"
    tool = UV
    uninstall_command = Command.UV_UNINSTALL
    standalone_options = ("--link-mode=copy",)

    def command(self, verb: str) -> list[str]:
        return [find_uv(), "pip", verb, "--python", self.environment.executable]

    @property
    def variables(self) -> Mapping[str, str | None]:
        # UV_TORCH_BACKEND would send uv to another index than the chosen one. UV_WORKING_DIR is unset because this
        # process has moved to that folder already.
        variables = {**self.environment.variables, "UV_TORCH_BACKEND": None, "UV_WORKING_DIR": None}
        return variables | {"UV_OFFLINE": "1"} if self.options.has("--offline") else variables

    @cached_property
    def _tables(self) -> list[Table]:
        return find_tables(self.options)

    def read_configuration(self) -> list[Option]:
        return [Option("--index-strategy", FIRST_INDEX), *configured_options(self._tables, self.options)]

    def index_options(self, without: Collection[Option]) -> list[Option]:
        """The command line and the variables outrank the configuration, which outranks requirements files."""
        given = [option for option in self.options.on_command_line if option not in without]
        in_variables = options_in_variables(InstallOptions(self.options.on_command_line))
        strongest_first = (
            # Either way of giving --default-index wins against either way of giving --index-url.
            sorted([*in_variables, *given], key=lambda option: option.name == "--default-index"),
            list(self.options.configured),
            [option for option in self.options.in_files if option not in without],
        )
        in_search_order = [
            Option("--extra-index-url", self._address(option))
            for layer in strongest_first
            for name in ("--index", "--extra-index-url")
            for option in layer
            if option.name == name
        ]
        others = [
            Option("--index-url", self._address(option)) if option.name == "--default-index" else option
            for layer in reversed(strongest_first)
            for option in layer
            if option.name not in ("--index", "--extra-index-url")
        ]
        return [*in_search_order, *others]

    def index_settings(self, without: Collection[Option]) -> IndexSettings:
        return replace(super().index_settings(without), by_index=index_rules(self._tables))

    def _address(self, option: Option) -> str:
        name, address = option.named_index
        return find_index(address, self._tables) or with_login(name, address)

    def read_rules(self, request: Request, markers: Mapping[str, str], fetch: Fetch) -> PackageRules:
        rules = super().read_rules(request, markers, fetch)
        return with_uv_rules(rules, request, self.options, self._tables, markers, fetch)

    def needs_url(self, pin: Pin) -> bool:
        if any("torch-backend" in {**table.settings, **table.part("pip").settings} for table in self._tables):
            return True  # that setting cannot be turned off, and only a URL gets past it
        return super().needs_url(pin)

    def stored_login(self, index: str) -> Login | None:
        """The login that `uv auth login` has stored for an index."""
        with tempfile.TemporaryFile() as question, suppress(ValueError, LookupError, TypeError):
            question.write(json.dumps({"uri": index}).encode())
            question.seek(0)
            command = [find_uv(), "auth", "helper", "--protocol=bazel", "get"]
            answer = capture(command, timeout=60, env=self.variables, stdin=question.fileno()).stdout
            scheme, token = json.loads(answer)["headers"]["Authorization"][0].split()
            if scheme == "Basic":
                user, _, password = b64decode(token).decode().partition(":")
                return user, password
        return None

    def has_in_cache(self, name: str, wheel: Link, options: Sequence[str]) -> bool:
        """Ask uv to link the wheel into a scratch folder, offline. Its dry run overlooks what came by --find-links."""
        if self.options.no_cache or self.options.has("--refresh"):
            return False
        kept = [option for option in options if option.partition("=")[0] not in _PLACING_OPTIONS]
        with (
            secrets_hidden(kept, UV, self.options) as (hidden, secrets),
            tempfile.TemporaryDirectory(prefix="smartinstall-", ignore_cleanup_errors=True) as folder,
        ):
            trial = [*self.command("install"), *hidden, "--offline", "--no-deps", "--no-compile", "--link-mode=symlink"]
            pin = f"{name}=={wheel.filename.split('-')[1]}"
            return capture([*trial, f"--target={folder}", pin], timeout=60, env={**self.variables, **secrets}).code == 0

    @property
    def has_own_build_settings(self) -> bool:
        keys = {key for table in self._tables for key in (*table.settings, *table.part("pip").settings)}
        return self.options.has("--config-settings-package") or not keys.isdisjoint(_BUILD_SETTINGS)

    def hidden_by(self, name: str) -> list[str]:
        return [option.value or "" for option in self.options.configured if option.name == name]


# Which Python uv installs into


class PythonRequest(NamedTuple):
    python: str  # a path, a version or anything else that uv's -p takes; may be empty
    system: bool


def request_on_command_line(options: InstallOptions) -> PythonRequest:
    return PythonRequest(options.value("--python") or "", _system_flag(options) or False)


def request_with_settings(options: InstallOptions) -> PythonRequest:
    """Each part comes from the command line, else from a variable, else from the [pip] table of uv's configuration."""
    tables = [table.part("pip").settings for table in find_tables(options)]
    python = _first(
        options.value("--python"), os.environ.get("UV_PYTHON") or None, *(table.get("python") for table in tables)
    )
    in_variables = (is_true(value) for value in map(os.environ.get, _SYSTEM_VARIABLES) if value)
    system = _first(_system_flag(options), *in_variables, *(table.get("system") for table in tables))
    return PythonRequest(str(python or ""), system is True)


def _system_flag(options: InstallOptions) -> bool | None:
    flags = [option.name for option in options.on_command_line if option.name in ("--system", "--no-system")]
    return flags[-1] == "--system" if flags else None


def _first(*values: Any) -> Any:
    return next((value for value in values if value is not None), None)


def find_python(request: PythonRequest, options: InstallOptions) -> str | None:
    """The interpreter or environment that uv would install into. None if the request is empty."""
    wanted, system = request
    if not wanted and not system:
        return None
    if wanted and Path(wanted).exists():
        return wanted
    command = [find_uv(), "python", "find", "--no-project"]
    if system:
        command.append("--system")
    if wanted:
        command += ["--", wanted]
    found = capture(command, timeout=60, env=dict.fromkeys(_SYSTEM_VARIABLES)).stdout.strip()
    if not found:
        raise UsageError(f"uv finds no Python for {f'-p {wanted}' if wanted else '--system'}")
    # Given only a version, uv changes no Python but an environment's.
    is_environment = any((folder / name).exists() for folder in Path(found).parents[:2] for name in _ENVIRONMENT_MARKS)
    if not (is_environment or system or options.install_folder):
        raise UsageError(f"-p {wanted}: no virtual environment has that Python; create one, or add --system")
    return found
