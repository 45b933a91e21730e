"""Check by the resolver's rules whether what is installed suits the machine. No framework is imported or run."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from .._builds.warnings import ROSETTA
from .._catalog.add_on_fit import gpus_driven
from .._catalog.build import Build
from .._catalog.family import Family
from .._catalog.fit import (
    gpu_incompatibility,
    gpu_warnings,
    hardware_incompatibility,
    pairing_incompatibility,
    system_incompatibility,
)
from .._catalog.known_builds import known_builds
from .._environment.conda import ModuleOwner
from .._environment.distributions import Distribution
from .._environment.pin import pin_damage
from .._installers.cleanup import overlaps
from .._machine.model import Gpu, Machine, architecture_of
from .._machine.target import gpu_groups
from .._model.causes import Cause, Incompatibility
from .._model.metadata import applicable
from .._model.text import listed, size_in_words
from .._model.variant import CPU
from .._system.cache import stamp
from .add_ons import check_add_on, check_companions, installed_add_ons
from .context import DoctorContext, Finding, Report, sentence
from .loading import check_gfx_override, check_libraries, check_library_releases
from .symptoms import display_name
from .visibility import hiding_mask

Results = Iterator[Finding | str]  # What a check yields. A string is a note.

_LIBRARY = re.compile(r"\.(?:pyd|dll|dylib|so[.0-9]*)$")

# What the user can do when no build can use a GPU. The cause that is nearest to working comes first.
NO_BUILD_FIXES = {
    Cause.MISSING_CUDA_LIBRARY: "Install that CUDA release with its cuDNN, then run {command}.",
    Cause.DRIVER_BROKEN: "Install or repair the GPU's driver, then run {command}.",
    Cause.DRIVER_TOO_OLD: "Update the NVIDIA driver, then run {command}.",
    Cause.OS_TOO_OLD: "Update the operating system, or compute on the CPU.",
    Cause.GPU_ARCH_UNSUPPORTED: "Compute on the CPU, or compile the framework for this GPU.",
}
# What the user can do about a system that another build would not suit either.
_SYSTEM_FIXES = {
    Cause.MISSING_CPU_FEATURE: "Use a native Python and not an emulated one, or have the virtual machine "
    "pass the CPU's features through; otherwise it has to be compiled for this CPU.",
    Cause.NO_WHEEL_FOR_PLATFORM: "Make a new environment with a Python that it supports.",
}


def check_environment(doctor: DoctorContext, *, with_gpu_use: bool = True) -> Report:
    """`with_gpu_use` also asks whether another build of a framework would serve the machine better."""
    results = list(dict.fromkeys(_run_checks(doctor, with_gpu_use=with_gpu_use)))
    findings = [result for result in results if isinstance(result, Finding)]
    notes = [*doctor.target.assumptions, *(result for result in results if isinstance(result, str))]
    if shadowing := shadowing_finding(doctor):
        notes.append(f"{shadowing.message} {shadowing.fix}")  # Shadowing is a problem only once something fails.
    return Report(findings=tuple(findings), notes=tuple(notes), machine=doctor.machine)


def _run_checks(doctor: DoctorContext, *, with_gpu_use: bool) -> Results:
    """The checks are in an order that reports a cause before its effects."""
    yield from _check_drivers(doctor)
    yield from _check_hidden_gpus(doctor)
    yield from _check_rosetta(doctor)
    yield from _check_pip_over_conda(doctor)
    yield from _check_overlaps(doctor)
    yield from _check_lost_files(doctor)
    if not doctor.is_after_install:  # an install shows no notes, and these take reading every row of RECORD
        for builds in doctor.families.values():
            yield from truncated_libraries(builds, doctor).values()
    for family, builds in doctor.families.items():
        lead = doctor.builds.get(family.lead)
        for build in builds:
            yield from _check_system(build, doctor)
        if lead and with_gpu_use:
            yield from _check_gpu_use(lead, doctor)
        for build in builds:
            if lead and build is not lead:
                yield from _check_companion(build, lead, doctor)
            yield from _check_requirements(build, doctor)
            yield from check_libraries(build, doctor)
        if lead:
            yield from check_library_releases(lead, doctor)
            yield from check_gfx_override(lead, doctor)
    yield from check_companions(doctor)
    for add_on in installed_add_ons(doctor):
        yield from check_add_on(add_on, doctor)
    yield from _check_toolkit(doctor)


# The machine


def _check_drivers(doctor: DoctorContext) -> Results:
    vendors_in_use = {build.variant.vendor for build in doctor.builds.values()}
    for gpu in doctor.machine.gpus:
        if not gpu.problem:
            continue
        message, fix = f"The {gpu} cannot be used.", sentence(gpu.problem)
        if gpu.integrated and gpu.vendor not in vendors_in_use:
            yield f"{message} {fix}"
        else:
            yield Finding(cause=Cause.DRIVER_BROKEN, message=message, reinstall_helps=False, fix=fix)


def _check_hidden_gpus(doctor: DoctorContext) -> Results:
    if doctor.target.declared:
        return  # This shell's variables say nothing of another machine.
    for gpus in gpu_groups(doctor.machine):
        mask = hiding_mask(gpus)
        if mask and not gpus[0].integrated:
            yield _hidden_gpus_finding(mask, gpus)


def _hidden_gpus_finding(mask: str, gpus: Sequence[Gpu]) -> Finding:
    return Finding(
        cause=Cause.OTHER,
        message=f"{mask} hides the {listed(gpus)} from every program in this shell.",
        reinstall_helps=False,
        fix=f"Unset {mask} or, under a batch scheduler, ask for a GPU.",
    )


def _check_rosetta(doctor: DoctorContext) -> Results:
    if doctor.machine.rosetta:
        yield Finding(
            cause=Cause.WRONG_CPU_ARCH,
            message=ROSETTA,
            reinstall_helps=True,
            fix="Make a new environment with an arm64 Python, from a terminal that is not under Rosetta.",
        )


def _check_toolkit(doctor: DoctorContext) -> Results:
    """A note on a system CUDA toolkit that no build loads, since people expect it to matter."""
    toolkit, builds = doctor.machine.cuda_toolkit, doctor.builds.values()
    if not toolkit or not builds or any(build.facts.toolkit or build.facts.loads for build in builds):
        return
    if not any(gpu.vendor == "nvidia" for gpu in doctor.machine.gpus):
        yield f"The CUDA {toolkit} toolkit on this system runs nothing here, as there is no NVIDIA GPU."
    elif all(build.variant.kind != "cu" for build in builds):
        yield f"The CUDA {toolkit} toolkit on this system cannot give a CPU build the GPU."
    elif doctor.runtime_libraries:
        yield f"These builds bring their own CUDA, so the system's toolkit ({toolkit}) need not match them."


# Files that are overwritten, lost, truncated, or hidden by another copy


def _check_pip_over_conda(doctor: DoctorContext) -> Results:
    for build in doctor.builds.values():
        owner = doctor.conda.owner(build.family.packages[build.package].module or build.package)
        if owner is None:
            continue
        if copy := _pips_copy(build, owner, doctor):
            uninstall = doctor.advice.pip_uninstall(copy.name)
            reinstall = doctor.advice.conda_install("--force-reinstall", owner.name)
            change = doctor.install_command(build.package)
            yield Finding(
                cause=Cause.CLOBBERED_DISTRIBUTIONS,
                message=f"conda installed {owner.name} {owner.version}, and pip has put {copy} over it.",
                reinstall_helps=True,
                fix=f"Keep conda's: `{uninstall}`, then `{reinstall}`. From then on, change it with {change}.",
                family=build.family.name,
            )


def _pips_copy(build: Build, owner: ModuleOwner, doctor: DoctorContext) -> Distribution | None:
    """The distribution that pip put over conda's, if any. pip may leave conda's metadata folder beside its own."""
    names = {canonicalize_name(name) for name in build.family.distributions[build.package]}
    for folder in doctor.job.environment.paths:
        for info in folder.glob("*.dist-info"):
            if canonicalize_name(info.stem.partition("-")[0]) in names and info.name not in owner.entries:
                copy = Distribution.read(build.name, info)
                if not copy.from_conda:
                    return copy
    return None


def _check_overlaps(doctor: DoctorContext) -> Results:
    for names in overlaps(doctor.distributions, doctor.catalog):
        overlapping = listed(doctor.distributions[name] for name in names)
        message = f"{overlapping} write the same files, so the last one installed has overwritten the other."
        builds = _affected_builds(names, doctor)
        for build in builds:
            yield doctor.reinstall_finding(Cause.CLOBBERED_DISTRIBUTIONS, message, build)
        if not builds:
            yield message


def _check_lost_files(doctor: DoctorContext) -> Results:
    for name, distribution in doctor.distributions.items():
        lost = doctor.job.installed.missing_files(name)
        if not lost or distribution.from_conda or not doctor.catalog.is_hardware_bound(name):
            continue
        message = f"{distribution} has lost {len(lost)} of its files, such as {lost[0]}."
        cause = Cause.MISSING_CUDA_LIBRARY if doctor.catalog.is_runtime(name) else Cause.CLOBBERED_DISTRIBUTIONS
        for build in _affected_builds([name], doctor):
            yield doctor.reinstall_finding(cause, message, build)


def _affected_builds(names: Sequence[str], doctor: DoctorContext) -> list[Build]:
    """The builds that these distributions provide or, for runtime libraries, the GPU builds that may load them."""
    packages = set(map(doctor.catalog.overlap_group, names))
    provided = [build for build in doctor.builds.values() if build.package in packages]
    return provided or [builds[0] for builds in doctor.families.values() if builds[0].variant.vendor]


def truncated_libraries(builds: Sequence[Build], doctor: DoctorContext) -> dict[str, str]:
    """By name, a message for each distribution that one family loads and whose library is smaller than RECORD says.

    Slim images strip libraries on purpose, so this is a problem only once something fails.
    """
    messages = {}
    for distribution in _distributions_loaded_by(builds, doctor):
        if distribution.from_conda:
            continue
        libraries = {file: size for file, size in _recorded_sizes(distribution) if _LIBRARY.search(file)}
        for file, recorded_size in libraries.items():
            [found] = stamp(distribution.info.parent / file)
            if found and found[1] < recorded_size:
                message = f"{file} of {distribution} has only {found[1]} of its {recorded_size} bytes."
                messages[distribution.name] = message
    return messages


def _distributions_loaded_by(builds: Sequence[Build], doctor: DoctorContext) -> list[Distribution]:
    """One family's builds, their direct requirements and, for a GPU build, every runtime library."""
    installed = doctor.distributions
    names = [build.name for build in builds if build.name in installed]  # A build from conda may have no metadata.
    names += [required.name for name in names for required in doctor.graph.requirements(name)]
    if builds[0].variant.vendor:
        names += [library.name for library in doctor.runtime_libraries]
    return [installed[name] for name in dict.fromkeys(names) if name in installed]


