"""Download files for an operation: say how much it is, make sure that it fits, and report progress."""

from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from .._model.errors import IndexFailure, SmartinstallError
from .._model.releases import Link
from .._model.text import counted, size_in_words
from .._resolve.resolution import Resolution
from .._system.disk import OTHER_DISK, require_space
from .base import Context
from .events import Downloading, Info, Started
from .indexes import open_indexes
from .job import Job

if TYPE_CHECKING:
    from .._index.downloads import Downloader


def sizes_of(job: Job, resolution: Resolution) -> dict[str, int]:
    """The size in bytes of each package's file. One whose size cannot be had is left out."""
    links = {name: package.files[0] for name, package in resolution.packages.items() if package.files}
    sizes = {name: link.size for name, link in links.items() if link.size}
    client, _ = open_indexes(job.context, job.installer, job.credentials, job.rules)
    unknown = {name: link for name, link in links.items() if link.url and not link.size}
    unknown = {name: link for name, link in unknown.items() if link.is_local or not client.offline}
    with closing(client), suppress(IndexFailure, OSError):
        found = client.downloader().ask_about(unknown.values()) if unknown else {}
        sizes |= {name: size for name, link in unknown.items() if (size := found[link].size)}
    return sizes


def fetch_files(
    context: Context,
    downloader: "Downloader",
    links: Mapping[Path, Link],
    scratch: Path,
    other_needs: Iterable[tuple[Path, int]] = (),
) -> dict[Path, str]:
    """Put each file at its path, and return their SHA-256. Unfinished ones stay in `scratch`, for the next run.

    `other_needs` are the folders that the files go on into, each with the bytes that it will have to hold.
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
