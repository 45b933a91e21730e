"""What one known message means on this machine.

The same message can have opposite cures: "Torch not compiled with CUDA enabled" calls for another build beside a GPU,
and for a change to the program without one. A symptom's `depends_on` names the handler that decides. A handler
prefers what the checks found in the environment, since that is more exact than a message.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from .._catalog.build import Build
from .._catalog.family import Answer, Family, SpecialCase, Symptom, in_range
from .._catalog.modules import module_table
from .._catalog.nvidia_libraries import NvidiaLibrary, nvidia_library
from .._environment.modules import owner_of
from .._formats.request import Request
from .._index import snapshots
from .._jobs.opening import open_job
from .._jobs.planning import plan
from .._machine.model import Gpu, Machine, architecture_of, cuda_level
from .._model.causes import Cause
from .._model.errors import NoBuildError, SmartinstallError
from .._model.text import dotted, listed, numbers
from .advice import for_shell, shown_folder
from .checks import NO_BUILD_FIXES, best_known_build_incompatibility, library_path, shadowing_finding
from .context import DoctorContext, Finding, sentence
from .logs import Log
from .symptoms import LogMatch, display_name, listed_distribution, shared_data
from .visibility import MASKS

_KEEP_A_BUILD_FROM_THE_GPU = (
    Cause.CLOBBERED_DISTRIBUTIONS,
    Cause.CPU_BUILD_ON_GPU_MACHINE,
    Cause.GPU_ARCH_UNSUPPORTED,
    Cause.DRIVER_TOO_OLD,
    Cause.DRIVER_BROKEN,
)
_LOWER_LIMIT = re.compile(r"least|minimum|later|newer|higher|above|greater|up|\+")
_UPPER_LIMIT = re.compile(r"most|less|lower|earlier|older|below")


@dataclass(frozen=True, kw_only=True)
class MatchContext:
    """One known message in a log, and all that may bear on it."""

    match: LogMatch
    log: Log
    doctor: DoctorContext
    environment_findings: Sequence[Finding]  # from the checks
    package: str  # the framework that printed the message; empty if nothing tells
    culprit: str  # the distribution that the log shows at fault; empty if it shows none
    is_own_test: bool = False  # the log is that of one of doctor's probes
    place: str  # where in the user's own code the error arose; empty if the log does not show that

    @property
    def symptom(self) -> Symptom:
        return self.match.symptom

    @property
    def family(self) -> Family | None:
        """The family that the message is about; torch if the log names none."""
        catalog = self.doctor.catalog
        member = catalog.member(self.package or catalog.reference_family.lead)
        return member.family if member else None

    @property
    def build(self) -> Build | None:
        """The installed build of the framework that printed the message."""
        return self.doctor.builds.get(self.package)

    @property
    def provider(self) -> str:
        """The distribution of the module that the message names."""
        return distribution_of(self.group("module"), self.doctor) if self.group("module") else ""

    @property
    def add_on(self) -> str:
        """The distribution at fault, unless that is the framework, a runtime library or the `provider` itself."""
        catalog = self.doctor.catalog
        name = self.culprit or self.symptom.package
        member = catalog.member(name)
        is_framework = member and member.is_lead and name == self.package
        return "" if is_framework or catalog.is_runtime(name) or name == self.provider else name

    def group(self, name: str) -> str:
        return self.match.groups.get(name, "")

    def with_groups(self, **groups: str) -> "MatchContext":
        return replace(self, match=self.match._replace(groups={**self.match.groups, **groups}))

    def format(self, template: str) -> str:
        values = defaultdict(str, self.match.groups)  # A group that only another pattern has stays empty.
        values.update(package=self.package or "framework", command=self.doctor.install_command(self.package))
        at_fault = self.add_on or self.provider or self.culprit
        values.update(distribution=at_fault or "the package in the traceback", provider=self.provider)
        return self.doctor.advice.in_template(template, values)

    def in_program(self, change: str) -> str:
        return f"In {self.place or 'the program'}: {change}."

    def device_advice(self, vendor: str = "") -> str:
        """How to make the program ask for the CPU or, if the framework can, for this vendor's GPU."""
        advice = shared_data().device_advice
        if self.package and self.family:
            for family in self.doctor.catalog.families.values():  # A user's family may have taken over a shipped lead.
                if family.lead == self.family.lead and family.device_advice:
                    advice = family.device_advice
        if vendor in advice:
            plain_text = advice[vendor].replace("{", "{{").replace("}", "}}")
            return self.in_program(f"{advice['cpu']}; {self.format(plain_text)}")
        return self.in_program(advice["cpu"])

    def found_in_environment(self, *causes: Cause) -> list[Finding]:
        """The checks' findings with these causes, about this family or about the machine."""
        subjects = ("", self.family.name) if self.family else ("",)
        found = [finding for finding in self.environment_findings if finding.cause in causes]
        if of_add_on := [finding for finding in found if finding.add_on and finding.add_on == self.add_on]:
            return of_add_on
        # Another package's fault explains a message only where the log does not show which package is at fault.
        return [finding for finding in found if finding.family in subjects and not (finding.add_on and self.culprit)]

    def finding(self, answer: Answer | None = None) -> Finding:
        """The finding that the data gives: the symptom's own, or that of one of its other answers."""
        answer = answer or self.symptom
        is_windows = self.doctor.machine.os == "windows" or self.log.is_from_windows
        fix = self.format((is_windows and answer.fix_on_windows) or answer.fix)
        pip_can_replace = self.build is not None and not self.doctor.belongs_to_conda(self.build.name)
        return Finding(
            cause=answer.cause,
            message=self.format(answer.message),
            reinstall_helps=answer.reinstall_helps,
            fix=self.in_program(fix) if answer.in_program else fix,
            family=self.family.name if self.family else "",
            repairable=answer.reinstall_helps and pip_can_replace,
            requires=self.symptom.requires,
            harmless=self.symptom.harmless and not self.symptom.depends_on,
            cure_is_unknown=self.symptom.unknown,
        )

    def no_build_finding(self, message: str, gpus: Sequence[Gpu], machine: Machine) -> Finding | None:
        """A finding that starts with `message`, if no build of the family can use any of these GPUs."""
        if not self.family or not gpus:
            return None
        limit, *others = (best_known_build_incompatibility(self.family, gpu, machine) for gpu in gpus)
        if limit is None or None in others:
            return None
        fix = self.format(NO_BUILD_FIXES[limit.cause])
        if limit.cause is Cause.GPU_ARCH_UNSUPPORTED:
            fix = f"{fix} {self.device_advice()}"
        return Finding(cause=limit.cause, message=f"{message} {limit.reason}", reinstall_helps=False, fix=fix)


