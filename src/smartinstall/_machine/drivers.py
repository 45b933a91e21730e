"""The NVIDIA driver of a declared machine: the one that --driver names, this computer's, or an assumed one."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from .._model.errors import UsageError
from .._model.text import listed, numbers
from .._model.variant import Variant
from . import cuda, products
from .model import Gpu, Machine, Target, first_driver_for

Detect = Callable[[], Machine]


def accepts_driver(target: Target) -> bool:
    """Whether --driver may go with a target. `cpu` accepts it, so that one Dockerfile can serve all its images."""
    return bool(_nvidia_gpus(target.machine) or (target.variant and target.variant.kind in ("cu", "cpu")))


def with_driver(target: Target, driver: str | None, detect: Detect | None) -> Target:
    """The target with `driver`, or else with the driver that `detect` finds for its GPUs, or else a likely one."""
    if driver:
        target = _with_named_driver(target, driver.strip())
    machine = target.machine
    working = [gpu for gpu in _nvidia_gpus(machine) if not gpu.problem]
    if not working or machine.jetson_l4t:
        return target
    if not machine.nvidia_driver and detect and (present := with_own_driver(target, detect)):
        return present
    l4t = next((jetson.l4t for jetson in products.jetsons() if jetson.arch == working[0].arch), None)
    if l4t and target.gpu_named:
        assumption = f"Assuming L4T {l4t}, the newest for the {working[0]}; a profile can name another"
        return replace(target, machine=replace(machine, jetson_l4t=l4t), assumptions=(*target.assumptions, assumption))
    if machine.nvidia_driver:
        return target
    driver, reason = _likely_driver(machine, working)
    assumption = f"Assuming NVIDIA driver {driver}, {reason}; --driver names another"
    machine = replace(machine, nvidia_driver=driver)
    return replace(target, machine=machine, driver_assumed=True, assumptions=(*target.assumptions, assumption))


def with_own_driver(target: Target, detect: Detect) -> Target | None:
    """The target with this computer's driver. None unless all its NVIDIA GPUs are in this computer, and work."""
    machine, cards = target.machine, _nvidia_gpus(target.machine)
    if not cards or machine.cuda_level:  # a profile's level already describes its own driver
        return None
    here = detect()
    if (here.os, here.arch) != (machine.os, machine.arch) or not (here.nvidia_driver or here.jetson_l4t):
        return None
    if not all(any(_is_same_card(card, gpu) for gpu in here.gpus if not gpu.problem) for card in cards):
        return None
    machine = replace(
        machine, nvidia_driver=here.nvidia_driver, cuda_level=here.cuda_level, jetson_l4t=here.jetson_l4t, wsl=here.wsl
    )
    return replace(target, machine=machine)


def _is_same_card(named: Gpu, present: Gpu) -> bool:
    """A workstation's RTX 3090 says nothing of the driver of a server's A10, though they share an architecture."""
    return named.arch == present.arch and not products.are_different_cards(named.name, present.name)


def _nvidia_gpus(machine: Machine) -> list[Gpu]:
    return [gpu for gpu in machine.gpus if gpu.vendor == "nvidia"]


def _with_named_driver(target: Target, driver: str) -> Target:
    machine, cards = target.machine, _nvidia_gpus(target.machine)
    if target.variant and target.variant.kind == "cu":
        _check_tag_runs(target.variant, driver, machine.os)
    elif not cards:
        return target
    # A profile's CUDA level and problems belong to the driver that this one replaces.
    gpus = tuple(replace(gpu, problem=None) if gpu in cards else gpu for gpu in machine.gpus)
    machine = replace(machine, gpus=gpus, nvidia_driver=driver, cuda_level=None)
    return replace(target, machine=machine, assumptions=(*target.assumptions, *_doubts_about_driver(machine)))


def _check_tag_runs(tag: Variant, driver: str, os: str) -> None:
    floor = cuda.driver_floor(tag.version, os)
    if floor and cuda.is_older_driver(driver, floor):
        raise UsageError(
            f"--machine {tag} needs NVIDIA driver {floor} or later, but --driver is {driver}",
            [f"Name the GPU in place of {tag}, as in --machine a100, to get the builds that this driver runs."],
        )


def _doubts_about_driver(machine: Machine) -> Iterator[str]:
    """A warning for each GPU that is newer than the driver which --driver names."""
    for gpu in dict.fromkeys(machine.gpus):
        first = first_driver_for(gpu, machine)
        if first and numbers(machine.nvidia_driver or "")[:1] < numbers(first)[:1]:
            yield f"Driver {machine.nvidia_driver} is older than the {gpu}, which needs {numbers(first)[0]} or later"


def _likely_driver(machine: Machine, gpus: Sequence[Gpu]) -> tuple[str, str]:
    """The driver to assume, and the reason to give the user."""
    if machine.cuda_level and (driver := cuda.first_driver(numbers(machine.cuda_level), machine.os)):
        return driver, f"which came with CUDA {machine.cuda_level}"
    needed = max((numbers(first_driver_for(gpu, machine) or "")[:1] for gpu in gpus), default=())
    branches = cuda.supported_branches()
    oldest = next((branch for branch in branches if numbers(branch) >= needed), branches[-1])
    last = min(filter(None, (cuda.last_driver(gpu.arch) for gpu in gpus if gpu.arch)), key=numbers, default=None)
    if last and cuda.is_older_driver(last, oldest):
        return last, f"the last that NVIDIA made for the {listed(gpus)}"
    return oldest, f"the oldest that NVIDIA still supports for the {listed(gpus)}"
