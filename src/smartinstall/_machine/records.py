"""A target as rewritten files and locks record it."""

from dataclasses import replace
from pathlib import PurePath
from typing import Any

from .._model.variant import Variant
from .fleet import merge
from .model import HostHints, Target
from .profile import from_profile, to_profile


def target_record(target: Target) -> dict[str, Any]:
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


def target_from_record(record: Any, origin: str) -> Target:
    """Raises TypeError, ValueError or LookupError for a damaged one."""
    if "fleet" in record:
        members = [(str(name), target_from_record(member, origin)) for name, member in record["fleet"]]
        unique = {f"{name} ({place})": member for place, (name, member) in enumerate(members, 1)}
        return replace(merge(unique), fleet=tuple(members))
    return Target(
        machine=from_profile(record, origin),
        variant=Variant.parse(record.get("tag", "")),
        declared=not record.get("detected"),
        gpu_named=bool(record.get("gpu_named")),
        hints=HostHints(container=bool(record.get("container"))),
    )


def is_same_hardware(recorded: Target, target: Target) -> bool:
    """Whatever the Python. An assumed driver does not count, as a later smartinstall assumes a later one."""
    machine = replace(target.machine, python=recorded.machine.python)
    if target.driver_assumed:
        machine = replace(machine, nvidia_driver=recorded.machine.nvidia_driver)
    return target_record(replace(target, machine=machine)) == target_record(recorded)
