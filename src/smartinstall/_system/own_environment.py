"""smartinstall's own requirements, which an install into its own environment can replace or take away.

Nothing here imports a dependency, as that may be what is broken.
"""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.machinery import EXTENSION_SUFFIXES

from .._model.errors import OWN_ENVIRONMENT_CURE, UsageError
from .._model.text import listed, numbers

_MINIMUM = re.compile(r"([\w.-]+)\s*>=\s*([0-9.]+)(;.*)?")


def broken_requirements() -> Iterator[str]:
    """Each unmet requirement as a phrase: `packaging>=26.1, and 20.9 is installed`."""
    from importlib import metadata

    try:
        lines = metadata.requires("smartinstall") or []
    except metadata.PackageNotFoundError:
        return
    for found in filter(None, map(_MINIMUM.fullmatch, lines)):
        name, oldest, marker = found.groups()
        if marker:  # evaluating a marker takes `packaging`, which may be what is broken
            continue
        try:
            version = metadata.version(name)
        except metadata.PackageNotFoundError:
            yield f"{name}, which is missing"
            continue
        if (*numbers(version), 0, 0) < numbers(oldest):
            yield f"{name}>={oldest}, and {version} is installed"


def breakage() -> str | None:
    """The unmet requirements and their cure, in one line. None if all are met."""
    broken = "; ".join(broken_requirements())
    return f"smartinstall needs {broken}. {OWN_ENVIRONMENT_CURE}" if broken else None


def refuse_to_replace_loaded(names: Iterable[str]) -> None:
    """Raise before an install replaces or removes these distributions of our own environment, if Windows would balk.

    Windows lets nobody delete a library that a process has loaded, so the installer would fail halfway.
    """
    if sys.platform == "win32" and (loaded := with_loaded_libraries(names)):
        raise UsageError(
            f"Windows cannot replace {listed(loaded)} while smartinstall's own process has it loaded",
            [f"Nothing was changed. {OWN_ENVIRONMENT_CURE}"],
        )


def with_loaded_libraries(names: Iterable[str]) -> list[str]:
    """Those of the named distributions from which this process has imported a compiled module."""
    from importlib import metadata

    suffixes = tuple(EXTENSION_SUFFIXES)
    # Through `vars`, because asking a lazy module for an attribute would make it import more.
    files = (vars(module).get("__file__") for module in list(sys.modules.values()) if hasattr(module, "__dict__"))
    loaded = {os.path.realpath(file) for file in files if isinstance(file, str) and file.endswith(suffixes)}
    found = []
    for name in names:
        with suppress(metadata.PackageNotFoundError):
            libraries = (path.locate() for path in metadata.files(name) or () if path.name.endswith(suffixes))
            if not loaded.isdisjoint(map(os.path.realpath, libraries)):
                found.append(name)
    return found
