"""smartinstall's own options: from the system's file, the user's, the environment, then the caller."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

from .._model.errors import UsageError
from .._model.text import listed
from .files import read_toml

CONDAS = ("conda", "mamba", "micromamba")
INSTALLERS = ("pip", "uv", *CONDAS)
SHARED, NEWEST = "shared", "newest"  # the values of --releases
_CHOICES = {"installer": INSTALLERS, "releases": (SHARED, NEWEST)}
_TRUTH = {
    "1": True,
    "true": True,
    "yes": True,
    "on": True,
    "0": False,
    "false": False,
    "no": False,
    "off": False,
}
_CONFIG_FILE = "SMARTINSTALL_CONFIG_FILE"
_ADDED_UP = ("mirror", "catalog")
# An option that names a file. The value may be attached, and -r may end a run of flags: `-renv.yml`, `-qr env.yml`.
_FILE_OPTION = re.compile(r"(?:--requirement|--file)(?:=(.*))?|-[Uqvy]*r=?(.*)")


@dataclass(frozen=True, kw_only=True)
class Settings:
    machine: tuple[str, ...] = ()
    driver: str = ""
    python: str = ""
    installer: str = "pip"
    mirror: tuple[str, ...] = ()
    catalog: tuple[str, ...] = ()
    snapshots: str = ""
    on_cpu: tuple[str, ...] = ()
    offline: bool = False
    require_gpu: bool = False
    relax: bool = False
    as_of: str = ""
    releases: str = ""  # empty leaves it to a file's record, and otherwise means SHARED
    pin: bool = False
    no_pin: bool = False
    no_verify: bool = False
    no_import_check: bool = False
    verify_timeout: int = 300  # a first start may compile kernels
    dry_run: bool = False
    json: bool = False
    explain: bool = False
    cache_dir: str = ""
    cache_limit: int = 10  # gigabytes; about three sets of torch with its CUDA libraries
    given: Mapping[str, Any] = field(default_factory=dict, compare=False)  # the values that the caller itself set

    def is_for_conda(self, arguments: Sequence[str]) -> bool:
        """Whether conda is to install. An environment file needs conda, whichever installer is named for the rest."""
        files = []
        for word, next_word in zip_longest(arguments, arguments[1:], fillvalue=""):
            if found := _FILE_OPTION.fullmatch(word):
                files.append(found[1] or found[2] or next_word)
        return self.installer in CONDAS or any(map(is_environment_file, map(Path, files)))

    def cache_folder(self) -> Path:
        import platformdirs

        return Path(self.cache_dir or platformdirs.user_cache_dir("smartinstall", appauthor=False))


_DEFAULTS = {setting.name: setting.default for setting in fields(Settings) if setting.name != "given"}


def load_settings(given: Mapping[str, object]) -> Settings:
    """Read every layer of settings. `given` is the caller's, and may hold other keys, and None for what is unset."""
    settings = Settings()
    for file in _config_files():
        table = read_toml(file)
        _check_format(table.pop("format", 1), file)
        values = {key.lower().replace("-", "_"): value for key, value in table.items()}
        if unknown := values.keys() - _DEFAULTS.keys():
            raise UsageError(f"{file}: no such option: {listed(sorted(unknown))}")
        settings = _layer(settings, ((name, value, f"{file}: {name}") for name, value in values.items()))
    variables = {name: f"SMARTINSTALL_{name.upper()}" for name in _DEFAULTS}
    _refuse_misspelt_variables([*variables.values(), _CONFIG_FILE])
    settings = _layer(settings, ((name, os.environ.get(key) or None, key) for name, key in variables.items()))
    if given.get("machine") and not given.get("driver"):
        settings = replace(settings, driver="")  # the driver belonged to the machine that is being overruled
    settings = _layer(settings, ((name, given.get(name), f"--{name.replace('_', '-')}") for name in _DEFAULTS))
    if settings.driver and not settings.machine:
        raise UsageError("--driver needs a GPU to go with it, as in --machine h100 --driver 550")
    return replace(settings, given={name: given[name] for name in _DEFAULTS if given.get(name)})


def is_environment_file(path: Path) -> bool:
    return path.suffix.lower() in (".yml", ".yaml")


def _config_files() -> list[Path]:
    if chosen := os.environ.get(_CONFIG_FILE):
        if not os.path.exists(chosen) and chosen != os.devnull:  # noqa: PTH110 (it never raises)
            raise UsageError(f"{_CONFIG_FILE} names {chosen}, which does not exist")
        return [] if chosen == os.devnull else [Path(chosen)]
    import platformdirs

    folders = platformdirs.PlatformDirs("smartinstall", appauthor=False)
    files = folders.site_config_path / "config.toml", folders.user_config_path / "config.toml"
    return list(filter(Path.is_file, files))


def _check_format(value: object, file: Path) -> None:
    if type(value) is not int or value < 1:
        raise UsageError(f"{file}: format must be the number 1, not {value!r}")
    if value > 1:
        raise UsageError(f"{file}: its format needs a newer smartinstall")


def _refuse_misspelt_variables(known: Sequence[str]) -> None:
    """Refuse only near misses, as a script may well have a variable such as SMARTINSTALL_VERSION for its own use."""
    prefix = "SMARTINSTALL_"
    for name, value in os.environ.items():
        if value and name.startswith(prefix) and name not in known:
            from difflib import get_close_matches

            endings = [variable.removeprefix(prefix) for variable in known]
            if meant := get_close_matches(name.removeprefix(prefix).upper(), endings, n=1, cutoff=0.85):
                raise UsageError(f"no such variable: {name}; did you mean {prefix}{meant[0]}?")


def _layer(settings: Settings, values: Iterable[tuple[str, object, str]]) -> Settings:
    changes = {name: _typed(name, value, where) for name, value, where in values if value is not None}
    for name in _ADDED_UP:
        changes[name] = getattr(settings, name) + changes.get(name, ())
    return replace(settings, **changes)


def _typed(name: str, value: object, where: str) -> Any:
    default = _DEFAULTS[name]
    if isinstance(default, bool):
        if (truth := _TRUTH.get(str(value).lower())) is None:
            raise UsageError(f"{where} must be true or false, not {value!r}")
        return truth
    if isinstance(default, int):
        least, unit = (0, "gigabytes") if name == "cache_limit" else (1, "seconds")
        if not str(value).isdecimal() or not least <= int(str(value)) < 10**6:
            raise UsageError(f"{where} must be a whole number of {unit}, not {value!r}")
        return int(str(value))
    if isinstance(default, tuple):
        return tuple(map(str, value)) if isinstance(value, list | tuple) else tuple(str(value).split())
    if name in _CHOICES and value not in (default, *_CHOICES[name]):
        raise UsageError(f"{where} must be {listed(_CHOICES[name], 'or')}, not {value!r}")
    return str(value)
