"""The large wheels that were downloaded for an install, kept for the next one up to a limit."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from .._model.releases import Link
from .._system.disk import LOCK, exclusively, size_of
from .._system.files import final_name
from .partial_file import hash_of

FOLDER = "wheels-v1"
_UNHASHED = "unhashed"
# The names that the store gives. The user may keep other things in the same folder.
_WHEEL_FOLDER = re.compile(rf"[0-9a-fA-F]{{32}}|{_UNHASHED}-[0-9a-f]{{16}}")
_PARTIAL_FILE = re.compile(r".+\.whl\.part(?:\.json)?")
_MARK = re.compile(r"[0-9a-f]{16}")


class WheelStore:
    """A folder for each wheel, named by its hash. Several runs may use it at once."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self.scratch, self._users = self.folder / "partial", self.folder / "users"
        # Without a hash, nothing shows that a wheel is the one that another run wants, so it goes into a folder of this
        # run's own.
        self._unhashed = f"{_UNHASHED}-{os.urandom(8).hex()}"

    def path_of(self, link: Link) -> Path:
        return self.folder / (link.sha256[:32] or self._unhashed) / link.filename

    def has(self, link: Link) -> bool:
        path = self.path_of(link)
        if not (link.sha256 and path.is_file() and hash_of(path) == link.sha256):
            return False
        with suppress(OSError):
            os.utime(path.parent)  # marks the folder, as uv recognises an unpacked wheel by the file's own time
        return True

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keep every run from trimming the store during the block, as an installer may be reading its wheels."""
        from filelock import FileLock

        mark = self._users / os.urandom(8).hex()
        lock = FileLock(mark)
        with exclusively(self._users):
            lock.acquire()
        try:
            yield
        finally:
            lock.release()
            with suppress(OSError):
                mark.unlink()

    @contextmanager
    def downloading(self, links: Iterable[Link], on_wait: Callable[[], object]) -> Iterator[None]:
        """Keep other runs from these files. Every run locks them in the same order, so that no two can deadlock."""
        with ExitStack() as locks:
            for filename in sorted({link.filename for link in links}):
                locks.enter_context(exclusively(self.scratch, on_wait, part=filename))
            yield

    def size(self) -> int:
        return sum(map(size_of, self._files()))

    def trim(self, limit: int) -> bool:
        """Remove what was used longest ago, down to `limit` bytes. False if another run is in the way."""
        if not self._users.is_dir() and not self._files():
            return True
        with exclusively(self._users):
            if any(_is_held(mark) for mark in self._users.iterdir() if _MARK.fullmatch(mark.name)):
                return False
            self._remove_beyond(limit)
        return True

    def _remove_beyond(self, limit: int) -> None:
        for lock in self.scratch.glob(f"{LOCK}*.whl"):
            lock.unlink()
        kept = 0
        for path in sorted(self._files(), key=self._last_use, reverse=True):
            size = size_of(path)
            if limit and kept + size <= limit and not path.parent.name.startswith(_UNHASHED):
                kept += size
            else:
                with suppress(OSError):  # the folder stays if it holds more
                    path.unlink()
                    path.parent.rmdir()

    def _files(self) -> list[Path]:
        """The wheels, and the parts of those that are unfinished."""
        wheels = [path for path in self.folder.glob("*/*.whl") if _WHEEL_FOLDER.fullmatch(path.parent.name)]
        return wheels + [path for path in self.scratch.glob("*") if _PARTIAL_FILE.fullmatch(final_name(path))]

    def _last_use(self, path: Path) -> float:
        return (path if path.parent == self.scratch else path.parent).stat().st_mtime


def _is_held(mark: Path) -> bool:
    """Whether a running process holds this mark. A mark that a killed run left behind is removed."""
    from filelock import FileLock, Timeout

    try:
        with FileLock(mark, timeout=0):
            pass
    except Timeout:
        return True
    mark.unlink(missing_ok=True)
    return False
