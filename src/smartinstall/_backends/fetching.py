"""Download files for an operation: say how much it is, make sure that it fits, and report progress."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from .._model.errors import SmartinstallError
from .._model.releases import Link
from .._model.text import counted, size_in_words
from .._system.disk import OTHER_DISK, require_space
from .base import Context, Downloading, Info, Started

if TYPE_CHECKING:
    from .._index.downloads import Downloader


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
