"""Results go to standard output, and everything else to standard error. No text can steer the terminal."""

import io
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from .._model.errors import SmartinstallError
from .._model.text import printable, without_credentials

TYPE_CHECKING = False  # importing typing would slow the command's start
if TYPE_CHECKING:
    from .._model.changes import Change


def set_up() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a GPU's name may not fit the console's code page


def result(line: str = "") -> None:
    print(printable(without_credentials(line)), flush=True)


def result_json(data: object) -> None:
    import json

    print(json.dumps(_redacted(data), indent=2), flush=True)


def _redacted(data: object) -> object:
    if isinstance(data, dict):
        return {key: _redacted(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return list(map(_redacted, data))
    return without_credentials(data) if isinstance(data, str) else data


def progress(line: str) -> None:
    print(printable(without_credentials(line)), file=sys.stderr, flush=True)


def warning(line: str) -> None:
    progress(f"warning: {line}")


def changes(made: "Sequence[Change]", say: Callable[[str], None]) -> None:
    """Show what --relax changed."""
    from .._model.changes import as_table

    if made:
        say("Changed by --relax:")
        for row in as_table(made):
            say(f"  {row}")


def error(failure: SmartinstallError) -> None:
    progress(f"error: {failure.message}")
    for hint in failure.hints:
        progress(f"  {hint}")


def discard() -> None:
    """The reader has gone, so keep Python from failing on its last flush."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def if_slow(line: str) -> Iterator[None]:
    """Say what is going on, but only if it takes more than a second."""
    import threading

    from .._system.threads import start_if_possible

    timer = threading.Timer(1, progress, [line])
    start_if_possible(timer)
    try:
        yield
    finally:
        timer.cancel()
