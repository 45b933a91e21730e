"""The plan as the public API and --json show it."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from functools import reduce
from typing import Any

from .._backends.base import Backend, Resolved
from .._machine.model import Machine
from .._machine.profile import to_profile
from .._model.releases import Link
from .._model.text import without_credentials
from .._resolve.resolution import Pin, Resolution


@dataclass(frozen=True, kw_only=True)
class Package:
    """One hardware-bound distribution of a plan."""

    name: str
    version: str
    extras: tuple[str, ...]
    variant: str
    url: str | None  # None if it is installed already, or known only from a snapshot
    sha256: str | None
    installed: bool  # it is there already, and stays


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The builds that run on a machine, and the command that installs them."""

    tag: str
    machine: Machine
    packages: tuple[Package, ...]
    constraints: tuple[str, ...]
    warnings: tuple[str, ...]
    command: tuple[str, ...]
    specs: tuple[str, ...] = ()  # conda's match specs
    overrides: tuple[tuple[str, str], ...] = ()  # the environment variables that conda's command needs
    changes: tuple[dict[str, Any], ...] = field(default=(), hash=False)  # those that --relax made
    unchecked: tuple[str, ...] = ()  # other packages that may have GPU code, which was not read

    def including(self, other: "Plan") -> "Plan":
        """conda's plan, with the packages of the one for its `pip:` lists."""
        return replace(
            self,
            packages=self.packages + other.packages,
            constraints=self.constraints + other.constraints,
            changes=self.changes + other.changes,
            unchecked=self.unchecked + other.unchecked,
            warnings=tuple(dict.fromkeys(self.warnings + other.warnings)),
        )

    def to_dict(self) -> dict[str, Any]:
        """The JSON form, format 1."""
        return {
            "format": 1,
            "tag": self.tag,
            "machine": to_profile(self.machine),
            "packages": [asdict(package) | {"extras": list(package.extras)} for package in self.packages],
            "constraints": list(self.constraints),
            "warnings": list(self.warnings),
            "command": list(self.command),
            **({"changes": list(self.changes)} if self.changes else {}),
            **({"unchecked": list(self.unchecked)} if self.unchecked else {}),
            **({"specs": list(self.specs), "overrides": dict(self.overrides)} if self.specs else {}),
        }


def describe(steps: Iterable[Resolved]) -> Plan:
    return reduce(Plan.including, (_describe_step(*step) for step in steps))


def _describe_step(backend: Backend, resolution: Resolution) -> Plan:
    limits = (f"{name}=={version}" for name, version in resolution.limits.items())
    plan = Plan(
        tag=resolution.tag,
        machine=resolution.target.machine,
        packages=tuple(map(_describe_pin, resolution.pins)),
        constraints=tuple(dict.fromkeys([*map(str, resolution.constraints), *limits])),
        changes=tuple(change.to_dict() for change in resolution.changes),
        unchecked=resolution.unchecked_add_ons,
        warnings=(*resolution.warnings, *resolution.redaction_warnings),
        command=tuple(backend.command(resolution)),
    )
    if conda := resolution.conda:
        return replace(plan, constraints=conda.added_specs, specs=conda.specs, overrides=tuple(conda.overrides.items()))
    return plan


def _describe_pin(pin: Pin) -> Package:
    link = pin.link or Link(url="", filename="")
    return Package(
        name=pin.name,
        version=pin.record.version if pin.record else str(pin.version),
        extras=pin.extras,
        variant=str(pin.variant),
        url=without_credentials(link.url) or None,
        sha256=link.sha256 or None,
        installed=pin.installed,
    )
