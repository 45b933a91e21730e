"""The back end for pip and uv: we choose the builds, and the installer gets them as pins beside the request."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path

from packaging.utils import canonicalize_name

from .._catalog.wheel_tags import marker_environment
from .._environment.distributions import find_stashed
from .._environment.installed import Installed, read_installed
from .._environment.interpreter import Environment, inspect, locate
from .._formats.options import Command, Effect, InstallOptions
from .._formats.request import Request
from .._formats.requirement import InstallRequirement, parse_requirement
from .._formats.requirements_file import read_requirements
from .._index.client import forget_pages
from .._index.credentials import Credentials
from .._machine.detect import host
from .._machine.model import Target
from .._machine.target import find_target, restrict_to_environment
from .._model.errors import NoBuildError, SmartinstallError, UsageError
from .._model.text import listed, without_credentials
from .._resolve.inputs import ResolverInput
from .._resolve.resolution import Resolution
from .._system.cache import Cache
from .._system.settings import Settings
from .apply import Transaction
from .arguments import InstallArguments
from .base import Context, Installation, Resolved
from .cleanup import Distributions
from .indexes import credentials_for, open_indexes, resolve_despite_outages
from .installer import Installer
from .pip import Pip
from .uv import Uv


@dataclass(frozen=True, kw_only=True)
class WheelBackend:
    """`open_wheel_backend` makes one. `base.Backend` describes the methods that conda's back end has too."""

    context: Context
    request: Request
    installer: Installer
    target: Target
    dry_run: bool
    installed: Installed = field(default_factory=Installed)  # what the plan has to live with
    for_new_environment: bool = False  # as for a rewritten file, on which this environment has no bearing
    credentials: Credentials = field(repr=False)  # the logins that planning meets, which the installer needs too

    @property
    def name(self) -> str:
        return self.installer.name

    @property
    def activity(self) -> str:
        return "Choosing builds"

    @property
    def environment(self) -> Environment:
        return self.installer.environment

    @property
    def options(self) -> InstallOptions:
        """The request's, and those in the installer's configuration."""
        return self.installer.options

    @property
    def cache(self) -> Cache:
        return self.context.cache(self.options)

    @property
    def environment_suits_target(self) -> bool:
        """Whether the environment could hold what is planned."""
        machine, here = self.target.machine, host(self.environment.interpreter)
        return (machine.os, machine.arch, machine.python) == (here.os, here.arch, here.python)

    @property
    def markers(self) -> Mapping[str, str]:
        if self.environment_suits_target and not self.for_new_environment:
            return self.environment.markers
        return marker_environment(self.target.machine)

    def with_installed(self, distributions: Distributions) -> WheelBackend:
        installed = read_installed(distributions, self.context.catalog, self.target.machine, self.markers)
        return replace(self, installed=installed)

    def reread(self) -> WheelBackend:
        """With what is installed now."""
        return self.with_installed(self.installer.read_distributions())

    # Planning

    def resolve(self, *, constraints: Iterable[InstallRequirement] = (), whole_graph: bool = False) -> Resolution:
        """The keywords are those of ResolverInput."""
        inputs = self._resolver_input(constraints, whole_graph)
        pip = Pip(self.environment, self.options)
        # Pages are kept for ten minutes, but neither an upgrade nor a refusal may rest on an old one.
        refresh = self.options.has("--upgrade")
        while True:
            client, indexes = open_indexes(self.context, self.installer, self.credentials, refresh=refresh)
            try:
                resolution = resolve_despite_outages(inputs, client, indexes, pip, dry_run=self.dry_run)
            except NoBuildError:
                if not client.cached_pages or client.offline:
                    raise
                refresh = True
            else:
                self._refuse_unsafe_options(resolution)
                return resolution
            finally:
                client.close()

    def _resolver_input(self, constraints: Iterable[InstallRequirement], whole_graph: bool) -> ResolverInput:
        settings = self.context.settings
        if settings.snapshots and not Path(settings.snapshots).is_dir():
            raise UsageError(f"--snapshots {settings.snapshots}: no such folder")
        return ResolverInput(
            request=self.request,
            target=self.target,
            markers=self.markers,
            catalog=self.context.catalog,
            installed=self.installed,
            constraints=(*self._configured_constraints(), *constraints),
            on_cpu=self.context.families_on_cpu(),
            require_gpu=settings.require_gpu,
            upgrade=self.options.upgrade or self.for_new_environment,  # which has no earlier choice to keep
            allow_prereleases=self.options.allow_prereleases,
            no_deps=self.options.no_deps,
            whole_graph=whole_graph,
            explain=settings.explain,
        )

    def _configured_constraints(self) -> Iterator[InstallRequirement]:
        for name, location in self.options.configured:
            if name == "--constraint" and location and "://" not in location:
                lines = read_requirements(Path(location), constraints=True).walk()
                yield from (line.requirement for line in lines if line.requirement)

    def _refuse_unsafe_options(self, resolution: Resolution) -> None:
        if resolution.pins and (option := self.request.options.with_effect(Effect.OTHER_PLATFORM)):
            raise UsageError(
                f"{option} does not say what the hardware is; describe that machine with --machine PROFILE"
            )
        kept = (self.installed.distributions[pin.name] for pin in resolution.pins if pin.installed)
        from_conda = [distribution.name for distribution in kept if distribution.from_conda]
        if from_conda and (option := self.options.with_effect(Effect.OVERWRITES)):
            raise NoBuildError(f"{option} would overwrite conda's {listed(from_conda)}", ["Use --installer conda."])

    def destination(self, resolution: Resolution) -> Path | None:
        if not self.environment_suits_target:
            return None
        return self.options.install_folder or self.environment.prefix

    def command(self, resolution: Resolution) -> list[str]:
        return list(
            map(without_credentials, [*self.installer.command("install"), *self._lasting_arguments(resolution)])
        )

    def _lasting_arguments(self, resolution: Resolution) -> list[str]:
        """The arguments refer to generated files. Those go into the cache, so that the command can be run later."""
        if self.cache.folder:
            with suppress(OSError):
                return InstallArguments(resolution, self.cache.folder / "commands", None).for_request()
        with tempfile.TemporaryDirectory(prefix="smartinstall-") as folder:
            return InstallArguments(resolution, Path(folder), None).for_request()

    # Installing

    def install(self, resolution: Resolution) -> Installation:
        before = self.installer.read_distributions()
        present = [pin.name for pin in resolution.pins if pin.name in before]
        if present and self.options.install_folder and self.name == "pip":
            raise UsageError(
                f"pip cannot replace {listed(present)} in a --target folder; empty it, or use --installer uv"
            )
        if resolution.unread:
            _import_for_second_pass()
        if not self._run_installer(resolution, before):
            return Installation(resolution, lambda: self, "Nothing to install: the right builds are there")
        after = self.reread()
        if unplanned := after._unplanned_frameworks(resolution, before):
            resolution = resolution.followed_by(self._second_pass(unplanned))
            after = self.reread()
        return Installation(resolution, lambda: after)

    def open_next(self, resolution: Resolution) -> None:
        """pip and uv leave nothing to another installer."""

    def preview_next(self, resolution: Resolution) -> None:
        pass

    def _run_installer(self, resolution: Resolution, before: Distributions) -> bool:
        """Returns whether there was anything to do."""
        with tempfile.TemporaryDirectory(prefix="smartinstall-") as folder:
            transaction = Transaction(
                resolution=resolution,
                installer=self.installer,
                catalog=self.context.catalog,
                arguments=InstallArguments(resolution, Path(folder), self.credentials),
                damaged=self.installed.damaged,
            )
            try:
                return transaction.run(before)
            except SmartinstallError:
                forget_pages(self.cache, resolution.cached_pages)  # the index may have changed since
                raise

    def _unplanned_frameworks(self, resolution: Resolution, before: Distributions) -> list[str]:
        """Those that came with a package which we could not read, so that nobody chose their builds."""
        if self.options.with_effect(Effect.INSTALLS_ELSEWHERE) or self.options.install_folder or self.request.hashed:
            return []
        known = {*before, *resolution.required, *(pin.name for pin in resolution.pins)}
        known |= {canonicalize_name(requirement.name) for requirement in resolution.to_compile}
        return [
            name for name in self.installed.distributions if name not in known and self.context.catalog.member(name)
        ]

    def _second_pass(self, frameworks: Sequence[str]) -> Resolution:
        """Plan and install again, for just these."""
        options = self.request.options.passed_to(Command.SECOND_PASS)
        request = Request((*options, *map(parse_requirement, frameworks)))
        backend = open_wheel_backend(self.context, request, dry_run=False, variables=self.environment.variables)
        installed = replace(backend.installed, incidental=frozenset(frameworks))
        backend = replace(backend, installed=installed, credentials=self.credentials)
        resolution = backend.resolve()
        self.context.on_event(Resolved(backend, resolution))
        backend._run_installer(resolution, backend.installer.read_distributions())
        return resolution


