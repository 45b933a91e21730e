"""Which CUDA releases serve every family of a request, best first. Pure.

A conda environment holds one CUDA release, which its `cuda-version` package sets.
"""

from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

from ..._catalog.family import CondaBuilds
from ..._machine.cuda import Release, covers, first_cuda
from ..._machine.model import Machine, cuda_level
from ..._model.text import dotted
from . import legacy_pytorch
from .families import CondaInput, RequestedFamily


class Support(IntEnum):
    """How well builds that run on a GPU serve it. Lower is better."""

    READY_KERNELS = 0
    COMPILED_ON_FIRST_USE = 1
    PREDATES_GPU = 2


def support_of(builds: CondaBuilds, family: RequestedFamily) -> Support:
    """For the worst served of the family's GPUs."""
    capabilities = [gpu.arch for gpu in family.policy.gpus if gpu.arch]
    if any(builds.cuda_release < first_cuda(capability) for capability in capabilities):
        return Support.PREDATES_GPU
    if all(covers(builds.gpus, capability, builds.cuda_release, compiles_ptx=False) for capability in capabilities):
        return Support.READY_KERNELS
    return Support.COMPILED_ON_FIRST_USE


class CudaRange(NamedTuple):
    first: Release
    below: Release  # the first release that is not in it
    builds: Mapping[RequestedFamily, Sequence[CondaBuilds]]  # those that fit, oldest CUDA first
    penalty: int  # the sum of each family's worst Support, so 0 if all have ready kernels

    @property
    def is_one_release(self) -> bool:
        return self.first[0] == self.below[0]

    def narrowed_to(self, release: Release) -> "CudaRange | None":
        """None if that release does not serve every family."""
        builds = {
            family: [known for known in own if known.cuda_release <= release] for family, own in self.builds.items()
        }
        if not self.first <= release < self.below or not all(builds.values()):
            return None
        return CudaRange(release, (release[0], release[1] + 1), builds, self.penalty)

    def __str__(self) -> str:
        """As the version of a match spec."""
        if self.is_one_release:
            return f"{dotted(self.first)}.*"
        return f">={dotted(self.first).removesuffix('.0')},<{dotted(self.below)}"


def cuda_ranges(inputs: CondaInput, families: Sequence[RequestedFamily], *, merged: bool) -> list[CudaRange]:
    """`families` are those on a GPU. With `merged`, the ranges that are equally good become one where they can."""
    fitting = {
        family: [known for known in family.builds if not family.incompatibility(known, inputs.python)]
        for family in families
    }
    ranges = sorted(_ranges_by_major(fitting), key=lambda cuda: cuda.penalty)
    legacy = next((family for family in families if family.legacy), None)
    if legacy:
        ranges = _single_releases(ranges, legacy, inputs.target.machine)

    # A variant that the target names is binding. One that is merely written yields to builds that know the GPU.
    binding = [family.policy.variant for family in families if family.policy.variant]
    written = [family.written for family in families if family.written]
    for variant in [*binding, *written]:
        same_major = [r for r in ranges if r.first[0] == variant.cuda_major and r.penalty == ranges[0].penalty]
        others = [cuda for cuda in ranges if cuda not in same_major]
        names_minor = len(variant.version) == 2
        exact = list(filter(None, (cuda.narrowed_to(variant.version) for cuda in same_major))) if names_minor else []
        if same_major and variant in binding:
            return [*exact, *same_major]
        if same_major and (exact or not names_minor):
            if not legacy and any(spec.name == legacy_pytorch.CUDA_SELECTOR for spec in inputs.specs):
                exact = []  # it named one of the legacy channel's releases, of which only the major carries over
            return [*exact, *same_major, *others]
        ranges = [*same_major, *others]

    if merged and ranges and not legacy:
        return [_merge([cuda for cuda in ranges if cuda.penalty == ranges[0].penalty])]
    return ranges


def _ranges_by_major(fitting: Mapping[RequestedFamily, Sequence[CondaBuilds]]) -> Iterator[CudaRange]:
    """For each major that all families have, newest first: their best builds alone, and then with worse ones."""
    majors = {known.cuda_release[0] for builds in fitting.values() for known in builds}
    for major in sorted(majors, reverse=True):
        support = {
            family: {known: support_of(known, family) for known in builds if known.cuda_release[0] == major}
            for family, builds in fitting.items()
        }
        if not all(support.values()):
            continue
        by_penalty = {}
        for tolerated in Support:
            kept = {family: _no_worse_than(tolerated, own) for family, own in support.items()}
            penalty = sum(max(support[family][known] for known in builds) for family, builds in kept.items())
            first = max(builds[0].cuda_release for builds in kept.values())
            by_penalty[penalty] = CudaRange(first, (major + 1,), kept, penalty)
        yield from by_penalty.values()


def _no_worse_than(tolerated: Support, support: Mapping[CondaBuilds, Support]) -> list[CondaBuilds]:
    """A family that has nothing so good keeps its best."""
    limit = max(tolerated, min(support.values()))
    return [known for known, own in support.items() if own <= limit]


def _single_releases(ranges: Sequence[CudaRange], legacy: RequestedFamily, machine: Machine) -> list[CudaRange]:
    """One for each CUDA release of the legacy channel. Those above the driver's own level come last."""
    driver_level = cuda_level(machine) or (99,)
    single = [cuda.narrowed_to(known.cuda_release) for cuda in ranges for known in reversed(cuda.builds[legacy])]
    return sorted(filter(None, single), key=lambda cuda: (cuda.penalty, cuda.first > driver_level))


def _merge(ranges: Sequence[CudaRange]) -> CudaRange:
    builds = {family: [known for cuda in ranges for known in cuda.builds[family]] for family in ranges[0].builds}
    return CudaRange(min(cuda.first for cuda in ranges), max(cuda.below for cuda in ranges), builds, ranges[0].penalty)