def distribution_of(module: str, doctor: DoctorContext) -> str:
    """The installed distribution that has a module, or else the one that our tables name, or the module's namesake."""
    top = module.partition(".")[0]
    if owner := owner_of(top, doctor.distributions):
        return owner.name
    return listed_distribution(top) or canonicalize_name(top.strip("_"))


def handle(context: MatchContext) -> list[Finding]:
    """The findings for one message, most important first."""
    if context.is_own_test and context.symptom.in_own_test:
        return [context.finding(context.symptom.in_own_test)]
    for case in context.symptom.special_cases:
        if _applies(case, context):
            return [context.finding(case)]
    findings = HANDLERS[context.symptom.depends_on](context)
    # `in_package` replaces only the symptom's own answer. Any other answer is a handler's, which is more exact.
    if context.symptom.in_package and context.add_on and findings == [context.finding()]:
        return [replace(context.finding(context.symptom.in_package), repairable=False)]
    return findings


def _applies(case: SpecialCase, context: MatchContext) -> bool:
    log = context.log
    if case.if_exception_has and not (log.exception and case.if_exception_has in log.exception.text.lower()):
        return False
    if case.if_program_calls:
        return bool(context.place) and log.calls_directly(case.if_program_calls)
    return True


def _handle_module(context: MatchContext) -> list[Finding]:
    """A message names a missing module, which a stranger's package of that name on the index may not supply."""
    module = context.group("module")
    if (place := module_table().elsewhere.get(module)) and not context.group("name"):
        fix = f"It is not the package of that name on the index. Its makers publish it at {place}."
        return [replace(context.finding(), fix=fix)]
    return _handle_any_machine(context)


def _handle_requirement(context: MatchContext) -> list[Finding]:
    """A message asks for a version of something, as a requirement or in words."""
    if context.group("requirement"):
        return [context.finding()]
    specifier = _specifier_in_message(context)
    if of_system := shared_data().system_requirements.get(context.group("module").lower()):
        return [replace(context.with_groups(specifier=specifier).finding(of_system), repairable=False)]
    finding = context.with_groups(requirement=context.provider + specifier).finding()
    return [replace(finding, cause=Cause.NUMPY_ABI) if context.provider == "numpy" else finding]


