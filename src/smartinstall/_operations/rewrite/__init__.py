"""smartinstall rewrite: edit a file for one machine, so that a plain installer gets the right builds from it."""

from collections.abc import Sequence
from pathlib import Path

from ..._backends.as_of import with_day
from ..._backends.base import Context
from ..._system.settings import is_environment_file
from .record import Rewritten
from .requirements import requirements_would_change, rewrite_requirements


def rewrite(context: Context, path: Path, data: bytes, arguments: Sequence[str], destination: Path) -> Rewritten:
    """`data` is the content of `path`, `arguments` are pip's options, and the result will be saved as `destination`."""
    context = with_day(context, [path])
    if not is_environment_file(path):
        return rewrite_requirements(context, path, data, arguments, destination)
    from .environment import rewrite_environment  # only now is the YAML parser needed

    return rewrite_environment(context, path, data, arguments, destination)


def would_change(context: Context, path: Path, data: bytes, arguments: Sequence[str]) -> bool:
    context = with_day(context, [path])
    if is_environment_file(path):
        return rewrite(context, path, data, arguments, path).data != data
    return requirements_would_change(context, path, data, arguments)
