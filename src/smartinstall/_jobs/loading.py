"""Work out what an environment's loader has to do for the packages that are installed, and keep it up to date."""

from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from .._builds.resolution import Resolution
from .._catalog.add_on_fit import cuda_major_in_use, has_cuda
from .._catalog.build import Build
from .._catalog.fit import gfx_overrides
from .._catalog.nvidia_libraries import NvidiaLibrary, in_load_order, nvidia_library, with_their_needs
from .._catalog.supply import libraries_loaded_by
from .._environment.distributions import Distribution, InstalledGraph
from .._environment.installed import installed_add_on
from .._environment.loader import MODULE, LoaderEntry, read_loader, write_loader
from .._environment.modules import outermost_modules
from .._system.process import capture
from .job import Job

_COMPILE_SECONDS = 60


def update_loader(job: Job, resolution: Resolution) -> None:
    """Serve the packages of a plan, and again those that were served before. `job` has what is installed now."""
    if not job.can_have_loader:
        return
    earlier, planner = read_loader(job.environment.paths), LoaderPlanner(job)
    builds = (build.name for device in resolution.devices for build in device.builds)
    entries = {}
    for name in {*builds, *resolution.add_ons, *earlier} & job.installed.distributions.keys():
        # On a cluster's login node no GPU is in sight, and what was set up for the other nodes has to stay.
        entry = planner.entry(name) if has_cuda(job.target) or planner.is_build(name) else earlier.get(name)
        if entry:
            entries[name] = entry
    if write_loader(planner.folder, entries) and entries:
        _compile(job, planner.folder)


def _compile(job: Job, folder: Path) -> None:
    """Images often forbid Python to write bytecode, and it would then compile the loader at every start."""
    command = [job.environment.executable, "-I", "-S", "-m", "py_compile", str(folder / f"{MODULE}.py")]
    capture(command, timeout=_COMPILE_SECONDS, env=job.environment.variables)


class LoaderPlanner:
    def __init__(self, job: Job) -> None:
        self._job, self._installed, self._catalog = job, job.installed, job.context.catalog
        self._builds = {build.name: build for build in job.installed.builds.values()}
        self.folder = job.installer.own_folders[0]

    def is_build(self, name: str) -> bool:
        return name in self._builds

    def entry(self, name: str) -> LoaderEntry | None:
        """None if the installed distribution needs nothing of the loader."""
        distribution = self._installed.distributions[name]
        if distribution.from_conda:
            return None
        build = self._builds.get(name)
        libraries = self._needed_by_build(build) if build else self._needed_by_add_on(distribution)
        files = self.files_of(libraries)
        variables = self._variables(build) if build and files else {}
        overrides = gfx_overrides(build, self._job.target.machine) if build and build.is_lead else {}
        if not (files or overrides):
            return None
        wheels = {*files.values(), *(map(_name_in, build.facts.tools) if build and files else ())}
        return LoaderEntry(
            metadata=self._relative(distribution.info.with_name(f"{distribution.info.name.partition('-')[0]}-")),
            modules=outermost_modules(distribution),
            libraries=list(map(self._relative, files)),
            wheels=sorted(filter(self._catalog.is_runtime, wheels)),
            variables=variables,
            gfx_overrides=overrides,
        )

    def _needed_by_build(self, build: Build) -> list[NvidiaLibrary]:
        major = build.variant.cuda_major
        if not major or build.facts.finds_nvidia_wheels:
            return []
        return with_their_needs(libraries_loaded_by(build), major)

    def _needed_by_add_on(self, distribution: Distribution) -> list[NvidiaLibrary]:
        """An extension is imported after its framework, which has loaded its own libraries by then."""
        job = self._job
        add_on = installed_add_on(distribution, self._catalog, job.target.machine, job.markers, job.cache)
        lead = self._installed.builds.get(add_on.facts.framework)
        major = cuda_major_in_use(add_on, lead, job.target.machine)
        libraries = with_their_needs(add_on.code.libraries_for(major), major) if major else []
        if not (lead and add_on.uses_framework and lead.variant.cuda_major == major):
            return libraries
        of_lead = InstalledGraph(self._installed.distributions, job.markers).with_dependencies({lead.name: ()})
        return [library for library in libraries if of_lead.isdisjoint(self.files_of([library]).values())]

    def files_of(self, libraries: Collection[NvidiaLibrary]) -> dict[Path, str]:
        """The installed files of these libraries, in the order to load them, each with its distribution's name."""
        found = {path: name for library in libraries for path, name in self._copies.get(library, {}).items()}
        return {path: found[path] for path in in_load_order(found)}

    @cached_property
    def _copies(self) -> Mapping[NvidiaLibrary, Mapping[Path, str]]:
        """One copy of each library. A framework's own comes first, as torch for Windows fails beside any other."""
        leads = [name for name, build in self._builds.items() if build.is_lead]
        wheels = sorted(filter(self._catalog.is_runtime, self._installed.file_stamps))
        copies: dict[NvidiaLibrary, Mapping[Path, str]] = {}
        for name in (*leads, *wheels):
            for library, paths in self._libraries_in(name).items():
                copies.setdefault(library, dict.fromkeys(paths, name))
        return copies

    def _libraries_in(self, name: str) -> dict[NvidiaLibrary, list[Path]]:
        """The whole libraries that a distribution has under their usual names."""
        site, whole = self._installed.distributions[name].info.parent, set()
        found: dict[NvidiaLibrary, list[Path]] = {}
        for file, stamp in self._installed.file_stamps.get(name, {}).items():
            library = nvidia_library(file.rpartition("/")[2]) if stamp and not file.endswith(".py") else None
            if library and library.loader_name == library.filename:
                found.setdefault(library, []).append(site / file)
                whole |= {library} if library.is_self_sufficient else set()
        return {library: paths for library, paths in found.items() if library in whole}

    def _variables(self, build: Build) -> Mapping[str, str]:
        """A build's variables point into the wheels of its tools, and must not hide a system's toolkit otherwise."""
        has_tools = all(_name_in(line) in self._installed.distributions for line in build.facts.tools)
        return dict(line.split("=", 1) for line in build.facts.variables) if has_tools else {}

    def _relative(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix() if path.is_relative_to(self.folder) else str(path)


def _name_in(line: str) -> str:
    return canonicalize_name(Requirement(line).name)
