"""Read a request: what it needs, and the variants that it spells out on the way."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from urllib.parse import unquote, urlsplit

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from .._catalog.catalog import Catalog, Member
from .._catalog.tag import machine_tag
from .._formats.options import Option
from .._formats.requirement import UNNAMED, InstallRequirement
from .._formats.requirements_file import RequirementsFile
from .._formats.rewrite_header import digest
from .._index.settings import as_url
from .._machine.model import Target, architecture_of
from .._model.metadata import applies
from .._model.releases import parse_version
from .._model.text import numbers
from .._model.variant import Variant
from .need import Need, without_labels
from .problem import Problem

_INDEX_OPTIONS = ("--index-url", "--extra-index-url", "--find-links")
_WHEEL_LABEL = re.compile(r"\+([\w.]+)-[^/]+\.whl")
_FREEZE_PINS = 3  # this many pinned runtime wheels come from `pip freeze`, not from a person


@dataclass
class Wish:
    """What the user wrote about one family."""

    named: set[str] = field(default_factory=set)  # packages
    variants: dict[Variant, str] = field(default_factory=dict)  # each with the words that said it
    extras: set[str] = field(default_factory=set)  # those that select a variant
    files: dict[str, InstallRequirement] = field(default_factory=dict)  # wheels given by path or URL, by package
    hashes: dict[str, frozenset[str]] = field(default_factory=dict)


@dataclass
class Wishes:
    needs: list[Need] = field(default_factory=list)
    families: dict[str, Wish] = field(default_factory=dict)
    bound: dict[InstallRequirement, str] = field(default_factory=dict)  # the entries that name a package of the catalog
    runtime_pins: list[InstallRequirement] = field(default_factory=list)  # held aside: they may belong to another build
    from_source: set[str] = field(default_factory=set)  # packages of the catalog that the user builds
    warnings: list[str] = field(default_factory=list)

    def of(self, family: str) -> Wish:
        return self.families.setdefault(family, Wish())


def vendor_address(url: str, catalog: Catalog, mirrors: dict[str, str]) -> tuple[str, str] | None:
    """The vendor that a URL belongs to, and the path below its index."""

    def bare(address: str) -> str:
        parts = urlsplit(as_url(address) if "://" in address else f"//{address}")
        return f"{parts.netloc.rpartition('@')[2].lower()}{unquote(parts.path)}".rstrip("/") + "/"

    for name, vendor in catalog.vendors.items():
        for base in filter(None, (vendor.url, *vendor.known_as, mirrors.get(name))):
            if bare(url).startswith(bare(base)):
                return name, bare(url).removeprefix(bare(base)).rstrip("/")
    return None


def vendor_options(options: list[Option], catalog: Catalog, mirrors: dict[str, str]) -> dict[Option, tuple[str, str]]:
    """The index options that only say where a vendor's builds are."""
    found = {
        option: vendor_address(option.value, catalog, mirrors)
        for option in options
        if option.name in _INDEX_OPTIONS and option.value and "://" in option.value
    }
    return {option: address for option, address in found.items() if address}


def read_wishes(problem: Problem) -> Wishes:
    wishes, catalog, request = Wishes(), problem.catalog, problem.request
    entries = [entry for entry in request.requirements if applies(entry.req, problem.markers)]
    unbuilt = ",".join(option.value or "" for option in request.options if option.name == "--no-binary")
    wishes.from_source = set(map(canonicalize_name, unbuilt.split(",")))
    pins = [entry for entry in entries if catalog.is_runtime(entry.name) and _need(entry).is_exact]
    if not request.hashed:
        labelled = any(catalog.member(entry.name) and re.search(r"\+(cu|rocm|xpu)", entry.text) for entry in entries)
        frozen = len(pins) >= _FREEZE_PINS or labelled or problem.target.machine.os != "linux"
        wishes.runtime_pins = [entry for entry in pins if frozen or catalog.vendor_of(entry.name)]
        wishes.runtime_pins *= len(pins) < len(entries)  # alone, they are what is wanted
    aside = set(wishes.runtime_pins)
    for entry in entries:
        member = catalog.member(entry.name)
        if member and entry.location and not entry.location.partition("#")[0].partition("?")[0].endswith(".whl"):
            wishes.from_source.add(entry.name)
        if member and entry.name not in wishes.from_source:
            _read_bound(entry, member, wishes, problem)
        elif entry.location:
            name = metadata.name if (metadata := problem.read_project(entry)) else entry.name
            wishes.needs.append(replace(_need(entry), name=name or UNNAMED))
            wishes.from_source.add(name)
            _read_label(entry, wishes, problem)
        elif entry not in aside:
            wishes.needs.append(_need(entry))
    standing = [entry for entry in problem.standing_constraints if applies(entry.req, problem.markers)]
    wishes.needs += [replace(_need(entry), limit_only=True) for entry in (*standing, *_earlier(problem))]
    lines = vendor_options(request.options, catalog, dict(problem.indexes.vendors))
    for family in catalog.families.values():
        if not wishes.of(family.name).variants:
            for vendor, path in lines.values():
                if vendor in family.vendors and (variant := Variant.mentioned_in(path)):
                    wishes.of(family.name).variants[variant] = f"the {variant} index"
    return wishes


