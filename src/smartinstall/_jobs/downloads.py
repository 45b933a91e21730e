"""Download files for an operation, with a check of disk space and reports of progress.

An install's large wheels are downloaded before the installer starts, wherever that is quicker than leaving them to it.
"""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from .._builds.resolution import Resolution
from .._formats.options import Effect
from .._index import wheel_store
from .._index.client import IndexClient
from .._index.partial_file import RemoteFile
from .._index.wheel_store import WheelStore
from .._installers.arguments import InstallArguments
from .._model.errors import IndexFailure, SmartinstallError
from .._model.releases import LARGE_FILE, Link, wheel_tag
from .._model.text import counted, size_in_words
from .._system.disk import OTHER_DISK, NoSpace, free_space, has_space, require_space
from .._system.threads import ComputeOnce, ThreadPool
from .context import Context
from .events import Caution, Downloading, Ended, Info, Started
from .job import Job

if TYPE_CHECKING:
    from .._index.downloads import Downloader

_MOST_GROWTH = 5  # a wheel is assumed to unpack to at most this many times its size
# uv unpacks while it downloads. Above this many bytes a second on one connection, unpacking is the slower of the two.
FAST_ENOUGH_FOR_UV = 50 * 10**6


@contextmanager
def downloaded_ahead(job: Job, resolution: Resolution, arguments: InstallArguments) -> Iterator[dict[Path, Link]]:
    """Download the large wheels, and yield them by their paths, where they stay until the end of the block.

    A disk that is too small is an error before any download starts.
    """
    arriving = (package for package in resolution.packages.values() if package.files and not package.installed)
    links = {package.name: package.files[0] for package in arriving if _may_be_large_wheel(package.files[0])}
    if not links or resolution.satisfied or resolution.expected_failure:
        yield {}
        return
    with closing(job.open_client()) as client, ExitStack() as cleanup:
        yield {} if client.offline else _Download(job, client, cleanup, resolution, arguments).run(links)


def _may_be_large_wheel(link: Link) -> bool:
    if not link.url or link.is_local or not wheel_tag(link):
        return False
    return not link.size or link.size >= LARGE_FILE


def _unpacked_size(links: Iterable[Link], folder: Path, client: IndexClient) -> int:
    """The bytes that the wheels take once installed in `folder`, or just their own size if they are sure to fit."""
    sizes = {link: link.size for link in links}
    if sum(sizes.values()) * _MOST_GROWTH < free_space(folder):
        return sum(sizes.values())
    return sum(client.unpacked_size(link) or size for link, size in sizes.items())


@dataclass(frozen=True)
class WheelFetcher:
    """Fetches wheels into the cache's store, or else into a temporary one."""

    job: Job
    client: IndexClient
    cleanup: ExitStack  # closed when the wheels are no longer needed

    @cached_property
    def _store_in_cache(self) -> WheelStore | None:
        """The cache's store of wheels, or None if nothing is to be kept or the cache cannot be written."""
        settings = self.job.context.settings
        if self.job.options.no_cache:
            return None
        store = WheelStore(settings.cache_folder() / wheel_store.FOLDER)

        def trim() -> None:
            with suppress(OSError):
                store.trim(settings.cache_limit * 10**9)

        self.cleanup.callback(trim)
        if not settings.cache_limit:
            return None
        try:
            self.cleanup.enter_context(store.in_use())
        except OSError:
            return None
        return store

    def fetch(self, links: Sequence[Link], needs: Sequence[tuple[Path, int]]) -> dict[Path, Link]:
        context, store = self.job.context, self._store_in_cache
        # On a cluster, the home folder is often the smallest disk.
        if store is None or not has_space([(store.folder, sum(link.size for link in links)), *needs]):
            store = WheelStore(Path(self.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="smartinstall-"))))
        with store.downloading(links, lambda: context.on_event(Started("Waiting for another run's download"))):
            missing = {store.path_of(link): link for link in links if not store.has(link)}
            fetch_files(context, self.client.downloader(), missing, store.scratch, needs)
        return {store.path_of(link): link for link in links}