def _recorded_sizes(distribution: Distribution) -> Iterator[tuple[str, int]]:
    for row in distribution.read_record():
        if len(row) > 2 and row[2].isdecimal():
            yield row[0], int(row[2])


def library_path() -> list[Path]:
    return [Path(entry) for entry in os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep) if entry]


def shadowing_finding(doctor: DoctorContext) -> Finding | None:
    """A finding if the system's loader meets other copies of the environment's runtime libraries first."""
    search_path, shadowed = library_path(), []
    for distribution in doctor.runtime_libraries:
        for file in sorted(doctor.job.installed.file_stamps[distribution.name]):
            if ".so." in file and _is_shadowed(distribution.info.parent / file, search_path):
                shadowed.append(Path(file).name)
    if not shadowed:
        return None
    return Finding(
        cause=Cause.OTHER,
        message=f"LD_LIBRARY_PATH puts another {listed(shadowed[:3])} before this environment's own.",
        reinstall_helps=False,
        fix="Take the system's CUDA folders off LD_LIBRARY_PATH.",
    )


def _is_shadowed(library: Path, search_path: Sequence[Path]) -> bool:
    copies = (folder / library.name for folder in search_path)
    first = next(filter(os.path.exists, copies), None)  # Path.exists raises for a folder that we may not read.
    return first is not None and first.resolve() != library.resolve()


