"""Explain a log: one that the user pasted, or the output of a probe that failed."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from packaging.utils import canonicalize_name

from .._catalog.build import Build
from .._catalog.family import Symptom, matches
from .._environment.modules import owner_of
from .._machine.model import Machine
from .._model.causes import Cause
from .checks import check_environment, shadowing_finding, truncated_libraries
from .context import DoctorContext, Finding, Report
from .handlers import MatchContext, distribution_of, handle
from .import_failure import NO_MODULE
from .logs import Log, anonymous
from .probes import ProbeResult
from .symptoms import LogMatch, all_symptoms, listed_distribution, match_symptoms, shared_data

# The path of a compiled file that a loader complains of, without its suffixes: ld.so's, dyld's and Windows'.
_COMPILED_FILE = re.compile(
    r"(?<![^\s'\"(:])([^\s'\"(:]{1,400}?)(?:\.[\w-]{1,40})?\.so: undefined symbol"
    r"|dlopen\(([^,\n]{1,400}?)(?:\.[\w-]{1,40})?\.(?:so|dylib),"
    r"|(?:Error loading|find module|load this library:|to load)\s+['\"]?([^'\"\n]{1,400}?)\.(?:dll|pyd)\b"
)
_WINDOWS_MODULE = re.compile(r"DLL load failed while importing (\w{1,80})", re.I)
_FRAME_PATH = re.compile(r"File \"?([^\"\n]{1,500}?\.py)\b")
_BELOW_PACKAGES = re.compile(r"(?:site|dist)-packages>?/(\w+)")
# Code that loads other packages' libraries, and so is not at fault where it is the innermost frame.
_LOADS_FOR_OTHERS = re.compile(
    r"-packages/(?:torch/(?:_ops|_classes|_library|library|autograd/function)|pkg_resources)\b"
)
_ABOUT_A_PACKAGE = ("module", "requirement")  # the values of `depends_on` whose group `module` names a package


def explain_log(log: Log, doctor: DoctorContext) -> Report:
    environment_findings = check_environment(doctor).findings
    log_matches, package = _matches_in(log, doctor, all_symptoms(doctor.catalog)), _guess_package(log, doctor)
    findings = _findings_for(log_matches, log, doctor, environment_findings, package)
    has_problem = not all(finding.harmless for finding in findings)
    if not has_problem or (log.exception and not any(match.fatal for match in log_matches)):
        if of_class := _class_of_error(log, doctor, package):
            findings.insert(0, of_class)
        elif log.exception or not findings:
            findings.insert(0, _unknown_error(log, doctor))
    notes = list(doctor.target.assumptions)
    if log.abridged:
        notes.append("The log is long, so its middle was searched only for new and alarming lines.")
    if set(environment_findings) - set(findings):
        notes.append(f"The environment has other problems too; `{doctor.advice.smartinstall('doctor')}` lists them.")
    return Report(findings=tuple(findings), notes=tuple(notes), machine=doctor.machine)


def _matches_in(log: Log, doctor: DoctorContext, symptoms: Iterable[Symptom]) -> list[LogMatch]:
    kinds = _kinds_of(doctor.machine)
    for_machine = (symptom for symptom in symptoms if not symptom.only_on or symptom.only_on in kinds)
    return [match for match in match_symptoms(log, for_machine) if _has_known_subject(match, log, doctor)]


def _kinds_of(machine: Machine) -> set[str]:
    """The values of `only_on` that a machine meets. An integrated GPU counts only where there is no other."""
    kinds = {gpu.vendor for gpu in machine.gpus if not gpu.integrated} or {gpu.vendor for gpu in machine.gpus}
    if machine.jetson_l4t:
        kinds.add("jetson")
    if (machine.os, machine.arch) == ("linux", "aarch64"):
        kinds.add("arm-linux")
    return kinds


def _has_known_subject(match: LogMatch, log: Log, doctor: DoctorContext) -> bool:
    """False for a message about a module of the user's program, or about a word that only looks like a package."""
    depends_on, module = match.symptom.depends_on, match.groups.get("module")
    if depends_on not in _ABOUT_A_PACKAGE or not module:
        return True
    is_of_system = depends_on == "requirement" and module.lower() in shared_data().system_requirements
    return is_of_system or _is_known_module(module, log, doctor)


