"""The *loader*: a module in an environment that loads NVIDIA's libraries just before a package that needs them.

It is `loader_script.py` with one more line, which lists the packages. A .pth file starts it, or from Python 3.15 a
.start file (PEP 829). It belongs to no distribution, so `pip freeze` does not show it and `uv sync` leaves it alone.
"""

import ast
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .._system.files import write_all

MODULE = "_smartinstall_loader"
_LAST_LINE = "PACKAGES = "
_PTH = f"import {MODULE}; {MODULE}.start()\n"


class LoaderEntry(NamedTuple):
    """What the loader does for one distribution. Paths are relative to the loader's folder, if they are below it."""

    metadata: str  # how the path of the distribution's .dist-info folder starts, whatever its version
    modules: Sequence[str]  # importing any of these sets the loader to work
    libraries: Sequence[str] = ()  # the files to load, each after those that it needs
    wheels: Sequence[str] = ()  # NVIDIA's distributions that the entry relies on
    variables: Mapping[str, str] = {}  # `{site}` stands for the loader's folder
    gfx_overrides: Mapping[str, str] = {}  # for an AMD card's version, such as 10.3.1, the version to run as
    named: Sequence[str] = ()  # those of `wheels` that the user asked for too, which the installer's marks cannot tell

    def does_same_as(self, other: "LoaderEntry | None") -> bool:
        return other is not None and self._replace(named=()) == other._replace(named=())

    def anchored_at(self, folder: Path) -> "LoaderEntry":
        """This entry of the loader in `folder`, as a loader in any other folder has to have it."""
        return self._replace(
            metadata=str(folder / self.metadata),
            libraries=[str(folder / path) for path in self.libraries],
            variables={name: value.replace("{site}", str(folder)) for name, value in self.variables.items()},
        )


def read_loader(folders: Iterable[Path], seen_from: Path | None = None) -> dict[str, LoaderEntry]:
    """The entries by distribution, of the first loader in these folders. A damaged loader has none.

    With `seen_from`, their paths hold for a loader in that folder.
    """
    for folder in folders:
        with suppress(OSError, ValueError, SyntaxError, TypeError, AttributeError):
            last_line = (folder / f"{MODULE}.py").read_text("ascii").rpartition(f"\n{_LAST_LINE}")[2]
            entries = {name: LoaderEntry(**entry) for name, entry in ast.literal_eval(last_line).items()}
            if seen_from in (None, folder):
                return entries
            return {name: entry.anchored_at(folder) for name, entry in entries.items()}
    return {}


def is_started(folders: Iterable[Path]) -> bool:
    paths = (folder / f"{MODULE}.pth" for folder in folders)
    return any(path.is_file() and path.read_bytes() == _PTH.encode() for path in paths)


def write_loader(folder: Path, entries: Mapping[str, LoaderEntry]) -> bool:
    """With no entries, the loader is removed. Returns whether anything changed."""
    module = folder / f"{MODULE}.py"
    packages = {name: entries[name]._asdict() for name in sorted(entries)}
    script = Path(__file__).with_name("loader_script.py").read_text("ascii") if entries else ""
    texts = {
        module: f"{script}{_LAST_LINE}{packages!a}\n",
        module.with_suffix(".pth"): _PTH,
        module.with_suffix(".start"): f"{MODULE}:start\n",
    }
    files = {path: text.encode() if entries else None for path, text in texts.items()}
    if all(data == (path.read_bytes() if path.is_file() else None) for path, data in files.items()):
        return False
    stale_bytecode = dict.fromkeys(folder.glob(f"__pycache__/{MODULE}.*.pyc"))
    # The files that start the module are the last to come and the first to go.
    write_all({**stale_bytecode, **(files if entries else dict(reversed(files.items())))})
    return True
