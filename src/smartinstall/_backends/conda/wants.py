"""What a request asks of each family, and which GPUs the family is to use. Pure."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from ..._catalog.build import Build
from ..._catalog.catalog import Catalog, load_catalog
from ..._catalog.family import Family, matches
from ..._catalog.fit import gpu_incompatibility, hardware_incompatibility
from ..._catalog.known_builds import machine_tag
from ..._machine.model import Gpu, Machine, Target
from ..._machine.target import gpu_groups
from ..._model.causes import Cause, Incompatibility
from ..._model.errors import NoBuildError, UsageError
from ..._model.text import listed, numbers
from ..._model.variant import CPU, Variant
from ..._resolve.policy import with_no_gpu_in_sight
from ..._system.settings import Settings
from .recipes import (
    CHANNEL,
    Recipe,
    Row,
    from_retired_channel,
    is_listed,
    is_retired,
    recipe_of,
    table,
)
from .spec import Spec, python_among, variant_in

ON_THE_CPU = "For the CPU: --machine cpu, or --on-cpu NAME for one framework."


@dataclass(frozen=True, kw_only=True)
class Problem:
    specs: tuple[Spec, ...]
    channels: tuple[str, ...]
    target: Target
    catalog: Catalog
    on_cpu: frozenset[str] = frozenset()
    require_gpu: bool = False
    installed: Mapping[str, Variant] = field(default_factory=dict)  # by family

    @property
    def python(self) -> Spec:
        return python_among(self.specs)

    @cached_property
    def selected(self) -> Variant | None:
        """The variant that a package such as `cpuonly` or `cudatoolkit=11.3` stands for."""
        for name in table("cuda")["selectors"].split():
            for spec in (spec for spec in self.specs if spec.name == name):
                if "cpu" in spec.name + spec.build:
                    return CPU
                if name != "pytorch-mutex":
                    return Variant("cu", spec.release)
        return None


def problem_for(
    specs: Sequence[Spec], channels: Sequence[str], target: Target, settings: Settings, catalog: Catalog
) -> Problem:
    on_cpu = {name: recipe_of(name.lower()) for name in settings.on_cpu}
    if unknown := [name for name, recipe in on_cpu.items() if not recipe and not catalog.member(name.lower())]:
        raise UsageError(f"--on-cpu {unknown[0]}: no such framework")
    return Problem(
        specs=tuple(specs),
        channels=tuple(channels),
        target=target,
        catalog=catalog,
        on_cpu=frozenset(recipe.family for recipe in on_cpu.values() if recipe),
        require_gpu=settings.require_gpu,
    )


class Aim(NamedTuple):
    """With neither GPUs nor a tag, the CPU."""

    gpus: tuple[Gpu, ...] = ()
    tag: Variant | None = None
    remark: str = ""

    def __str__(self) -> str:
        return f"the {listed(self.gpus)}" if self.gpus else str(self.tag or "the CPU")


@dataclass(frozen=True, kw_only=True, eq=False)
class Want:
    recipe: Recipe
    family: Family
    specs: tuple[Spec, ...]  # the user's, of this family's packages
    written: Variant | None
    machine: Machine
    aim: Aim = Aim()  # noqa: RUF009 (a tuple)

    @property
    def on_gpu(self) -> bool:
        return bool(self.aim.gpus or self.aim.tag)

    @property
    def pins(self) -> list[Spec]:
        """Those that limit the lead's version."""
        names = (self.recipe.lead, *self.recipe.same_version)
        return [spec for spec in self.specs if self.recipe.package(spec.name) in names]

    @property
    def rows(self) -> list[Row]:
        platform = f"{self.machine.os}-{self.machine.arch}"
        return [row for row in self.recipe.builds if matches(platform, row.platforms)]

    def sample(self, row: Row) -> Build:
        return self.recipe.build(self.family, self.recipe.lead, row.floor, Variant("cu", row.cuda), row)

    def incompatibility(self, row: Row, python: Spec) -> Incompatibility | None:
        """Why no build of this row will do."""
        for gpu in self.aim.gpus:
            if found := gpu_incompatibility(self.sample(row), gpu, self.machine):
                return found
        if self.aim.tag and self.aim.tag.cuda_major not in (None, row.cuda[0]):
            return Incompatibility(Cause.REQUEST, f"is not for {self.aim.tag}")
        if pin := next((pin for pin in self.pins if not pin.allows(row.versions)), None):
            return Incompatibility(Cause.REQUEST, f"is ruled out by {pin}")
        for version, last in self.recipe.last_for_python.items():
            too_new = row.floor.release[: len(numbers(last))] > numbers(last)
            if too_new and not python.allows(f">=3.{numbers(version)[1] + 1}"):
                return Incompatibility(Cause.NO_WHEEL_FOR_PLATFORM, f"has no build for {python}")
        for version, first in self.recipe.first_for_python.items():
            if not python.allows(f"<{version}") and not Spec(self.recipe.lead, row.versions).allows(f">={first}"):
                return Incompatibility(Cause.NO_WHEEL_FOR_PLATFORM, f"has no build for {python}")
        return None


