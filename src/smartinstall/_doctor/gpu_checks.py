"""Whether the installed builds use the GPUs that are there, and carry CUDA for none that is not."""

from packaging.utils import canonicalize_name

from .._catalog.build import Build
from .._catalog.fit import gpu_incompatibility, gpu_warnings, hardware_incompatibility
from .._catalog.known_builds import known_builds
from .._machine.model import Gpu, architecture_of
from .._model.variant import CPU
from .case import Case
from .finding import Finding, Results
from .outlook import WAYS_OUT, outlook


def gpu_use(lead: Build, case: Case) -> Results:
    machine, target, family = case.machine, case.backend.target, lead.family
    if target.declared and target.variant and target.variant != CPU and not lead.variant.same_major(target.variant):
        if any(build.variant.same_major(target.variant) for build in known_builds(family, machine)):
            cause = "cpu-build-on-gpu-machine" if lead.variant == CPU else "gpu-arch-unsupported"
            yield case.reinstall(cause, f"{lead} is not a build for {target.variant}.", lead)
        return
    served = case.driven(lead)
    on_cpu = [
        case.backend.context.catalog.member(canonicalize_name(name)) for name in case.backend.context.settings.on_cpu
    ]
    if any(member and member.family is family for member in on_cpu):
        return
    for gpu in dict.fromkeys(machine.gpus):
        if gpu in served:
            yield from (f"{line}." for line in gpu_warnings(lead, gpu, machine))
        elif architecture_of(gpu) or gpu.vendor == "nvidia":
            yield from _unused_gpu(lead, gpu, served, case)
    if lead.variant.vendor not in (None, *(gpu.vendor for gpu in machine.gpus)) and not served:
        yield from _idle_build(lead, case)


def _unused_gpu(lead: Build, gpu: Gpu, served: list[Gpu], case: Case) -> Results:
    machine, family = case.machine, lead.family
    incompatibility = (hardware_incompatibility if gpu.problem else gpu_incompatibility)(lead, gpu, machine)
    if incompatibility is None:
        return  # the driver's fault is reported once
    named = str(gpu) in incompatibility.reason
    message = f"{lead} {incompatibility.reason}{'' if named else f', so the {gpu} is unused'}."
    limit = outlook(family, gpu, machine)
    meant_for_it = lead.variant.vendor == gpu.vendor
    one_serves_all = any(
        not any(gpu_incompatibility(build, each, machine) for each in (gpu, *served))
        for build in known_builds(family, machine)
    )
    optional = (gpu.integrated and not meant_for_it) or (family.mostly_cpu and lead.variant == CPU)
    if one_serves_all and not optional:
        yield case.reinstall(incompatibility.cause, message, lead)
    elif limit and meant_for_it and not served and not family.mostly_cpu:
        advice = lead.facts.advice if incompatibility.cause == "missing-cuda-library" else ""
        yield Finding(
            cause=incompatibility.cause,
            message=f"{message} {limit.reason}" if limit.cause == "gpu-arch-unsupported" else message,
            reinstall_helps=False,
            fix=advice or WAYS_OUT[limit.cause].format(command=case.command(lead.package)),
            family=family.name,
        )
    elif limit:
        yield f"{message} {limit.reason}"
    elif not served:
        yield f"{message} {case.command(lead.package)} would give it a build that can use it."
    elif not gpu.integrated:
        yield f"{message} No one build serves every GPU here."


def _idle_build(lead: Build, case: Case) -> Results:
    """A GPU build with no GPU for it."""
    target = case.backend.target
    if (target.variant and target.variant != CPU) or target.hints.scheduler:
        yield f"No GPU is visible here; run doctor again where {lead.package} is to compute."
        return
    command = f"`smartinstall --machine cpu {lead.package}`"
    has_cpu_build = any(build.variant == CPU for build in known_builds(lead.family, case.machine))
    if lead.facts.needs_gpu:
        yield Finding(
            cause="gpu-code-on-machine-without-gpu",
            message=f"{lead} does not load without a GPU, and this machine has none for it.",
            reinstall_helps=has_cpu_build,
            fix=f"Run {command}." if has_cpu_build else "It has no CPU build; use a machine with a GPU.",
            family=lead.family.name,
        )
        return
    runtime = [each for name, each in case.distributions.items() if case.backend.context.catalog.is_runtime(name)]
    rows = (row for each in (case.distributions[lead.name], *runtime) for row in each.read_record())
    size = sum(int(row[2]) for row in rows if row[2:] and row[2].isdecimal())
    amount = f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"
    saving = f"; {command} frees most of that" * has_cpu_build
    yield f"{lead} is a GPU build with no GPU to use. With its libraries it takes {amount}{saving}."


def idle_toolkit(case: Case) -> Results:
    toolkit, builds = case.machine.cuda_toolkit, case.builds.values()
    if not toolkit or not builds or any(build.facts.toolkit for build in builds):
        return
    if not any(gpu.vendor == "nvidia" for gpu in case.machine.gpus):
        yield f"The CUDA {toolkit} toolkit on this system runs nothing here, as there is no NVIDIA GPU."
    elif all(build.variant.kind != "cu" for build in builds):
        yield f"The CUDA {toolkit} toolkit on this system cannot give a CPU build the GPU."
    elif any(map(case.backend.context.catalog.is_runtime, case.distributions)):
        yield f"These builds bring their own CUDA, so the system's toolkit ({toolkit}) need not match them."
