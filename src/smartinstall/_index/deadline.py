"""One time limit for a whole answer: its redirects, its headers and its body.

The timeouts of requests apply to each read alone, so a server that sends a byte now and then never meets them.
"""

import http.client
import io
import math
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

_deadline: ContextVar[float] = ContextVar("deadline")


class DeadlinePassed(Exception):
    """Not an OSError, so that urllib3 and requests let it through."""


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Limit the time in which this thread may read from the connections of `with_deadline`."""
    token = _deadline.set(time.monotonic() + seconds)
    try:
        yield
    finally:
        _deadline.reset(token)


@cache
def with_deadline(connection_class: type) -> type:
    """A subclass of one of urllib3's connections that keeps to `time_limit`."""
    return type(connection_class.__name__, (connection_class,), {"response_class": _DeadlineResponse})


class _DeadlineResponse(http.client.HTTPResponse):
    def __init__(self, sock: socket.socket, *args: Any, **kwargs: Any) -> None:
        super().__init__(sock, *args, **kwargs)
        if _deadline.get() < math.inf:  # a download has no deadline, and the extra layer would slow it
            self.fp = io.BufferedReader(_DeadlineReader(sock, self.fp.detach()))


class _DeadlineReader(io.RawIOBase):
    def __init__(self, sock: socket.socket, raw: io.RawIOBase) -> None:
        self._socket, self._raw = sock, raw
        self._stall_seconds = sock.gettimeout() or float("inf")
        self._deadline = _deadline.get()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int | None:
        seconds_left = self._deadline - time.monotonic()
        if seconds_left <= 0:
            raise DeadlinePassed
        self._socket.settimeout(min(seconds_left, self._stall_seconds))
        try:
            return self._raw.readinto(buffer)
        except TimeoutError:
            if seconds_left < self._stall_seconds:
                raise DeadlinePassed from None
            raise

    def close(self) -> None:
        self._raw.close()
        super().close()
