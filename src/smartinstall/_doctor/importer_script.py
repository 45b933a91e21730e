"""Tell a project's own modules from its packages as they are imported. `probe_script` loads this on Python 3.7+."""

from __future__ import annotations

import importlib
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Callable, Sequence


class OwnImporter:
    """A finder and a loader for `sys.meta_path`, which hands the project's own files to `walk`."""

    walk: Callable[[ModuleType, str], None]

    def __init__(self, folder: str) -> None:
        self._folder = os.path.realpath(folder) + os.sep
        self._environment = os.path.realpath(sys.prefix) + os.sep
        # setuptools' finder for distutils imports setuptools when it is asked, and never finds an own module.
        self._finders = [finder for finder in sys.meta_path if "distutils" not in type(finder).__module__]
        self.own: set[str] = set()
        self._hidden: dict[str, ModuleType] = {}  # the packages whose names the present script has own modules for
        self._checked: set[object] = set()
        self._broken: dict[str, BaseException] = {}

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if path is not None and name.rpartition(".")[0] not in self.own:
            return None
        # Finders that packages add later are not asked, as some of them ask every other finder in turn.
        finders = (finder for finder in self._finders if hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path) for finder in finders)), None)
        if spec is None or not self._is_own(spec):
            return None
        self.own.add(name)
        if isinstance(spec.loader, SourceFileLoader):
            spec.loader = self  # type: ignore[assignment]
        return spec

    def _is_own(self, spec: ModuleSpec) -> bool:
        places = [spec.origin] if spec.has_location else list(spec.submodule_search_locations or ())
        paths = (os.path.realpath(place) for place in places if place)
        return any(path.startswith(self._folder) and not path.startswith(self._environment) for path in paths)

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        self.walk(module, str(module.__file__))

    def import_top(self, name: str) -> None:
        """Import a top-level module as a new process would, though earlier scripts have shared this one."""
        if name in sys.modules and name not in self.own and (name, *sys.path) not in self._checked:
            self._checked.add((name, *sys.path))
            spec = None if name in sys.builtin_module_names else PathFinder.find_spec(name)
            if spec and spec.has_location and self._is_own(spec):
                for loaded in [loaded for loaded in sys.modules if loaded.partition(".")[0] == name]:
                    self._hidden[loaded] = sys.modules.pop(loaded)
        if name in self._broken:  # a second import of a package that failed half-way shows nothing
            raise self._broken[name]
        try:
            importlib.import_module(name)
        except Exception as error:
            if name not in self.own and getattr(error, "name", None) != name:
                self._broken[name] = error
            raise

    def reset(self) -> None:
        """Forget the own modules, as the next script may have others of the same names."""
        for name in self.own:
            sys.modules.pop(name, None)
        sys.modules.update(self._hidden)
        self.own, self._hidden, self._checked = set(), {}, set()
