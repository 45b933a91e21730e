"""Commands for the user to paste. Each repeats the options of this run that it needs."""

import re
import shlex
import sys
from collections.abc import Collection, Iterable, Iterator

from .settings import Settings

# The settings that say which environment and machine are meant, and where their builds are. Most advice repeats them.
PLANNING = (
    "machine", "driver", "python", "installer", "mirror", "catalog", "on_cpu", "snapshots", "offline", "require_gpu",
)  # fmt: skip


def smartinstall_command(
    settings: Settings, words: Iterable[str], *, repeating: Collection[str] = PLANNING, **changes: object
) -> str:
    """`smartinstall`, `words`, and the options of this run that are named in `repeating`.

    `changes` sets further options, or with None leaves one out. Settings from the configuration need no repeating.
    """
    values = {name: value for name, value in settings.given.items() if name in repeating} | changes
    options = (word for name, value in values.items() for word in _option(name, value))
    return for_pasting(["smartinstall", *words, *options])


def _option(name: str, value: object) -> Iterator[str]:
    spelling = f"--{name.replace('_', '-')}"
    if value is True:
        yield spelling
    elif value:
        items = value if isinstance(value, list | tuple) else [value]
        for item in items:
            yield from (spelling, str(item))


def for_pasting(words: Iterable[str]) -> str:
    """One line for this system's shell."""
    if sys.platform != "win32":
        return shlex.join(words)
    # Double quotes are the one kind that both cmd and PowerShell know.
    quoted = (word if re.fullmatch(r"[\w+=:./\\~-]+", word) else '"' + word.replace('"', "'") + '"' for word in words)
    return " ".join(quoted)
