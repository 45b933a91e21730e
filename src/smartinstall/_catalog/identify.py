"""Work out which build a file or an installed distribution is, from the catalog and its own evidence."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.version import Version

from .._model.variant import CPU, Variant
from .build import Build
from .family import Facts, Family, Offer, Rule, facts_from

_CUDA_SUFFIX = re.compile(r"(?:nvidia-.*-cu|jax-cuda)([0-9]{2})(?:-plugin)?")
_VERSIONED_AS_CUDA = ("cuda-toolkit", "nvidia-cuda-runtime", "nvidia-cuda-nvrtc")


class Evidence(NamedTuple):
    """What the inside of a build says."""

    variant: str = ""
    gpus: tuple[str, ...] = ()
    requirements: tuple[Requirement, ...] = ()


def cuda_major_of(name: str) -> int | None:
    """The CUDA major in a runtime wheel's name."""
    return int(found[1]) if (found := _CUDA_SUFFIX.fullmatch(name)) else None


def _variant_from(requirements: Iterable[Requirement]) -> Variant | None:
    majors = set()
    for requirement in requirements:
        name = requirement.name.lower().replace("_", "-")
        if major := cuda_major_of(name):
            majors.add(major)
        elif chosen := [Variant.parse(extra) for extra in requirement.extras if extra.startswith("cu1")]:
            majors.update(variant.version[0] for variant in chosen if variant)
        elif name in _VERSIONED_AS_CUDA:
            bounds = [spec.version for spec in requirement.specifier if spec.operator in ("==", "~=", ">=")]
            majors.update(int(bound.partition(".")[0]) for bound in bounds[:1])
    return Variant("cu", (majors.pop(),)) if len(majors) == 1 else None


def identify(
    family: Family,
    package: str,
    offer: Offer,
    version: Version,
    platform: str,
    *,
    told: Variant | None,
    lead: Build | None,
    look_inside: Callable[[], Evidence],
    targets_matter: Callable[[Variant], bool],
) -> Build:
    """`told` is what its label or address says. `look_inside` costs requests, so it is the last resort."""
    name = offer.distribution or package
    rules = family.rules_of(package, name, platform, offer.vendor or "default")
    variant, unchecked = offer.stated_variant, False
    checked = Version(family.checked_up_to) if family.checked_up_to and package == family.lead else version
    earlier = partial(_earlier, rules, min(version, checked))
    if offer.variant == "lead":
        variant = lead.variant if lead else CPU
    elif variant is None or offer.variant == "cuda":
        variant, unchecked = (
            (told, False) if told else _untold_variant(facts_from(rules, version, None), lead, look_inside, earlier)
        )
        if offer.stated_variant and variant.kind != "cu":
            variant, unchecked = Variant("cu"), True
    facts = facts_from(rules, version, variant)
    if offer.for_gpus:
        facts = replace(facts, gpus=offer.for_gpus)
    elif package != family.lead:
        facts = replace(facts, gpus=facts.gpus or ("any",) * bool(variant.vendor))
    elif variant.vendor and targets_matter(variant) and (version.release[:2] > checked.release[:2] or not facts.gpus):
        inside = look_inside()
        gpus = inside.gpus or facts.gpus or earlier(variant, "gpus").gpus
        # With nothing to go by, take a CUDA build to be for every GPU that its release knows.
        facts = replace(facts, gpus=gpus or ("3.5+",) * (variant.kind == "cu"))
        confirmed = inside.gpus or (offer.variant and _variant_from(inside.requirements))
        unchecked = unchecked or not confirmed
    pattern = family.packages[package].built_for
    if pattern and (line := re.search(pattern, version.local or "")):
        facts = replace(facts, requires=(*facts.requires, f"{family.lead}=={'.'.join(line.groups())}.*"))
    return Build(
        family=family,
        package=package,
        name=name,
        version=version,
        variant=variant,
        extras=offer.extras,
        origin=offer.vendor,
        facts=facts,
        unchecked=unchecked,
    )


def _untold_variant(
    facts: Facts,
    lead: Build | None,
    look_inside: Callable[[], Evidence],
    earlier: Callable[[None, str], Facts],
) -> tuple[Variant, bool]:
    """The variant of a file with no label, and whether it is only a guess."""
    if facts.unlabelled == "lead":
        return lead.variant if lead else CPU, False
    if variant := Variant.parse(facts.unlabelled):
        return variant, False
    inside = look_inside()
    if variant := Variant.parse(inside.variant) or _variant_from(inside.requirements):
        return variant, False
    if lead is None and (variant := Variant.parse(earlier(None, "unlabelled").unlabelled)):
        return variant, True
    return CPU, False


def _earlier(rules: list[Rule], version: Version, variant: Variant | None, fact: str) -> Facts:
    """The facts of the nearest release line, up to this one, that has the wanted fact."""
    lines = (Version(f"{version.major}.{minor}") for minor in range(min(version.minor, 200), -1, -1))
    found = (facts_from(rules, line, variant) for line in lines)
    return next((facts for facts in found if getattr(facts, fact)), Facts())
