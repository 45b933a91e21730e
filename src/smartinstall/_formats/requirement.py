"""One requirement as a user wrote it, on the command line or in a file."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from .._model.errors import UsageError
from .._model.text import without_credentials
from .options import Option

_URL = re.compile(r"[a-z][a-z0-9+.-]*://|file:|(?:git|hg|svn|bzr)\+", re.I)
_ARCHIVES = (".whl", ".zip", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar")
_LABELLED_RANGE = re.compile(r"((?:[<>~]=|[<>])\s*[\w.]+|\.\*)\+[\w.]+")


@dataclass(frozen=True, kw_only=True, eq=False)
class InstallRequirement:
    text: str  # with ${VARIABLES} expanded, and without its options
    req: Requirement  # for a path or URL, its name is UNNAMED unless the location tells it
    location: str | None = None  # a path or URL
    editable: bool = False
    constraint: bool = False
    options: tuple[Option, ...] = ()  # those on its own line
    origin: str = ""  # FILE:LINE, or nothing for the command line

    @property
    def name(self) -> str:
        return canonicalize_name(self.req.name)

    @property
    def hashes(self) -> frozenset[str]:
        values = [option.value or "" for option in self.options if option.name == "--hash"]
        return frozenset(value.partition(":")[2].lower() for value in values)

    def __str__(self) -> str:
        return without_credentials(self.text) + (f" ({self.origin})" if self.origin else "")


UNNAMED = "unnamed-project"


def parse_requirement(text: str, *, editable: bool = False, origin: str = "") -> InstallRequirement:
    """Raises UsageError, naming `origin`, for what pip would not take."""
    try:
        return replace(_parse(text.strip(), editable), origin=origin)
    except InvalidRequirement as error:
        hint = " (use ==, not =)" if re.search(r"\w\s*=\s*\w", text) and "==" not in text else ""
        if text.endswith((".txt", ".in")):
            hint = " (to read a file, use -r)"
        problem = str(error).splitlines()[0]
        where = f"{origin}: " if origin else ""
        raise UsageError(without_credentials(f"{where}invalid requirement {text[:200]!r}{hint}: {problem}")) from None


def _parse(text: str, editable: bool) -> InstallRequirement:
    if re.search(r"[\x00-\x08\x0a-\x1f\x7f]", text) or text.startswith("-"):
        raise InvalidRequirement("it holds a control character or starts with a dash")
    first = re.split(r"[;@]", text, maxsplit=1)[0].strip()
    is_path = first.startswith((".", "~")) or "/" in first or "\\" in first or first.lower().endswith(_ARCHIVES)
    if not _URL.match(text) and not is_path and not (editable and "@" not in text):
        if text.endswith((".txt", ".in")) and Path(text).is_file():
            raise InvalidRequirement("it is a file")
        # Published files do hold `torch>=2.0+cu118`, which old pips took; the label is read from the text.
        requirement = Requirement(_LABELLED_RANGE.sub(r"\1", text) if "@" not in text else text)
        return InstallRequirement(text=text, req=requirement, location=requirement.url, editable=editable)
    location, _, marker = (part.strip() for part in text.partition("; " if _URL.match(text) else ";"))
    extras = re.search(r"\[[\w\s,.-]*\]$", location)
    location = location.removesuffix(extras[0]) if extras else location
    filename = unquote(re.split(r"[/\\]", re.split(r"[#?]", location)[0])[-1])
    egg = re.search(r"[#&]egg=([A-Za-z0-9][\w.-]*)", location)
    name = filename.partition("-")[0] if filename.endswith(".whl") else egg[1] if egg else UNNAMED
    requirement = Requirement(name + (extras[0] if extras else "") + (f"; {marker}" if marker else ""))
    return InstallRequirement(text=text, req=requirement, location=location, editable=editable)