def _class_of_error(log: Log, doctor: DoctorContext, package: str) -> Finding | None:
    """What the first catch-all says. The error counts as known only if the log shows which package is at fault."""
    for match in _matches_in(log, doctor, shared_data().catch_alls):
        if match.fatal or not log.exception:
            (finding,) = _findings_for([match], log, doctor, (), package)
            has_culprit = bool(match.symptom.in_package and _find_culprit(log, doctor))
            return replace(finding, cure_is_unknown=True, known=has_culprit)
    return None


def _unknown_error(log: Log, doctor: DoctorContext) -> Finding:
    if found := NO_MODULE.search(log.exception.text if log.exception else log.tail):
        return _unknown_module(found[1], doctor)
    what = log.exception.name if log.exception else "message"
    if log.place:
        what += f" from {log.place}"
    return Finding(
        cause=Cause.OTHER,
        message=f"doctor does not know this {what}.",
        reinstall_helps=False,
        fix=f"`{doctor.advice.smartinstall('doctor')}` tests the environment.",
        cure_is_unknown=True,
        known=False,
    )


def _unknown_module(module: str, doctor: DoctorContext) -> Finding:
    """No package is named, as a stranger may hold the module's name on the index."""
    return Finding(
        cause=Cause.OTHER,
        message=f"The Python that ran the program has no module {module}, and doctor knows no package that has it.",
        reinstall_helps=False,
        fix=(
            "If it is the project's own, run the program from the project's folder. Otherwise its README should name"
            f" the package. `{doctor.advice.smartinstall('sync')}` in that folder sees to both where it can."
        ),
        cure_is_unknown=True,
    )


def _guess_package(log: Log, doctor: DoctorContext) -> str:
    """The framework that a log is about: the traceback's innermost, or else the one named most, or any installed."""
    families = doctor.catalog.families.values()
    by_module = {package.module or name: name for family in families for name, package in family.packages.items()}
    for module in log.modules:
        if module in by_module:
            return by_module[module]
    words: dict[str, set[str]] = {}
    for family in families:
        words.setdefault(family.lead, {family.lead}).update(family.log_words)
    text = log.on_one_line.lower()
    mentions = {lead: sum(map(text.count, words[lead])) for lead in words}
    most_named = max(mentions, key=mentions.__getitem__)
    if mentions[most_named]:
        return most_named
    return next(iter(doctor.builds), "")


def _findings_for(
    log_matches: Sequence[LogMatch],
    log: Log,
    doctor: DoctorContext,
    environment_findings: Sequence[Finding],
    package: str,
    *,
    is_own_test: bool = False,
) -> list[Finding]:
    """Ask each match's handler. `package` is the framework that the log is about, for a message that names none."""
    knows_exception = any(match.fatal for match in log_matches)
    results, culprit = [], _find_culprit(log, doctor) if log_matches else ""
    for match in log_matches:
        # The traceback belongs to the exception, so it does not show where an earlier warning arose.
        traceback_applies = match.fatal or not log.exception or (knows_exception and match.symptom.in_program)
        context = MatchContext(
            match=match,
            log=log,
            doctor=doctor,
            environment_findings=environment_findings,
            package=match.groups.get("package", "").lower() or match.symptom.package or package,
            is_own_test=is_own_test,
            culprit=culprit if traceback_applies else "",
            place=log.place if traceback_applies else "",
        )
        results += [(match, finding) for finding in handle(context)]
    return _most_important(results)


def _most_important(results: Sequence[tuple[LogMatch, Finding]]) -> list[Finding]:
    """One finding of each cause, leaving out those that are only the effect of another.

    The causes of the exception come first, and harmless notices last. Otherwise the symptoms' order holds.
    """
    roots = [(match, finding.cause) for match, finding in results if not match.symptom.follows and not finding.harmless]
    fatal_causes = {finding.cause for match, finding in results if match.fatal}
    by_cause: dict[Cause, Finding] = {}
    for match, finding in sorted(results, key=lambda pair: (pair[1].harmless, pair[1].cause not in fatal_causes)):
        # An exception that names the package which is missing or unsuitable is no effect of an earlier warning.
        stands_alone = match.fatal and match.symptom.depends_on in _ABOUT_A_PACKAGE
        root_causes = (cause for root, cause in roots if root.fatal or not stands_alone)
        is_effect = any(matches(cause.value, match.symptom.follows) for cause in root_causes)
        if not is_effect or finding.cause is Cause.GPU_CODE_WITHOUT_GPU:  # No other fault explains an absent GPU.
            by_cause.setdefault(finding.cause, finding)
    return list(by_cause.values())


