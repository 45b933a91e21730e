"""Every family, shipped or the user's own, looked up by the names that people write."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import translate
from functools import cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from .._machine import cuda
from .._model.causes import Cause
from .._model.errors import UsageError
from .._model.text import listed, numbers
from .._model.variant import Variant
from .._system.files import read_toml
from .family import (
    Answer,
    CondaSource,
    Family,
    FamilyPackage,
    InspectionRule,
    Offer,
    Pattern,
    Rule,
    RuntimeLibraries,
    Symptom,
    VendorIndex,
    matches,
)
from .schema import SchemaError, Words, read_shipped, read_table

FORMAT = 1
SHIPPED = Path(__file__).with_name("families")
# A user's file that replaces a shipped family inherits each of these tables that the file leaves out.
_INHERITED = (
    "build_requires",
    "runtime",
    "inspection",
    "conda",
    "not_on_conda",
    "symptoms",
    "log_words",
    "cpu_settings",
    "device_advice",
)


@dataclass(frozen=True, kw_only=True)
class CondaEcosystem:
    source: str
    selectors: Words
    runtime: Words


@dataclass(frozen=True, kw_only=True)
class Ecosystem:
    """ecosystem.toml: what is true for all families. The file explains each key."""

    abi_packages: Words
    special_edition_folders: Pattern
    plain: Words
    unbuildable: dict[str, Words]
    substitutes: dict[str, Words]
    runtime: RuntimeLibraries
    conda: CondaEcosystem


class Member(NamedTuple):
    """A package of the catalog, with its family."""

    family: Family
    package: FamilyPackage

    @property
    def is_lead(self) -> bool:
        return self.package.name == self.family.lead


def _any_of(patterns: Iterable[Words]) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, chain.from_iterable(patterns))))


class Catalog:
    """All the families. Every method takes normalised names."""

    def __init__(self, families: Sequence[Family], ecosystem: Ecosystem) -> None:
        """Of two families with one name, the later replaces the earlier."""
        self.families = {family.name: family for family in families}
        self.ecosystem = ecosystem
        # The torch family. A machine's tag is one of its variants, and other families inherit some of its tables.
        self.reference_family = next(family for family in reversed(families) if family.tag)
        self.vendor_indexes: dict[str, VendorIndex] = {}
        self._members: dict[str, Member] = {}
        for family in self.families.values():
            self.vendor_indexes |= family.vendor_indexes
            for name, package in family.packages.items():
                spellings = [name, *package.names, *family.distributions[name]]
                self._members |= dict.fromkeys(spellings, Member(family, package))
        # Each pattern among the names, with the plain text that it starts with.
        self._name_patterns = [name for name in self._members if "*" in name]
        self._runtimes = [ecosystem.runtime, *(family.runtime for family in self.families.values() if family.runtime)]
        self._runtime_names = _any_of(runtime.names for runtime in self._runtimes)
        self._runtime_leaves = _any_of(runtime.leaves for runtime in self._runtimes)
        self._plain = frozenset(ecosystem.plain)
        # The resolver asks about the same few names many thousands of times.
        self.member = cache(self._member)
        self.overlap_group = cache(self._overlap_group)
        self.required_index = cache(self._required_index)
        self.cuda_major_in = cache(self._cuda_major_in)

    def _member(self, name: str) -> Member | None:
        """The package that a name asks for, if it is in the catalog."""
        if name in self._members:
            return self._members[name]
        for pattern in self._name_patterns:
            if matches(name, [pattern]):
                return self._members[pattern]
        return None

    def inspection_rules(self, family: Family) -> tuple[InspectionRule, ...]:
        return family.inspection or self.reference_family.inspection

    def build_requires(self, family: Family) -> Words:
        return family.build_requires or self.reference_family.build_requires

    def is_lead(self, name: str) -> bool:
        member = self.member(name)
        return member is not None and member.is_lead

    def package_of(self, name: str) -> str:
        """The package that a distribution is a build of, as tensorflow for tensorflow-gpu. Otherwise `name` itself."""
        member = self.member(name)
        return member.package.name if member else name

    def is_plain(self, name: str) -> bool:
        """Whether nothing that this package requires can affect the choice of a build."""
        return name in self._plain or name.startswith("types-") or bool(self._runtime_leaves.match(name))

    def is_runtime(self, name: str) -> bool:
        """Whether this is a library that comes with a GPU build, such as cuDNN."""
        return bool(self._runtime_names.match(name))

    def is_hardware_bound(self, name: str) -> bool:
        return self.member(name) is not None or self.is_runtime(name)

    def may_be_add_on(self, name: str) -> bool:
        return not self.is_plain(name) and not self.is_hardware_bound(name)

    def is_unbuildable(self, name: str, platform: str) -> bool:
        """Whether the package's source is sure not to build on this system. No GPU library has a build for macOS."""
        rows = (names for pattern, names in self.ecosystem.unbuildable.items() if matches(platform, [pattern]))
        return any(matches(name, names) for names in rows) or (platform.startswith("macos") and self.is_runtime(name))

    def is_variant_specific(self, requirement: str) -> bool:
        """Whether another variant of the same release may lack this line of a build's metadata."""
        return any(matches(requirement, runtime.variant_specific) for runtime in self._runtimes)

    def allows_one_cuda_major(self, name: str) -> bool:
        """Whether this library's wheels for two CUDA majors would overwrite each other."""
        return any(matches(name, runtime.one_cuda_major) for runtime in self._runtimes)

    def _cuda_major_in(self, name: str) -> int | None:
        """The CUDA major in a runtime library's name: 12 for nvidia-cudnn-cu12."""
        for runtime in self._runtimes:
            for pattern in runtime.cuda_major_in_name:
                if found := re.fullmatch(pattern, name):
                    return int(found[1])
        return None

    def cuda_major_required_by(self, requirements: Iterable[Requirement]) -> int | None:
        """The CUDA major of the libraries that a build requires, if they agree on one."""
        majors = set()
        for requirement in requirements:
            name = canonicalize_name(requirement.name)
            variants = filter(None, map(Variant.parse, requirement.extras))
            in_extras = {variant.cuda_major for variant in variants if variant.cuda_major}
            if major := self.cuda_major_in(name):
                majors.add(major)
            elif in_extras:
                majors |= in_extras
            elif any(matches(name, runtime.versioned_as_cuda) for runtime in self._runtimes):
                floors = (spec.version for spec in requirement.specifier if spec.operator in ("==", "~=", ">="))
                majors.update(numbers(next(floors, ""))[:1])
        return majors.pop() if len(majors) == 1 else None

    def _overlap_group(self, name: str) -> str | None:
        """The group of distributions that write the same files as this one. An environment may hold one of each."""
        if member := self.member(name):
            return member.package.name
        groups = {family.lead: family.overlapping for family in self.families.values()}
        for runtime in self._runtimes:
            groups |= runtime.overlaps
        return next((group for group, patterns in groups.items() if matches(name, patterns)), None)

    def _required_index(self, name: str, dependent_index: str = "") -> VendorIndex | None:
        """The vendor index that `name` must come from, when a build from `dependent_index` requires it."""
        own = self.vendor_indexes.get(dependent_index)
        if own and matches(name, own.only_here + own.also_here):
            return own
        return next((index for index in self.vendor_indexes.values() if matches(name, index.only_here)), None)


