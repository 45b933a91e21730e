"""Everything that the user asked the installer for."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from .._model.errors import UsageError
from .options import Option, parse_arguments
from .requirement import InstallRequirement, parse_requirement
from .requirements_file import Line, RequirementsFile, read_requirements


@dataclass(frozen=True)
class Request:
    items: tuple[InstallRequirement | Option | RequirementsFile, ...]  # in the order of the command line

    @classmethod
    def from_arguments(cls, arguments: Iterable[str]) -> "Request":
        return cls(tuple(map(_item, parse_arguments(arguments))))

    def lines(self) -> Iterator[Line]:
        return (line for item in self.items if isinstance(item, RequirementsFile) for line in item.walk())

    @cached_property
    def requirements(self) -> list[InstallRequirement]:
        entries = [item for item in self.items if isinstance(item, InstallRequirement)]
        return entries + [line.requirement for line in self.lines() if line.requirement]

    @cached_property
    def options(self) -> list[Option]:
        """The command line's, then the files', which pip lets win."""
        options = [item for item in self.items if isinstance(item, Option)]
        return options + [option for line in self.lines() for option in line.options]

    def has(self, *names: str) -> bool:
        return any(option.name in names for option in self.options)

    def value(self, name: str) -> str | None:
        return next((option.value for option in reversed(self.options) if option.name == name), None)

    @property
    def hashed(self) -> bool:
        """One hash makes pip demand them of everything."""
        return self.has("--require-hashes") or any(entry.hashes for entry in self.requirements)


def _item(word: Option | str) -> InstallRequirement | Option | RequirementsFile:
    if isinstance(word, str):
        return parse_requirement(word)
    value = word.value or ""
    if word.name == "--editable":
        return parse_requirement(value, editable=True)
    if word.name not in ("--requirement", "--constraint"):
        return word
    if "://" in value:
        raise UsageError("cannot plan from a file at a URL; download it and give its path")
    return read_requirements(Path(value), constraints=word.name == "--constraint")
