"""The installers' options: one table of what each means to smartinstall, and a parser that works as pip's does."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Flag, auto
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from packaging.utils import canonicalize_name

from .._model.errors import UsageError


class Tool(Flag):
    """The installers that have an option."""

    PIP = auto()
    UV = auto()


class Effect(Flag):
    """What an option changes about planning and installing."""

    NONE = 0
    INCLUDES_FILE = auto()  # its value is a requirements file
    NAMES_INDEX = auto()  # its value is a place to look for packages, which may be a vendor index
    ADDS_UNREAD_REQUIREMENTS = auto()  # the installer gets requirements from it that the planner does not read
    UPGRADES = auto()  # an installed build may be replaced although it is right
    OVERWRITES = auto()  # the installer writes over what is installed, conda's files included
    ALWAYS_RUNS = auto()  # the installer has work to do even if every requirement is met
    INSTALLS_ELSEWHERE = auto()  # the files go where the interpreter does not look, so we cannot check them
    PREVENTS_VERIFYING = auto()  # the framework may not be importable afterwards
    OTHER_PLATFORM = auto()  # it asks for another system's wheels, but does not say what hardware that has


class Command(Flag):
    """The installer's commands that are given an option. The main `install` always is."""

    NONE = 0
    FOLLOW_UP = auto()  # an install of single packages: to reinstall one, or to compile it
    SECOND_PASS = auto()  # the install that puts right a framework which an unread package brought in
    READ_PROJECT = auto()  # pip's dry run, by which we learn a source project's requirements
    PIP_UNINSTALL = auto()
    UV_UNINSTALL = auto()


_EVERY_INSTALL = Command.FOLLOW_UP | Command.SECOND_PASS
_BUILDS_TOO = _EVERY_INSTALL | Command.READ_PROJECT


class OptionSpec(NamedTuple):
    spellings: str  # the name that we use, then its aliases; a trailing `=` marks an option that takes a value
    tools: Tool
    effects: Effect = Effect.NONE
    commands: Command = _EVERY_INSTALL
    is_list: bool = False  # pip's configuration may give several values, with white space between them
    uv_setting: str = ""  # its key in uv.toml
    uv_variables: str = ""  # uv's environment variables for it, the weakest first

    @property
    def name(self) -> str:
        return self.spellings.split()[0].rstrip("=")

    @property
    def takes_value(self) -> bool:
        return self.spellings.split()[0].endswith("=")


def _passed_on(tools: Tool, names: str) -> list[OptionSpec]:
    """Options that only the installer acts on. They are listed so that a value is not taken for a requirement."""
    return [OptionSpec(name, tools) for name in names.split()]


PIP, UV, BOTH = Tool.PIP, Tool.UV, Tool.PIP | Tool.UV

