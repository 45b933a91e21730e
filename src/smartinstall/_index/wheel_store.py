"""The large wheels that were downloaded for an install, kept for the next one up to a limit."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import takewhile
from pathlib import Path

from .._model.releases import Link
from .._system.disk import exclusively, size_of
from .partial_file import hash_of

FOLDER = "wheels-v1"
_UNHASHED = "unhashed"


class WheelStore:
    """A folder for each wheel, named by its hash. Several runs may use it at once."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self.scratch, self._users = self.folder / "partial", self.folder / "users"
        # Nothing shows that such a wheel is the one which another run wants, so no other run may see it.
        self._unhashed = f"{_UNHASHED}-{os.urandom(8).hex()}"

    def path_of(self, link: Link) -> Path:
        return self.folder / (link.sha256[:32] or self._unhashed) / _with_higher_build_tag(link.filename)

    def has(self, link: Link) -> bool:
        path = self.path_of(link)
        if not (link.sha256 and path.is_file() and hash_of(path) == link.sha256):
            return False
        with suppress(OSError):
            os.utime(path.parent)  # not the file's own time, by which uv recognises what it has unpacked
        return True

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Nothing is removed meanwhile, as an installer may be reading it."""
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
        """Keep other runs from these files. All lock them in one order, so that two cannot wait for each other."""
        with ExitStack() as locks:
            for filename in sorted({link.filename for link in links}):
                locks.enter_context(exclusively(self.scratch, on_wait, part=filename))
            yield

    def trim(self, limit: int) -> bool:
        """Remove what was used longest ago, down to `limit` bytes. False if another run is in the way."""
        if not self.folder.is_dir():
            return True
        with exclusively(self._users):
            if any(map(_is_held, self._users.glob("[!.]*"))):
                return False
            entries = [path for path in self.folder.iterdir() if path not in (self.scratch, self._users)]
            entries += self.scratch.glob("[!.]*")
            for lock in self.scratch.glob(".lock*"):
                lock.unlink()
            kept = 0
            for path in sorted(entries, key=lambda each: each.stat().st_mtime, reverse=True):
                size = size_of(path)
                if limit and kept + size <= limit and not path.name.startswith(_UNHASHED):
                    kept += size
                elif path.is_dir():
                    shutil.rmtree(path, ignore_errors=True)
                else:
                    path.unlink()
        return True


def _is_held(mark: Path) -> bool:
    """One that a killed run left behind is removed."""
    from filelock import FileLock, Timeout

    try:
        with FileLock(mark, timeout=0):
            pass
    except Timeout:
        return True
    mark.unlink(missing_ok=True)
    return False


def _with_higher_build_tag(filename: str) -> str:
    """The same wheel's name with a higher build tag.

    Of two files that are alike pip takes the index's, and would download it again. A higher build tag makes pip and
    uv take ours in the same run that resolves everything else, and it shows nowhere in what they install.
    """
    name, version, *build, python, abi, platform = filename.split("-")
    digits = "".join(takewhile(str.isdigit, "".join(build)))
    return "-".join([name, version, str(int(digits or 0) + 1), python, abi, platform])
