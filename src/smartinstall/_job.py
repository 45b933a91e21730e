"""One request against one environment: gathers what the resolver needs from the outside world."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path

from ._backends.base import Installer
from ._backends.pip import Pip, default_index
from ._backends.projects import read_project
from ._backends.uv import Uv
from ._catalog.catalog import Catalog, load_catalog
from ._catalog.wheel_tags import marker_environment
from ._environment.installed import Distribution, find_distributions, find_stashed
from ._environment.interpreter import Environment, inspect, locate
from ._formats.options import Option
from ._formats.request import Request
from ._formats.requirements_file import read_requirements
from ._index.client import Client
from ._index.indexes import Indexes
from ._index.settings import IndexSettings, as_url
from ._machine.detect import host
from ._machine.model import Target
from ._machine.target import find_target, restrict_to_environment
from ._model.errors import NoBuildError, UsageError
from ._model.text import listed, without_credentials
from ._resolve.planner import resolve
from ._resolve.problem import Problem
from ._resolve.resolution import Resolution
from ._resolve.wishes import vendor_options
from ._system.cache import Cache
from ._system.settings import Settings

_OVERWRITING = ("--force-reinstall", "--ignore-installed")
_OTHER_PLATFORM = ("--platform", "--python-version", "--python-platform", "--abi", "--implementation")


class Job:
    def __init__(self, settings: Settings, request: Request, *, installing: bool, unchosen: Iterable[str] = ()) -> None:
        """Without `installing`, the plan may be for a machine that this environment does not match."""
        self.settings, self.request, self.installing = settings, request, installing
        self._unchosen = frozenset(unchosen)
        self.untouched = False  # set where an install had nothing to do, so that `installed` still holds

    @cached_property
    def catalog(self) -> Catalog:
        return load_catalog(map(Path, self.settings.catalog))

    @cached_property
    def environment(self) -> Environment:
        unkept = self.request.has("--no-cache-dir")
        return inspect(locate(self.settings.python), Cache(None if unkept else self.settings.cache_folder()))

    @cached_property
    def installer(self) -> Installer:
        return (Uv if self.settings.installer == "uv" else Pip)(self.environment, self.request.options)

    @cached_property
    def _configured(self) -> list[Option]:
        return self.installer.configuration()

    def option(self, name: str) -> Option | None:
        """As the user gave it or, failing that, as the installer is configured."""
        return next(
            (option for option in reversed([*self._configured, *self.request.options]) if option.name == name),
            None,
        )

    @cached_property
    def cache(self) -> Cache:
        return Cache(None if self.option("--no-cache-dir") else self.settings.cache_folder())

    @cached_property
    def target(self) -> Target:
        target = find_target(self.settings, self.environment.interpreter)
        here = host(self.environment.interpreter)
        same_system = (target.machine.os, target.machine.arch) == (here.os, here.arch)
        return (
            restrict_to_environment(target, here)
            if target.declared and (self.installing or (self.settings.python and same_system))
            else target
        )

    @property
    def is_for_environment(self) -> bool:
        """Whether the environment could hold what is planned."""
        machine, here = self.target.machine, host(self.environment.interpreter)
        return (machine.os, machine.arch, machine.python) == (here.os, here.arch, here.python)

    @property
    def target_folder(self) -> Path | None:
        option = self.option("--target")
        return Path(option.value).resolve() if option and option.value else None

    def distributions(self) -> dict[str, Distribution]:
        """What is now installed where the installer will write."""
        return find_distributions([self.target_folder]) if self.target_folder else self.environment.distributions()

    @cached_property
    def installed(self) -> dict[str, Distribution]:
        """What the plan has to live with. pip never looks at what a --target folder holds."""
        if not self.is_for_environment or (self.target_folder and self.installer.name == "pip"):
            return {}
        stashed = find_stashed([self.target_folder] if self.target_folder else self.environment.paths)
        return {name: each for name, each in stashed.items() if name in self.catalog.families} | self.distributions()

    @cached_property
    def damaged(self) -> frozenset[str]:
        ours = (
            each for name, each in self.installed.items() if self.catalog.member(name) or self.catalog.is_runtime(name)
        )
        broken = (each for each in ours if each.info.name.startswith("~") or each.missing_files())
        return frozenset(each.name for each in broken if each.installer != "conda")

    @cached_property
    def vendors(self) -> dict[str, str]:
        """The address of each vendor's index that is not off."""
        addresses: dict[str, str | None] = {name: vendor.url for name, vendor in self.catalog.vendors.items()}
        # An index line that names a mirror or a channel of nightlies says where the user wants builds from.
        for option, (name, path) in vendor_options(self.request.options, self.catalog, {}).items():
            base = (option.value or "").rstrip("/").removesuffix(path).rstrip("/")
            channel = path.partition("/")[0]
            addresses[name] = f"{base}/{channel}" if channel in ("nightly", "test") else base
        for mirror in self.settings.mirror:
            name, _, url = mirror.partition("=")
            if not url or name.lower() not in ("all", *addresses):
                known = listed(["all", *sorted(addresses)], "or")
                raise UsageError(
                    f"--mirror {without_credentials(mirror)}: write NAME=URL or NAME=off, where NAME is {known}"
                )
            address = None if url.lower() == "off" else as_url(url).rstrip("/")
            addresses |= dict.fromkeys(addresses if name.lower() == "all" else [name.lower()], address)
        return {} if self.option("--no-index") else {name: url for name, url in addresses.items() if url}

    def indexes(self, *, refresh: bool = False, alone: bool = False) -> Indexes:
        """With `alone`, the main index is taken without any extra index or local wheel."""
        own = vendor_options(self.request.options, self.catalog, self.vendors)
        options: Sequence[Option] = [
            *self._configured,
            *(option for option in self.request.options if option not in own),
        ]
        settings = IndexSettings.from_options(options)
        settings = replace(settings, extra_index_urls=(), find_links=()) if alone else settings
        client = Client(settings, self.cache, offline=self.settings.offline, refresh=refresh)
        for url in (*self.vendors.values(), *(option.value or "" for option in own)):
            client.credentials.take_from(url)
        folders = [Path(self.settings.snapshots)] if self.settings.snapshots else []
        return Indexes(client, partial(default_index, self.cache), self.vendors, folders)

    def problem(self, indexes: Indexes) -> Problem:
        standing = [
            Path(o.value or "") for o in self._configured if o.name == "--constraint" and "://" not in (o.value or "")
        ]
        lines = [line for path in standing for line in read_requirements(path, constraints=True).walk()]
        on_cpu = {name: self.catalog.member(name.lower().replace("_", "-")) for name in self.settings.on_cpu}
        if unknown := [name for name, member in on_cpu.items() if member is None]:
            raise UsageError(f"--on-cpu {unknown[0]}: the frameworks are {listed(sorted(self.catalog.families))}")
        if self.settings.snapshots and not Path(self.settings.snapshots).is_dir():
            raise UsageError(f"--snapshots {self.settings.snapshots}: no such folder")
        pip = Pip(self.environment, self.request.options)
        return Problem(
            request=self.request,
            target=self.target,
            markers=self.environment.markers if self.is_for_environment else marker_environment(self.target.machine),
            catalog=self.catalog,
            indexes=indexes,
            read_project=cache(partial(read_project, client=indexes.client, pip=pip, options=self.request.options)),
            installed=self.installed,
            damaged=self.damaged,
            unchosen=self._unchosen,
            standing_constraints=tuple(line.requirement for line in lines if line.requirement),
            on_cpu=frozenset(member.family.name for member in on_cpu.values() if member),
            require_gpu=self.settings.require_gpu,
            upgrade=any(map(self.option, ("--upgrade", *_OVERWRITING))),
            prereleases=bool(self.option("--pre")) or self.request.value("--prerelease") == "allow",
            no_deps=bool(self.option("--no-deps")),
            from_snapshot_in_outage=not self.installing,
        )

    def resolve(self) -> Resolution:
        # Pages are kept for ten minutes, but neither an upgrade nor a refusal may rest on an old one.
        self.last_indexes = self.indexes(refresh=bool(self.option("--upgrade")))
        try:
            resolution = self._resolve(self.last_indexes)
        except NoBuildError:
            if not self.last_indexes.client.remembered or self.settings.offline:
                raise
            self.last_indexes = self.indexes(refresh=True)
            resolution = self._resolve(self.last_indexes)
        if resolution.choices and (other := next(filter(self.request.has, _OTHER_PLATFORM), None)):
            raise UsageError(f"{other} does not say what the hardware is; describe that machine with --machine PROFILE")
        condas = [c.name for c in resolution.choices if c.installed and self.installed[c.name].installer == "conda"]
        if condas and (forcing := next(filter(self.option, _OVERWRITING), None)):
            raise NoBuildError(f"{forcing} would overwrite conda's {listed(condas)}", ["Use --installer conda."])
        return resolution

    def _resolve(self, indexes: Indexes) -> Resolution:
        try:
            return resolve(self.problem(indexes))
        finally:
            indexes.client.memo.close()
