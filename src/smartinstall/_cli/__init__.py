"""The command line: one module a command, and the only code that prints."""

import gc
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from .._model.errors import SmartinstallError, UsageError
from . import output
from .commands import split_command

_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    gc.set_threshold(50_000)  # a plan makes many objects and little garbage, so collecting is a tenth of its time
    output.set_up()
    # Stop as on Ctrl-C, so that children are stopped too. What nohup ignores stays ignored.
    stops = [stop for stop in signal.Signals if stop.name in ("SIGTERM", "SIGHUP")]
    stops = [stop for stop in stops if signal.getsignal(stop) == signal.SIG_DFL]
    for stop in stops:
        signal.signal(stop, signal.default_int_handler)
    try:
        command, rest = split_command(sys.argv[1:] if arguments is None else list(arguments))
        code: int = import_module(f".{command}", __name__).run(rest)
        sys.stdout.flush()
    except SmartinstallError as error:
        output.error(error)
        return error.exit_code
    except BrokenPipeError:
        output.discard()
        return SmartinstallError.exit_code
    except OSError as error:
        output.error(SmartinstallError(f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}"))
        return SmartinstallError.exit_code
    except KeyboardInterrupt:
        output.error(UsageError("interrupted; running the same command again finishes the job"))
        return _INTERRUPTED
    finally:
        for stop in stops:
            signal.signal(stop, signal.SIG_DFL)
    return code
