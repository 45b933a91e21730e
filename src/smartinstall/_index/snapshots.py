"""Recorded listings and build facts: one JSON file for each project of each index."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from .._model.errors import UsageError
from .._model.metadata import Metadata
from .._model.releases import Link, wheel_tag
from .contents import Contents

FORMAT = 1
DEFAULT_INDEX = "pypi"  # the folder for the index that pip takes by default
_PACKAGE = Path(__file__).parent.parent
# Inside the package once installed; beside src/ in a checkout.
SHIPPED = _PACKAGE / "wheel_index_snapshots"
if not SHIPPED.is_dir():
    SHIPPED = _PACKAGE.parent.parent / "wheel_index_snapshots"


def build_key(link: Link) -> str:
    """What one release's wheels for all Pythons have in common: `2.7.1 linux_x86_64`."""
    platform = (wheel_tag(link) or "").rpartition("-")[2]
    system = next((name for name in ("linux", "macosx", "win") if name in platform), "any")
    arch = next((name for name in ("x86_64", "aarch64", "arm64", "amd64") if platform.endswith(name)), platform)
    return f"{link.filename.split('-')[1]} {system}_{arch}"


@dataclass
class Snapshot:
    recorded: str
    origin: str
    partial: bool = False
    # {"cu126/torch-2.7.1+cu126": {"cp312-cp312-win_amd64": SHA256}}; a "!" before the hash marks a yanked file
    files: dict[str, dict[str, str]] = field(default_factory=dict)
    # By build_key: {"variant": ..., "gpus": ..., "python": ..., "extras": ..., "requires": [...]}
    builds: dict[str, dict[str, str | list[str]]] = field(default_factory=dict)

    def add(self, folder: str, link: Link) -> None:
        name, version, rest = link.filename.removesuffix(".whl").split("-", 2)
        stem = f"{folder}/{name}-{version}".lstrip("/")
        self.files.setdefault(stem, {})[rest] = "!" * link.yanked + link.sha256

    def describe(self, link: Link, contents: Contents) -> None:
        metadata = contents.metadata
        facts: dict[str, str | list[str]] = {
            "variant": contents.variant,
            "gpus": " ".join(contents.gpus),
            "python": metadata.requires_python,
            "extras": " ".join(metadata.extras),
            "requires": list(metadata.requires),
        }
        self.builds[build_key(link)] = {key: value for key, value in facts.items() if value}

    def links(self, base: str | None) -> list[Link]:
        """The files below `base`; with no base, by name alone."""
        return [
            Link(
                f"{base}/{quote(stem)}-{rest}.whl" if base else "",
                f"{stem.rpartition('/')[2]}-{rest}.whl",
                digest.lstrip("!"),
                yanked=digest.startswith("!"),
            )
            for stem, files in self.files.items()
            for rest, digest in files.items()
        ]

    def has(self, link: Link) -> bool:
        """Whether this very file was recorded. A file of the same name may be anybody's build."""
        name, version, rest = link.filename.removesuffix(".whl").split("-", 2)
        return bool(link.sha256) and self.files.get(f"{name}-{version}", {}).get(rest, "").lstrip("!") == link.sha256

    def contents(self, key: str) -> Contents | None:
        if (facts := self.builds.get(key)) is None:
            return None
        gpus, extras = (tuple(str(facts.get(name, "")).split()) for name in ("gpus", "extras"))
        metadata = Metadata("", "", tuple(facts.get("requires", ())), str(facts.get("python", "")), extras)
        return Contents(metadata, str(facts.get("variant", "")), gpus)

    def to_bytes(self) -> bytes:
        """One file or requirement a line, in a fixed order, so that a refresh diffs well."""
        head = {"format": FORMAT, "recorded": self.recorded, "origin": self.origin, "partial": self.partial}
        files = {stem: dict(sorted(self.files[stem].items())) for stem in sorted(self.files)}
        return (
            json.dumps({**head, "builds": dict(sorted(self.builds.items())), "files": files}, indent=0).encode() + b"\n"
        )


def load(index: str, project: str, folders: Iterable[Path]) -> Snapshot | None:
    """From the first of `folders` that has it."""
    for folder in folders:
        path = folder / index / f"{project}.json"
        if path.is_file():
            try:
                data = json.loads(path.read_bytes())
                if data["format"] != FORMAT:
                    raise ValueError("its format needs a newer smartinstall")
                return Snapshot(
                    data["recorded"],
                    data["origin"],
                    data["partial"],
                    dict(data["files"]),
                    dict(data["builds"]),
                )
            except (OSError, ValueError, KeyError, TypeError) as error:
                raise UsageError(f"cannot read the snapshot {path}: {error}") from None
    return None
