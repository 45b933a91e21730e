"""Everything that the user asked the installer for."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from .._model.errors import UsageError
from .options import Effect, InstallOptions, Option, parse_arguments
from .requirement import InstallRequirement, parse_requirement
from .requirements_file import Line, RequirementsFile, read_requirements

RequestItem = InstallRequirement | Option | RequirementsFile


@dataclass(frozen=True)
class Request:
    items: tuple[RequestItem, ...] = ()  # in the order of the command line

    @classmethod
    def from_arguments(cls, arguments: Iterable[str]) -> "Request":
        """Parse the arguments of `pip install`, and read the files that they name."""
        return cls(tuple(map(_read_item, parse_arguments(arguments))))

    def adding(self, *items: RequestItem) -> "Request":
        return Request((*self.items, *items))

    @property
    def files(self) -> list[RequirementsFile]:
        """Those that the command line names."""
        return [item for item in self.items if isinstance(item, RequirementsFile)]

    def lines(self) -> Iterator[Line]:
        """Of those files, and of the files that they include."""
        return (line for file in self.files for line in file.walk())

    @cached_property
    def requirements(self) -> tuple[InstallRequirement, ...]:
        """Constraints too."""
        given = (item for item in self.items if isinstance(item, InstallRequirement))
        return *given, *(line.requirement for line in self.lines() if line.requirement)

    @cached_property
    def options(self) -> InstallOptions:
        given = (item for item in self.items if isinstance(item, Option))
        return InstallOptions((*given, *(option for line in self.lines() for option in line.options)))

    @cached_property
    def hashed(self) -> bool:
        """Whether this is a lock file. One hash makes pip demand them of everything."""
        return self.options.has("--require-hashes") or any(requirement.hashes for requirement in self.requirements)

    @property
    def is_empty(self) -> bool:
        has_unread = self.options.with_effect(Effect.ADDS_UNREAD_REQUIREMENTS)
        return not (self.requirements or has_unread or any(self.lines()))


def _read_item(word: Option | str) -> RequestItem:
    if isinstance(word, str):
        return parse_requirement(word)
    value = word.value or ""
    if word.name == "--editable":
        return parse_requirement(value, editable=True)
    if not word.has_effect(Effect.INCLUDES_FILE):
        return word
    if "://" in value:
        raise UsageError("cannot plan from a file at a URL; download it and give its path")
    return read_requirements(Path(value), constraints=word.name == "--constraint")
