"""Put a solution into the terms of the user's request: a Resolution."""

from collections.abc import Collection, Iterable, Iterator
from urllib.parse import urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from .._catalog.build import Build
from .._catalog.family import Family
from .._catalog.known_builds import machine_tag
from .._environment.installed import Installed
from .._formats.options import Option
from .._formats.pylock import LockFile
from .._formats.requirement import UNNAMED, InstallRequirement
from .._machine.model import architecture_of
from .._model.errors import OWN_ENVIRONMENT_CURE
from .._model.metadata import applicable
from .._model.releases import Link, parse_version, releases_of, wheel_tag
from .._model.text import listed
from .._model.variant import CPU
from . import add_on_results
from .attempts import Solution
from .dependency import Dependency, contradictory
from .explain import rivals, why_not_newest
from .families import FamilyCandidate, FamilyResolver, Restrictions
from .finder import BuildCandidate, BuildFinder
from .inputs import ResolverInput
from .misfits import AddOnCheck
from .packages import PackageCandidate
from .resolution import DeviceAssignment, ExtraConstraint, Pin, PlannedPackage, Resolution, SourcePackage
from .state import ResolverState
from .user_requirements import FamilyRequest
from .vendor_lines import vendor_options
from .warnings import warnings_for


def make_resolution(state: ResolverState, solution: Solution, add_ons: AddOnCheck) -> Resolution:
    inputs, user, restrictions = state.inputs, state.user, solution.attempt.restrictions
    families = [(state.family_resolver(each.family, each.chosen_for), each) for each in solution.families]
    build_pins = {
        member.build.package: _pin_build(resolver, candidate, member, restrictions)
        for resolver, candidate in families
        for member in candidate.members
        if not inputs.no_deps or member.build.package in resolver.request.named
    }
    # With --only-deps, what the user names is chosen for the sake of its dependencies, and is not installed.
    skipped = set(user.catalog_packages.values()) if inputs.request.options.only_deps else set()
    vendor_pins = {pin.name: pin for pin in _pin_vendor_libraries(inputs, solution)}
    pins = (*(pin for name, pin in build_pins.items() if name not in skipped), *vendor_pins.values())
    pinned = {line: build_pins[name] for line, name in user.catalog_packages.items() if name in build_pins}
    for asked in user.dependencies:
        if asked.written and asked.name in vendor_pins and state.vendor_lines.line_for(asked.name):
            pinned[asked.written] = vendor_pins[asked.name]
    devices = [_assign_devices(resolver, candidate) for resolver, candidate in families]
    stand_ins = [name for name, family in user.stand_ins.items() if _is_needed(name, family, solution)]
    sources = add_on_results.source_packages(add_ons)
    to_compile = (*_companions_to_compile(solution), *sources)
    dropped = _dropped(state, solution, compiled=[package.name for package in to_compile])
    dropped |= dict.fromkeys(_lines_of(sources.values(), solution), "it is compiled afterwards")
    protections = list(_protect_other_frameworks(inputs, solution))
    by_url = _frameworks_required_by_url(state, solution)

    # What was assumed of the machine is of no interest where nothing depends on it.
    warnings = [*(inputs.target.assumptions if families or add_ons.requested else ()), *user.warnings]
    for family in inputs.catalog.families.values():
        if family.lead in inputs.without_wheels:
            warnings.append(f"No prebuilt {family.lead} was found, so a compile follows. {family.limits}")
    in_use = {gpu for device in devices for gpu in device.gpus} | add_on_results.gpus_driven_by_add_ons(add_ons)
    for resolver, candidate in families:
        by_plugin = add_on_results.gpus_driven_by_add_ons(add_ons, candidate.lead.package)
        warnings += warnings_for(resolver, candidate, in_use=in_use, by_plugin=by_plugin)
    build_obstacles = tuple(add_on_results.build_obstacles(add_ons)) if to_compile else ()
    warnings += [*add_on_results.add_on_warnings(add_ons), *build_obstacles]
    if left_out := [pin.name for pin in user.runtime_pins if pin in dropped]:
        warnings.append(f"Left out the pins that belong to another build: {listed(left_out)}")
    if not pins:  # there is then no table to show them in
        warnings += [f"Keeping {requirement}: {reason}" for requirement, reason in protections]
    for name in by_url:
        warnings.append(f"A package requires {name} from a URL; it is replaced if it does not suit this machine")

    for name in stand_ins:
        warnings.append(f"{name} stands in for {user.stand_ins[name].lead}, so no build of that is chosen or verified")
    warnings += _about_ourselves(inputs, solution)
    if pins and (inputs.request.options.value("--resolution") or "").startswith("lowest"):
        warnings.append("--resolution does not apply to the hardware-bound builds, which are the newest that fit")

    warnings += _compiling_warnings(state, solution)

    packages = _planned_packages(state, solution, pins, by_url)
    packages |= {
        name: _as_installed(name, inputs) for name in add_on_results.libraries_in_use(add_ons) if name not in packages
    }
    satisfied = not inputs.request.has_lock and all(package.installed for package in packages.values())
    constraints = [*_missing_from_metadata(families), *_step_backs(solution), *protections]
    constraints += add_on_results.added_constraints(add_ons)
    rejected = []
    if inputs.explain:
        rejected = [each for resolver, candidate in families for each in rivals(resolver, candidate, restrictions)]
    may_need_vendor = to_compile or vendor_pins or not families
    return Resolution(
        request=inputs.request,
        target=inputs.target,
        tag=machine_tag(inputs.target, inputs.catalog),
        pins=pins,
        packages=packages,
        unread=solution.unread,
        devices=tuple(device for device in devices if skipped.isdisjoint(build.package for build in device.builds)),
        constraints=tuple(dict.fromkeys(constraints)),
        to_compile=to_compile,
        build_variables=add_on_results.build_variables(add_ons),
        build_obstacles=build_obstacles,
        add_ons=tuple(each.name for each in add_ons.requested if each.has_gpu_code),
        unchecked_add_ons=tuple(str(each) for each in add_ons.requested if each.is_unchecked),
        notes=(*_vendors_beside_own_index(state, families, pins), *add_on_results.add_on_notes(add_ons)),
        pinned=pinned,
        dropped=dropped,
        stand_ins=tuple(stand_ins),
        satisfied=satisfied,
        needs_no_vendor=not may_need_vendor and all(_is_all_own(*family) for family in families),
        warnings=tuple(dict.fromkeys(warnings)),
        rejected=tuple(dict.fromkeys(rejected)),
    )


