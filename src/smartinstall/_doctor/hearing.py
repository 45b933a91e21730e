"""One recognised message, with all that may bear on it and the wording that its judges share."""

from collections.abc import Sequence
from dataclasses import dataclass

from .._catalog.family import Family, matches
from .._machine.model import Gpu, Machine
from .case import Case
from .finding import Finding
from .logs import Log
from .outlook import WAYS_OUT, outlook
from .symptoms import Clue, knowledge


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
        member = self.case.backend.context.catalog.member(self.package or "torch")  # its builds reach the most GPUs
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
            unknown=symptom.unknown,
        )

    def hopeless(self, gpus: Sequence[Gpu], machine: Machine) -> Finding | None:
        """A finding if no build at all computes on any of these GPUs."""
        limits = [outlook(self.family, gpu, machine) for gpu in gpus] if self.family else []
        if not limits or not limits[0] or not all(limits):
            return None
        cause, reason = limits[0]
        fix = self.worded(WAYS_OUT[cause]) + f" {self.on_device()}" * (cause == "gpu-arch-unsupported")
        return Finding(cause=cause, message=f"{self.plain.message} {reason}", reinstall_helps=False, fix=fix)
