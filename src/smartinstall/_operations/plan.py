"""The plan as the public API and --json show it."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from functools import reduce
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from .._builds.resolution import Pin, Resolution, Step
from .._catalog.toolkits import packages_of
from .._jobs.events import PlanOwner, Resolved
from .._machine.model import Machine
from .._machine.profile import to_profile
from .._model.releases import Link
from .._model.text import listed, without_credentials
from .._system.settings import Settings


@dataclass(frozen=True, kw_only=True)
class Package:
    """One hardware-bound distribution of a plan."""

    name: str
    version: str
    extras: tuple[str, ...]
    variant: str
    url: str | None  # None if the package is installed already, or known only from a snapshot
    sha256: str | None
    installed: bool  # the package is there already, and stays
    replaces: str | None = field(default=None, compare=False)  # the installed build that it takes the place of
    size: int | None = field(default=None, compare=False)  # the size of its file in bytes, if that is known
    reason: str = field(default="", compare=False)  # why it is this build, in a sentence


class Origin(NamedTuple):
    """What a plan was made from."""

    settings: Settings
    arguments: tuple[str, ...]
    destination: Path | None  # the folder that the plan would change
    lines: tuple[str, ...]  # the request's requirements and constraints, including those in files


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
    changes: tuple[dict[str, Any], ...] = field(default=(), hash=False)  # the changes that --relax made
    unchecked: tuple[str, ...] = ()  # other packages that may have GPU code, which was not read
    compiler: tuple[str, ...] = field(default=(), compare=False)  # the packages of a CUDA toolkit to fetch
    transaction: tuple[Step, ...] = field(default=(), compare=False)  # each package that is added, replaced or removed
    download_size: int = field(default=0, compare=False)  # in bytes, of all the files to install
    # The origin is not a field, as asdict() would then show any password among the plan's arguments.
    _origin: ClassVar[Origin | None] = None

    def including(self, other: "Plan") -> "Plan":
        """This plan of conda's, joined with the plan for its `pip:` lists."""
        return replace(
            self,
            packages=self.packages + other.packages,
            constraints=self.constraints + other.constraints,
            changes=self.changes + other.changes,
            transaction=self.transaction + other.transaction,
            unchecked=self.unchecked + other.unchecked,
            compiler=self.compiler + other.compiler,
            warnings=tuple(dict.fromkeys(self.warnings + other.warnings)),
        )

    def to_dict(self) -> dict[str, Any]:
        """The JSON form, format 1."""
        return {
            "format": 1,
            "tag": self.tag,
            "machine": to_profile(self.machine),
            "packages": [_as_json(package) for package in self.packages],
            "constraints": list(self.constraints),
            "transaction": [
                {"name": name, "old": old or None, "new": new or None} for name, old, new in self.transaction
            ],
            "warnings": list(self.warnings),
            "command": list(self.command),
            **({"changes": list(self.changes)} if self.changes else {}),
            **({"unchecked": list(self.unchecked)} if self.unchecked else {}),
            **({"compiler": list(self.compiler)} if self.compiler else {}),
            **({"specs": list(self.specs), "overrides": dict(self.overrides)} if self.specs else {}),
        }


def _as_json(package: Package) -> dict[str, Any]:
    keys = {key: value for key, value in asdict(package).items() if key not in ("size", "reason")}
    if not package.replaces:
        del keys["replaces"]
    return keys | {"extras": list(package.extras)}


def describe(stages: Iterable[Resolved]) -> Plan:
    return reduce(Plan.including, (_describe_stage(*stage) for stage in stages))


