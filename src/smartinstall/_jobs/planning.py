"""Plan a job: put it to the resolver, on fresh pages where that matters, and find the ways out of a refusal."""

import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import MappingProxyType

from packaging.version import Version

from .._builds.inputs import Host, ResolverInput
from .._builds.resolution import Resolution
from .._catalog.catalog import Catalog
from .._catalog.wheel_tags import wheel_tags_of
from .._environment.installed import installed_binaries
from .._formats.options import Effect, PackageSet
from .._formats.requirement import parse_requirement
from .._formats.rewrite_header import RewriteHeader
from .._installers.pip import Pip
from .._installers.source_projects import read_project
from .._installers.uv import find_uv, uv_version
from .._machine.toolchain import find_toolchain
from .._model.errors import IndexFailure, NoBuildError, SmartinstallError, UsageError
from .._model.metadata import Toolchain, applicable
from .._model.text import listed, numbers
from .._planner.indexes import IndexPlanner
from .._planner.relax import Found, WayOutFinder
from .._planner.resolver import ConflictError
from .._planner.uv import CannotCheck, UvResolver
from .context import Purpose
from .events import Started
from .indexes import open_indexes
from .job import Job
from .way_out import refusal_with

_SECONDS_TO_RESOLVE = 600  # with an empty cache, a large graph takes a request or two for each of its packages
_SECONDS_TO_SEARCH = 27  # so that the ways out are there within 30
_SECONDS_TO_IMPROVE = 18
_LONGEST_EXPLANATION = 700
_EVERYTHING = PackageSet(everything=True)


def plan(
    job: Job,
    *,
    prefer: Mapping[str, Version] = MappingProxyType({}),
    earlier: RewriteHeader | None = None,
    advise: bool = True,
    only_builds: bool = False,
) -> Resolution:
    """Choose every package's version and file, and change nothing. Raises NoBuildError where that is impossible.

    The releases in `prefer` stay where they fit, though never at the cost of a GPU. The choices of an `earlier`
    rewrite have to stay. With `advise`, a refusal comes with its ways out, and --relax takes the best.
    With `only_builds`, the ordinary packages are left unread.
    """
    if not job.for_new_environment:
        job.installer.refuse_unknown_options()
    inputs, options = _resolver_input(job, prefer, earlier), job.options
    if only_builds or _is_installers_alone(job):
        inputs = replace(inputs, left_to_installer=_EVERYTHING)
    refresh = options.has("--upgrade") or options.has("--refresh") or bool(options.upgraded_packages)
    while True:
        with open_planner(job, refresh=refresh) as planner:
            if resolution := _plan_on(planner, job, inputs, advise=advise):
                _refuse_to_write_during_outage(job, planner, [pin.name for pin in resolution.pins])
                _refuse_unsafe_options(job, resolution)
                return replace(resolution, warnings=(*resolution.warnings, *_caveats(job, resolution, planner)))
        refresh = True


@contextmanager
def open_planner(job: Job, *, refresh: bool = False) -> Iterator[IndexPlanner]:
    def make(refresh: bool) -> IndexPlanner:
        client, indexes = open_indexes(job.context, job.installer, job.credentials, job.rules, refresh=refresh)
        reader = partial(read_project, client=client, pip=Pip(job.environment, job.options))
        shows_snapshots = job.dry_run and (client.offline or job.context.purpose is not Purpose.INSTALL)
        return IndexPlanner(client, indexes, UvResolver(find_uv, job.cache), reader, shows_snapshots=shows_snapshots)

    with ExitStack() as cleanup:
        if job.context.planners:
            planner = job.context.planners.get(tuple(job.rules.indexes.items()), make, refresh=refresh)
        else:
            planner = cleanup.enter_context(closing(make(refresh)))
        try:
            yield planner
        except NoBuildError:
            _refuse_to_write_during_outage(job, planner)  # the index that failed may have what is missing
            raise
        _refuse_to_write_during_outage(job, planner)


def _plan_on(planner: IndexPlanner, job: Job, inputs: ResolverInput, *, advise: bool) -> Resolution | None:
    """None if a page from the cache has changed. Neither a failure nor an install may rest on such a page."""
    client = planner.client
    try:
        resolution = _resolve(planner, job, inputs)
    except NoBuildError as refusal:
        if client.is_out_of_date(partial(_may_be_to_blame, refusal, inputs)):
            return None
        if not advise:
            raise
        resolution = _way_out_of(refusal, planner, job, inputs)
    will_fetch = not job.dry_run and not resolution.satisfied
    return None if (will_fetch or resolution.expected_failure) and client.is_out_of_date() else resolution


