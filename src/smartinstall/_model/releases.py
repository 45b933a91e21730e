"""The files that an index lists, and sorting them into releases by their names alone."""

import re
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version


class Link(NamedTuple):
    """One file on an index page."""

    url: str  # without its fragment; empty for a file that a snapshot knows by name alone
    filename: str
    sha256: str = ""
    requires_python: str = ""
    yanked: bool = False
    has_metadata: bool = False  # PEP 658

    @property
    def is_local(self) -> bool:
        return self.url.startswith("file:")


Releases = dict[Version, list[Link]]


@cache
def parse_version(text: str) -> Version | None:
    try:
        return Version(text)
    except ValueError:  # InvalidVersion, or a number that is too long for Python
        return None


@cache
def _prefix(project: str) -> re.Pattern[str]:
    return re.compile("[-_.]+".join(map(re.escape, project.split("-"))) + "-(?=[0-9])", re.I)


def wheel_tag(link: Link) -> str | None:
    """The `python-abi-platform` ending of a wheel's name; None for a source archive."""
    return "-".join(link.filename[:-4].split("-")[-3:]) if link.filename.endswith(".whl") else None


def releases_of(project: str, links: Iterable[Link]) -> Releases:
    """The project's files by version. Other projects' files, as on a flat page, are left out."""
    by_text: dict[str, list[Link]] = {}
    for link in links:
        if found := _prefix(project).match(link.filename):
            rest = link.filename[found.end() :]
            if not rest.endswith(".whl"):
                by_text.setdefault(rest.removesuffix(".zip").removesuffix(".tar.gz"), []).append(link)
                continue
            # A fifth part that is no build tag is a variant label (PEP 825), which pip cannot install.
            parts = rest.split("-")
            if len(parts) == 4 or (len(parts) == 5 and parts[1][:1].isdigit()):
                by_text.setdefault(parts[0], []).append(link)
    releases: Releases = {}
    for text, files in by_text.items():
        if version := parse_version(text):
            releases.setdefault(version, []).extend(files)
    return releases


@cache
def python_allowed(requires_python: str, python: str) -> bool:
    try:
        return SpecifierSet(requires_python).contains(python.rstrip("+"), prereleases=True)
    except ValueError:
        return True  # as pip does
