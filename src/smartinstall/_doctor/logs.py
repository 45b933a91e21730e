"""A pasted log: reading it, finding the user's own code in it, and quoting such text without their names."""

import getpass
import io
import platform
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from .._model.errors import UsageError
from .._model.text import without_credentials
from .._system.files import encoding_of

LIMIT = 2**28
_KEPT = 2**20  # of each end: warnings come at start-up, and the failure mostly last
_ALARM = re.compile(rb'Error|ERROR|error:|Exception|Warning|Fail|failed|Illegal|Traceback|File "')
_ONE_DIGIT = bytes.maketrans(b"123456789", b"0" * 9)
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
    r"(?:site|dist)-packages>?/(\w*)|/lib/python[\d.t]*/|/python[\d.-]*/lib/|^<(?:frozen|test of)"
    r"|/bin/[^/.]+$|/scripts/[^/]+(?:\.exe/__main__|-script)\.py$",  # the launchers that installers write
    re.I,
)
_RELAYS = ("ChildFailedError", "CalledProcessError")  # they say only that another process failed
_TRACEBACK = re.compile(r"(exception:\s{1,9}|occurred:\s{1,9})?Traceback \(most recent")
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

    def calls_directly(self, module: str) -> bool:
        """Whether the innermost frame outside this module is the user's own."""
        outside = [file for file, _ in self._frames() if f"/{module}/" not in file]
        return bool(outside) and not _LIBRARY.search(outside[-1])

    @property
    def modules(self) -> list[str]:
        """The installed packages that it passes through, innermost first."""
        return list(dict.fromkeys(reversed(re.findall(r"-packages>?[\\/]+(\w+)", self.text))))

    @property
    def failure(self) -> tuple[str, str]:
        """The name of the last exception, and its text with that of those that it was raised from."""
        raised = [found for found in _EXCEPTION.finditer(self.text) if found[1] not in _RELAYS]
        if not raised:
            return "", ""
        last = raised[-1]
        unchained = [found.start() for found in _TRACEBACK.finditer(self.text, 0, last.start()) if not found[1]]
        first = next(found for found in raised if found.start() >= max(unchained, default=last.start()))
        return last[1], self.text[first.start() : last.end() + 2000]


def read_log(data: bytes, name: str) -> Log:
    if len(data) > LIMIT:
        raise UsageError(f"{name} is larger than the limit of {LIMIT // 2**20} MB; give just the error")
    text = data.decode(encoding_of(data), errors="replace")
    abridged = len(text) > 2 * _KEPT
    text = _DECORATION.sub("", text[:_KEPT] + _gist(text[_KEPT:-_KEPT]) + text[-_KEPT:] if abridged else text)
    if not text.strip():
        raise UsageError(f"{name} is empty; errors go to standard error, so capture them with 2>&1")
    if len(_UNREADABLE.findall(text)) > 0.3 * len(text):
        raise UsageError(f"{name} is not text; save the error message as UTF-8")
    return Log("\n".join(text.splitlines()), abridged)


def _gist(text: str) -> str:
    """What is new in the middle of a long log or, where even that is too much, what is also alarming."""
    lines = list(_new_lines(text.encode()))
    if sum(map(len, lines)) > _KEPT:
        lines = [b"\n", *filter(_ALARM.search, lines)]
    return b"".join(lines)[-_KEPT:].decode(errors="replace")


def _new_lines(data: bytes) -> Iterator[bytes]:
    """Those that differ from every earlier one in more than their numbers, as progress reports do not."""
    stream, seen = io.BytesIO(data), set[bytes]()
    while block := stream.read(_KEPT) + stream.readline():
        shapes = block.translate(_ONE_DIGIT).splitlines(keepends=True)
        if seen.issuperset(shapes):
            continue
        for shape, line in zip(shapes, block.splitlines(keepends=True), strict=True):
            if shape not in seen:
                seen.add(shape)
                yield line


def anonymous(text: str) -> str:
    """Another program's words, with each path cut to its last part, and no user or host name."""
    text = _PATH.sub(lambda path: re.split(r"[\\/]", path[0])[-1], without_credentials(text))
    names = {platform.node(): "<host>", platform.node().partition(".")[0]: "<host>"}
    with suppress(OSError, KeyError):  # a container's user may have no name
        names[getpass.getuser()] = "<user>"
    for name in filter(None, names):
        text = re.sub(rf"\b{re.escape(name)}\b", names[name], text)
    return text
