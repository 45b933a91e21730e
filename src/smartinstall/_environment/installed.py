"""What an environment holds, as one value: its distributions, which builds they are, and which are damaged."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from packaging.utils import canonicalize_name

from .._catalog.add_on_fit import AddOnRelease
from .._catalog.add_ons import add_on_facts
from .._catalog.build import Build, BuildInfo, Identifier
from .._catalog.catalog import Catalog, Member
from .._catalog.family import BuildFacts, Offer, in_range, matches
from .._catalog.wheel_tags import platform_of
from .._inspect.build_info import inspect_folder
from .._machine.model import Machine
from .._model.binaries import Binaries, binaries_from_json, binaries_to_json
from .._model.metadata import applicable, has_extras, name_in
from .._model.variant import CPU, Variant
from .._system.cache import Cache, stamp
from .distributions import Distribution, Stamp

FileStamps = dict[str, Stamp]

_KINDS = {"nvidia": "cu", "amd": "rocm", "intel": "xpu"}  # the kind of variant for each maker of GPUs


@dataclass(frozen=True, kw_only=True)
class Installed:
    """The environment at one moment. It has to be read again after an installer has run."""

    distributions: Mapping[str, Distribution] = field(default_factory=dict)  # by name
    builds: Mapping[str, Build] = field(default_factory=dict)  # by the catalog's package
    file_stamps: Mapping[str, FileStamps] = field(default_factory=dict)  # of the code that frameworks load, by name
    damaged: frozenset[str] = frozenset()  # the names of the distributions that have to be installed again
    incidental: frozenset[str] = frozenset()  # frameworks that the installer brought in, whose variant nobody chose

    @cached_property
    def checksum(self) -> int:
        """A number that changes when any distribution does, or any file that a framework loads."""
        folders = [str(distribution.info) for distribution in self.distributions.values()]
        return zlib.crc32(repr((folders, self.file_stamps)).encode(errors="replace"))

    def missing_files(self, name: str) -> list[str]:
        return [file for file, stamp in self.file_stamps.get(name, {}).items() if stamp is None]


def read_installed(
    distributions: Mapping[str, Distribution], catalog: Catalog, machine: Machine, markers: Mapping[str, str]
) -> Installed:
    loaded = [
        name for name in distributions if catalog.is_hardware_bound(name) or name in catalog.ecosystem.abi_packages
    ]
    stamps = {name: distributions[name].stamp_code_files() for name in loaded}
    builds = installed_builds(distributions, catalog, machine, markers)
    irreplaceable = {build.name for build in builds.values() if build.compiled}

    def is_damaged(distribution: Distribution) -> bool:
        if distribution.from_conda or distribution.name in irreplaceable:
            return False
        return distribution.is_stashed or None in stamps[distribution.name].values() or distribution.is_half_written()

    damaged = [name for name in loaded if catalog.is_hardware_bound(name) and is_damaged(distributions[name])]
    return Installed(
        distributions=distributions,
        builds=builds,
        file_stamps=stamps,
        damaged=frozenset(damaged),
    )


def installed_builds(
    distributions: Mapping[str, Distribution], catalog: Catalog, machine: Machine, markers: Mapping[str, str]
) -> dict[str, Build]:
    """The installed build of each package. If a package has two distributions, the GPU build is the one meant."""
    platform = platform_of(machine)
    identifier = Identifier(catalog, platform, markers)
    members = [(member, found) for name, found in distributions.items() if (member := catalog.member(name))]
    builds: dict[str, Build] = {}
    for member, distribution in sorted(members, key=lambda pair: not pair[0].is_lead):
        family, package = member
        if distribution.name not in (package.name, *family.distributions[package.name]):
            continue
        info = BuildInfo(distribution.metadata)
        if package.module:
            folder = (distribution.read_source() or distribution.info.parent) / package.module
            info = inspect_folder(distribution.metadata, folder, catalog.inspection_rules(family))
        offer = _offer_it_came_by(member, distribution, distributions, platform, markers)
        lead = None if member.is_lead else builds.get(family.lead)
        if _is_compiled(distribution):
            build = _identify_compiled(identifier, member, distribution, info, lead, machine)
        else:
            build = _identify(identifier, member, offer, distribution, info, lead)
        if package.name not in builds or build.variant != CPU:
            builds[package.name] = build
    return builds


def _offer_it_came_by(
    member: Member,
    distribution: Distribution,
    others: Mapping[str, Distribution],
    platform: str,
    markers: Mapping[str, str],
) -> Offer:
    """The offer that a distribution came by, inferred from its name, its version and what else is installed."""
    every_offer = member.family.offers_of(member.package.name)

    def is_complete(offer: Offer) -> bool:
        return not offer.extras or has_extras(distribution.metadata.requires, offer.extras, others, markers)

    offers = [
        offer
        for offer in every_offer
        if offer.distribution_of(member.package.name) == distribution.name
        and in_range(distribution.version, offer.versions)
        and matches(platform, offer.platforms)
        and not offer.for_gpus
    ]
    fitting = sorted(filter(is_complete, offers), key=lambda offer: (not offer.extras, bool(offer.vendor_index)))
    if offers and not fitting:
        return replace(offers[0], extras=())
    if fitting and not (fitting[0].vendor_index and fitting[0].variant):
        return fitting[0]
    # A vendor index's unlabelled files differ only in the folder that they came from.
    folders = (distribution.read_direct_url() or "").split("/")[3:]
    for variant in filter(None, map(Variant.mentioned_in, reversed(folders))):
        for offer in reversed(fitting):
            if offer.stated_variant == variant:
                return offer
    only_gpu_builds = all((offer.stated_variant or CPU).vendor for offer in offers or every_offer)
    return Offer(source="", distribution=distribution.name, variant="cuda" if only_gpu_builds else "")


def _identify(
    identifier: Identifier,
    member: Member,
    offer: Offer,
    distribution: Distribution,
    info: BuildInfo,
    lead: Build | None,
) -> Build:
    variant = Variant.mentioned_in(distribution.version.local or "") or Variant.parse(info.variant)
    lead_pin: tuple[str, ...] = ()
    if lead and not variant and (member.package.compiles or distribution.from_conda):
        # The companion was compiled against the lead that is installed.
        variant, lead_pin = lead.variant, (_pin_to_minor(lead),)
    build = identifier.identify(
        member,
        offer,
        distribution.version,
        declared_variant=variant,
        lead_variant=lead.variant if lead else None,
        inspect=lambda: info,
    )
    # conda rebuilds a companion for other leads than its wheel goes with, so the catalog's rule would mislead.
    by_rule = () if lead_pin and distribution.from_conda else build.facts.requires
    # What the build says of its own GPUs outranks the catalog's rules.
    facts = replace(build.facts, gpus=info.gpus or build.facts.gpus, requires=by_rule + lead_pin)
    return replace(build, facts=facts, unchecked=build.unchecked and not info.gpus, from_conda=distribution.from_conda)


def _pin_to_minor(lead: Build) -> str:
    return f"{lead.name}=={lead.version.major}.{lead.version.minor}.*"


def _is_compiled(distribution: Distribution) -> bool:
    """Whether the distribution was built from a checkout or for an image, as NVIDIA's 2.6.0a0+df5bbc09d1.nv24.12."""
    version = distribution.version
    if distribution.from_conda or distribution.is_stashed:
        return False
    if distribution.was_built_from_checkout():
        return True
    if Variant.mentioned_in(version.local or ""):
        return False  # a vendor index's label
    # No release is an alpha 0: that is the version of a checkout.
    return version.local is not None or version.pre == ("a", 0)


