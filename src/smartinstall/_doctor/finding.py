"""What doctor concludes."""

from collections.abc import Iterator
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Finding:
    cause: str  # docs/doctor.md lists them
    message: str
    reinstall_helps: bool
    fix: str
    family: str = ""  # the one that it is about
    repairable: bool = False  # by --fix, which then plans that family again
    requires: tuple[str, ...] = ()  # what the repair must install besides
    harmless: bool = False  # a message that only looks like an error
    unknown: bool = False  # the cause is, and with it whether reinstalling helps
    damaged: tuple[str, ...] = ()  # distributions that the repair must lay down again

    def lines(self) -> Iterator[str]:
        yield f"{'Harmless' if self.harmless else 'Problem'} ({self.cause}): {self.message}"
        verdict = "Reinstalling helps" if self.reinstall_helps else "Reinstalling does not help"
        yield f"  {'Whether reinstalling helps is unknown' if self.unknown else verdict}. {self.fix}"

    def to_dict(self) -> dict[str, object]:
        return {key: getattr(self, key) for key in ("cause", "message", "reinstall_helps", "fix")}


Results = Iterator[Finding | str]  # of a check; a string is a note


@dataclass
class Report:
    findings: list[Finding] = field(default_factory=list)  # most important first
    notes: list[str] = field(default_factory=list)  # worth knowing, but no failure
    tests: list[str] = field(default_factory=list)  # how each test computation went

    @property
    def healthy(self) -> bool:
        return all(finding.harmless for finding in self.findings)


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:].rstrip('.')}."
