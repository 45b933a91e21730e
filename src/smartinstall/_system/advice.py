"""Commands for the user to paste. Each repeats the options of this run that it needs."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Collection, Iterable, Iterator

from .settings import Settings

# The settings that say which environment and machine are meant, and where their builds are. Most advice repeats them.
PLANNING = (
    "machine", "driver", "python", "installer", "mirror", "catalog", "on_cpu", "snapshots", "offline", "require_gpu",
)  # fmt: skip
# For each system's package manager, the arguments that install a C++ compiler.
_INSTALLS_CXX = {
    "apt-get": "install g++",
    "dnf": "install gcc-c++",
    "yum": "install gcc-c++",
    "zypper": "install gcc-c++",
    "pacman": "-S gcc",
    "apk": "add g++",
}
_INSTALLS_MSVC = (
    "winget install Microsoft.VisualStudio.2022.BuildTools"
    ' --override "--passive --wait --add Microsoft.VisualStudio.Workload.VCTools --includeRecommended"'
)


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


def how_to_get_cxx() -> str:
    """A sentence with this system's command for installing a C++ compiler."""
    if sys.platform == "win32":
        return f"Run `{_INSTALLS_MSVC}`"
    if os.environ.get("CXX"):
        return "CXX names one that does not run: correct it, or unset it"
    if sys.platform == "darwin":
        return "Run `xcode-select --install`"
    if manager := next(filter(shutil.which, _INSTALLS_CXX), None):
        return f"Run `{'sudo ' if os.geteuid() else ''}{manager} {_INSTALLS_CXX[manager]}`"
    return "Install g++ with this system's package manager"


def for_pasting(words: Iterable[str]) -> str:
    """One line for this system's shell."""
    if sys.platform != "win32":
        return shlex.join(words)
    # Double quotes are the one kind that both cmd and PowerShell know.
    quoted = (word if re.fullmatch(r"[\w+=:./\\~-]+", word) else '"' + word.replace('"', "'") + '"' for word in words)
    return " ".join(quoted)
