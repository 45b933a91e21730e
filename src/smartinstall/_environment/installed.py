"""The distributions in an environment, read from disk without importing any."""

import csv
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from .._model.metadata import Metadata, parse_metadata
from .._system.cache import stamp

_LOADED = re.compile(r'^([^,"\n]*\.(?:py|pyd|dll|dylib|so[.0-9]*)),', re.M)


class Distribution:
    def __init__(self, name: str, info: Path) -> None:
        self.name, self.info = name, info

    def __repr__(self) -> str:
        return f"{self.name} {self.version}"

    def _read(self, filename: str) -> bytes:
        try:
            return (self.info / filename).read_bytes()
        except OSError:
            return b""

    @cached_property
    def metadata(self) -> Metadata:
        return parse_metadata(self._read("METADATA") or self._read("PKG-INFO"))

    @cached_property
    def version(self) -> Version:
        for text in (self.metadata.version, self.info.stem.partition("-")[2]):
            with suppress(InvalidVersion):
                return Version(text)
        return Version("0")

    @property
    def installer(self) -> str:
        return self._read("INSTALLER").decode(errors="replace").strip()

    @property
    def url(self) -> str | None:
        """Where it came from, if it was installed from a URL or a path (PEP 610)."""
        with suppress(ValueError, KeyError, TypeError):
            return str(json.loads(self._read("direct_url.json"))["url"])
        return None

    @cached_property
    def record(self) -> list[list[str]]:
        """The rows of RECORD: path, hash and size."""
        return [row for row in csv.reader(self._read("RECORD").decode(errors="replace").splitlines()) if row]

    @property
    def files(self) -> set[str]:
        return {row[0] for row in self.record if not row[0].endswith(".pyc")}

    @cached_property
    def stamps(self) -> dict[str, list[int] | None]:
        """The state of each file that it loads; None for one that is gone."""
        # Not through `record`: most of torch's 12,000 rows are headers, and this runs before every install.
        names = _LOADED.findall(self._read("RECORD").decode(errors="replace"))
        folder = str(self.info.parent)
        return dict(zip(names, stamp(*(f"{folder}/{name}" for name in names)), strict=True))

    def missing_files(self) -> list[str]:
        return [name for name, state in self.stamps.items() if state is None]


def find_stashed(folders: Iterable[Path]) -> dict[str, Distribution]:
    """Those that pip had moved aside, as `~orch`, when it was interrupted."""
    stashed = (Distribution("", info) for folder in folders for info in folder.glob("~*.dist-info"))
    return {each.metadata.name: Distribution(each.metadata.name, each.info) for each in stashed}


def find_distributions(folders: Iterable[Path]) -> dict[str, Distribution]:
    """By name. As with imports, an earlier folder hides a later one."""
    found: dict[str, Distribution] = {}
    for folder in folders:
        with suppress(OSError):
            for info in sorted(folder.iterdir()):
                if info.suffix in (".dist-info", ".egg-info") and info.name[0].isalnum():
                    name = canonicalize_name(info.stem.partition("-")[0])
                    found.setdefault(name, Distribution(name, info))
    return found
