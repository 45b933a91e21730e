"""Read pip's requirements format so that every byte can be written back."""

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from .._model.errors import UsageError
from .._system.files import encoding_of, read_bytes
from .options import Option, is_known, parse_arguments
from .requirement import InstallRequirement, parse_requirement
from .rewrite_header import RewriteHeader, digest, restore

SIZE_LIMIT = 8 * 2**20
DEPTH_LIMIT = 32
FILE_LIMIT = 1000
INCLUDES = ("--requirement", "--constraint")

_COMMENT = re.compile(r"(?:^|(?<=\s))#.*")
_VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
_FIRST_OPTION = re.compile(r"(?:^|(?<=\s))-")


@dataclass(frozen=True, kw_only=True, eq=False)
class Line:
    """A logical line: a requirement, some options, or neither."""

    raw: str  # as saved, with its continuations, its comment and its line end
    code: str  # joined, without the comment, and with ${VARIABLES} unexpanded
    origin: str  # FILE:LINE
    requirement: InstallRequirement | None = None
    options: tuple[Option, ...] = ()  # those that apply to the whole install, -r and -c among them
    includes: tuple["RequirementsFile", ...] = ()
    paths: dict[str, Path] = field(default_factory=dict)  # those that start from the file's folder, as written

    @property
    def number(self) -> int:
        return int(self.origin.rpartition(":")[2])

    @property
    def expanded(self) -> str:
        return _VARIABLE.sub(lambda found: os.environ.get(found[1]) or found[0], self.code)


@dataclass(frozen=True, kw_only=True, eq=False)
class RequirementsFile:
    path: Path
    constraints: bool  # reached by -c
    encoding: str
    mark: str  # the byte-order mark, if it has one
    lines: tuple[Line, ...]  # of a rewritten file, those that the user first wrote
    header: RewriteHeader | None = None  # if it was rewritten

    def encode(self, text: str) -> bytes:
        """`text` as this file was saved. Bytes that were not UTF-8 come back unchanged."""
        return (self.mark + text).encode(self.encoding, "surrogateescape")

    def walk(self) -> Iterator[Line]:
        """Its lines and those of the files that it includes, in pip's order."""
        for line in self.lines:
            yield line
            for included in line.includes:
                yield from included.walk()

    @property
    def asks_as_recorded(self) -> bool:
        return self.header is not None and self.header.record.get("asked") == self.digest()

    def digest(self) -> str:
        """Of what it asks for, whatever its comments, its encoding, its place and the variables' values."""
        return digest(*(_meaning(line) for line in self.lines if line.code))


def _meaning(line: Line) -> object:
    """Without its paths, which change when the file moves."""
    if line.includes or ("://" not in line.code and any(o.name == "--find-links" for o in line.options)):
        return [[option.name for option in line.options], *(file.digest() for file in line.includes)]
    return line.code.split()


def quoted(word: str) -> str:
    """Only where pip would take it apart."""
    return shlex.quote(word) if re.search(r"""[\s'"\\]""", word) else word


def option_text(option: Option) -> str:
    """As a line of a file."""
    return option.name if option.value is None else f"{option.name} {quoted(option.value)}"


def unexpanded(text: str, code: str, shortest: int = 1) -> str:
    """`text` with the ${VARIABLES} of `code` in the place of their values."""
    names = {os.environ.get(found[1], ""): found[0] for found in _VARIABLE.finditer(code)}
    values = sorted((value for value in names if len(value) >= shortest), key=len, reverse=True)
    return re.sub("|".join(map(re.escape, values)), lambda found: names[found[0]], text) if values else text


def read_requirements(path: Path, *, constraints: bool = False, data: bytes | None = None) -> RequirementsFile:
    """Read a file, or `data` in its place, with all that it includes."""
    return _Reader().read(path, constraints, data, ())


