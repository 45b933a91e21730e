"""Imports run one way. A room is a top-level module or folder of the package."""

import ast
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
    "_backends",
    "_graph",
    "_resolve",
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
    imports = imports_of("_resolve")
    assert [(file, name) for file, name in imports if is_within(name, forbidden) and not is_within(name, allowed)] == []


@pytest.mark.parametrize(
    ("code", "room"),
    [
        ("from ..._cli.output import error", "_cli"),
        ("from ... import _api", "_api"),
        ("from ... import plan", "__init__"),
        ("from . import edits", "_operations"),
        ("import smartinstall._cli.output as output", "_cli"),
        ("def lazy():\n    from smartinstall._doctor import logs", "_doctor"),
        ("import json", None),
    ],
)
def test_every_form_of_import_is_seen(code, room):
    assert [room_of(name) for name in imports_in(code, "smartinstall._operations.rewrite")] == [room]
