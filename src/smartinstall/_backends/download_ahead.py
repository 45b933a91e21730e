"""Download an install's large wheels before the installer starts, wherever that is quicker than leaving it to that."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from .._formats.options import Effect
from .._index import wheel_store
from .._index.client import IndexClient
from .._index.partial_file import RemoteFile
from .._index.wheel_store import WheelStore
from .._model.errors import IndexFailure
from .._model.releases import LARGE_FILE, Link
from .._model.text import size_in_words
from .._resolve.resolution import Resolution
from .._system.disk import exclusively, require_space
from .arguments import InstallArguments
from .base import Caution, Progress, Started
from .expected_files import expected_wheels, may_be_large, unpacked_size
from .fetching import fetch_described

if TYPE_CHECKING:
    from .wheels import WheelBackend

# uv unpacks while it downloads. From this rate of one connection on, unpacking is what it waits for.
FAST_ENOUGH_FOR_UV = 50 * 10**6


@contextmanager
def downloaded_ahead(
    backend: WheelBackend, resolution: Resolution, arguments: InstallArguments
) -> Iterator[list[Path]]:
    """Gives the wheels, which stay until the end of the block. A disk that is too small is an error beforehand."""
    if resolution.satisfied and not backend.options.with_effect(Effect.OVERWRITES):
        yield []
        return
    with ExitStack() as kept:
        with backend.open_planner() as planner:
            links = {} if planner.client.offline else expected_wheels(backend, resolution, planner.repository)
            links = {name: link for name, link in links.items() if may_be_large(link)}
            paths = _Download(backend, resolution, arguments, planner.client, kept).run(links) if links else []
        yield paths


@dataclass(frozen=True)
class _Download:
    backend: WheelBackend
    resolution: Resolution
    arguments: InstallArguments
    client: IndexClient
    kept: ExitStack  # what has to last until the installer is done

    def run(self, links: Mapping[str, Link]) -> list[Path]:
        context = self.backend.context
        store = self._lasting_store if (context.settings.cache_folder() / wheel_store.FOLDER).is_dir() else None
        context.on_event(Started("Looking at what has to be downloaded"))
        stored = {
            name: store.path_of(link)
            for name, link in links.items()
            if store and self._can_hand_over(name) and store.has(link)
        }
        missing = {name: link for name, link in links.items() if name not in stored}
        cached = self.backend.installer.has_in_cache(missing, self.arguments.follow_up_options())
        try:
            files = self._large({name: link for name, link in missing.items() if name not in cached})
            unpacking = [
                *files.values(),
                *(RemoteFile(links[name], path.stat().st_size) for name, path in stored.items()),
            ]
            destination = self.backend.installer.own_folders[0].absolute()
            installing = (destination, unpacked_size(unpacking, destination, self.client))
            ours = self._worth_fetching({name: file for name, file in files.items() if self._can_hand_over(name)})
            left = sum(file.size or 0 for name, file in files.items() if name not in ours)
            # pip downloads into the temporary folder, and uv unpacks what arrives at once.
            needs = [installing, (Path(tempfile.gettempdir()), left if self.backend.name == "pip" else 0)]
            if not ours:
                require_space(needs)
            fetched = self._fetch(ours, needs) if ours else []
        except IndexFailure as failure:
            # The installer may get through where we do not, as with a login that only it knows.
            context.on_event(Caution(f"The download is left to {self.backend.name}: {failure}"))
            return list(stored.values())
        if left:
            context.on_event(Progress(f"{self.backend.name} downloads {size_in_words(left)} of large wheels"))
        return [*stored.values(), *fetched]

    def _large(self, links: Mapping[str, Link]) -> dict[str, RemoteFile]:
        try:
            described = self.client.downloader().ask_about(links.values()) if links else {}
        except IndexFailure:
            if any(link.size for link in links.values()):
                raise
            return {}  # they may all be small, and the installer will say what is wrong
        return {name: described[link] for name, link in links.items() if (described[link].size or 0) >= LARGE_FILE}

    def _can_hand_over(self, name: str) -> bool:
        """Whether the installer would take a local file, with the same result."""
        backend, options = self.backend, self.backend.options
        if (
            backend.request.has_lock
            or options.with_effect(Effect.REPORTS)
            or options.with_effect(Effect.HIDES_VENDOR_FILES)
        ):
            return False
        pin = next((pin for pin in self.resolution.pins if pin.name == name), None)
        return name not in backend.rules.indexes and not (pin and self.arguments.by_url(pin))

    def _worth_fetching(self, files: Mapping[str, RemoteFile]) -> Mapping[str, RemoteFile]:
        with_ranges = [file for file in files.values() if file.has_ranges]
        if self.backend.name == "pip":  # which fetches one file at a time
            return files if with_ranges or len(files) > 1 else {}
        largest = max(with_ranges, key=lambda file: file.size or 0, default=None)
        return files if largest and self.client.downloader().rate_of(largest) < FAST_ENOUGH_FOR_UV else {}

    @cached_property
    def _lasting_store(self) -> WheelStore | None:
        """None if nothing is to be kept, or the cache cannot be written."""
        settings = self.backend.context.settings
        if self.backend.options.no_cache or not settings.cache_limit:
            return None
        store = WheelStore(settings.cache_folder() / wheel_store.FOLDER)

        def trim() -> None:
            with suppress(OSError):
                store.trim(settings.cache_limit * 10**9)

        self.kept.callback(trim)
        try:
            self.kept.enter_context(store.in_use())
        except OSError:
            return None
        return store

    def _fetch(self, files: Mapping[str, RemoteFile], needs: list[tuple[Path, int]]) -> list[Path]:
        context, store = self.backend.context, self._lasting_store
        # On a cluster, the home folder is often the smallest disk.
        if store is None or shutil.disk_usage(store.folder).free < sum(file.size or 0 for file in files.values()):
            store = WheelStore(Path(self.kept.enter_context(tempfile.TemporaryDirectory(prefix="smartinstall-"))))
        with exclusively(store.scratch, lambda: context.on_event(Started("Waiting for another run's download"))):
            missing = {store.path_of(file.link): file for file in files.values() if not store.has(file.link)}
            fetch_described(context, self.client.downloader(), missing, store.scratch, needs)
        return [store.path_of(file.link) for file in files.values()]
