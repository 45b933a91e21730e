"""A project's scripts, and the imports that each reaches through the project's own modules."""

import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import PurePosixPath
from typing import NamedTuple

from .._catalog.modules import module_table
from .code import ModuleCode, Use, read_code
from .files import MANIFEST, Checkout
from .package import OwnPackage

MOST_SCRIPTS = 200
_ROOT = PurePosixPath()
_MAIN_NAME = re.compile(
    r"(?:.*_)?(?:main|train|run|demo|app|cli|infer|inference|sample|predict|detect|generate|eval|evaluate|finetune)"
    r"|(?:main|train|run|inference|demo|generate|sample)_.*|__main__",
    re.I,
)
_SCRIPT_FOLDERS = (".", "src", "scripts", "tools", "bin")
_NO_SCRIPT = re.compile(r"setup|conftest|noxfile|hubconf|versioneer|__init__|.*_test")
_ASIDE = re.compile(
    r"tests?|testing|docs?|examples?|notebooks?|benchmarks?|third_?party|3rd_?party|externals?|vendor|deprecated|legacy",
    re.I,
)
# The standard modules of the Pythons that a project may get, though ours may lack them.
_STANDARD = {*sys.stdlib_module_names, "__main__", "imp", "distutils", "cgi", "asyncore", "audioop", "pipes", "tomllib"}


class Reached(NamedTuple):
    """An import from outside the project, or of an own module that only a build makes."""

    use: Use  # with an absolute module
    file: PurePosixPath  # where it is written
    folder: PurePosixPath | None = None  # for an own module: the folder that has its top-level package
    compiles: bool = False  # the own module compiles an extension as it is imported

    @property
    def is_third_party(self) -> bool:
        return self.folder is None and not is_standard(self.use.top)


@dataclass(eq=False)
class Script:
    name: str  # its path, or for the project's package that package's name
    is_main: bool
    is_package: bool = False
    imports: list[Reached] = field(default_factory=list)
    files: dict[PurePosixPath, ModuleCode] = field(default_factory=dict)  # itself, then the own modules that it reaches
    folders: set[PurePosixPath] = field(default_factory=set)  # those that must be on the path, besides its own
    module: str = ""  # the name for `python -m`, if it has relative imports and so cannot be run by its path

    @property
    def is_program(self) -> bool:
        """Whether running the file does anything. A command's module may only define a function."""
        code = next(iter(self.files.values()))
        return not self.is_package and (code.has_main or code.does_work)


def is_standard(module: str) -> bool:
    return module in _STANDARD


def find_scripts(checkout: Checkout, package: OwnPackage, programs: Sequence[str]) -> list[Script]:
    """The scripts and packages, the main ones first. `programs` are what the README runs."""
    modules = _OwnModules(checkout)
    candidates = [path for path in checkout.python_files if not _NO_SCRIPT.fullmatch(path.stem)]
    named = list(filter(None, (modules.program(name, candidates) for name in (*programs, *package.entry_modules))))
    packages = modules.packages(package.name) if package.is_installable else []

    own_projects = {path.parent for path in checkout.named(MANIFEST)} - {_ROOT, *(path.parent for path in named)}
    nearby = [path for path in candidates if len(path.parts) <= 3 and not own_projects.intersection(path.parents)]
    in_front = [path for path in nearby if not any(map(_ASIDE.fullmatch, path.parent.parts))]
    runnable = [path for path in (in_front or candidates)[:MOST_SCRIPTS] if modules.is_runnable(path)]

    in_sight = [path for path in runnable if str(path.parent) in _SCRIPT_FOLDERS]
    main = [*named, *_with_main_names(in_sight), *packages]
    main += [commands for path in packages if checkout.has(commands := path.with_name("__main__.py"))]
    shallowest = [path for path in runnable if len(path.parts) == len(runnable[0].parts)]
    main = main or in_sight or _with_main_names(shallowest) or shallowest or modules.packages("")
    main = main or [path for path in in_front if not path.parent.parts]
    # A package's module may end in a test of itself, and is no script for that.
    runnable = [path for path in runnable if _MAIN_NAME.fullmatch(path.stem) or modules.base_of(path) == path.parent]
    scripts = [_Walk(modules, path, is_main=path in main).run() for path in dict.fromkeys([*main, *runnable])]
    imported = {path for script in scripts for path in list(script.files)[1:]}
    return [script for script in scripts if script.is_main or next(iter(script.files)) not in imported]


