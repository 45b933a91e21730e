"""What pip and uv have in common: both are run as programs, and take nearly the same arguments."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

from .._builds.inputs import PackageRules
from .._builds.resolution import Pin
from .._environment.distributions import Distribution, find_distributions
from .._environment.interpreter import Environment
from .._formats.options import Command, Effect, InstallOptions, Option, Tool, no_such_option
from .._formats.request import Request
from .._formats.requirement import InstallRequirement
from .._formats.requirements_file import Fetch, read_requirements
from .._index.credentials import Login
from .._index.settings import IndexSettings
from .._model.errors import SmartinstallError
from .._model.releases import Link
from .._model.text import without_credentials
from .._system.process import capture, is_hiding_output, run
from .secret_arguments import secrets_hidden


class InstallerFailed(SmartinstallError):
    def __init__(self, command: str, code: int) -> None:
        where = "" if is_hiding_output() else "; its own message is above"
        super().__init__(f"{command} failed with exit code {code}{where}")
        self.code = code


@dataclass(frozen=True)
class Installer(ABC):
    """pip or uv, set up for one environment and one request's options."""

    environment: Environment
    options: InstallOptions

    name: ClassVar[str]
    tool: ClassVar[Tool]
    uninstall_command: ClassVar[Command]  # selects the user's options that `uninstall` passes on
    standalone_options: ClassVar[tuple[str, ...]]  # make a --target folder self-contained, whatever is configured

    @abstractmethod
    def read_configuration(self) -> list[Option]:
        """The options that the installer's configuration files and environment variables stand for."""

    @abstractmethod
    def index_options(self, without: Collection[Option]) -> list[Option]:
        """The installer's options in pip's spelling, less those in `without`.

        Where an option takes one value, the last counts. Extra indexes are in the order in which they are searched.
        """

    def index_settings(self, without: Collection[Option]) -> IndexSettings:
        """Where the installer looks and how it connects, if it is not given the options in `without`."""
        return IndexSettings.from_options(self.index_options(without))

    @abstractmethod
    def command(self, verb: Literal["install", "uninstall"]) -> list[str]:
        """The start of a command line on which the installer asks no question."""

    def refuse_unknown_options(self) -> None:
        """Refuse an option that the installer lacks, even if a dry run or an empty plan never starts the installer.

        The installer may be newer than our table of options, so it is asked about any option that the table lacks. It
        parses its options before it shows its help, so --help makes a harmless trial.
        """
        for option in self.options.on_command_line:
            if option.is_known and self.tool in option.spec.tools:
                continue
            command = [*self.command("install"), without_credentials(option.argument), "--help"]
            if capture(command, timeout=60, env=self.variables).code:
                raise no_such_option(option.name)

    @property
    def own_folders(self) -> Sequence[Path]:
        """The folders that the installer writes to. Nothing outside them may change."""
        folder = self.options.install_folder
        return [folder] if folder else self.environment.site_folders

    @property
    def destination(self) -> Path:
        """A folder on the disk that the installed files go to."""
        root, prefix = self.options.value("--root"), self.options.value("--prefix")
        return Path(root or prefix or self.own_folders[0])

    @property
    def visible_folders(self) -> Sequence[Path]:
        """The folders in which the installer looks for what is installed already."""
        return self.own_folders

    def read_distributions(self) -> dict[str, Distribution]:
        """The distributions that the installer would now find installed."""
        return find_distributions(self.visible_folders)

    def read_rules(self, request: Request, markers: Mapping[str, str], fetch: Fetch) -> PackageRules:
        configured = [option.value or "" for option in self.options.configured if option.name == "--constraint"]
        return PackageRules(
            constraints=tuple(requirements_in_files(configured, fetch)),
            configured_indexes=tuple(
                option for option in self.options.configured if option.has_effect(Effect.NAMES_INDEX)
            ),
            prereleases=self.options.prereleases,
            no_binary=self.options.no_binary,
            only_binary=self.options.only_binary,
            prefers_binary=self.options.has("--prefer-binary"),
            ignores_requires_python=self.options.has("--ignore-requires-python"),
            resolution=self.options.value("--resolution") or "highest",
        )

    @property
    def reads_locks(self) -> bool:
        """Whether the installer takes a pylock.toml with -r."""
        return True

    @property
    def upgrades_dependencies(self) -> bool:
        """Whether the installer's -U also upgrades the packages that the user does not name."""
        return True

    def needs_url(self, pin: Pin) -> bool:
        """Whether the installer would fail to find this build by its version alone."""
        return bool(pin.vendor_index and self.options.with_effect(Effect.HIDES_VENDOR_FILES))

    def stored_login(self, index: str) -> Login | None:
        """The user and password that the installer keeps for an index in a store of its own."""
        return None

    def has_in_cache(self, name: str, wheel: Link, options: Sequence[str]) -> bool:
        """Whether the installer is known to have this wheel cached. pip has no command that tells."""
        return False

    @property
    def leaves_bytecode_to_us(self) -> bool:
        """Whether the installer compiles modules to bytecode by default, and the user has set nothing about that."""
        return False

    @property
    def has_own_build_settings(self) -> bool:
        """Whether the installer is told how to build source in a way that pip would not be."""
        return False

    def hidden_by(self, name: str) -> list[str]:
        """The configured values of the option `name` that the installer forgets if we give it that option."""
        return []

    @property
    def variables(self) -> Mapping[str, str | None]:
        """The changes to our own environment variables with which the installer runs."""
        return self.environment.variables

    def install(self, *arguments: str, to_stdout: bool = False, variables: Mapping[str, str] | None = None) -> None:
        """Run an install. Its output goes to standard error, unless it is a report that the user asked for."""
        self._run("install", arguments, to_stdout, variables or {})

    def reinstall(self, *arguments: str, variables: Mapping[str, str] | None = None) -> None:
        """Install just the named packages, even if they are installed already."""
        self.install("--force-reinstall", "--no-deps", *arguments, variables=variables)

    def uninstall(self, *names: str) -> None:
        options = [option.argument for option in self.options.passed_to(self.uninstall_command)]
        self._run("uninstall", [*options, *names], to_stdout=False, variables={})

    def _run(
        self,
        verb: Literal["install", "uninstall"],
        arguments: Sequence[str],
        to_stdout: bool,
        variables: Mapping[str, str],
    ) -> None:
        with secrets_hidden(arguments, self.tool, self.options) as (hidden, secrets):
            env = {**self.variables, **variables, **secrets}
            code = run([*self.command(verb), *hidden], env=env, stdout=1 if to_stdout else 2)
        if code:
            raise InstallerFailed(f"{self.name} {verb}", code)


def requirements_in_files(locations: Sequence[str], fetch: Fetch) -> list[InstallRequirement]:
    files = (read_requirements(location, constraints=True, fetch=fetch) for location in locations if location)
    return [line.requirement for file in files for line in file.walk() if line.requirement]
