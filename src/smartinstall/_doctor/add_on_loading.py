"""Have the real loader load an add-on, and name the distribution behind a missing library or an undefined symbol."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from .._catalog.add_on_fit import AddOnRelease, cuda_major_in_use, libraries_to_install
from .._catalog.gpu_code import gpu_code
from .._catalog.nvidia_libraries import NvidiaLibrary, is_driver_library, nvidia_library
from .._model.causes import Cause
from .._model.text import listed
from .add_ons import add_on_finding, gpus_of, lead_of, rebuilding_advice
from .advice import shown_folder
from .context import DoctorContext, Finding, Report
from .load_script import NOT_FOUND
from .load_test import LoadResult, try_loading
from .logs import anonymous
from .modules import main_module

_MOST_FILES = 8
TORCH_SYMBOL = re.compile(r"undefined symbol: _Z[A-Z]*(?:3c10|2at|5torch|6caffe2)")
_OLD_SYSTEM = re.compile(r"version `(?:GLIBC|GLIBCXX|CXXABI)_[0-9.]+' not found")


def load_add_on(add_on: AddOnRelease, doctor: DoctorContext) -> Report:
    """For one that `check_add_on` found nothing wrong with. The report is empty if there is nothing to load here."""
    lead, distribution = lead_of(add_on, doctor), doctor.distributions[add_on.name]
    has_gpu = bool(gpus_of(add_on, doctor) or (doctor.gpu_tag and doctor.gpu_tag.kind == "cu"))
    major = cuda_major_in_use(add_on, lead, doctor.machine) if has_gpu else None
    files = [distribution.info.parent / path for path in _files_to_load(add_on, doctor, major, has_gpu=has_gpu)]
    libraries = libraries_to_install(add_on, major, lead, doctor.machine, lead_has_its_own=False) if major else []
    if not files:
        return Report()
    provided = _installed_libraries(add_on, doctor)
    result = try_loading(
        doctor.backend,
        framework=doctor.import_name(lead) if lead and add_on.uses_framework else "",
        module=main_module(distribution) or "",
        files=files,
        names=[library.loader_name for library in libraries],
        provided=provided,
    )
    if result is None or not result.errors:
        return Report(tests=(f"The libraries of {add_on.name} went untested, as it or its framework does not import",))
    in_wheels = {found: path for name, path in provided.items() if (found := nvidia_library(name))}
    unseen = [library for library in libraries if not result.found.get(library.loader_name)]
    if major and (missing := [library for library in unseen if library not in in_wheels]):
        return Report((_missing_libraries(add_on, missing, major, doctor),))
    report = _judge(add_on, result, doctor)
    if unseen and not add_on.facts.finds_nvidia_wheels:
        report = replace(report, notes=(*report.notes, _library_path_note(add_on, unseen, in_wheels, doctor)))
    return report


def _files_to_load(add_on: AddOnRelease, doctor: DoctorContext, major: int | None, *, has_gpu: bool) -> list[str]:
    """The largest of those that a program here would load, and that hold kernels or call a framework or CUDA."""
    paths = []
    for file in sorted(add_on.files_for(lead_of(add_on, doctor)), key=lambda file: -file.size):
        code = gpu_code((file,))
        is_for_gpu = bool(code.gpus or code.libraries or code.links_cuda_torch)
        is_for_here = file.system == doctor.machine.os and file.python in ("", doctor.machine.python)
        if is_for_gpu and (not has_gpu or (code.cuda_majors and major not in code.cuda_majors)):
            continue
        if is_for_here and (is_for_gpu or code.links_torch):
            paths.append(file.path)
    return paths[:_MOST_FILES]


def _installed_libraries(add_on: AddOnRelease, doctor: DoctorContext) -> dict[str, Path]:
    """By file name: those of the runtime wheels and the frameworks, and last its own."""
    found = {}
    for name in [*(each.name for each in doctor.runtime_libraries), *(each.name for each in doctor.builds.values())]:
        folder = doctor.distributions[name].info.parent
        for file, stamp in doctor.backend.installed.file_stamps.get(name, {}).items():
            if stamp and not file.endswith(".py"):
                found[file.rpartition("/")[2]] = folder / file
    own = (doctor.distributions[add_on.name].info.parent / file.path for file in add_on.binaries)
    # A bundled cuDNN that is only the file which loads the rest must not pass for the whole.
    return found | {path.name: path for path in own if not nvidia_library(path.name)}


def _missing_libraries(
    add_on: AddOnRelease, missing: list[NvidiaLibrary], major: int, doctor: DoctorContext
) -> Finding:
    names = listed(f"{library.title} ({library.loader_name})" for library in missing)
    message = f"{add_on} needs {names} for CUDA {major}, which neither this environment nor the system has."
    finding = add_on_finding(add_on, Cause.MISSING_CUDA_LIBRARY, message, doctor)
    wheels = [library.requirement(major) for library in missing]
    if None in wheels:
        fix = f"NVIDIA has no wheel of that. Install the CUDA {major} toolkit, or a later release of {add_on.name}."
        return replace(finding, fix=fix, repairable=False)
    fix = f"Run {doctor.fix_command}, which adds {listed(wheels)} for {add_on.name}."
    return replace(finding, fix=fix, repairable=True, requires=(add_on.name,))


def _library_path_note(
    add_on: AddOnRelease, unseen: list[NvidiaLibrary], in_wheels: Mapping[NvidiaLibrary, Path], doctor: DoctorContext
) -> str:
    variable = "PATH" if doctor.machine.os == "windows" else "LD_LIBRARY_PATH"
    folders = os.pathsep.join(dict.fromkeys(shown_folder(in_wheels[library].parent) for library in unseen))
    lead = lead_of(add_on, doctor)
    has_same_cuda = lead and lead.variant.cuda_major == cuda_major_in_use(add_on, lead, doctor.machine)
    other_way = f", or import {lead.package} first" if lead and has_same_cuda else ""
    titles = listed(library.title for library in unseen)
    return f"{add_on} looks for {titles} only on {variable}. Add {folders} to that{other_way}."


def _judge(add_on: AddOnRelease, result: LoadResult, doctor: DoctorContext) -> Report:
    failures = {path: error for path, error in result.errors.items() if error and not _lacks_driver(error)}
    if not failures:
        if any(result.errors.values()):
            return Report(tests=(f"The libraries of {add_on.name} went untested, for want of NVIDIA's driver",))
        return Report(loaded=(add_on.name,))
    for path, error in failures.items():
        for finding in _explain(add_on, f"{add_on} cannot load {path.name}: {anonymous(error)}.", error, doctor):
            return Report((finding,))
    # It may be a plug-in for something that is not installed, or one that loads only inside its host.
    path, error = next(iter(failures.items()))
    return Report(notes=(f"{add_on} may do without {path.name}, which does not load: {anonymous(error)}.",))


def _lacks_driver(error: str) -> bool:
    """Which is for the check of the machine to report."""
    missing = NOT_FOUND.match(error)
    return missing is not None and is_driver_library(missing[1])


def _explain(add_on: AddOnRelease, message: str, error: str, doctor: DoctorContext) -> Iterator[Finding]:
    """Nothing for an error that need not be a fault."""
    lead, missing = lead_of(add_on, doctor), NOT_FOUND.match(error)
    lacks_torch = missing is not None and missing[1].startswith(("libtorch", "libc10"))
    if TORCH_SYMBOL.search(error) or lacks_torch:
        yield _built_for_another_torch(add_on, message, doctor)
    elif _OLD_SYSTEM.search(error):
        fix = f"Use a newer system or image, or an earlier release of {add_on.name}."
        yield Finding(cause=Cause.OS_TOO_OLD, message=message, reinstall_helps=False, fix=fix, add_on=add_on.name)
    elif missing and nvidia_library(missing[1]):
        yield add_on_finding(add_on, Cause.MISSING_CUDA_LIBRARY, message, doctor)
    elif "undefined symbol" in error and lead is None and add_on.uses_framework:
        yield _built_for_another_torch(add_on, message, doctor)


def _built_for_another_torch(add_on: AddOnRelease, message: str, doctor: DoctorContext) -> Finding:
    lead = lead_of(add_on, doctor)
    if lead is None:
        finding = add_on_finding(add_on, Cause.FAMILY_MISMATCH, f"{message} It needs torch.", doctor)
        return replace(finding, requires=(add_on.name, "torch"))
    finding = add_on_finding(
        add_on, Cause.FAMILY_MISMATCH, f"{message} It was built for another torch than {lead}.", doctor
    )
    requirements = doctor.graph.requirements(add_on.name)
    limits = [required.requirement.specifier for required in requirements if required.name == lead.name]
    if not finding.repairable or not all(limit.contains(lead.version, prereleases=True) for limit in limits):
        return finding  # its metadata says which torch, so the resolver can tell
    upgrade = doctor.advice.smartinstall("-U", add_on.name)
    fix = (
        f"Its metadata does not say which, so --fix cannot choose. Try `{upgrade}`. {rebuilding_advice(add_on, doctor)}"
    )
    return replace(finding, fix=fix, repairable=False)
