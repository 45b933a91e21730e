"""uv, through `uv pip`."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._formats.options import Option
from .._model.errors import UsageError
from .._system.files import read_toml
from .base import Installer

_VARIABLES = {
    "UV_INDEX_URL": "--index-url",
    "UV_DEFAULT_INDEX": "--index-url",
    "UV_INDEX": "--extra-index-url",
    "UV_EXTRA_INDEX_URL": "--extra-index-url",
    "UV_FIND_LINKS": "--find-links",
    "UV_CONSTRAINT": "--constraint",
    "UV_INDEX_STRATEGY": "--index-strategy",
    "UV_INSECURE_HOST": "--trusted-host",
    "SSL_CLIENT_CERT": "--client-cert",
}
_KEYS = ("index-url", "extra-index-url", "find-links", "index-strategy", "no-index", "no-cache")


class Uv(Installer):
    name = "uv"
    variables = {"UV_TORCH_BACKEND": None}  # noqa: RUF012 (it would send uv to another index for torch)

    def command(self, verb: str) -> list[str]:
        try:
            from uv import find_uv_bin

            program = find_uv_bin()
        except (ImportError, FileNotFoundError):
            program = shutil.which("uv") or ""
        if not program:
            raise UsageError("uv is not installed; add smartinstall's `uv` extra, or put uv on PATH")
        return [program, "pip", verb, "--python", self.environment.executable]

    def configuration(self) -> list[Option]:
        options = [Option("--index-strategy", "first-index")]
        for table in self._tables():
            for index in table.get("index", ()):
                if not index.get("explicit"):
                    options.append(
                        Option("--index-url" if index.get("default") else "--extra-index-url", index.get("url"))
                    )
            for key in _KEYS:
                value = table.get(key, [])
                name = "--no-cache-dir" if key == "no-cache" else f"--{key}"
                options += [
                    Option(name, None if word is True else str(word))
                    for word in (value if isinstance(value, list) else [value])
                    if word
                ]
        for variable, name in _VARIABLES.items():
            words = os.environ.get(variable, "").replace(",", " ").split()
            options += [Option(name, re.sub(r"^[\w.-]+=", "", word)) for word in words]
        return options + [Option("--no-cache-dir")] * (os.environ.get("UV_NO_CACHE", "").lower() in ("1", "true"))

    def _tables(self) -> Iterator[dict[str, Any]]:
        """The system's, the user's and the project's settings, least binding first."""
        if Option("--no-config") in self.options or os.environ.get("UV_NO_CONFIG"):
            return
        chosen = next((o.value for o in self.options if o.name == "--config-file"), os.environ.get("UV_CONFIG_FILE"))
        user = os.environ.get("XDG_CONFIG_HOME") or os.environ.get("APPDATA") or Path.home() / ".config"
        shared = [Path(os.environ.get("PROGRAMDATA", "/etc"), "uv", "uv.toml"), Path(user, "uv", "uv.toml")]
        nearby = (
            _table(folder / name)
            for folder in (Path.cwd(), *Path.cwd().parents)
            for name in ("uv.toml", "pyproject.toml")
        )
        for table in [_table(Path(chosen))] if chosen else [*map(_table, shared), next(filter(None, nearby), {})]:
            yield from (table, table.get("pip", {}))


def _table(file: Path) -> dict[str, Any]:
    table = read_toml(file) if file.is_file() else {}
    return table.get("tool", {}).get("uv", {}) if file.name == "pyproject.toml" else table
