"""From a log to findings. One message has opposite cures on different machines, so the machine decides."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from .._catalog.model import Family, matches
from .._errors import NoBuildError, SmartinstallError
from .._hardware.variant import CPU
from .._index.snapshots import DEFAULT_INDEX
from .._job import Job
from .._machine.model import Gpu, Machine
from .._manifests.request import Request
from .._text import dotted, listed
from . import djl
from .case import Case
from .checks import driven, shadowed_libraries
from .finding import Finding, sentence
from .logs import Log, anonymous
from .outlook import WAYS_OUT, outlook
from .proof import MASKS
from .symptoms import Clue, knowledge, recognise

_NO_GPU = "gpu-code-on-machine-without-gpu"
_HIDES_THE_GPU = ("clobbered-distributions", "cpu-build-on-gpu-machine", "gpu-arch-unsupported", "driver-*")


@dataclass(frozen=True)
class Hearing:
    """One recognised message, and all that may bear on it."""

    clue: Clue
    case: Case
    log: Log
    package: str  # empty if nothing tells
    place: str  # in the user's own code, if the log shows it
    known: Sequence[Finding]  # what the checks of the environment found

    @property
    def family(self) -> Family | None:
        member = self.case.job.catalog.member(self.package or "torch")  # its builds reach the most GPUs
        return member.family if member else None

    def worded(self, template: str) -> str:
        values = self.clue.details.copy()
        values.update(package=self.package or "framework", command=self.case.command(self.package))
        return template.format_map(values)

    def in_program(self, change: str) -> str:
        return f"In {self.place}: {change}." if self.place else f"In the program: {change}."

    def on_device(self, vendor: str = "cpu") -> str:
        """The change that makes the program ask for another device."""
        devices = knowledge()["devices"]
        own = devices.get(self.family.lead if self.family and self.package else "", devices["other"])
        return self.in_program(own["cpu"] + (f"; {own[vendor]}" if vendor != "cpu" and vendor in own else ""))

    def seen(self, *causes: str) -> list[Finding]:
        """The environment's own evidence, which is more exact than a message."""
        ours = ("", self.family.name) if self.family else ("",)
        return [each for each in self.known if each.family in ours and matches(each.cause, causes)]

    @property
    def plain(self) -> Finding:
        """The symptom as the data words it."""
        symptom, fix = self.clue.symptom, self.worded(self.clue.symptom.fix)
        build = self.case.builds.get(self.package)
        return Finding(
            cause=symptom.cause,
            message=self.worded(symptom.message),
            reinstall_helps=symptom.reinstall_helps,
            fix=self.in_program(fix) if symptom.in_program else fix,
            family=self.family.name if self.family else "",
            repairable=bool(symptom.reinstall_helps and build and not self.case.is_condas(build.name)),
            requires=tuple(symptom.requires.split()),
            harmless=symptom.harmless and not symptom.depends_on,
        )

    def hopeless(self, gpus: Sequence[Gpu], machine: Machine) -> Finding | None:
        """A finding if no build at all computes on any of these GPUs."""
        limits = [outlook(self.family, gpu, machine) for gpu in gpus] if self.family else []
        if not limits or not limits[0] or not all(limits):
            return None
        cause, reason = limits[0]
        fix = self.worded(WAYS_OUT[cause]) + f" {self.on_device()}" * (cause == "gpu-arch-unsupported")
        return Finding(cause=cause, message=f"{self.plain.message} {reason}", reinstall_helps=False, fix=fix)


def interpret(log: Log, case: Case, known: Sequence[Finding] = (), package: str = "") -> list[Finding]:
    """Most important first, and one of each cause. `package` is the one whose log it is, if that is known."""
    clues, place = recognise(log), log.place
    package = package or _framework(log, case)
    heard = []
    for clue in clues:
        hearing = Hearing(
            clue, case, log, clue.details["package"].lower() or clue.symptom.package or package, place, known
        )
        heard += [(clue, finding) for finding in _JUDGES[clue.symptom.depends_on](hearing)]

    def is_effect(clue: Clue, finding: Finding) -> bool:
        causes = (each.cause for other, each in heard if not other.symptom.follows and not each.harmless)
        return finding.cause != _NO_GPU and any(matches(c, clue.symptom.follows.split()) for c in causes)

    by_cause: dict[str, Finding] = {}
    fatal = {finding.cause for clue, finding in heard if clue.fatal}
    for clue, finding in sorted(heard, key=lambda pair: (pair[1].harmless, pair[1].cause not in fatal)):
        if not is_effect(clue, finding):
            by_cause.setdefault(finding.cause, finding)
    return list(by_cause.values())


