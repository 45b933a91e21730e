"""Files that are overwritten, lost, cut short, or hidden by another copy."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from .._backends.cleanup import overlaps
from .._catalog.build import Build
from .._environment.distributions import Distribution
from .._model.metadata import applicable
from .._model.text import listed
from .case import Case
from .finding import Finding, Results

_LIBRARY = re.compile(r"\.(?:pyd|dll|dylib|so[.0-9]*)$")


def check_files(case: Case) -> Results:
    yield from _two_installers(case)
    yield from _overlaps(case)
    yield from _lost_files(case)
    yield from (message for builds in case.families.values() for message in cut_short(builds, case).values())


def _two_installers(case: Case) -> Results:
    for build in case.builds.values():
        record = case.conda.of(build.family.packages[build.package].module or build.package)
        if record is None:
            continue
        # pip leaves conda's metadata beside its own where it cannot uninstall it.
        stems = {canonicalize_name(name) for name in build.family.distributions[build.package]}
        infos = [
            info
            for folder in case.backend.environment.paths
            for info in folder.glob("*.dist-info")
            if canonicalize_name(info.stem.partition("-")[0]) in stems and info.name not in record.entries
        ]
        copies = [Distribution.read(build.name, info) for info in infos]
        if copy := next((copy for copy in copies if copy.installer != "conda"), None):
            yield Finding(
                cause="clobbered-distributions",
                message=f"conda installed {record.name} {record.version}, and pip has put {copy} over it.",
                reinstall_helps=True,
                fix=f"Keep conda's: `pip uninstall {copy.name}`, then `conda install --force-reinstall "
                f"{record.name}`. From then on, change it with {case.command(build.package)}.",
                family=build.family.name,
            )


def _users_of(names: list[str], case: Case) -> list[Build]:
    """The builds that these distributions provide or, for runtime libraries, that may load them."""
    groups = set(map(case.backend.context.catalog.overlap_group, names))
    leads = [builds[0] for builds in case.families.values()]
    return [build for build in case.builds.values() if build.package in groups] or [
        lead for lead in leads if lead.variant.vendor
    ]


def _overlaps(case: Case) -> Results:
    for names in overlaps(case.distributions, case.backend.context.catalog):
        shared = listed(case.distributions[name] for name in names)
        message = f"{shared} write the same files, so the last one installed has overwritten the other."
        builds = _users_of(names, case)
        yield from (case.reinstall("clobbered-distributions", message, build) for build in builds)
        if not builds:
            yield message


def _lost_files(case: Case) -> Results:
    catalog = case.backend.context.catalog
    for name, each in case.distributions.items():
        ours = (catalog.member(name) or catalog.is_runtime(name)) and each.installer != "conda"
        if ours and (lost := case.backend.installed.missing_files(name)):
            message = f"{each} has lost {len(lost)} of its files, such as {lost[0]}."
            cause = "missing-cuda-library" if catalog.is_runtime(name) else "clobbered-distributions"
            yield from (case.reinstall(cause, message, build) for build in _users_of([name], case))


def cut_short(builds: Sequence[Build], case: Case) -> dict[str, str]:
    """A message for each distribution that a family loads and that has a library smaller than its RECORD says.

    Slim images strip libraries on purpose, so this is a fault only once something fails.
    """
    names = [build.name for build in builds if build.name in case.distributions]  # conda's may have no record
    needs = [need for name in names for need in case.distributions[name].metadata.requires]
    names += [canonicalize_name(need.name) for need in applicable(needs, case.backend.environment.markers)]
    names += filter(case.backend.context.catalog.is_runtime, case.distributions if builds[0].variant.vendor else ())
    messages = {}
    for each in filter(None, map(case.distributions.get, dict.fromkeys(names))):
        sizes = {row[0]: int(row[2]) for row in each.read_record() if row[2:] and row[2].isdecimal()}
        for file in filter(_LIBRARY.search, () if each.installer == "conda" else sizes):
            if (state := each.stamp_code_files().get(file)) and state[1] < sizes[file]:
                messages[each.name] = f"{file} of {each} has only {state[1]} of its {sizes[file]} bytes."
    return messages


def shadowed_libraries(case: Case) -> list[str]:
    """The libraries of the environment's runtime wheels that the loader finds elsewhere first."""
    folders = [Path(entry) for entry in os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep) if entry]
    own = [
        each.info.parent / file
        for name, each in case.distributions.items()
        if folders and case.backend.context.catalog.is_runtime(name)
        for file in sorted(case.backend.installed.file_stamps[name])
        if ".so." in file
    ]

    def is_shadowed(library: Path) -> bool:
        copies = (folder / library.name for folder in folders)
        first = next(filter(os.path.exists, copies), library)
        return first.resolve() != library.resolve()

    return [library.name for library in own if is_shadowed(library)]


def shadowing(libraries: Sequence[str]) -> Finding:
    return Finding(
        cause="other",
        message=f"LD_LIBRARY_PATH puts another {listed(libraries[:3])} before this environment's own.",
        reinstall_helps=False,
        fix="Take the system's CUDA folders off LD_LIBRARY_PATH.",
    )