# Each build against the system, its lead and its requirements


def _check_system(build: Build, doctor: DoctorContext) -> Results:
    incompatibility = system_incompatibility(build, doctor.machine)
    if not incompatibility or doctor.belongs_to_conda(build.name):  # The catalog's limits hold only for wheels.
        return
    finding = doctor.reinstall_finding(incompatibility.cause, f"{build} {incompatibility.reason}.", build)
    if incompatibility.cause in _SYSTEM_FIXES:
        finding = replace(finding, fix=_SYSTEM_FIXES[incompatibility.cause], reinstall_helps=False, repairable=False)
    yield finding


def _check_companion(companion: Build, lead: Build, doctor: DoctorContext) -> Results:
    """A companion must be of its lead's variant and, if it has GPU code, run on the GPUs that the lead uses."""
    incompatibility = pairing_incompatibility(companion, lead)
    if companion.variant.vendor and companion.facts.gpus:
        for gpu in doctor.usable_gpus(lead):
            incompatibility = incompatibility or gpu_incompatibility(companion, gpu, doctor.machine)
    if incompatibility:
        message = f"{companion.name} {companion.version} {incompatibility.reason}."
        yield doctor.reinstall_finding(incompatibility.cause, message, companion)


def _check_requirements(build: Build, doctor: DoctorContext) -> Results:
    """Check a build's requirements on what it is compiled against: NumPy, other frameworks and runtime libraries."""
    catalog = doctor.catalog
    missing_libraries = []
    for requirement, found in _unmet_requirements(build, doctor):
        name = canonicalize_name(requirement.name)
        message = f"{build} needs {name}{requirement.specifier}, and this environment has {found or 'none'}."
        if found and name in catalog.ecosystem.abi_packages:
            finding = replace(doctor.reinstall_finding(Cause.NUMPY_ABI, message, build), requires=(name,))
            if doctor.belongs_to_conda(name):
                command = doctor.advice.conda_install(f"{name}{requirement.specifier}")
                fix = f"conda installed {display_name(name)}, so run `{command}`."
                finding = replace(finding, fix=fix, repairable=False)
            yield finding
            return
        is_plugin = catalog.is_runtime(name) and name.startswith(f"{build.package}-")  # such as jax-cuda12-plugin
        if catalog.member(name) or (found and is_plugin):
            yield doctor.reinstall_finding(Cause.FAMILY_MISMATCH, message, build)
        elif catalog.is_runtime(name) and not found:
            missing_libraries.append(name)
    if missing_libraries and doctor.usable_gpus(build):
        message = f"{build} needs {listed(missing_libraries)}, which this environment lacks."
        yield doctor.reinstall_finding(Cause.MISSING_CUDA_LIBRARY, message, build)


