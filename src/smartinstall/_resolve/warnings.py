"""What the user must hear about a selection. The GPU is never given up silently."""

from collections.abc import Iterator

from .._catalog.fit import gpu_warnings, hardware_incompatibility
from .._machine.model import Gpu
from .._model.text import listed
from .._model.variant import CPU
from .aim import IDLE
from .chooser import Selection

ROSETTA = "This Python is an x86-64 one under Rosetta. A native arm64 Python gets current releases and the GPU."


def warnings_for(selection: Selection) -> Iterator[str]:
    yield from filter(None, [selection.chooser.aim.remark])
    yield from _about_the_request(selection)
    yield from _about_the_gpus(selection)
    yield from _about_the_builds(selection)


def _about_the_request(selection: Selection) -> Iterator[str]:
    chooser, lead = selection.chooser, selection.lead
    for variant, words in () if chooser.is_written(lead) else chooser.wish.variants.items():
        if not (variant == CPU and chooser.aim.machine.os == "macos"):
            yield f"{words} names {variant}, but no such build suits this machine and request; {lead} takes its place"
    tag = chooser.problem.target.variant
    if tag and not chooser.aim.cpu_by_choice and not lead.variant.agrees_with(tag):
        yield f"No release of {lead.package} that fits the request has a {tag} build, so this is {lead}"
    for need in selection.needs.get(lead.package, ()):
        if need.parent and need.name != lead.name and not need.limit_only:
            yield f"{lead.name} stands in for the {need.name} of {need.parent}, so `pip check` will miss that name"


def _about_the_gpus(selection: Selection) -> Iterator[str]:
    aim, lead = selection.chooser.aim, selection.lead
    for gpu in dict.fromkeys(aim.machine.gpus):
        if gpu in aim.driven(lead):
            yield from gpu_warnings(lead, gpu, aim.machine)
        else:
            yield f"The {gpu} is left unused: {_why_unused(selection, gpu)}"
    if aim.machine.rosetta:
        yield ROSETTA


def _about_the_builds(selection: Selection) -> Iterator[str]:
    lead, tier = selection.lead, selection.chooser.aim.tier(selection.lead)
    new = [pick.build for pick in selection.picks if not pick.distribution]
    if tier == IDLE and lead in new:
        cost = "It needs a GPU to load" if lead.facts.needs_gpu else "It does run on a CPU, but may cost gigabytes"
        yield f"{lead} is a GPU build, as no CPU build of {listed(build.package for build in new)} fits. {cost}"
    for build in new:
        if build.facts.advice:
            yield f"{build}: {build.facts.advice}"
        if build.unchecked and tier > 0:
            yield f"{build} is unchecked: its wheel does not say what it runs on, so it is judged by earlier releases"
    for package in selection.to_compile:
        yield f"No prebuilt {package} goes with {lead}, so a compile follows; it needs a compiler and can take long"


def _why_unused(selection: Selection, gpu: Gpu) -> str:
    chooser, lead, aim = selection.chooser, selection.lead, selection.chooser.aim
    if aim.cpu_by_choice:
        return f"{lead.package} was asked for on the CPU"
    if gpu in aim.gpus and (incompatibility := aim.incompatibility(lead, gpu)):
        return f"{lead} {incompatibility.reason}"
    if driven := aim.driven(lead):
        mask = ". Hide it with HIP_VISIBLE_DEVICES if programs pick it" * (gpu.vendor == lead.variant.vendor == "amd")
        return f"{lead.package} is for the {listed(driven)}{mask}"
    if parents := listed(need.parent for need in selection.needs.get(lead.package, ()) if chooser.names):
        return f"{parents} asks for {lead.name} by name. Add {lead.package} to the request for a GPU build, if one fits"
    if gpu.vendor == "nvidia":
        incompatibilities = filter(
            None, (hardware_incompatibility(build, gpu, aim.machine) for build in chooser.every_build())
        )
        if reasons := [
            incompatibility.reason for incompatibility in incompatibilities if incompatibility.cause == "driver-too-old"
        ]:
            return f"even the oldest {lead.package} for it {reasons[-1]}"
    sentences = [f"no available build of {lead.package} can use it on this system", gpu.problem, chooser.family.limits]
    return ". ".join(filter(None, sentences))