def _is_all_own(resolver: FamilyResolver, candidate: FamilyCandidate) -> bool:
    """Whether every build is on the user's own index, and would have won against any vendor's."""
    if resolver.request.variants or any(member.build.vendor_index for member in candidate.members):
        return False
    if candidate.members[0].installed or not resolver.finder.has_own_index:
        return False
    lead = candidate.family.lead
    releases = resolver.finder.releases(lead, candidate.chosen_for.get(lead, ()))
    return candidate.members[0] in resolver.own_leads(releases)


def _vendors_beside_own_index(
    state: ResolverState, families: Iterable[tuple[FamilyResolver, FamilyCandidate]], pins: Iterable[Pin]
) -> Iterator[str]:
    """Somebody who names an index of their own may expect that nothing comes from anywhere else."""
    by_host: dict[str, list[str]] = {}
    for pin in pins:
        if pin.vendor_index and not pin.installed:
            address = state.repository.vendor_indexes.get(pin.vendor_index, "")
            by_host.setdefault(urlsplit(address).hostname or address, []).append(pin.name)
    if by_host and any(resolver.finder.has_own_index for resolver, _ in families):
        for host, names in by_host.items():
            yield f"Taking {listed(names)} from {host}, as your index lacks that build"


def _planned_packages(
    state: ResolverState, solution: Solution, pins: Iterable[Pin], by_url: Collection[str]
) -> dict[str, PlannedPackage]:
    inputs, planned = state.inputs, {}
    builds = {
        member.build.name: state.finder(candidate.family, candidate.chosen_for).metadata(member)
        for candidate in solution.families
        for member in candidate.members
    }
    for pin in pins:
        metadata = builds[pin.name] if pin.build else state.packages.metadata(solution.packages[pin.name])
        stays = pin.installed and not inputs.reinstalls(pin.name)
        files = [pin.link] if pin.link and not stays else []
        if pin.link and pin.link.is_local and files and not pin.is_user_file:
            files += state.repository.releases(pin.name).get(pin.version, ())  # a lock prefers a server's copy
        planned[pin.name] = PlannedPackage(pin.name, pin.version, files, metadata=metadata, installed=stays)
    # With --only-deps, what the user names is not installed.
    named = {root.name for root in state.user.dependencies if root.is_user_requested}
    skipped = named if inputs.request.options.only_deps else set()
    for name, package in sorted(solution.packages.items()):
        if name not in planned and name not in skipped:
            is_source = package.link is not None and not wheel_tag(package.link)
            planned[name] = PlannedPackage(
                name=name,
                version=package.version,
                files=package.files,
                project=package.direct,
                metadata=None if inputs.no_deps else state.packages.metadata(package),
                installed=package.installed is not None,
                is_runtime=inputs.catalog.is_runtime(name),
                is_unchosen_build=name in by_url,
                may_be_pure=not (is_source and state.packages.has_binary_wheels(name)),
            )
    return planned | {package.name: package for package in _locked_packages(inputs)}


