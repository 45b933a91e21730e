"""Hold what is installed against the machine, by the resolver's rules. Nothing is imported or run."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from .._catalog.build import Build
from .._catalog.fit import gpu_obstacle, lasting_obstacle, pairing_obstacle, system_obstacle, weaknesses
from .._catalog.tag import accelerators
from .._environment.installed import Distribution
from .._hardware.variant import CPU
from .._installers.leftovers import overlaps
from .._machine.model import Gpu
from .._metadata import active
from .._resolver.warnings import ROSETTA
from .._text import listed
from .case import Case
from .finding import Finding, sentence
from .outlook import WAYS_OUT, outlook, possible_builds
from .proof import hiding_mask

Results = Iterator[Finding | str]  # a string is a note


def check(case: Case) -> Results:
    """Causes come before their effects."""
    yield from _machine_faults(case)
    yield from _two_installers(case)
    yield from _overlaps(case)
    yield from _lost_files(case)
    for family, builds in case.families.items():
        lead = case.builds.get(family.lead)
        for build in builds:
            yield from _system(build, case)
        if lead:
            yield from _gpu_use(lead, case)
        for build in builds:
            yield from _companion(build, lead, case) if lead and build is not lead else ()
            yield from _requirements(build, case)
    yield from _idle_toolkit(case)


def driven(build: Build, case: Case) -> list[Gpu]:
    return [gpu for gpu in case.machine.gpus if not gpu_obstacle(build, gpu, case.machine)]


def _machine_faults(case: Case) -> Results:
    machine = case.machine
    for gpu in dict.fromkeys(machine.gpus):
        message = f"The {gpu} cannot be used."
        wanted = not gpu.integrated or any(b.variant.vendor == gpu.vendor for b in case.builds.values())
        if gpu.problem and wanted:
            yield Finding(cause="driver-broken", message=message, reinstall_helps=False, fix=sentence(gpu.problem))
        elif gpu.problem:
            yield f"{message} {sentence(gpu.problem)}"
    for gpus in () if case.job.target.declared else accelerators(machine):
        if not gpus[0].integrated and (mask := hiding_mask(gpus)):
            yield Finding(
                cause="other",
                message=f"{mask} hides the {listed(gpus)} from every program in this shell.",
                reinstall_helps=False,
                fix=f"Unset {mask} or, under a batch scheduler, ask for a GPU.",
            )
    if machine.rosetta:
        yield Finding(
            cause="wrong-cpu-arch",
            message=ROSETTA,
            reinstall_helps=True,
            fix="Make a new environment with an arm64 Python, from a terminal that is not under Rosetta.",
        )


def _two_installers(case: Case) -> Results:
    for build in case.builds.values():
        record = case.conda.of(build.family.packages[build.package].module or build.package)
        if record is None:
            continue
        # pip leaves conda's metadata beside its own where it cannot uninstall it.
        stems = {canonicalize_name(name) for name in build.family.distributions[build.package]}
        infos = [
            info
            for folder in case.job.environment.paths
            for info in folder.glob("*.dist-info")
            if canonicalize_name(info.stem.partition("-")[0]) in stems and info.name not in record.entries
        ]
        copies = [Distribution(build.name, info) for info in infos]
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
    groups = set(map(case.job.catalog.overlap, names))
    leads = [builds[0] for builds in case.families.values()]
    return [build for build in case.builds.values() if build.package in groups] or [
        lead for lead in leads if lead.variant.vendor
    ]


def _overlaps(case: Case) -> Results:
    for names in overlaps(case.distributions, case.job.catalog):
        shared = listed(case.distributions[name] for name in names)
        message = f"{shared} write the same files, so the last one installed has overwritten the other."
        builds = _users_of(names, case)
        yield from (case.reinstall("clobbered-distributions", message, build) for build in builds)
        if not builds:
            yield message


def _lost_files(case: Case) -> Results:
    catalog = case.job.catalog
    for name, each in case.distributions.items():
        ours = (catalog.member(name) or catalog.is_runtime(name)) and each.installer != "conda"
        if ours and (lost := each.missing_files()):
            message = f"{each} has lost {len(lost)} of its files, such as {lost[0]}."
            cause = "missing-cuda-library" if catalog.is_runtime(name) else "clobbered-distributions"
            yield from (case.reinstall(cause, message, build) for build in _users_of([name], case))


def _system(build: Build, case: Case) -> Results:
    obstacle = system_obstacle(build, case.machine)
    if not obstacle or case.is_condas(build.name):  # conda's builds have floors of their own
        return
    finding = case.reinstall(obstacle.cause, f"{build} {obstacle.reason}.", build)
    fix = {
        "missing-cpu-feature": "Use a native Python and not an emulated one, or have the virtual machine "
        "pass the CPU's features through; otherwise it has to be compiled for this CPU.",
        "no-wheel-for-platform": "Make a new environment with a Python that it supports.",
    }.get(obstacle.cause)
    yield replace(finding, fix=fix, reinstall_helps=False, repairable=False) if fix else finding


def _gpu_use(lead: Build, case: Case) -> Results:
    machine, target, family = case.machine, case.job.target, lead.family
    if target.declared and target.tag and target.tag != CPU and not lead.variant.same_major(target.tag):
        if any(build.variant.same_major(target.tag) for build in possible_builds(family, machine)):
            cause = "cpu-build-on-gpu-machine" if lead.variant == CPU else "gpu-arch-unsupported"
            yield case.reinstall(cause, f"{lead} is not a build for {target.tag}.", lead)
        return
    served = driven(lead, case)
    on_cpu = [case.job.catalog.member(canonicalize_name(name)) for name in case.job.settings.on_cpu]
    if any(member and member.family is family for member in on_cpu):
        return
    for gpu in dict.fromkeys(machine.gpus):
        if gpu in served:
            yield from (f"{line}." for line in weaknesses(lead, gpu, machine))
        elif gpu.target or gpu.vendor == "nvidia":
            yield from _unused_gpu(lead, gpu, served, case)
    if lead.variant.vendor not in (None, *(gpu.vendor for gpu in machine.gpus)) and not served:
        yield from _idle_build(lead, case)


def _unused_gpu(lead: Build, gpu: Gpu, served: list[Gpu], case: Case) -> Results:
    machine, family = case.machine, lead.family
    obstacle = (lasting_obstacle if gpu.problem else gpu_obstacle)(lead, gpu, machine)
    if obstacle is None:
        return  # the driver's fault is reported once
    named = str(gpu) in obstacle.reason
    message = f"{lead} {obstacle.reason}{'' if named else f', so the {gpu} is unused'}."
    limit = outlook(family, gpu, machine)
    meant_for_it = lead.variant.vendor == gpu.vendor
    one_serves_all = any(
        not any(gpu_obstacle(build, each, machine) for each in (gpu, *served))
        for build in possible_builds(family, machine)
    )
    optional = (gpu.integrated and not meant_for_it) or (family.mostly_cpu and lead.variant == CPU)
    if one_serves_all and not optional:
        yield case.reinstall(obstacle.cause, message, lead)
    elif limit and meant_for_it and not served and not family.mostly_cpu:
        advice = lead.facts.advice if obstacle.cause == "missing-cuda-library" else ""
        yield Finding(
            cause=obstacle.cause,
            message=f"{message} {limit.reason}" if limit.cause == "gpu-arch-unsupported" else message,
            reinstall_helps=False,
            fix=advice or WAYS_OUT[limit.cause].format(command=case.command(lead.package)),
            family=family.name,
        )
    elif limit:
        yield f"{message} {limit.reason}"
    elif not served:
        yield f"{message} {case.command(lead.package)} would give it a build that can use it."
    elif not gpu.integrated:
        yield f"{message} No one build serves every GPU here."


def _idle_build(lead: Build, case: Case) -> Results:
    """A GPU build with no GPU for it."""
    target = case.job.target
    if (target.tag and target.tag != CPU) or target.surroundings.scheduler:
        yield f"No GPU is visible here; run doctor again where {lead.package} is to compute."
        return
    command = f"`smartinstall --machine cpu {lead.package}`"
    has_cpu_build = any(build.variant == CPU for build in possible_builds(lead.family, case.machine))
    if lead.facts.needs_gpu:
        yield Finding(
            cause="gpu-code-on-machine-without-gpu",
            message=f"{lead} does not load without a GPU, and this machine has none for it.",
            reinstall_helps=has_cpu_build,
            fix=f"Run {command}." if has_cpu_build else "It has no CPU build; use a machine with a GPU.",
            family=lead.family.name,
        )
        return
    runtime = [each for name, each in case.distributions.items() if case.job.catalog.is_runtime(name)]
    rows = (row for each in (case.distributions[lead.name], *runtime) for row in each.record)
    size = sum(int(row[2]) for row in rows if row[2:] and row[2].isdecimal())
    amount = f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"
    saving = f"; {command} frees most of that" * has_cpu_build
    yield f"{lead} is a GPU build with no GPU to use. With its libraries it takes {amount}{saving}."


def _companion(build: Build, lead: Build, case: Case) -> Results:
    own_code = driven(lead, case) if build.variant.vendor and build.facts.gpus else ()
    obstacles = (pairing_obstacle(build, lead), *(gpu_obstacle(build, gpu, case.machine) for gpu in own_code))
    if obstacle := next(filter(None, obstacles), None):
        yield case.reinstall(obstacle.cause, f"{build.name} {build.version} {obstacle.reason}.", build)


def _requirements(build: Build, case: Case) -> Results:
    """Its metadata's and the catalog's, on the packages that it is compiled against."""
    catalog, markers = case.job.catalog, case.job.environment.markers
    declared = () if case.is_condas(build.name) else case.distributions[build.name].metadata.requires
    absent = []
    for need in active((*build.facts.requires, *declared), markers, build.extras):
        name = canonicalize_name(need.name)
        member = catalog.member(name)
        stand_in = case.builds.get(member.package.name) if member else None
        found = case.distributions.get(stand_in.name if stand_in else name)
        if found and need.specifier.contains(found.version, prereleases=True):
            continue
        message = f"{build} needs {name}{need.specifier}, and this environment has {found or 'none'}."
        if name == "numpy" and found:
            finding = case.reinstall("numpy-abi", message, build, (name,))
            by_conda = f'conda installed NumPy, so run `conda install "numpy{need.specifier}"`.'
            yield replace(finding, fix=by_conda, repairable=False) if case.is_condas(name) else finding
            return
        if member or (found and name.startswith(f"{build.package}-") and catalog.is_runtime(name)):  # a plugin
            yield case.reinstall("family-mismatch", message, build)
        elif catalog.is_runtime(name) and not found:
            absent.append(name)
    if absent and driven(build, case):
        message = f"{build} needs {listed(absent)}, which this environment lacks."
        yield case.reinstall("missing-cuda-library", message, build)


def _idle_toolkit(case: Case) -> Results:
    toolkit, builds = case.machine.cuda_toolkit, case.builds.values()
    if not toolkit or not builds or any(build.facts.toolkit for build in builds):
        return
    if not any(gpu.vendor == "nvidia" for gpu in case.machine.gpus):
        yield f"The CUDA {toolkit} toolkit on this system runs nothing here, as there is no NVIDIA GPU."
    elif all(build.variant.kind != "cu" for build in builds):
        yield f"The CUDA {toolkit} toolkit on this system cannot give a CPU build the GPU."
    elif any(map(case.job.catalog.is_runtime, case.distributions)):
        yield f"These builds bring their own CUDA, so the system's toolkit ({toolkit}) need not match them."


def shadowed_libraries(case: Case) -> list[str]:
    """The libraries of the environment's runtime wheels that the loader finds elsewhere first."""
    folders = [Path(entry) for entry in os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep) if entry]
    own = [
        each.info.parent / file
        for name, each in case.distributions.items()
        if folders and case.job.catalog.is_runtime(name)
        for file in sorted(each.files)
        if ".so." in file
    ]

    def is_shadowed(library: Path) -> bool:
        copies = (folder / library.name for folder in folders)
        first = next(filter(os.path.exists, copies), library)
        return first.resolve() != library.resolve()

    return [library.name for library in own if is_shadowed(library)]
