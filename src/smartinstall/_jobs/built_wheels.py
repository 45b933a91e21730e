"""Build a source archive's wheel against the installed framework, and keep it for the next environment."""

import os
import re
import tarfile
import zipfile
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path

from .._builds.resolution import Resolution, SourcePackage
from .._formats.options import Effect, InstallOptions, Option
from .._index import wheel_store
from .._index.partial_file import hash_of
from .._index.wheel_store import WheelStore
from .._inspect.archives import ARCHIVE_ERRORS, MEMBER_LIMIT
from .._installers.pip import Pip
from .._machine.model import architecture_of
from .._model.errors import SmartinstallError
from .._model.releases import Link
from .._model.urls import local_path
from .._system.files import write_atomically
from .downloads import fetch_files
from .job import Job

_NAMES = "build-variables"  # the kind of the cache's entries that list the variables which an archive mentions
_SCRIPT = re.compile(r".*(?:\.py|\.cmake|\.toml|\.sh|/CMakeLists\.txt|/Makefile)")
_MENTION = re.compile(rb"""["'{($]([A-Z][A-Z0-9_]*)\b""")
# The variables that the compilers, setuptools, CMake and torch read for any package.
_OF_TOOLS = re.compile(
    r"CC|CXX|CL|_CL_|LDSHARED|CPATH|LIBRARY_PATH|\w*FLAGS|\w*INCLUDE_PATH|CUDA_INC_PATH|FORCE_CUDA"
    r"|(?:NVCC|CMAKE|SKBUILD|SETUPTOOLS|TORCH|CUDNN|ROCM)_\w+|PYTORCH_(?:NVCC|ROCM_ARCH)"
)
# The variables that say only where a build runs, or how fast.
_INCIDENTAL = re.compile(
    r"PATH|PWD|HOME|USER|TERM|TMP|TEMP|TMPDIR|VIRTUAL_ENV|CONDA_PREFIX|CUDA_HOME|CUDA_PATH|TORCH_HOME"
    r"|MAX_JOBS|NVCC_THREADS|CMAKE_BUILD_PARALLEL_LEVEL"
)


@dataclass(frozen=True)
class BuiltWheel:
    """The wheel of one archive, for one build of the framework. It may not have been built yet."""

    job: Job
    package: SourcePackage
    archive: Link  # with its SHA-256
    built_for: object  # all that the wheel depends on, apart from the archive and the environment variables
    store: WheelStore

    def find(self) -> Path | None:
        names = self.job.cache.get(_NAMES, self.archive.sha256)
        wheels = () if names is None else self._folder(names).glob("*.whl")
        return next(filter(zipfile.is_zipfile, wheels), None)

    def build(self, variables: Mapping[str, str], scratch: Path) -> Path:
        """pip builds the wheel for uv too, as `uv pip` has no command that leaves one."""
        job, archive = self.job, scratch / "source" / self.archive.filename
        archive.parent.mkdir(parents=True)
        with closing(job.open_client()) as client:
            fetch_files(job.context, client.downloader(), {archive: self.archive}, scratch)
        names = _variables_mentioned_in(archive)
        job.cache.put(_NAMES, self.archive.sha256, names)
        if kept := self.find():  # the cache had dropped only the names, or another run has built the wheel meanwhile
            return kept

        settings = [Option("--config-settings", value) for value in job.options.values("--config-settings")]
        options = InstallOptions((*settings, Option("--no-build-isolation"), Option("--no-cache-dir")))
        pip = Pip(replace(job.environment, variables={**job.environment.variables, **variables}), options)
        wheel = pip.build_wheel(str(archive), scratch / "wheel")
        if wheel is None:
            raise SmartinstallError(f"{self.package.name} failed to compile; pip's own message is above")
        with suppress(OSError):  # a full cache must not cost the user the compile
            self._folder(names).mkdir(parents=True, exist_ok=True)
            write_atomically(self._folder(names) / wheel.name, wheel.read_bytes())
        return wheel

    def _folder(self, mentioned: list[str]) -> Path:
        settings = {
            name: value
            for name, value in {**os.environ, **self.job.environment.variables}.items()
            if (name in mentioned or _OF_TOOLS.fullmatch(name)) and not _INCIDENTAL.fullmatch(name)
        }
        key = self.archive.sha256, self.built_for, sorted(settings.items())
        return self.store.folder / sha256(repr(key).encode()).hexdigest()[:32]


def built_wheel_for(job: Job, resolution: Resolution, package: SourcePackage) -> BuiltWheel | None:
    """None unless both the source and the framework's build can be told from any other, and a wheel may be kept."""
    archive, options = package.archive, job.options
    pin = next((pin for pin in resolution.pins if pin.build and pin.build.package == package.framework), None)
    if not (archive and archive.filename.endswith(".tar.gz") and pin and pin.build and job.cache.is_writable):
        return None
    if pin.build.compiled or pin.is_user_file or job.installs_outside_environment:
        return None
    refuses_our_wheel = options.no_binary.includes(package.name) or options.with_effect(Effect.HIDES_VENDOR_FILES)
    if refuses_our_wheel or job.installer.has_own_build_settings:
        return None
    if path := local_path(archive.url):
        archive = archive._replace(sha256=hash_of(path))
    if not archive.sha256:
        return None
    machine, toolkit = job.target.machine, resolution.toolkit
    # An extension that was compiled with the headers of NumPy 1 does not load beside NumPy 2.
    numpy = resolution.packages.get("numpy") or job.installed.distributions.get("numpy")
    architectures = sorted({architecture_of(gpu) or "" for gpu in machine.gpus})
    built_for = (
        (pin.name, str(pin.version), str(pin.variant), pin.build.from_conda),
        (machine.os, machine.arch, machine.libc, machine.python, job.markers["implementation_name"]),
        (toolkit and toolkit.release, resolution.cuda_targets or architectures),
        (options.values("--config-settings"), numpy and numpy.version and numpy.version.major),
    )
    store = WheelStore(job.context.settings.cache_folder() / wheel_store.FOLDER)
    return BuiltWheel(job, package, archive, built_for, store)


def _variables_mentioned_in(archive: Path) -> list[str]:
    """The words in an archive's scripts that could be the names of environment variables which its build reads."""
    names = set()
    with suppress(*ARCHIVE_ERRORS), tarfile.open(archive) as members:  # pip will say what is wrong with the archive
        for member in members:
            if member.isfile() and _SCRIPT.fullmatch(member.name) and (script := members.extractfile(member)):
                names.update(_MENTION.findall(script.read(MEMBER_LIMIT)))
    return sorted(name.decode() for name in names)
