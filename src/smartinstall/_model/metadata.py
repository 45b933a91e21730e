"""The few fields of a distribution's metadata that planning reads, and what a source package needs to build."""

import re
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping
from functools import cache
from typing import Literal, NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from .text import dotted

# A field that planning reads, with the lines that continue it.
_FIELD = re.compile(r"(?aim)^(?:name|version|requires-dist|requires-python|provides-extra):.*(?:\n[ \t].*)*")
_NAME = re.compile(r"[A-Za-z0-9][\w.-]*")
_EXTRA = re.compile(r"""\bextra\s*==\s*["']([^"']*)""")
# Parsing every line of every release would take seconds, so this pattern picks out the lines that may be invalid, such
# as those with `>=1.0.*`, `>=1.0+cpu`, `>=3.` or `=1.0`.
_MAY_BE_INVALID = re.compile(
    r"""[<>~]=?\s*[\w.]*[*+] | \d\s*[<>*] | [<>=]\s*(?:['"]\d|dev) | =~ | \d(?:a|b|rc)\d+\.0 | ^[\w.-]+\s*=\d
    | \d\.\s*(?:[,)]|$)""",
    re.X,
)
# Repairs that give old releases' requirements the meaning that pip before 24.1 and uv before 0.14 read into them.
_REPAIRS = (
    (r"['\"]", ""),  # >='2.7'
    (r"(\d)\s*([<>=~!])", r"\1,\2"),  # >=7.2<8
    (r"!=~([\d.]+)", r"!=\1.*"),  # !=~5.0
    (r"(\d)\*", r"\1.*"),  # !=3.0*
    (r"([<>]=?\s*[\d.]*\d)\.\*", r"\1"),  # >=5.1.*
    (r"(\d)\.\s*(?=[,)]|$)", r"\1"),  # >=3.
    (r">dev", ">0.dev"),
    (r"(\d(?:a|b|rc)\d+)\.0", r"\1"),  # >=9.0a1.0
)


class Metadata(NamedTuple):
    name: str = ""
    version: str = ""
    requires: tuple[str, ...] = ()
    requires_python: str = ""
    extras: tuple[str, ...] = ()


def parse_metadata(data: bytes) -> Metadata:
    """Read METADATA or PKG-INFO leniently. Of a field that should not be repeated, the first value counts."""
    # packaging.metadata is slow to import, and a plan from the cache may parse nothing. Its Metadata.from_email is not
    # used, as it would reject real wheels.
    from packaging.metadata import parse_email

    fields, repeated = parse_email(_header(data))
    name = fields.get("name") or repeated.get("name", [""])[0]
    version = fields.get("version") or repeated.get("version", [""])[0]
    requires_python = fields.get("requires_python") or repeated.get("requires-python", [""])[0]
    return Metadata(
        name=canonicalize_name(_unfolded(name)),
        version=_unfolded(version),
        requires=tuple(map(_unfolded, fields.get("requires_dist", ()))),
        requires_python=_unfolded(requires_python),
        extras=tuple(canonicalize_name(_unfolded(extra)) for extra in fields.get("provides_extra", ())),
    )


def _header(data: bytes) -> str:
    """The fields that planning reads. The long description follows the first blank line."""
    text = data.decode(errors="replace").replace("\r\n", "\n").replace("\r", " ")
    header = f"\n{text}".partition("\n\n")[0][1:]
    # The email parser is slow, and would drop every field after a byte-order mark or a summary of two lines.
    return "\n".join(_FIELD.findall(header))


def _unfolded(value: str) -> str:
    return " ".join(value.split())


@cache
def _parse_requirement(line: str) -> Requirement | None:
    try:
        requirement = Requirement(line)
        hash(requirement.specifier)  # parses its versions, which may be too long for Python's numbers
    except ValueError:
        return None  # the installer has the last word on broken metadata
    return requirement


def is_requirement(line: str) -> bool:
    return _parse_requirement(line) is not None


def may_be_invalid(line: str) -> bool:
    """Whether a requirement is worth parsing to see if it is invalid. Most lines are not."""
    return bool(_MAY_BE_INVALID.search(line.partition(";")[0]))


def invalid_requirements(lines: Iterable[str]) -> Iterator[str]:
    return (line for line in lines if may_be_invalid(line) and not is_requirement(line))