def _may_be_to_blame(refusal: NoBuildError, inputs: ResolverInput, name: str) -> bool:
    """Whether a new release of a package could undo the refusal."""
    if isinstance(refusal, ConflictError):
        return name in refusal.names
    is_pinned = any(
        line.name == name and str(line.req.specifier).startswith("==") for line in inputs.request.requirements
    )
    return not is_pinned or inputs.catalog.is_hardware_bound(name)


def _resolve(planner: IndexPlanner, job: Job, inputs: ResolverInput) -> Resolution:
    """Where the ordinary packages cannot be resolved and no build is to blame, they are left to the installer."""
    planner.uv.deadline = time.monotonic() + _SECONDS_TO_RESOLVE
    try:
        resolution = planner.resolve(inputs)
    except ConflictError as conflict:
        if planner.repository.has_every_index:
            return _with_expected_failure(conflict, planner, job, inputs)
        why = f"an index is out of reach. Without it they conflict: {conflict.explanation[:_LONGEST_EXPLANATION]}"
    except CannotCheck as reason:
        why = str(reason)
    else:
        return (
            _with_source_read(resolution, planner, job, inputs) if job.context.purpose is Purpose.LOCK else resolution
        )
    if inputs.as_of or job.context.purpose is Purpose.LOCK:
        raise SmartinstallError(f"the other packages could not be resolved, as {why}")
    resolution = planner.resolve(replace(inputs, left_to_installer=_EVERYTHING))
    return replace(resolution, warnings=(*resolution.warnings, f"The other packages are unchecked, as {why}"))


def _with_expected_failure(
    conflict: ConflictError, planner: IndexPlanner, job: Job, inputs: ResolverInput
) -> Resolution:
    """A failure that has nothing to do with the hardware is the installer's to report. Any other is our refusal."""
    writes_files = job.context.writes_files
    if job.context.settings.relax or inputs.as_of:
        raise conflict
    if conflict.not_found:  # most likely a slip, or private
        left = inputs.left_to_installer.exceptions.union(line.name for line in conflict.not_found)
        resolution = _resolve(planner, job, replace(inputs, left_to_installer=PackageSet(exceptions=left)))
        if writes_files and resolution.pins:
            raise conflict
        return replace(resolution, expected_failure=f"no index has {listed(conflict.not_found)}")
    if conflict.has_framework or writes_files:
        raise conflict
    resolution = planner.resolve(replace(inputs, left_to_installer=_EVERYTHING))
    explanation = conflict.explanation[:_LONGEST_EXPLANATION].removesuffix(".")
    return replace(resolution, expected_failure=f"the requirements conflict ({explanation})")


def _with_source_read(resolution: Resolution, planner: IndexPlanner, job: Job, inputs: ResolverInput) -> Resolution:
    """A lock may leave nothing to the installer, so source that does not state its requirements is built for them."""
    unread = {
        (package.name, package.version): package.files[0]
        for package in resolution.packages.values()
        if package.name in resolution.unread and package.version and package.files
    }
    if inputs.built_to_read.issuperset(unread):
        return resolution
    for link in unread.values():
        job.context.on_event(Started(f"Learning what {link.filename} requires"))
        planner.repository.read_project(link.url, link.filename)
    return _resolve(planner, job, replace(inputs, built_to_read=inputs.built_to_read.union(unread)))


def _way_out_of(refusal: NoBuildError, planner: IndexPlanner, job: Job, inputs: ResolverInput) -> Resolution:
    """The plan with the changes made, under --relax. Otherwise this raises the refusal, with its ways out."""
    context, start = job.context, time.monotonic()
    ways: list[Found] = []
    hints = list(refusal.hints)

    def search() -> None:
        finder = WayOutFinder(
            planner, inputs, settle_by=start + _SECONDS_TO_IMPROVE, other_pythons=not context.python_is_condas
        )
        ways[:] = filter(None, [finder.best()])
        is_enough = ways and (
            _is_taken(ways[0], job) or (isinstance(refusal, ConflictError) and not ways[0].way_out.changes)
        )
        if not is_enough:
            for found in finder.without_changes():
                ways.append(found)  # one by one, as the time may run out

    if not _is_fixed(job):
        context.on_event(Started("Looking for changes that make it work"))
        planner.uv.deadline = start + _SECONDS_TO_SEARCH
        try:
            with suppress(NoBuildError):  # the refusal is not about versions, as on a cluster's login node
                planner.despite_outages(search)
        except (CannotCheck, IndexFailure) as reason:
            why = reason if isinstance(reason, CannotCheck) else f"an index failed: {reason}"
            hints += (
                [] if ways else [f"The search for a way out ended early, as {why}. Another run starts from the cache."]
            )
    if ways and _is_taken(ways[0], job):
        return replace(ways[0].resolution, on_cpu=ways[0].way_out.on_cpu)
    has_reasons = bool(ways and ways[0].way_out.changes)  # each change says why it is needed
    if isinstance(refusal, ConflictError) and (context.settings.explain or not has_reasons):
        hints.insert(0, refusal.explanation[:_LONGEST_EXPLANATION])
    ways_out = dict.fromkeys(found.way_out for found in ways)
    raise refusal_with(context, NoBuildError(refusal.message, hints), list(ways_out))


