"""uv's --directory. Only the command line may change the working folder, as a library's caller may have threads."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from .._formats.options import UV, Option, Tool, parse_arguments
from .._model.errors import UsageError


@contextmanager
def in_working_folder(arguments: Sequence[str], tool: Tool) -> Iterator[Sequence[str]]:
    """Change to the folder that --directory names, as every path is relative to it. Yields the arguments to use."""
    words = parse_arguments(arguments, tool) if tool is UV else []
    given = [word for word in words if isinstance(word, Option) and word.name == "--directory"]
    folder = given[-1].value if given else os.environ.get("UV_WORKING_DIR")
    if tool is not UV or not folder:
        yield arguments
        return
    start = Path.cwd()
    try:
        os.chdir(folder)
    except OSError as error:
        raise UsageError(f"--directory {folder}: {error.strerror}") from None
    try:
        others = (word.argument if isinstance(word, Option) else word for word in words if word not in given)
        yield [f"--directory={Path.cwd()}", *others]
    finally:
        os.chdir(start)
