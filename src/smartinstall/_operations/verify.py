"""The last step of an install: show that what was installed works."""

from collections.abc import Sequence
from itertools import chain

from .._backends.base import Caution, Context, Info, Installation, Started


def verify_installations(context: Context, installations: Sequence[Installation]) -> tuple[str, ...]:
    """Compute with each framework, load other GPU code, and import what was asked for. Returns the warnings."""
    # A dry run is quicker without these.
    from .._doctor.verify import unloadable_builds, verify
    from .._doctor.verify_imports import verify_imports

    backend, unloadable = None, set()
    for installation in installations:
        if installation.resolution.devices:
            context.on_event(Started("Running a test computation"))
            backend = installation.open_environment()
            for line in verify(backend, installation.resolution):
                context.on_event(Info(line))
            unloadable |= unloadable_builds(backend, installation.resolution)
    last = installations[-1]
    has_python = not last.resolution.conda or last.resolution.conda.python
    if context.settings.no_verify or not has_python:
        return ()
    if backend is None or not last.resolution.devices:
        backend = last.open_environment()
    warnings, resolutions = [], [each.resolution for each in installations]
    events = verify_imports(backend, resolutions, unloadable)
    if any(resolution.add_ons or resolution.to_compile for resolution in resolutions):
        from .._doctor.verify_add_ons import verify_add_ons

        events = chain(verify_add_ons(backend, resolutions), events)
    for event in events:
        context.on_event(event)
        if isinstance(event, Caution):
            warnings.append(event.message)
    return tuple(warnings)