@dataclass(frozen=True)
class _Download(WheelFetcher):
    resolution: Resolution
    arguments: InstallArguments

    def run(self, links: Mapping[str, Link]) -> dict[Path, Link]:
        context, installer = self.job.context, self.job.installer.name
        context.on_event(Started("Looking at what has to be downloaded"))
        stored = self._stored(links)
        at_hand = {path: links[name]._replace(size=path.stat().st_size) for name, path in stored.items()}
        try:
            missing = self._large({name: link for name, link in links.items() if name not in stored})
            ours, theirs = self._divide(missing)
            destination = self.job.installer.destination.absolute()
            unpacked = destination, _unpacked_size([*ours, *theirs, *at_hand.values()], destination, self.client)
            if ours:
                try:
                    at_hand |= self.fetch(ours, self._needs(unpacked, theirs))
                except NoSpace:  # uv keeps no copy of a wheel, so there may still be room if uv downloads them
                    if installer != "uv":
                        raise
                    ours, theirs = [], [*ours, *theirs]
            if not ours:
                require_space(self._needs(unpacked, theirs))
        except IndexFailure as failure:
            # The installer may get through where we do not, as with a login that only it knows.
            context.on_event(Caution(f"The download is left to {installer}: {failure}"))
            return at_hand
        left = size_in_words(sum(link.size for link in theirs))
        context.on_event(Info(f"{installer} downloads {left} of large wheels") if theirs else Ended())
        return at_hand

    def _needs(self, unpacked: tuple[Path, int], theirs: Sequence[Link]) -> list[tuple[Path, int]]:
        """The room that the installer takes, by folder."""
        if self.job.installer.name == "uv":  # uv unpacks a wheel as it arrives, and keeps no copy
            return [unpacked]
        return [unpacked, (Path(tempfile.gettempdir()), sum(link.size for link in theirs))]

    def _stored(self, links: Mapping[str, Link]) -> dict[str, Path]:
        exists = (self.job.context.settings.cache_folder() / wheel_store.FOLDER).is_dir()
        store = self._store_in_cache if exists else None
        usable = {name: link for name, link in links.items() if self._can_hand_over(name)}
        return {name: store.path_of(link) for name, link in usable.items() if store and store.has(link)}

    def _large(self, links: Mapping[str, Link]) -> dict[str, Link]:
        """The links to large files, each with its size. That takes a request where the page did not give the size."""
        described: Mapping[Link, RemoteFile] = {}
        with suppress(IndexFailure):  # the files may all be small, and the installer will say what is wrong
            described = self.client.downloader().ask_about(link for link in links.values() if not link.size)
        large = {}
        for name, link in links.items():
            size = link.size
            if not size and link in described:
                size = described[link].size or 0
            if size >= LARGE_FILE:
                large[name] = link._replace(size=size)
        return large

    def _divide(self, links: Mapping[str, Link]) -> tuple[list[Link], list[Link]]:
        """The wheels that we are to download, and the wheels that the installer will."""
        installer = self.job.installer
        options = self.arguments.follow_up_options() if links else []
        has = ComputeOnce(lambda name: installer.has_in_cache(name, links[name], options))
        largest_first = sorted(links, key=lambda name: -links[name].size)
        with closing(ThreadPool()) as ahead:
            for name in largest_first:
                ahead.submit(has, name)
            largest = next((name for name in largest_first if self._can_hand_over(name) and not has(name)), None)
            is_quicker = largest is not None and self._is_quicker(links[largest], file_count=len(links))
            missing = [name for name in links if not has(name)]
        ours = [name for name in missing if is_quicker and self._can_hand_over(name)]
        return [links[name] for name in ours], [links[name] for name in missing if name not in ours]

    def _is_quicker(self, largest: Link, *, file_count: int) -> bool:
        downloader = self.client.downloader()
        if self.job.installer.name == "uv":
            return downloader.needs_more_connections(largest, FAST_ENOUGH_FOR_UV)
        return file_count > 1 or downloader.ask_about([largest])[largest].has_ranges  # pip fetches one file at a time

    def _can_hand_over(self, name: str) -> bool:
        """Whether the installer would take a local file, with the same result."""
        job, options = self.job, self.job.options
        if (
            self.resolution.missed_an_index
            or job.request.has_lock
            or (job.request.hashed and job.installer.name == "uv")  # uv prefers a link that shows the hash
            or (options.has("--no-index") and job.installer.name == "pip")  # pip is handed the files as an index
            or options.with_effect(Effect.REPORTS)
            or options.with_effect(Effect.HIDES_VENDOR_FILES)
        ):
            return False
        pin = next((pin for pin in self.resolution.pins if pin.name == name), None)
        return name not in job.rules.indexes and not (pin and self.arguments.by_url(pin))


# Sizes and downloads, for any operation


def sizes_of(job: Job, resolution: Resolution) -> dict[str, int]:
    """The size in bytes of each package's file. A file whose size cannot be learned is left out."""
    links = {name: package.files[0] for name, package in resolution.packages.items() if package.files}
    sizes = {name: link.size for name, link in links.items() if link.size}
    unknown = {name: link for name, link in links.items() if link.url and not link.size}
    with closing(job.open_client()) as client, suppress(IndexFailure, OSError):
        unknown = {name: link for name, link in unknown.items() if link.is_local or not client.offline}
        found = client.downloader().ask_about(unknown.values()) if unknown else {}
        sizes |= {name: size for name, link in unknown.items() if (size := found[link].size)}
    return sizes


def fetch_files(
    context: Context,
    downloader: Downloader,
    links: Mapping[Path, Link],
    scratch: Path,
    other_needs: Iterable[tuple[Path, int]] = (),
) -> dict[Path, str]:
    """Put each file at its path, and return their SHA-256. Unfinished files stay in `scratch`, for the next run.

    `other_needs` are the folders that the files are later installed into, each with the bytes that it must hold.
    """
    from .._index.downloads import partial_file_for

    context.on_event(Started("Asking for the files' sizes"))
    described = downloader.ask_about(links.values())
    files = {path: described[link] for path, link in links.items()}
    total = sum(file.size or 0 for file in files.values())
    earlier = sum(partial_file_for(file, scratch).received for file in files.values())
    require_space([(scratch, total - earlier), *other_needs])
    if not files:
        return {}
    amount = size_in_words(total) if all(file.size for file in files.values()) else f"at least {size_in_words(total)}"
    line = f"Downloading {amount} in {counted(len(files), 'file')}"
    context.on_event(Info(f"{line}, of which {size_in_words(earlier)} is here already" if earlier else line))
    try:
        return downloader.fetch(files, scratch, lambda done: context.on_event(Downloading(done, total)))
    except OSError as error:
        message = f"cannot save the download in {scratch}: {error.strerror or error}"
        raise SmartinstallError(message, [OTHER_DISK]) from None
