"""Find the interpreter to install into, and ask it about itself."""

import json
import os
import re
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._machine.detect import host
from .._machine.model import Interpreter
from .._machine.system import interpreter_arch, is_apple_silicon
from .._model.errors import UsageError
from .._system.cache import Cache, stamp
from .._system.process import capture
from . import probe_script
from .default import python_in
from .distributions import Distribution, find_distributions

_IS_WINDOWS = sys.platform == "win32"
_VERSION = re.compile(r"3(\.\d+t?)?")
# Runs the probe with the working folder off the path, so that a user's json.py is not imported.
_SOURCE = "import sys; sys.path[:] = filter(None, sys.path); import runpy; runpy.run_path({!a}, run_name='__main__')"
_LINES_OF_ERROR = 4  # enough for pyenv to name the versions that have a command


@dataclass(frozen=True, kw_only=True)
class Environment:
    executable: str
    prefix: Path
    paths: tuple[Path, ...]  # the folders that it imports from, or will once they exist
    site_folders: tuple[Path, ...]  # the paths that are its own, and not a base Python's or the user's
    user_site: Path | None  # None if the user's site is turned off, as in most virtual environments
    stdlib: Path
    interpreter: Interpreter
    markers: dict[str, str]
    variables: Mapping[str, str] = field(default_factory=dict)  # what programs need to run in it, as with conda
    is_stand_in: bool = False  # true for smartinstall's own environment, when that only lends its Python to a plan

    def distributions(self) -> dict[str, Distribution]:
        """The distributions that are installed now."""
        return find_distributions(self.paths)


def locate(python: str) -> str:
    """The executable that `--python` means: a path, an environment's folder, a command or a version."""
    path = os.path.expanduser(python)  # noqa: PTH111 (pathlib's raises for an unknown user)
    if Path(path).is_dir():
        found = python_in(Path(path))
    elif _IS_WINDOWS and _VERSION.fullmatch(python):
        found = _windows_python(python)
    else:
        found = shutil.which(path) or shutil.which(f"python{python}")
    if not found:
        raise UsageError(f"--python {python}: no such interpreter or environment")
    return os.path.abspath(found)  # noqa: PTH100 (resolving the link would leave the environment)


def _windows_python(version: str) -> str | None:
    """The first Python of this version: the one on PATH, as an active environment's is, before the launcher's.

    Each candidate is run, because a name proves nothing on Windows. Few installers make a python3.12.exe, and
    python.exe and python3.exe may be stubs that advertise the Store.
    """
    # The launcher is asked for a Python, and is not to download one.
    no_download = {"PYTHON_MANAGER_AUTOMATIC_INSTALL": "false", "PYLAUNCHER_ALLOW_INSTALL": None}
    for name, *arguments in (["python"], [f"python{version}"], ["py", f"-{version}"]):
        program = shutil.which(name)
        if not program:
            continue
        try:
            facts = _ask([program, *arguments], no_download)
        except (OSError, ValueError):
            continue
        if isinstance(facts, dict) and version in ("3", _version_in(facts)):
            return str(facts["executable"])
    return None


def _version_in(facts: dict[str, Any]) -> str:
    version = str(facts["markers"]["python_version"])
    return f"{version}t" if facts["free_threaded"] else version


def inspect(executable: str, cache: Cache) -> Environment:
    if executable == sys.executable:
        facts = probe_script.describe()  # type: ignore[no-untyped-call]
        # The first entry is the folder of the running script, which an installer does not look in.
        paths = [path for path in facts["paths"] if path != sys.path[0] or path == facts["site"]]
    else:
        facts = _probe(executable, cache)
        paths = facts["paths"]
    ours = host()
    reported = facts["platform"].removeprefix("win-") if ours.os == "windows" else facts["markers"]["platform_machine"]
    arch = interpreter_arch(reported, is_64_bit=facts["bits"] == 64)
    musl = "musl" in facts["host_type"] and not (ours.libc or "").startswith("musl")
    interpreter = Interpreter(
        arch=arch,
        python=_version_in(facts),
        libc="musl 1.2" if musl else ours.libc,
        rosetta=ours.os == "macos" and arch == "x86_64" and is_apple_silicon(),
    )
    return Environment(
        executable=facts["executable"],
        prefix=Path(facts["prefix"]),
        paths=tuple(map(Path, _with_missing_sites(paths, facts))),
        site_folders=tuple(map(Path, dict.fromkeys([facts["site"], facts["platform_site"]]))),
        user_site=Path(facts["user_site"]) if facts["user_site"] else None,
        stdlib=Path(facts["stdlib"]),
        interpreter=interpreter,
        markers=facts["markers"],
    )


def _with_missing_sites(paths: list[str], facts: dict[str, Any]) -> list[str]:
    """Add the site folders that do not exist yet, which Python leaves out of its path.

    The user's folder comes after a virtual environment's own, and otherwise before the other site folders.
    """
    paths = list(dict.fromkeys([*paths, facts["site"], facts["platform_site"]]))
    if facts["user_site"] and facts["user_site"] not in paths:
        is_virtual = facts["prefix"] != facts["base_prefix"]
        sites = [place for place, path in enumerate(paths) if path.endswith(("site-packages", "dist-packages"))]
        paths.insert(paths.index(facts["site"]) + 1 if is_virtual else min(sites, default=0), facts["user_site"])
    return paths


def _probe(executable: str, cache: Cache) -> Any:
    variables = sorted(item for item in os.environ.items() if item[0].startswith(("PYTHON", "HOME", "APPDATA")))
    key = executable, variables, stamp(probe_script.__file__)
    kept = cache.get("interpreters", key)
    if kept and kept["stamp"] == _stamp(kept["facts"]):
        return kept["facts"]
    try:
        facts = _ask([executable])
    except (OSError, ValueError) as error:
        hints = [line for line in str(error).splitlines() if line.strip()][:_LINES_OF_ERROR]
        raise UsageError(f"{executable} does not run as a Python interpreter", hints) from None
    if not isinstance(facts, dict):
        raise UsageError(f"{executable} is older than Python 3.7")
    # A shim such as pyenv's may stand for another interpreter next time.
    if facts["executable"] == executable:
        cache.put("interpreters", key, {"stamp": _stamp(facts), "facts": facts})
    return facts


def _ask(python: list[str], variables: Mapping[str, str | None] | None = None) -> Any:
    """What the probe prints. Raises OSError, or ValueError with the command's own error, if it is no Python."""
    outcome = capture([*python, "-c", _SOURCE.format(probe_script.__file__)], timeout=30, env=variables)
    try:
        return json.loads(outcome.stdout.rstrip().rpartition("\n")[2])
    except ValueError:
        raise ValueError(outcome.stderr) from None


def _stamp(facts: dict[str, Any]) -> object:
    folders = facts["site"], facts["user_site"], *facts["paths"]
    return stamp(facts["executable"], Path(facts["prefix"], "pyvenv.cfg"), *folders)


def environment_at(place: os.PathLike[str] | str) -> Environment:
    """The environment of a folder or an interpreter, as it is now."""
    return inspect(locate(os.fspath(place)), Cache(None))
