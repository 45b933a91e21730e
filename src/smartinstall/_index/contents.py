"""What was learned by looking inside a file."""

from typing import Any, NamedTuple

from .._model.metadata import Metadata


class Contents(NamedTuple):
    metadata: Metadata
    variant: str = ""  # empty where the file does not say
    gpus: tuple[str, ...] = ()

    @classmethod
    def from_json(cls, data: list[Any]) -> "Contents":
        (name, version, requires, python, extras), variant, gpus = data
        return cls(Metadata(name, version, tuple(requires), python, tuple(extras)), variant, tuple(gpus))