def find_wants(problem: Problem) -> list[Want]:
    grouped: dict[Recipe, list[Spec]] = {}
    for spec in problem.specs:
        if is_listed(spec.name, "names", "absent"):
            raise NoBuildError(f"{CHANNEL} has no {spec.name}", [_pip_route("mxnet")])
        if recipe := recipe_of(spec.name):
            grouped.setdefault(recipe, []).append(spec)
    wants = []
    for recipe, specs in grouped.items():
        said = (variant_in(f"{spec.name} {spec.build} {spec.label}") for spec in specs)
        own = max(filter(None, said), key=lambda variant: len(variant.version), default=None)
        # `cpuonly` speaks for torch alone, and `cudatoolkit` beside a CPU build is there for something else.
        selected = problem.selected if problem.selected != CPU or recipe.family == "torch" else None
        want = Want(
            recipe=recipe,
            family=problem.catalog.families[recipe.family],
            specs=tuple(specs),
            written=selected if selected and own != CPU and (selected.version or not own) else own,
            machine=problem.target.machine,
        )
        old = from_retired_channel(recipe) if _needs_retired_channel(want, problem) else recipe
        # A GPU that only conda-forge's builds can use is still a reason to refuse an old pin.
        aim = _aim(replace(want, recipe=replace(recipe, builds=old.builds + recipe.builds)), problem)
        wants.append(replace(want, recipe=old, aim=aim))
    return wants


def _needs_retired_channel(want: Want, problem: Problem) -> bool:
    named = [*problem.channels, *(spec.channel for spec in want.specs)]
    if want.recipe.family != "torch" or not any(map(is_retired, named)):
        return False
    if any(spec.build.startswith("py3.") for spec in want.specs):
        return True  # an export, whose other exact builds come from there too
    retired = table("retired")
    only_there = want.machine.os == "windows" or any(
        is_listed(spec.name, "retired", "only_there") for spec in problem.specs
    )
    major, minor = numbers(retired["last"])
    needed = f">={major}.{minor + 1}" if only_there else f">={retired['replaced_from']}"
    return not all(pin.allows(needed) for pin in want.pins) or not problem.python.allows(">=3.8")


def _aim(want: Want, problem: Problem) -> Aim:
    """The rules of the wheel resolver's `choose_aim`, for a channel that has only CPU and CUDA builds."""
    target, machine, lead = problem.target, want.machine, want.recipe.lead
    if want.family.name in problem.on_cpu or target.variant == CPU or (want.written == CPU and not target.gpu_named):
        return _on_cpu(want, "")
    _refuse_if_only_pip_serves(want, target)
    cards = next((gpus for gpus in gpu_groups(machine) if gpus[0].vendor == "nvidia"), ())
    reached = max(_reach(want, cards), key=len, default=())
    tag = target.variant if target.variant and target.variant.kind == "cu" else None
    if reached:
        left_out = [gpu for gpu in cards if gpu not in reached]
        return Aim(reached, tag, f"{lead} will not use the {listed(left_out)}" * bool(left_out))
    if tag and any(tag.cuda_major in (None, row.cuda[0]) for row in want.rows):
        return Aim(tag=tag)
    unused = [gpu for gpu in machine.gpus if not gpu.integrated]
    if machine.os == "macos" and want.recipe.apple and machine.arch == "aarch64":
        return Aim()  # its one build for macOS uses the GPU
    if unused or target.variant or problem.require_gpu:
        what = f"the {listed(unused)}" if unused else target.variant or "a GPU"
        reason = f"{CHANNEL} has no build of {lead} for {what} on this system"
        if problem.require_gpu:
            raise NoBuildError(f"{reason}, and --require-gpu forbids the CPU")
        return _on_cpu(want, reason)
    return _on_cpu(want, "") if target.declared or not want.rows else _aim_unseen(want, problem)


def _reach(want: Want, cards: Sequence[Gpu]) -> Iterator[tuple[Gpu, ...]]:
    for row in reversed(want.rows):
        yield tuple(gpu for gpu in cards if not hardware_incompatibility(want.sample(row), gpu, want.machine))


def _aim_unseen(want: Want, problem: Problem) -> Aim:
    """No GPU is seen, but the environment may run elsewhere."""
    around, installed = problem.target.hints, problem.installed.get(want.family.name)
    if installed and installed != CPU:
        remark = f"No GPU is visible, so {want.recipe.lead} stays with CUDA; --machine cpu would replace it"
        return Aim(tag=want.written or Variant("cu", installed.version[:1]), remark=remark)
    tag, remark = with_no_gpu_in_sight(around, want.written, bool(installed or want.family.mostly_cpu))
    if tag:
        return Aim(tag=tag, remark=remark)
    if around.container and not installed:
        return _on_cpu(want, "No GPU is visible in this container and --machine names none")
    return _on_cpu(want, "")


def _on_cpu(want: Want, reason: str) -> Aim:
    if not want.recipe.marked:
        raise NoBuildError(
            f"{want.recipe.lead} needs an NVIDIA GPU, and has no CPU build",
            [f"{reason}."] if reason else ["If it will run on another machine, name that with --machine."],
        )
    return Aim(remark=reason and f"{reason}, so {want.recipe.lead} gets its CPU build")


def _refuse_if_only_pip_serves(want: Want, target: Target) -> None:
    variant = Variant.parse(machine_tag(target, load_catalog()))
    discrete = target.variant or not all(gpu.integrated for gpu in want.machine.gpus)
    kind = "jetson" if want.machine.jetson_l4t else variant.kind if variant and discrete else ""
    if kind in want.recipe.only_pip:
        name = {"rocm": "ROCm", "xpu": "Intel GPU", "jetson": "Jetson"}[kind]
        raise NoBuildError(
            f"{CHANNEL} has no {name} build of {want.recipe.lead}", [_pip_route(want.family.lead), ON_THE_CPU]
        )


def _pip_route(name: str) -> str:
    return (
        f"pip has it: `smartinstall --installer pip --python PREFIX {name}`, or {name} under `pip:` in environment.yml."
    )
