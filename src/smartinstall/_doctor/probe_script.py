"""The child process of every probe. The target's interpreter runs this file, so it must work on Python 3.7.

Its one argument is an empty folder with the task in it. The task names one of the `FUNCTIONS`, which reports what it
learns by calling `answer`. Each answer is saved at once as a line of JSON, since the next step may crash. The last line
holds the exception that ended the function, or null.
"""

from __future__ import annotations

import contextlib
import json
import os
import signal
import sys
import traceback
from pathlib import Path
from typing import Any, Callable

TASK = "smartinstall-task.json"
ANSWERS = "smartinstall-answers.json"

SaveAnswer = Callable[..., None]


def compute(answer: SaveAnswer, backend: str, unused: list[str], proofs: dict[str, str]) -> None:
    """Run one family's test computations from the catalog. A companion's code may use the variables of its lead's."""
    shared = {"backend": backend, "unused": unused, "computed": lambda device: answer(device=str(device))}
    for package, code in proofs.items():
        exec(compile(code, f"<test of {package}>", "exec"), shared)


def list_cuda_devices(answer: SaveAnswer) -> None:
    """Ask NVIDIA's driver which GPUs a program would see."""
    import ctypes
    import uuid

    driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    count, device, major, minor = (ctypes.c_int() for _ in range(4))
    identity = ctypes.create_string_buffer(16)
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return
    for index in range(count.value):
        driver.cuDeviceGet(ctypes.byref(device), index)
        driver.cuDeviceGetUuid(identity, device)
        driver.cuDeviceComputeCapability(ctypes.byref(major), ctypes.byref(minor), device)
        answer(uuid=f"GPU-{uuid.UUID(bytes=identity.raw)}", capability=f"{major.value}.{minor.value}")


def import_module(answer: SaveAnswer, module: str) -> None:
    __import__(module)


def walk_scripts(answer: SaveAnswer, folder: str, scripts: list[dict[str, Any]]) -> None:
    """Take each of a project's scripts through its imports. A script's keys are the arguments of `walk_script`."""

    def fail(error: BaseException, **place: object) -> None:
        answer(failed=place, raised=_describe(error))

    sys.path.insert(0, str(Path(__file__).parent))
    importer = __import__("importer_script").OwnImporter(folder)
    walker = __import__("walk_script").ScriptWalker(importer, answer, fail)
    del sys.path[0]
    os.chdir(folder)
    sys.setrecursionlimit(4 * sys.getrecursionlimit())  # The walk takes more frames for an import than Python does.
    for script in scripts:
        answer(script=script["file"])
        walker.walk_script(**script)


def load_libraries(answer: SaveAnswer, framework: str, module: str, files: list[str], names: list[str]) -> None:
    """Import a package as a program would, then have the system's loader look for the `names` and load the `files`."""
    if framework:
        __import__(framework)
    # A package often loads what its libraries need, or adds folders to look in, as it is imported.
    with contextlib.suppress(BaseException):
        __import__(module)
    for name in names:
        answer(name=name, found=_is_found(name))
    for path in files:
        answer(file=path, error=None)  # This is the file's last answer if loading it ends the process.
        answer(file=path, error=_load(path))


FUNCTIONS: dict[str, Callable[..., None]] = {
    "compute": compute,
    "import_module": import_module,
    "list_cuda_devices": list_cuda_devices,
    "load_libraries": load_libraries,
    "walk_scripts": walk_scripts,
}


def _load(path: str) -> str:
    """Returns the loader's error, if there is one."""
    import ctypes  # Some Pythons are built without it, and the other probes must still run there.

    try:
        ctypes.CDLL(path)
    except (OSError, UnicodeError) as error:
        return str(error)
    return ""


def _is_found(name: str) -> bool:
    """Whether compiled code finds a library by its name alone. On Windows that searches PATH, which ctypes does not."""
    if sys.platform == "win32":
        import ctypes

        return bool(ctypes.windll.kernel32.LoadLibraryW(name))
    return not _load(name)


def _describe(error: BaseException) -> dict[str, Any]:
    """Lazy importers wrap the real exception in one of their own, so this follows `raise ... from` to the first."""
    chain = [error]
    while chain[-1].__cause__ is not None and chain[-1].__cause__ not in chain:
        chain.append(chain[-1].__cause__)
    frames = [frame for link in chain for frame, _ in traceback.walk_tb(link.__traceback__)]
    return {
        "name": type(chain[-1]).__name__,
        "message": str(chain[-1])[:10000],
        "traceback": "".join(traceback.format_exception(type(error), error, error.__traceback__))[-100000:],
        "modules": [str(frame.f_globals.get("__name__")) for frame in frames],
    }


def _prepare(folder: Path, task: dict[str, Any]) -> None:
    """Make this process look like a program's, and keep it from disturbing the user."""
    del sys.argv[1:]  # Some modules parse the arguments when they are imported.
    own_folder = str(Path(os.path.realpath(__file__)).parent)
    paths = map(os.path.abspath, task["paths"] + sys.path)
    sys.path[:] = [path for path in paths if os.path.realpath(path) != own_folder]
    os.chdir(folder)
    # What a package prints may have no end, and a program that it starts would hold the pipes open.
    null = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, 1)
    if not task["keeps_stderr"]:
        os.dup2(null, 2)
    if sys.platform == "win32":
        import ctypes

        ctypes.windll.kernel32.SetErrorMode(0x8003)  # Otherwise a failure opens a window, and waits for a click.


def main() -> None:
    folder, process = Path(sys.argv[1]).absolute(), os.getpid()
    task = json.loads((folder / TASK).read_bytes())

    def answer(**values: object) -> None:
        if os.getpid() == process:  # A package may fork, and the copy must not answer too.
            with (folder / ANSWERS).open("a", encoding="utf-8") as file:
                print(json.dumps(values), file=file)

    _prepare(folder, task)
    try:
        FUNCTIONS[task["function"]](answer, **task["arguments"])
    except BaseException as error:
        answer(exception=_describe(error))
    else:
        answer(exception=None)
    with contextlib.suppress(Exception):  # A package may have closed or replaced the stream.
        sys.stderr.flush()
    # A package's threads and exit handlers might never end, and the programs that it has started must not stay.
    if sys.platform != "win32" and os.getpid() == process == os.getpgrp():
        os.killpg(process, signal.SIGKILL)
    os._exit(0)


if __name__ == "__main__":
    main()
