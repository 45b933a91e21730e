"""Doctor's three questions: is this environment well, what does this log mean, and why did this test fail?"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from .._backends.wheels import WheelBackend
from .._catalog.fit import gpu_incompatibility
from .._machine.target import find_target
from .case import Case
from .checks import check
from .file_checks import cut_short, shadowed_libraries, shadowing
from .finding import Finding, Report
from .logs import Log, anonymous
from .smoke_test import SmokeTestResult, hiding_mask, run_smoke_test
from .symptoms import recognise
from .verdicts import interpret


def examine(case: Case) -> Report:
    """The checks, then each family's test computation in a child process."""
    backend, report = case.backend, _checked(case)
    environment, timeout = backend.environment, backend.context.settings.verify_timeout
    here = case.machine
    if backend.target.declared and case.families:
        here = find_target(replace(backend.context.settings, machine=()), environment.interpreter).machine
    for family, builds in case.families.items():
        lead = builds[0]
        if lead.package != family.lead or not family.packages[lead.package].smoke_test:
            continue
        gpus = [gpu for gpu in here.gpus if not gpu_incompatibility(lead, gpu, here)]
        gpus = [] if hiding_mask(gpus) else gpus
        if lead.facts.needs_gpu and not gpus:
            report.tests.append(f"{lead.package} was not tested: it needs a GPU that it can use")
            continue
        proof = run_smoke_test(builds, gpus, here, environment, timeout=timeout)
        report.tests.append(anonymous(str(proof)) if proof.failure else str(proof))
        if proof.failure:
            report.findings += _failed(proof, case, report.findings)
    if not case.builds:
        elsewhere = "The environment is not for that machine, so it was not examined."
        report.notes.append("No framework is installed here." if backend.environment_suits_target else elsewhere)
    report.findings = list(dict.fromkeys(report.findings))
    report.notes = [note for note in report.notes if not any(note in each.message for each in report.findings)]
    return report


def explain_log(log: Log, case: Case) -> Report:
    known, clues = _checked(case).findings, recognise(log)
    findings, exception = interpret(clues, log, case, known), log.failure[0]
    explained = any(clue.fatal for clue in clues) and not all(finding.harmless for finding in findings)
    if not findings or (exception and not explained):
        where = f" from {log.place}" if log.place else ""
        unknown = Finding(
            cause="other",
            message=f"doctor does not know this {exception or 'message'}{where}.",
            reinstall_helps=False,
            fix="It shows no known sign of a bad install; `smartinstall doctor` tests the environment.",
            unknown=True,
        )
        findings.insert(0, unknown)
    notes = list(case.backend.target.assumptions)
    notes += ["The log is long, so its middle was searched only for new and alarming lines."] * log.abridged
    if set(known) - set(findings):
        notes.append("The environment has other problems too; `smartinstall doctor` lists them.")
    return Report(findings, notes)


def explain_failures(proofs: Iterable[SmokeTestResult], backend: WheelBackend) -> list[Finding]:
    """For test computations that failed right after an install."""
    case = Case(backend)
    findings = _checked(case).findings
    for proof in proofs:
        findings += _failed(proof, case, findings)
    return list(dict.fromkeys(findings))


def _checked(case: Case) -> Report:
    results = list(dict.fromkeys(check(case)))
    notes = [*case.backend.target.assumptions, *(result for result in results if isinstance(result, str))]
    if shadowed := shadowed_libraries(case):
        finding = shadowing(shadowed)
        notes.append(f"{finding.message} {finding.fix}")
    return Report([result for result in results if isinstance(result, Finding)], notes)


def _failed(proof: SmokeTestResult, case: Case, known: Sequence[Finding]) -> list[Finding]:
    """What a failed computation adds to what is known."""
    lead = proof.builds[0]
    if any(finding.family == lead.family.name for finding in known):
        return []
    log = Log(f"{proof.output[-(2**20) :]}\n{proof.failure}")
    findings = [each for each in interpret(recognise(log), log, case, known, lead.package) if not each.harmless]
    if all(finding.cause == "other" for finding in findings) and (short := cut_short(proof.builds, case)):
        finding = case.reinstall("clobbered-distributions", " ".join(short.values()), lead)
        return [replace(finding, damaged=tuple(short))]
    if not findings and (shadowed := shadowed_libraries(case)):
        return [shadowing(shadowed)]
    if not findings and proof.failure.startswith("ModuleNotFoundError"):
        return [case.reinstall("other", f"{lead} lacks a dependency: {anonymous(proof.failure)}.", lead)]
    modules = ", ".join(map(case.module, proof.builds))
    unknown = Finding(
        cause="other",
        message=f"{anonymous(str(proof)).rstrip('.')}. doctor does not know the cause.",
        reinstall_helps=False,
        fix=f'To see all of it, run `python -X faulthandler -c "import {modules}"`.'
        + " A first start can be slow; --verify-timeout allows longer." * ("finish" in proof.failure),
        family=lead.family.name,
        unknown=True,
    )
    return findings or [unknown]
