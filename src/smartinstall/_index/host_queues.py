"""Run requests side by side, with a limit for each host."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from .._system.threads import start_if_possible

CONNECTIONS_PER_HOST = 8
_TICK_SECONDS = 0.1


class Stopped(Exception):
    """Another task has failed, or the caller has given up."""


class Host:
    """Its limit is halved each time that it asks us to slow down."""

    def __init__(self) -> None:
        self._limit, self._in_use = CONNECTIONS_PER_HOST, 0
        self._changed = threading.Condition()

    @contextmanager
    def connection(self) -> Iterator[Callable[[], None]]:
        """Waits for a free one. Gives the function to call after a 429."""
        with self._changed:
            self._changed.wait_for(lambda: self._in_use < self._limit)
            self._in_use += 1
            halved = max(1, self._limit // 2)  # as of now, so that a burst of refusals counts once

        def slow_down() -> None:
            self._limit = min(self._limit, halved)

        try:
            yield slow_down
        finally:
            with self._changed:
                self._in_use -= 1
                self._changed.notify_all()


class HostQueues:
    def __init__(self) -> None:
        self._hosts: dict[str, Host] = {}
        self.stopping = threading.Event()

    def host_of(self, url: str) -> Host:
        return self._hosts.setdefault(urlsplit(url).netloc, Host())

    def run(self, tasks: Iterable[tuple[str, Callable[[], object]]], tick: Callable[[], object]) -> None:
        """Each task comes with its URL. `tick` is called in this thread, and like a task can stop all by raising."""
        queues: dict[Host, deque[Callable[[], object]]] = {}
        for url, task in tasks:
            queues.setdefault(self.host_of(url), deque()).append(task)
        errors: list[BaseException] = []
        workers = [
            threading.Thread(target=self._work, args=(queue, errors))
            for queue in queues.values()
            for _ in range(min(len(queue), CONNECTIONS_PER_HOST))
        ]
        try:
            for worker in list(filter(start_if_possible, workers)):
                while worker.is_alive() and not errors:
                    worker.join(_TICK_SECONDS)
                    tick()
            for queue in queues.values():  # where no thread could start
                while queue and not errors:
                    queue.popleft()()
                    tick()
            if errors:
                raise errors[0]
        except BaseException:
            self.stopping.set()
            raise

    def _work(self, queue: deque[Callable[[], object]], errors: list[BaseException]) -> None:
        while not self.stopping.is_set() and not errors:
            try:
                task = queue.popleft()
            except IndexError:
                return
            try:
                with suppress(Stopped):
                    task()
            except BaseException as error:
                errors.append(error)
