"""Recognise the known kinds of message in a log. symptoms.toml holds them."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from string import ascii_lowercase, ascii_uppercase
from typing import Any, NamedTuple

from .._system.files import read_toml
from .logs import Log, anonymous

_LOWER = str.maketrans(ascii_uppercase, ascii_lowercase)  # unlike str.lower, it keeps every position


@dataclass(frozen=True, kw_only=True)
class Symptom:
    """The head of symptoms.toml describes each key."""

    source: str
    patterns: list[str]
    cause: str
    message: str
    fix: str
    reinstall_helps: bool = False
    package: str = ""
    vendor: str = "nvidia"
    depends_on: str = ""
    follows: str = ""
    requires: str = ""
    harmless: bool = False
    unknown: bool = False
    in_program: bool = False


class Clue(NamedTuple):
    symptom: Symptom
    details: dict[str, str]  # the pattern's named groups
    fatal: bool  # it is in the exception that ended the program


@cache
def knowledge() -> dict[str, Any]:
    return read_toml(Path(__file__).with_name("symptoms.toml"))


def symptoms() -> list[Symptom]:
    return [Symptom(**entry) for entry in knowledge()["symptoms"]]


def recognise(log: Log) -> list[Clue]:
    # Folding the text once is many times quicker than matching each pattern without regard to case.
    text = log.flowed
    folded, ending = text.translate(_LOWER), Log(log.failure[1]).flowed.translate(_LOWER)
    clues = []
    for symptom in symptoms():
        if found := next(filter(None, (re.search(pattern, folded) for pattern in symptom.patterns)), None):
            details = {name: anonymous(text[slice(*found.span(name))]) for name in found.groupdict()}
            fatal = any(re.search(pattern, ending) for pattern in symptom.patterns)
            clues.append(Clue(symptom, defaultdict(str, details), fatal))
    return clues
