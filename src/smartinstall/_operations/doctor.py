"""smartinstall doctor: examine an environment or a log, and repair."""

from .._backends.base import Context
from .._backends.wheels import open_wheel_backend
from .._doctor.case import Case
from .._formats.request import Request


def open_case(context: Context, request: Request, *, has_log: bool, fix: bool) -> Case:
    backend = open_wheel_backend(context, request, dry_run=not fix)
    if has_log and context.settings.machine and not context.settings.python and not fix:
        return Case(backend.with_installed({}))  # the log is of somebody else's environment
    return Case(backend)
