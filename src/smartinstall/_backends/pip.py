"""pip, through its command line only."""

import configparser
import os
import re
import sys
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

import platformdirs

from .._environment.installed import find_distributions
from .._formats.options import Option, parse_arguments, takes_value
from .._model.errors import SmartinstallError, UsageError
from .._model.releases import python_allowed
from .._system.cache import Cache, stamp
from .._system.process import capture
from .base import Installer

_LISTS = ("--extra-index-url", "--find-links", "--trusted-host", "--constraint")
_CONFIG = "pip.ini" if sys.platform == "win32" else "pip.conf"


def _our_pip() -> Path:
    spec = find_spec("pip")
    if spec is None or spec.origin is None:
        raise SmartinstallError("pip is missing beside smartinstall; install smartinstall again")
    return Path(spec.origin).parent


def default_index(cache: Cache) -> str:
    """The index that pip uses when nothing names one."""
    key = stamp(_our_pip() / "__init__.py")
    if url := cache.get("default-index", key):
        return str(url)
    unconfigured = {"PIP_CONFIG_FILE": os.devnull, "COLUMNS": "500", "NO_COLOR": "1", "FORCE_COLOR": None}
    usage = capture([sys.executable, "-m", "pip", "--isolated", "install", "--help"], timeout=60, env=unconfigured)
    found = re.search(r"--index-url.*?\(default:?\s+(https?://[^\s)]+)", usage.stdout, re.S)
    if not found:
        raise SmartinstallError("pip did not say what its default index is; name one with --index-url")
    cache.put("default-index", key, found[1])
    return found[1]


class Pip(Installer):
    name = "pip"

    def configuration(self) -> list[Option]:
        # Read here, as pip documents it: `pip config list` takes longer than a warm plan.
        isolated = Option("--isolated") in self.options
        sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
        for file in self._config_files(isolated):
            parser = configparser.RawConfigParser()
            try:
                parser.read(file, "utf-8-sig")
            except (configparser.Error, UnicodeError) as error:
                raise UsageError(f"cannot read pip's configuration in {file}: {type(error).__name__}") from None
            for section in sections.keys() & parser.sections():
                sections[section] |= {_option_name(key): value for key, value in parser.items(section)}
        variables = {
            _option_name(key[4:]): value for key, value in os.environ.items() if key.startswith("PIP_") and not isolated
        }
        merged = {name: value for layer in (*sections.values(), variables) for name, value in layer.items() if value}
        options = []
        for name, value in merged.items():
            if takes_value(name):
                options += [Option(name, word) for word in (value.split() if name in _LISTS else [value])]
            elif name == "--no-cache-dir" or value.lower() in ("1", "true", "yes", "on", "y", "t"):
                options.append(Option(name))
        return options

    def _config_files(self, isolated: bool) -> list[Path]:
        chosen = os.environ.get("PIP_CONFIG_FILE")
        if chosen == os.devnull:
            return []
        folders = platformdirs.PlatformDirs("pip", appauthor=False, roaming=True, multipath=True)
        system = folders.site_config_dir.split(os.pathsep) + ["/etc"] * (sys.platform == "linux")
        user = [Path.home() / ("pip" if sys.platform == "win32" else ".pip"), folders.user_config_path]
        if sys.platform == "darwin" and not folders.user_config_path.is_dir():
            user.append(Path.home() / ".config" / "pip")
        if isolated or (chosen and Path(chosen).exists()):
            user = []
        places = [*map(Path, system), *user, self.environment.prefix]
        return [*(place / _CONFIG for place in places), *([Path(chosen)] if chosen else [])]

    def command(self, verb: str) -> list[str]:
        return [*self._program, verb, *["--yes"] * (verb == "uninstall")]

    @cached_property
    def _program(self) -> list[str]:
        """The environment's own pip, or ours, or for a Python too old for ours the one that it bundles."""
        python = self.environment.executable
        if "pip" in self.environment.distributions():
            return [python, "-m", "pip"]
        ours = find_distributions([_our_pip().parent]).get("pip")
        if not ours or python_allowed(ours.metadata.requires_python, self.environment.markers["python_full_version"]):
            return [sys.executable, "-m", "pip", "--python", python]
        bundled = [*self.environment.stdlib.glob("ensurepip/_bundled/pip-*.whl")]
        if not bundled:
            raise UsageError(
                f"{python} has no pip, and is too old for smartinstall's; add pip to it or use --installer uv"
            )
        return [python, str(max(bundled) / "pip")]


def _option_name(key: str) -> str:
    name = f"--{key.lower().replace('_', '-').removeprefix('--')}"
    option = parse_arguments([f"{name}="])[0]
    return option.name if isinstance(option, Option) and len(option.name) <= len(name) else name
