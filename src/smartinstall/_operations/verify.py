"""The last step of an install: show that what was installed works."""

from collections.abc import Sequence

from .._backends.base import Context, Installation, Progress, Started


def verify_installations(context: Context, installations: Sequence[Installation]) -> None:
    from .._doctor.verify import verify  # a dry run is quicker without it

    for installation in installations:
        if installation.resolution.devices:
            context.on_event(Started("Running a test computation"))
            for line in verify(installation.open_environment(), installation.resolution):
                context.on_event(Progress(line))
