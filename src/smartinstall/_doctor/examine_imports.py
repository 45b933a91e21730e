"""Import packages, and tell a fault of the environment from a failure that has another cause."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from .._backends.base import Started
from .._system.cache import stamp
from .context import DoctorContext, Finding
from .going_back import GoingBack
from .import_test import ImportFailure, ImportTarget, try_import
from .successes import state_of


@dataclass(frozen=True)
class Imports:
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    imported: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # as their framework does not load here


def examine_imports(
    doctor: DoctorContext,
    targets: Sequence[ImportTarget],
    known: Sequence[Finding],
    unloadable: Collection[str],
    going_back: GoingBack,
) -> Imports:
    """`known` are the findings so far. `unloadable` are the builds that failed their test, or need an absent GPU."""
    graph, imports = doctor.graph, Imports()
    at_fault = {finding.add_on for finding in known}  # their import would only show the same again
    for target in targets:
        name = target.distribution.name
        if name in at_fault:
            continue
        loaded = {name, *graph.dependencies(name)}
        if not loaded.isdisjoint(unloadable):
            imports.skipped.append(name)
        elif failure := _import_unless_remembered(target, loaded, doctor):
            from .import_diagnosis import explain_import  # only now, so that a good install stays quick

            imports.failed.append(name)
            finding, is_problem = explain_import(failure, doctor, going_back, known)
            if is_problem:
                imports.findings.append(finding)
            else:
                imports.notes.append(f"{finding.message} {finding.fix}")
        else:
            imports.imported.append(name)
    return imports


def _import_unless_remembered(
    target: ImportTarget, loaded: Collection[str], doctor: DoctorContext
) -> ImportFailure | None:
    backend = doctor.backend
    key, state = (backend.environment.executable, target.module), _state(target, loaded, doctor)
    if doctor.remembers_successes and state is not None and backend.cache.get("imports", key) == state:
        return None
    backend.context.on_event(Started(f"Importing {target.module}"))
    failure = try_import(target, backend)
    backend.cache.put("imports", key, None if failure else state)
    return failure


def _state(target: ImportTarget, loaded: Collection[str], doctor: DoctorContext) -> int | None:
    """What a success rests on. None if that includes editable code, which changes unseen."""
    distributions = [doctor.distributions[name] for name in sorted(loaded)]
    if any(distribution.read_source() for distribution in distributions):
        return None
    reinstalled = stamp(*(distribution.info for distribution in distributions))
    return state_of(doctor.backend, reinstalled, target.distribution.stamp_code_files())
