"""The packages of a plan as a lock or a wheelhouse holds them."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from packaging.version import Version

from ..._builds.resolution import Pin, PlannedPackage, Resolution
from ..._catalog.wheel_tags import WheelTags, wheel_tags_of
from ..._formats.requirement import InstallRequirement
from ..._index.partial_file import hash_of
from ..._model.errors import SmartinstallError
from ..._model.releases import Link, build_tag, wheel_tag
from ..._model.text import without_credentials
from ..._model.urls import link_to, local_path


class LockedPackage(NamedTuple):
    name: str
    version: Version | None  # None where only a build can tell
    links: tuple[Link, ...] = ()  # its wheels for the target, the most portable first, or else its source archive
    project: InstallRequirement | None = None  # in place of links: a folder, a repository or an archive's address
    may_be_pure: bool = True  # no release of the package has a wheel for one system only

    @property
    def has_wheel(self) -> bool:
        return bool(self.links and wheel_tag(self.links[0]))


def locked_packages(resolution: Resolution) -> list[LockedPackage]:
    if resolution.expected_failure:
        raise SmartinstallError(resolution.expected_failure)
    for name in resolution.unread:
        is_on_index = name in resolution.packages and resolution.packages[name].files
        hint = f"Build a wheel of it with `pip wheel --no-deps {name}`, and name its folder with -f."
        message = f"cannot learn what {name} requires, so the result would be incomplete"
        raise SmartinstallError(message, [hint] if is_on_index else [])
    pins = {} if resolution.request.has_lock else {pin.name: pin for pin in resolution.pins}
    tags = wheel_tags_of(resolution.target.machine)
    return [
        _from_pin(pins[name], package) if name in pins else _from_package(package, tags)
        for name, package in resolution.packages.items()
    ]


def _from_pin(pin: Pin, package: PlannedPackage) -> LockedPackage:
    if not pin.link or not pin.link.url:
        raise SmartinstallError(f"the address of {pin.name} {pin.version} is not known offline")
    link = _on_server(pin.link, package.files)
    # An installer refuses a file whose name has a label that its metadata lacks.
    filename = link.filename.replace(f"-{pin.version}-", f"-{pin.metadata_version}-")
    version = pin.version if filename == link.filename else pin.metadata_version
    return LockedPackage(pin.name, version, (link._replace(filename=filename),))


def _from_package(package: PlannedPackage, tags: WheelTags) -> LockedPackage:
    name, version, files = package.name, package.version, package.files
    if package.project:
        location = package.project.location or ""
        if re.search(r"\.whl(?:[#?]|$)", location):
            return LockedPackage(name, version, (link_to(location),))
        return LockedPackage(name, version, project=package.project)
    if not files:
        raise SmartinstallError(f"no index has a file of {name} for this machine")
    if not wheel_tag(files[0]):
        return LockedPackage(name, version, (_on_server(files[0], files),), may_be_pure=package.may_be_pure)

    def portability(wheel: Link) -> tuple[int, bool, int]:
        """Lower for a wheel that installs on more computers like the target, such as those with an older C library."""
        python, platform = tags.rank(wheel_tag(wheel)) or (0, 0)
        return python, wheel.filename.endswith("-any.whl"), -platform

    wheels = sorted(_interchangeable([link for link in files if wheel_tag(link)]), key=portability)
    return LockedPackage(name, version, tuple(_on_server(wheel, files) for wheel in wheels))


def _interchangeable(wheels: Sequence[Link]) -> list[Link]:
    """The first of `wheels`, which the installer would choose, and the same build for other tags from that source."""

    def origin(link: Link) -> tuple[object, ...]:
        return link.source, link.yanked, build_tag(link)

    by_name = {link.filename: link for link in reversed(wheels) if origin(link) == origin(wheels[0])}
    return [by_name[name] for name in sorted(by_name)]


def _on_server(link: Link, files: Sequence[Link]) -> Link:
    """A lock travels, so an index's copy of a local file takes its place, if the two have the same content."""
    path = local_path(link.url)
    namesakes = [other for other in files if other.filename == link.filename and not other.is_local]
    sha256 = hash_of(path) if path and namesakes else None
    return next((other for other in namesakes if other.sha256 == sha256), link)


def refuse_unsafe_names(links: Iterable[Link]) -> None:
    """An index's page must not decide where on the disk a file goes."""
    for link in links:
        if not re.fullmatch(r"\w[\w.+!-]*", link.filename):
            raise SmartinstallError(f"{without_credentials(link.url)} has a file name that is not safe to save")
