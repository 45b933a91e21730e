"""Ask the real loader, in a child process, whether one package's compiled files load, and which libraries it finds."""

import json
import tempfile
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from .._backends.wheels import WheelBackend
from .._system.process import capture
from . import load_script
from .import_test import child_variables, import_timeout


class LoadResult(NamedTuple):
    errors: Mapping[Path, str]  # of each file that was tried: the loader's words, or nothing if it loaded
    found: Mapping[str, bool]  # whether each library was found by its name alone


def try_loading(
    backend: WheelBackend,
    *,
    framework: str,
    module: str,
    files: Collection[Path],
    names: Collection[str],
    provided: Mapping[str, Path],
) -> LoadResult | None:
    """`framework` and `module` are imported first. None if the framework does not import, so that nothing is known."""
    task = {
        "framework": framework,
        "module": module,
        "files": list(map(str, files)),
        "names": list(names),
        "provided": {name: str(path) for name, path in provided.items()},
        "paths": [str(path.resolve()) for path in [backend.options.install_folder] if path],
    }
    answers: list[dict[str, Any]] = []
    with tempfile.TemporaryDirectory(prefix="smartinstall-", ignore_cleanup_errors=True) as folder:
        Path(folder, load_script.TASK).write_text(json.dumps(task))
        command = [backend.environment.executable, load_script.__file__, folder]
        code = capture(command, timeout=import_timeout(backend), env=child_variables(backend, folder)).code
        with suppress(OSError, ValueError):
            answers += map(json.loads, Path(folder, load_script.ANSWERS).read_bytes().splitlines())
    if not answers:
        return None
    unfinished = "it did not finish loading" if code is None else "it crashed the process"
    errors = {Path(each["file"]): each["error"] for each in answers if "file" in each}
    return LoadResult(
        {path: unfinished if error is None else error for path, error in errors.items()},
        {each["name"]: each["found"] for each in answers if "name" in each},
    )
