"""What one family's builds should run on, and how well each build does that. Pure."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from .._catalog.build import Build, Incompatibility
from .._catalog.family import Family
from .._catalog.fit import gpu_incompatibility, gpu_warnings, hardware_incompatibility
from .._catalog.tag import gpu_groups
from .._machine.model import Gpu, HostHints, Machine, architecture_of, cuda_level
from .._model.errors import NoBuildError
from .._model.text import listed, numbers
from .._model.variant import CPU, Variant
from .problem import Problem
from .wishes import Wish

# A build's tier: PER_GPU for each GPU that it drives, plus EXACT for the tag's own variant or less for a near one.
PER_GPU, EXACT, ON_CPU, IDLE = 100, 99, 0, -1


@dataclass(frozen=True, kw_only=True)
class Aim:
    machine: Machine
    gpus: tuple[Gpu, ...] = ()
    reach: int = 0  # how many of them the best build of any version could drive
    tag: Variant | None = None
    may_fall: bool = False  # the CPU will do, with a warning
    assume_toolkit: bool = False
    cpu_by_choice: bool = False
    remark: str = ""  # why the aim is not simply the hardware

    def __str__(self) -> str:
        return f"the {listed(self.gpus)}" if self.gpus else str(self.tag or self.machine)

    @property
    def top(self) -> int:
        return self.reach * PER_GPU + (EXACT if self.tag else 0)

    @property
    def vendor(self) -> str | None:
        return self.gpus[0].vendor if self.gpus else self.tag.vendor if self.tag else None

    def floor(self, strict: bool) -> int:
        """The lowest tier to accept."""
        if not self.top:
            return IDLE
        return self.top if strict else IDLE if self.may_fall else 1

    def incompatibility(self, build: Build, gpu: Gpu) -> Incompatibility | None:
        found = gpu_incompatibility(build, gpu, self.machine)
        return None if found and found.cause == "missing-cuda-library" and self.assume_toolkit else found

    def driven(self, build: Build) -> list[Gpu]:
        return [gpu for gpu in self.gpus if not self.incompatibility(build, gpu)]

    def tier(self, build: Build) -> int:
        tier = len(self.driven(build)) * PER_GPU
        if self.tag and build.variant.agrees_with(self.tag):
            tier += EXACT
        elif self.tag and build.variant.same_major(self.tag):
            distance = build.variant.version[1] - self.tag.version[1]
            tier += max(1, EXACT - 2 * abs(distance) - (distance > 0))
        return tier or (ON_CPU if build.variant == CPU else IDLE)

    def shortfall(self, build: Build) -> Incompatibility:
        """Why a build is not in the top tier."""
        gpus = self.gpus or [gpu for gpu in self.machine.gpus if gpu.vendor == build.variant.vendor]
        if found := next(filter(None, (self.incompatibility(build, gpu) for gpu in gpus)), None):
            return found
        if self.tag:
            return Incompatibility("request", f"is a {build.variant} build, and the target is {self.tag}")
        return Incompatibility("request", f"is a {build.variant} build, and there is no GPU for it")

    def closeness(self, build: Build) -> tuple[object, ...]:
        """Orders builds of one tier and release; lower is better."""
        weak = sum(1 for gpu in self.driven(build) for _ in gpu_warnings(build, gpu, self.machine))
        version = build.variant.version
        level = numbers(self.machine.cuda_toolkit or "") if build.facts.toolkit else cuda_level(self.machine)
        level = level if level and self.gpus and build.variant.kind == "cu" else version
        other_major, above = version[:1] != level[:1], version > level
        # DirectML serves any GPU and is the slower for it; only CUDA builds are known to run with no GPU.
        kind = {"directml": 2, "cu": 0}.get(build.variant.kind, 1)
        return (
            weak,
            kind,
            other_major,
            above,
            [number if above else -number for number in (*version, 0, 0, 0)[:3]],
        )


def choose_aim(problem: Problem, family: Family, wish: Wish, every_build: Callable[[], Iterable[Build]]) -> Aim:
    """`every_build` gives the lead's builds for this system, of any version and for any Python."""
    target, machine = problem.target, problem.target.machine
    written = next((variant for variant in wish.variants if variant != CPU), None)
    lenient = machine.os == "macos" or (family.mostly_cpu and not written)
    aim = Aim(
        machine=machine,
        may_fall=lenient and not problem.require_gpu,
        assume_toolkit=target.gpu_named or bool(written and not machine.cuda_toolkit),
    )
    wrote_cpu = CPU in wish.variants and not written and not target.gpu_named and machine.os != "macos"
    if family.name in problem.on_cpu or target.variant == CPU or wrote_cpu:
        return replace(aim, cpu_by_choice=True)

    found = problem.installed_builds.get(family.lead)
    installed = found.build if found and found.build.name not in problem.unchosen else None
    blind = not target.declared and all(gpu.integrated for gpu in machine.gpus)
    members = (build for build, _ in problem.installed_builds.values() if build.family is family)
    held = installed or next((build for build in members if build.name not in problem.unchosen), None)
    if blind and held and held.variant.vendor not in (None, *(gpu.vendor for gpu in machine.gpus)):
        remark = f"No GPU is visible, so {held} keeps its variant; --machine cpu would replace it"
        return replace(aim, tag=written) if written else replace(aim, tag=held.variant, remark=remark)
    for gpus in gpu_groups(machine):
        if reach := _reach(gpus, machine, installed, every_build):
            return replace(aim, gpus=gpus, reach=reach, tag=target.variant)
    if tag := target.variant:
        # A family that publishes a build for each variant should have this one. Others may have nothing near it.
        open_ended = not family.mostly_cpu and any(not offer.variant for offer in family.offers_of(family.lead))
        served = open_ended or any(build.variant.same_major(tag) for build in every_build())
        return replace(aim, tag=tag) if served else aim
    cpu_will_do = bool(installed or family.mostly_cpu)
    tag, remark = with_no_gpu_in_sight(target.hints, written, cpu_will_do) if blind else (None, "")
    return replace(aim, tag=tag, remark=remark)


def with_no_gpu_in_sight(around: HostHints, written: Variant | None, cpu_will_do: bool) -> tuple[Variant | None, str]:
    """The variant to take, if any, and what to say of it: the machine that installs may not be the one that runs."""
    if around.container and written:
        return written, f"No GPU is visible, but this is a container, so {written} is kept"
    if around.scheduler and not cpu_will_do:
        raise NoBuildError(
            f"no GPU is visible, but {around.scheduler} is on PATH, so this may be a cluster's login node",
            [
                "Name the nodes that will run it: --machine h100 --driver 550, or --machine node.json"
                " after `smartinstall detect --json > node.json` on one of them.",
                "For the CPU: --machine cpu.",
            ],
        )
    remark = "No GPU is visible, so this is for the CPU; if the image will run on a GPU, name it with --machine"
    return None, remark if around.container else ""


def _reach(
    gpus: tuple[Gpu, ...], machine: Machine, installed: Build | None, every_build: Callable[[], Iterable[Build]]
) -> int:
    """How many of these GPUs one build can drive. An installed build that drives them all saves a request."""

    def driven(build: Build) -> int:
        return sum(not hardware_incompatibility(build, gpu, machine) for gpu in gpus)

    if machine.os == "linux" and all(gpu.vendor == "intel" and not architecture_of(gpu) for gpu in gpus):
        return 0  # the graphics of most laptops
    best = driven(installed) if installed else 0
    for build in every_build() if best < len(gpus) else ():
        if (best := max(best, driven(build))) == len(gpus):
            break
    return best
