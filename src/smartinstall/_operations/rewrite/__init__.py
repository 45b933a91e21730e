"""smartinstall rewrite: edit a file for one machine, so that a plain installer gets the right builds from it."""

from collections.abc import Sequence
from pathlib import Path

from ..._backends.as_of import with_day
from ..._backends.base import Context
from ..._formats.pyproject import Project, is_project_file
from ..._formats.rewrite_header import undo_rewrite
from ..._model.errors import UsageError
from ..._system.files import encoding_of
from ..._system.settings import is_environment_file
from .record import Rewritten
from .requirements import requirements_would_change, rewrite_requirements


def rewrite(context: Context, path: Path, data: bytes, arguments: Sequence[str], destination: Path) -> Rewritten:
    """`data` is the content of `path`, `arguments` are pip's options, and the result will be saved as `destination`."""
    if is_project_file(path):
        from .project import rewrite_project

        return rewrite_project(context, Project(path, data), arguments, destination.absolute().parent)
    context = with_day(context, [path])
    if not is_environment_file(path):
        return rewrite_requirements(context, path, data, arguments, destination)
    from .environment import rewrite_environment  # only now is the YAML parser needed

    return rewrite_environment(context, path, data, arguments, destination)


def would_change(context: Context, path: Path, data: bytes, arguments: Sequence[str]) -> bool:
    if is_project_file(path):
        from .project import project_would_change

        return project_would_change(context, Project(path, data), arguments)
    context = with_day(context, [path])
    if is_environment_file(path):
        from .environment import environment_would_change

        return environment_would_change(context, path, data, arguments)
    return requirements_would_change(context, path, data, arguments)


def undo(path: Path, data: bytes, destination: Path) -> Rewritten:
    """The file as the user wrote it."""
    if is_project_file(path):
        from .project import undo_project

        return undo_project(Project(path, data), destination.absolute().parent)
    encoding = encoding_of(data)
    try:
        text = data.decode(encoding, "surrogateescape" if encoding == "utf-8" else "strict")
    except ValueError as error:
        raise UsageError(f"{path} is not text: {error}") from None
    mark = "\ufeff" if text.startswith("\ufeff") else ""
    lines, _ = undo_rewrite(text.removeprefix(mark), str(path))
    return Rewritten((mark + "".join(line for _, line in lines)).encode(encoding, "surrogateescape"))