def _specifier_in_message(context: MatchContext) -> str:
    """The versions that a message asks for, such as `>=2.1` for "2.1 or later"."""
    version, operator = context.group("version"), context.group("operator")
    words = f"{context.group('before')} {context.group('after')}".lower()
    if operator:
        further = re.findall(r"[<>!]=?\d[\w.]*", context.group("further").replace(" ", ""))
        return ",".join([f"{'==' if operator == '=' else operator}{version}", *further])
    if _LOWER_LIMIT.search(words):
        return f">={version}"
    if _UPPER_LIMIT.search(words):
        *start, last = numbers(version)  # "2.2 or less" includes 2.2.6.
        return f"<{dotted((*start, last + 1))}"
    return f"=={version.removesuffix('.*')}.*"


def _handle_any_machine(context: MatchContext) -> list[Finding]:
    cause = context.symptom.cause
    if cause in (Cause.OTHER, Cause.PACKAGE_CLASH):
        # These causes are so broad that a finding of the checks may have nothing to do with the message.
        return [context.finding()]
    return context.found_in_environment(cause) or [context.finding()]


# The program looked for a GPU and got none


def _handle_gpu(context: MatchContext) -> list[Finding]:
    if not context.symptom.with_gpu:
        return _why_no_gpu(context, context.finding())
    # The symptom's own fix works on any machine, but beside a GPU it is a workaround, so the real cause comes first.
    findings = _why_no_gpu(context, context.finding(context.symptom.with_gpu))
    return [*(finding for finding in findings if finding.cause is not Cause.GPU_CODE_WITHOUT_GPU), context.finding()]


def _why_no_gpu(context: MatchContext, default: Finding) -> list[Finding]:
    """`default` is the finding for a machine with a working GPU of the symptom's vendor."""
    doctor = context.doctor
    gpus = [gpu for gpu in doctor.machine.gpus if gpu.vendor == context.symptom.vendor]
    rocm_gpus = _gpus_for_rocm(context)
    has_declared_tag = doctor.target.declared and doctor.gpu_tag
    if not (gpus or rocm_gpus or has_declared_tag):
        return [_without_gpu(context)]
    hidden_gpus = [finding for finding in context.found_in_environment(Cause.OTHER) if not finding.family]
    if known := hidden_gpus + context.found_in_environment(*_KEEP_A_BUILD_FROM_THE_GPU):
        return known
    if no_build := context.no_build_finding(default.message, gpus, doctor.machine):
        return [no_build]
    if rocm_gpus and not gpus:
        is_cpu_build = default.cause is Cause.CPU_BUILD_ON_GPU_MACHINE
        finding = replace(
            default,
            cause=default.cause if is_cpu_build else Cause.GPU_ARCH_UNSUPPORTED,
            message=f"This build cannot use the {listed(rocm_gpus)}, which needs one for ROCm.",
            reinstall_helps=True,
            fix=context.format("Run {command}. If it is a ROCm build already, check that rocminfo lists the GPU."),
        )
        return [finding]
    return [_with_working_gpu(context, default)]


def _gpus_for_rocm(context: MatchContext) -> list[Gpu]:
    """The AMD cards that could serve a program that asks for CUDA, as ROCm builds answer to the name "cuda"."""
    machine, family = context.doctor.machine, context.family
    if context.symptom.vendor != "nvidia" or family is None:
        return []
    cards = [gpu for gpu in machine.gpus if gpu.vendor == "amd"]
    return [gpu for gpu in cards if not best_known_build_incompatibility(family, replace(gpu, problem=None), machine)]


def _with_working_gpu(context: MatchContext, finding: Finding) -> Finding:
    doctor, build = context.doctor, context.build
    masks = [mask for mask in MASKS.get(context.symptom.vendor, ()) if mask in os.environ]
    if finding.cause is Cause.DRIVER_BROKEN and masks and not doctor.target.declared:
        fix = f"Check that {listed(masks)} names a GPU that exists; they count from 0."
        return replace(finding, fix=f"{fix} {finding.fix}")
    if finding.cause is Cause.CPU_BUILD_ON_GPU_MACHINE and build and doctor.usable_gpus(build):
        fix = f"The {build} here suits the GPU, so give the program's own interpreter to --python."
        return replace(finding, fix=f"{fix} {finding.fix}", repairable=False)
    return finding


