"""A build as a lock or a project records it, with enough to tell later, and with no index, where it runs."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from packaging.version import Version

from .._machine.model import Machine
from .._model.variant import Variant
from .build import Build, BuildInfo, Identifier
from .catalog import Catalog
from .family import Offer, in_range
from .known_builds import is_offered_to
from .wheel_tags import marker_environment, platform_of


class SavedBuild(NamedTuple):
    name: str  # of the distribution
    version: Version
    extras: tuple[str, ...] = ()
    variant: str = ""  # empty where only the version or the catalog can tell
    vendor_index: str = ""
    gpus: tuple[str, ...] = ()  # the GPUs that the build has kernels for

    @classmethod
    def of(cls, build: Build) -> "SavedBuild":
        gpus = build.facts.gpus if build.is_lead else ()
        return cls(build.name, build.version, build.extras, str(build.variant), build.vendor_index, gpus)

    @classmethod
    def from_table(cls, table: Mapping[str, Any]) -> "SavedBuild":
        """Raises TypeError, ValueError or LookupError for a damaged table."""
        return cls(
            name=str(table["name"]),
            version=Version(table["version"]),
            extras=tuple(map(str, table.get("extras", ()))),
            variant=str(table["variant"]),
            vendor_index=str(table.get("vendor", "")),
            gpus=tuple(str(table.get("gpus", "")).split()),
        )

    def to_table(self) -> dict[str, Any]:
        table = {
            "name": self.name,
            "version": str(self.version),
            "extras": list(self.extras),
            "variant": self.variant,
            "vendor": self.vendor_index,
            "gpus": " ".join(self.gpus),
        }
        return {key: value for key, value in table.items() if value}


def restore_leads(
    saved: Iterable[SavedBuild],
    catalog: Catalog,
    machine: Machine,
    inspect: Callable[[SavedBuild], BuildInfo] = lambda build: BuildInfo(),
) -> list[Build]:
    """The saved leads, with what the catalog knows of them on this system. Companions run wherever a lead does."""
    identifier = Identifier(catalog, platform_of(machine), marker_environment(machine))
    leads = []
    for record in saved:
        member = catalog.member(record.name)
        if member is None or not member.is_lead:
            continue
        offers = (
            offer
            for offer in member.family.offers_of(member.package.name)
            if (offer.distribution_of(member.package.name), offer.vendor_index) == (record.name, record.vendor_index)
            if set(offer.extras) == set(record.extras) and in_range(record.version, offer.versions)
            if is_offered_to(machine, offer)
        )
        variant = Variant.mentioned_in(record.variant or record.version.local or " ".join(record.extras))
        build = identifier.identify(
            member,
            next(offers, Offer(source="", distribution=record.name)),
            record.version,
            declared_variant=variant,
            lead_variant=None,
            inspect=partial(inspect, record),
        )
        if record.variant and variant:
            build = replace(build, variant=variant, facts=replace(build.facts, gpus=record.gpus))
        leads.append(build)
    return leads
