"""One message has opposite cures on different machines. These rules let the machine decide."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from .._backends.wheels import open_wheel_backend
from .._formats.request import Request
from .._index import snapshots
from .._index.snapshots import DEFAULT_INDEX
from .._machine.model import Gpu, Machine, architecture_of
from .._model.errors import NoBuildError, SmartinstallError
from .._model.text import dotted, listed
from .._model.variant import CPU
from . import djl
from .file_checks import shadowed_libraries, shadowing
from .finding import Finding, sentence
from .hearing import Hearing
from .logs import anonymous
from .outlook import outlook
from .smoke_test import MASKS
from .symptoms import knowledge

NO_GPU = "gpu-code-on-machine-without-gpu"
_HIDES_THE_GPU = ("clobbered-distributions", "cpu-build-on-gpu-machine", "gpu-arch-unsupported", "driver-*")


def _plain(hearing: Hearing) -> list[Finding]:
    cause = hearing.clue.symptom.cause
    return (hearing.seen(cause) if cause != "other" else []) or [hearing.plain]


def _gpu(hearing: Hearing) -> list[Finding]:
    """The program looked for a GPU and got none."""
    case, symptom = hearing.case, hearing.clue.symptom
    machine, tag, family = case.machine, case.backend.target.variant, hearing.family
    asked = [gpu for gpu in machine.gpus if gpu.vendor == symptom.vendor]
    # ROCm builds answer to the name "cuda".
    radeons = [
        gpu
        for gpu in machine.gpus
        if (gpu.vendor, symptom.vendor) == ("amd", "nvidia") and not gpu.integrated
        if family and not outlook(family, replace(gpu, problem=None), machine)
    ]
    if not (asked or radeons or (tag and tag != CPU and case.backend.target.declared)):
        return [_without_gpu(hearing)]
    masks = [each for each in hearing.seen("other") if not each.family]
    if seen := masks + hearing.seen(*_HIDES_THE_GPU):
        return seen
    if hopeless := hearing.hopeless(asked, machine):
        return [hopeless]
    if radeons and not asked:
        finding = replace(
            hearing.plain,
            message=f"This build cannot use the {listed(radeons)}, which needs one for ROCm.",
            reinstall_helps=True,
            fix=hearing.worded("Run {command}."),
        )
        is_cpu_build = symptom.cause == "cpu-build-on-gpu-machine"
        return [finding if is_cpu_build else replace(finding, cause="gpu-arch-unsupported")]
    return [_with_working_gpu(hearing)]


def _with_working_gpu(hearing: Hearing) -> Finding:
    case, finding = hearing.case, hearing.plain
    masks = [mask for mask in MASKS.get(hearing.clue.symptom.vendor, ()) if mask in os.environ]
    if finding.cause == "driver-broken" and masks and not case.backend.target.declared:
        fix = f"Check that {listed(masks)} names a GPU that exists; they count from 0. {finding.fix}"
        return replace(finding, fix=fix)
    build = case.builds.get(hearing.package)
    if finding.cause == "cpu-build-on-gpu-machine" and build and case.driven(build):
        fix = f"The {build} here suits the GPU, so give the program's own interpreter to --python."
        return replace(finding, fix=f"{fix} {finding.fix}", repairable=False)
    return finding


def _without_gpu(hearing: Hearing) -> Finding:
    machine, symptom = hearing.case.machine, hearing.clue.symptom
    maker = knowledge()["makers"][symptom.vendor]
    if symptom.harmless:
        return Finding(
            cause="not-an-install-problem",
            message=f"{hearing.package} found no {maker} GPU, as there is none here, so it uses the CPU.",
            reinstall_helps=False,
            fix="Nothing needs doing.",
            harmless=True,
        )
    others = [gpu.vendor for gpu in machine.gpus if architecture_of(gpu)]
    passed = " In a container, the GPU must be passed in: docker run --gpus all."
    return Finding(
        cause=NO_GPU,
        message=f"The program asks for an {maker} GPU, and this machine has none. "
        "No build and no CUDA toolkit can change that.",
        reinstall_helps=False,
        fix=hearing.on_device(*others[:1]) + passed * hearing.case.backend.target.hints.container,
    )


def _checkpoint(hearing: Hearing) -> list[Finding]:
    """With a GPU at hand, the question is why CUDA is unavailable; map_location is then only a way round."""
    symptom = replace(
        hearing.clue.symptom,
        cause="cpu-build-on-gpu-machine",
        message="The checkpoint needs CUDA, and {package} cannot reach the GPU: likely a CPU build.",
        reinstall_helps=True,
        fix="Run {command}.",
        in_program=False,
    )
    why = _gpu(replace(hearing, clue=hearing.clue._replace(symptom=symptom)))
    return [*(finding for finding in why if finding.cause != NO_GPU), hearing.plain]


def _placement(hearing: Hearing) -> list[Finding]:
    """TensorFlow says the same of an operation with no GPU kernel, but then lists a GPU among its devices."""
    if "task:0/device:gpu:" not in hearing.log.failure[1].lower():
        return _gpu(hearing)
    finding = Finding(
        cause="not-an-install-problem",
        message="TensorFlow has a GPU, but cannot put this operation on the device that the program names.",
        reinstall_helps=False,
        fix=hearing.in_program("call tf.config.set_soft_device_placement(True) first"),
    )
    return [finding]


def _as_logged(hearing: Hearing) -> tuple[list[Gpu], Machine]:
    """The GPUs and the driver that a message is about. Its own word counts before the machine's."""
    details, vendor, machine = hearing.clue.details, hearing.clue.symptom.vendor, hearing.case.machine
    gpus = [replace(gpu, problem=None) for gpu in machine.gpus if gpu.vendor == vendor]
    if digits := re.sub(r"\D", "", details["capability"]):
        arch = dotted(divmod(int(digits), 10))
        gpus = [gpu for gpu in gpus if gpu.arch == arch] or [Gpu(vendor=vendor, name="GPU", arch=arch)]
    if vendor == "nvidia" and not machine.nvidia_driver and not machine.jetson_l4t:
        machine = replace(machine, cuda_level="99.0")  # an unknown driver rules nothing out
    if level := details["level"]:
        machine = replace(machine, nvidia_driver=None, cuda_level=_release(level))
        gpus = gpus or [Gpu(vendor=vendor, name="GPU")]
    return gpus, replace(machine, os="linux", arch="x86_64") if machine.os == "macos" else machine


