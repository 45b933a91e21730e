"""Check that the GPU builds have NVIDIA's libraries, in releases that suit the GPUs, and will find them."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from .._catalog.build import Build
from .._catalog.fit import hsa_override
from .._catalog.nvidia_libraries import NvidiaLibrary, nvidia_library
from .._catalog.supply import is_on_system, libraries_loaded_by, libraries_to_supply, limits_for
from .._environment.distributions import Distribution
from .._environment.loader import is_started, read_loader
from .._model.causes import Cause
from .._model.text import listed
from .advice import shown_folder
from .context import DoctorContext, Finding


def check_libraries(build: Build, doctor: DoctorContext) -> Iterator[Finding]:
    machine, major = doctor.machine, build.variant.cuda_major
    has_gpu = doctor.usable_gpus(build) or (doctor.gpu_tag and not machine.gpus)
    if not (major and has_gpu) or doctor.is_meant_for_cpu(build.family):
        return
    needed = libraries_to_supply(build, machine)
    if missing := [library for library in needed if not doctor.loader.files_of([library], major)]:
        titles = listed(library.title for library in missing)
        message = f"{build} loads {titles} for CUDA {major}, which neither this environment nor the system has"
        is_unsuitable = any(nvidia_library(name) in missing for name in machine.system_libraries or ())
        message += " in a release that is known to suit." if is_unsuitable else "."
        yield doctor.reinstall_finding(Cause.MISSING_CUDA_LIBRARY, message, build)
    elif not build.facts.finds_nvidia_wheels and not _is_served(build.name, doctor):
        from_wheels = (library for library in libraries_loaded_by(build) if not is_on_system(library, major, machine))
        if lost := [library for library in from_wheels if _folders_off_the_path([library], major, doctor)]:
            finding = unfound_libraries(doctor.distributions[build.name], lost, major, doctor)
            yield replace(finding, family=build.family.name, add_on="", requires=())


def unfound_libraries(
    distribution: Distribution, libraries: Sequence[NvidiaLibrary], cuda_major: int, doctor: DoctorContext
) -> Finding:
    """The finding for libraries that are installed where a package does not look."""
    titles = listed(library.title for library in libraries)
    if _is_served(distribution.name, doctor) and doctor.loader.entry(distribution.name):
        return Finding(
            cause=Cause.MISSING_CUDA_LIBRARY,
            message=f"{distribution} needs {titles}, and the installed copy does not load.",
            reinstall_helps=True,
            fix=f"Run {doctor.fix_command}, which installs it again.",
            add_on=distribution.name,
            repairable=True,
            requires=(distribution.name,),
            damaged=tuple(set(doctor.loader.files_of(libraries, cuda_major).values())),
        )
    if doctor.job.can_have_loader:
        fix = f"Run {doctor.fix_command}, which has Python load them first."
    else:
        folders = os.pathsep.join(map(shown_folder, _folders_off_the_path(libraries, cuda_major, doctor)))
        fix = f"Add {folders} to {_path_variable(doctor)}."
    return Finding(
        cause=Cause.MISSING_CUDA_LIBRARY,
        message=f"{distribution} needs {titles}, and does not look in the wheels that have them.",
        reinstall_helps=doctor.job.can_have_loader,
        fix=fix,
        add_on=distribution.name,
        repairable=doctor.job.can_have_loader,
        requires=(distribution.name,),
        needs_loader=True,
    )


def _path_variable(doctor: DoctorContext) -> str:
    return "PATH" if doctor.machine.os == "windows" else "LD_LIBRARY_PATH"


def _folders_off_the_path(libraries: Sequence[NvidiaLibrary], cuda_major: int, doctor: DoctorContext) -> list[Path]:
    on_path = set(map(os.path.realpath, os.environ.get(_path_variable(doctor), "").split(os.pathsep)))
    folders = dict.fromkeys(path.parent for path in doctor.loader.files_of(libraries, cuda_major))
    return [folder for folder in folders if os.path.realpath(folder) not in on_path]


def _is_served(name: str, doctor: DoctorContext) -> bool:
    """Whether the environment's loader does for this distribution all that it should do now."""
    folders = doctor.job.environment.paths
    present, due = read_loader(folders, doctor.loader.folder).get(name), doctor.loader.entry(name)
    return due is None or (due.does_same_as(present) and is_started(folders))


def check_gfx_override(lead: Build, doctor: DoctorContext) -> Iterator[Finding]:
    gpus = [gpu for gpu in doctor.usable_gpus(lead) if hsa_override(lead, gpu, doctor.machine)]
    is_set = any(name.startswith("HSA_OVERRIDE_GFX_VERSION") for name in os.environ)
    if not gpus or is_set or _is_served(lead.name, doctor):
        return
    setting = f"HSA_OVERRIDE_GFX_VERSION={hsa_override(lead, gpus[0], doctor.machine)}"
    can_fix = doctor.job.can_have_loader
    yield Finding(
        cause=Cause.GPU_ARCH_UNSUPPORTED,
        message=f"{lead} runs on the {gpus[0]} only with {setting}, and nothing sets that.",
        reinstall_helps=can_fix,
        fix=f"Run {doctor.fix_command}, which has Python set it." if can_fix else "Set it in the program's shell.",
        family=lead.family.name,
        repairable=can_fix,
        needs_loader=True,
    )


def check_library_releases(lead: Build, doctor: DoctorContext) -> Iterator[Finding]:
    """A framework's own kernels may suit a GPU that the newest cuDNN has dropped."""
    major = lead.variant.cuda_major
    if not major or doctor.is_meant_for_cpu(lead.family):
        return
    in_use = doctor.graph.dependencies(lead.name, lead.extras)
    in_use.update(doctor.loader.files_of(libraries_loaded_by(lead), major).values())
    for requirement, reason in limits_for(doctor.usable_gpus(lead)):
        name = canonicalize_name(requirement.name)
        if name in in_use and doctor.distributions[name].version not in requirement.specifier:
            message = f"{lead} has {doctor.distributions[name]}, and needs {requirement}: {reason}."
            yield doctor.reinstall_finding(Cause.GPU_ARCH_UNSUPPORTED, message, lead)