def _locked_packages(inputs: ResolverInput) -> Iterator[PlannedPackage]:
    """Those of the request's pylock.toml files, which leave nothing to choose."""
    for lock in (item for item in inputs.request.items if isinstance(item, LockFile)):
        for package, source in lock.files(inputs.markers, inputs.wheel_tags):
            if isinstance(source, Link):
                version = package.version or next(iter(releases_of(package.name, [source])), None)
                present = inputs.installed.distributions.get(package.name)
                stays = present is not None and present.version == version
                yield PlannedPackage(package.name, version, [source], installed=stays)
            else:
                yield PlannedPackage(package.name, None, project=source)


def _as_installed(name: str, inputs: ResolverInput) -> PlannedPackage:
    found = inputs.installed.distributions[name]
    return PlannedPackage(name, found.version, metadata=found.metadata, installed=True, is_runtime=True)


def _compiling_warnings(state: ResolverState, solution: Solution) -> Iterator[str]:
    """Source resolves like a wheel, but a release that was never built for this Python seldom compiles."""
    for name, package in solution.packages.items():
        if not package.version or not package.files or any(map(wheel_tag, package.files)) or package.origin:
            continue
        has_other_wheels = any(map(wheel_tag, state.packages.published(name)[package.version]))
        if has_other_wheels and state.packages.releases(name)[package.version].is_compiled:
            why = state.packages.why_missing(name, [package.version])
            yield f"{name} {package.version} {why}, so it is compiled, and whether that works is unchecked"


def _is_needed(stand_in: str, family: Family, solution: Solution) -> bool:
    return not solution.packages.keys().isdisjoint([stand_in, *family.distributions[family.lead]])


def _about_ourselves(inputs: ResolverInput, solution: Solution) -> Iterator[str]:
    """Where smartinstall shares the environment, the request may take away what it runs on."""
    for requirement in inputs.own_requirements:
        own = Dependency.of(requirement)
        for other in (*solution.attempt.roots, *solution.dependencies.get(own.name, ())):
            if other.name == own.name and contradictory([own, other]):
                yield (
                    f"smartinstall is installed in this environment and needs {own.name}{own.specifier},"
                    f" so {other} will break it. {OWN_ENVIRONMENT_CURE}"
                )


def _is_met(requirement: Requirement, installed: Installed) -> bool:
    found = installed.distributions.get(canonicalize_name(requirement.name))
    return found is not None and requirement.specifier.contains(found.version, prereleases=True)


def _frameworks_required_by_url(state: ResolverState, solution: Solution) -> list[str]:
    """Those that another package names by URL. They can be judged only once they are installed."""
    direct = [name for name, package in solution.packages.items() if package.direct]
    return [name for name in direct if state.inputs.catalog.member(name) and name not in state.user.from_source]


