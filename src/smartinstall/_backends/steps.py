"""What an install adds, replaces and removes: foreseen for a dry run, and seen afterwards for a real one."""

from collections.abc import Mapping
from pathlib import Path

from .._environment.distributions import Distribution
from .._formats.options import Effect
from .._resolve.resolution import PlannedPackage, Resolution, Step
from .cleanup import Distributions, libraries_of, overlaps, plan_cleanup
from .job import Job


def foreseen_steps(job: Job, resolution: Resolution) -> tuple[Step, ...]:
    """The cleanup that follows a real install is applied to the packages as the plan describes them."""
    before, catalog, folders = job.installed.distributions, job.context.catalog, job.installer.own_folders
    arriving = {
        name: _as_distribution(package, folders[0])
        for name, package in resolution.packages.items()
        if not package.installed and (package.version or package.project)
    }
    after = {**before, **arriving}
    inherited = [name for name, present in after.items() if present.info.parent not in folders]
    removed: set[str] = set()
    replaced = {pin.build.package for pin in resolution.pins if pin.build and not pin.installed}
    libraries = libraries_of(replaced, before, catalog, job.markers)
    if (resolution.pins or resolution.stand_ins) and (libraries or overlaps(after, catalog)):
        cleanup = plan_cleanup(
            before, after, resolution, catalog, job.markers, old_libraries=libraries, inherited=inherited
        )
        removed.update(cleanup.uninstall)
    if job.options.with_effect(Effect.REMOVES_OTHERS) and not resolution.unread:
        removed.update(after.keys() - resolution.packages.keys() - set(inherited))
    new = {name: _shown(resolution.packages[name]) for name in arriving.keys() - removed}
    return _steps(before, new | dict.fromkeys(removed & before.keys(), ""))


def steps_between(before: Distributions, after: Distributions, resolution: Resolution) -> tuple[Step, ...]:
    """A build can take the place of another with the same version, which only the plan shows."""
    pins = {pin.name: str(pin.version) for pin in resolution.pins if not pin.installed}
    changed = (name for name in after if name not in before or name in pins or before[name].info != after[name].info)
    new = {name: pins.get(name, str(after[name].version)) for name in changed}
    return _steps(before, new | dict.fromkeys(before.keys() - after.keys(), ""))


def _steps(before: Distributions, new: Mapping[str, str]) -> tuple[Step, ...]:
    return tuple(Step(name, str(before[name].version) if name in before else "", new[name]) for name in sorted(new))


def _shown(package: PlannedPackage) -> str:
    if package.version or not package.project:
        return str(package.version)
    return package.project.location or ""


def _as_distribution(package: PlannedPackage, folder: Path) -> Distribution:
    requires, extras = (package.metadata.requires, package.metadata.extras) if package.metadata else ((), ())
    fields = [
        f"Name: {package.name}",
        f"Version: {package.version or 0}",
        *(f"Requires-Dist: {line}" for line in requires),
        *(f"Provides-Extra: {extra}" for extra in extras),
    ]
    info = folder / f"{package.name}-{package.version}.dist-info"
    return Distribution(name=package.name, info=info, raw_metadata="\n".join(fields).encode(errors="replace"))