def hardware_digest(target: Target) -> str:
    """The same for machines that take the same builds, as across a driver's minor updates."""
    machine = target.machine
    gpus = sorted({architecture_of(gpu) or "" for gpu in machine.gpus})
    system = [machine.os, machine.arch, machine.python, machine.libc, numbers(machine.os_version or "")[:1]]
    return digest(*system, gpus, machine_tag(target))


def _earlier(problem: Problem) -> Iterator[InstallRequirement]:
    """A file that was rewritten for this hardware keeps its versions. For any other it is planned anew."""
    for file in () if problem.upgrade else problem.request.items:
        if not isinstance(file, RequirementsFile) or not file.header or not file.asks_as_recorded:
            continue
        if file.header.record.get("hardware") == hardware_digest(problem.target):
            yield from file.header.choices()


def _need(entry: InstallRequirement) -> Need:
    return replace(Need.of(entry.req), entry=entry, limit_only=entry.constraint)


def _read_label(entry: InstallRequirement, wishes: Wishes, problem: Problem) -> None:
    """A wheel outside the catalog cannot be swapped, but `+cu128.torch2.9.0` says what it was built for."""
    found = _WHEEL_LABEL.search(unquote(entry.location or ""))
    label, target = found[1].lower() if found else "", problem.target
    variant = Variant.mentioned_in(label)
    vendors = {None, *(gpu.vendor for gpu in target.machine.gpus), target.variant and target.variant.vendor}
    if variant and variant.vendor not in vendors:
        wishes.warnings.append(f"{entry} is a {variant} build, which has no GPU here and cannot be replaced")
    for family in problem.catalog.families.values():
        if release := re.search(rf"{re.escape(family.lead)}([0-9]+\.[0-9]+)", label):
            specifier, reason = SpecifierSet(f"=={release[1]}.*"), f"{entry.name} was built for it"
            wishes.needs.append(Need(name=family.lead, specifier=specifier, reason=reason, limit_only=True))
            if variant:
                wishes.of(family.name).variants.setdefault(variant, f"the wheel of {entry.name}")


def _read_bound(entry: InstallRequirement, member: Member, wishes: Wishes, problem: Problem) -> None:
    (family, package), need = member, _need(entry)
    wish, locked = wishes.of(family.name), problem.request.hashed
    selectors = need.extras & {
        *package.variant_extras,
        *(e for offer in family.offers_of(package.name) for e in offer.extras),
    }
    spellings = [
        *re.findall(r"\+([\w.]+)", unquote(entry.text.partition(";")[0]).partition("#")[0]),
        *sorted(selectors),
    ]
    specifier = need.specifier if locked else without_labels(need.specifier)
    if entry.location:
        address = vendor_address(entry.location, problem.catalog, dict(problem.indexes.vendors))
        version = parse_version(
            unquote(entry.location.partition("#")[0].rpartition("/")[2]).partition("-")[2].partition("-")[0]
        )
        if address and version and not locked and not package.built_for:
            specifier = SpecifierSet(f"=={version.public}")
            spellings.append(address[1].rpartition("/")[0])
        else:
            wish.files[package.name] = entry
    if entry.name != package.name:
        spellings.append(entry.name)
        if entry.name not in family.distributions[package.name] and not Variant.mentioned_in(entry.name):
            wishes.warnings.append(f"{entry.name} is taken to mean {package.name}, its name for pip")
    if variant := next(filter(None, map(Variant.mentioned_in, spellings)), None):
        wish.variants.setdefault(variant, str(entry))
    if entry.hashes:
        wish.hashes[package.name] = entry.hashes
    if not entry.constraint:
        wish.named.add(package.name)
    wish.extras |= selectors
    wishes.bound[entry] = package.name
    wishes.needs.append(
        replace(
            need,
            name=entry.name if locked else package.name,
            specifier=specifier,
            extras=need.extras - selectors,
        )
    )
