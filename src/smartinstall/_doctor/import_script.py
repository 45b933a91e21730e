"""Run by the target interpreter, Python 3.7 or later: import one module in an empty folder, and save how that went."""

import json
import os
import signal
import sys
import traceback

RESULT = "smartinstall-result.json"


def describe(error):  # type: ignore[no-untyped-def]
    """Lazy importers wrap the real error in one of their own, so this follows `raise ... from` to the first."""
    whole = "".join(traceback.format_exception(type(error), error, error.__traceback__))
    chain = [error]
    while chain[-1].__cause__ is not None and chain[-1].__cause__ not in chain:
        chain.append(chain[-1].__cause__)
    frames = [frame for each in chain for frame, _ in traceback.walk_tb(each.__traceback__)]
    return {
        "kind": type(chain[-1]).__name__,
        "message": str(chain[-1])[:10000],
        "traceback": whole[-100000:],
        "modules": [str(frame.f_globals.get("__name__")) for frame in frames],
    }


def main():  # type: ignore[no-untyped-def]
    folder, module, *paths = sys.argv[1:]
    del sys.argv[1:]  # some modules parse it
    own_folder = os.path.dirname(os.path.realpath(__file__))  # noqa: PTH120
    sys.path[:] = [path for path in map(os.path.abspath, paths + sys.path) if os.path.realpath(path) != own_folder]
    os.chdir(folder)
    result_file, process = os.path.join(folder, RESULT), os.getpid()  # noqa: PTH118
    # What it prints may have no end, and a program that it starts would hold our pipes open.
    null = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, 1)
    os.dup2(null, 2)
    try:
        __import__(module)
        result = {}
    except BaseException as error:
        result = describe(error)  # type: ignore[no-untyped-call]
    if os.getpid() == process:  # and not a fork of it
        with open(result_file, "w") as file:  # noqa: PTH123
            json.dump(result, file)
        # Its threads and exit handlers might never end, and the programs that it started must.
        if sys.platform != "win32" and os.getpgrp() == process:
            os.killpg(process, signal.SIGKILL)
    os._exit(0)


if __name__ == "__main__":
    main()  # type: ignore[no-untyped-call]