def _describe_stage(backend: PlanOwner, resolution: Resolution) -> Plan:
    limits = (f"{name}=={version}" for name, version in resolution.limits.items())
    plan = Plan(
        tag=resolution.tag,
        machine=resolution.target.machine,
        packages=tuple(_describe_pin(pin, resolution) for pin in resolution.pins),
        constraints=tuple(dict.fromkeys([*map(str, resolution.constraints), *limits])),
        changes=tuple(change.to_dict() for change in resolution.changes),
        unchecked=resolution.unchecked_add_ons,
        compiler=tuple(packages_of(resolution.toolkit)) if resolution.toolkit else (),
        transaction=tuple(step._replace(new=without_credentials(step.new)) for step in resolution.package_changes),
        warnings=(*resolution.warnings, *resolution.redaction_warnings),
        command=tuple(backend.command(resolution)),
    )
    if conda := resolution.conda:
        return replace(plan, constraints=conda.added_specs, specs=conda.specs, overrides=tuple(conda.overrides.items()))
    return plan


def _describe_pin(pin: Pin, resolution: Resolution) -> Package:
    link = pin.link or Link(url="", filename="")
    return Package(
        name=pin.name,
        version=pin.record.version if pin.record else str(pin.version),
        extras=pin.extras,
        variant=str(pin.variant),
        url=without_credentials(link.url) or None,
        sha256=link.sha256 or None,
        installed=pin.installed,
        replaces=pin.replaces or None,
        size=link.size or None,
        reason=_reason(pin, resolution),
    )


def _reason(pin: Pin, resolution: Resolution) -> str:
    devices = (
        device
        for device in resolution.devices
        if pin.build in device.builds or (pin.record and pin.variant == device.builds[0].variant)
    )
    device = next(devices, None)
    if device is None:
        start = f"{pin.needed_by or 'A build'} needs it"
    else:
        if device.gpus:
            where = f"the {listed(device.gpus)}"
        else:
            where = str(pin.variant) if device.for_unseen_gpu else "the CPU"
        start = f"The build for {where}" + (f", needed by {pin.needed_by}" if pin.needed_by else "")
    return without_credentials(f"{start}; {pin.note}." if pin.note else f"{start}.")


def with_sizes(plan: Plan, stages: Iterable[Resolved]) -> Plan:
    """The plan with its files' sizes. Only the API asks, as a size that no page gives takes a request."""
    from .._jobs.downloads import sizes_of
    from .._jobs.wheels import WheelBackend

    sizes: dict[str, int] = {}
    for backend, resolution in stages:
        if isinstance(backend, WheelBackend):
            sizes |= sizes_of(backend.job, resolution)
    packages = tuple(replace(package, size=sizes.get(package.name, package.size)) for package in plan.packages)
    return replace(plan, packages=packages, download_size=sum(sizes.values()))


def with_origin(plan: Plan, settings: Settings, arguments: tuple[str, ...], stage: Resolved) -> Plan:
    """A copy of the plan that knows what it was made from, so that the API's `install` can carry it out."""
    plan = replace(plan)
    object.__setattr__(plan, "_origin", Origin(settings, arguments, *_request_of(stage)))
    return plan


def _request_of(stage: Resolved) -> tuple[Path | None, tuple[str, ...]]:
    destination = stage.backend.destination(stage.resolution)
    return destination and destination.absolute(), tuple(line.text for line in stage.resolution.request.requirements)


def departures(stage: Resolved, approved: Plan) -> list[str]:
    """What is not as it was when the user saw the plan: names of builds, or the request or its environment."""
    assert approved._origin is not None
    destination, lines = _request_of(stage)
    if approved._origin.destination and destination != approved._origin.destination:
        return [f"the environment, which is now {destination}"]
    if lines != approved._origin.lines:
        return ["the requirements, which have been edited"]
    wanted = {package.name: package for package in approved.packages}
    found = {package.name: package for package in describe([stage]).packages}
    names = found.keys() if stage.resolution.conda else {*found, *wanted}  # conda's stage is only part of the plan
    return sorted(name for name in names if not _is_same_build(wanted.get(name), found.get(name)))


def _is_same_build(one: Package | None, other: Package | None) -> bool:
    if one is None or other is None or (one.sha256 and other.sha256 and one.sha256 != other.sha256):
        return False
    return (one.version, one.variant, one.extras) == (other.version, other.variant, other.extras)
