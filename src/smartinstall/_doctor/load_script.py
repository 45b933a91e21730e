"""Run by the target interpreter, Python 3.7 or later: have the system's loader load one package's libraries.

Each answer is a line of JSON, saved at once, since the next step may crash. A later line on a file replaces an earlier
one. A file that fails gets every help that it would have in a program before it counts as failed.
"""

import contextlib
import ctypes
import json
import os
import re
import sys

TASK = "smartinstall-task.json"
ANSWERS = "smartinstall-answers.json"
NOT_FOUND = re.compile(r"([^\s/:]+): cannot open shared object file")


def load(path, provided, mode=ctypes.DEFAULT_MODE):  # type: ignore[no-untyped-def]
    """The loader's error, or nothing. `provided` has the paths, by name, of libraries that a package may load first."""
    provided = dict(provided)
    while True:
        try:
            ctypes.CDLL(path, mode)
            return ""
        except (OSError, UnicodeError) as error:
            lacking = NOT_FOUND.match(str(error))
            if not lacking or lacking.group(1) not in provided:
                return str(error)
        failure = load(provided.pop(lacking.group(1)), provided, ctypes.RTLD_GLOBAL)  # type: ignore[no-untyped-call]
        if failure:
            return failure


def is_found(name):  # type: ignore[no-untyped-def]
    """Whether compiled code gets it by its name alone. On Windows that searches PATH, which ctypes does not."""
    if sys.platform == "win32":
        return bool(ctypes.windll.kernel32.LoadLibraryW(name))
    return not load(name, {})  # type: ignore[no-untyped-call]


def run(task, answer):  # type: ignore[no-untyped-def]
    if task["framework"]:
        __import__(task["framework"])
    answer(started=True)
    # A package often loads what its libraries need, or adds folders to look in, as it is imported.
    with contextlib.suppress(BaseException):
        __import__(task["module"])
    for name in task["names"]:
        answer(name=name, found=is_found(name))  # type: ignore[no-untyped-call]
    if hasattr(os, "add_dll_directory"):
        for folder in sorted(set(map(os.path.dirname, task["provided"].values()))):
            with contextlib.suppress(OSError):
                os.add_dll_directory(folder)
    for path in task["files"]:
        answer(file=path, error=None)  # which stands if the process dies
        answer(file=path, error=load(path, task["provided"]))  # type: ignore[no-untyped-call]


if __name__ == "__main__":
    folder = sys.argv.pop()
    with open(os.path.join(folder, TASK)) as file:  # noqa: PTH118, PTH123
        task = json.load(file)
    sys.path[0:1] = task["paths"]  # in place of this script's folder
    os.chdir(folder)
    # What a library prints may have no end, and a program that it starts would hold our pipes open.
    null = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, 1)
    os.dup2(null, 2)
    if sys.platform == "win32":
        ctypes.windll.kernel32.SetErrorMode(0x8003)  # or a failure opens a window, and waits for a click
    with open(ANSWERS, "w") as answers:  # noqa: PTH123
        run(task, lambda **answer: print(json.dumps(answer), file=answers, flush=True))  # type: ignore[no-untyped-call]
    os._exit(0)  # its threads and exit handlers might never end