# Pins


def _pin_build(
    resolver: FamilyResolver, candidate: FamilyCandidate, member: BuildCandidate, restrictions: Restrictions
) -> Pin:
    build, finder, installed = member.build, resolver.finder, resolver.inputs.installed
    assumed_version = build.release if build.family.packages[build.package].label_only_in_filename else build.version
    metadata_version = parse_version(finder.metadata(member).version) or assumed_version
    present = finder.installed(build.package)
    stays = present is not None and present.build.is_same_as(build) and present.build.variant.agrees_with(build.variant)
    namesake = installed.distributions.get(build.name)
    looks_installed = namesake is not None and namesake.version == metadata_version
    # Where the name or an extra selects the variant, the same version is the same file, and need not be replaced.
    is_same_file = (
        member.offer and member.offer.variant and not build.vendor_index and build.name not in installed.damaged
    )
    by_packages = (each for each in candidate.chosen_for.get(build.package, ()) if each.parent)
    if build.is_lead:
        note = why_not_newest(resolver, candidate, restrictions)
    elif stays:
        note = "already installed"
    else:
        note = ""
    return Pin(
        name=build.name,
        version=build.version,
        metadata_version=metadata_version,
        variant=build.variant,
        extras=tuple(sorted(candidate.extras(member))),
        build=build,
        link=member.link,
        vendor_index=build.vendor_index,
        installed=stays,
        replaces="" if stays else _shown_as_replaced(installed.builds.get(build.package), build),
        is_user_file=build.package in resolver.request.files,
        needs_url=metadata_version != build.version or _version_is_ambiguous(finder, candidate, member),
        needs_force_reinstall=looks_installed and not stays and not is_same_file,
        needed_by=_needed_by(resolver.request, candidate, build.package),
        stands_in_for=tuple(sorted({each.name for each in by_packages if not each.is_constraint} - {build.name})),
        note=note,
    )


def _shown_as_replaced(old: Build | None, new: Build) -> str:
    """Its name is left out unless that changes too, as from onnxruntime to onnxruntime-gpu."""
    return str(old).removeprefix(f"{new.name} ") if old else ""


def _needed_by(request: FamilyRequest, candidate: FamilyCandidate, package: str) -> str:
    if package in request.named:
        return ""
    for dependency in candidate.chosen_for.get(package, ()):
        if dependency.parent and not dependency.is_constraint:
            return str(dependency.parent)
    return "the rest of its family"


def _version_is_ambiguous(finder: BuildFinder, candidate: FamilyCandidate, member: BuildCandidate) -> bool:
    """Whether the installer could find another file under the same name and version."""
    build = member.build
    if build.version.local or member.link is None:
        return False
    if build.vendor_index:
        return True
    return any(
        (other.build.name, other.build.version) == (build.name, build.version)
        for other in finder.candidates(build.package, build.release, None if build.is_lead else candidate.lead)
        if not other.build.vendor_index and other.link != member.link
    )


def _pin_vendor_libraries(inputs: ResolverInput, solution: Solution) -> Iterator[Pin]:
    for library in solution.packages.values():
        if library.origin and library.version:
            yield Pin(
                name=library.name,
                version=library.version,
                metadata_version=library.version,
                variant=library.origin.variant,
                extras=tuple(sorted(library.extras)),
                link=library.link,
                vendor_index=library.vendor_index,
                installed=library.installed is not None,
                needs_url=not library.version.local,  # or a stranger's file of the same version could win
                needs_force_reinstall=library.name in inputs.installed.damaged,
                needed_by=str(library.needed_by or ""),
            )