def _identify_compiled(
    identifier: Identifier,
    member: Member,
    distribution: Distribution,
    info: BuildInfo,
    lead: Build | None,
    machine: Machine,
) -> Build:
    """Identify a build that was never published, and so is outside the catalog's rules.

    Whatever the build does not say of itself is assumed to suit the machine.
    """
    variant = Variant.parse(info.variant) or Variant.mentioned_in(distribution.version.local or "")
    if lead and (lead.compiled or not variant):
        variant = lead.variant
    kinds = [kind for gpu in machine.gpus if not gpu.integrated and (kind := _KINDS.get(gpu.vendor))]
    variant = variant or (Variant(kinds[0]) if kinds else CPU)
    offer = Offer(source="", distribution=distribution.name)
    published = identifier.identify(
        member, offer, distribution.version, declared_variant=variant, lead_variant=variant, inspect=lambda: info
    )
    gpus = info.gpus or (("any",) if variant.vendor else published.facts.gpus)
    lead_pin = (_pin_to_minor(lead),) if lead else ()
    facts = BuildFacts(gpus=gpus, requires=lead_pin, self_contained=True, pairs=published.facts.pairs)
    return replace(published, variant=variant, facts=facts, unchecked=False, compiled=True)


def installed_add_on(
    distribution: Distribution, catalog: Catalog, machine: Machine, markers: Mapping[str, str], cache: Cache
) -> AddOnRelease:
    """A distribution as an add-on. NVIDIA's wheels in any extra count as required, as no installer records extras."""
    facts, metadata = add_on_facts(distribution.name, distribution.version, platform_of(machine)), distribution.metadata
    required = {canonicalize_name(requirement.name) for requirement in applicable(metadata.requires, markers)}
    libraries = (line for line in metadata.requires if catalog.is_runtime(name_in(line)))
    required.update(canonicalize_name(found.name) for found in applicable(libraries, markers, metadata.extras))
    add_on = AddOnRelease(name=distribution.name, version=distribution.version, facts=facts, is_installed=True)
    binaries = installed_binaries(distribution, cache) if facts.inspect else ()
    return add_on.with_files(binaries, required, catalog)


def installed_binaries(distribution: Distribution, cache: Cache) -> Binaries:
    """What a distribution's compiled files hold. The answer is cached until the distribution is installed again."""
    record = distribution.info / "RECORD"
    key = str(record), stamp(record)
    cached = cache.get("installed-binaries-v2", key)
    if cached is not None:
        return binaries_from_json(cached)
    from .._inspect.binaries import inspect_installed  # imported late, as the cache usually has the answer

    found = inspect_installed(distribution.info.parent, (row[0] for row in distribution.read_record()))
    cache.put("installed-binaries-v2", key, binaries_to_json(found))
    return found
