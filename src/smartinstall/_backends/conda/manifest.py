"""Read environment.yml, keeping the place of every item so that it can be edited without loss."""

import re
from bisect import bisect_right
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import yaml

from ..._catalog.wheel_tags import marker_environment
from ..._formats.requirements_file import Line, RequirementsFile, quoted, read_requirements
from ..._formats.rewrite_header import digest, physical_lines, undo_rewrite
from ..._machine.model import Machine
from ..._model.errors import UsageError
from ..._model.metadata import applies
from ..._model.text import without_credentials
from ..._system.files import encoding_of
from .recipes import brought_by, recipe_of
from .spec import Spec, parse_spec

_RELATIVE = r"\.[^;\[]*?|\w[\w.+-]*(?:[/\\][^;\[]*?|\.whl|\.tar\.gz|\.zip)"
_LOCAL_PROJECT = re.compile(rf"(-e\s*|--editable[=\s]\s*|)({_RELATIVE})(\[.*|\s*;.*|)")


class Item(NamedTuple):
    value: str
    node: yaml.Node
    within: yaml.SequenceNode


@dataclass(frozen=True)
class Dependencies:
    conda: dict[Item, Spec]
    pip: dict[Item, Line]
    pip_file: RequirementsFile
    taken: dict[Item, Spec] = field(default_factory=dict)  # from a `pip:` list, as pip would write over conda's build

    @property
    def specs(self) -> tuple[Spec, ...]:
        named = {recipe.package(s.name) for s in self.conda.values() if (recipe := recipe_of(s.name))}
        return *self.conda.values(), *(spec for spec in self.taken.values() if spec.name not in named)

    @property
    def implied(self) -> dict[Spec, Item]:
        """The frameworks that no item names, each with one that is known to bring it in."""
        named = [recipe_of(spec.name) for spec in self.specs]
        pairs = ((recipe, item) for item, spec in self.conda.items() for recipe in brought_by(spec.name))
        return {Spec(recipe.lead): item for recipe, item in pairs if recipe not in named}

    def digest(self) -> str:
        """With paths as they are written, so that it is the same in every checkout."""
        lines = tuple(replace(line, code=item.value) for item, line in self.pip.items())
        return digest(list(map(str, self.conda.values())), replace(self.pip_file, lines=lines).digest())

    def on(self, machine: Machine) -> "Dependencies":
        """With one installer for each framework that this machine gets."""
        markers = marker_environment(machine)
        supplied = {r for spec in self.conda.values() for r in (recipe_of(spec.name), *brought_by(spec.name))}
        taken = {
            item: Spec(recipe.package(line.requirement.name) or "", _public(line))
            for item, line in self.pip.items()
            if line.requirement and applies(line.requirement.req, markers)
            if (recipe := recipe_of(line.requirement.name)) and recipe in supplied
        }
        pip = {item: line for item, line in self.pip.items() if item not in taken}
        return Dependencies(self.conda, pip, replace(self.pip_file, lines=tuple(pip.values())), taken)