def _import_for_second_pass() -> None:
    """These are otherwise imported on first use, by when the installer may have replaced their libraries."""
    for module in ("smartinstall._index.http", "smartinstall._inspect.archives", "packaging.metadata"):
        import_module(module)


def open_installer(context: Context, options: InstallOptions, variables: Mapping[str, str] | None = None) -> Installer:
    """pip or uv, for the environment that --python names. `variables` are what programs need to run in it."""
    environment = inspect(locate(context.settings.python), context.cache(options))
    kind = Uv if context.settings.installer == "uv" else Pip
    installer = kind(replace(environment, variables=variables or {}), options)
    return replace(installer, options=replace(options, configured=tuple(installer.read_configuration())))


def open_wheel_backend(
    context: Context, request: Request, *, dry_run: bool, variables: Mapping[str, str] | None = None
) -> WheelBackend:
    """Look at the environment and the machine. No index is asked until `resolve`."""
    installer = open_installer(context, request.options, variables)
    dry_run = dry_run or installer.options.has("--dry-run")  # as pip's own setting
    target = _find_target(context.settings, installer.environment, dry_run=dry_run)
    backend = WheelBackend(
        context=context,
        request=request,
        installer=installer,
        target=target,
        dry_run=dry_run,
        credentials=credentials_for(installer),
    )
    folder = installer.options.install_folder
    if not backend.environment_suits_target or (folder and installer.name == "pip"):
        return backend  # pip never looks at what a --target folder holds
    stashed = find_stashed([folder] if folder else installer.environment.paths)
    interrupted = {name: distribution for name, distribution in stashed.items() if name in context.catalog.families}
    return backend.with_installed(interrupted | installer.read_distributions())


def open_for_new_environment(context: Context, request: Request, target: Target | None = None) -> WheelBackend:
    """To plan for an empty environment on `target`, or else on the machine that the settings name."""
    installer = open_installer(context, request.options)
    target = target or _find_target(context.settings, installer.environment, dry_run=True)
    return WheelBackend(
        context=context,
        request=request,
        installer=installer,
        target=target,
        dry_run=True,
        for_new_environment=True,
        credentials=credentials_for(installer),
    )


def _find_target(settings: Settings, environment: Environment, *, dry_run: bool) -> Target:
    target, here = find_target(settings, environment.interpreter), host(environment.interpreter)
    same_system = (target.machine.os, target.machine.arch) == (here.os, here.arch)
    if target.declared and (not dry_run or (settings.python and same_system)):
        return restrict_to_environment(target, here)
    return target