def _with_main_names(paths: Sequence[PurePosixPath]) -> list[PurePosixPath]:
    """Beside main.py, main_moe.py is only a variation."""
    named = [path for path in paths if _MAIN_NAME.fullmatch(path.stem)]
    return [
        path for path in named if "_" not in path.stem or path.with_stem(path.stem.split("_")[0] or "_") not in named
    ]


class _OwnModules:
    """Finds modules in the project as Python's import system would."""

    def __init__(self, checkout: Checkout) -> None:
        self.checkout = checkout
        self.code = cache(lambda path: read_code(checkout.read(path)))
        self.file_of = cache(self._file_of)
        self._with_code = {folder for path in checkout.python_files for folder in path.parents}

    def _file_of(self, module: PurePosixPath) -> PurePosixPath | None:
        """The source of the module at this path, which has no suffix."""
        places = module / "__init__.py", module.parent / f"{module.name}.py"
        return next(filter(self.checkout.has, places), None)

    def is_folder(self, module: PurePosixPath) -> bool:
        """Whether Python would import this path as a namespace package with code in it."""
        return module in self._with_code

    def is_runnable(self, path: PurePosixPath) -> bool:
        code = self.code(path)
        return code.has_main or (code.does_work and not self.checkout.has(path.with_name("__init__.py")))

    def base_of(self, path: PurePosixPath) -> PurePosixPath:
        """The folder above the outermost package that holds a file."""
        packages = (
            folder for folder in path.parents if folder == _ROOT or not self.checkout.has(folder / "__init__.py")
        )
        return next(packages)

    def program(self, name: str, candidates: Sequence[PurePosixPath]) -> PurePosixPath | None:
        """The file that a command runs, perhaps after a `cd`. `name` is a path or a module."""
        module = name.replace(".", "/")
        endings = [name] if name.endswith(".py") else [f"{module}.py", f"{module}/__main__.py"]
        found = [path for path in candidates for ending in endings if f"/{path}".endswith(f"/{ending}")]
        exact = [path for path in found if str(path).removeprefix("src/") in endings]
        return next(iter(exact or (found if name.endswith(".py") and len(found) == 1 else ())), None)

    def packages(self, project: str) -> list[PurePosixPath]:
        """The `__init__.py` of the package that is named like the project, or else of every top-level package."""
        files = [path for path in self.checkout.python_files if path.name == "__init__.py" and path.parent.parts]
        tops = [
            path for path in files if str(path.parent.parent) in (".", "src") and not _ASIDE.fullmatch(path.parts[-2])
        ]
        return [path for path in tops if path.parts[-2].lower().replace("_", "-") in project] or tops

    def find(self, use: Use, folders: Sequence[PurePosixPath]) -> PurePosixPath | None:
        """The first of the folders that has the module. One without `__init__.py` loses to an installed one."""
        for folder in folders:
            if self.file_of(folder / use.top):
                return folder
        is_rivalled = is_standard(use.top) or module_table().rows_for(use.module)
        for folder in folders:
            inner = folder.joinpath(*use.full_name.split(".")[:2])
            has_inner = inner.name != use.top and (self.file_of(inner) or self.is_folder(inner))
            if self.is_folder(folder / use.top) and (has_inner or not is_rivalled):
                return folder
        return None

    def find_anywhere(self, use: Use, near: PurePosixPath) -> PurePosixPath | None:
        folders = sorted(self._with_code, key=lambda folder: (folder not in near.parents, len(folder.parts), folder))
        return self.find(use, [folder for folder in folders if not self.checkout.has(folder / "__init__.py")] + folders)


