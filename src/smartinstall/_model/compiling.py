"""What a source package needs in order to build, and what a computer has to build it with."""

from typing import NamedTuple

from .metadata import Metadata


class BuildNeeds(NamedTuple):
    """What a source package needs in order to build, if it imports torch for that."""

    has_cuda: bool = False  # it compiles CUDA code, at least where it finds a toolkit
    requires: tuple[str, ...] = ()  # its other build requirements


class ProjectFacts(NamedTuple):
    """What could be learned of a project that is given by path or URL."""

    metadata: Metadata | None = None  # None if only the installer can tell
    build_needs: BuildNeeds | None = None


class Toolchain(NamedTuple):
    nvcc: tuple[int, ...] = ()  # nvcc's CUDA release; empty if there is no nvcc
    cuda_home: str = ""  # nvcc's toolkit, if torch would not find that by itself
    has_cxx: bool = True
    was_seen: bool = False  # the toolchain was detected on this computer, so what it lacks is really missing
