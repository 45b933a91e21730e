"""Running other programs: never through a shell, and never leaving one behind."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

_GRACE_SECONDS = 5


class ProcessResult(NamedTuple):
    code: int | None  # None: stopped at the time limit
    stdout: str
    stderr: str


def _environment_with(changes: Mapping[str, str | None] | None) -> dict[str, str]:
    """Our environment with `changes`, in which None removes a variable."""
    return {name: value for name, value in {**os.environ, **(changes or {})}.items() if value is not None}


def capture(command: Sequence[str], *, timeout: float, env: Mapping[str, str | None] | None = None) -> ProcessResult:
    """Run `command` and collect its output. `env` changes our environment. Raises OSError if it cannot start."""
    child = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=_environment_with(env),
        encoding="utf-8",
        errors="replace",
        start_new_session=True,
    )
    try:
        stdout, stderr = child.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        return ProcessResult(None, *_kill(child))
    except BaseException:
        _kill(child)
        raise
    return ProcessResult(child.returncode, stdout, stderr)


def _kill(child: "subprocess.Popen[str]") -> tuple[str, str]:
    """Kill a child and, where there are process groups, its children. Returns what it had printed."""
    with suppress(OSError):
        if sys.platform == "win32":
            child.kill()
        else:
            os.killpg(child.pid, signal.SIGKILL)
    try:
        return child.communicate(timeout=1)
    except subprocess.TimeoutExpired:  # a process stuck in a GPU driver outlives SIGKILL
        return "", ""


def run(command: Sequence[str], *, env: Mapping[str, str | None] | None = None, stdout: int = 2) -> int:
    """Run `command` on the user's terminal. Its output is progress, so it goes to standard error."""
    with subprocess.Popen(command, stdout=stdout, env=_environment_with(env)) as child:
        try:
            return child.wait()
        except BaseException:
            _interrupt(child)
            raise


def _interrupt(child: "subprocess.Popen[bytes]") -> None:
    """Stop an installer so that it can roll back. Ctrl-C at a terminal has reached it already."""
    with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
        with suppress(subprocess.TimeoutExpired):
            child.wait(1)
        if sys.platform != "win32":  # where the only signal for a single process ends it at once
            child.send_signal(signal.SIGINT)
        child.wait(_GRACE_SECONDS)
    child.kill()
