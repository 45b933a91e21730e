"""uv, through `uv pip`."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import Any

from .._formats.options import OPTIONS, Command, Option
from .._model.errors import UsageError
from .._system.files import read_toml
from .installer import Installer


class Uv(Installer):
    name = "uv"
    uninstall_command = Command.UV_UNINSTALL
    unset_variables = ("UV_TORCH_BACKEND",)  # it would send uv to another index than the one that we chose

    def command(self, verb: str) -> list[str]:
        try:
            from uv import find_uv_bin

            program = find_uv_bin()
        except (ImportError, FileNotFoundError):
            program = shutil.which("uv", path=self.environment.variables.get("PATH")) or ""
        if not program:
            raise UsageError("uv is not installed; add smartinstall's `uv` extra, or put uv on PATH")
        return [program, "pip", verb, "--python", self.environment.executable]

    def read_configuration(self) -> list[Option]:
        options = [Option("--index-strategy", "first-index")]
        for table in self._settings_tables():
            options += _options_in(table)
            options += _options_in(table.get("pip", {}))
        return [*options, *_options_in_variables()]

    def _settings_tables(self) -> list[dict[str, Any]]:
        """The system's, the user's and the project's, the weakest first."""
        if self.options.has("--no-config") or os.environ.get("UV_NO_CONFIG"):
            return []
        if chosen := self.options.value("--config-file") or os.environ.get("UV_CONFIG_FILE"):
            return [_read_settings(Path(chosen))]
        system = os.environ.get("PROGRAMDATA", "/etc")
        user = os.environ.get("XDG_CONFIG_HOME") or os.environ.get("APPDATA") or Path.home() / ".config"
        tables = [_read_settings(Path(folder, "uv", "uv.toml")) for folder in (system, user)]
        for folder, name in product((Path.cwd(), *Path.cwd().parents), ("uv.toml", "pyproject.toml")):
            if project := _read_settings(folder / name):
                return [*tables, project]
        return tables


def _read_settings(file: Path) -> dict[str, Any]:
    table = read_toml(file) if file.is_file() else {}
    return table.get("tool", {}).get("uv", {}) if file.name == "pyproject.toml" else table


def _options_in(table: Mapping[str, Any]) -> Iterator[Option]:
    for index in table.get("index", ()):
        if not index.get("explicit"):
            yield Option("--index-url" if index.get("default") else "--extra-index-url", index.get("url"))
    for spec in OPTIONS:
        value = table.get(spec.uv_setting)
        if value is True:
            yield Option(spec.name)
        elif isinstance(value, list):
            yield from (Option(spec.name, str(item)) for item in value if item)
        elif value:
            yield Option(spec.name, str(value))


def _options_in_variables() -> Iterator[Option]:
    for spec in OPTIONS:
        for variable in spec.uv_variables.split():
            value = os.environ.get(variable, "")
            if spec.takes_value:
                for word in value.replace(",", " ").split():
                    yield Option(spec.name, re.sub(r"^[\w.-]+=", "", word))  # an index may be written NAME=URL
            elif value.lower() in ("1", "true"):
                yield Option(spec.name)
