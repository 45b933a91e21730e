"""Turn a job into the resolver's input."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from packaging.version import Version

from .._builds.inputs import Host, ResolverInput
from .._catalog.catalog import Catalog
from .._catalog.wheel_tags import platform_of, wheel_tags_of
from .._environment.installed import installed_binaries
from .._formats.options import Effect
from .._formats.requirement import parse_requirement
from .._formats.rewrite_header import RewriteHeader
from .._installers.conda import find_conda
from .._installers.uv import uv_version
from .._machine.model import Target
from .._machine.toolchain import find_toolchain
from .._model.errors import UsageError
from .._model.metadata import Toolchain, applicable
from .._model.text import numbers
from .job import Job


def resolver_input(job: Job, prefer: Mapping[str, Version], earlier: RewriteHeader | None) -> ResolverInput:
    context = job.with_recorded_settings()
    settings, catalog = context.settings, context.catalog
    headers = [earlier] if earlier and settings.relax else job.headers_for_target()
    revisions = {line: change for header in headers for line, change in header.changes_to(job.request.requirements)}
    if settings.snapshots and not Path(settings.snapshots).is_dir():
        raise UsageError(f"--snapshots {settings.snapshots}: no such folder")
    upgraded_members = filter(None, map(catalog.member, job.rules.upgraded))
    approved = (parse_requirement(line, origin="the approved plan") for line in context.approved_releases)
    rules = replace(
        job.rules,
        constraints=(*job.rules.constraints, *(earlier.pins() if earlier else ()), *approved),
        upgraded=job.rules.upgraded.union(member.package.name for member in upgraded_members),
    )
    ourselves = job.installed.distributions.get("smartinstall") if job.changes_ourselves else None
    return ResolverInput(
        request=job.request.for_target(job.markers, wheel_tags_of(job.target.machine)),
        target=_portable(job.target) if context.writes_files else job.target,
        markers=job.markers,
        catalog=catalog,
        installed=job.installed,
        host=Host(partial(installed_binaries, cache=job.cache), partial(_toolchain, job), uv_version),
        rules=rules,
        own_requirements=tuple(applicable(ourselves.metadata.requires, job.markers)) if ourselves else (),
        on_cpu=context.families_on_cpu(),
        require_gpu=settings.require_gpu,
        # A new environment has nothing to keep, and what is installed may be from after the day.
        upgrade=job.options.upgrade or job.for_new_environment or bool(settings.as_of),
        upgrades_dependencies=job.installer.upgrades_dependencies or job.for_new_environment or bool(settings.as_of),
        reinstall=bool(job.options.with_effect(Effect.OVERWRITES)),
        no_deps=job.options.no_deps or job.request.has_lock,
        is_part_of_lock=job.is_part_of_lock,
        for_plain_installer=context.writes_files and not job.can_drop_rivals,
        takes_variants=not (context.writes_files or job.request.hashed or job.is_part_of_lock),
        preferred=by_package(prefer, catalog),
        as_of="" if job.is_fixed else settings.as_of,
        days=context.days,
        avoids_compiling=settings.relax and not job.is_fixed,
        revisions=revisions,
        explain=settings.explain,
    )


def _portable(target: Target) -> Target:
    """The target without this system's own libraries, as a written file must serve any machine with its profile."""
    return replace(target, machine=replace(target.machine, system_libraries=None))


def _toolchain(job: Job) -> Toolchain:
    """The toolchain of the computer that will compile: this one, unless the plan is only written down for another."""
    from .toolkits import cached_toolkits  # imported late, as few plans compile anything

    target = job.target
    is_for_profile = target.declared and not target.gpu_named and job.installs_nothing
    if is_for_profile or job.for_new_environment or not job.environment_suits_target:
        return Toolchain(nvcc=numbers(target.machine.cuda_toolkit or ""))
    store = cached_toolkits(job)
    return find_toolchain()._replace(
        cached=store.releases(platform_of(target.machine)) if store else (),
        has_conda=find_conda() is not None,
        is_offline=job.context.is_offline(job.options),
    )


def by_package(versions: Mapping[str, Version], catalog: Catalog) -> dict[str, Version]:
    """The versions with each build under its package's name and without its label, to compare machines' plans."""
    return {
        catalog.package_of(name): Version(version.public) if catalog.member(name) else version
        for name, version in versions.items()
    }
