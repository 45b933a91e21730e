"""Add a value to the text of a pip.conf, and take it out again, with every other byte as it was."""

import re
from collections.abc import Collection
from typing import NamedTuple

_SECTION_HEADER = re.compile(r"(?:\xef\xbb\xbf)?\[(.+)\]")
_NEW_SECTION = "# For smartinstall's pin\n[install]\n"


class _Entry(NamedTuple):
    """A section's header, or a key with the lines that continue its value."""

    section: str
    key: str  # empty for a header
    indent: str
    places: list[int]  # the numbers of the entry's lines


def _lines_of(config: str) -> list[str]:
    return re.findall(r".*\n|.+", config)


def _entries(lines: list[str]) -> list[_Entry]:
    """Split as configparser does: any line may be indented, and a line deeper than a key continues that key's value."""
    entries: list[_Entry] = []
    section = ""
    for place, line in enumerate(lines):
        text = line.strip()
        if not text or text.startswith(("#", ";")):
            continue
        indent = line[: len(line) - len(line.lstrip())]
        if entries and entries[-1].key and len(indent) > len(entries[-1].indent):
            entries[-1].places.append(place)
        elif header := _SECTION_HEADER.match(text):
            section = header[1]
            entries.append(_Entry(section, "", indent, [place]))
        else:
            key = re.split(r"[=:]", text)[0].strip().lower().replace("_", "-").removeprefix("--")
            entries.append(_Entry(section, key, indent, [place]))
    return entries


def has_install_key(config: str, key: str) -> bool:
    return any((entry.section, entry.key) == ("install", key) for entry in _entries(_lines_of(config)))


def with_install_value(config: str, key: str, value: str) -> str:
    """Add to the values that the key has in [install]. `config` must be empty or end with a newline."""
    lines = _lines_of(config)
    entries = _entries(lines)
    section = [entry for entry in entries if entry.section == "install"]
    if not section:
        return f"{config}{_NEW_SECTION}{key} = {value}\n"
    existing = next((entry for entry in section if entry.key == key), None)
    following = next((entry for entry in entries if entry.places[0] > section[-1].places[0]), None)
    if existing:
        lines.insert(existing.places[0] + 1, f"{existing.indent}    {value}\n")
    elif following:
        # The line is indented like the next header, which would otherwise count as a part of our value.
        lines.insert(following.places[0], f"{following.indent}{key} = {value}\n")
    else:
        lines.append(f"{key} = {value}\n")
    return "".join(lines)


def values_of(config: str, keys: Collection[str]) -> list[str]:
    """The words that these keys have, in any section."""
    lines = _lines_of(config)
    return [word for entry in _entries(lines) if entry.key in keys for word in _words_of(entry, lines)]


def without_values(config: str, keys: Collection[str], values: Collection[str]) -> str:
    """A key that is left with no value goes too, and so does an empty section that we added."""
    lines = _lines_of(config)
    for entry in _entries(lines):
        words = _words_of(entry, lines) if entry.key in keys else []
        unwanted = [word for word in words if word in values]
        if not unwanted:
            continue
        for place in entry.places:
            for word in unwanted:
                lines[place] = re.sub(rf"{re.escape(word)}(?!\S)[ \t]*", "", lines[place])
            if unwanted == words or not lines[place].strip():
                lines[place] = ""
    empty_section = _NEW_SECTION.replace("[", r"\[").replace("\n", r"\r?\n")
    return re.sub(rf"^{empty_section}(?=\s*(?:\[|\Z))", "", "".join(lines), flags=re.M)


def _words_of(entry: _Entry, lines: list[str]) -> list[str]:
    text = "".join(lines[place] for place in entry.places)
    return re.sub(r"^[^=:]*[=:]?", "", text).split()
