"""What the resolver decided, for an installer, a rewritten file or JSON to carry out."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from packaging.version import Version

from .._catalog.build import Build, Rejection
from .._formats.options import Option
from .._formats.request import Request
from .._formats.requirement import InstallRequirement
from .._machine.model import Gpu, Target
from .._model.releases import Link
from .._model.variant import Variant


@dataclass(frozen=True, kw_only=True)
class Choice:
    """One hardware-bound distribution."""

    name: str
    version: Version
    variant: Variant
    extras: tuple[str, ...] = ()
    build: Build | None = None  # None for a library that only the vendor has
    link: Link | None = None  # None if the installed one stays and was not looked up
    vendor: str = ""
    installed: bool = False  # it is there already, and stays
    given: bool = False  # the user named this very file
    ambiguous: bool = False  # another build has the same version, so only its URL names it
    twin: bool = False  # it replaces an installed build that the installer takes for the same
    stated_version: Version  # in its metadata, which may leave out the label
    needed_by: str = ""  # empty if the user asked for it
    note: str = ""

    @property
    def name_with_extras(self) -> str:
        return self.name + (f"[{','.join(self.extras)}]" if self.extras else "")

    @property
    def pin(self) -> str:
        """`==` would also take the same version with any label."""
        return f"{self.name_with_extras}{'==' if self.version.local else '==='}{self.version}"


class Addition(NamedTuple):
    """A requirement that the metadata forgot."""

    requirement: str
    reason: str


class Use(NamedTuple):
    """How one family is to run, which is what the proof checks."""

    builds: tuple[Build, ...]  # the lead first
    gpus: tuple[Gpu, ...]  # those that it drives
    for_tag: bool  # chosen for a variant, with no GPU in sight
    complete: bool  # no usable GPU is left out, and nothing has to be compiled


@dataclass(frozen=True, kw_only=True)
class Resolution:
    request: Request
    target: Target
    choices: tuple[Choice, ...] = ()
    uses: tuple[Use, ...] = ()
    additions: tuple[Addition, ...] = ()
    to_compile: tuple[str, ...] = ()  # requirements to build from source once the rest is installed
    translated: dict[InstallRequirement, Choice] = field(
        default_factory=dict
    )  # entries that a choice takes the place of
    dropped: dict[InstallRequirement | Option, str] = field(default_factory=dict)  # with the reason for each
    required: frozenset[str] = frozenset()  # the names of the other packages in the graph
    unread: tuple[str, ...] = ()  # packages whose requirements only the installer can learn
    satisfied: bool = False  # everything is installed already
    warnings: tuple[str, ...] = ()
    explain: Callable[[], list[Rejection]] = list  # called only on demand: it may read many wheels
