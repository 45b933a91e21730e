"""Read the files that list packages, one a line, in pip's format or in conda's."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement

from ..._catalog.conda import CondaCatalog
from ..._formats.match_spec import MatchSpec, parse_match_spec
from ..._formats.requirements_file import BOM, SIZE_LIMIT, RequirementsFile, read_requirements
from ..._model.errors import UsageError
from ..._system.files import encoding_of, read_bytes

_EXPLICIT = "@EXPLICIT"
_COMMENT = re.compile(r"(?:^|\s)#.*")


class PipRequirement(NamedTuple):
    """A line in pip's format. Whether its marker holds is known only once the environment's Python is."""

    spec: MatchSpec
    written: Requirement
    is_constraint: bool

    @property
    def depends_on_python(self) -> bool:
        return bool(re.search(r"(python|python_full|implementation)_version", str(self.written.marker)))


@dataclass(frozen=True, kw_only=True)
class SpecFile:
    specs: tuple[MatchSpec, ...] = ()
    requirements: tuple[PipRequirement, ...] = ()
    is_explicit: bool = False  # it lists package files, which conda installs with no solve


def read_pip_format(path: Path, catalog: CondaCatalog) -> SpecFile:
    return SpecFile(requirements=tuple(_requirements_in(read_requirements(path), catalog)))


def read_either_format(path: Path, catalog: CondaCatalog) -> SpecFile:
    """A file that is valid in both formats asks for the same in both, apart from the spelling of names."""
    data = read_bytes(path, SIZE_LIMIT)  # once, as it may be a pipe
    try:
        return SpecFile(requirements=tuple(_requirements_in(read_requirements(path, data=data), catalog)))
    except UsageError:
        text = data.decode(encoding_of(data), "replace").removeprefix(BOM)
        if re.search(r"^\s*-|^[^#\n]*;", text, re.MULTILINE):  # only pip has options and markers
            raise
    return _in_conda_format(text, path)


def _in_conda_format(text: str, path: Path) -> SpecFile:
    specs, is_explicit = [], False
    for number, line in enumerate(text.splitlines(), 1):
        code = _COMMENT.sub("", line).strip()
        if code == _EXPLICIT:
            is_explicit = True
        elif code:
            specs.append(parse_match_spec(code, f"{path}:{number}"))
    if is_explicit and (named := [spec.name for spec in specs if not spec.url]):
        raise UsageError(f"{path}: an {_EXPLICIT} list holds only package files, and {named[0]} is a name")
    return SpecFile(specs=tuple(specs), is_explicit=is_explicit)


def _requirements_in(file: RequirementsFile, catalog: CondaCatalog) -> Iterator[PipRequirement]:
    for line in file.walk():
        if line.requirement is None:
            continue
        written, is_constraint = line.requirement.req, line.requirement.constraint
        if line.requirement.location and is_constraint:
            continue  # it says where pip is to find a package
        if line.requirement.location:
            raise UsageError(f"{line.origin}: conda cannot install from a path or URL; that is for pip")
        name = line.requirement.name if catalog.knows(line.requirement.name) else written.name
        extras = f"[{','.join(sorted(written.extras))}]" if written.extras else ""
        spec = parse_match_spec(f"{name}{extras}{written.specifier}", line.origin)
        yield PipRequirement(spec, written, is_constraint)
