"""Hold the installed packages outside the families against the machine, by what their compiled files say.

Nothing is run here. `add_on_loading` asks the real loader.
"""

from collections.abc import Iterator
from dataclasses import replace

from .._catalog.add_on_fit import (
    AddOnRelease,
    fatal_incompatibility,
    framework_incompatibility,
    machine_incompatibility,
)
from .._catalog.add_ons import add_on_facts, is_known_add_on
from .._catalog.build import Build
from .._catalog.wheel_tags import platform_of
from .._environment.binaries import installed_binaries
from .._environment.distributions import Distribution
from .._machine.model import Gpu
from .._model.causes import Cause
from .._model.urls import local_path
from .context import DoctorContext, Finding


def read_add_on(distribution: Distribution, doctor: DoctorContext) -> AddOnRelease:
    facts = add_on_facts(distribution.name, distribution.version, platform_of(doctor.machine))
    requirements = doctor.graph.requirements(distribution.name)
    return AddOnRelease(
        name=distribution.name,
        version=distribution.version,
        facts=facts,
        binaries=installed_binaries(distribution, doctor.backend.cache) if facts.inspect else (),
        requires_framework=any(required.name == facts.framework for required in requirements),
        is_installed=True,
    )


def installed_add_ons(doctor: DoctorContext) -> list[AddOnRelease]:
    """Those with GPU code or a row in add_ons.toml. A family's builds have the catalog and their test computation."""
    catalog = doctor.catalog
    others = (
        distribution
        for name, distribution in doctor.distributions.items()
        if doctor.is_about(name) and not catalog.is_plain(name) and not catalog.is_hardware_bound(name)
    )
    add_ons = (read_add_on(distribution, doctor) for distribution in others)
    return [add_on for add_on in add_ons if add_on.has_gpu_code or is_known_add_on(add_on.name)]


def lead_of(add_on: AddOnRelease, doctor: DoctorContext) -> Build | None:
    return doctor.builds.get(add_on.facts.framework)


def gpus_of(add_on: AddOnRelease, doctor: DoctorContext) -> list[Gpu]:
    """The NVIDIA GPUs that it is to compute on. An extension has only those that its framework drives."""
    lead = lead_of(add_on, doctor)
    gpus = list(doctor.machine.gpus)
    if lead and add_on.uses_framework:
        gpus = [] if doctor.is_meant_for_cpu(lead.family) else doctor.usable_gpus(lead)
    return [gpu for gpu in dict.fromkeys(gpus) if gpu.vendor == "nvidia"]


def check_add_on(add_on: AddOnRelease, doctor: DoctorContext) -> Iterator[Finding | str]:
    """At most one finding; a string is a note."""
    machine, lead, gpus = doctor.machine, lead_of(add_on, doctor), gpus_of(add_on, doctor)
    if add_on.facts.warning and not add_on.is_own_build(doctor.distributions[add_on.name].read_direct_url()):
        yield f"{add_on} {add_on.facts.warning}."
    fatal = fatal_incompatibility(add_on, lead, doctor.target, gpus)
    found = fatal or machine_incompatibility(add_on, machine, gpus)
    if not found and lead:
        found = framework_incompatibility(add_on, lead, machine)
    if found:
        beside = f", and this environment has {lead}" if found.cause is Cause.FAMILY_MISMATCH else ""
        message = f"{add_on} {found.reason}{beside}."
        yield add_on_finding(add_on, found.cause, message, doctor) if fatal else message


def check_companions(doctor: DoctorContext) -> Iterator[Finding]:
    """The catalog cannot know the GPUs that somebody compiled a companion for, but its files do."""
    for build in doctor.builds.values():
        if build.is_lead or not (build.compiled or build.family.packages[build.package].compiles):
            continue
        companion = replace(read_add_on(doctor.distributions[build.name], doctor), requires_framework=True)
        gpus = gpus_of(companion, doctor)
        found = [machine_incompatibility(companion, doctor.machine, [gpu]) for gpu in gpus]
        if found and found[0] and all(found):
            finding = doctor.reinstall_finding(found[0].cause, f"{companion} {found[0].reason}.", build)
            yield replace(finding, damaged=(build.name,))


def add_on_finding(add_on: AddOnRelease, cause: Cause, message: str, doctor: DoctorContext) -> Finding:
    """One that is cured by planning the add-on again, with its framework."""
    distribution, lead = doctor.distributions[add_on.name], lead_of(add_on, doctor)
    finding = Finding(cause=cause, message=message, reinstall_helps=True, fix="", add_on=add_on.name)
    if doctor.belongs_to_conda(add_on.name):
        command = doctor.advice.smartinstall(add_on.name, installer="conda")
        return replace(finding, fix=f"conda installed it, so pip must not replace it: run `{command}`.")
    if distribution.was_built_from_checkout():
        return replace(finding, fix=f"It was compiled from source. {rebuilding_advice(add_on, doctor)}")
    family = lead.family.name if lead and cause is Cause.FAMILY_MISMATCH else ""
    fix = f"Run {doctor.fix_command}, which looks for a release of {add_on.name} or a build that works here."
    return replace(finding, fix=fix, family=family, repairable=True, requires=(add_on.name,))


def rebuilding_advice(add_on: AddOnRelease, doctor: DoctorContext) -> str:
    options = "--force-reinstall", "--no-deps", "--no-build-isolation", "--no-cache-dir"
    url = doctor.distributions[add_on.name].read_direct_url()
    source = str(local_path(url) or "ITS_SOURCE") if url else f"{add_on.name}=={add_on.version}"
    return f"Compile it again in this environment: `{doctor.advice.pip_install(*options, source)}`."
