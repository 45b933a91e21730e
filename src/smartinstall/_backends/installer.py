"""What pip and uv have in common: both are run as programs, and take nearly the same arguments."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from .._environment.distributions import Distribution, find_distributions
from .._environment.interpreter import Environment
from .._formats.options import Command, InstallOptions, Option
from .._model.errors import SmartinstallError
from .._system.process import run


@dataclass(frozen=True)
class Installer(ABC):
    environment: Environment
    options: InstallOptions

    name: ClassVar[str]
    uninstall_command: ClassVar[Command]  # selects the user's options that its `uninstall` takes
    unset_variables: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def read_configuration(self) -> list[Option]:
        """The options that its configuration files and environment variables stand for."""

    @abstractmethod
    def command(self, verb: Literal["install", "uninstall"]) -> list[str]:
        """How to start it, so that it asks no question."""

    def read_distributions(self) -> dict[str, Distribution]:
        """What is now installed in the place that it writes to."""
        folder = self.options.install_folder
        return find_distributions([folder]) if folder else self.environment.distributions()

    def install(self, *arguments: str) -> None:
        self._run("install", arguments)

    def uninstall(self, *names: str) -> None:
        options = [option.argument for option in self.options.passed_to(self.uninstall_command)]
        self._run("uninstall", [*options, *names])

    def _run(self, verb: Literal["install", "uninstall"], arguments: Sequence[str]) -> None:
        variables = {**self.environment.variables, **dict.fromkeys(self.unset_variables)}
        if code := run([*self.command(verb), *arguments], env=variables):
            raise SmartinstallError(f"{self.name} {verb} failed with exit code {code}; its own message is above")