def _release(level: str) -> str:
    """12.4 from 12040."""
    return f"{int(level) // 1000}.{int(level) % 1000 // 10}"


def _kernels(hearing: Hearing) -> list[Finding]:
    if seen := hearing.seen("gpu-arch-unsupported"):
        return seen
    gpus, machine = _as_logged(hearing)
    if hopeless := hearing.hopeless(gpus, machine):
        return [replace(hopeless, cause=hearing.plain.cause)]
    build = hearing.case.builds.get(hearing.package)
    if build and gpus and len(hearing.case.driven(build)) == len(gpus) and not hearing.clue.details["capability"]:
        message = f"{build} has kernels for the {listed(gpus)}, so a compiled extension lacks them."
        fix = "Reinstall the last package in the traceback, or compile it for this GPU, with --no-cache-dir."
        return [replace(hearing.plain, message=message, fix=fix, repairable=False)]
    return [hearing.plain]


def _driver(hearing: Hearing) -> list[Finding]:
    if seen := hearing.seen("driver-too-old"):
        return seen
    gpus, machine = _as_logged(hearing)
    finding = hearing.hopeless(gpus, machine) or hearing.plain
    level = f"The driver is for CUDA {machine.cuda_level}. " if hearing.clue.details["level"] else ""
    return [replace(finding, cause="driver-too-old", message=level + finding.message)]


def _libraries(hearing: Hearing) -> list[Finding]:
    """A library is missing or of the wrong version: ours may be hidden, or there may be no use for it."""
    case, finding = hearing.case, hearing.plain
    if shadowed := shadowed_libraries(case):
        return [replace(shadowing(shadowed), cause=finding.cause)]
    if seen := hearing.seen("missing-cuda-library", "clobbered-distributions", "family-mismatch"):
        return seen
    if finding.reinstall_helps and not case.machine.gpus and case.backend.target.variant in (None, CPU):
        command = f"`smartinstall --machine cpu {hearing.package or 'PACKAGE'}`"
        fix = f"This machine has no GPU, so take the CPU build, if there is one: {command}."
        return [replace(finding, fix=fix)]
    gpus = [gpu for gpu in case.machine.gpus if gpu.vendor == "nvidia"]
    hopeless = hearing.hopeless(gpus, case.machine)
    return [replace(hopeless, cause=finding.cause) if hopeless else finding]


def _wheel(hearing: Hearing) -> list[Finding]:
    """An installer found nothing. Ask the resolver, from the snapshots, whether we would."""
    backend, requirement = hearing.case.backend, hearing.clue.details["requirement"]
    member = backend.context.catalog.member(re.split(r"[^\w.-]", requirement)[0].lower().replace("_", "-"))
    if member is None:
        return []
    offline = backend.context.with_settings(offline=True, mirror=())
    try:
        empty = open_wheel_backend(offline, Request.from_arguments([requirement]), dry_run=True).with_installed({})
        empty.resolve()
    except NoBuildError as refusal:
        if snapshots.load(
            DEFAULT_INDEX,
            member.package.name,
            [*map(Path, filter(None, [offline.settings.snapshots])), snapshots.SHIPPED],
        ):
            reasons = anonymous(" ".join(refusal.hints))
            message = sentence(refusal.message)
            return [replace(hearing.plain, message=message, reinstall_helps=False, fix=reasons)]
    except SmartinstallError:
        pass  # offline, nothing more is known
    return [hearing.plain]


def _alias(hearing: Hearing) -> list[Finding]:
    """A name that NumPy removed is mended where it is used, if that is the user's own code."""
    if not (hearing.place and hearing.log.calls_directly("numpy")):
        return _plain(hearing)
    finding = Finding(
        cause="not-an-install-problem",
        message=hearing.worded("The program uses np.{alias}, which NumPy has removed."),
        reinstall_helps=False,
        fix=hearing.in_program("write what NumPy's message suggests, such as float for np.float"),
    )
    return [finding]


def _djl(hearing: Hearing) -> list[Finding]:
    return [djl.explain(hearing.plain, hearing.log, hearing.case)]


JUDGES: dict[str, Callable[[Hearing], list[Finding]]] = {
    "": _plain,
    "gpu": _gpu,
    "checkpoint": _checkpoint,
    "placement": _placement,
    "kernels": _kernels,
    "driver": _driver,
    "libraries": _libraries,
    "wheel": _wheel,
    "alias": _alias,
    "djl": _djl,
}