def _without_gpu(context: MatchContext) -> Finding:
    doctor, vendor = context.doctor, display_name(context.symptom.vendor)
    if context.symptom.harmless:
        return Finding(
            cause=Cause.NOT_AN_INSTALL_PROBLEM,
            message=f"{context.package} found no {vendor} GPU, as there is none here, so it uses the CPU.",
            reinstall_helps=False,
            fix="Nothing needs doing.",
            harmless=True,
        )
    other_vendor = next((gpu.vendor for gpu in doctor.machine.gpus if architecture_of(gpu)), "")
    fix = context.device_advice(other_vendor)
    if doctor.target.hints.container:
        fix += " In a container, the GPU must be passed in: docker run --gpus all."
    return Finding(
        cause=Cause.GPU_CODE_WITHOUT_GPU,
        message=f"The program asks for an {vendor} GPU, and this machine has none. "
        "No build and no CUDA toolkit can change that.",
        reinstall_helps=False,
        fix=fix,
    )


# The build does not suit the GPU or the driver


def _handle_kernels(context: MatchContext) -> list[Finding]:
    if known := context.found_in_environment(Cause.GPU_ARCH_UNSUPPORTED):
        return known
    finding, build = context.finding(), context.build
    gpus, machine = _hardware_in_message(context)
    if no_build := context.no_build_finding(finding.message, gpus, machine):
        return [replace(no_build, cause=finding.cause)]
    build_suits_gpus = build and gpus and len(context.doctor.usable_gpus(build)) == len(gpus)
    if build_suits_gpus and not context.group("capability"):
        message = f"{build} has kernels for the {listed(gpus)}, so a compiled extension lacks them."
        package = context.add_on or "the last package in the traceback"
        fix = f"Reinstall {package}, or compile it for this GPU, with --no-cache-dir."
        return [replace(finding, message=message, fix=fix, repairable=False)]
    return [finding]


def _handle_driver(context: MatchContext) -> list[Finding]:
    if known := context.found_in_environment(Cause.DRIVER_TOO_OLD):
        return known
    finding = context.finding()
    gpus, machine = _hardware_in_message(context)
    finding = context.no_build_finding(finding.message, gpus, machine) or finding
    if level := _cuda_level_in_message(context):
        finding = replace(finding, message=f"The driver is for CUDA {level}. {finding.message}")
    return [replace(finding, cause=Cause.DRIVER_TOO_OLD)]


def _handle_libcuda(context: MatchContext) -> list[Finding]:
    """The message says that libcuda and the kernel module differ. If NVML works, the program had a stray libcuda."""
    doctor, finding = context.doctor, context.finding()
    if known := context.found_in_environment(Cause.DRIVER_BROKEN):
        return known
    if doctor.target.declared or not any(gpu.vendor == "nvidia" for gpu in doctor.machine.gpus):
        return [finding]
    strays = [folder for folder in library_path() if _has_other_libcuda(folder, doctor.machine.nvidia_driver)]
    if strays:
        folder = shown_folder(strays[0])
        message = f"The driver works, but LD_LIBRARY_PATH puts the libcuda.so.1 in {folder} before its own."
        return [replace(finding, message=message, fix="Take that folder off LD_LIBRARY_PATH. A reboot will not help.")]
    fix = "If the error is still there, remove any other copy that `ldconfig -p` lists, such as cuda-compat's."
    return [replace(finding, message="The driver works now, so the program had another libcuda.so.1.", fix=fix)]


def _has_other_libcuda(folder: Path, driver: str | None) -> bool:
    """The driver's own libcuda.so.1 is a link to a file with the driver's version in its name."""
    library = folder / "libcuda.so.1"
    return os.path.exists(library) and not os.path.realpath(library).endswith(f".so.{driver}")  # noqa: PTH110


