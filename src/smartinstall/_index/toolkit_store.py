"""The CUDA toolkits that were fetched for a compile, kept for the next one up to a limit."""

import os
import re
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from .._model.metadata import Toolkit
from .._model.text import dotted, numbers
from .._system.disk import exclusively, size_of
from .wheel_store import WheelStore

FOLDER = "toolkits-v1"
# The user may keep other things in the same folder. A home folder may be shared by computers of several platforms.
_TOOLKIT = re.compile(r"cuda-(?P<release>[0-9]+\.[0-9]+)-(?P<platform>[a-z]+-\w+)(?:-libraries)?")


class ToolkitStore(WheelStore):
    """A folder for each toolkit. It gets and loses its name in one step, so it is whole or absent."""

    def releases(self, platform: str) -> set[tuple[int, ...]]:
        names = (_TOOLKIT.fullmatch(path.name) for path in self._files())
        return {numbers(found["release"]) for found in names if found and found["platform"] == platform}

    def home_of(self, toolkit: Toolkit, platform: str) -> Path:
        """The toolkit's folder, which may not exist yet. One with the libraries serves every torch."""
        name = f"cuda-{dotted(toolkit.release)}-{platform}"
        with_libraries = self.folder / f"{name}-libraries"
        return with_libraries if toolkit.with_libraries or with_libraries.is_dir() else self.folder / name

    def provide(self, home: Path, fetch: Callable[[Path], Path], on_wait: Callable[[], object]) -> None:
        """Make `home` exist. `fetch` is given an empty folder, and returns the folder within it that is the toolkit."""
        with exclusively(self.scratch, on_wait, part=home.name):
            if not home.is_dir():
                with tempfile.TemporaryDirectory(dir=self.scratch, ignore_cleanup_errors=True) as folder:
                    fetch(Path(folder)).rename(home)
        with suppress(OSError):
            os.utime(home)

    def size(self) -> int:
        return sum(map(_size_of_toolkit, self._files()))

    def _remove_beyond(self, limit: int) -> None:
        kept = 0
        for home in sorted(self._files(), key=lambda path: path.stat().st_mtime, reverse=True):
            size = _size_of_toolkit(home)
            if limit and kept + size <= limit:
                kept += size
            else:
                self.scratch.mkdir(exist_ok=True)
                home.rename(self.scratch / os.urandom(8).hex())
        shutil.rmtree(self.scratch, ignore_errors=True)  # along with what a killed run left there

    def _files(self) -> list[Path]:
        return [path for path in self.folder.glob("cuda-*") if _TOOLKIT.fullmatch(path.name)]


def _size_of_toolkit(home: Path) -> int:
    """A library has several links to it, which take no room."""
    return sum(size_of(path) for path in home.rglob("*") if path.is_file() and not path.is_symlink())
