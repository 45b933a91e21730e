"""Reading tables into dataclasses, with a small schema that has one field of each kind."""

import re
from dataclasses import dataclass, field
from enum import Enum
from typing import Annotated, Literal

import pytest
from packaging.version import Version

from smartinstall._catalog.schema import WHOLE_ITEMS, Key, SchemaError, Words, read_table


class Colour(Enum):
    RED = "red"
    BLUE = "blue"


@dataclass(frozen=True, kw_only=True)
class Part:
    name: str
    version: Annotated[str, Version] = ""


@dataclass(frozen=True, kw_only=True)
class Box:
    label: Annotated[str, Key("title")] = ""
    sealed: bool = False
    size: Literal["small", "large"] = "small"
    colour: Colour = Colour.RED
    patterns: Annotated[Words, re.compile] = ()
    notes: Annotated[Words, WHOLE_ITEMS] = ()
    lid: Part | None = None
    rows: tuple[Part, ...] = ()
    parts: dict[str, Part] = field(default_factory=dict)
    versions: Annotated[dict[str, str], Version] = field(default_factory=dict)


@pytest.mark.parametrize(
    ("table", "box"),
    [
        ({}, Box()),
        ({"title": "Tools"}, Box(label="Tools")),
        ({"sealed": True, "size": "large", "colour": "blue"}, Box(sealed=True, size="large", colour=Colour.BLUE)),
        ({"patterns": " a b\nc "}, Box(patterns=("a", "b", "c"))),
        ({"patterns": ["a b", "c"]}, Box(patterns=("a b", "c"))),
        ({"notes": ["this side up"]}, Box(notes=("this side up",))),
        ({"lid": {"name": "top", "version": ""}}, Box(lid=Part(name="top"))),
        ({"rows": [{"name": "a"}, {"name": "b"}]}, Box(rows=(Part(name="a"), Part(name="b")))),
        ({"parts": {"nut": {"version": "1.0"}}}, Box(parts={"nut": Part(name="nut", version="1.0")})),
        ({"versions": {"nut": "1.0"}}, Box(versions={"nut": "1.0"})),
    ],
)
def test_a_table_becomes_its_dataclass(table, box):
    assert read_table(Box, table) == box


@pytest.mark.parametrize(
    ("table", "start"),
    [
        ({"label": "Tools"}, "label: unknown key; expected title, sealed,"),
        ({"title": 1}, "title: must be a string"),
        ({"sealed": "yes"}, "sealed: must be true or false"),
        ({"size": "huge"}, "size: must be small or large"),
        ({"colour": "green"}, "colour: must be red or blue"),
        ({"patterns": ["a", 1]}, "patterns: must be a list of strings"),
        ({"patterns": "a ("}, "patterns: missing )"),
        ({"notes": "this side up"}, "notes: must be a list of strings"),
        ({"lid": "top"}, "lid: must be a table"),
        ({"lid": {}}, "lid.name: is required"),
        ({"rows": {"name": "a"}}, "rows: write each as [[rows]]"),
        ({"rows": [{"name": "a"}, {"name": "b", "version": "new"}]}, "rows[1].version: "),
        ({"parts": [{"name": "nut"}]}, "parts: write each as [parts.NAME]"),
        ({"parts": {"nut": "1.0"}}, "parts.nut: must be a table"),
        ({"parts": {"nut": {"weight": 1}}}, "parts.nut.weight: unknown key"),
        ({"versions": "1.0"}, "versions: must be a table"),
        ({"versions": {"nut": "new"}}, "versions.nut: "),
    ],
)
def test_an_error_starts_with_the_path_of_the_key(table, start):
    with pytest.raises(SchemaError, match=f"^{re.escape(start)}"):
        read_table(Box, table)


def test_without_check_values_only_the_types_are_checked():
    assert read_table(Box, {"rows": [{"name": "a", "version": "new"}]}, check_values=False).rows[0].version == "new"
    with pytest.raises(SchemaError):
        read_table(Box, {"title": 1}, check_values=False)
