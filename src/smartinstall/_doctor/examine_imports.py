"""For doctor: import the distributions that nothing requires."""

from collections.abc import Collection, Sequence

from .._backends.base import Started
from .._model.text import listed
from .context import DoctorContext, Finding, Report
from .going_back import GoingBack
from .import_diagnosis import explain_import
from .import_targets import InstalledGraph, choose_targets
from .import_test import try_import


def examine_imports(doctor: DoctorContext, known: Sequence[Finding], unloadable: Collection[str]) -> Report:
    """`known` are the findings so far. `unloadable` are the builds that failed their test, or need an absent GPU."""
    backend = doctor.backend
    # What a virtual environment inherits, or Linux's own packages beside the user's, is not the user's to repair.
    own = {*backend.environment.site_folders, backend.environment.user_site}
    names = [name for name, each in doctor.distributions.items() if each.info.parent in own or each.read_source()]
    at_fault = {finding.add_on for finding in known}  # their import would only show the same again
    targets = [
        each for each in choose_targets(dict.fromkeys(names, ()), backend) if each.distribution.name not in at_fault
    ]
    if targets and doctor.settings.no_import_check:
        return Report(tests=("No other package was imported, because of --no-import-check",))
    graph = InstalledGraph(doctor.distributions, backend.environment.markers)
    going_back = GoingBack(doctor.advice)
    findings, notes, imported, failed, skipped = [], [], [], [], []
    for target in targets:
        name = target.distribution.name
        if not {name, *graph.below(name)}.isdisjoint(unloadable):
            skipped.append(name)
            continue
        backend.context.on_event(Started(f"Importing {target.module}"))
        failure = try_import(target, backend)
        if failure is None:
            imported.append(name)
            continue
        failed.append(name)
        finding, is_problem = explain_import(failure, doctor, going_back, known)
        if is_problem:
            findings.append(finding)
        else:
            notes.append(f"{finding.message} {finding.fix}")
    outcomes = {
        "can be imported": imported,
        "cannot be imported": failed,
        "went untested, for want of a working framework": skipped,
    }
    tests = tuple(f"{listed(names)} {outcome}" for outcome, names in outcomes.items() if names)
    return Report(tuple(findings), tuple(notes), tests)
