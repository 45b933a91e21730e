"""What the rest of smartinstall needs of an installer."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from .._environment.interpreter import Environment
from .._formats.options import Option
from .._model.errors import SmartinstallError
from .._system.process import run


class Installer(ABC):
    name: str
    variables: Mapping[str, str | None] = {}

    def __init__(self, environment: Environment, options: Sequence[Option]) -> None:
        self.environment, self.options = environment, options

    @abstractmethod
    def configuration(self) -> list[Option]:
        """The options that its configuration files and variables stand for."""

    @abstractmethod
    def command(self, verb: str) -> list[str]:
        """How to start `install`, or an `uninstall` that asks nothing."""

    def run(self, verb: str, arguments: Sequence[str]) -> None:
        if code := run([*self.command(verb), *arguments], env=self.variables):
            raise SmartinstallError(f"{self.name} {verb} failed with exit code {code}; its own message is above")
