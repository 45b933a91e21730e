"""Which builds of the catalog's packages an environment holds."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from packaging.utils import canonicalize_name

from .._catalog.build import Build
from .._catalog.catalog import Catalog, Member
from .._catalog.family import Offer, matches, within
from .._catalog.identify import Evidence, identify
from .._inspect.build_info import BUILD_FILES, read_build_files
from .._model.metadata import applicable
from .._model.variant import CPU, Variant
from .installed import Distribution


class InstalledBuild(NamedTuple):
    build: Build
    distribution: Distribution


def installed_builds(
    distributions: Mapping[str, Distribution], catalog: Catalog, platform: str, markers: Mapping[str, str]
) -> dict[str, InstalledBuild]:
    """By package. Of two distributions of one package, the GPU build is taken as the one that was meant."""
    members = [(member, found) for name, found in distributions.items() if (member := catalog.member(name))]
    builds: dict[str, InstalledBuild] = {}
    for member, distribution in sorted(members, key=lambda pair: pair[0].package.name != pair[0].family.lead):
        package, lead = member.package.name, builds.get(member.family.lead)
        if distribution.name not in (package, *member.family.distributions[package]):
            continue
        offer = _offer(member, distribution, distributions, platform, markers)
        build = _build(
            member,
            offer,
            distribution,
            lead.build if lead and package != lead.build.package else None,
            platform,
            markers,
        )
        if package not in builds or build.variant != CPU:
            builds[package] = InstalledBuild(build, distribution)
    return builds


def _offer(
    member: Member,
    distribution: Distribution,
    others: Mapping[str, Distribution],
    platform: str,
    markers: Mapping[str, str],
) -> Offer:
    """The offer that it came by. Extras leave no record, so they count where all that they add is there."""
    requires = distribution.metadata.requires

    def has_extras(offer: Offer) -> bool:
        added = set(applicable(requires, markers, offer.extras)) - set(applicable(requires, markers))
        return not offer.extras or (bool(added) and all(canonicalize_name(need.name) in others for need in added))

    offers = [
        offer
        for offer in member.family.offers_of(member.package.name)
        if (offer.distribution or member.package.name) == distribution.name
        and within(distribution.version, offer.versions)
        and matches(platform, offer.platforms)
        and not offer.for_gpus
    ]
    fitting = sorted(filter(has_extras, offers), key=lambda offer: (not offer.extras, bool(offer.vendor)))
    if fitting and not (fitting[0].vendor and fitting[0].variant):
        return fitting[0]
    # A vendor's unlabelled files differ only in where they came from.
    folders = map(Variant.mentioned_in, (distribution.url or "").split("/")[3:])
    came_by = [offer for variant in folders for offer in fitting if variant and offer.stated_variant == variant]
    if came_by or (offers and not fitting):
        return came_by[-1] if came_by else replace(offers[0], extras=())
    known = offers or member.family.offers_of(member.package.name)
    cuda_only = all((offer.stated_variant or CPU).vendor for offer in known)
    return Offer(source="", distribution=distribution.name, variant="cuda" * cuda_only)


def _build(
    member: Member,
    offer: Offer,
    distribution: Distribution,
    lead: Build | None,
    platform: str,
    markers: Mapping[str, str],
) -> Build:
    files = []
    for name in BUILD_FILES if member.package.module else ():
        with suppress(OSError):
            files.append((distribution.info.parent / member.package.module / name).read_bytes())
    variant, gpus = read_build_files(files)
    evidence = Evidence(variant, gpus, tuple(applicable(distribution.metadata.requires, markers, offer.extras)))
    told = Variant.mentioned_in(distribution.version.local or "") or Variant.parse(variant)
    compiled_here = lead is not None and (member.package.compiles or distribution.installer == "conda") and not told
    build = identify(
        member.family,
        member.package.name,
        offer,
        distribution.version,
        platform,
        told=lead.variant if lead and compiled_here else told,
        lead=lead,
        look_inside=lambda: evidence,
        targets_matter=lambda _: True,
    )
    facts = replace(build.facts, gpus=gpus) if gpus else build.facts  # its own word beats the table's
    if lead and compiled_here:
        facts = replace(facts, requires=(*facts.requires, f"{lead.name}=={lead.version.major}.{lead.version.minor}.*"))
    return replace(build, facts=facts, unchecked=build.unchecked and not gpus)