# fmt: off
OPTIONS = (
    # What to install
    OptionSpec("--requirement= -r --requirements", BOTH, Effect.INCLUDES_FILE, Command.NONE),
    OptionSpec("--constraint= -c --constraints", BOTH, Effect.INCLUDES_FILE, Command.NONE,
               is_list=True, uv_variables="UV_CONSTRAINT"),
    OptionSpec("--editable= -e", BOTH),
    OptionSpec("--group=", BOTH, Effect.ADDS_UNREAD_REQUIREMENTS | Effect.ALWAYS_RUNS, Command.NONE),
    OptionSpec("--requirements-from-script=", PIP, Effect.ADDS_UNREAD_REQUIREMENTS | Effect.ALWAYS_RUNS,
               Command.SECOND_PASS),
    OptionSpec("--hash=", BOTH),
    OptionSpec("--require-hashes", BOTH, commands=Command.SECOND_PASS),
    OptionSpec("--no-deps --no-dependencies", BOTH, Effect.PREVENTS_VERIFYING),
    OptionSpec("--pre", BOTH),
    OptionSpec("--prerelease=", UV),
    OptionSpec("--no-binary=", BOTH),

    # What happens to installed packages
    OptionSpec("--upgrade -U", BOTH, Effect.UPGRADES | Effect.ALWAYS_RUNS, Command.NONE),
    OptionSpec("--force-reinstall --reinstall", BOTH, Effect.UPGRADES | Effect.OVERWRITES | Effect.ALWAYS_RUNS,
               Command.NONE),
    OptionSpec("--ignore-installed -I", PIP, Effect.UPGRADES | Effect.OVERWRITES | Effect.ALWAYS_RUNS,
               Command.SECOND_PASS),
    OptionSpec("--upgrade-package= -P", UV, Effect.ALWAYS_RUNS),
    OptionSpec("--reinstall-package=", UV, Effect.ALWAYS_RUNS),
    OptionSpec("--exact", UV, Effect.ALWAYS_RUNS, Command.SECOND_PASS),
    OptionSpec("--report=", PIP, Effect.ALWAYS_RUNS, Command.SECOND_PASS),
    OptionSpec("--dry-run", BOTH),

    # Where to install
    OptionSpec("--target= -t", BOTH, commands=_EVERY_INSTALL | Command.UV_UNINSTALL),
    OptionSpec("--prefix=", BOTH, Effect.INSTALLS_ELSEWHERE | Effect.PREVENTS_VERIFYING | Effect.ALWAYS_RUNS),
    OptionSpec("--root=", PIP, Effect.INSTALLS_ELSEWHERE | Effect.PREVENTS_VERIFYING | Effect.ALWAYS_RUNS),
    OptionSpec("--system", UV, commands=_EVERY_INSTALL | Command.UV_UNINSTALL),
    OptionSpec("--break-system-packages", BOTH,
               commands=_EVERY_INSTALL | Command.PIP_UNINSTALL | Command.UV_UNINSTALL),
    OptionSpec("--platform=", PIP, Effect.OTHER_PLATFORM),
    OptionSpec("--python-version=", BOTH, Effect.OTHER_PLATFORM),
    OptionSpec("--python-platform=", UV, Effect.OTHER_PLATFORM),
    OptionSpec("--abi=", PIP, Effect.OTHER_PLATFORM),
    OptionSpec("--implementation=", PIP, Effect.OTHER_PLATFORM),

    # Where to look, and how to connect
    OptionSpec("--index-url= -i --pypi-url --default-index", BOTH, Effect.NAMES_INDEX, _BUILDS_TOO,
               uv_setting="index-url", uv_variables="UV_INDEX_URL UV_DEFAULT_INDEX"),
    OptionSpec("--extra-index-url= --index", BOTH, Effect.NAMES_INDEX, _BUILDS_TOO,
               is_list=True, uv_setting="extra-index-url", uv_variables="UV_INDEX UV_EXTRA_INDEX_URL"),
    OptionSpec("--find-links= -f", BOTH, Effect.NAMES_INDEX, _BUILDS_TOO,
               is_list=True, uv_setting="find-links", uv_variables="UV_FIND_LINKS"),
    OptionSpec("--no-index", BOTH, commands=_BUILDS_TOO, uv_setting="no-index"),
    OptionSpec("--index-strategy=", UV, uv_setting="index-strategy", uv_variables="UV_INDEX_STRATEGY"),
    OptionSpec("--trusted-host= --allow-insecure-host", BOTH, commands=_BUILDS_TOO,
               is_list=True, uv_variables="UV_INSECURE_HOST"),
    OptionSpec("--cert=", BOTH, commands=_BUILDS_TOO),
    OptionSpec("--client-cert=", PIP, commands=_BUILDS_TOO, uv_variables="SSL_CLIENT_CERT"),
    OptionSpec("--proxy=", PIP, commands=_BUILDS_TOO),
    OptionSpec("--keyring-provider=", BOTH),
    OptionSpec("--timeout= --default-timeout", PIP),
    OptionSpec("--retries=", PIP),
    OptionSpec("--no-cache-dir --no-cache", BOTH, commands=_BUILDS_TOO,
               uv_setting="no-cache", uv_variables="UV_NO_CACHE"),

    # Building from source
    OptionSpec("--no-build-isolation", BOTH, commands=_BUILDS_TOO),
    OptionSpec("--config-settings= -C", BOTH, commands=_BUILDS_TOO),
    OptionSpec("--build-constraint= -b", BOTH),

    # Which of the installer's own configuration files count
    OptionSpec("--isolated", PIP),
    OptionSpec("--no-config", UV),
    OptionSpec("--config-file=", UV),

    OptionSpec("--quiet -q", BOTH),
    OptionSpec("--verbose -v", BOTH),
    *_passed_on(BOTH, """
        --cache-dir= --only-binary= --refresh-package= --user
    """),
    *_passed_on(PIP, """
        --all-releases= --check-build-dependencies --compile --debug --disable-pip-version-check --exists-action=
        --global-option= --ignore-requires-python --install-option= --log= --log-file= --no-clean --no-color
        --no-compile --no-input --no-proxy-env --no-python-version-warning --no-require-hashes --no-use-pep517
        --no-warn-conflicts --no-warn-script-location --only-deps --only-final= --prefer-binary --progress-bar=
        --require-virtualenv --resume-retries= --root-user-action= --src= --upgrade-strategy= --uploaded-prior-to=
        --use-deprecated= --use-feature= --use-pep517
    """),
    *_passed_on(UV, """
        --all-extras --build-constraints= --check --color= --compile-bytecode --config-setting=
        --config-settings-package= --directory= --exclude-newer= --exclude-newer-package= --excludes= --extra=
        --fork-strategy= --link-mode= --managed-python --native-tls --no-break-system-packages --no-build
        --no-build-isolation-package= --no-editable --no-editable-package= --no-managed-python --no-progress
        --no-python-downloads --no-sources --no-sources-package= --no-verify-hashes --output-format= --overrides=
        --prerelease-package= --project= --refresh --require-build-hashes --resolution= --strict --system-certs
        --torch-backend= --upgrade-group=
    """),
)
# fmt: on

