"""What the resolver is given."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from .._catalog.catalog import Catalog
from .._catalog.wheel_tags import platform_of
from .._environment.frameworks import InstalledBuild, installed_builds
from .._environment.installed import Distribution
from .._formats.request import Request
from .._formats.requirement import InstallRequirement
from .._index.indexes import Indexes
from .._machine.model import Target
from .._model.metadata import Metadata


@dataclass(frozen=True, kw_only=True)
class Problem:
    request: Request
    target: Target
    markers: Mapping[str, str]
    catalog: Catalog
    indexes: Indexes
    read_project: Callable[
        [InstallRequirement], Metadata | None
    ]  # for a path or URL; None if only the installer can tell
    installed: Mapping[str, Distribution] = field(default_factory=dict)
    damaged: frozenset[str] = frozenset()  # installed, but with files missing or overwritten
    unchosen: frozenset[str] = frozenset()  # just installed in passing, so their variant says nothing
    standing_constraints: tuple[InstallRequirement, ...] = ()  # from the installer's configuration, so not ours to edit
    on_cpu: frozenset[str] = frozenset()  # families that the user put on the CPU
    require_gpu: bool = False
    upgrade: bool = False
    prereleases: bool = False
    no_deps: bool = False
    from_snapshot_in_outage: bool = False

    @cached_property
    def installed_builds(self) -> dict[str, InstalledBuild]:
        return installed_builds(self.installed, self.catalog, platform_of(self.target.machine), self.markers)