def _unmet_requirements(build: Build, doctor: DoctorContext) -> Iterator[tuple[Requirement, Distribution | None]]:
    """A build's unmet requirements, from the catalog and from its metadata, each with what is installed instead."""
    requires = list(build.facts.requires)
    if not doctor.belongs_to_conda(build.name):
        requires += doctor.distributions[build.name].metadata.requires
    for requirement in applicable(requires, doctor.job.environment.markers, build.extras):
        name: str = canonicalize_name(requirement.name)
        member = doctor.catalog.member(name)
        if member and member.package.name in doctor.builds:
            name = doctor.builds[member.package.name].name  # For example, onnxruntime-gpu serves as onnxruntime.
        found = doctor.distributions.get(name)
        if not found or not requirement.specifier.contains(found.version, prereleases=True):
            yield requirement, found


# Whether a family uses the machine's GPUs, and whether it is a GPU build on a machine without one


def _check_gpu_use(lead: Build, doctor: DoctorContext) -> Results:
    machine, tag = doctor.machine, doctor.gpu_tag
    if doctor.target.declared and tag and not lead.variant.same_major(tag):
        if any(build.variant.same_major(tag) for build in known_builds(lead.family, machine)):
            cause = Cause.CPU_BUILD_ON_GPU_MACHINE if lead.variant == CPU else Cause.GPU_ARCH_UNSUPPORTED
            yield doctor.reinstall_finding(cause, f"{lead} is not a build for {tag}.", lead)
        return
    if doctor.is_meant_for_cpu(lead.family):
        return
    used = doctor.usable_gpus(lead)
    for gpu in dict.fromkeys(machine.gpus):
        if gpu in used:
            for warning in gpu_warnings(lead, gpu, machine):
                yield f"{warning}."
        elif architecture_of(gpu) or gpu.vendor == "nvidia":
            yield from _explain_unused_gpu(lead, gpu, used, doctor)
    vendors_here = {gpu.vendor for gpu in machine.gpus}
    if lead.variant.vendor and lead.variant.vendor not in vendors_here and not used:
        yield _explain_build_without_gpu(lead, doctor)