class _Reader:
    def __init__(self) -> None:
        self._files = 0

    def read(self, path: Path, constraints: bool, data: bytes | None, parents: tuple[Path, ...]) -> RequirementsFile:
        data = read_bytes(path, SIZE_LIMIT) if data is None else data
        encoding = encoding_of(data)
        try:
            text = data.decode(encoding, "surrogateescape")
        except UnicodeDecodeError:
            raise UsageError(f"{path} starts as UTF-16 but is not valid UTF-16") from None
        if "\0" in text:
            raise UsageError(f"{path} is binary, or UTF-16 with no byte-order mark; save it as UTF-8")
        mark = "\ufeff" * text.startswith("\ufeff")
        own, marks = restore(text.removeprefix(mark), str(path))
        lines = [
            self._line(raw, code, f"{path}:{number}", constraints, (*parents, path))
            for number, raw, code in _logical_lines(own)
        ]
        return RequirementsFile(
            path=path, constraints=constraints, encoding=encoding, mark=mark, lines=tuple(lines), header=marks
        )

    def _line(self, raw: str, code: str, origin: str, constraints: bool, parents: tuple[Path, ...]) -> Line:
        line = Line(raw=raw, code=code, origin=origin)
        expanded = line.expanded
        start = found.start() if (found := _FIRST_OPTION.search(expanded)) else len(expanded)
        options = _options(expanded[start:], origin)
        editable = next((option.value for option in options if option.name == "--editable"), None)
        if text := expanded[:start].strip() or editable:
            entry = parse_requirement(text, editable=bool(editable), origin=origin)
            own = tuple(option for option in options if option.name != "--editable")
            return replace(line, requirement=replace(entry, constraint=constraints, options=own))
        includes = [
            self._include(option.value or "", option.name == "--constraint", origin, parents)
            for option in options
            if option.name in INCLUDES
        ]
        paths = dict(_paths(options, parents[-1].parent))
        located = [
            o._replace(value=str(paths[o.value].resolve())) if o.name == "--find-links" and o.value in paths else o
            for o in options
        ]
        return replace(line, options=tuple(located), includes=tuple(includes), paths=paths)

    def _include(self, name: str, constraints: bool, origin: str, parents: tuple[Path, ...]) -> RequirementsFile:
        if "://" in name:
            raise UsageError(f"{origin}: cannot plan from a file at a URL; download it and include it by path")
        path = parents[-1].parent / name
        self._files += 1
        if path.resolve() in map(Path.resolve, parents):
            raise UsageError(f"{origin}: {name} includes itself: {' -> '.join(map(str, (*parents, path)))}")
        if len(parents) > DEPTH_LIMIT or self._files > FILE_LIMIT:
            raise UsageError(f"{origin}: includes go past the limit of {DEPTH_LIMIT} levels or {FILE_LIMIT} files")
        try:
            data = read_bytes(path, SIZE_LIMIT)
        except UsageError as error:
            raise UsageError(f"{origin}: {error}") from None
        return self.read(path, constraints, data, parents)


def _logical_lines(physical: list[tuple[int, str]]) -> Iterator[tuple[int, str, str]]:
    """Each line's number, its raw text and its code, with continuations joined as pip joins them."""
    raw: list[str] = []
    code: list[str] = []
    for number, line in physical:
        content = line.rstrip("\r\n")
        is_comment = content.lstrip().startswith("#")
        continues = content.endswith("\\") and not is_comment
        raw.append(line)
        code.append(f" {content}" if is_comment else content.strip("\\") if continues else content)
        if not continues or number == physical[-1][0]:
            yield number - len(raw) + 1, "".join(raw), _COMMENT.sub("", "".join(code)).strip()
            raw, code = [], []


def _options(text: str, origin: str) -> list[Option]:
    try:
        parsed = parse_arguments(shlex.split(text))
    except (ValueError, UsageError) as error:
        raise UsageError(f"{origin}: {error}") from None
    options = [option for option in parsed if isinstance(option, Option)]
    if unknown := [option.name for option in options if not is_known(option)]:
        raise UsageError(f"{origin}: no such option: {unknown[0]}")
    return options


def _paths(options: list[Option], folder: Path) -> Iterator[tuple[str, Path]]:
    """pip takes an include from beside the file, and a --find-links too if it is there."""
    for name, value in options:
        relative = name in (*INCLUDES, "--find-links") and not Path(value or "").is_absolute()
        if value and relative and os.path.exists(folder / value):  # noqa: PTH110 (a URL may be too long a name)
            yield value, folder / value
