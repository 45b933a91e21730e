"""smartinstall's own requirements, which an install into its own environment can take away.

Nothing here imports a dependency, as that may be what is broken.
"""

import re
from collections.abc import Iterator

from .._model.errors import OWN_ENVIRONMENT_CURE
from .._model.text import numbers

_MINIMUM = re.compile(r"([\w.-]+)\s*>=\s*([0-9.]+)(;.*)?")


def broken_requirements() -> Iterator[str]:
    """Each as a phrase: `packaging>=26.1, and 20.9 is installed`."""
    from importlib import metadata

    try:
        lines = metadata.requires("smartinstall") or []
    except metadata.PackageNotFoundError:
        return
    for found in filter(None, map(_MINIMUM.fullmatch, lines)):
        name, oldest, marker = found.groups()
        if marker:  # for an extra or another system, which cannot be told without `packaging`
            continue
        try:
            version = metadata.version(name)
        except metadata.PackageNotFoundError:
            yield f"{name}, which is missing"
            continue
        if (*numbers(version), 0, 0) < numbers(oldest):
            yield f"{name}>={oldest}, and {version} is installed"


def breakage() -> str | None:
    """What is wrong and its cure, in one line. None if nothing is."""
    broken = "; ".join(broken_requirements())
    return f"smartinstall needs {broken}. {OWN_ENVIRONMENT_CURE}" if broken else None
