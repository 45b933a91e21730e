"""From the messages that were recognised in a log to findings, with causes before their effects."""

from collections.abc import Sequence

from .._catalog.family import matches
from .case import Case
from .finding import Finding
from .hearing import Hearing
from .judges import JUDGES, NO_GPU
from .logs import Log
from .symptoms import Clue, knowledge


def interpret(
    clues: Sequence[Clue], log: Log, case: Case, known: Sequence[Finding], package: str = ""
) -> list[Finding]:
    """Most important first, and one of each cause. `package` is the one whose log it is, if that is known."""
    place, crashed, explained = log.place, bool(log.failure[0]), any(clue.fatal for clue in clues)
    package = package or _framework(log, case)
    heard = []
    for clue in clues:
        # The traceback is the exception's, so it says nothing of where an earlier warning arose.
        traced = clue.fatal or not crashed or (explained and clue.symptom.in_program)
        whose = clue.details["package"].lower() or clue.symptom.package or package
        hearing = Hearing(clue, case, log, whose, place if traced else "", known)
        heard += [(clue, finding) for finding in JUDGES[clue.symptom.depends_on](hearing)]

    def is_effect(clue: Clue, finding: Finding) -> bool:
        causes = (each.cause for other, each in heard if not other.symptom.follows and not each.harmless)
        return finding.cause != NO_GPU and any(matches(c, clue.symptom.follows.split()) for c in causes)

    by_cause: dict[str, Finding] = {}
    fatal = {finding.cause for clue, finding in heard if clue.fatal}
    for clue, finding in sorted(heard, key=lambda pair: (pair[1].harmless, pair[1].cause not in fatal)):
        if not is_effect(clue, finding):
            by_cause.setdefault(finding.cause, finding)
    return list(by_cause.values())


def _framework(log: Log, case: Case) -> str:
    """The innermost one in the traceback, else the one named most, else what is installed."""
    catalog = case.backend.context.catalog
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
