"""The label by which an environment tells uv and Poetry which of a project's branches it takes.

Both tools learn the values of markers by running the environment's Python with `-I -c`. In that mode alone, one line
in a .pth file makes `platform.version()` give the label, which markers know as `platform_version`.

The label replaces the real value, so that a marker can test it with `==`. Neither tool can tell that two tests with
`in` exclude each other, and Poetry then does not finish locking four machines.
"""

import re
from contextlib import suppress
from pathlib import Path

from .._system.files import write_atomically
from .interpreter import Environment

_FILE_NAME = "smartinstall-label.pth"
_LABEL = re.compile(r"'smartinstall:([a-z0-9-]+)'")
_TEMPLATE = (
    "# smartinstall label, format 1. It selects a branch of pyproject.toml, and `smartinstall sync` wrote it.\n"
    "import sys; sys.flags.isolated and getattr(sys, 'argv', ['-c'])[0] == '-c'"
    " and setattr(__import__('platform'), 'version', lambda: {!r})\n"
)


def label_text(name: str) -> str:
    return f"smartinstall:{name}"


def _path(environment: Environment) -> Path:
    return environment.site_folders[0] / _FILE_NAME


def read_label(environment: Environment) -> str:
    """The branch's name. Empty if there is none."""
    with suppress(OSError):
        if found := _LABEL.search(_path(environment).read_text("ascii", "replace")):
            return found[1]
    return ""


def set_label(environment: Environment, name: str) -> bool:
    """An empty name removes it. Returns whether anything changed."""
    if read_label(environment) == name:
        return False
    if name:
        write_atomically(_path(environment), _TEMPLATE.format(label_text(name)).encode())
    else:
        _path(environment).unlink()
    return True
