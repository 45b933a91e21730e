"""Which module a program imports in order to use an installed distribution, and which distribution has a module.

`importlib.metadata.packages_distributions` cannot serve. It reads only the running Python's distributions, knows only
top-level names, and does not look into the folders of editable installs.
"""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from .distributions import Distribution

_MODULE_FILE = re.compile(r"(\w+)(?:\.py|(?:\.[\w-]+)?\.(?:so|pyd))")
# What careless wheels put at the top level beside their real package. Importing some of these runs a program.
_STRAYS = re.compile(
    r"_.*|(?:unit_?)?tests?(?:_.*)?|.*_tests?|testing|conftest|docs?|examples?|samples?|demos?|tutorials?|notebooks?"
    r"|benchmarks?|scripts?|tools|bin|build|setup|ez_setup|versioneer|noxfile|manage|main|sitecustomize",
    re.I,
)


def main_module(distribution: Distribution) -> str | None:
    """The module that is named like the distribution, or else its largest package. None if it has no module."""
    files = list(_module_files(distribution))
    packages = {file[:-1] for file in files if file[-1] == "__init__"}
    # A namespace such as `google` imports whatever is broken below it, so the packages inside it count instead.
    sizes = Counter(_outermost(file, packages) for file in files if file != ("__init__",))
    name = _letters(distribution.name)
    named = [module for module in sizes if _letters("".join(module)) == name and not module[0].startswith("_")]
    if named:
        return ".".join(max(named, key=sizes.__getitem__))
    public = [module for module in sizes if not any(map(_STRAYS.fullmatch, module))]
    if real_packages := [module for module in public if module in packages]:
        return ".".join(max(real_packages, key=lambda module: (-len(module), sizes[module])))
    # Loose files may be scripts, or libraries that only look like extension modules. Of several, the name decides.
    python_files = {path.partition("/")[0].removesuffix(".py") for path in _paths(distribution) if path.endswith(".py")}
    tops = dict.fromkeys(module[0] for module in public if len(module) == 1 or module[0] in python_files)
    if len(public) == 1 and public[0][0] in python_files:
        return ".".join(public[0])
    return next((top for top in tops if len(_letters(top)) > 1 and _letters(top) in name), None)


def outermost_modules(distribution: Distribution) -> list[str]:
    """The packages and lone modules, one of which any use of the distribution imports first. No namespace is one."""
    files = list(_module_files(distribution))
    packages = {file[:-1] for file in files if file[-1] == "__init__"}
    modules = {_outermost(file, packages) for file in files if file != ("__init__",)}
    return sorted(map(".".join, modules))


def owner_of(module: str, distributions: Mapping[str, Distribution]) -> Distribution | None:
    """The distribution that installed this module or package. None for a namespace that several share."""
    parts = tuple(module.split("."))
    owners = [
        distribution
        for distribution in distributions.values()
        if any(file[: len(parts)] == parts for file in _module_files(distribution, within=parts[0]))
    ]
    return owners[0] if len(owners) == 1 else None


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _outermost(file: tuple[str, ...], packages: set[tuple[str, ...]]) -> tuple[str, ...]:
    """The outermost regular package that holds a module, or else the module itself."""
    return next((file[:length] for length in range(1, len(file)) if file[:length] in packages), file)


def _module_files(distribution: Distribution, within: str = "") -> Iterator[tuple[str, ...]]:
    """The distribution's modules, each as the parts of its dotted name. A package's parts end in `__init__`.

    To save work, files whose paths do not start with `within` are passed over.
    """
    for path in _paths(distribution):
        if path.startswith(within):
            *folders, file = path.split("/")
            found = _MODULE_FILE.fullmatch(file)
            if found and all(part.isidentifier() for part in (*folders, found[1])):
                yield *folders, found[1]


def _paths(distribution: Distribution) -> list[str]:
    """The paths of the distribution's files, relative to the folder that they are imported from."""
    recorded = [row[0].replace("\\", "/") for row in distribution.read_record()]
    source, site = distribution.read_source(), distribution.info.parent
    if recorded and not source:
        return recorded
    # An editable install records only a pointer to its code, and conda and Linux distributions may record nothing.
    folders = [*_folders_in(site / path for path in recorded if path.endswith(".pth"))]
    folders += [source, source / "src"] if source else [site]
    names = _lines(distribution.info / "top_level.txt")
    names += [distribution.name.replace("-", separator) for separator in "_/"]
    found = [
        path
        for name in dict.fromkeys(names)
        for path in (f"{name}/__init__.py", f"{name}.py")
        if any(os.path.isfile(folder / path) for folder in folders)  # noqa: PTH113 (it never raises)
    ]
    return [*found, *(path for path in recorded if not path.startswith("__editable__"))]


def _folders_in(pth_files: Iterable[Path]) -> Iterator[Path]:
    for file in pth_files:
        yield from (file.parent / line for line in _lines(file) if not line.startswith(("#", "import ")))


def _lines(path: Path) -> list[str]:
    with suppress(OSError):
        return [line.strip() for line in path.read_text("utf-8", "replace").splitlines() if line.strip()]
    return []
