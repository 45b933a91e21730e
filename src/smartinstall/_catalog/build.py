"""One build of a hardware-bound package, and the reason why one is passed over."""

from dataclasses import dataclass, field
from typing import NamedTuple

from packaging.version import Version

from .._model.variant import Variant
from .family import Facts, Family


@dataclass(frozen=True, kw_only=True)
class Build:
    family: Family = field(repr=False)
    package: str
    name: str  # the distribution
    version: Version  # as in the file name, so with a local part only if it is labelled
    variant: Variant
    extras: tuple[str, ...] = ()  # those that select the variant
    facts: Facts = field(default=Facts(), repr=False, compare=False)
    origin: str = ""  # its vendor's name; empty for the default indexes
    unchecked: bool = False  # its variant or GPUs are taken from an earlier release

    @property
    def release(self) -> Version:
        return Version(self.version.public) if self.version.local else self.version

    @property
    def shared_cuda_major(self) -> int | None:
        return None if self.facts.self_contained else self.variant.cuda_major

    def __str__(self) -> str:
        extras = f"[{','.join(self.extras)}]" if self.extras else ""
        told = self.version.local or self.variant.kind == "cpu" or str(self.variant) in self.name
        return f"{self.name}{extras} {self.version}" + ("" if told else f" ({self.variant})")


class Incompatibility(NamedTuple):
    cause: str  # one of doctor's causes, or "request"
    reason: str  # completes a sentence that starts with the build


class Rejection(NamedTuple):
    build: str
    incompatibility: Incompatibility

    def __str__(self) -> str:
        return f"{self.build} {self.incompatibility.reason}"