def repaired(line: str) -> Requirement | None:
    """What an invalid line means to an installer that forgives it. None if that cannot be told."""
    text, semicolon, marker = line.partition(";")
    for pattern, replacement in _REPAIRS:
        text = re.sub(pattern, replacement, text)
    return _parse_requirement(text + semicolon + marker)


def applies(requirement: Requirement, markers: Mapping[str, str], extras: Iterable[str] = ()) -> bool:
    """Whether a requirement's marker holds in an environment, with no extra or with any one of `extras`."""
    marker = requirement.marker
    try:
        return not marker or any(marker.evaluate({**markers, "extra": extra}) for extra in ("", *extras))
    except (ValueError, KeyError):  # a comparison that means nothing, or a variable that only locks have
        return False


def name_in(line: str) -> str:
    """The normalised name that a requirement starts with, or nothing. This is far quicker than parsing the line."""
    found = _NAME.match(line)
    return canonicalize_name(found[0]) if found else ""


@cache
def named_extras(line: str) -> tuple[str, ...]:
    """The extras that a requirement's marker mentions."""
    return tuple(map(canonicalize_name, _EXTRA.findall(line)))


def has_extras(
    requires: Collection[str], extras: Collection[str], present: Container[str], markers: Mapping[str, str]
) -> bool:
    """Extras leave no record in an environment or a lock, so they count as there if all that they add is `present`."""
    added = set(applicable(requires, markers, extras)) - set(applicable(requires, markers))
    return bool(added) and all(canonicalize_name(requirement.name) in present for requirement in added)


def applicable(lines: Iterable[str], markers: Mapping[str, str], extras: Iterable[str] = ()) -> Iterator[Requirement]:
    """The requirements among `lines` that apply in an environment, given the extras that were asked for."""
    wanted = set(extras)
    for line in lines:
        # Most lines belong to extras that nobody asked for, and parsing and evaluating them is most of the work.
        named = named_extras(line)
        relevant = wanted.intersection(named) if named else wanted
        if named and not relevant and " or " not in line:
            continue
        requirement = _parse_requirement(line) or repaired(line)
        if requirement and applies(requirement, markers, relevant):
            yield requirement


# Building from source


class BuildNeeds(NamedTuple):
    """What a source package needs in order to build, if it imports torch for that."""

    has_cuda: bool = False  # the package compiles CUDA code, at least where it finds a toolkit
    requires: tuple[str, ...] = ()  # its other build requirements
    has_cpp: bool = False  # the package compiles C++ against torch, with or without CUDA


class ProjectFacts(NamedTuple):
    """What could be learned of a project that is given by path or URL."""

    metadata: Metadata | None = None  # None if only the installer can tell
    build_needs: BuildNeeds | None = None


HostTool = tuple[str, tuple[int, ...]]  # a name, such as gcc or glibc, and its version


class Toolchain(NamedTuple):
    """What a computer has, or can fetch, for compiling a source package."""

    nvcc: tuple[int, ...] = ()  # nvcc's CUDA release; empty if there is no nvcc
    cuda_home: str = ""  # nvcc's toolkit, if torch would not find that by itself
    host_tools: tuple[HostTool, ...] = ()  # what any nvcc has to work with
    cxx_cure: str = ""  # if there is no C++ compiler, a sentence that says how to get one
    was_seen: bool = False  # the toolchain was detected on this computer, so what it lacks is really missing
    cached: Collection[tuple[int, ...]] = ()  # the releases of the toolkits that were fetched earlier
    in_wheels: Callable[[], Iterable[tuple[int, ...]]] = tuple  # asks for the releases of nvcc on the user's index
    has_conda: bool = False
    is_offline: bool = False


class Toolkit(NamedTuple):
    """The CUDA toolkit that a package is compiled with."""

    release: tuple[int, ...]
    supplier: Literal["", "wheels", "conda"] = ""  # where it is fetched from; empty for the system's
    home: str = ""  # the system's folder, if torch would not find that by itself
    with_libraries: bool = False  # cuBLAS and the like are fetched too, as the environment will lack their headers

    def __str__(self) -> str:
        origin = {"": "this system", "wheels": "NVIDIA's wheels", "conda": "conda-forge"}[self.supplier]
        return f"nvcc {dotted(self.release)} from {origin}"
