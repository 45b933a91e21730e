"""Imports run one way. A room is a top-level module or folder of the package."""

import ast
from collections import Counter
from graphlib import TopologicalSorter
from importlib.util import resolve_name

import pytest
from support import ROOT

SOURCE = ROOT / "src"
# Each may import only from those after it.
ROOMS = [
    "__main__",
    "__init__",
    "_cli",
    "_api",
    "_operations",
    "_doctor",
    "_conda",
    "_jobs",
    "_installers",
    "_planner",
    "_builds",
    "_checkout",
    "_formats",
    "_environment",
    "_index",
    "_inspect",
    "_catalog",
    "_machine",
    "_system",
    "_model",
]
# The package's __init__ loads the public names lazily, so any room can read these from it.
CONSTANTS = ["smartinstall.__version__", "smartinstall.TYPE_CHECKING"]


def imports_in(code, package):
    """The full name of everything that the code imports, inside functions too."""
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def imports_of(room):
    """Each of its files, with each name that the file imports."""
    place = SOURCE / "smartinstall" / room
    files = sorted(place.rglob("*.py")) if place.is_dir() else [place.with_suffix(".py")]
    for file in files:
        path = file.relative_to(SOURCE)
        for name in imports_in(file.read_bytes(), ".".join(path.parent.parts)):
            yield path.as_posix(), name


def room_of(name):
    """None for a name from outside the package."""
    package, _, rest = name.partition(".")
    if package != "smartinstall":
        return None
    first = rest.partition(".")[0]
    return first if first in ROOMS else "__init__"


def is_within(name, modules):
    return any(f"{name}.".startswith(f"{module}.") for module in modules)


def test_every_room_is_listed():
    package = SOURCE / "smartinstall"
    found = {file.relative_to(package).parts[0].removesuffix(".py") for file in package.rglob("*.py")}
    assert found == set(ROOMS)


@pytest.mark.parametrize("room", ROOMS)
def test_a_room_imports_nothing_from_above(room):
    above = ROOMS[: ROOMS.index(room)]
    assert [(file, name) for file, name in imports_of(room) if room_of(name) in above and name not in CONSTANTS] == []


def test_the_resolver_reaches_the_outside_only_through_its_repository():
    forbidden = ["smartinstall._index", "smartinstall._system"]
    forbidden += ["http", "os", "requests", "shutil", "socket", "subprocess", "tempfile", "urllib.request", "urllib3"]
    allowed = ["smartinstall._system.threads"]  # which does no input or output
    imports = imports_of("_builds")
    assert [(file, name) for file, name in imports if is_within(name, forbidden) and not is_within(name, allowed)] == []


def modules():
    """Each module's file, by its name."""
    files = sorted(SOURCE.rglob("*.py"))
    return {".".join(file.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): file for file in files}


def test_no_modules_import_each_other():
    files, imported = modules(), {}
    for module, file in files.items():
        names = imports_in(file.read_bytes(), ".".join(file.relative_to(SOURCE).parent.parts))
        imported[module] = {name if name in files else name.rpartition(".")[0] for name in names} - {"smartinstall"}
    assert set(TopologicalSorter(imported).static_order()) >= files.keys()  # a cycle raises CycleError


def test_a_class_name_has_one_meaning():
    trees = (ast.parse(file.read_bytes()) for file in modules().values())
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
