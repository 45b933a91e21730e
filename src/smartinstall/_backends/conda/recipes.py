"""What recipes.toml knows of conda-forge's names and builds."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from packaging.version import Version

from ..._catalog.build import Build
from ..._catalog.family import BuildFacts, Family, matches
from ..._machine.cuda import Release
from ..._model.text import numbers
from ..._model.variant import Variant
from ..._system.files import read_toml

CHANNEL = "conda-forge"


class Row(NamedTuple):
    """Some CUDA builds of a lead."""

    cuda: Release
    versions: str
    gpus: tuple[str, ...]
    platforms: tuple[str, ...]

    @property
    def floor(self) -> Version:
        return Version(self.versions.partition(",")[0].removeprefix(">="))


@dataclass(frozen=True, kw_only=True, eq=False)
class Recipe:
    """One family of the catalog, as conda has it."""

    family: str
    source: str
    lead: str  # the package whose build decides where the family computes
    packages: dict[str, str]  # the catalog's name for each of conda's
    builds: tuple[Row, ...]
    marked: tuple[str, ...] = ()  # those with `cpu` or `cuda` in their build strings; none if all are for CUDA
    same_version: tuple[str, ...] = ()  # those whose version is the lead's
    names: dict[str, str] = field(default_factory=dict)  # patterns of other names, and what they stand for
    only_pip: tuple[str, ...] = ()  # hardware that wheels serve and conda-forge does not
    apple: bool = False  # its macOS build computes on Apple's GPU
    last_for_python: dict[str, str] = field(default_factory=dict)
    first_for_python: dict[str, str] = field(default_factory=dict)
    retired: bool = False  # from PyTorch's own channel

    def package(self, name: str) -> str | None:
        """conda's name for what a user wrote."""
        renamed = (ours for pattern, ours in self.names.items() if matches(name, [pattern]))
        return name if name in self.packages else next(renamed, None)

    def build(self, family: Family, name: str, version: Version, variant: Variant, row: Row | None) -> Build:
        gpus = row.gpus if row else ("apple",) * self.apple
        return Build(
            family=family,
            package=self.packages[name],
            name=name,
            version=version,
            variant=variant,
            facts=BuildFacts(gpus=gpus, needs_gpu=not self.marked),
        )


@cache
def table(name: str) -> dict[str, Any]:
    return dict(read_toml(Path(__file__).with_name("recipes.toml"))[name])


def is_listed(name: str, section: str, key: str) -> bool:
    return matches(name, table(section)[key].split())


def _rows(rows: list[dict[str, str]]) -> tuple[Row, ...]:
    return tuple(
        Row(
            numbers(row["cuda"]),
            row["versions"],
            tuple(row["gpus"].split()),
            tuple(row.get("platforms", "linux-* windows-x86_64").split()),
        )
        for row in rows
    )


@cache
def recipes() -> list[Recipe]:
    def recipe(family: str, keys: dict[str, Any]) -> Recipe:
        words = {key: tuple(keys.get(key, "").split()) for key in ("marked", "same_version", "only_pip")}
        values: dict[str, Any] = keys | words | {"builds": _rows(keys["builds"])}
        return Recipe(family=family, **values)

    return [recipe(*item) for item in table("families").items()]


def recipe_of(name: str) -> Recipe | None:
    return next((recipe for recipe in recipes() if recipe.package(name)), None)


def brought_by(name: str) -> list[Recipe]:
    """The families that a well-known package depends on."""
    return [recipe for recipe in recipes() if matches(name, table("dependants").get(recipe.family, "").split())]


def from_retired_channel(torch: Recipe) -> Recipe:
    return replace(torch, builds=_rows(table("retired")["builds"]), retired=True)


def is_retired(channel: str) -> bool:
    return is_listed(channel.rstrip("/").rpartition("/")[2], "retired", "channels")


def channels_after(channels: Sequence[str], *, moves: bool) -> list[str]:
    """With `moves`, conda-forge takes the place of the retired channel, unless it is listed already."""
    if not moves or not any(map(is_retired, channels)):
        return list(channels)
    has_it = any(channel.rstrip("/").endswith(CHANNEL) for channel in channels)
    after = (CHANNEL if is_retired(name) else name for name in channels if not (has_it and is_retired(name)))
    return list(dict.fromkeys(after))
