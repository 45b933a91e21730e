"""The lines that carry a resolution into a requirements file, or into the `pip:` list of a conda file."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from .._formats.options import Option
from .._formats.requirements_file import Line, RequirementsFile, option_text, quoted, unexpanded
from .._formats.rewrite_header import AddedLine
from .._model.errors import UsageError
from .._model.text import without_credentials
from .._resolve.fate import address, is_stale, kept_options, must_change
from .._resolve.resolution import Choice, Resolution

_LOGIN_FROM_VARIABLE = re.compile(r"(\w+://)((?:[^/\s:@]*:)?\$\{\w+\}:?@)([^/\s]+/)")
_SHORTEST_SECRET = 8  # a shorter value turns up in addresses by chance


def moved(line: Line, file: RequirementsFile, folder: Path) -> str:
    """A line's raw text, with the paths that pip takes from the file's folder made valid in `folder`."""
    raw = line.raw
    if line.paths and folder.resolve() != file.path.parent.resolve():
        for written, path in line.paths.items():
            old, new = (unexpanded(text, line.code) for text in (written, quoted(_relative(path, folder))))
            word = rf"""(?:(?<=[\s=])|(?<=-[rcf]))(["']?){re.escape(old)}\1(?![^\s\\])"""
            raw = re.sub(word, new.replace("\\", r"\\"), raw, count=1)
    return raw


def _relative(path: Path, folder: Path) -> str:
    with suppress(ValueError):  # Windows has no path from one drive to another
        return Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()
    return path.resolve().as_posix()


class Edits:
    """For `file`, which `resolution` was made from. Paths are written as seen from `folder`.

    `replaced` holds the lines to set aside, each with those that take its place; `added` the further ones.
    """

    def __init__(self, resolution: Resolution, file: RequirementsFile, folder: Path) -> None:
        self._resolution, self._folder = resolution, folder
        self._variables = " ".join(line.code for line in file.walk() if "${" in line.code and "://" in line.expanded)
        self._unwritten = {choice.name: choice for choice in resolution.choices if not choice.given}
        self.inlines_constraints = False
        self.replaced = {line: list(self._instead(line)) for line in file.lines if self._is_replaced(line)}
        self.added = [
            *map(self._build, list(self._unwritten.values())),
            *(AddedLine(*addition) for addition in resolution.additions),
        ]

    def _choice_for(self, line: Line) -> Choice | None:
        choice = self._resolution.translated.get(line.requirement) if line.requirement else None
        return choice if choice and not choice.given else None

    def _is_replaced(self, line: Line) -> bool:
        return self._choice_for(line) is not None or must_change(line, self._resolution)

    def _instead(self, line: Line) -> Iterator[AddedLine]:
        dropped, choice = self._resolution.dropped, self._choice_for(line)
        if line.requirement is None:
            yield from self._options(line, "the rest of the line")
            yield from (AddedLine("", f"not needed, as {dropped[o]}") for o in line.options if o in dropped)
        elif choice is None:
            yield AddedLine("", f"{line.requirement.name} is left out, as {dropped[line.requirement]}")
        elif choice.name in self._unwritten and not line.requirement.constraint:
            marker = line.requirement.req.marker
            yield self._build(choice, f" ; {marker}" if marker else "")

    def _build(self, choice: Choice, marker: str = "") -> AddedLine:
        del self._unwritten[choice.name]
        url = self._screened(address(choice))
        code = f"{choice.name_with_extras} @ {url}" if url else choice.pin
        reasons = [f"the {choice.variant} build", choice.needed_by and f"for {choice.needed_by}"]
        reason = " ".join(filter(None, reasons)) + (f"; {choice.note}" if choice.note else "")
        return AddedLine(code + marker, unexpanded(without_credentials(reason), self._variables, _SHORTEST_SECRET))

    def _screened(self, url: str) -> str:
        """Without secrets, but with the ${VARIABLES} by which the file supplies them."""
        url = without_credentials(url)
        for scheme, login, host in _LOGIN_FROM_VARIABLE.findall(self._variables):
            if url.startswith(scheme + host):
                url = scheme + login + url.removeprefix(scheme)
        return unexpanded(url, self._variables, _SHORTEST_SECRET)

    def _options(self, line: Line, reason: str) -> Iterator[AddedLine]:
        beside = {str(path.resolve()): _relative(path, self._folder) for path in line.paths.values()}
        for option in kept_options(line, self._resolution):
            placed = option._replace(value=beside.get(option.value or "", option.value))
            yield self._copied(unexpanded(option_text(placed), line.code), line, reason)
        for file in line.includes:
            if is_stale(file, self._resolution):
                yield from self._inlined(file)
            else:
                option = Option("-c" if file.constraints else "-r", _relative(file.path, self._folder))
                yield AddedLine(option_text(option), reason)

    def _inlined(self, file: RequirementsFile) -> Iterator[AddedLine]:
        reason = f"from {_relative(file.path, self._folder)}"
        self.inlines_constraints |= file.constraints
        for line in file.lines:
            if line.requirement is None:
                yield from self._options(line, reason)
            elif self._is_replaced(line):
                yield from self._instead(line)
            # Here a constraint is a requirement, so it may only name what is installed anyway.
            elif not file.constraints or line.requirement.name in self._resolution.required:
                yield self._copied(line.code, line, reason)

    def _copied(self, code: str, line: Line, reason: str) -> AddedLine:
        bare = re.sub(r"\?\S*\$\{\w+\}", "", _LOGIN_FROM_VARIABLE.sub(r"\1\3", f"{code}/"))
        if bare != without_credentials(bare):
            raise UsageError(
                f"{line.origin}: this line would have to be copied, and its URL may hold a secret",
                ["Write the secret as ${VARIABLE}, which pip and uv take from the environment."],
            )
        return AddedLine(code, reason)