def load_catalog(paths: Iterable[Path] = ()) -> Catalog:
    """The shipped families, and the user's own from these files or folders."""
    shipped, ecosystem = _load_shipped()
    families = list(shipped.values())
    for path in paths:
        files = sorted(path.glob("*.toml")) if path.is_dir() else [path]
        for file in files:
            family = read_family(file)
            if family.name in shipped:
                left_out = [table for table in _INHERITED if not getattr(family, table)]
                family = replace(family, **{table: getattr(shipped[family.name], table) for table in left_out})
            families.append(family)
    return Catalog(families, ecosystem)


@cache
def _load_shipped() -> tuple[dict[str, Family], Ecosystem]:
    families = [read_family(path, check_values=False) for path in sorted(SHIPPED.glob("*.toml"))]
    ecosystem = read_shipped(Ecosystem, SHIPPED.with_name("ecosystem.toml"))
    return {family.name: family for family in families}, ecosystem


def read_family(path: Path, *, check_values: bool = True) -> Family:
    """Read a family file. Raises UsageError, with the path of the key that is wrong."""
    table = read_toml(path)
    try:
        if "format" not in table:
            raise SchemaError("format", f"is missing; start the file with `format = {FORMAT}`")
        if table.pop("format") != FORMAT:
            raise SchemaError("format", f"must be {FORMAT}; a newer format needs a newer smartinstall")
        family = read_table(Family, {"name": "", **table}, check_values=check_values)
        _check_references(family)
        if check_values:
            check_symptoms(family.symptoms)
            _check_device_advice(family.device_advice)
    except SchemaError as error:
        raise UsageError(f"{path}: {error}") from None
    offers = tuple(single for offer in family.offers for single in (*_foreseen(offer), *_expand(offer)))
    return replace(family, name=family.name or family.lead, offers=offers)


def _check_references(family: Family) -> None:
    """Check the names by which one table of a family refers to another. Raises SchemaError."""
    if not family.packages or not family.offers:
        raise SchemaError("packages", "a family needs at least one [packages.NAME] and one [[offers]]")
    tables: dict[str, Sequence[Offer | Rule]] = {"offers": family.offers, "rules": family.rules}
    for key, rows in tables.items():
        for number, row in enumerate(rows):
            if unknown := set(row.packages) - set(family.packages):
                raise SchemaError(f"{key}[{number}].packages", f"{listed(sorted(unknown))} is not in [packages]")
    for number, offer in enumerate(family.offers):
        for key, index in {"vendor": offer.vendor_index, "adds_from": offer.adds_from}.items():
            if index and index not in family.vendor_indexes:
                raise SchemaError(f"offers[{number}].{key}", f"{index} is not in [vendors]")
        if offer.bundles and not offer.pages:
            raise SchemaError(f"offers[{number}].bundles", "needs `pages`")
    for number, row in enumerate(family.rules):
        for versions in row.requires_by_version:
            try:
                SpecifierSet(versions)
            except ValueError as error:
                raise SchemaError(f"rules[{number}].requires_by_version", error) from None
    if family.conda:
        _check_conda_names(family.conda, family)
    if "all" in family.vendor_indexes:
        raise SchemaError("vendors.all", "--mirror uses that name for every vendor")
    for number, rule in enumerate(family.inspection):
        try:
            re.sub(rule.pattern, rule.variant + rule.gpus, "")
        except (re.error, IndexError) as error:
            raise SchemaError(f"inspection[{number}]", error) from None
    if family.inspection and not any(package.module for package in family.packages.values()):
        raise SchemaError("inspection", "needs a package with a `module`, the folder to look in")