def _explain_unused_gpu(lead: Build, gpu: Gpu, used: Sequence[Gpu], doctor: DoctorContext) -> Results:
    """Say why the build does not use `gpu`, and whether another would. `used` are the GPUs that it does compute on."""
    machine, family = doctor.machine, lead.family
    # A broken driver has a finding of its own, so ask only whether the build would work once that is repaired.
    check = hardware_incompatibility if gpu.problem else gpu_incompatibility
    incompatibility = check(lead, gpu, machine)
    if incompatibility is None:
        return
    if str(gpu) in incompatibility.reason:
        message = f"{lead} {incompatibility.reason}."
    else:
        message = f"{lead} {incompatibility.reason}, so the {gpu} is unused."

    is_for_this_vendor = lead.variant.vendor == gpu.vendor
    gpu_is_optional = (gpu.integrated and not is_for_this_vendor) or (family.mostly_cpu and lead.variant == CPU)
    if not gpu_is_optional and _one_build_uses_all(family, [gpu, *used], machine):
        yield doctor.reinstall_finding(incompatibility.cause, message, lead)
        return

    command = doctor.install_command(lead.package)
    limit = best_known_build_incompatibility(family, gpu, machine)
    if limit and is_for_this_vendor and not used and not family.mostly_cpu:
        fix = NO_BUILD_FIXES[limit.cause].format(command=command)
        if incompatibility.cause is Cause.MISSING_CUDA_LIBRARY and lead.facts.advice:
            fix = lead.facts.advice
        if limit.cause is Cause.GPU_ARCH_UNSUPPORTED:
            message = f"{message} {limit.reason}"
        yield Finding(cause=incompatibility.cause, message=message, reinstall_helps=False, fix=fix, family=family.name)
    elif limit:
        yield f"{message} {limit.reason}"
    elif not used:
        yield f"{message} {command} would give it a build that can use it."
    elif not gpu.integrated:
        yield f"{message} No one build serves every GPU here."


def _one_build_uses_all(family: Family, gpus: Sequence[Gpu], machine: Machine) -> bool:
    builds = known_builds(family, machine)
    return any(all(gpu_incompatibility(build, gpu, machine) is None for gpu in gpus) for build in builds)


def best_known_build_incompatibility(family: Family, gpu: Gpu, machine: Machine) -> Incompatibility | None:
    """Why even the family's best build cannot use this GPU, as a whole sentence; None if some build can.

    The answer comes from the catalog alone, so it costs no request.
    """
    reasons: dict[Cause, list[str]] = {}  # For each cause, the newest build's reason comes first.
    for build in known_builds(family, machine):
        if build.variant.kind == "directml":
            continue  # DirectML runs on any GPU, but does not help a program that asks for CUDA.
        incompatibility = gpu_incompatibility(build, gpu, machine)
        if incompatibility is None:
            return None
        reasons.setdefault(incompatibility.cause, []).append(incompatibility.reason)
    for cause in NO_BUILD_FIXES:
        if cause in reasons and cause is not Cause.GPU_ARCH_UNSUPPORTED:
            # The newest build names the CUDA to install, but the oldest asks the least of a driver or a system.
            reason = reasons[cause][0 if cause is Cause.MISSING_CUDA_LIBRARY else -1]
            return Incompatibility(cause, f"The nearest build of {family.lead} for the {gpu} {reason}.")
    reason = f"No published build of {family.lead} can use the {gpu} on this system."
    return Incompatibility(Cause.GPU_ARCH_UNSUPPORTED, reason)


