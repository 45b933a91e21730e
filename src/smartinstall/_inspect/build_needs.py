"""Tell from its setup files whether a source package imports torch to build. They are read, and never run."""

import re
from collections.abc import Mapping

from .._model.compiling import BuildNeeds
from .._model.errors import UsageError
from .._model.metadata import is_requirement
from .._system.files import decode, parse_toml

SETUP_FILES = ("setup.py", "pyproject.toml")
# An indented import is in a `try` or an `if`, and such a package builds without torch too.
_IMPORTS_TORCH = re.compile(r"^(?:import|from) torch\b", re.M)
_REQUIRES_TORCH = re.compile(r"\s*torch(?![\w.-])", re.I)


def build_needs_in(files: Mapping[str, bytes]) -> BuildNeeds | None:
    """What a project needs to build, from its SETUP_FILES. None if it builds without torch."""
    script = decode(files.get("setup.py", b""), "replace").text
    try:
        requires = parse_toml(files.get("pyproject.toml", b""), "pyproject.toml")["build-system"]["requires"]
        declared = [line for line in requires if isinstance(line, str) and is_requirement(line)]
    except (UsageError, KeyError, TypeError):
        declared = []
    others = [line for line in declared if not _REQUIRES_TORCH.match(line)]
    if others == declared and not _IMPORTS_TORCH.search(script):
        return None
    return BuildNeeds(has_cuda="CUDAExtension" in script, requires=tuple(others))
