"""What `doctor` found, as the public API shows it."""

from dataclasses import dataclass

from .._machine.model import Machine


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One problem, with its cure. The fields are the keys in `doctor --json`."""

    cause: str
    message: str
    reinstall_helps: bool
    fix: str
    known: bool


@dataclass(frozen=True, kw_only=True)
class Report:
    findings: tuple[Finding, ...]  # the most important first
    notes: tuple[str, ...]
    tests: tuple[str, ...]
    machine: Machine
    healthy: bool  # the command would exit with 0