def _is_taken(found: Found, job: Job) -> bool:
    """--relax changes lines, and leaves another Python or driver to the user."""
    return job.context.settings.relax and not (found.way_out.python or found.way_out.driver)


def _is_fixed(job: Job) -> bool:
    """Whether nothing can be added to the request, or changed in it."""
    return job.request.hashed or job.options.only_deps


def _caveats(job: Job, resolution: Resolution, planner: IndexPlanner) -> Iterator[str]:
    settings, catalog = job.context.settings, job.context.catalog
    if settings.as_of and _is_fixed(job):
        yield "--as-of has no say over hashes or --only-deps"
    named = {line.name for line in job.request.requirements}
    unread = [name for name in resolution.unread if name in named or not catalog.is_plain(name)]
    if not unread or resolution.expected_failure or job.context.purpose is Purpose.LOCK:
        return
    if planner.client.offline:
        yield f"Offline, nothing is known of what {listed(unread, at_most=8)} would bring in"
    elif job.dry_run or settings.relax or settings.as_of:  # in any other install, the installer is about to find out
        yield f"The requirements of {listed(unread, at_most=8)} could not be read, and are unchecked"


def _refuse_to_write_during_outage(job: Job, planner: IndexPlanner, planned: Collection[str] = ()) -> None:
    """Offline, a rewrite rests on the snapshots by the user's wish, and names no ordinary package's file."""
    if job.context.purpose is Purpose.LOCK or (job.context.writes_files and not planner.client.offline):
        planner.refuse_outage(planned)


def _refuse_unsafe_options(job: Job, resolution: Resolution) -> None:
    if resolution.pins and (option := job.request.options.with_effect(Effect.OTHER_PLATFORM)):
        raise UsageError(f"{option} does not say what the hardware is; describe that machine with --machine PROFILE")
    kept = (job.installed.distributions[pin.name] for pin in resolution.pins if pin.installed)
    from_conda = [distribution.name for distribution in kept if distribution.from_conda]
    if from_conda and (option := job.options.with_effect(Effect.OVERWRITES)):
        raise NoBuildError(f"{option} would overwrite conda's {listed(from_conda)}", ["Use --installer conda."])
    compiled = [pin.name for pin in resolution.pins if pin.build and pin.build.compiled]
    if compiled and (option := job.options.with_effect(Effect.OVERWRITES)):
        message = f"{option} would replace {listed(compiled)}, which somebody compiled"
        raise NoBuildError(message, ["If that is what you want, name it in the request."])


# The resolver's input


def by_package(versions: Mapping[str, Version], catalog: Catalog) -> dict[str, Version]:
    """With each build under its package's name and as its release, so that other machines' plans can be compared."""
    found = {}
    for name, version in versions.items():
        member = catalog.member(name)
        found[member.package.name if member else name] = Version(version.public) if member else version
    return found


def _resolver_input(job: Job, prefer: Mapping[str, Version], earlier: RewriteHeader | None) -> ResolverInput:
    context = job.with_recorded_settings()
    settings, catalog = context.settings, context.catalog
    headers = [earlier] if earlier and settings.relax else job.headers_for_target()
    revisions = {line: change for each in headers for line, change in each.changes_to(job.request.requirements)}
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
        target=job.target,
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
        for_plain_installer=context.writes_files and not job.can_drop_rivals,
        preferred=by_package(prefer, catalog),
        as_of="" if _is_fixed(job) else settings.as_of,
        revisions=revisions,
        explain=settings.explain,
    )


def _toolchain(job: Job) -> Toolchain:
    """That of the computer which will compile: this one, unless the plan is only written down for another."""
    target = job.target
    is_for_profile = target.declared and not target.gpu_named and job.dry_run
    if is_for_profile or job.for_new_environment or not job.environment_suits_target:
        return Toolchain(nvcc=numbers(target.machine.cuda_toolkit or ""))
    return find_toolchain()


def _is_installers_alone(job: Job) -> bool:
    """Whether resolving the ordinary packages would tell nothing, or only hold up an install with no build in it."""
    options, settings, catalog = job.options, job.context.settings, job.context.catalog
    if options.with_effect(Effect.OTHER_PLATFORM) or "legacy-resolver" in options.values("--use-deprecated"):
        return True
    if job.dry_run or settings.relax or settings.as_of:
        return False
    lines = (line for line in job.request.requirements if not line.constraint)
    return all(
        catalog.is_plain(line.name) and not (catalog.is_runtime(line.name) or line.req.extras or line.location)
        for line in lines
    )