def _check_conda_names(conda: CondaSource, family: Family) -> None:
    if unknown := set(conda.packages.values()) - set(family.packages):
        raise SchemaError("conda.packages", f"{listed(sorted(unknown))} is not in [packages]")
    named = {
        "lead": [conda.lead],
        "marked": conda.marked,
        "same_version": conda.same_version,
        "names": conda.names.values(),
    }
    for key, names in named.items():
        if unknown := set(names) - set(conda.packages):
            raise SchemaError(f"conda.{key}", f"{listed(sorted(unknown))} is not in conda.packages")


def check_symptoms(symptoms: Sequence[Symptom]) -> None:
    """Check that the keys of each symptom agree with each other. Raises SchemaError."""
    for number, symptom in enumerate(symptoms):
        where = f"symptoms[{number}]"
        for example in symptom.examples:
            as_searched = " ".join(example.lower().split())
            if not any(re.search(pattern, as_searched) for pattern in symptom.patterns):
                raise SchemaError(f"{where}.examples", f"no pattern matches {example!r}")
        if symptom.with_gpu and symptom.depends_on != "gpu":
            raise SchemaError(f"{where}.with_gpu", 'needs depends_on = "gpu"')
        groups = [name for pattern in symptom.patterns for name in re.compile(pattern).groupindex]
        placeholders = ["package", "command", "distribution", "provider", *groups]
        _check_answer(symptom, placeholders, where)
        for key in ("with_gpu", "in_package", "in_own_test"):
            if answer := getattr(symptom, key):
                _check_answer(answer, placeholders, f"{where}.{key}")
        for position, case in enumerate(symptom.special_cases):
            _check_answer(case, placeholders, f"{where}.special_cases[{position}]")
            if not case.if_exception_has and not case.if_program_calls:
                raise SchemaError(f"{where}.special_cases[{position}]", "needs if_exception_has or if_program_calls")


def _check_answer(answer: Answer, placeholders: Sequence[str], where: str) -> None:
    if answer.cause is Cause.REQUEST:
        raise SchemaError(f"{where}.cause", f"{answer.cause} is a cause of refusals, not of errors")
    allowed = [f"{{{name}}}" for name in placeholders]
    templates = {"message": answer.message, "fix": answer.fix, "fix_on_windows": answer.fix_on_windows}
    for key, template in templates.items():
        for braces in re.findall(r"\{\{|\}\}|\{\w+\}|[{}]", template):
            if braces not in ("{{", "}}", *allowed):
                raise SchemaError(f"{where}.{key}", f"may use only {listed(allowed)}; write other braces twice")


def _check_device_advice(advice: dict[str, str]) -> None:
    devices = ("cpu", "nvidia", "amd", "intel", "apple")
    for device in advice:
        if device not in devices:
            raise SchemaError(f"device_advice.{device}", f"unknown key; expected {listed(devices, 'or')}")
    if advice and "cpu" not in advice:
        raise SchemaError("device_advice.cpu", "is required")


def _expand(offer: Offer) -> list[Offer]:
    """One offer for each folder that its pages name, or for each GPU that its extras name."""
    if offer.folders and offer.pages:
        return [
            replace(offer, variant=folder, pages=tuple(page.replace("{variant}", folder) for page in offer.pages))
            for folder in offer.folders
        ]
    if any("{gpu}" in extra for extra in offer.extras):
        return [replace(_reworded(offer, "{gpu}", gpu), for_gpus=(gpu,)) for gpu in offer.for_gpus]
    return [offer]


def _foreseen(offer: Offer) -> Iterator[Offer]:
    """For an offer such as `jax[cuda13]` or `cupy-cuda13x`, the same offer for the next two CUDA majors."""
    last = cuda.releases()[-1][0]
    if any(Variant.mentioned_in(name) == Variant("cu", (last,)) for name in (offer.distribution, *offer.extras)):
        for major in (last + 2, last + 1):
            yield replace(_reworded(offer, str(last), str(major)), variant=f"cu{major}", is_foreseen=True)


def _reworded(offer: Offer, old: str, new: str) -> Offer:
    return replace(
        offer,
        distribution=offer.distribution.replace(old, new),
        extras=tuple(extra.replace(old, new) for extra in offer.extras),
        adds=tuple(line.replace(old, new) for line in offer.adds),
    )
