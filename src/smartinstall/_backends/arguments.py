"""Write a resolution as the arguments of `pip install`: the user's own, with the builds named exactly."""

from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import sha256
from html import escape
from pathlib import Path

from .._formats.options import Command, Option
from .._formats.request import RequestItem
from .._formats.requirements_file import RequirementsFile, option_text
from .._index.credentials import Credentials
from .._model.text import without_credentials
from .._resolve.resolution import Pin, Resolution
from .._system.files import write_atomically


@dataclass(frozen=True)
class InstallArguments:
    resolution: Resolution
    folder: Path  # for the files that the arguments refer to
    credentials: Credentials | None  # with None the files hold no secret, so the folder need not be private

    def for_request(self) -> list[str]:
        """The arguments of the main install."""
        resolution = self.resolution
        arguments = [argument for item in resolution.request.items for argument in self._for_item(item)]
        arguments += self._find_links()
        if not resolution.request.hashed:  # where pip would refuse anything that has no hash
            arguments += self.for_pins(pin for pin in resolution.pins if not pin.is_user_file)
            arguments += [str(constraint) for constraint in resolution.constraints]
        return arguments

    def follow_up_options(self) -> list[str]:
        """The user's options that also hold for an install of single packages: where to look and where to install."""
        options = self.resolution.request.options.passed_to(Command.FOLLOW_UP)
        return [option.argument for option in options if option not in self.resolution.dropped] + self._find_links()

    def for_pins(self, pins: Iterable[Pin]) -> list[str]:
        return list(map(self._for_pin, pins))

    def _for_pin(self, pin: Pin) -> str:
        if pin.installed or not pin.hashed_url or not (pin.needs_url or pin.is_user_file):
            return pin.requirement
        requirement = f"{pin.name_with_extras} @ {self._with_login(pin.hashed_url)}"
        if requirement == without_credentials(requirement):
            return requirement
        return f"--requirement={self._write([requirement], '.txt')}"  # other users can read a command line

    def _for_item(self, item: RequestItem) -> list[str]:
        if isinstance(item, RequirementsFile):
            return self._for_file(item)
        if item in self.resolution.dropped:
            return []
        if isinstance(item, Option):
            return [item.argument]
        pin = self.resolution.pinned.get(item)
        if pin and not pin.is_user_file:
            return []
        return [f"--editable={item.text}" if item.editable else item.text]

    def _for_file(self, file: RequirementsFile) -> list[str]:
        """The file itself if it can stay as it is, or else a copy without the lines that the pins replace."""
        resolution = self.resolution
        if not resolution.changes_file(file) and file.path.is_file():  # a pipe cannot be read twice
            return [f"--constraint={file.path}" if file.constraints else f"--requirement={file.path}"]
        kept: dict[str, list[str]] = {"--requirement": [], "--constraint": []}
        for line in file.walk():
            if line.requirement is None:
                kept["--requirement"] += map(option_text, resolution.kept_options(line))
            elif not resolution.supersedes(line.requirement):
                kept["--constraint" if line.requirement.constraint else "--requirement"].append(line.code)
        return [f"{option}={self._write(lines, '.txt')}" for option, lines in kept.items() if lines]

    def _find_links(self) -> list[str]:
        """A page of just the vendor indexes' chosen files. Unlike a URL, it leaves ordinary pins in `pip freeze`."""
        anchors = [
            f'<a href="{escape(self._with_login(pin.hashed_url))}">{escape(pin.link.filename)}</a><br>'
            for pin in self.resolution.pins
            if pin.vendor_index and pin.link and not pin.needs_url
        ]
        if not anchors:
            return []
        page = self._write(["<!DOCTYPE html>", "<html><body>", *anchors, "</body></html>"], ".html")
        return [f"--find-links={page.as_uri()}"]

    def _with_login(self, url: str) -> str:
        return self.credentials.put_into(url) if self.credentials else url

    def _write(self, lines: list[str], suffix: str) -> Path:
        """The file is named after its content."""
        if not self.credentials:
            lines = list(map(without_credentials, lines))
        text = "".join(f"{line}\n" for line in lines)
        encoding = "utf-8" if text.isascii() else "utf-8-sig"  # the byte-order mark tells pip the encoding
        data = text.encode(encoding, "surrogateescape")
        path = self.folder.resolve() / f"{sha256(data).hexdigest()[:16]}{suffix}"
        self.folder.mkdir(parents=True, exist_ok=True)
        write_atomically(path, data)
        return path