def _hardware_in_message(context: MatchContext) -> tuple[list[Gpu], Machine]:
    """The GPUs and the machine that a message is about. The capability or driver that it names overrides ours."""
    vendor, machine = context.symptom.vendor, context.doctor.machine
    gpus = [replace(gpu, problem=None) for gpu in machine.gpus if gpu.vendor == vendor]
    if digits := re.sub(r"\D", "", context.group("capability")):
        arch = dotted(divmod(int(digits), 10))  # The message may say sm_86 or 8.6.
        gpus = [gpu for gpu in gpus if gpu.arch == arch] or [Gpu(vendor=vendor, name="GPU", arch=arch)]
    if vendor == "nvidia" and not machine.nvidia_driver and not machine.jetson_l4t:
        machine = replace(machine, cuda_level="99.0")  # An unknown driver rules no build out.
    if level := _cuda_level_in_message(context):
        machine = replace(machine, nvidia_driver=None, cuda_level=level)
        gpus = gpus or [Gpu(vendor=vendor, name="GPU")]
    if machine.os == "macos":  # No Mac has such a GPU, so the log comes from another computer.
        machine = replace(machine, os="linux", arch="x86_64")
    return gpus, machine


def _cuda_level_in_message(context: MatchContext) -> str | None:
    """The CUDA release that the message gives for the driver, as 12.4 for 12040."""
    level = context.group("level")
    if not level.isdecimal():
        return None
    major, rest = divmod(int(level), 1000)
    return f"{major}.{rest // 10}"


# A library of CUDA, ROCm or oneAPI is missing or of the wrong version


def _handle_libraries(context: MatchContext) -> list[Finding]:
    doctor, finding = context.doctor, context.finding()
    gpus = [gpu for gpu in doctor.machine.gpus if gpu.vendor == context.symptom.vendor]
    if doctor.machine.gpus and not gpus and not doctor.gpu_tag:
        return [_for_another_vendor(context, finding)]
    if shadowing := shadowing_finding(doctor):
        return [replace(shadowing, cause=finding.cause)]
    causes = Cause.MISSING_CUDA_LIBRARY, Cause.CLOBBERED_DISTRIBUTIONS, Cause.FAMILY_MISMATCH
    if known := context.found_in_environment(*causes):
        return known
    library = nvidia_library(context.group("library"))
    has_gpu = doctor.machine.gpus or doctor.gpu_tag
    framework_is_blameless = context.add_on or (has_gpu and not context.package)
    if library and finding.cause is Cause.MISSING_CUDA_LIBRARY and framework_is_blameless:
        return [_without_library(context, library, finding)]
    if finding.reinstall_helps and not has_gpu:
        command = doctor.advice.smartinstall(context.package or "PACKAGE", machine="cpu")
        fix = f"This machine has no GPU, so take the CPU build, if there is one: `{command}`."
        return [replace(finding, fix=fix)]
    if no_build := context.no_build_finding(finding.message, gpus, doctor.machine):
        return [replace(no_build, cause=finding.cause)]
    return [finding]


def _for_another_vendor(context: MatchContext, finding: Finding) -> Finding:
    """The finding where the library is of no use to this machine's GPUs, so that supplying it would cure nothing."""
    doctor, name = context.doctor, context.add_on or context.package
    vendors = listed(display_name(gpu.vendor) for gpu in doctor.machine.gpus)
    return replace(
        finding,
        cause=Cause.GPU_ARCH_UNSUPPORTED,
        message=f"{name or 'A package'} needs {context.group('library') or 'a library'}, so it is a build for "
        f"{display_name(context.symptom.vendor)}'s GPUs, and this machine has {vendors}'s.",
        reinstall_helps=True,
        fix=f"Run {doctor.install_command(name)}, which takes a build for this machine if there is one.",
        cure_is_unknown=False,
    )


def _without_library(context: MatchContext, library: NvidiaLibrary, finding: Finding) -> Finding:
    """The finding where a package outside the families lacks a library, so that no framework's build is to blame."""
    doctor, name = context.doctor, context.add_on
    level = cuda_level(doctor.machine)
    majors = [major for major in library.cuda_majors if not level or major <= level[0]] or library.cuda_majors
    wheel = library.requirement(majors[-1]) if majors else None
    cures = []
    if name:
        command = doctor.advice.smartinstall(name) if wheel else doctor.advice.smartinstall("-U", name)
        cures.append(f"Run `{command}`, with torch in the request if you use that, so that both get one CUDA major.")
    if wheel:
        cures.append(f"{library.loader_name} is in the wheel {wheel}, which {doctor.fix_command} adds and makes found.")
    else:
        cures.append(f"No wheel has {library.loader_name}: it takes a CUDA toolkit of that time, or a later package.")
    if not name:
        cures.append(f"`{doctor.advice.smartinstall('doctor')}` names the package that needs it.")
    message = f"{name or 'A package'} needs {library.title} ({library.loader_name}), and does not find it."
    return replace(finding, message=message, fix=" ".join(cures), family="", repairable=False)


