"""What the user must hear about a selection. The GPU is never given up silently."""

from collections.abc import Iterator

from .._catalog.fit import lasting_obstacle, weaknesses
from .._hardware.variant import CPU
from .._machine.model import Gpu
from .._text import listed
from .aim import IDLE
from .chooser import Selection
from .refusal import ROSETTA


def warnings_for(selection: Selection) -> Iterator[str]:
    chooser, lead = selection.chooser, selection.lead
    aim, machine = chooser.aim, chooser.aim.machine
    driven = aim.driven(lead)
    if aim.remark:
        yield aim.remark
    for variant, words in chooser.wish.variants.items():
        if not any(map(lead.variant.agrees_with, chooser.wish.variants)) and not (
            variant == CPU and machine.os == "macos"
        ):
            yield f"{words} names {variant}, but no such build suits this machine and request, so {lead} takes its place"
    for gpu in dict.fromkeys(machine.gpus):
        if gpu in driven:
            yield from weaknesses(lead, gpu, machine)
        else:
            yield f"The {gpu} is left unused: {_why_unused(selection, gpu)}"
    if machine.rosetta:
        yield ROSETTA
    tag = chooser.problem.target.tag
    if tag and tag != CPU and not aim.cpu_by_choice and not lead.variant.agrees_with(tag):
        yield f"No release of {lead.package} that fits the request has a {tag} build, so this is {lead}"
    if aim.tier(lead) == IDLE and not selection.picks[0].distribution:
        cost = (
            "It does run on a CPU, but costs gigabytes more"
            if not lead.facts.needs_gpu
            else "It will not load without a GPU"
        )
        yield f"{lead} is a GPU build, as no CPU build of {listed(pick.build.package for pick in selection.picks)} fits. {cost}"
    for pick in selection.picks:
        build = pick.build
        if build.facts.advice and not pick.distribution:
            yield f"{build}: {build.facts.advice}"
        if build.unchecked and not pick.distribution and aim.tier(lead) > 0:
            yield f"{build} is unchecked: neither the catalog nor its wheel says what it runs on, so it is judged by earlier releases"
    for package in selection.to_compile:
        yield f"No prebuilt {package} goes with {lead}, so a compile follows once {lead.package} is installed; it needs a compiler and can take long"


def _why_unused(selection: Selection, gpu: Gpu) -> str:
    chooser, lead = selection.chooser, selection.lead
    aim = chooser.aim
    if aim.cpu_by_choice:
        return f"{lead.package} was asked for on the CPU"
    if aim.driven(lead) and gpu not in aim.gpus:
        mask = (
            " Hide it with HIP_VISIBLE_DEVICES if programs pick it."
            if gpu.vendor == lead.variant.vendor == "amd"
            else ""
        )
        return f"{lead.package} is for the {listed(aim.driven(lead))}.{mask}".removesuffix(".")
    if gpu in aim.gpus and (obstacle := aim.obstacle(lead, gpu)):
        return f"{lead} {obstacle.reason}"
    if chooser.names:
        parents = listed(need.parent for need in selection.needs.get(lead.package, ()) if need.parent)
        return f"{parents} asks for {lead.name} by name. Add {lead.package} to the request to get a GPU build, where there is one"
    obstacles = (
        lasting_obstacle(build, gpu, aim.machine)
        for build in chooser.every_build()
        if build.variant.vendor == gpu.vendor
    )
    old_driver = (
        [found.reason for found in obstacles if found and found.cause == "driver-too-old"]
        if gpu.vendor == "nvidia"
        else []
    )
    if old_driver:
        return f"even the oldest {lead.package} for it {old_driver[-1]}"
    return f"no available build of {lead.package} can use it on this system" + (
        f" ({gpu.problem})" if gpu.problem else f". {chooser.family.limits}" if chooser.family.limits else ""
    )