def _explain_build_without_gpu(lead: Build, doctor: DoctorContext) -> Finding | str:
    if doctor.gpu_tag or doctor.target.hints.scheduler:
        return f"No GPU is visible here; run doctor again where {lead.package} is to compute."
    command = f"`{doctor.advice.smartinstall(lead.package, machine='cpu', require_gpu=None)}`"
    has_cpu_build = any(build.variant == CPU for build in known_builds(lead.family, doctor.machine))
    if lead.facts.needs_gpu:
        return Finding(
            cause=Cause.GPU_CODE_WITHOUT_GPU,
            message=f"{lead} does not load without a GPU, and this machine has none for it.",
            reinstall_helps=has_cpu_build,
            fix=f"Run {command}." if has_cpu_build else "It has no CPU build; use a machine with a GPU.",
            family=lead.family.name,
        )
    distributions = [doctor.distributions[lead.name], *doctor.runtime_libraries]
    total = sum(size for distribution in distributions for _, size in _recorded_sizes(distribution))
    note = f"{lead} is a GPU build with no GPU to use. With its libraries it takes {size_in_words(total)}"
    return f"{note}; {command} frees most of that." if has_cpu_build else f"{note}."


# Under --require-gpu, computing on the CPU is a finding, where it is otherwise at most a note


def check_required_gpu(doctor: DoctorContext, here: Machine, known: Sequence[Finding]) -> Iterator[Finding]:
    """Report each framework that computes on the CPU.

    `here` is the real machine, whatever --machine declares. `known` are the findings so far.
    """
    if not here.gpus:
        yield Finding(
            cause=Cause.GPU_CODE_WITHOUT_GPU,
            message="--require-gpu was given, and no GPU is visible here.",
            reinstall_helps=False,
            fix="Give a container the GPU, as `docker run --gpus all` does; under a batch scheduler, ask for one.",
        )
        return
    explained = {finding.family for finding in known}
    for family, (lead, *_) in doctor.families.items():
        if not lead.is_lead or not doctor.is_about(lead.name) or doctor.is_meant_for_cpu(family):
            continue
        if usable := [gpu for gpu in here.gpus if not gpu_incompatibility(lead, gpu, here)]:
            if mask := hiding_mask(usable, family):
                yield _hidden_gpus_finding(mask, usable)
        elif family.name not in explained and not _has_plug_in(lead, doctor, here):
            yield _required_gpu_is_unused(lead, doctor, here)


def _has_plug_in(lead: Build, doctor: DoctorContext, here: Machine) -> bool:
    """Whether an add-on such as tensorflow-metal drives a GPU for the framework."""
    add_ons = (add_on for add_on in installed_add_ons(doctor) if add_on.facts.framework == lead.package)
    return any(add_on.facts.drives and any(gpus_driven(add_on, here)) for add_on in add_ons)


def _required_gpu_is_unused(lead: Build, doctor: DoctorContext, here: Machine) -> Finding:
    gpus = gpu_groups(here)[0]
    incompatibility = gpu_incompatibility(lead, gpus[0], here)
    assert incompatibility is not None
    message = f"--require-gpu was given, and {lead} does not use the {listed(gpus)}: it {incompatibility.reason}."
    limit = best_known_build_incompatibility(lead.family, gpus[0], here)
    if limit is None:
        return doctor.reinstall_finding(incompatibility.cause, message, lead)
    return Finding(
        cause=limit.cause,
        message=f"{message} {limit.reason}",
        reinstall_helps=False,
        fix=NO_BUILD_FIXES[limit.cause].format(command=doctor.install_command(lead.package)),
        family=lead.family.name,
    )


# Whether the files that --pin left in an environment still work


def check_pin(doctor: DoctorContext) -> Iterator[Finding]:
    job, advice = doctor.job, doctor.advice
    if not job.environment_suits_target or job.installs_outside_environment:
        return
    if damage := pin_damage(job.environment.prefix):
        yield Finding(
            cause=Cause.BROKEN_PIN,
            message=f"This environment's pin is broken, which can stop every `pip install`: {damage}.",
            reinstall_helps=False,
            fix=f"Run `{advice.smartinstall('--pin')}` to write it anew, or `{advice.smartinstall('--no-pin')}`.",
        )
