"""The few fields of a distribution's metadata that planning reads."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

# Not packaging.metadata: it rejects real wheels, and importing it costs more than a warm plan's parsing.
_FIELD = re.compile(r"^(name|version|requires-dist|requires-python|provides-extra):(.*(?:\n[ \t].*)*)", re.I | re.M)
_EXTRA = re.compile(r"""\bextra\s*==\s*["']([^"']*)""")


class Metadata(NamedTuple):
    name: str = ""
    version: str = ""
    requires: tuple[str, ...] = ()
    requires_python: str = ""
    extras: tuple[str, ...] = ()


def parse_metadata(data: bytes) -> Metadata:
    header = f"\n{data.decode(errors='replace')}".replace("\r\n", "\n").partition("\n\n")[0]
    fields: dict[str, list[str]] = {}
    for key, value in _FIELD.findall(header):
        fields.setdefault(key.lower(), []).append(" ".join(value.split()))
    name, version, python = (fields.get(key, [""])[0] for key in ("name", "version", "requires-python"))
    extras = tuple(map(canonicalize_name, fields.get("provides-extra", ())))
    return Metadata(canonicalize_name(name), version, tuple(fields.get("requires-dist", ())), python, extras)


@cache
def _parsed(line: str) -> Requirement | None:
    try:
        return Requirement(line)
    except InvalidRequirement:
        return None  # the installer has the last word on broken metadata


def applies(requirement: Requirement, markers: Mapping[str, str], extras: Iterable[str] = ()) -> bool:
    marker = requirement.marker
    try:
        return not marker or any(marker.evaluate({**markers, "extra": extra}) for extra in ("", *extras))
    except ValueError:
        return False


def applicable(lines: Iterable[str], markers: Mapping[str, str], extras: Iterable[str] = ()) -> Iterator[Requirement]:
    """The requirements among `lines` that hold for a target and a set of extras."""
    wanted = set(extras)
    for line in lines:
        # Most lines belong to extras that nobody asked for, and parsing them is most of the work.
        named = _EXTRA.findall(line)
        if named and " or " not in line and wanted.isdisjoint(map(canonicalize_name, named)):
            continue
        if (requirement := _parsed(line)) and applies(requirement, markers, wanted):
            yield requirement