def known_problems(
    result: ProbeResult, doctor: DoctorContext, known: Sequence[Finding], package: str = ""
) -> list[Finding]:
    """What the symptoms say of a probe that failed. `package` is the framework that the probe tested, if any."""
    log = Log(f"{result.log[-(2**20) :]}\n{result.error}")
    # The callers explain a wholly missing module, or a name that the tested package lacks, better than a symptom does.
    log_matches = [
        match
        for match in _matches_in(log, doctor, all_symptoms(doctor.catalog))
        if match.symptom.depends_on != "module" or ("name" in match.groups and match.groups["module"] != package)
    ]
    findings = _findings_for(log_matches, log, doctor, known, package or _guess_package(log, doctor), is_own_test=True)
    return [finding for finding in findings if not finding.harmless]


def explain_computation(
    builds: Sequence[Build], statement: str, result: ProbeResult, doctor: DoctorContext, known: Sequence[Finding]
) -> list[Finding]:
    """What a failed test computation adds to the findings that are `known` already. `statement` says how it failed."""
    lead = builds[0]
    if any(finding.family == lead.family.name for finding in known):
        return []
    findings = known_problems(result, doctor, known, lead.package)
    if any(finding.cause is not Cause.OTHER for finding in findings):
        return findings
    if truncated := truncated_libraries(builds, doctor):
        finding = doctor.reinstall_finding(Cause.CLOBBERED_DISTRIBUTIONS, " ".join(truncated.values()), lead)
        return [replace(finding, damaged=tuple(truncated))]
    shadowing = shadowing_finding(doctor)
    if shadowing and all(finding.cure_is_unknown for finding in findings):
        return [shadowing]
    if findings:
        return findings
    if result.exception == "ModuleNotFoundError":
        return [doctor.reinstall_finding(Cause.OTHER, f"{lead} lacks a dependency: {anonymous(result.error)}.", lead)]
    message = f"{anonymous(statement).rstrip('.')}. doctor does not know the cause."
    finding = unknown_failure(message, ", ".join(map(doctor.import_name, builds)), result, doctor)
    return [replace(finding, family=lead.family.name)]


def unknown_failure(message: str, modules: str, result: ProbeResult, doctor: DoctorContext) -> Finding:
    """The finding for a probe whose error no symptom matches. Importing the `modules` should show the error again."""
    fix = f"To see all of it, run `{doctor.advice.python('-X', 'faulthandler', '-c', f'import {modules}')}`."
    if result.timed_out:
        fix += " A first start can be slow; --verify-timeout allows longer."
    return Finding(
        cause=Cause.OTHER, message=message, reinstall_helps=False, fix=fix, cure_is_unknown=True, known=False
    )


# Finding the distribution at fault, so that one symptom can serve every package


def _is_known_module(module: str, log: Log, doctor: DoctorContext) -> bool:
    """Whether a module surely belongs to a distribution, and not to the user's program or to Python."""
    top = module.partition(".")[0]
    is_listed = bool(listed_distribution(top))
    is_in_catalog = doctor.catalog.member(canonicalize_name(top)) is not None
    return is_listed or is_in_catalog or top in log.modules or owner_of(top, doctor.distributions) is not None


def _find_culprit(log: Log, doctor: DoctorContext) -> str:
    """The distribution whose file failed to load, or else that of the innermost frame. Empty for the user's code."""
    text = re.sub(r"\\+", "/", log.tail)
    files = ["".join(groups) for groups in _COMPILED_FILE.findall(text)]  # Only one of the loaders' forms has matched.
    frames = [path for path in _FRAME_PATH.findall(text) if not _LOADS_FOR_OTHERS.search(path)]
    frames = [path for path in frames if not re.search(r"/(?:importlib|ctypes)/", path)]
    modules = [*(_module_of(path, log, doctor) for path in files), *_WINDOWS_MODULE.findall(text)]
    modules = [module for module in modules if module and _is_known_module(module, log, doctor)]
    modules += [_module_of(path, log, doctor) for path in frames[-1:]]
    return distribution_of(modules[0], doctor) if modules and modules[0] else ""


def _module_of(path: str, log: Log, doctor: DoctorContext) -> str:
    """The top-level module of a file. Outside site-packages, as in a checkout, only a known name counts."""
    if found := _BELOW_PACKAGES.search(path):
        return found[1]
    *folders, name = path.split("/")
    # The user's own Python files may be called anything, so only a compiled file's name counts.
    names = folders if name.endswith(".py") else [*folders, name]
    return next((part for part in reversed(names) if part.isidentifier() and _is_known_module(part, log, doctor)), "")
