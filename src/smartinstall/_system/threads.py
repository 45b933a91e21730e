"""Doing slow work ahead of time in threads, and doing each piece of it only once."""

import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Generic, ParamSpec, TypeVar

_P = ParamSpec("_P")
_T = TypeVar("_T")
_WORKERS = 16


class ComputeOnce(Generic[_P, _T]):
    """Like `functools.cache`, but a second thread waits for the first one's result, and errors are remembered too."""

    def __init__(self, function: Callable[_P, _T]) -> None:
        self._function = function
        self._locks: dict[Hashable, threading.Lock] = {}
        self._results: dict[Hashable, _T] = {}
        self._errors: dict[Hashable, Exception] = {}

    def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        key = (*args, *kwargs.items())
        with suppress(KeyError):
            return self._results[key]
        with self._locks.setdefault(key, threading.Lock()):
            if key in self._errors:
                raise self._errors[key]
            if key not in self._results:
                try:
                    self._results[key] = self._function(*args, **kwargs)
                except Exception as error:
                    self._errors[key] = error
                    raise
        return self._results[key]

    def has_result(self, *args: _P.args, **kwargs: _P.kwargs) -> bool:
        return (*args, *kwargs.items()) in self._results


class Prefetcher:
    """Makes calls in the background, only so that they fill a ComputeOnce. Whoever needs a result meets its error."""

    def __init__(self) -> None:
        self._submitted: set[Hashable] = set()
        self._calls: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._workers: list[threading.Thread] = []
        self._closed = False

    def submit(self, function: Callable[..., object], *arguments: Hashable) -> None:
        """A call that was submitted before is ignored."""
        if self._closed or (function, arguments) in self._submitted:
            return
        self._submitted.add((function, arguments))
        self._calls.put(partial(function, *arguments))
        if len(self._workers) < _WORKERS:
            # Daemons, unlike the threads of concurrent.futures, cannot hold up the exit after Ctrl-C.
            worker = threading.Thread(target=self._work, daemon=True)
            self._workers.append(worker)
            worker.start()

    def _work(self) -> None:
        while (call := self._calls.get()) and not self._closed:
            with suppress(Exception):
                call()

    def close(self) -> None:
        """Drop the calls that have not started."""
        self._closed = True
        for _ in self._workers:
            self._calls.put(None)
