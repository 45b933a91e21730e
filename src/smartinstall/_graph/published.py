"""The ordinary packages as the installer would find them for one target: their releases, and what each requires."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import Version

from .._formats.options import PIP
from .._model.errors import IndexFailure
from .._model.metadata import Metadata
from .._model.releases import Link, python_allowed, wheel_tag
from .._resolve.inputs import Repository, ResolverInput
from .._system.threads import ComputeOnce

# Parsing every line of every release would take seconds. The invalid ones have `>=1.0.*`, `>=1.0+cpu` or `=1.0`.
_MAY_BE_INVALID = re.compile(r"[<>~]=?\s*[\w.]*[*+]|[<>=]\s*[\w.]+\s*[<>]|=\s*(?:['\"]\d|dev)|\d\*")
_STRICT_PIP = Version("24.1")  # the first that refuses a release with such a line
_UPPER_BOUND = re.compile(r"<=?[^,]*")


class Release(NamedTuple):
    """One that has a file for the target."""

    link: Link | None = None  # the file that tells what it requires; None for an installed release or a framework's
    day: str = ""  # of its first upload, if the index says
    has_wheel: bool = True  # for the target
    yanked: bool = False
    is_compiled: bool = False  # it has only source for the target, though a later release has a binary wheel


class Requirements(NamedTuple):
    """Those of one release."""

    lines: tuple[str, ...] = ()  # as in its metadata
    problem: str = ""  # why it cannot be installed after all; completes a sentence that starts with its version
    unread: bool = False  # only a build could tell


def first_upload(links: Iterable[Link]) -> str:
    return min((link.uploaded[:10] for link in links if link.uploaded), default="")


class PublishedPackages:
    def __init__(self, inputs: ResolverInput, repository: Repository) -> None:
        self._inputs, self._repository = inputs, repository
        self._is_pip = inputs.request.tool is PIP
        own_pip = inputs.installed.distributions.get("pip")
        self._refuses_invalid_lines = self._is_pip and (own_pip is None or own_pip.version >= _STRICT_PIP)
        self.releases = ComputeOnce(self._releases)
        self.requirements = ComputeOnce(self._requirements)

    def _releases(self, name: str) -> Mapping[Version, Release]:
        """Newest first."""
        published, releases, seen_binary = self._repository.releases(name), {}, False
        # Beside NVIDIA's wheels, a source archive only holds the name, and fails when it is built.
        is_library = self._inputs.catalog.is_runtime(name) and self.has_binary_wheels(name)
        may_build = not (is_library or self._inputs.rules.only_binary.includes(name))
        for version in sorted(published, reverse=True):
            if release := self._release(name, published[version], may_build=may_build):
                releases[version] = release._replace(is_compiled=seen_binary and not release.has_wheel)
                if release.has_wheel and release.link and not (release.yanked or version.is_prerelease):
                    seen_binary = seen_binary or not release.link.filename.endswith("-any.whl")
        if installed := self._inputs.installed.distributions.get(name):
            releases[installed.version] = Release(day=first_upload(published.get(installed.version, ())))
        return dict(sorted(releases.items(), reverse=True))

    def _release(self, name: str, links: list[Link], *, may_build: bool) -> Release | None:
        rules, rank = self._inputs.rules, self._inputs.wheel_tags.rank
        allowed = [link for link in links if self._python_allowed(link.requires_python)]
        tags = [(wheel_tag(link), link) for link in allowed]
        wheels = [link for tag, link in tags if tag]
        fitting = [(link.yanked, place, link) for tag, link in tags if tag and (place := rank(tag))]
        sources = [link for tag, link in tags if not tag]
        if fitting and not rules.no_binary.includes(name):
            wheel = min(fitting)[-1]
            return Release(wheel, first_upload(links), yanked=wheel.yanked)
        if sources and may_build:
            # Another system's wheel tells what the source needs, and is far cheaper to read.
            link = next(iter(wheels), sources[0])
            return Release(link, first_upload(links), has_wheel=bool(fitting), yanked=sources[0].yanked)
        return None

    def _python_allowed(self, requires_python: str) -> bool:
        """uv ignores an upper bound."""
        if not requires_python:
            return True
        limits = requires_python if self._is_pip else _UPPER_BOUND.sub("", requires_python)
        return self._inputs.rules.ignores_requires_python or python_allowed(limits, self._inputs.python)

    def _requirements(self, name: str, version: Version) -> Requirements:
        release = self.releases(name).get(version)
        if release is None:
            return Requirements(problem=self.why_missing(name, [version]))
        if release.link is None:
            return Requirements(self._inputs.installed.distributions[name].metadata.requires)
        with suppress(IndexFailure):  # uv also asks ahead for releases that it never takes
            if info := self._repository.inspect(name, release.link):
                return Requirements(info.metadata.requires, self._problem_in(info.metadata))
        return Requirements(unread=True)

    def _problem_in(self, metadata: Metadata) -> str:
        if not self._python_allowed(metadata.requires_python):
            return f"requires Python {metadata.requires_python}"
        for line in filter(_MAY_BE_INVALID.search, metadata.requires if self._refuses_invalid_lines else ()):
            try:
                Requirement(line)
            except InvalidRequirement:
                return f"has a requirement that pip refuses as invalid: {line.partition(';')[0].strip()}"
        return ""

    def why_missing(self, name: str, versions: Iterable[Version]) -> str:
        """Why none of these published releases has a file for the target. It completes a sentence."""
        published = self._repository.releases(name)
        links = [link for version in versions for link in published.get(version, ())]
        if not links:
            return "is on no index"
        wheel_tags = self._inputs.wheel_tags
        for link in links:
            tag = wheel_tag(link)
            if (not tag or wheel_tags.rank(tag)) and not self._python_allowed(link.requires_python):
                return f"requires Python {link.requires_python}"
        tags = list(filter(None, map(wheel_tag, links)))
        return wheel_tags.incompatibility(tags).reason if tags else "has only source, which is ruled out"

    def has_binary_wheels(self, name: str) -> bool:
        """For any system. If not, its source is presumably pure Python."""
        return any(tag and not tag.endswith("-any") for tag in map(wheel_tag, self.files(name)))

    def files(self, name: str) -> list[Link]:
        return [link for links in self._repository.releases(name).values() for link in links]

    def published_versions(self, name: str) -> list[Version]:
        """For any system, newest first."""
        return sorted(self._repository.releases(name), reverse=True)
