"""Sharing a folder with other runs, and making sure that a disk has room."""

import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .._model.errors import SmartinstallError
from .._model.text import listed, size_in_words
from .process import still_waiting

OTHER_DISK = "Make room, or name another disk with TMPDIR or SMARTINSTALL_CACHE_DIR."


@contextmanager
def exclusively(folder: Path, on_wait: Callable[[], object] = lambda: None, *, part: str = "") -> Iterator[None]:
    """Keep other runs of ours out of `folder`, or out of one `part` of it. `on_wait` is called if another has it."""
    from filelock import FileLock, Timeout

    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / f".lock{part}")
    with suppress(Timeout):
        lock.acquire(timeout=0)
    if not lock.is_locked:
        on_wait()
    while not lock.is_locked:
        try:
            lock.acquire(timeout=0.2)
        except Timeout:
            still_waiting()
    try:
        yield
    finally:
        lock.release()


class NoSpace(SmartinstallError):
    """A disk is too small for what is about to be downloaded."""


def require_space(needs: Iterable[tuple[Path, int]]) -> None:
    """`needs` are folders, which need not exist yet, each with the bytes that go into it. Those on one disk add up."""
    by_disk: dict[int, list[tuple[Path, int]]] = {}
    for folder, size in needs:
        nearest = _nearest_existing(folder)
        if size:
            by_disk.setdefault(nearest.stat().st_dev, []).append((nearest, size))
    for shares in by_disk.values():
        folders, sizes = zip(*shares, strict=True)
        free = free_space(folders[0])
        if sum(sizes) > free:
            raise NoSpace(
                f"this takes {size_in_words(sum(sizes))} in {listed(folders)}, and {size_in_words(free)} is free there",
                [f"Nothing was downloaded. {OTHER_DISK}"],
            )


def free_space(folder: Path) -> int:
    return shutil.disk_usage(_nearest_existing(folder)).free


def _nearest_existing(folder: Path) -> Path:
    return next(each for each in (folder.absolute(), *folder.absolute().parents) if each.exists())


def size_of(path: Path) -> int:
    """Of a file, or of all that a folder holds. Another run may be removing some of it."""
    total = 0
    for each in path.rglob("*") if path.is_dir() else [path]:
        with suppress(OSError):
            total += each.stat().st_size if each.is_file() else 0
    return total
