"""Sharing a folder with other runs, and making sure that a disk has room."""

import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .._model.errors import SmartinstallError
from .._model.text import listed, size_in_words
from .process import still_waiting

LOCK = ".lock"
OTHER_DISK = "Make room, or name another disk with TMPDIR or SMARTINSTALL_CACHE_DIR."


@contextmanager
def exclusively(folder: Path, on_wait: Callable[[], object] = lambda: None, *, part: str = "") -> Iterator[None]:
    """Lock `folder`, or one `part` of it, against our other runs. `on_wait` is called if another run has the lock."""
    from filelock import FileLock, Timeout

    lock = FileLock(folder / f"{LOCK}{part}")

    def acquire(seconds: float) -> bool:
        folder.mkdir(parents=True, exist_ok=True)
        with suppress(Timeout, FileNotFoundError):  # the run that had the folder may remove it
            lock.acquire(timeout=seconds)
        return lock.is_locked

    if not acquire(0):
        on_wait()
        while not acquire(0.2):
            still_waiting()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def scratch_folder(folder: Path, on_wait: Callable[[], object]) -> Iterator[None]:
    """A folder of files for one run at a time. It is removed after a success, and otherwise kept for the next run."""
    with exclusively(folder, on_wait):
        yield
        # The lock goes last, as a waiting run may start as soon as it is gone.
        for path in sorted(folder.iterdir(), key=lambda path: path.name == LOCK):
            with suppress(OSError):
                path.unlink()
    with suppress(OSError):
        if sys.platform == "win32":  # where a lock can be removed only while nobody holds it
            (folder / LOCK).unlink(missing_ok=True)
        folder.rmdir()


class NoSpace(SmartinstallError):
    """A disk is too small for what is about to be downloaded."""


def require_space(needs: Iterable[tuple[Path, int]]) -> None:
    """Raise NoSpace unless each disk can hold its `needs`: folders, which need not exist yet, with their bytes."""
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


def has_space(needs: Iterable[tuple[Path, int]]) -> bool:
    try:
        require_space(needs)
    except NoSpace:
        return False
    return True


def free_space(folder: Path) -> int:
    return shutil.disk_usage(_nearest_existing(folder)).free


def _nearest_existing(folder: Path) -> Path:
    return next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())


def size_of(path: Path) -> int:
    """The bytes in a file, or in all the files of a folder, some of which another run may be removing."""
    total = 0
    files = path.rglob("*") if path.is_dir() else [path]
    for file in files:
        with suppress(OSError):
            total += file.stat().st_size if file.is_file() else 0
    return total
