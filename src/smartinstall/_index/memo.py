"""Compute each answer once, whichever thread asks first."""

import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

_T = TypeVar("_T")
_WORKERS = 16


class Memo:
    def __init__(self) -> None:
        self._locks: dict[Hashable, threading.Lock] = {}
        self._answers: dict[Hashable, tuple[Any, Exception | None]] = {}
        self._started: set[Hashable] = set()
        self._jobs: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._workers: list[threading.Thread] = []
        self._closed = False

    def get(self, key: Hashable, compute: Callable[[], _T]) -> _T:
        """The result of `compute`, or its exception again."""
        if key not in self._answers:
            with self._locks.setdefault(key, threading.Lock()):
                if key not in self._answers:
                    try:
                        self._answers[key] = compute(), None
                    except Exception as error:
                        self._answers[key] = None, error
        answer: _T
        answer, failure = self._answers[key]
        if failure:
            raise failure
        return answer

    def ahead(self, key: Hashable, job: Callable[[], object]) -> None:
        """Run `job` in the background. Whoever needs its answers meets its errors."""
        if key in self._started or self._closed:
            return
        self._started.add(key)
        self._jobs.put(job)
        if len(self._workers) < _WORKERS:
            # Daemons, unlike concurrent.futures' threads, cannot hold up the exit after Ctrl-C.
            worker = threading.Thread(target=self._work, daemon=True)
            self._workers.append(worker)
            worker.start()

    def _work(self) -> None:
        while (job := self._jobs.get()) and not self._closed:
            with suppress(Exception):
                job()

    def close(self) -> None:
        self._closed = True
        for _ in self._workers:
            self._jobs.put(None)
