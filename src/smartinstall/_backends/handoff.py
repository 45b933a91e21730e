"""Write a resolution as the arguments of `pip install`: the user's own, with the builds named exactly."""

from collections.abc import Callable, Iterable
from hashlib import sha256
from html import escape
from pathlib import Path

from .._formats.options import Option
from .._formats.requirements_file import INCLUDES, RequirementsFile, option_text
from .._index.credentials import Credentials
from .._model.text import without_credentials
from .._resolve.fate import address, is_stale, is_superseded, kept_options
from .._resolve.resolution import Choice, Resolution
from .._system.files import write_atomically

_ABOUT_THE_REQUEST = (
    "--upgrade",
    "--force-reinstall",
    "--ignore-installed",
    "--report",
    "--group",
    "--require-hashes",
    "--exact",
    "--requirements-from-script",
)


class Handoff:
    """Files go into `folder`. With no `credentials` they hold none, so the folder need not be private."""

    def __init__(self, resolution: Resolution, folder: Path, credentials: Credentials | None) -> None:
        self._resolution, self._folder = resolution, folder
        self._sign: Callable[[str], str] = credentials.put_into if credentials else str
        self._screen: Callable[[str], str] = str if credentials else without_credentials

    def arguments(self) -> list[str]:
        resolution = self._resolution
        words: list[str] = []
        for item in resolution.request.items:
            if isinstance(item, RequirementsFile):
                words += self._file_arguments(item)
            elif item in resolution.dropped:
                continue
            elif isinstance(item, Option):
                words.append(item.argument)
            elif item not in resolution.translated or resolution.translated[item].given:
                words.append(f"--editable={item.text}" if item.editable else item.text)
        words += self._links(resolution.choices)
        if not resolution.request.hashed:  # where pip would refuse anything that has no hash
            words += self.pins([choice for choice in resolution.choices if not choice.given])
            words += [addition.requirement for addition in resolution.additions]
        return words

    def options(self) -> list[str]:
        """The user's options that also hold for a further command: where to look and where to install."""
        skipped = (*_ABOUT_THE_REQUEST, *INCLUDES)
        kept = [
            o for o in self._resolution.request.options if o not in self._resolution.dropped and o.name not in skipped
        ]
        return [option.argument for option in kept] + self._links(self._resolution.choices)

    def pins(self, choices: Iterable[Choice]) -> list[str]:
        words = []
        for choice in choices:
            if (choice.ambiguous or choice.given) and not choice.installed and address(choice):
                line = f"{choice.name_with_extras} @ {self._sign(address(choice))}"
                # Other users can read a command line.
                words.append(
                    line if line == without_credentials(line) else f"--requirement={self._write([line], '.txt')}"
                )
            else:
                words.append(choice.pin)
        return words

    def _links(self, choices: Iterable[Choice]) -> list[str]:
        """A page of just the vendors' chosen files. Unlike a URL, it leaves ordinary pins in `pip freeze`."""
        anchors = [
            f'<a href="{escape(self._sign(address(choice)))}">{escape(choice.link.filename)}</a><br>'
            for choice in choices
            if choice.vendor and choice.link and not choice.ambiguous
        ]
        page = ["<!DOCTYPE html>", "<html><body>", *anchors, "</body></html>"]
        return [f"--find-links={self._write(page, '.html').as_uri()}"] if anchors else []

    def _file_arguments(self, file: RequirementsFile) -> list[str]:
        resolution = self._resolution
        if not is_stale(file, resolution) and file.path.is_file():  # a pipe cannot be read twice
            return [f"--{'constraint' if file.constraints else 'requirement'}={file.path}"]
        requirements: list[str] = []
        constraints: list[str] = []
        for line in file.walk():
            if line.requirement is None:
                requirements += map(option_text, kept_options(line, resolution))
            elif not is_superseded(line.requirement, resolution):
                (constraints if line.requirement.constraint else requirements).append(line.code)
        files = {"requirement": requirements, "constraint": constraints}
        return [f"--{kind}={self._write(content, '.txt')}" for kind, content in files.items() if content]

    def _write(self, lines: list[str], suffix: str) -> Path:
        text = "".join(f"{self._screen(line)}\n" for line in lines)
        data = text.encode(
            "utf-8" if text.isascii() else "utf-8-sig", "surrogateescape"
        )  # the mark tells pip the encoding
        path = self._folder.resolve() / f"{sha256(data).hexdigest()[:16]}{suffix}"
        self._folder.mkdir(parents=True, exist_ok=True)
        write_atomically(path, data)
        return path
