"""The Resolution: a finished plan, from which an install, a rewritten file or the JSON output is made."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from .._catalog.build import Build
from .._environment.conda import PackageRecord
from .._formats.options import Command, Effect, Option
from .._formats.request import Request, RequestItem
from .._formats.requirement import InstallRequirement, with_extras
from .._formats.requirements_file import Line, RequirementsFile, option_text, read_requirements
from .._machine.model import Gpu, Target
from .._model.causes import Rejection
from .._model.changes import Change
from .._model.metadata import Metadata, Toolkit
from .._model.releases import Link
from .._model.text import holds_token, listed
from .._model.variant import Variant
from .._model.wheel_variants import WheelVariant


@dataclass(frozen=True, kw_only=True)
class Pin:
    """One hardware-bound distribution, exactly as it is to be installed."""

    name: str
    version: Version
    metadata_version: Version  # the version once it is installed, which may leave out the label
    variant: Variant
    extras: tuple[str, ...] = ()
    build: Build | None = None  # None for a library from a vendor index, such as triton-rocm
    link: Link | None = None  # None if the installed build stays and was not looked up
    vendor_index: str = ""
    installed: bool = False  # this build is in the environment already, and stays
    replaces: str = ""  # the installed build that gives way to this pin, as shown to the user
    is_user_file: bool = False  # the user named this very file
    needs_url: bool = False  # another build has the same version, so only its URL names it
    needs_force_reinstall: bool = False  # the installer would mistake the installed build for this one
    needed_by: str = ""  # what requires the package; empty if the user asked for it
    stands_in_for: tuple[str, ...] = ()  # the package's other distributions that something requires by name
    note: str = ""  # for the user, such as why this is not the newest release
    wheel_variant: WheelVariant | None = None  # set if the release has wheel variants, among which we have chosen
    record: PackageRecord | None = None  # set for a conda package, whose version need not follow PEP 440

    @property
    def name_with_extras(self) -> str:
        return with_extras(self.name, self.extras)

    @property
    def requirement(self) -> str:
        """The pin as a requirement. It has `===` where `==` would also take the same version with any label."""
        operator = "==" if self.version.local else "==="
        return f"{self.name_with_extras}{operator}{self.version}"

    @property
    def hashed_url(self) -> str:
        """Empty if the file's address is not known."""
        if not self.link or not self.link.url:
            return ""
        return f"{self.link.url}#sha256={self.link.sha256}" if self.link.sha256 else self.link.url


class PlannedPackage(NamedTuple):
    """One package of a plan, whether it is a build or an ordinary package."""

    name: str
    version: Version | None  # None for a package that is unread, or a project that states none
    files: Sequence[Link] = ()  # the installer takes the first; none for a project, or if an unlocked one stays
    project: InstallRequirement | None = None  # the path or URL that the package comes from
    metadata: Metadata | None = None  # None if the package is unread
    installed: bool = False  # this release is in the environment already, and stays
    is_runtime: bool = False  # the package is a library that comes with a GPU build
    is_unchosen_build: bool = False  # a framework that a package requires by URL, which is judged once it is installed
    may_be_pure: bool = True  # False for a source archive of a package that also publishes binary wheels


class Step(NamedTuple):
    """What an install does to one package."""

    name: str
    old: str  # the installed version; empty if the package is added
    new: str  # empty if the package is removed


class ExtraConstraint(NamedTuple):
    """A requirement that we add to the request, such as `numpy<2` for an old torch."""

    requirement: Requirement
    reason: str

    @property
    def name(self) -> str:
        return canonicalize_name(self.requirement.name)

    def __str__(self) -> str:
        return str(self.requirement)


class SourcePackage(NamedTuple):
    """A package that imports its framework to build, so it is built after the framework, and without isolation."""

    name: str
    text: str  # a requirement, a path or a URL
    framework: str
    editable: bool = False
    build_requires: tuple[str, ...] = ()  # beyond the framework and the tools that every extension of it needs
    archive: Link | None = None  # its source on an index; None for a path or a URL

    def __str__(self) -> str:
        return self.text


