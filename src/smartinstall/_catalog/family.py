"""The shape of a family file. docs/catalog.md describes each key."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cache, cached_property
from typing import Literal

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from .._model.variant import Variant

Words = tuple[str, ...]


@cache
def _specifier(text: str) -> SpecifierSet:
    return SpecifierSet(text)


def within(version: Version, specifier: str) -> bool:
    """Whether a release is in a range. Its pre-releases and nightlies count as the release."""
    return not specifier or _contains(specifier, version.base_version + f".post{version.post}" * version.is_postrelease)


@cache
def _contains(specifier: str, version: str) -> bool:
    return _specifier(specifier).contains(version)


def matches(text: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(text, pattern) for pattern in patterns)


@dataclass(frozen=True, kw_only=True)
class Vendor:
    """An index other than the default one. `--mirror` moves it or turns it off by its name."""

    name: str
    source: str
    url: str
    known_as: Words = ()  # other addresses that mean this index when a user writes them
    only_here: Words = ()  # names that no other index may supply
    also_here: Words = ()  # names that its own builds take from it


@dataclass(frozen=True, kw_only=True)
class Package:
    """One thing that users ask for, whichever distribution ends up providing it."""

    name: str
    names: Words = ()  # other spellings of the request
    variant_extras: Words = ()  # extras that only select a variant
    versions: str = ""  # older releases are taken only on request
    module: str = ""
    built_for: str = ""  # a pattern whose groups, in a local version, give the lead's release line
    compiles: bool = False  # with no fitting wheel, it is built from source against the lead
    proof: str = ""


@dataclass(frozen=True, kw_only=True)
class Offer:
    """One place where builds of a package are found, and how they are asked for."""

    source: str
    packages: Words = ()  # default: the lead
    distribution: str = ""  # default: the package's name
    versions: str = ""
    platforms: Words = ("*",)
    for_gpus: Words = ()  # its builds are for just these, so look here only on a machine with one
    for_toolkit: str = ""  # look here only with this system CUDA, or if the user wrote a GPU variant
    with_lead: bool = False  # look here only for a lead from the same vendor
    vendor: str = ""  # default: the installer's own indexes
    pages: Words = ()  # templates below the vendor's address
    folders: Words = ()  # variants to try where the vendor does not list them
    variant: str = ""  # default: told by each file; "cuda" leaves just the release to the file
    extras: Words = ()
    on_request: bool = False  # only where the user wrote these extras
    adds: Words = ()  # requirements that go with it

    @property
    def stated_variant(self) -> Variant | None:
        return Variant.mentioned_in(self.variant)

    def has_field(self, *names: str) -> bool:
        return any(f"{{{name}}}" in page for page in self.pages for name in names)


@dataclass(frozen=True, kw_only=True)
class Facts:
    """What holds for a build, beyond its metadata."""

    unlabelled: str = ""  # the variant of a file that does not tell; "lead" takes its lead's
    gpus: Words = ()  # 8.6, 9.0+PTX, 7.5+ (and later), gfx1100, dg2, apple, any
    gpu_needs_macos: str = ""
    needs_gpu: bool = False  # it does not even import without one
    self_contained: bool = False  # it shares no CUDA library, so its major binds nothing else
    pairs: Literal["variant", "major-if-pinned", "major", "any"] = "variant"
    driver: str = ""  # the oldest NVIDIA driver, where that is above its CUDA major's
    python: str = ""
    glibc: str = ""
    cpu_features: Words = ()
    toolkit: str = ""  # the system CUDA releases whose libraries it loads
    requires: Words = ()
    reason: str = ""  # for `python` and `requires`
    advice: str = ""  # shown whenever the build is chosen, or lacks its toolkit


@dataclass(frozen=True, kw_only=True)
class Rule(Facts):
    """Facts, and the builds that they hold for. Later rules win."""

    source: str
    packages: Words = ()  # default: the lead
    distributions: Words = ("*",)
    versions: str = ""
    labels: Words = ("*",)
    variants: Words = ("*",)
    platforms: Words = ("*",)
    vendors: Words = ("*",)


_NO_FACTS = vars(Facts())


@dataclass(frozen=True, kw_only=True, eq=False)
class Family:
    """Packages that share one variant. The first is the lead, which the others are built against."""

    name: str
    packages: dict[str, Package]
    offers: tuple[Offer, ...]
    rules: tuple[Rule, ...] = ()
    vendors: dict[str, Vendor] = field(default_factory=dict)
    overlapping: Words = ()  # other distributions that write the lead's files
    mostly_cpu: bool = False  # falling to the CPU is a warning, not a refusal
    checked_up_to: str = ""  # the newest lead release that the rules were checked against
    limits: str = ""  # added to refusals
    tried: str = ""  # for the support table

    @property
    def lead(self) -> str:
        return next(iter(self.packages))

    def offers_of(self, package: str) -> list[Offer]:
        return [offer for offer in self.offers if package in (offer.packages or (self.lead,))]

    @cached_property
    def distributions(self) -> dict[str, list[str]]:
        """Those that can provide each package."""
        return {
            package: list(dict.fromkeys(offer.distribution or package for offer in self.offers_of(package)))
            for package in self.packages
        }

    def rules_of(self, package: str, distribution: str, platform: str, vendor: str) -> list[Rule]:
        return _rules_of(self, package, distribution, platform, vendor)


@cache
def _rules_of(family: Family, package: str, distribution: str, platform: str, vendor: str) -> list[Rule]:
    return [
        rule
        for rule in family.rules
        if package in (rule.packages or (family.lead,))
        and matches(distribution, rule.distributions)
        and matches(platform, rule.platforms)
        and matches(vendor, rule.vendors)
    ]


def facts_from(rules: Iterable[Rule], version: Version, variant: Variant | None) -> Facts:
    """Merge the rules that hold for one build. Before its variant is known, those for any variant."""
    facts = Facts()
    for rule in rules:
        if (
            matches(str(variant or ""), rule.variants)
            and within(version, rule.versions)
            and matches(version.local or "", rule.labels)
        ):
            stated = {key: value for key, unset in _NO_FACTS.items() if (value := getattr(rule, key)) != unset}
            facts = replace(facts, **{**stated, "requires": facts.requires + rule.requires})
    return facts