class EnvironmentFile:
    """Of a rewritten file, what the user first wrote."""

    def __init__(self, path: Path, data: bytes) -> None:
        self.path, self._encoding = path, encoding_of(data)
        try:
            text = data.decode(self._encoding)
        except UnicodeDecodeError as error:
            line = data[: error.start].count(b"\n") + 1
            raise UsageError(f"{path}:{line}: not valid {self._encoding.upper()}; save it as UTF-8") from None
        self._mark = "\ufeff" * text.startswith("\ufeff")
        self.numbered, self.header = undo_rewrite(text.removeprefix(self._mark), str(path))
        self.text = "".join(line for _, line in self.numbered)
        self.starts = [0, *accumulate(map(len, physical_lines(self.text)))]
        self._keys = self._parse()

    def encode(self, text: str) -> bytes:
        return (self._mark + text).encode(self._encoding)

    def row(self, index: int) -> int:
        """Which of its lines holds a character."""
        return min(bisect_right(self.starts, index), len(self.numbered)) - 1

    def error(self, index: int, problem: str) -> UsageError:
        number = self.numbered[self.row(index)][0] if self.numbered else 1
        return UsageError(without_credentials(f"{self.path}:{number}: {problem}"))

    def number(self, item: Item) -> int:
        return self.numbered[self.row(item.node.start_mark.index)][0]

    def _parse(self) -> dict[str, yaml.Node]:
        try:
            root = yaml.compose(self.text, yaml.SafeLoader)
        except yaml.MarkedYAMLError as error:
            mark, opened = error.problem_mark, error.context_mark
            since = f" ({error.context}, from line {opened.line + 1})" if opened else ""
            raise self.error(mark.index if mark else 0, f"not valid YAML: {error.problem}{since}") from None
        except yaml.reader.ReaderError as error:
            raise self.error(error.position, "it is binary, or holds a control character") from None
        except RecursionError:
            raise self.error(0, "it is nested too deeply") from None
        pairs = root.value if isinstance(root, yaml.MappingNode) else ()
        keys = {key.value: value for key, value in pairs if isinstance(key, yaml.ScalarNode)}
        if "dependencies" not in keys:
            raise self.error(0, "it has no `dependencies:` list, so it is not a conda environment file")
        return keys

    def _items(self, node: yaml.Node | None, key: str) -> list[Item]:
        if node is None or node.tag.endswith(":null"):
            return []
        if not isinstance(node, yaml.SequenceNode):
            raise self.error(node.start_mark.index, f"`{key}:` must be a list, with `- ` before each item")
        items = []
        for child in node.value:
            if isinstance(child, yaml.ScalarNode):
                items.append(Item(" ".join(child.value.split()), child, node))
            elif key != "dependencies" or not _is_pip(child):
                raise self.error(child.start_mark.index, f"this item of `{key}:` must be plain text")
        return [item for item in items if item.value]

    @property
    def name(self) -> str:
        node = self._keys.get("name")
        return node.value if isinstance(node, yaml.ScalarNode) and not node.tag.endswith(":null") else ""

    @cached_property
    def channels(self) -> list[Item]:
        return self._items(self._keys.get("channels"), "channels")

    @cached_property
    def variables(self) -> dict[str, str]:
        node = self._keys.get("variables")
        pairs = node.value if isinstance(node, yaml.MappingNode) else ()
        if odd := [part for pair in pairs for part in pair if not isinstance(part, yaml.ScalarNode)]:
            raise self.error(odd[0].start_mark.index, "a variable's name and value must be plain text")
        return {key.value: value.value for key, value in pairs}

    @cached_property
    def pip_lists(self) -> list[yaml.Node]:
        """Each `pip:` with its list."""
        node = self._keys["dependencies"]
        return list(filter(_is_pip, node.value)) if isinstance(node, yaml.SequenceNode) else []

    @cached_property
    def dependencies(self) -> Dependencies:
        items = self._items(self._keys["dependencies"], "dependencies")
        conda = {item: parse_spec(item.value, f"{self.path}:{self.number(item)}") for item in items}
        pip, file = self._read_pip([i for node in self.pip_lists for i in self._items(node.value[0][1], "pip")])
        return Dependencies(conda, pip, file)

    def _read_pip(self, items: list[Item]) -> tuple[dict[Item, Line], RequirementsFile]:
        """As one requirements file, with each item on the line that it has here, for the sake of errors."""
        lines: list[str] = []
        by_number = {}
        for item in items:
            lines += [*[""] * (self.number(item) - len(lines) - 1), self._located(item.value)]
            by_number[len(lines)] = item
        file = read_requirements(self.path, data="\n".join(lines).encode(errors="replace"))
        return {by_number[line.number]: line for line in file.lines if line.code}, file

    def _located(self, requirement: str) -> str:
        """conda runs pip in the file's folder."""
        if not (found := _LOCAL_PROJECT.fullmatch(requirement)):
            return requirement
        path = f"{(self.path.parent / found[2]).resolve()}{found[3]}"
        return f"-e {quoted(path)}" if found[1] else path


def _is_pip(node: yaml.Node) -> bool:
    return isinstance(node, yaml.MappingNode) and [key.value for key, _ in node.value] == ["pip"]


def _public(line: Line) -> str:
    clauses = line.requirement.req.specifier if line.requirement else ()
    return ",".join(sorted(str(clause).partition("+")[0].replace("===", "==") for clause in clauses))
