"""Say what a plan under --as-of could not take as it was on that day."""

from dataclasses import replace

from .._model.text import listed
from .._resolve.resolution import Pin, Resolution
from .available import AvailableReleases


def with_dates(resolution: Resolution, available: AvailableReleases) -> Resolution:
    """The installer knows no day, so it is held to the plan's versions."""
    resolution, day = replace(resolution, holds_versions=True), available.inputs.as_of
    pinned = {root.name for root in available.state.user.dependencies if root.is_exact}
    warnings, notes = [], {}
    for pin in resolution.pins:
        if pin.build and pin.build.is_lead and pin.build.package not in pinned:
            notes[pin] = f"as of {day}"
            if pin.build.release in available.late_versions(pin.build.package):
                notes[pin] = f"the first since {day} that will do"
                warnings.append(f"{pin.name} {pin.version.public} is newer than {day}, as {_why_late(pin, available)}")

    others = {name: version for name, version in resolution.limits.items() if name not in pinned}
    if late := [f"{name} {version}" for name, version in others.items() if version in available.late_versions(name)]:
        versions = listed(late, at_most=8)
        warnings.append(f"Newer than {day}, as no release of then suits this Python and the other packages: {versions}")
    if undated := [name for name, version in others.items() if not available.releases(name)[version].day]:
        warnings.append(f"The index gives no dates for {listed(undated, at_most=8)}, so --as-of has no say there")
    return replace(
        resolution,
        pins=tuple(replace(pin, note=notes.get(pin, pin.note)) for pin in resolution.pins),
        pinned={line: replace(pin, note=notes.get(pin, pin.note)) for line, pin in resolution.pinned.items()},
        warnings=(*resolution.warnings, *warnings),
    )


def _why_late(pin: Pin, available: AvailableReleases) -> str:
    assert pin.build is not None
    name = pin.build.package
    late = available.late_versions(name)
    then = next((version for version in available.releases(name) if version not in late), None)
    if then is None:
        return "there was no release then"
    return f"{then} {available.read(name, then).problem or 'does not suit the other packages'}"
