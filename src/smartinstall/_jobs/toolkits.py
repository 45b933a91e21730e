"""Fetch the CUDA toolkit that a plan names, and set a build up to use it."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from .._catalog.toolkits import packages_of
from .._catalog.wheel_tags import platform_of
from .._environment.interpreter import Environment
from .._index import toolkit_store
from .._index.toolkit_store import ToolkitStore
from .._installers.arguments import InstallArguments
from .._installers.base import InstallerFailed
from .._installers.conda import create_folder, find_conda
from .._machine.toolchain import nvcc_release
from .._model.errors import SmartinstallError
from .._model.metadata import Toolkit
from .._model.text import dotted
from .events import Info, Started
from .job import Job


def cached_toolkits(job: Job) -> ToolkitStore | None:
    if job.options.no_cache or not job.context.settings.cache_limit:
        return None
    return ToolkitStore(job.context.settings.cache_folder() / toolkit_store.FOLDER)


def is_cached(job: Job, toolkit: Toolkit) -> bool:
    store = cached_toolkits(job)
    return store is not None and store.home_of(toolkit, platform_of(job.target.machine)).is_dir()


@contextmanager
def fetched_toolkit(job: Job, toolkit: Toolkit, arguments: InstallArguments) -> Iterator[Path]:
    """The toolkit's folder, which stays until the end of the block: in the cache, or failing that a temporary one."""
    with ExitStack() as stack:
        store = cached_toolkits(job)
        try:
            if store:
                stack.enter_context(store.in_use())
        except OSError:
            store = None
        store = store or ToolkitStore(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="smartinstall-"))))
        home = store.home_of(toolkit, platform_of(job.target.machine))
        on_wait = partial(job.context.on_event, Started("Waiting for another run to fetch nvcc"))
        store.provide(home, partial(_fetch, job, toolkit, arguments), on_wait)
        job.context.on_event(Info(f"Compiling with nvcc {dotted(toolkit.release)} in {home}"))
        yield home


def _fetch(job: Job, toolkit: Toolkit, arguments: InstallArguments, scratch: Path) -> Path:
    failure = f"nvcc {dotted(toolkit.release)} could not be fetched"
    hints = [f"Try again, or install the CUDA {dotted(toolkit.release)} toolkit and set CUDA_HOME to it."]
    if job.context.is_offline(job.options):
        raise SmartinstallError(f"{failure} with --offline", hints)
    job.context.on_event(Info(f"Fetching {toolkit}"))
    folder, conda = scratch / "toolkit", find_conda()
    try:
        if toolkit.supplier == "wheels":
            options = [*arguments.index_options(), *job.installer.standalone_options, "--only-binary=:all:"]
            job.installer.install(*options, "--no-compile", f"--target={folder}", *packages_of(toolkit))
        elif conda:
            create_folder(conda, folder, packages_of(toolkit))
    except InstallerFailed as error:
        raise SmartinstallError(f"{failure}: {error.message}", hints) from None
    # NVIDIA's wheels share one folder, and conda's packages for Windows go into `Library`.
    for home in (*folder.glob("nvidia/cu[0-9]*"), folder / "Library", folder):
        if nvcc_release(home) == toolkit.release:
            _complete_layout(home)
            return home
    raise SmartinstallError(f"{failure}: the packages hold no such nvcc that runs here", hints)


def _complete_layout(home: Path) -> None:
    """Add the paths of NVIDIA's own installer that torch counts on: `include`, and `lib64` or on Windows `lib/x64`."""
    for library in home.glob("lib/*.lib"):
        (home / "lib/x64").mkdir(exist_ok=True)
        shutil.copy(library, home / "lib/x64")
    for target in home.glob("targets/*-linux"):  # conda's layout
        shutil.rmtree(home / "include", ignore_errors=True)
        (home / "include").symlink_to(target.relative_to(home) / "include")
        (home / "lib64").symlink_to(target.relative_to(home) / "lib")
    if libraries := sorted(home.glob("lib/lib*.so.*")):
        _link_for_linker(home / "lib", libraries)
        with suppress(FileExistsError):
            (home / "lib64").symlink_to("lib")


def _link_for_linker(folder: Path, libraries: Iterable[Path]) -> None:
    """The linker takes -lcudart to mean libcudart.so, a link that no wheel can hold."""
    for library in libraries:
        with suppress(FileExistsError):
            link = folder / f"{library.name.partition('.so.')[0]}.so"
            link.symlink_to(library.name if library.parent == folder else library)


def search_paths(environment: Environment, home: Path, scratch: Path) -> dict[str, list[Path]]:
    """For each search path of a build, the folders to put first. This needs torch to be installed already.

    The headers and libraries of cuBLAS and the like are those in the environment, which torch will run with.
    """
    wheels = [folder for site in environment.paths for folder in sorted(site.glob("nvidia/*"))]
    _link_for_linker(scratch, (library for folder in wheels for library in sorted(folder.glob("lib/lib*.so.*"))))
    return {
        "PATH": [home / "bin"],
        "CPATH": [folder / "include" for folder in wheels if (folder / "include").is_dir()],
        "LIBRARY_PATH": [scratch],
    }