# An installer found no wheel


def _handle_wheel(context: MatchContext) -> list[Finding]:
    """Ask the resolver, from the index snapshots alone, whether smartinstall would find a wheel."""
    if version := context.group("version"):
        context = context.with_groups(requirement=f"{context.group('requirement')}=={version}")
    requirement = context.group("requirement")
    name = canonicalize_name(re.split(r"[^\w.-]", requirement)[0])
    member = context.doctor.catalog.member(name)
    if member is None:  # Only the index knows an ordinary package's wheels, and an unlisted name may be a typo.
        if not listed_distribution(name):
            return []
        return [replace(context.finding(), reinstall_helps=False, cure_is_unknown=True)]
    offline = context.doctor.job.context.with_settings(offline=True, mirror=())
    try:
        job = open_job(offline, Request.from_arguments([requirement]), installs_nothing=True)
        plan(job.with_installed({}))
    except NoBuildError as refusal:
        if _has_snapshot(member.package.name, context.doctor):  # With no snapshot, a refusal proves nothing.
            # `anonymous` would cut the paths in the hints' commands, so only the home folder is hidden.
            message, fix = sentence(refusal.message), " ".join(refusal.hints).replace(f" {Path.home()}/", " ~/")
            return [replace(context.finding(), message=message, reinstall_helps=False, fix=fix)]
    except SmartinstallError:
        pass  # Nothing more can be learnt offline.
    return [context.finding()]


def _has_snapshot(package: str, doctor: DoctorContext) -> bool:
    folders = [snapshots.SHIPPED]
    if doctor.settings.snapshots:
        folders.insert(0, Path(doctor.settings.snapshots))
    return bool(snapshots.load(snapshots.DEFAULT_INDEX, package, folders))


# Deep Java Library could not load its native framework


def _handle_djl(context: MatchContext) -> list[Finding]:
    machine, djl = context.doctor.machine, shared_data().djl
    found = re.search(djl.release_pattern, context.log.text)
    release = Version(next(filter(None, found.groups()))) if found else None
    is_old_macos = machine.os == "macos" and (0,) < numbers(machine.os_version or "") < numbers(djl.needs_macos)
    is_intel_mac = (machine.os, machine.arch) == ("macos", "x86_64")
    if is_old_macos:
        finding, release = context.finding(djl.old_macos), Version(djl.last_for_old_macos)
    elif is_intel_mac and not (release and in_range(release, djl.on_intel_macs)):
        finding = context.finding(djl.intel_mac)
    elif machine.os == "windows":
        finding = replace(context.finding(), fix=djl.windows_fix)
    else:
        finding = context.finding()
    if advice := _djl_with_installed_build(release, context.doctor):
        finding = replace(finding, fix=f"{finding.fix} {advice}")
    return [finding]


def _djl_with_installed_build(release: Version | None, doctor: DoctorContext) -> str:
    """How to point this release of DJL at the installed framework, or why that cannot work."""
    djl = shared_data().djl
    build = doctor.builds.get(djl.package)
    if build is None or build.variant.kind not in djl.variants:
        return ""
    accepts = {
        releases: versions
        for releases, versions in djl.accepts.items()
        if release is None or in_range(release, releases)
    }
    for releases, versions in accepts.items():
        if str(build.release) in versions:
            folder = doctor.distributions[build.name].info.parent / djl.library_folder
            variables = djl.variables.format(folder=for_shell(folder), version=build.release, variant=build.variant)
            return f"DJL {release or releases} can use the installed {djl.package}, with {variables}"
    if release is None or not accepts:
        return ""
    accepted = listed((version for versions in accepts.values() for version in versions), "or")
    return f"DJL {release} takes {djl.package} {accepted}, not the installed {build.release}."


HANDLERS: dict[str, Callable[[MatchContext], list[Finding]]] = {
    "": _handle_any_machine,
    "gpu": _handle_gpu,
    "kernels": _handle_kernels,
    "driver": _handle_driver,
    "libcuda": _handle_libcuda,
    "libraries": _handle_libraries,
    "wheel": _handle_wheel,
    "module": _handle_module,
    "requirement": _handle_requirement,
    "djl": _handle_djl,
}
