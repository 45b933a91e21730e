"""Every family, shipped or the user's own, looked up by the names that people write."""

import re
from collections.abc import Iterable
from fnmatch import translate
from functools import cache
from pathlib import Path
from typing import NamedTuple

from .._model.errors import UsageError
from .._system.files import read_toml
from .family import Family, Package, Vendor, matches
from .schema import read_family

SHIPPED = Path(__file__).with_name("families")


class Member(NamedTuple):
    family: Family
    package: Package


def _any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, patterns)))


class Catalog:
    def __init__(self, families: Iterable[Family]) -> None:
        self.families = {family.name: family for family in families}
        self.vendors = {name: vendor for family in self.families.values() for name, vendor in family.vendors.items()}
        self._members: dict[str, Member] = {}
        for family in self.families.values():
            for name, package in family.packages.items():
                distributions = family.distributions[name]
                self._members |= dict.fromkeys([name, *package.names, *distributions], Member(family, package))
        self._patterns = [name for name in self._members if "*" in name]
        ecosystem = read_toml(Path(__file__).with_name("ecosystem.toml"))
        self._runtime = _any_of(ecosystem["runtime"]["names"])
        self._leaves = _any_of(ecosystem["runtime"]["leaves"])
        self._plain = frozenset(ecosystem["plain"]["names"].split())
        self._exclusive: dict[str, list[str]] = ecosystem["exclusive"]["groups"]
        # The resolver asks about the same few names many thousands of times.
        self.member, self.overlap, self.vendor_of = cache(self._member), cache(self._overlap), cache(self._vendor_of)

    def _member(self, name: str) -> Member | None:
        """The package that a normalised name asks for."""
        pattern = (pattern for pattern in self._patterns if name[:4] == pattern[:4] and matches(name, [pattern]))
        return self._members.get(name) or self._members.get(next(pattern, ""))

    def is_runtime(self, name: str) -> bool:
        """Whether this is a library that comes with a GPU build."""
        return bool(self._runtime.match(name))

    def is_plain(self, name: str) -> bool:
        """Whether nothing below this package can affect the choice of a build."""
        return name in self._plain or name.startswith("types-") or bool(self._leaves.match(name))

    def _overlap(self, name: str) -> str | None:
        """What a distribution writes that others write too. An environment holds one writer of each."""
        if member := self.member(name):
            return member.package.name
        groups = {family.lead: family.overlapping for family in self.families.values()} | self._exclusive
        return next((group for group, patterns in groups.items() if matches(name, patterns)), None)

    def _vendor_of(self, name: str, asked_from: str = "") -> Vendor | None:
        """The vendor that must supply `name`, as a requirement of a build from vendor `asked_from`."""
        own = self.vendors.get(asked_from)
        if own and matches(name, own.only_here + own.also_here):
            return own
        return next((vendor for vendor in self.vendors.values() if matches(name, vendor.only_here)), None)


@cache
def _shipped() -> list[Family]:
    return [read_family(path, check_values=False) for path in sorted(SHIPPED.glob("*.toml"))]


def load_catalog(own: Iterable[Path] = ()) -> Catalog:
    """The shipped families and those in `own`, files or folders, which replace any of the same name."""
    files = [file for path in own for file in (sorted(path.glob("*.toml")) if path.is_dir() else [path])]
    families = [read_family(file) for file in files]
    for file, family in zip(files, families, strict=True):
        if "all" in family.vendors:
            raise UsageError(f"{file}: vendors.all: --mirror uses that name for every vendor")
    return Catalog([*_shipped(), *families])
