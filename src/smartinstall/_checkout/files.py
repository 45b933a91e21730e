"""A project's folder, and the files in it that say what it needs."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePosixPath

from .._formats.record import digest
from .._model.errors import UsageError
from .._system.cache import stamp
from .._system.files import decode, read_bytes

FILE_LIMIT = 20_000
SIZE_LIMIT = 4 * 2**20
MANIFEST = re.compile(
    r"setup\.(?:py|cfg)|pyproject\.toml|Pipfile|(?:[\w.-]*requirements?[\w.-]*|reqs)\.(?:txt|in)"
    r"|(?:[\w.-]*[_.-])?(?:env|environment|conda)(?:[_.-][\w.-]*)?\.ya?ml",
    re.I,
)
INSTRUCTIONS = re.compile(
    r"(?:readme|install|[\w-]*(?:started|setup|develop|usage))[\w.-]*\.(?:md|rst|txt)|readme|install"
    r"|dockerfile[\w.-]*|[\w.-]+\.dockerfile|(?:install|setup|requirements)[\w.-]*\.sh",
    re.I,
)
_OTHERS = re.compile(r"\w[\w.-]*\.py|pylock.*\.toml|\w+\.lock|\.python-version")
_SKIPPED_FOLDERS = re.compile(r"\..*|__pycache__|node_modules|site-packages|build|dist|.*\.egg-info")
_ENVIRONMENT_MARKS = {"pyvenv.cfg", "conda-meta"}
# A data set may have millions of files. So the walk enters only this many folders in a row that hold no Python.
_FOLDERS_WITHOUT_CODE = 2


class Checkout:
    """Paths are relative to `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    def around(cls, start: Path) -> "Checkout | None":
        """The project that a folder belongs to: the nearest one with a manifest in its repository, or else all of that.

        Outside a repository it is the folder itself, if that has a manifest or a Python file.
        """
        start = Path(os.path.normpath(start.absolute()))
        folders = up_to_repository(start)
        if not (folders[-1] / ".git").exists() or folders[-1] == Path.home():
            names = [path.name for path in start.iterdir()]
            return cls(start) if any(MANIFEST.fullmatch(name) or name.endswith(".py") for name in names) else None
        with_manifest = (
            folder for folder in folders if any(MANIFEST.fullmatch(path.name) for path in folder.iterdir())
        )
        checkout = cls(next(with_manifest, folders[-1]))
        return checkout if checkout.python_files or checkout.named(MANIFEST) else None

    @cached_property
    def files(self) -> list[PurePosixPath]:
        """The Python files, manifests and instructions, the shallowest first."""
        files: list[PurePosixPath] = []
        for path in self._walk(PurePosixPath(), _FOLDERS_WITHOUT_CODE):
            files.append(path)
            if len(files) > FILE_LIMIT:
                raise UsageError(f"{self.folder} has over {FILE_LIMIT} Python files; run this in one project's folder")
        return sorted(files, key=lambda path: (len(path.parts), path))

    def _walk(self, folder: PurePosixPath, allowance: int) -> Iterator[PurePosixPath]:
        entries: list[os.DirEntry[str]] = []
        with suppress(OSError), os.scandir(self.folder / folder) as listing:
            entries = list(listing)
        if folder.parts and any(entry.name in _ENVIRONMENT_MARKS for entry in entries):
            return
        names = [entry.name for entry in entries if _is_wanted(folder, entry.name) and entry.is_file()]
        yield from (folder / name for name in names)
        has_code = not folder.parts or any(name.endswith(".py") for name in names)
        allowance = _FOLDERS_WITHOUT_CODE if has_code else allowance - 1
        for entry in entries if allowance else ():
            if entry.is_dir(follow_symlinks=False) and not _SKIPPED_FOLDERS.fullmatch(entry.name):
                yield from self._walk(folder / entry.name, allowance)

    @cached_property
    def python_files(self) -> list[PurePosixPath]:
        return [path for path in self.files if path.suffix == ".py"]

    def named(self, pattern: re.Pattern[str]) -> list[PurePosixPath]:
        return [path for path in self.files if pattern.fullmatch(path.name)]

    def has(self, path: PurePosixPath | str) -> bool:
        return os.path.isfile(self.folder / path)  # noqa: PTH113 (it never raises)

    def read(self, path: PurePosixPath | str) -> str:
        """The text of a file. It is empty for one that is missing, unreadable or past the limit."""
        with suppress(UsageError):
            return decode(read_bytes(self.folder / path, SIZE_LIMIT), "replace").text.replace("\r\n", "\n")
        return ""

    def stamp(self) -> str:
        """A digest that changes when any of `files` does, or one is added."""
        return digest(list(map(str, self.files)), stamp(*(self.folder / path for path in self.files)))


def up_to_repository(start: Path) -> list[Path]:
    """A folder and those above it, as far as the top of its git repository, if it is in one."""
    folders = [start, *start.parents]
    top = next((place for place, folder in enumerate(folders) if os.path.exists(folder / ".git")), len(folders))  # noqa: PTH110
    return folders[: top + 1]


def _is_wanted(folder: PurePosixPath, name: str) -> bool:
    is_listed = folder.name == "requirements" and name.endswith(".txt")
    return is_listed or any(pattern.fullmatch(name) for pattern in (_OTHERS, MANIFEST, INSTRUCTIONS))
