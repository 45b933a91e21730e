"""Carry a resolution out with pip or uv.

New files go in before old ones come out, so that an interruption leaves the environment no worse than it was.
"""

import csv
import io
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from .._catalog.build import Build
from .._catalog.catalog import Catalog
from .._environment.distributions import Distribution
from .._environment.installed import installed_builds
from .._formats.options import Effect
from .._model.errors import SmartinstallError
from .._model.text import listed
from .._resolve.resolution import Pin, Resolution
from .._system.files import write_atomically
from .arguments import InstallArguments
from .cleanup import Distributions, overlaps, plan_cleanup
from .installer import Installer

_FORCE = ("--force-reinstall", "--no-deps")


@dataclass(frozen=True, kw_only=True)
class Transaction:
    """The installer's commands for one resolution. Most need only the main install."""

    resolution: Resolution
    installer: Installer
    catalog: Catalog
    arguments: InstallArguments
    damaged: frozenset[str]  # the installed distributions whose files are not whole

    def run(self, before: Distributions) -> bool:
        """`before` is what is installed now. Returns whether there was anything to do."""
        resolution, options = self.resolution, self.resolution.request.options
        is_visible = not self.installer.options.with_effect(Effect.INSTALLS_ELSEWHERE)
        if not is_visible:
            before = {}
        has_work = bool(not resolution.pins or not resolution.satisfied or options.with_effect(Effect.ALWAYS_RUNS))
        if not has_work and not overlaps(before, self.catalog):
            return False

        forced = self._pins_to_force(before)
        self._reinstall([*forced, *self._damaged_libraries(forced)], before)
        if resolution.to_compile:
            self._compile(before)
        if has_work:
            self.installer.install(*self.arguments.for_request())
        if not is_visible or not resolution.pins:
            return has_work

        after = self.installer.read_distributions()
        cleanup = plan_cleanup(before, after, resolution, self.catalog, self.installer.environment.markers)
        changed = has_work or bool(cleanup.uninstall)
        if changed:
            self._reinstall([name for name in cleanup.reinstall if name not in forced], after)
        if cleanup.uninstall:
            self._uninstall(cleanup.uninstall)
        self._check_result()
        return changed

    def _pins_to_force(self, installed: Distributions) -> list[str]:
        """Those that the main install would skip, or with -I would write over the old build without removing it."""
        overwrites = self.resolution.request.options.has("--ignore-installed")
        return [
            pin.name
            for pin in self.resolution.pins
            if pin.needs_force_reinstall or (overwrites and pin.name in installed and not pin.installed)
        ]

    def _damaged_libraries(self, forced: Collection[str]) -> list[str]:
        """The builds need these, and the installer would take them for whole. A vendor index's libraries are pins."""
        needed = sorted(self.damaged & self.resolution.required)
        return [name for name in needed if name not in forced and not self.catalog.required_index(name)]

    def _reinstall(self, names: Collection[str], installed: Distributions) -> None:
        """Each as it is pinned, or else in the version that is installed."""
        if not names:
            return
        pins = {pin.name: pin for pin in self.resolution.pins if pin.name in names}
        others = [f"{name}==={installed[name].version}" for name in names if name not in pins]
        options = self.arguments.follow_up_options()
        self.installer.install(*options, *_FORCE, *self.arguments.for_pins(pins.values()), *others)

    def _compile(self, installed: Distributions) -> None:
        """Such packages import their framework to build, so it comes first and the build is not isolated."""
        requirements = self.resolution.to_compile
        options, pins = self.arguments.follow_up_options(), self.arguments.for_pins(self.resolution.pins)
        members = (self.catalog.member(canonicalize_name(requirement.name)) for requirement in requirements)
        tools = [tool for member in members if member for tool in self.catalog.build_requires(member.family)]
        self.installer.install(*options, *pins, *dict.fromkeys(tools))
        # A wheel in the installer's cache, like an installed one, may have been built for another framework release.
        options += ["--no-build-isolation", "--no-cache-dir"]
        if stale := [requirement for requirement in requirements if canonicalize_name(requirement.name) in installed]:
            self.installer.install(*options, *_FORCE, *map(str, stale))
        self.installer.install(*options, *pins, *map(str, requirements))

    def _uninstall(self, names: Sequence[str]) -> None:
        installed = self.installer.read_distributions()
        staying = {row[0] for name, other in installed.items() if name not in names for row in other.read_record()}
        for name in names:
            _remove_from_record(installed[name], staying)
        self.installer.uninstall(*names)

    def _check_result(self) -> None:
        installed, machine = self.installer.read_distributions(), self.resolution.target.machine
        builds = installed_builds(installed, self.catalog, machine, self.installer.environment.markers)
        wrong = []
        for pin in self.resolution.pins:
            found = installed.get(pin.name)
            if found is None:
                wrong.append(f"{pin.name} {pin.version} (missing)")
            elif found.version != pin.metadata_version or _is_another_variant(pin, builds):
                wrong.append(f"{pin.name} {pin.version} (it has {found.version})")
        if wrong:
            message = f"{self.installer.name} finished, but the environment does not hold {listed(wrong)}"
            raise SmartinstallError(message)


def _is_another_variant(pin: Pin, builds: Mapping[str, Build]) -> bool:
    """The right version may be the wrong build. That shows only if the installed lead states its own GPUs."""
    if not pin.needs_url or not pin.build or not pin.build.is_lead:
        return False
    build = builds.get(pin.build.package)
    return bool(build and build.facts.gpus and not build.variant.agrees_with(pin.variant))


def _remove_from_record(distribution: Distribution, shared_files: set[str]) -> None:
    """Otherwise, uninstalling it would delete those files from under the distribution that stays."""
    rows = distribution.read_record()
    own = [row for row in rows if row[0] not in shared_files]
    if len(own) < len(rows):
        text = io.StringIO()
        csv.writer(text).writerows(own)
        write_atomically(distribution.info / "RECORD", text.getvalue().encode())
