"""Keep our dependencies' compiled modules out of this process.

Windows lets nobody replace a library that a process has loaded. Where smartinstall shares the environment, the
installer would fail with "Access is denied" on a package that we only happen to have imported.
"""

import sys
from collections.abc import Sequence
from importlib.machinery import (
    SOURCE_SUFFIXES,
    ExtensionFileLoader,
    FileFinder,
    ModuleSpec,
    PathFinder,
    SourceFileLoader,
)

# Each has Python source beside its compiled modules, or is one that requests and urllib3 use only if it imports.
_DISPENSABLE = {"charset_normalizer", "chardet", "tomli", "yaml", "simplejson", "_brotli", "backports", "zstandard"}


class _SourceOnly:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        if name.partition(".")[0] not in _DISPENSABLE:
            return None
        usual = PathFinder.find_spec(name, path)
        if usual is None or not isinstance(usual.loader, ExtensionFileLoader):
            return None
        for folder in path or sys.path:
            source = FileFinder(folder, (SourceFileLoader, SOURCE_SUFFIXES)).find_spec(name)
            if source and source.loader:
                return source
        raise ModuleNotFoundError(f"smartinstall does not load the compiled module {name}", name=name)


def avoid_compiled_modules() -> None:
    """For the command only: a program that calls the API decides for itself what it imports."""
    if _SourceOnly not in sys.meta_path:
        sys.meta_path.insert(0, _SourceOnly)