def _framework(log: Log, case: Case) -> str:
    """The innermost one in the traceback, else the one named most, else what is installed."""
    catalog = case.job.catalog
    modules = {
        package.module or name: name
        for family in catalog.families.values()
        for name, package in family.packages.items()
    }
    text, words = log.flowed.lower(), knowledge()["words"]
    leads = [family.lead for family in catalog.families.values()]
    counts = {lead: sum(map(text.count, [lead, *words.get(lead, ())])) for lead in leads}
    candidates = [
        *(modules[module] for module in log.modules if module in modules),
        *sorted(filter(counts.get, leads), key=lambda lead: -counts[lead]),
        *case.builds,
    ]
    return next(iter(candidates), "")


def _plain(hearing: Hearing) -> list[Finding]:
    cause = hearing.clue.symptom.cause
    return (hearing.seen(cause) if cause != "other" else []) or [hearing.plain]


def _gpu(hearing: Hearing) -> list[Finding]:
    """The program looked for a GPU and got none."""
    case, symptom = hearing.case, hearing.clue.symptom
    machine, tag, family = case.machine, case.job.target.tag, hearing.family
    asked = [gpu for gpu in machine.gpus if gpu.vendor == symptom.vendor]
    # ROCm builds answer to the name "cuda".
    radeons = [
        gpu
        for gpu in machine.gpus
        if (gpu.vendor, symptom.vendor) == ("amd", "nvidia") and not gpu.integrated
        if family and not outlook(family, replace(gpu, problem=None), machine)
    ]
    if not (asked or radeons or (tag and tag != CPU and case.job.target.declared)):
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
    if finding.cause == "driver-broken" and masks and not case.job.target.declared:
        fix = f"Check that {listed(masks)} names a GPU that exists; they count from 0. {finding.fix}"
        return replace(finding, fix=fix)
    build = case.builds.get(hearing.package)
    if finding.cause == "cpu-build-on-gpu-machine" and build and driven(build, case):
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
    others = [gpu.vendor for gpu in machine.gpus if gpu.target]
    passed = " In a container, the GPU must be passed in: docker run --gpus all."
    return Finding(
        cause=_NO_GPU,
        message=f"The program asks for an {maker} GPU, and this machine has none. "
        "No build and no CUDA toolkit can change that.",
        reinstall_helps=False,
        fix=hearing.on_device(*others[:1]) + passed * hearing.case.job.target.surroundings.container,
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
    return [*(finding for finding in why if finding.cause != _NO_GPU), hearing.plain]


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
    if build and gpus and len(driven(build, hearing.case)) == len(gpus) and not hearing.clue.details["capability"]:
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
    if finding.reinstall_helps and not case.machine.gpus and case.job.target.tag in (None, CPU):
        command = f"`smartinstall --machine cpu {hearing.package or 'PACKAGE'}`"
        fix = f"This machine has no GPU, so take the CPU build, if there is one: {command}."
        return [replace(finding, fix=fix)]
    gpus = [gpu for gpu in case.machine.gpus if gpu.vendor == "nvidia"]
    hopeless = hearing.hopeless(gpus, case.machine)
    return [replace(hopeless, cause=finding.cause) if hopeless else finding]


def shadowing(libraries: Sequence[str]) -> Finding:
    return Finding(
        cause="other",
        message=f"LD_LIBRARY_PATH puts another {listed(libraries[:3])} before this environment's own.",
        reinstall_helps=False,
        fix="Take the system's CUDA folders off LD_LIBRARY_PATH.",
    )


def _wheel(hearing: Hearing) -> list[Finding]:
    """An installer found nothing. Ask the resolver, from the snapshots, whether we would."""
    job, requirement = hearing.case.job, hearing.clue.details["requirement"]
    member = job.catalog.member(re.split(r"[^\w.-]", requirement)[0].lower().replace("_", "-"))
    if member is None:
        return []
    settings = replace(job.settings, offline=True, mirror=())
    try:
        Job(settings, Request.from_arguments([requirement, "--ignore-installed"]), installing=False).resolve()
    except NoBuildError as refusal:
        if job.indexes().snapshot(DEFAULT_INDEX, member.package.name):
            reasons = anonymous(" ".join(refusal.hints))
            message = sentence(refusal.message)
            return [replace(hearing.plain, message=message, reinstall_helps=False, fix=reasons)]
    except SmartinstallError:
        pass  # offline, nothing more is known
    return [hearing.plain]


def _djl(hearing: Hearing) -> list[Finding]:
    return [djl.explain(hearing.plain, hearing.log, hearing.case)]


_JUDGES: dict[str, Callable[[Hearing], list[Finding]]] = {
    "": _plain,
    "gpu": _gpu,
    "checkpoint": _checkpoint,
    "kernels": _kernels,
    "driver": _driver,
    "libraries": _libraries,
    "wheel": _wheel,
    "djl": _djl,
}
