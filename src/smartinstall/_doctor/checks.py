"""Hold what is installed against the machine, by the resolver's rules. Nothing is imported or run."""

from dataclasses import replace

from packaging.utils import canonicalize_name

from .._catalog.build import Build
from .._catalog.fit import gpu_incompatibility, pairing_incompatibility, system_incompatibility
from .._machine.target import gpu_groups
from .._model.metadata import applicable
from .._model.text import listed
from .._resolve.warnings import ROSETTA
from .case import Case
from .file_checks import check_files
from .finding import Finding, Results, sentence
from .gpu_checks import gpu_use, idle_toolkit
from .smoke_test import hiding_mask


def check(case: Case) -> Results:
    """Causes come before their effects."""
    yield from _machine_faults(case)
    yield from check_files(case)
    for family, builds in case.families.items():
        lead = case.builds.get(family.lead)
        for build in builds:
            yield from _system(build, case)
        if lead:
            yield from gpu_use(lead, case)
        for build in builds:
            yield from _companion(build, lead, case) if lead and build is not lead else ()
            yield from _requirements(build, case)
    yield from idle_toolkit(case)


def _machine_faults(case: Case) -> Results:
    machine = case.machine
    for gpu in dict.fromkeys(machine.gpus):
        message = f"The {gpu} cannot be used."
        wanted = not gpu.integrated or any(b.variant.vendor == gpu.vendor for b in case.builds.values())
        if gpu.problem and wanted:
            yield Finding(cause="driver-broken", message=message, reinstall_helps=False, fix=sentence(gpu.problem))
        elif gpu.problem:
            yield f"{message} {sentence(gpu.problem)}"
    for gpus in () if case.backend.target.declared else gpu_groups(machine):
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


def _system(build: Build, case: Case) -> Results:
    incompatibility = system_incompatibility(build, case.machine)
    if not incompatibility or case.is_condas(build.name):  # conda's builds have floors of their own
        return
    finding = case.reinstall(incompatibility.cause, f"{build} {incompatibility.reason}.", build)
    fix = {
        "missing-cpu-feature": "Use a native Python and not an emulated one, or have the virtual machine "
        "pass the CPU's features through; otherwise it has to be compiled for this CPU.",
        "no-wheel-for-platform": "Make a new environment with a Python that it supports.",
    }.get(incompatibility.cause)
    yield replace(finding, fix=fix, reinstall_helps=False, repairable=False) if fix else finding


def _companion(build: Build, lead: Build, case: Case) -> Results:
    own_code = case.driven(lead) if build.variant.vendor and build.facts.gpus else ()
    incompatibilities = (
        pairing_incompatibility(build, lead),
        *(gpu_incompatibility(build, gpu, case.machine) for gpu in own_code),
    )
    if incompatibility := next(filter(None, incompatibilities), None):
        yield case.reinstall(incompatibility.cause, f"{build.name} {build.version} {incompatibility.reason}.", build)


def _requirements(build: Build, case: Case) -> Results:
    """Its metadata's and the catalog's, on the packages that it is compiled against."""
    catalog, markers = case.backend.context.catalog, case.backend.environment.markers
    declared = () if case.is_condas(build.name) else case.distributions[build.name].metadata.requires
    absent = []
    for need in applicable((*build.facts.requires, *declared), markers, build.extras):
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
    if absent and case.driven(build):
        message = f"{build} needs {listed(absent)}, which this environment lacks."
        yield case.reinstall("missing-cuda-library", message, build)
