"""A pasted log: reading it, finding the user's own code in it, and quoting such text without their names."""

import getpass
import platform
import re
from contextlib import suppress
from typing import NamedTuple

from .._errors import UsageError
from .._files import encoding_of
from .._text import without_credentials

LIMIT = 2**28
_KEPT = 2**20  # of each end: warnings come at start-up, and the failure last
_DECORATION = re.compile(r"(?:\x1b|\\x1b|\\u001b|\^\[|\u2190)\[[0-9;?]{0,40}[A-Za-z]|[\u2500-\u257f\u2771\ufeff]")
_UNREADABLE = re.compile("[\x00-\x06\x0e-\x1a\ufffd]")
# CPython's frames; then IPython's, pytest's and rich's; then a notebook's cells.
_FRAME = re.compile(
    r'File "(?P<file>[^"\n]{1,500})", line (?P<line>\d{1,7})'
    r"|^[ \t]{0,20}(?:File )?(?P<short>[^\s\"][^\"\n]{0,500}?\.py):(?P<at>\d{1,7})"
    r"(?:[,:]? in |:? *$|: \w+Error$)"
    r"|(?P<cell>Cell In ?\[\d{1,7}\]), line (?P<within>\d{1,7})",
    re.M | re.I,
)
_LIBRARY = re.compile(
    r"(?:site|dist)-packages>?/(\w*)|/lib/python[\d.t]*/|/python[\d.-]*/lib/|^<(?:frozen|test of)", re.I
)
_EXCEPTION = re.compile(r"^[ \t]{0,20}(?:[\w.]{0,100}\.)?(\w{0,60}(?:Error|Exception))(?::|$)", re.M)
_PATH = re.compile(
    r"(?:[A-Za-z]:[\\/]+Users[\\/]+[^\\/\n]+|(?<![\w:/.])(?:[A-Za-z]:|~)?[\\/]+[^\s\\/'\"():,]+)"
    r"(?:[\\/]+[^\s\\/'\"():,]+)+"
)


class Log(NamedTuple):
    text: str
    abridged: bool = False

    @property
    def flowed(self) -> str:
        """On one line, since terminals and mail wrap messages anywhere."""
        return " ".join(self.text.split())

    def _frames(self) -> list[tuple[str, str]]:
        found = (filter(None, frame.groups()) for frame in _FRAME.finditer(self.text))
        return [(re.sub(r"\\+", "/", file), line) for file, line in found]

    @property
    def place(self) -> str:
        """The innermost line of the user's own code. The folders would give their name away."""
        own = [(file, line) for file, line in self._frames() if not _LIBRARY.search(file)]
        return f"{own[-1][0].rpartition('/')[2]}, line {own[-1][1]}" if own else ""

    @property
    def modules(self) -> list[str]:
        """The installed packages that it passes through, innermost first."""
        return list(dict.fromkeys(reversed(re.findall(r"-packages>?[\\/]+(\w+)", self.text))))

    @property
    def failure(self) -> tuple[str, str]:
        """The name of the last exception, and the text from there on."""
        *_, last = None, *_EXCEPTION.finditer(self.text)
        return (last[1], self.text[last.start() : last.end() + 2000]) if last else ("", "")


def read_log(data: bytes, name: str) -> Log:
    if len(data) > LIMIT:
        raise UsageError(f"{name} is larger than the limit of {LIMIT // 2**20} MB; give just the error")
    text = data.decode(encoding_of(data), errors="replace")
    abridged = len(text) > 2 * _KEPT
    text = _DECORATION.sub("", f"{text[:_KEPT]}\n{text[-_KEPT:]}" if abridged else text)
    if not text.strip():
        raise UsageError(f"{name} is empty; errors go to standard error, so capture them with 2>&1")
    if len(_UNREADABLE.findall(text)) > 0.3 * len(text):
        raise UsageError(f"{name} is not text; save the error message as UTF-8")
    return Log("\n".join(text.splitlines()), abridged)


def anonymous(text: str) -> str:
    """Another program's words, with each path cut to its last part, and no user or host name."""
    text = _PATH.sub(lambda path: re.split(r"[\\/]", path[0])[-1], without_credentials(text))
    names = {platform.node(): "<host>", platform.node().partition(".")[0]: "<host>"}
    with suppress(OSError, KeyError):  # a container's user may have no name
        names[getpass.getuser()] = "<user>"
    for name in filter(None, names):
        text = re.sub(rf"\b{re.escape(name)}\b", names[name], text)
    return text
