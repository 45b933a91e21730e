"""pip, through its command line only."""

import configparser
import importlib.util
import locale
import os
import re
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

import platformdirs
from packaging.version import Version

from .._environment import pin
from .._environment.distributions import find_distributions
from .._formats.options import PIP, Command, Effect, Option, find_spec, is_true
from .._model.errors import SmartinstallError, UsageError
from .._model.releases import python_allowed
from .._system.cache import Cache, stamp
from .._system.process import capture, run
from .base import Installer
from .secret_arguments import secrets_hidden

_FIRST_TO_READ_LOCKS = Version("26.1")


def _our_pip() -> Path:
    spec = importlib.util.find_spec("pip")
    if spec is None or spec.origin is None:
        raise SmartinstallError("pip is missing beside smartinstall; install smartinstall again")
    return Path(spec.origin).parent


def default_index(cache: Cache, meanwhile: Callable[[], object] = lambda: None) -> str:
    """The index that pip uses when nothing names one. `meanwhile` is called if pip must be asked, which is slow."""
    key = stamp(_our_pip() / "__init__.py")
    if url := cache.get("default-index", key):
        return str(url)
    meanwhile()
    unconfigured = {"PIP_CONFIG_FILE": os.devnull, "COLUMNS": "500", "NO_COLOR": "1", "FORCE_COLOR": None}
    # Of the commands that take an index, `list` is the quickest to start.
    usage = capture([sys.executable, "-m", "pip", "--isolated", "list", "--help"], timeout=60, env=unconfigured)
    found = re.search(r"--index-url.*?\(default:?\s+(https?://[^\s)]+)", usage.stdout, re.S)
    if not found:
        raise SmartinstallError("pip did not say what its default index is; name one with --index-url")
    cache.put("default-index", key, found[1])
    return found[1]