class _Walk:
    """Follows one script's imports in the order in which Python would."""

    def __init__(self, modules: _OwnModules, path: PurePosixPath, *, is_main: bool) -> None:
        self._modules, self._path, is_package = modules, path, path.name == "__init__.py"
        self._script = Script(path.parent.name if is_package else str(path), is_main, is_package)
        self._base, code = modules.base_of(path), modules.code(path)
        if any(use.module.startswith(".") for use in code.uses):
            self._script.module = _module_name(path, self._base).removesuffix(".__main__")
        # A file in a package that imports that package is run with -m, and so has no folder of its own on the path.
        outermost = path.relative_to(self._base).parts[0]
        is_member = is_package or self._script.module or any(use.top == outermost for use in code.uses)
        self._folders = [*([] if is_member else [path.parent]), self._base, _ROOT, PurePosixPath("src")]
        self._added_folders: set[str] = set()

    def run(self) -> Script:
        # A stack takes the place of recursion, as a chain of imports may be hundreds long.
        stack = [self._enter(self._path, self._base)]
        while stack:
            if entry := next(stack[-1], None):
                stack.append(self._enter(*entry))
            else:
                stack.pop()
        if self._script.is_package or self._script.module:
            self._script.folders.add(self._base)
        return self._script

    def _enter(self, path: PurePosixPath, base: PurePosixPath) -> Iterator[tuple[PurePosixPath, PurePosixPath]]:
        """Record a file's imports, and yield each own file that it imports, with the folder that this is found in."""
        if path in self._script.files:
            return
        code = self._script.files[path] = self._modules.code(path)
        self._added_folders |= code.added_folders
        for use in (*code.uses, *(code.uses_as_script if path == self._path else ())):
            own_alternatives = [tried for tried in use.unless if self._locate(tried, path, base)]
            for taken in own_alternatives or [use]:
                if found := self._locate(taken, path, base):
                    yield from self._own_files(*found, path)
                else:
                    self._script.imports.append(Reached(taken, path))
        if code.compiles:
            self._script.imports.append(Reached(Use(_module_name(path, base)), path, base, compiles=True))

    def _locate(self, use: Use, importer: PurePosixPath, base: PurePosixPath) -> tuple[Use, PurePosixPath] | None:
        """An import of an own module, made absolute, and the folder that it is found in. None for any other."""
        if dots := len(use.module) - len(use.module.lstrip(".")):
            package = importer.parent.parts[: max(0, len(importer.parent.parts) - dots + 1)]
            base = base if len(package) > len(base.parts) else PurePosixPath(*package[:-1])
            parts = [*package[len(base.parts) :], *filter(None, use.module.split("."))]
            return use._replace(module=".".join(parts) or use.name, name=use.name if parts else ""), base
        modules = self._modules
        folder = modules.find(use, self._folders[:1] if is_standard(use.top) else self._folders)
        if folder is None and not is_standard(use.top):
            folder = modules.find_anywhere(use, importer)
            is_known = module_table().rows_for(use.full_name) or use.top in module_table().elsewhere
            if folder is not None and is_known and folder.name not in self._added_folders:
                return None
        if folder is not None and folder != self._path.parent:
            self._script.folders.add(folder)
        return None if folder is None else (use, folder)

    def _own_files(
        self, use: Use, base: PurePosixPath, importer: PurePosixPath
    ) -> Iterator[tuple[PurePosixPath, PurePosixPath]]:
        modules, module = self._modules, base
        for part in use.module.split("."):
            module /= part
            file = modules.file_of(module)
            if file:
                yield file, base
            elif not modules.is_folder(module):
                self._script.imports.append(Reached(Use(use.module, line=use.line), importer, base))
                return
            if file and file.name != "__init__.py":
                return
        if use.name and (file := modules.file_of(module / use.name)):
            yield file, base


def _module_name(path: PurePosixPath, base: PurePosixPath) -> str:
    return ".".join(path.relative_to(base).with_suffix("").parts).removesuffix(".__init__")
