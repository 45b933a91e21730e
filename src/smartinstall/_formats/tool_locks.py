"""The versions in a project's uv.lock or poetry.lock."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from packaging.markers import Marker
from packaging.utils import canonicalize_name
from packaging.version import Version

from .._model.releases import parse_version
from .._system.files import read_toml
from .pyproject import Project

_EXTRA_TEST = re.compile(r"""extra *(==|!=) *["']([^"']*)["']""")


def _packages(project: Project) -> Iterator[tuple[str, Version, Mapping[str, Any]]]:
    if not project.lock_file.is_file():
        return
    for table in read_toml(project.lock_file).get("package", []):
        if version := parse_version(table.get("version", "")):
            yield canonicalize_name(table["name"]), version, table


def locked_versions(project: Project, markers: Mapping[str, str] | None = None) -> dict[str, Version]:
    """Each package's locked version. Among several, those for `markers` are preferred, and then the newest."""
    candidates: dict[str, list[tuple[bool, Version]]] = {}
    with project.reading(project.lock_file.name):
        for name, version, table in _packages(project):
            written = table.get("resolution-markers") or table.get("markers", [])
            conditions = written.values() if isinstance(written, dict) else written
            conditions = [conditions] if isinstance(conditions, str) else conditions
            is_for_markers = markers is not None and any(_holds(condition, markers, ()) for condition in conditions)
            candidates.setdefault(name, []).append((is_for_markers, version))
    return {name: max(ranked)[1] for name, ranked in candidates.items()}


def versions_in_poetry_lock(
    project: Project, markers: Mapping[str, str], groups: Collection[str], extras: Collection[str]
) -> dict[str, Version]:
    """What Poetry installs for these groups and extras."""
    versions = {}
    with project.reading(project.lock_file.name):
        for name, version, table in _packages(project):
            written = table.get("markers", {})
            for group in table.get("groups", ["main"]):
                if canonicalize_name(group) not in groups:
                    continue
                condition = written.get(group) if isinstance(written, dict) else written
                if not condition or _holds(condition, markers, extras):
                    versions[name] = version
    return versions


def _holds(condition: str, markers: Mapping[str, str], extras: Collection[str]) -> bool:
    """Evaluate a lock's marker. uv and Poetry treat `extra` as a set, where the standard gives it one value."""

    def decided(test: re.Match[str]) -> str:
        is_true = (canonicalize_name(test[2]) in extras) == (test[1] == "==")
        return "os_name != ''" if is_true else "os_name == ''"

    return Marker(_EXTRA_TEST.sub(decided, condition)).evaluate(dict(markers))