class Pip(Installer):
    name = "pip"
    tool = PIP
    uninstall_command = Command.PIP_UNINSTALL
    standalone_options = ("--no-user",)

    def read_configuration(self) -> list[Option]:
        """The configured options, less our own pin, which is there only to hold other commands to our choice."""
        return [option for name, value in self.settings().items() for option in _as_options(name, value)]

    def settings(self, *, with_pin: bool = False, with_variables: bool = True) -> dict[str, str]:
        """The configured value of each option."""
        # The files are read here, in the order that pip documents, as `pip config list` takes longer than a warm plan.
        isolated = self.options.has("--isolated")
        sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
        for file in self._config_files(isolated):
            parser = configparser.RawConfigParser()
            try:
                # In the system's own encoding, as pip reads it.
                text = file.read_text(locale.getpreferredencoding(False)).removeprefix("\ufeff")
                parser.read_string(text if with_pin else pin.without_pin(text))
            except OSError:
                continue  # as pip does
            except (configparser.Error, UnicodeError) as error:
                raise UsageError(f"cannot read pip's configuration in {file}: {type(error).__name__}") from None
            for section in sections.keys() & parser.sections():
                sections[section] |= {_option_name(key): value for key, value in parser.items(section)}
        layers = list(sections.values())
        if with_variables and not isolated:
            layers.append({_option_name(key[4:]): value for key, value in os.environ.items() if key.startswith("PIP_")})
        return {name: value for layer in layers for name, value in layer.items() if value}

    @property
    def variables(self) -> Mapping[str, str | None]:
        """In a pinned environment, the user's own constraints take the place of those in pip.conf."""
        if not pin.is_pinned(self.environment.prefix):
            return self.environment.variables
        own = self.settings()
        lifted = {f"PIP_{key.upper().replace('-', '_')}": own.get(f"--{key}", os.devnull) for key in pin.PIP_KEYS}
        return {**self.environment.variables, **lifted}

    @property
    def reads_locks(self) -> bool:
        program = self.environment.distributions().get("pip") or find_distributions([_our_pip().parent]).get("pip")
        return program is None or program.version >= _FIRST_TO_READ_LOCKS

    @property
    def upgrades_dependencies(self) -> bool:
        return self.options.value("--upgrade-strategy") == "eager" or bool(self.options.with_effect(Effect.OVERWRITES))

    @property
    def leaves_bytecode_to_us(self) -> bool:
        configured = self.settings()
        is_set = any(self.options.has(name) or name in configured for name in ("--compile", "--no-compile"))
        return not is_set and not any(map(os.environ.get, ("PYTHONOPTIMIZE", "PYTHONPYCACHEPREFIX")))

    def _config_files(self, isolated: bool) -> list[Path]:
        chosen = os.environ.get("PIP_CONFIG_FILE")
        if chosen == os.devnull:
            return []
        folders = platformdirs.PlatformDirs("pip", appauthor=False, roaming=True, multipath=True)
        system = [Path(folder) for folder in folders.site_config_dir.split(os.pathsep)]
        if sys.platform == "linux":
            system.append(Path("/etc"))
        user = [Path.home() / ("pip" if sys.platform == "win32" else ".pip"), folders.user_config_path]
        if sys.platform == "darwin" and not folders.user_config_path.is_dir():
            user.append(Path.home() / ".config" / "pip")
        if isolated or (chosen and Path(chosen).exists()):
            user = []
        files = [folder / pin.PIP_CONFIG for folder in (*system, *user, self.environment.prefix)]
        if chosen:
            files.append(Path(chosen))
        return files

    def index_options(self, without: Collection[Option]) -> list[Option]:
        on_command_line = [option for option in self.options.on_command_line if option not in without]
        in_files = [option for option in self.options.in_files if option not in without]
        options = [*self.options.configured, *on_command_line]
        for option in in_files:
            if option.name == "--index-url":  # in a file, this option takes the place of every index so far
                options = [earlier for earlier in options if earlier.name != "--extra-index-url"]
            options.append(option)
        return options

    @property
    def own_folders(self) -> Sequence[Path]:
        environment, options = self.environment, self.options
        if options.install_folder or not environment.user_site:
            return super().own_folders
        choices = [option.name for option in options if option.name in ("--user", "--no-user")]
        # Unless it is told, pip turns to the user's folder where it may not write to the environment's.
        is_user = choices[-1] == "--user" if choices else not all(map(_is_writable, environment.site_folders))
        return [environment.user_site] if is_user else environment.site_folders

    @property
    def visible_folders(self) -> Sequence[Path]:
        return self.own_folders if self.options.install_folder else self.environment.paths

    def command(self, verb: str) -> list[str]:
        command = [*self._program(), verb]
        if verb == "uninstall":
            command.append("--yes")
        return command

    def build_wheel(self, location: str, folder: Path) -> Path | None:
        """Build a project's wheel into an empty folder. Returns None if the build fails, which pip then explains."""
        options = [option.argument for option in self.options.passed_to(Command.READ_PROJECT)]
        options += ["--no-deps", f"--wheel-dir={folder}"]
        with secrets_hidden([*options, "--", location], PIP, self.options) as (arguments, variables):
            code = run([*self.command("wheel"), *arguments], env={**self.variables, **variables})
        return None if code else next(folder.glob("*.whl"), None)

    def _program(self) -> list[str]:
        """The environment's own pip, or else ours. A Python too old for ours uses the pip in its ensurepip."""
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


def _is_writable(folder: Path) -> bool:
    nearest = next((path for path in (folder, *folder.parents) if path.is_dir()), folder)
    if sys.platform != "win32":
        return os.access(nearest, os.W_OK)
    try:  # on Windows, os.access knows nothing of permissions
        probe = nearest / f".smartinstall-{os.getpid()}"
        probe.touch()
        probe.unlink()
    except OSError:
        return False
    return True


def _option_name(key: str) -> str:
    """`--index-url` for `INDEX_URL`."""
    spelling = f"--{key.lower().replace('_', '-').removeprefix('--')}"
    spec = find_spec(spelling)
    return spec.name if spec and PIP in spec.tools and len(spec.name) <= len(spelling) else spelling


def _as_options(name: str, value: str) -> list[Option]:
    spec = Option(name).spec
    if PIP not in spec.tools:
        return []
    if name == "--user":
        return [Option(name if is_true(value) else "--no-user")]
    if spec.is_list:
        return [Option(name, word) for word in value.split()]
    if spec.takes_value:
        return [Option(name, value)]
    # pip turns its cache off for any value of no-cache-dir, even "false".
    return [Option(name)] if name == "--no-cache-dir" or is_true(value) else []
