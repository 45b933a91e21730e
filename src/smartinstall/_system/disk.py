"""Sharing a folder with other runs, and making sure that a disk has room."""

import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .._model.errors import SmartinstallError
from .._model.text import listed, size_in_words


@contextmanager
def exclusively(folder: Path, on_wait: Callable[[], object]) -> Iterator[None]:
    """Keep other runs of ours out of `folder`. `on_wait` is called now and then while another has it."""
    from filelock import FileLock, Timeout

    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock")
    while not lock.is_locked:
        try:
            lock.acquire(timeout=0.2)
        except Timeout:
            on_wait()
    try:
        yield
    finally:
        lock.release()


def require_space(needs: Iterable[tuple[Path, int]]) -> None:
    """Each folder, which need not exist yet, is to take so many bytes. Those on one disk add up."""
    by_disk: dict[int, list[tuple[Path, int]]] = {}
    for folder, size in needs:
        nearest = next(each for each in (folder.absolute(), *folder.absolute().parents) if each.exists())
        if size:
            by_disk.setdefault(nearest.stat().st_dev, []).append((nearest, size))
    for shares in by_disk.values():
        folders, sizes = zip(*shares, strict=True)
        free = shutil.disk_usage(folders[0]).free
        if sum(sizes) > free:
            raise SmartinstallError(
                f"this takes {size_in_words(sum(sizes))} in {listed(folders)}, and {size_in_words(free)} is free there",
                ["Nothing was downloaded. Make room, or name another disk with TMPDIR or SMARTINSTALL_CACHE_DIR."],
            )


def size_of(path: Path) -> int:
    """Of a file, or of all that a folder holds. Another run may be removing some of it."""
    total = 0
    for each in path.rglob("*") if path.is_dir() else [path]:
        with suppress(OSError):
            total += each.stat().st_size if each.is_file() else 0
    return total
