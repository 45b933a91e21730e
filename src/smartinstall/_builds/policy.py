"""Which devices one family's builds should compute on, and how well a given build does that."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from .._catalog.build import Build
from .._catalog.family import Family
from .._catalog.fit import gpu_incompatibility, gpu_warnings, hardware_incompatibility
from .._machine.model import Gpu, HostHints, Machine, Target, architecture_of, cuda_level, is_newer_than_tables
from .._machine.target import gpu_groups
from .._model.causes import Cause, Incompatibility
from .._model.errors import NoBuildError
from .._model.text import listed, numbers
from .._model.variant import CPU, VULKAN, Variant
from .user_requirements import FamilyRequest


class Score(NamedTuple):
    """How well a build serves a policy. Compared as a tuple, and higher is better."""

    gpus: int = 0  # how many of the policy's GPUs it drives
    matches_variant: bool = False  # the build has the policy's variant, or another minor of its CUDA or ROCm major
    nearness: int = 0  # minus the number of minors between the build's variant and the policy's
    not_newer: bool = True  # of two builds that are equally near, the older one runs on more drivers
    has_device: bool = True  # False for a GPU build with no GPU to use

    @property
    def accelerates(self) -> bool:
        return self.gpus > 0 or self.matches_variant

    @property
    def is_exact_variant(self) -> bool:
        return self.matches_variant and self.nearness == 0


@dataclass(frozen=True, kw_only=True)
class DevicePolicy:
    """What one family is to compute on. With neither `gpus` nor `variant`, that is the CPU."""

    machine: Machine
    gpus: tuple[Gpu, ...] = ()  # the GPUs to drive, all of one vendor
    max_gpus: int = 0  # how many of `gpus` the best build of any version could drive
    variant: Variant | None = None  # the variant to take, where the target names one or the GPU is out of sight
    allow_cpu_fallback: bool = False  # if no build does better, the CPU will do, with a warning
    assume_toolkit: bool = False  # the system is taken to have the CUDA libraries that a build loads
    asked_for_cpu: bool = False
    keeps_installed_variant: bool = False  # no GPU is in sight, but a GPU build is installed
    notice: str = ""  # for the user, where the policy does not simply follow the hardware

    def __str__(self) -> str:
        return f"the {listed(self.gpus)}" if self.gpus else str(self.variant or self.machine)

    @property
    def best_score(self) -> Score:
        return Score(gpus=self.max_gpus, matches_variant=self.variant is not None)

    @property
    def wants_gpu(self) -> bool:
        return self.best_score.accelerates

    @property
    def gpu_vendor(self) -> str | None:
        return self.gpus[0].vendor if self.gpus else (self.variant or CPU).vendor

    def incompatibility(self, build: Build, gpu: Gpu) -> Incompatibility | None:
        found = gpu_incompatibility(build, gpu, self.machine)
        if found and found.cause is Cause.MISSING_CUDA_LIBRARY and self.assume_toolkit:
            return None
        return found

    def gpus_driven_by(self, build: Build) -> list[Gpu]:
        return [gpu for gpu in self.gpus if not self.incompatibility(build, gpu)]

    def score(self, build: Build) -> Score:
        gpus = len(self.gpus_driven_by(build))
        if self.variant and build.variant.agrees_with(self.variant):
            return Score(gpus, matches_variant=True)
        if self.variant and build.variant.same_major(self.variant):
            minors_ahead = build.variant.version[1] - self.variant.version[1]
            return Score(gpus, matches_variant=True, nearness=-abs(minors_ahead), not_newer=minors_ahead <= 0)
        return Score(gpus, has_device=gpus > 0 or build.variant == CPU)

    def is_best(self, build: Build) -> bool:
        """Whether no build of any version would serve the machine better."""
        return self.score(build) >= self.best_score

    def suits(self, build: Build) -> bool:
        """Whether the build is among the best, with nothing to warn of."""
        return self.is_best(build) and not self._warnings(build)

    def _warnings(self, build: Build) -> list[str]:
        return [line for gpu in self.gpus_driven_by(build) for line in gpu_warnings(build, gpu, self.machine)]

    def accepts(self, build: Build, *, best_only: bool) -> bool:
        if not self.wants_gpu:
            return True  # with no CPU build to be had, a GPU build that also runs on a CPU will do
        if best_only:
            return self.is_best(build)
        return self.allow_cpu_fallback or self.score(build).accelerates

    def why_not_best(self, build: Build) -> Incompatibility:
        if self.asked_for_cpu and self.machine.gpus:
            return Incompatibility(Cause.REQUEST, f"is a {build.variant} build, and the CPU was asked for")
        for gpu in self.gpus or [gpu for gpu in self.machine.gpus if gpu.vendor == build.variant.vendor]:
            if found := self.incompatibility(build, gpu):
                return found
        if self.variant:
            return Incompatibility(Cause.REQUEST, f"is a {build.variant} build, and the target is {self.variant}")
        return Incompatibility(Cause.REQUEST, f"is a {build.variant} build, and there is no GPU for it")

    def sort_key(self, build: Build) -> tuple[object, ...]:
        """Orders the builds of one release that have the same score. Lower is better."""
        # DirectML and Vulkan serve any GPU, so they come last. Only CUDA builds are known to run with no GPU at all.
        kind = {"cu": 0, "directml": 2, "vulkan": 2}.get(build.variant.kind, 1)
        release = build.variant.version
        ideal = self._ideal_cuda_release(build) or release
        is_other_major, is_above = release[:1] != ideal[:1], release > ideal
        padded = (*release, 0, 0, 0)[:3]
        nearest_first = padded if is_above else tuple(-number for number in padded)
        return len(self._warnings(build)), kind, is_other_major, is_above, nearest_first

    def _ideal_cuda_release(self, build: Build) -> tuple[int, ...] | None:
        """The system's toolkit for a build that loads it, and otherwise the driver's level."""
        if not self.gpus or build.variant.kind != "cu":
            return None
        toolkit = self.machine.cuda_toolkit
        return numbers(toolkit) if toolkit and build.facts.toolkit else cuda_level(self.machine)


def device_policy(
    target: Target,
    family: Family,
    request: FamilyRequest,
    installed: Sequence[Build],
    published: Callable[[], Iterable[Build]],
) -> DevicePolicy:
    """Decide what a family is to compute on, before any version is chosen. The first of these that applies decides.

    1. The user asked for the CPU.
    2. No GPU is in sight, but a GPU build is installed: keep its variant, as this may be a cluster's login node.
    3. Some published build can drive GPUs of the machine: drive as many of them as any one build can.
    4. The target names a variant, such as cu126, and the family has it.
    5. The CPU, unless there are signs that the environment will run on another machine.

    `installed` are the family's builds that somebody chose, the lead first. `published` gives the lead's builds for
    this system, of any version and for any Python; it is read only as far as needed.
    """
    machine, written = target.machine, request.gpu_variant
    cpu_is_usual = machine.os == "macos" or (family.mostly_cpu and not written)
    policy = DevicePolicy(
        machine=machine,
        allow_cpu_fallback=cpu_is_usual and not request.require_gpu,
        assume_toolkit=target.gpu_named or bool(written and not machine.cuda_toolkit),
    )
    # On a Mac, the build that is labelled for the CPU is also the one for the GPU.
    wrote_cpu = CPU in request.variants and not written and not target.gpu_named and machine.os != "macos"
    if request.on_cpu or target.variant == CPU or wrote_cpu:
        return replace(policy, asked_for_cpu=True)

    no_gpu_in_sight = not target.declared and all(gpu.integrated for gpu in machine.gpus)
    vendors_in_sight = [gpu.vendor for gpu in machine.gpus]
    has_vulkan = any(build.variant == VULKAN for build in installed)
    its_vendor_is_unseen = bool(installed) and installed[0].variant.vendor not in (None, *vendors_in_sight)
    if no_gpu_in_sight and (its_vendor_is_unseen or (has_vulkan and not machine.gpus)):
        policy = replace(policy, variant=written or installed[0].variant, keeps_installed_variant=True)
        if written or family.mostly_cpu:  # the usual build of XGBoost has CUDA, and is as good on a CPU
            return policy
        notice = f"No GPU is visible, so {installed[0]} keeps its variant; --machine cpu would replace it"
        return replace(policy, notice=notice)

    installed_lead = [build for build in installed if build.is_lead]
    for gpus in gpu_groups(machine):
        if max_gpus := _most_gpus_driven(gpus, machine, installed_lead, published, has_vulkan or written == VULKAN):
            return replace(policy, gpus=gpus, max_gpus=max_gpus, variant=target.variant)

    if target.variant:
        # A family with a build for each variant must have the target's. Any other may have none of that major.
        has_every_variant = not family.mostly_cpu and any(not offer.variant for offer in family.offers_of(family.lead))
        if has_every_variant or any(build.variant.same_major(target.variant) for build in published()):
            return replace(policy, variant=target.variant)
        return policy

    if not no_gpu_in_sight:
        return policy
    guessed, notice = _guess_from_hints(target.hints, written, bool(installed_lead) or family.mostly_cpu)
    return replace(policy, variant=guessed, notice=notice)


def _guess_from_hints(hints: HostHints, written: Variant | None, cpu_will_do: bool) -> tuple[Variant | None, str]:
    """The variant to take, if any, and what to say of it. The machine that installs may not be the one that runs."""
    if hints.container and written:
        return written, f"No GPU is visible, but this is a container, so {written} is kept"
    if hints.scheduler and not cpu_will_do:
        raise NoBuildError(
            f"no GPU is visible, but {hints.scheduler} is on PATH, so this may be a cluster's login node",
            [
                "Name the nodes that will run it: --machine h100 --driver 550, or --machine node.json"
                " after `smartinstall detect --json > node.json` on one of them.",
                "For the CPU: --machine cpu.",
            ],
        )
    if hints.container and not hints.is_in_use:
        return None, "No GPU is visible, so this is for the CPU; if the image will run on a GPU, name it with --machine"
    return None, ""


def _most_gpus_driven(
    gpus: Sequence[Gpu],
    machine: Machine,
    installed: Iterable[Build],
    published: Callable[[], Iterable[Build]],
    wants_vulkan: bool,
) -> int:
    """How many of these GPUs one build can drive. An installed build that drives them all saves a request."""
    is_small_intel = all(
        gpu.vendor == "intel" and not (architecture_of(gpu) or is_newer_than_tables(gpu)) for gpu in gpus
    )
    if machine.os == "linux" and is_small_intel and not wants_vulkan:
        return 0  # most laptops have such graphics and no family drives them, so no index is asked

    def builds() -> Iterator[Build]:
        yield from installed
        yield from published()

    most = 0
    for build in builds():
        most = max(most, sum(hardware_incompatibility(build, gpu, machine) is None for gpu in gpus))
        if most == len(gpus):
            break
    return most