def _assign_devices(resolver: FamilyResolver, candidate: FamilyCandidate) -> DeviceAssignment:
    policy, lead = resolver.policy, candidate.lead
    driven, score = policy.gpus_driven_by(lead), policy.score(lead)
    usable = policy.gpus or [gpu for gpu in policy.machine.gpus if architecture_of(gpu) or gpu.vendor == "nvidia"]
    has_target_variant = resolver.inputs.target.variant in (None, CPU) or score.is_exact_variant
    uses_everything = policy.asked_for_cpu or (len(driven) == len(usable) and has_target_variant)
    return DeviceAssignment(
        builds=tuple(member.build for member in candidate.members),
        gpus=tuple(driven),
        for_unseen_gpu=score.matches_variant and not driven,
        complete=uses_everything and not candidate.to_compile,
    )


# Changes to the request


def _companions_to_compile(solution: Solution) -> Iterator[SourcePackage]:
    for candidate in solution.families:
        for package in candidate.to_compile:
            limits = [str(each.specifier) for each in candidate.chosen_for.get(package, ()) if each.specifier]
            yield SourcePackage(package, str(Requirement(package + ",".join(limits))), candidate.family.lead)


def _lines_of(packages: Iterable[PackageCandidate], solution: Solution) -> Iterator[InstallRequirement]:
    """The user's lines that ask for these."""
    for package in packages:
        for root in solution.attempt.roots:
            is_same = root.written is package.direct if package.name == UNNAMED else root.name == package.name
            if is_same and root.written and root.is_user_requested:
                yield root.written


def _dropped(
    state: ResolverState, solution: Solution, compiled: Collection[str]
) -> dict[InstallRequirement | Option, str]:
    """The parts of the request that the installer must not be given, each with the reason."""
    dropped: dict[InstallRequirement | Option, str] = {}
    from_vendors = (package for package in solution.packages.values() if package.origin)
    indexes_planned = {package.vendor_index for package in from_vendors if state.vendor_lines.line_for(package.name)}
    if not solution.families and not indexes_planned:
        return dropped
    indexes_planned |= {name for candidate in solution.families for name in candidate.family.vendor_indexes}
    leads = [candidate.family.lead for candidate in solution.families]
    addresses = vendor_options(state.inputs.request.options, state.inputs.catalog, state.repository.vendor_indexes)
    for option, address in addresses.items():
        if address.name in indexes_planned:
            dropped[option] = "the builds are named exactly"
    for option in state.inputs.request.options:
        if option.name == "--torch-backend" and state.inputs.catalog.reference_family.lead in leads:
            dropped[option] = "the builds are named exactly"
    for pin in state.user.runtime_pins:
        library = solution.packages.get(pin.name)
        if not library or library.origin or not library.satisfies(Dependency.of(pin.req)):
            dropped[pin] = "it belongs to another build"
    for requirement, package in state.user.catalog_packages.items():
        if package in compiled:
            dropped[requirement] = "it is compiled afterwards"
    return dropped


def _missing_from_metadata(families: Iterable[tuple[FamilyResolver, FamilyCandidate]]) -> Iterator[ExtraConstraint]:
    """What the catalog knows the chosen builds to need."""
    for resolver, candidate in families:
        for dependency in resolver.outside_dependencies(candidate):
            if dependency.reason:
                yield ExtraConstraint(Requirement(f"{dependency.name}{dependency.specifier}"), dependency.reason)


def _step_backs(solution: Solution) -> Iterator[ExtraConstraint]:
    """How far a package was stepped back for its framework's sake, so that the installer need not find that out too."""
    for name, framework in solution.stepped_back.items():
        if framework and (version := solution.packages[name].version):
            reason = f"later releases need a {framework} that does not fit"
            yield ExtraConstraint(Requirement(f"{name}<={version.public}"), reason)


def _protect_other_frameworks(inputs: ResolverInput, solution: Solution) -> Iterator[ExtraConstraint]:
    """What installed frameworks outside the request need and now have, so that the installer does not take it away."""
    planned = {candidate.family for candidate in solution.families}
    for build in inputs.installed.builds.values():
        if build.family in planned:
            continue
        for requirement in applicable(build.facts.requires, inputs.markers):
            is_outside_family = canonicalize_name(requirement.name) not in build.family.packages
            if requirement.specifier and is_outside_family and _is_met(requirement, inputs.installed):
                yield ExtraConstraint(requirement, f"{build.name} is installed, and {build.facts.reason}")
