"""Turn a family file into a Family, naming the exact key that is wrong."""

import re
from collections.abc import Callable
from dataclasses import MISSING, fields, replace
from pathlib import Path
from typing import Any, TypeVar, get_args

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from .._model.errors import UsageError
from .._model.text import listed
from .._model.variant import Variant
from .._system.files import read_toml
from .family import Family, Offer, Package, Rule, Vendor, Words

FORMAT = 1
PAGE_FIELDS = ("project", "version", "variant", "lead_version", "lead_line")

_T = TypeVar("_T")


def _variant(text: str) -> None:
    if text not in ("lead", "cuda") and not Variant.parse(text):
        raise ValueError(f"{text!r} is not a variant such as cpu, cu12, cu126 or rocm6.4")


def _gpu(text: str) -> None:
    if not re.fullmatch(r"[0-9]+\.[0-9][af]?(\+(PTX)?)?|[a-z][a-z0-9-]*", text):
        raise ValueError(f"{text!r} is not a GPU target such as 8.6, 9.0+PTX or gfx1100")


def _normal_name(text: str) -> None:
    if text != canonicalize_name(text, validate=True):
        raise ValueError(f"write {text!r} as {canonicalize_name(text)!r}")


_CHECKS: dict[str, Callable[[str], object]] = {
    **dict.fromkeys(("versions", "python", "toolkit", "for_toolkit"), SpecifierSet),
    **dict.fromkeys(("requires", "adds"), Requirement),
    **dict.fromkeys(("variant", "unlabelled", "folders"), _variant),
    **dict.fromkeys(("checked_up_to", "glibc", "gpu_needs_macos", "driver"), Version),
    **dict.fromkeys(("name", "distribution"), _normal_name),
    "extras": lambda extra: _normal_name(extra.replace("{gpu}", "gpu")),
    "gpus": _gpu,
    "built_for": re.compile,
    "pages": lambda page: page.format_map(dict.fromkeys(PAGE_FIELDS, "")),
}


def read_family(path: Path, *, check_values: bool = True) -> Family:
    """Read one file. The shipped ones skip `check_values` at run time; the tests check them."""
    data = read_toml(path)

    def fail(where: str, problem: object) -> UsageError:
        return UsageError(f"{path}: {where}: {str(problem).splitlines()[0]}")

    def build(kind: type[_T], table: object, where: str, **given: Any) -> _T:
        if not isinstance(table, dict):
            raise fail(where, "must be a table")
        known = {field.name: field for field in fields(kind)}  # type: ignore[arg-type]
        for key, value in {**table, **given}.items():
            if key not in known:
                raise fail(where + key, f"unknown key; expected {listed(known, 'or')}")
            try:
                given[key] = _value(key, value, known[key].type, check_values)
            except (ValueError, LookupError, re.error) as error:
                raise fail(where + key, error) from None
        for key, field in known.items():
            if key not in given and field.default is MISSING and field.default_factory is MISSING:
                raise fail(where + key, "is required")
        return kind(**given)

    def named(kind: type[_T], key: str) -> dict[str, _T]:
        tables = data.pop(key, {})
        if not isinstance(tables, dict):
            raise fail(key, f"write each as [{key}.NAME]")
        return {name: build(kind, table, f"{key}.{name}.", name=name) for name, table in tables.items()}

    def each(kind: type[_T], key: str) -> tuple[_T, ...]:
        tables = data.pop(key, [])
        if not isinstance(tables, list):
            raise fail(key, f"write each as [[{key}]]")
        return tuple(build(kind, table, f"{key}[{index}].") for index, table in enumerate(tables))

    if data.pop("format", None) != FORMAT:
        raise fail("format", f"must be {FORMAT}; a newer format needs a newer smartinstall")
    packages, vendors = named(Package, "packages"), named(Vendor, "vendors")
    offers, rules = each(Offer, "offers"), each(Rule, "rules")
    if not packages or not offers:
        raise fail("packages", "a family needs at least one [packages.NAME] and one [[offers]]")
    tables: dict[str, tuple[Offer | Rule, ...]] = {"offers": offers, "rules": rules}
    for key, rows in tables.items():
        for index, row in enumerate(rows):
            if unknown := set(row.packages) - set(packages):
                raise fail(f"{key}[{index}].packages", f"{listed(sorted(unknown))} is not in [packages]")
    for index, offer in enumerate(offers):
        if offer.vendor and offer.vendor not in vendors:
            raise fail(f"offers[{index}].vendor", f"{offer.vendor} is not in [vendors]")
    offers = tuple(single for offer in offers for single in _spread(offer))
    data.setdefault("name", next(iter(packages)))
    return build(Family, data, "", packages=packages, vendors=vendors, offers=offers, rules=rules)


def _spread(offer: Offer) -> list[Offer]:
    """One offer for each folder that its pages name, or each GPU that its extras name."""
    if offer.folders and offer.pages:
        return [
            replace(offer, variant=folder, pages=tuple(page.replace("{variant}", folder) for page in offer.pages))
            for folder in offer.folders
        ]
    if any("{gpu}" in extra for extra in offer.extras):
        return [
            replace(offer, for_gpus=(gpu,), extras=tuple(extra.replace("{gpu}", gpu) for extra in offer.extras))
            for gpu in offer.for_gpus
        ]
    return [offer]


def _value(key: str, value: Any, kind: Any, check: bool) -> Any:
    if kind == Words:
        value = value.split() if isinstance(value, str) and key not in ("requires", "adds") else value
        if not isinstance(value, list) or not all(isinstance(word, str) for word in value):
            raise ValueError("must be a list of strings")
        value = tuple(value)
    elif kind in (str, bool) and not isinstance(value, kind):
        raise ValueError("must be a string" if kind is str else "must be true or false")
    elif key == "pairs" and value not in get_args(kind):
        raise ValueError(f"must be {listed(get_args(kind), 'or')}")
    if check and key in _CHECKS:
        for text in filter(None, value if isinstance(value, tuple) else [value]):
            _CHECKS[key](text)
    return value
