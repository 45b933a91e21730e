"""What a rewrite gives, and the target that it records. `_manifests.header` reads and writes the comments."""

from dataclasses import replace
from pathlib import PurePath
from typing import Any, NamedTuple

from .._formats.rewrite_header import RewriteHeader, damaged
from .._machine.declared import declare
from .._machine.fleet import merge
from .._machine.model import HostHints, Machine, Target
from .._machine.profile import from_profile, to_profile
from .._model.variant import Variant
from .._system.settings import Settings


class Rewritten(NamedTuple):
    data: bytes
    warnings: tuple[str, ...] = ()


def target_record(target: Target) -> dict[str, Any]:
    """For the "target" key of a record."""
    if target.fleet:
        # Only a profile's own name: its folder may be somebody's home.
        return {"fleet": [[PurePath(name).name, target_record(member)] for name, member in target.fleet]}
    profile = {key: value for key, value in to_profile(target.machine).items() if key != "format"}
    stated = {
        "tag": target.variant and str(target.variant),
        "gpu_named": target.gpu_named,
        "detected": not target.declared,
        "container": target.hints.container,
    }
    return profile | {key: value for key, value in stated.items() if value}


def recorded_target(marks: RewriteHeader | None, settings: Settings) -> Target | None:
    """The recorded target, unless --machine names another."""
    if marks is None or "target" not in marks.record:
        return None
    try:
        target = _target_from(marks.record["target"], marks.origin)
    except (TypeError, ValueError, LookupError):
        raise damaged(marks.origin) from None
    if not settings.machine:
        return target
    # A tag or a GPU's name leaves the system open. Filling that in from the record, and not from this
    # computer, lets the same --machine mean the same anywhere.
    was = target.machine
    system = Machine(
        os=was.os,
        arch=was.arch,
        python=was.python,
        libc=was.libc,
        os_version=was.os_version,
        rosetta=was.rosetta,
    )
    named = declare(settings.machine, settings.driver or None, system)
    return target if target_record(named) == target_record(target) else None


def _target_from(record: Any, origin: str) -> Target:
    if "fleet" in record:
        members = [(str(name), _target_from(member, origin)) for name, member in record["fleet"]]
        unique = {f"{name} ({place})": member for place, (name, member) in enumerate(members, 1)}
        return replace(merge(unique), fleet=tuple(members))
    return Target(
        machine=from_profile(record, origin),
        variant=Variant.parse(record.get("tag", "")),
        declared=not record.get("detected"),
        gpu_named=bool(record.get("gpu_named")),
        hints=HostHints(container=bool(record.get("container"))),
    )
