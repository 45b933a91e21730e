"""The file in which an environment remembers the machine and the --on-cpu that it was made for."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._machine.model import Target
from .._machine.records import target_from_record, target_record, without_assumed_drivers
from .._model.errors import UsageError
from .._system.files import read_bytes, write_atomically

FORMAT = 1
FILE_NAME = "smartinstall-target.json"
_SIZE_LIMIT = 2**20


@dataclass(frozen=True, kw_only=True)
class MadeFor:
    target: Target | None = None  # None for whichever machine is detected
    other_gpus: tuple[str, ...] = ()  # the other GPUs' architectures that were in sight when `target` was named
    on_cpu: tuple[str, ...] = ()  # frameworks, by their leads


def read_made_for(folder: Path) -> MadeFor:
    """The record in `folder`, which is empty if the environment remembers nothing."""
    path = folder / FILE_NAME
    if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises for too long a name)
        return MadeFor()
    data = read_bytes(path, _SIZE_LIMIT)
    cure = "Delete that file, and give --machine and --on-cpu again if the environment was made with them."
    try:
        record = json.loads(data)
        if record["format"] <= FORMAT:
            return MadeFor(
                target=target_from_record(record["target"], str(path)) if "target" in record else None,
                other_gpus=_words(record.get("other_gpus", [])),
                on_cpu=_words(record.get("on_cpu", [])),
            )
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError, UsageError):
        raise UsageError(f"{path}: the record of what this environment was made for is damaged", [cure]) from None
    raise UsageError(f"{path} has format {record['format']}, which needs a newer smartinstall")


def write_made_for(folder: Path, made_for: MadeFor) -> None:
    """Write the record, or remove its file if there is nothing to remember."""
    values = {
        "target": made_for.target and target_record(without_assumed_drivers(made_for.target)),
        "other_gpus": made_for.other_gpus,
        "on_cpu": made_for.on_cpu,
    }
    if stated := {key: value for key, value in values.items() if value}:
        write_atomically(folder / FILE_NAME, f"{json.dumps({'format': FORMAT, **stated}, indent=2)}\n".encode())
    elif (folder / FILE_NAME).exists():
        (folder / FILE_NAME).unlink()


def _words(value: Any) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(isinstance(word, str) for word in value):
        raise TypeError("not a list of strings")
    return tuple(value)
