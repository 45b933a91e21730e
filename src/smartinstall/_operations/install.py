"""smartinstall install: resolve, install, verify."""

from collections.abc import Sequence

from .._backends.base import Context, Finished, Progress, Resolved, Started
from .._backends.wheels import open_wheel_backend
from .._formats.request import Request
from .._model.errors import UsageError


def install(context: Context, arguments: Sequence[str], *, refuse_empty: bool = False) -> list[Resolved]:
    """`arguments` are the installer's. In a dry run nothing changes. `plan.describe` makes a Plan of the result."""
    request = Request.from_arguments(arguments)
    if refuse_empty and request.is_empty:
        raise UsageError("nothing to install; try `smartinstall torch`, or see `smartinstall --help`")
    backend = open_wheel_backend(context, request, dry_run=context.settings.dry_run)
    context.on_event(Started("Choosing builds"))
    steps = [Resolved(backend, backend.resolve())]
    context.on_event(steps[0])
    try:
        if not backend.dry_run:
            installation = backend.install(steps[0].resolution)
            steps[0] = Resolved(backend, installation.resolution)
            if not installation.changed:
                context.on_event(Progress("Nothing to install: the right builds are there"))
            from .._doctor.verify import verify  # a dry run is quicker without it

            context.on_event(Started("Running a test computation"))
            for line in verify(installation.environment, installation.resolution):
                context.on_event(Progress(line))
    finally:
        context.on_event(Finished(steps))
    return steps