_BY_SPELLING = {spelling.rstrip("="): spec for spec in OPTIONS for spelling in spec.spellings.split()}


def find_spec(spelling: str) -> OptionSpec | None:
    return _BY_SPELLING.get(spelling)


class Option(NamedTuple):
    name: str  # as in the table, or as it was written if the table lacks it
    value: str | None = None

    @property
    def spec(self) -> OptionSpec:
        """An option that is newer than the table is passed on as it was written."""
        return _BY_SPELLING.get(self.name) or OptionSpec(self.name, BOTH)

    @property
    def is_known(self) -> bool:
        return self.name in _BY_SPELLING

    @property
    def argument(self) -> str:
        """One word, so that the value can never be read as another option."""
        return self.name if self.value is None else f"{self.name}={self.value}"

    def has_effect(self, effect: Effect) -> bool:
        return effect in self.spec.effects


@dataclass(frozen=True)
class InstallOptions:
    """The options that hold for one install, and what they mean to the planner."""

    given: tuple[Option, ...] = ()  # on the command line, then in requirements files, which pip lets win
    configured: tuple[Option, ...] = ()  # in the installer's configuration files and environment variables

    def __iter__(self) -> Iterator[Option]:
        """The weakest first."""
        return chain(self.configured, self.given)

    def has(self, name: str) -> bool:
        return any(option.name == name for option in self)

    def values(self, name: str) -> list[str]:
        return [option.value or "" for option in self if option.name == name]

    def value(self, name: str) -> str | None:
        values = self.values(name)
        return values[-1] if values else None

    def with_effect(self, effect: Effect) -> str | None:
        """The name of an option that has this effect, if there is one."""
        return next((option.name for option in self if option.has_effect(effect)), None)

    def passed_to(self, command: Command) -> list[Option]:
        """The installer finds the configured ones by itself."""
        return [option for option in self.given if command in option.spec.commands]

    @property
    def upgrade(self) -> bool:
        return self.with_effect(Effect.UPGRADES) is not None

    @property
    def allow_prereleases(self) -> bool:
        return self.has("--pre") or self.value("--prerelease") == "allow"

    @property
    def no_deps(self) -> bool:
        return self.has("--no-deps")

    @property
    def no_binary(self) -> frozenset[str]:
        """The packages that are to be built from source."""
        return frozenset(canonicalize_name(name) for names in self.values("--no-binary") for name in names.split(","))

    @property
    def no_cache(self) -> bool:
        return self.has("--no-cache-dir")

    @property
    def install_folder(self) -> Path | None:
        """pip's --target: a folder to install into, in place of the environment."""
        folder = self.value("--target")
        return Path(folder).resolve() if folder else None


def parse_arguments(arguments: Iterable[str]) -> list[Option | str]:
    """The options and the other words, in their order."""
    parsed: list[Option | str] = []
    words = deque(arguments)
    while words:
        word = words.popleft()
        if word == "--":
            return [*parsed, *words]
        if not word.startswith("-") or word == "-":
            parsed.append(word)
            continue
        if word.startswith("--"):
            spelling, equals, value = word.partition("=")
            option = Option(_full_name(spelling), value if equals else None)
        else:
            spec, rest = find_spec(word[:2]), word[2:]
            option = Option(spec.name if spec else word[:2], rest or None)
            if rest and not option.spec.takes_value:  # several short options in one word, as in -Ur FILE
                words.appendleft(f"-{rest}")
                option = Option(option.name)
        if option.value is None and option.spec.takes_value:
            if not words:
                raise UsageError(f"{word} needs a value")
            option = Option(option.name, words.popleft())
        parsed.append(option)
    return parsed


def _full_name(spelling: str) -> str:
    """pip takes any unambiguous beginning of an option's name."""
    if spec := find_spec(spelling):
        return spec.name
    longer = [spec.name for spec in OPTIONS if spec.name.startswith(spelling)]
    return longer[0] if len(longer) == 1 else spelling
