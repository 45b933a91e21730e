"""Doctor's three questions: is this environment well, what does this log mean, and why did this test fail?"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from .._catalog.fit import gpu_obstacle
from .._job import Job
from .._target import find_target
from .case import Case
from .checks import check, shadowed_libraries
from .finding import Finding, Report
from .logs import Log, anonymous
from .proof import Proof, hiding_mask, prove
from .verdicts import interpret, shadowing


def examine(case: Case) -> Report:
    """The checks, then each family's test computation in a child process."""
    job, report = case.job, _checked(case)
    python, timeout = job.environment.executable, job.settings.verify_timeout
    here = case.machine
    if job.target.declared and case.families:
        here = find_target(replace(job.settings, machine=()), job.environment.interpreter).machine
    for family, builds in case.families.items():
        lead = builds[0]
        if lead.package != family.lead or not family.packages[lead.package].proof:
            continue
        gpus = [gpu for gpu in here.gpus if not gpu_obstacle(lead, gpu, here)]
        gpus = [] if hiding_mask(gpus) else gpus
        if lead.facts.needs_gpu and not gpus:
            report.tests.append(f"{lead.package} was not tested: it needs a GPU that it can use")
            continue
        proof = prove(builds, gpus, here, python, timeout=timeout)
        report.tests.append(anonymous(str(proof)) if proof.failure else str(proof))
        if proof.failure:
            report.findings += _failed(proof, case, report.findings)
    if not case.builds:
        elsewhere = "The environment is not for that machine, so it was not examined."
        report.notes.append("No framework is installed here." if job.is_for_environment else elsewhere)
    report.findings = list(dict.fromkeys(report.findings))
    return report


def explain_log(log: Log, case: Case) -> Report:
    known = _checked(case).findings
    findings, exception = interpret(log, case, known), log.failure[0]
    if all(finding.harmless for finding in findings) and (exception or not findings):
        where = f" from {log.place}" if log.place else ""
        unknown = Finding(
            cause="other",
            message=f"doctor does not know this {exception or 'message'}{where}.",
            reinstall_helps=False,
            fix="Nothing in it points to the install; `smartinstall doctor` tests the environment.",
        )
        findings.insert(0, unknown)
    notes = list(case.job.target.assumptions)
    notes += ["The log is long, so only its first and last megabyte were read."] * log.abridged
    if set(known) - set(findings):
        notes.append("The environment has other problems too; `smartinstall doctor` lists them.")
    return Report(findings, notes)


def explain_failures(proofs: Iterable[Proof], job: Job) -> list[Finding]:
    """For test computations that failed right after an install."""
    case = Case(job, job.distributions())
    findings = _checked(case).findings
    for proof in proofs:
        findings += _failed(proof, case, findings)
    return list(dict.fromkeys(findings))


def _checked(case: Case) -> Report:
    results = list(dict.fromkeys(check(case)))
    notes = [*case.job.target.assumptions, *(result for result in results if isinstance(result, str))]
    if shadowed := shadowed_libraries(case):
        finding = shadowing(shadowed)
        notes.append(f"{finding.message} {finding.fix}")
    return Report([result for result in results if isinstance(result, Finding)], notes)


def _failed(proof: Proof, case: Case, known: Sequence[Finding]) -> list[Finding]:
    """What a failed computation adds to what is known."""
    lead = proof.builds[0]
    if any(finding.family == lead.family.name for finding in known):
        return []
    log = Log(f"{proof.output[-(2**20) :]}\n{proof.failure}")
    findings = [finding for finding in interpret(log, case, known, lead.package) if not finding.harmless]
    if not findings and (shadowed := shadowed_libraries(case)):
        return [shadowing(shadowed)]
    if not findings and proof.failure.startswith("ModuleNotFoundError"):
        return [case.reinstall("other", f"{lead} lacks a dependency: {anonymous(proof.failure)}.", lead)]
    unknown = Finding(
        cause="other",
        message=f"{anonymous(str(proof)).rstrip('.')}. doctor does not know the cause.",
        reinstall_helps=False,
        fix=f'To see all of it, run `python -X faulthandler -c "import {_module(proof)}"`.'
        + " A first start can be slow; --verify-timeout allows longer." * ("finish" in proof.failure),
        family=lead.family.name,
    )
    return findings or [unknown]


def _module(proof: Proof) -> str:
    return ", ".join(build.family.packages[build.package].module or build.package for build in proof.builds)
