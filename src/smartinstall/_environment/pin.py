"""The files by which --pin holds later pip, uv and conda commands to an environment's builds.

Everything lives in one folder of the environment. The installers' own files get only lines that can be recognised, so
that these lines can be taken out again whatever the user has changed since.
"""

import re
import shutil
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from html import escape
from pathlib import Path
from typing import NamedTuple

from .._model.errors import UsageError
from .._model.urls import local_path
from .._system.files import write_atomically
from .conda import OUR_PINNED, PINNED

PIP_CONFIG = "pip.ini" if sys.platform == "win32" else "pip.conf"
PIP_KEYS = ("constraint", "build-constraint")  # since pip 26.2, only the second reaches isolated builds
_FOLDER = "smartinstall-pin"
_HEADER = "# smartinstall pin, format 1. `smartinstall --no-pin` removes it."
_OUR_VALUE = re.compile(rf"file:\S*/{_FOLDER}/[\w-]+\.txt")
_SECTION_HEADER = re.compile(r"(?:\xef\xbb\xbf)?\[(.+)\]")
_NEW_SECTION = "# For smartinstall's pin\n[install]\n"


def pins_file(prefix: Path) -> Path:
    return prefix / _FOLDER / "pins.txt"


def is_pinned(prefix: Path) -> bool:
    """Whether the environment has a pin, even a broken one."""
    return (prefix / _FOLDER).is_dir() or bool(_our_values(_read(prefix / PIP_CONFIG)))


def pin_damage(prefix: Path) -> str:
    """What is wrong with the files that the pin has pip read. The text is empty if nothing is."""
    for path in filter(None, map(local_path, _our_values(_read(prefix / PIP_CONFIG)))):
        if path.parent.resolve() != (prefix / _FOLDER).resolve():
            return f"{PIP_CONFIG} names the pin of another folder, as after moving or copying the environment"
        included = map(local_path, re.findall(r"^--constraint (\S+)", _read(path), re.M))
        for file in (path, *filter(None, included)):
            if not file.exists():
                return f"{PIP_CONFIG} leads to {file.name}, which is gone"
    return ""


def has_untracked_conda_pins(prefix: Path) -> bool:
    """Whether conda has pins, and our list of those that we added is lost."""
    return bool(_read(prefix / PINNED).strip()) and not (prefix / OUR_PINNED).is_file()


def has_lines(prefix: Path, lines: Iterable[str]) -> bool:
    return set(_read(pins_file(prefix)).splitlines()).issuperset(lines)


def write_pin(
    prefix: Path, lines: Sequence[str], urls: Mapping[str, str], inherited: Mapping[str, Sequence[str]]
) -> None:
    """Write the pin for pip and uv.

    `urls` has the address of each file, by its name. `inherited` has, for each of `PIP_KEYS`, the user's files that our
    value in pip.conf would hide.
    """
    _refuse_newer_format(prefix)
    folder, pins = prefix / _FOLDER, pins_file(prefix)
    folder.mkdir(exist_ok=True)
    if urls:
        anchors = (f'<a href="{escape(url)}">{escape(name)}</a><br>' for name, url in urls.items())
        _write_lines(folder / "links.html", ["<!DOCTYPE html>", "<html><body>", *anchors, "</body></html>"])
        lines = [f"--find-links {(folder / 'links.html').as_uri()}", *lines]
    _write_lines(pins, [_HEADER, *lines])
    config = without_pin(_read(prefix / PIP_CONFIG))
    for key in PIP_KEYS:
        included = (f"--constraint {url}" for url in (pins.as_uri(), *inherited.get(key, ())))
        _write_lines(folder / f"pip-{key}.txt", [_HEADER, *included])
        url = (folder / f"pip-{key}.txt").as_uri()  # a space would split a path
        config = with_install_value(_with_last_newline(config), key, url)
    _save(prefix / PIP_CONFIG, config)


def write_conda_pin(prefix: Path, specs: Sequence[str]) -> None:
    """micromamba takes no comment in conda's file, so a file of ours says which of its lines we added."""
    _set_conda_lines(prefix, present=False)
    theirs = _read(prefix / PINNED).splitlines()
    _write_lines(prefix / OUR_PINNED, [spec for spec in specs if spec not in theirs])
    _set_conda_lines(prefix, present=True)


def _set_conda_lines(prefix: Path, *, present: bool) -> None:
    ours, before = _read(prefix / OUR_PINNED).splitlines(), _read(prefix / PINNED)
    text = "".join(line for line in before.splitlines(keepends=True) if line.strip() not in ours)
    if present and ours:
        text = _with_last_newline(text) + "".join(f"{line}\n" for line in ours)
    if text != before:
        _save(prefix / PINNED, text)


def remove_pin(prefix: Path) -> None:
    """Remove the pin, or whatever is left of a broken one."""
    _refuse_newer_format(prefix)
    _save(prefix / PIP_CONFIG, without_pin(_read(prefix / PIP_CONFIG)))
    _set_conda_lines(prefix, present=False)
    if (prefix / _FOLDER).is_dir():
        shutil.rmtree(prefix / _FOLDER)


def without_pin(config: str) -> str:
    """The text of a pip.conf, as it would be without our additions."""
    ours = _our_values(config)
    return without_values(config, PIP_KEYS, ours) if ours else config


def _our_values(config: str) -> list[str]:
    return list(filter(_OUR_VALUE.fullmatch, values_of(config, PIP_KEYS)))


def is_set_by_user(prefix: Path, key: str) -> bool:
    """Whether the environment's pip.conf has this key of its own in [install], so that ours can join it."""
    return has_install_key(without_pin(_read(prefix / PIP_CONFIG)), key)


def _with_last_newline(text: str) -> str:
    return f"{text}\n" if text and not text.endswith("\n") else text


def _refuse_newer_format(prefix: Path) -> None:
    found = re.match(r"# smartinstall pin, format (\d+)", _read(pins_file(prefix)))
    if found and found[1] != "1":
        raise UsageError(f"the pin in {prefix} has format {found[1]}, which needs a newer smartinstall")


def _read(path: Path) -> str:
    """Read a file as Latin-1, which keeps every byte. All that we add is ASCII."""
    return path.read_bytes().decode("latin-1") if path.is_file() else ""


def _save(path: Path, text: str) -> None:
    if text:
        write_atomically(path, text.encode("latin-1"))
    else:
        path.unlink(missing_ok=True)


def _write_lines(path: Path, lines: Sequence[str]) -> None:
    write_atomically(path, "".join(f"{line}\n" for line in lines).encode())


# Editing the text of a pip.conf, with every other byte left as it was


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
    """Remove `values` from these keys. A key left with no value goes too, as does an empty section that we added."""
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
