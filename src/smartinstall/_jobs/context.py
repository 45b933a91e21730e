"""What holds for a whole command: its settings, its catalog and its purpose."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING, Any

from packaging.utils import canonicalize_name

from .._catalog.catalog import Catalog, load_catalog
from .._catalog.conda import CondaCatalog
from .._catalog.family import Family
from .._environment.made_for import MadeFor
from .._formats.options import PIP, UV, InstallOptions, Tool
from .._machine.model import Target
from .._machine.target import with_whole_names
from .._model.errors import UsageError
from .._model.text import listed
from .._system.cache import Cache
from .._system.settings import Settings
from .events import Event

if TYPE_CHECKING:
    from .._planner.indexes import SharedPlanners

NONE = "none"  # as a value of --on-cpu: forget the frameworks that the environment remembers


def tool_of(settings: Settings) -> Tool:
    """The installer of wheels. conda leaves them to pip."""
    return UV if settings.installer == "uv" else PIP


class Purpose(Enum):
    """What becomes of a plan."""

    INSTALL = auto()  # the plan is installed, or in a dry run fails as the install would
    SHOW = auto()  # the API's caller gets the plan, with a warning where the installer would fail
    REWRITE = auto()  # the plan goes into the user's own requirements file or environment.yml
    REWRITE_PROJECT = auto()  # the plan goes into a pyproject.toml, whose own lines never change
    LOCK = auto()  # every file of the plan goes into a lock or a wheelhouse


def _ignore(event: Event) -> None:
    pass


@dataclass(frozen=True)
class Context:
    """What holds for a whole command."""

    settings: Settings
    catalog: Catalog
    on_event: Callable[[Event], None] = _ignore
    purpose: Purpose = Purpose.INSTALL
    command_line: tuple[str, ...] = ()  # the words after `smartinstall`, less the settings, for repeating in advice
    chooses_python: bool = False  # conda or `sync` chooses the Python, so a refusal must not advise another
    days: Mapping[str, str] = field(default_factory=dict)  # the packages that are chosen on another day than --as-of
    target: Target | None = None  # a machine that the caller has settled on, which overrules the settings
    approved_releases: tuple[str, ...] = ()  # the releases in a plan that the user has seen, as `torch==2.7.1`
    planners: SharedPlanners | None = None
    proves_scripts: bool = False  # `sync` runs a project's imports, so an install need not import each requirement
    from_api: bool = False  # for the API, the running Python is the one to work on unless another is named
    remembered: MadeFor | None = None  # the parts of the environment's record that apply, once it has been read

    @classmethod
    def load(cls, settings: Settings, on_event: Callable[[Event], None] = _ignore) -> Context:
        return cls(with_whole_names(settings), load_catalog(map(Path, settings.catalog)), on_event)

    @property
    def tool(self) -> Tool:
        return tool_of(self.settings)

    @property
    def writes_files(self) -> bool:
        """Whether the plan is written down, for an installer to carry out with no smartinstall at hand."""
        return self.purpose in (Purpose.REWRITE, Purpose.REWRITE_PROJECT, Purpose.LOCK)

    def with_settings(self, **changes: Any) -> Context:
        return replace(self, settings=replace(self.settings, **changes))

    def cache(self, options: InstallOptions) -> Cache:
        """smartinstall's cache, which the installer's --no-cache-dir turns off too."""
        folder = None if options.no_cache else self.settings.cache_folder()
        # Trimming cannot hold a limit of 0, as a read in the background may store its result afterwards.
        return Cache(folder, read_only=not self.settings.cache_limit)

    def is_offline(self, options: InstallOptions) -> bool:
        """Whether smartinstall or the installer was told to stay off the network."""
        return self.settings.offline or options.has("--offline")

    def families_on_cpu(self) -> frozenset[str]:
        """The names of the families that --on-cpu means."""
        families = set()
        for name in self.settings.on_cpu:
            if family := framework_named(name, self.catalog):
                families.add(family.name)
            elif name != NONE:
                raise UsageError(f"--on-cpu {name}: the frameworks are {listed(sorted(self.catalog.families))}")
        return frozenset(families)


def framework_named(name: str, catalog: Catalog) -> Family | None:
    """The family of a package, by its name for pip or for conda."""
    found = catalog.member(canonicalize_name(name)) or CondaCatalog(catalog).family_of(canonicalize_name(name))
    return found.family if found else None
