"""smartinstall install: resolve, install, verify."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from .._backends.as_of import paths_in, with_day
from .._backends.base import Backend, Context, Finished, Installation, Progress, Resolved, Started, after_changes
from .._backends.opening import open_wheel_backend, read_request
from .._formats.options import UV, Option, parse_arguments
from .._model.errors import NoBuildError, UsageError
from .._system.settings import is_environment_file
from .verify import verify_installations


def install(context: Context, arguments: Sequence[str], *, refuse_empty: bool = False) -> list[Resolved]:
    """`arguments` are the installer's. In a dry run nothing changes. `plan.describe` makes a Plan of the result.

    The result has one step for each installer: conda's is followed by pip's if an environment file has `pip:` lists.
    """
    context = replace(context, invocation=tuple(arguments))
    if context.settings.is_for_conda(arguments):
        from .._backends.conda.backend import open_conda_backend  # most runs never need it

        files = (Path(word.removeprefix("-r").rpartition("=")[2]) for word in arguments)
        context = with_day(context, list(filter(is_environment_file, files)))
        return _carry_out(context, open_conda_backend(context, arguments))
    with _in_working_folder(context, arguments) as arguments:
        request = read_request(context, arguments)
        if refuse_empty and request.is_empty:
            raise UsageError("nothing to install; try `smartinstall torch`, or see `smartinstall --help`")
        context = with_day(context, paths_in(request))
        return _carry_out(context, open_wheel_backend(context, request, dry_run=context.settings.dry_run))


@contextmanager
def _in_working_folder(context: Context, arguments: Sequence[str]) -> Iterator[Sequence[str]]:
    """Go where uv's --directory says, as every path is relative to that. Gives the arguments to use there."""
    words = parse_arguments(arguments, context.tool)
    given = [word for word in words if isinstance(word, Option) and word.name == "--directory"]
    folder = given[-1].value if given else os.environ.get("UV_WORKING_DIR")
    if context.tool is not UV or not folder:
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


def _carry_out(context: Context, backend: Backend) -> list[Resolved]:
    context.on_event(Started(backend.activity))
    first = Resolved(backend, backend.resolve())
    preview = backend.preview_next(first.resolution)
    if backend.dry_run:
        for step in (first, preview):
            if isinstance(step, Resolved):
                step.backend.finish_dry_run(step.resolution)
    context.on_event(first)
    steps = [first]
    try:
        if not backend.dry_run:
            warnings = verify_installations(context, _install_steps(context, steps))
            backend, last = steps[-1]
            steps[-1] = Resolved(backend, replace(last, warnings=(*last.warnings, *warnings)))
        elif preview:
            context.on_event(preview)
            if isinstance(preview, Resolved):
                steps.append(preview)
    except NoBuildError:
        steps.clear()  # the installer met a conflict, so the refusal takes the plan's place
        raise
    finally:
        if steps:
            context.on_event(Finished(steps))
    return steps


def _install_steps(context: Context, steps: list[Resolved]) -> list[Installation]:
    """Install the last of `steps`, and those that follow it. The list is kept up to date, for a report of failure."""
    installations = []
    while True:
        backend, resolution = steps[-1]
        installation = backend.install(resolution)
        installations.append(installation)
        steps[-1] = Resolved(backend, installation.resolution)
        if installation.notice and len(steps) == 1:
            context.on_event(Progress(installation.notice))
        with after_changes():
            following = backend.open_next(resolution)
            if following is None:
                return installations
            steps.append(Resolved(following, following.resolve()))
        context.on_event(steps[-1])
