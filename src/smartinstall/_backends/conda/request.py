"""Everything that the user asked conda for, on the command line and in files."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from ..._formats.requirements_file import SIZE_LIMIT, read_requirements
from ..._model.errors import UsageError
from ..._system.files import read_bytes
from ..._system.settings import is_environment_file
from .recipes import recipe_of, table
from .spec import Spec, parse_spec

if TYPE_CHECKING:
    from .manifest import EnvironmentFile

# conda's options whose value would otherwise be taken for a package.
_WITH_VALUE = (
    "--solver",
    "--repodata-fn",
    "--channel-priority",
    "--root-prefix",
    "--rc-file",
    "--ssl-verify",
)
# pip's options, for the `pip:` lists of a file.
_FOR_PIP = ("--index-url", "--extra-index-url", "--find-links", "--trusted-host")
_PIP_FLAGS = ("--no-index", "--no-cache-dir", "--pre")


@dataclass(frozen=True, kw_only=True)
class CondaRequest:
    specs: tuple[Spec, ...]
    from_pip: frozenset[str]  # the names among them that are spelt for pip
    channels: tuple[str, ...]
    name: str
    prefix: str
    upgrade: bool
    options: tuple[str, ...]  # passed on as they are
    pip_options: tuple[str, ...]
    file: "EnvironmentFile | None"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message)


def read_request(arguments: Sequence[str]) -> CondaRequest:
    parser = _Parser(add_help=False, allow_abbrev=False)
    place = parser.add_mutually_exclusive_group()
    place.add_argument("-n", "--name", default="")
    place.add_argument("-p", "--prefix", default="")
    parser.add_argument("-c", "--channel", action="append", default=[])
    parser.add_argument("-r", "--requirement", "-f", "--file", action="append", default=[])
    parser.add_argument("-U", "--upgrade", action="store_true")
    parser.add_argument("-y", "--yes", action="store_true")  # there is never a question
    for flag in _PIP_FLAGS:
        parser.add_argument(flag, dest="pip_flags", action="append_const", const=flag, default=[])
    for option in (*_WITH_VALUE, *_FOR_PIP):
        parser.add_argument(option, dest=option, action="append", default=[])
    given, rest = parser.parse_known_args(arguments)

    def passed(names: Sequence[str]) -> list[str]:
        return [f"{name}={value}" for name in names for value in getattr(given, name)]

    specs = [parse_spec(word) for word in rest if not word.startswith("-")]
    options = [word for word in rest if word.startswith("-") and word != "--"]
    channels, file, from_pip = list(given.channel), None, set[str]()
    for path in map(Path, given.requirement):
        if not is_environment_file(path):
            specs += (read := _pip_format(path))
            from_pip.update(spec.name for spec in read if not _is_steered(spec.name))
        elif file:
            raise UsageError(f"{file.path} and {path} each describe an environment; give one")
        else:
            from .manifest import EnvironmentFile  # only now is the YAML parser needed

            file = EnvironmentFile(path, read_bytes(path, SIZE_LIMIT))
            specs += file.dependencies.specs
            channels += [item.value for item in file.channels]
    if "nodefaults" in channels:
        options.append("--override-channels")
    if not specs and not (file and file.dependencies.pip):
        raise UsageError("nothing to install; try `smartinstall --installer conda -n NAME pytorch`")
    return CondaRequest(
        specs=tuple(specs),
        from_pip=frozenset(from_pip),
        channels=tuple(channel for channel in channels if channel != "nodefaults"),
        name=given.name,
        prefix=given.prefix,
        upgrade=given.upgrade,
        options=tuple(dict.fromkeys([*options, *passed(_WITH_VALUE)])),
        pip_options=(*passed(_FOR_PIP), *given.pip_flags, *["--upgrade"] * given.upgrade),
        file=file,
    )


def _is_steered(name: str) -> bool:
    return bool(recipe_of(name)) or name in table("names")["from_pip"]


def _pip_format(path: Path) -> list[Spec]:
    specs = []
    for line in read_requirements(path).walk():
        if (entry := line.requirement) is None or entry.constraint:
            continue
        if entry.location:
            raise UsageError(f"{line.origin}: conda cannot install from a path or URL; that is for pip")
        asked = entry.req
        if not asked.marker or asked.marker.evaluate():
            extras = f"[{','.join(sorted(asked.extras))}]" * bool(asked.extras)
            name = entry.name if _is_steered(entry.name) else asked.name
            specs.append(parse_spec(f"{name}{extras}{asked.specifier}", line.origin))
    return specs
