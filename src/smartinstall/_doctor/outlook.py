"""Could any build of a family use this GPU? Answered from the catalog alone, so with no request."""

import re
from dataclasses import replace
from functools import cache

from packaging.version import Version

from .._catalog.build import Build, Incompatibility
from .._catalog.family import Facts, Family, Offer, Rule, facts_from, matches, within
from .._catalog.fit import gpu_incompatibility
from .._catalog.wheel_tags import platform_of
from .._machine.model import Gpu, Machine, architecture_of
from .._model.variant import CPU, Variant

_NEAREST_FIRST = ("missing-cuda-library", "driver-broken", "driver-too-old", "os-too-old")


@cache
def possible_builds(family: Family, machine: Machine) -> list[Build]:
    """A build for each set of facts that the catalog knows on this system, newest first."""
    platform = platform_of(machine)
    builds = {}
    for offer in family.offers_of(family.lead):
        wanted = not offer.for_gpus or any(matches(architecture_of(gpu) or "", offer.for_gpus) for gpu in machine.gpus)
        wanted &= within(Version(machine.cuda_toolkit or "0"), offer.for_toolkit)
        if offer.on_request or not wanted or not matches(platform, offer.platforms):
            continue
        name = offer.distribution or family.lead
        rules = family.rules_of(family.lead, name, platform, offer.vendor or "default")
        for version in _turning_points(family, offer, rules):
            for variant in _variants(offer, facts_from(rules, version, None)):
                facts = facts_from(rules, version, variant)
                if variant.vendor and not facts.gpus and not offer.folders:
                    facts = replace(facts, gpus=("any",))
                builds[variant, facts] = Build(
                    family=family,
                    package=family.lead,
                    name=name,
                    version=version,
                    variant=variant,
                    facts=facts,
                )
    return sorted(builds.values(), key=lambda build: (build.version, build.variant), reverse=True)


def _turning_points(family: Family, offer: Offer, rules: list[Rule]) -> list[Version]:
    """The releases at which some fact changes. They stand for all others."""
    limits = family.packages[family.lead].versions, offer.versions
    ranges = " ".join([*limits, family.checked_up_to, *(rule.versions for rule in rules)])
    versions = {Version(text) for text in re.findall(r"\d+(?:\.\d+)*", ranges) or ["1"]}
    return sorted(version for version in versions if all(within(version, limit) for limit in limits))


def _variants(offer: Offer, facts: Facts) -> list[Variant]:
    stated = offer.stated_variant
    if stated and stated != Variant("cu"):
        return [stated]
    return list(filter(None, map(Variant.parse, offer.folders or [facts.unlabelled]))) or [stated or CPU]


def outlook(family: Family, gpu: Gpu, machine: Machine) -> Incompatibility | None:
    """What stops even the best build, as a whole sentence; None if some build computes on the GPU."""
    incompatibilities = []
    for build in possible_builds(family, machine):
        if build.variant.kind != "directml":  # it serves any GPU, but no program that asks for CUDA
            if not (incompatibility := gpu_incompatibility(build, gpu, machine)):
                return None
            incompatibilities.append(incompatibility)
    for cause in _NEAREST_FIRST:
        if near := [incompatibility.reason for incompatibility in incompatibilities if incompatibility.cause == cause]:
            reason = near[0 if cause == "missing-cuda-library" else -1]  # the oldest build asks the least
            return Incompatibility(cause, f"The nearest build of {family.lead} for the {gpu} {reason}.")
    return Incompatibility(
        "gpu-arch-unsupported", f"No published build of {family.lead} can use the {gpu} on this system."
    )


# What the user can do about an obstacle that no build avoids.
WAYS_OUT = {
    "missing-cuda-library": "Install that CUDA release with its cuDNN, then run {command}.",
    "driver-broken": "Install or repair the GPU's driver, then run {command}.",
    "driver-too-old": "Update the NVIDIA driver, then run {command}.",
    "os-too-old": "Update the operating system, or compute on the CPU.",
    "gpu-arch-unsupported": "Compute on the CPU, or compile the framework for this GPU.",
}
