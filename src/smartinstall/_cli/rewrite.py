"""smartinstall rewrite"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

from .._model.errors import SmartinstallError, UsageError
from .._model.text import printable
from . import output
from .commands import PLANNING_OPTIONS, Parser

if TYPE_CHECKING:
    from .._rewrite.result import Rewritten
    from .._system.settings import Settings

# What a computer's own settings must not decide under --check.
_UNSET = {"machine": (), "driver": "", "python": "", "on_cpu": (), "require_gpu": False}


def parser() -> Parser:
    made = Parser(
        "rewrite",
        PLANNING_OPTIONS,
        usage="smartinstall rewrite FILE [-o OUT | --in-place | --check] [options] [pip's index options]",
        description="Rewrite a requirements file or environment.yml to name the builds for one machine.",
        epilog="A rewritten file keeps its target unless --machine is given, and its builds unless -U is.",
    )
    where = made.add_mutually_exclusive_group()
    where.add_argument("-o", "--output", metavar="OUT", help="write to OUT instead of standard output")
    where.add_argument("--in-place", action="store_true", help="replace FILE")
    where.add_argument("--check", action="store_true", help="write nothing; exit 1 if a FILE would change")
    return made


def run(arguments: list[str]) -> int:
    given, rest = parser().parse_known_args(arguments)
    from .._formats.options import Option, parse_arguments
    from .._system.files import write_atomically
    from .._system.settings import load_settings

    words = parse_arguments(rest)
    names = [word for word in words if isinstance(word, str)]
    options = [word.argument for word in words if isinstance(word, Option)]
    _refuse_misuse(names, options, check=given.check, in_place=given.in_place)
    if given.check:
        values = vars(given)
        settings = load_settings(values | {key: values[key] or unset for key, unset in _UNSET.items()})
        stale = [name for name in names if _would_change(name, settings, options)]
        for name in stale:
            output.progress(f"{name} would change; run `smartinstall rewrite {name} --in-place`")
        return SmartinstallError.exit_code if stale else 0
    path, data = _read(names[0])
    target = path if given.in_place else Path(given.output) if given.output not in (None, "-") else None
    if target and (target.is_dir() or not target.parent.is_dir()):
        raise UsageError(f"cannot write {target}: {'it is a folder' if target.is_dir() else 'no such folder'}")
    with output.if_slow("Choosing builds ..."):
        result = _rewrite(path, data, load_settings(vars(given)), options, target or path)
    for line in result.warnings:
        output.warning(line)
    if target is None:
        _show(result.data)
    elif target.exists() and not target.is_file():
        target.write_bytes(result.data)  # a pipe or a device, which must not be replaced
    elif not target.exists() or target.read_bytes() != result.data:
        write_atomically(target, result.data)
    return 0


def _refuse_misuse(names: list[str], options: list[str], *, check: bool, in_place: bool) -> None:
    from .._formats.options import Option, is_known

    if unknown := [word for word in options if not is_known(Option(word.partition("=")[0]))]:
        parser().error(f"no such option: {unknown[0]}")
    if not names or (len(names) > 1 and not check):
        parser().error("name one file, or - for standard input")
    if in_place and names == ["-"]:
        parser().error("--in-place needs a file")


def _read(name: str) -> tuple[Path, bytes]:
    from .._formats.requirements_file import SIZE_LIMIT
    from .._system.files import read_bytes

    if name != "-":
        return Path(name), read_bytes(Path(name), SIZE_LIMIT)
    data = sys.stdin.buffer.read(SIZE_LIMIT + 1)
    if len(data) > SIZE_LIMIT:
        raise UsageError(f"standard input is larger than the limit of {SIZE_LIMIT // 2**20} MB")
    return Path("<stdin>"), data


def _is_conda(path: Path) -> bool:
    return path.suffix.lower() in (".yml", ".yaml")


def _rewrite(path: Path, data: bytes, settings: "Settings", options: list[str], destination: Path) -> "Rewritten":
    if _is_conda(path):
        from .._backends.conda.rewrite import rewrite_environment

        return rewrite_environment(path, data, settings, options, destination)
    from .._rewrite.requirements import rewrite_requirements

    return rewrite_requirements(path, data, settings, options, destination)


def _would_change(name: str, settings: "Settings", options: list[str]) -> bool:
    from .._rewrite.requirements import would_change

    path, data = _read(name)
    if _is_conda(path):
        return _rewrite(path, data, settings, options, path).data != data
    return would_change(path, data, settings, options)


def _show(data: bytes) -> None:
    """A file or a pipe gets every byte. A terminal gets text that cannot steer it."""
    from .._system.files import encoding_of

    if sys.stdout.isatty():
        for line in data.decode(encoding_of(data), "replace").removeprefix("\ufeff").splitlines():
            print(printable(line))
    else:
        sys.stdout.buffer.write(data)