class DeviceAssignment(NamedTuple):
    """What one family is to compute on, which is what verification checks."""

    builds: tuple[Build, ...]  # the lead first
    gpus: tuple[Gpu, ...]  # the GPUs that the builds drive; none for the CPU
    for_unseen_gpu: bool  # the builds were chosen for a variant, such as cu126, with no GPU in sight
    complete: bool  # no usable GPU is left out, and nothing has to be compiled


class CondaDetails(NamedTuple):
    """What only conda's plans have."""

    specs: tuple[str, ...]  # all that conda's solver is given
    added_specs: tuple[str, ...]  # the specs that we added to the user's
    overrides: Mapping[str, str]  # the environment variables that conda's command needs
    python: str  # the Python version that the environment will have; empty for none
    cuda: PackageRecord | None  # the `cuda-version` that the environment will have, if any family is on a GPU


@dataclass(frozen=True, kw_only=True)
class Resolution:
    request: Request
    target: Target
    tag: str  # the word that sums up the target, as `detect` prints it
    pins: tuple[Pin, ...] = ()
    packages: Mapping[str, PlannedPackage] = field(default_factory=dict)  # the pins too; empty for conda
    unread: tuple[str, ...] = ()  # the packages whose requirements only the installer can learn
    holds_versions: bool = False  # the installer is to take the planned versions, and not choose its own
    expected_failure: str = ""  # why the installer will fail, on a request that it gets as the user wrote it
    package_changes: tuple[Step, ...] = ()  # what an install changes in the environment
    devices: tuple[DeviceAssignment, ...] = ()  # one for each family
    constraints: tuple[ExtraConstraint, ...] = ()
    to_compile: tuple[SourcePackage, ...] = ()
    toolkit: Toolkit | None = None  # compiles the CUDA code of `to_compile`
    cuda_targets: tuple[str, ...] = ()  # what `toolkit` compiles for, unless the user says otherwise
    build_obstacles: tuple[str, ...] = ()  # why compiling is sure to fail; repeated in `warnings`
    add_ons: tuple[str, ...] = ()  # the names of the packages outside the families that have GPU code
    needs_loader: tuple[str, ...] = ()  # the packages that use the GPU only once the environment has our loader
    unchecked_add_ons: tuple[str, ...] = ()  # the packages that may have GPU code, and could not be read
    notes: tuple[str, ...] = ()  # worth knowing, though nothing is wrong
    pinned: Mapping[InstallRequirement, Pin] = field(default_factory=dict)  # the pin for each of the user's lines
    dropped: Mapping[InstallRequirement | Option, str] = field(default_factory=dict)  # what to leave out, and why
    changes: tuple[Change, ...] = ()  # what --relax changed in the request
    why_late: Mapping[str, str] = field(default_factory=dict)  # by name, why a framework is newer than --as-of
    on_cpu: tuple[str, ...] = ()  # the frameworks that --relax put on the CPU, or that are there only in passing
    replacements: Mapping[InstallRequirement, Change] = field(default_factory=dict)  # changed lines that are no builds
    stand_ins: tuple[str, ...] = ()  # other makers' distributions that take the place of a lead
    satisfied: bool = False  # everything is installed already
    warnings: tuple[str, ...] = ()
    rejected: tuple[Rejection, ...] = ()  # with --explain: each newer or rival build
    needs_no_vendor: bool = False  # the user's own index has builds that suit, so no vendor index had a say
    missed_an_index: bool = False  # an index did not answer, and may yet give the installer other files
    conda: CondaDetails | None = None

    @property
    def redaction_warnings(self) -> list[str]:
        """Warnings for a plan that shows the builds' URLs, which no longer work once a token is left out."""
        names = [pin.name for pin in self.pins if pin.link and holds_token(pin.link.url)]
        if not names:
            return []
        return [f"The plan leaves out the token or signature in the URL of {listed(names)}; only an install uses it"]

    @property
    def failure_warnings(self) -> list[str]:
        """Warnings for a plan that is only shown or written, and that the installer would fail to carry out."""
        failure = self.expected_failure
        return [f"{failure[0].upper()}{failure[1:]}, so the installer would fail"] if failure else []

    @property
    def others(self) -> dict[str, PlannedPackage]:
        """The packages that are not pins."""
        pinned = {pin.name for pin in self.pins}
        return {name: package for name, package in self.packages.items() if name not in pinned}

    @property
    def limits(self) -> dict[str, Version]:
        """The versions that the installer is held to, beside the pins."""
        if not self.holds_versions:
            return {}
        ordinary = (package for package in self.others.values() if not package.is_runtime and not package.project)
        return {package.name: package.version for package in ordinary if package.version}

    @property
    def other_names(self) -> frozenset[str]:
        return frozenset(self.others)

    def followed_by(self, later: "Resolution") -> "Resolution":
        """What the environment holds after this plan and then `later` were installed."""
        names = {pin.name for pin in later.pins}
        families = {device.builds[0].family for device in later.devices}
        return replace(
            self,
            pins=(*(pin for pin in self.pins if pin.name not in names), *later.pins),
            devices=(*(device for device in self.devices if device.builds[0].family not in families), *later.devices),
            warnings=(*self.warnings, *later.warnings),
        )

    def version_limits(self) -> list[str]:
        """All that the request and we ask of the versions of packages that are not pins."""
        lines = []
        for requirement in self.request.requirements:
            if requirement.req.specifier and not self.supersedes(requirement):
                marker = f" ; {requirement.req.marker}" if requirement.req.marker else ""
                lines.append(f"{requirement.name}{requirement.req.specifier}{marker}")
        lines += [f"{constraint.name}{constraint.requirement.specifier}" for constraint in self.constraints]
        return lines + [f"{name}=={version}" for name, version in self.limits.items()]

    def as_limits(self) -> list[RequestItem]:
        """The start of a second install's request: this plan's options, and its versions as constraints."""
        options = self.request.options
        lines = [option_text(option) for option in options.passed_in_file_to(Command.SECOND_PASS)]
        lines += [*self.version_limits(), *(f"{pin.name}=={pin.version.public}" for pin in self.pins)]
        data = "\n".join(lines).encode(errors="surrogateescape")
        file = read_requirements(Path("<the first install>"), constraints=True, data=data)
        return [*options.passed_to(Command.SECOND_PASS), file]

    # What becomes of the user's lines. Installing and rewriting both go by these methods.

    def supersedes(self, requirement: InstallRequirement) -> bool:
        """Whether the installer must not see this requirement, as it is dropped or contradicts its pin."""
        pin = self.pinned.get(requirement)
        if pin is None or pin.is_user_file:
            return requirement in self.dropped
        if requirement.name != pin.name or requirement.location or not requirement.req.extras <= set(pin.extras):
            return True
        written = requirement.text.partition(";")[0].replace(" ", "")
        has_other_label = bool(requirement.labels) and not written.endswith(f"=={pin.version}")
        return has_other_label or not requirement.req.specifier.contains(pin.version, prereleases=True)

    def changes_line(self, line: Line) -> bool:
        if line.requirement:
            return self.supersedes(line.requirement)
        return any(option in self.dropped for option in line.options) or any(map(self.changes_file, line.includes))

    def changes_file(self, file: RequirementsFile) -> bool:
        """Whether the installer needs a changed copy of the file, as it does of one with an earlier rewrite's pins."""
        return file.header is not None or any(map(self.changes_line, file.lines))

    def kept_options(self, line: Line) -> list[Option]:
        """The options of a line that still hold, apart from -r and -c."""
        kept = (option for option in line.options if option not in self.dropped)
        return [option for option in kept if not option.has_effect(Effect.INCLUDES_FILE)]
