"""smartinstall install: resolve, install, verify."""

from collections.abc import Sequence

from .._backends.base import Backend, Context, Finished, Installation, Progress, Resolved, Started
from .._backends.wheels import open_wheel_backend
from .._formats.request import Request
from .._model.errors import UsageError


def install(context: Context, arguments: Sequence[str], *, refuse_empty: bool = False) -> list[Resolved]:
    """`arguments` are the installer's. In a dry run nothing changes. `plan.describe` makes a Plan of the result.

    The result has one step for each installer: conda's is followed by pip's if an environment file has `pip:` lists.
    """
    backend = _open_backend(context, arguments, refuse_empty)
    context.on_event(Started(backend.activity))
    first = Resolved(backend, backend.resolve())
    preview = backend.preview_next(first.resolution)
    context.on_event(first)
    steps = [first]
    try:
        if not backend.dry_run:
            _verify(context, _install_steps(context, steps))
        elif preview:
            context.on_event(preview)
            if isinstance(preview, Resolved):
                steps.append(preview)
    finally:
        context.on_event(Finished(steps))
    return steps


def _open_backend(context: Context, arguments: Sequence[str], refuse_empty: bool) -> Backend:
    if context.settings.is_for_conda(arguments):
        from .._backends.conda.backend import open_conda_backend  # most runs never need it

        return open_conda_backend(context, arguments)
    request = Request.from_arguments(arguments)
    if refuse_empty and request.is_empty:
        raise UsageError("nothing to install; try `smartinstall torch`, or see `smartinstall --help`")
    return open_wheel_backend(context, request, dry_run=context.settings.dry_run)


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
        following = backend.open_next(resolution)
        if following is None:
            return installations
        steps.append(Resolved(following, following.resolve()))
        context.on_event(steps[-1])


def _verify(context: Context, installations: Sequence[Installation]) -> None:
    from .._doctor.verify import verify  # a dry run is quicker without it

    for installation in installations:
        if installation.resolution.devices:
            context.on_event(Started("Running a test computation"))
            for line in verify(installation.open_environment(), installation.resolution):
                context.on_event(Progress(line))
