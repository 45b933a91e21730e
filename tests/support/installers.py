"""The real pip and uv, of whichever version is installed: `tox -e oldest` has ones that lack newer features."""

import re
import subprocess
import sys
from functools import cache

import pytest

from smartinstall._installers.uv import find_uv
from smartinstall._model.text import numbers

# By a piece of a request: the first release that takes it, where --help does not tell.
FIRST_RELEASE = {
    "pip": {"pylock": "26.1", "''": "24.1"},
    "uv": {"pylock": "0.7", "script.py": "0.9", "-r - <empty": "0.6", "--check": "0.13", "-qq": "0.7"},
}


def bare_command(installer, python=None):
    interpreter = ["--python", str(python)] if python else []
    if installer == "uv":
        return [find_uv(), "pip", "install", *interpreter]
    return [sys.executable, "-m", "pip", *interpreter, "install"]


@cache
def _output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def version_of(installer):
    return numbers(_output(*bare_command(installer)[: 1 if installer == "uv" else 3], "--version").split()[1])


def skip_unless_installer_has(installer, request):
    usage = _output(*bare_command(installer), "--help")
    hidden = ("--pre", "--force-reinstall", "--no-cache-dir", "--constraint", "--requirement")  # uv's aliases
    hidden += ("--machine", "--mirror")  # ours
    lacking = [name for name in re.findall(r"(?<!\S)--[a-z-]+", request) if name not in usage and name not in hidden]
    lacking += [
        part
        for part, first in FIRST_RELEASE[installer].items()
        if part in request and version_of(installer) < numbers(first)
    ]
    if lacking:
        pytest.skip(f"this {installer} is too old for {lacking[0]}")


def skip_if_older(installer, first, why):
    if version_of(installer) < numbers(first):
        pytest.skip(f"this {installer} {why}")
