"""Turn the common spellings of a machine's values into one: `AMD64` into `x86_64`, `sm_86` into `8.6`.

Each function returns None for text that is not such a value.
"""

import re

from .._model.text import dotted

_SYSTEMS = {
    "linux": "linux",
    "windows": "windows win win32 win64",
    "macos": "macos darwin osx mac macosx",
}
_ARCHS = {
    "x86_64": "x86_64 x86-64 amd64 x64",
    "aarch64": "aarch64 arm64",
    "x86": "x86 i386 i486 i586 i686 win32",
    **{name: name for name in ("armv6l", "armv7l", "armv8l", "loongarch64", "ppc64", "ppc64le", "riscv64", "s390x")},
}


def _match(pattern: str, text: str) -> re.Match[str] | None:
    return re.fullmatch(pattern, text.strip().lower(), re.ASCII)


def _first_group(pattern: str, text: str) -> str | None:
    found = _match(pattern, text)
    return found[1] if found else None


def _alias(table: dict[str, str], text: str) -> str | None:
    return next((name for name, aliases in table.items() if text.strip().lower() in aliases.split()), None)


def system(text: str) -> str | None:
    return _alias(_SYSTEMS, text)


def arch(text: str) -> str | None:
    return _alias(_ARCHS, text)


def vendor(text: str) -> str | None:
    return _first_group(r"(nvidia|amd|intel|apple|google)", text)


def python(text: str) -> str | None:
    found = _match(r"(3\.(?:0|[1-9]\d?))(?:\.\d{1,3})?(?:(?:a|b|rc)\d)?(t?)", text)
    return found[1] + found[2] if found else None


def libc(text: str) -> str | None:
    found = _match(r"(glibc|musl)[ -]?(\d\.\d{1,3})(?:\.\d{1,4})?", text)
    return f"{found[1]} {found[2]}" if found else None


def version(text: str) -> str | None:
    return _first_group(r"(\d{1,6}(?:\.\d{1,6}){0,3})", text)


def driver(text: str) -> str | None:
    return _first_group(r"([1-9]\d\d(?:\.\d{1,3}){0,2})", text)


def cuda_release(text: str) -> str | None:
    return _first_group(r"([1-9]\d?\.\d)(?:\.\d{1,4}){0,2}", text)


def capability(text: str) -> str | None:
    """`8.6`, from that or from `sm_86`, where the last digit is the minor."""
    found = _match(r"([1-9]|1\d)\.(\d)", text) or _match(r"(?:sm|compute)[_-]?([1-9]|1\d)(\d)[af]?", text)
    return dotted(map(int, found.groups())) if found else None


def gfx(text: str) -> str | None:
    """`gfx942`, without the features that ROCm's tools append (`:sramecc+:xnack-`)."""
    return _first_group(r"(gfx(?:[6-9]|1\d)[0-9a-f]{2})(?::[a-z]+[+-])*", text)


def pci_id(text: str) -> str | None:
    return _first_group(r"(?:0x)?([0-9a-f]{4})", text)


def cpu_feature(text: str) -> str | None:
    return _first_group(r"(\w{1,32})", text.replace(".", "_"))


def printable_line(text: str) -> str | None:
    """A short line, such as a GPU's name, that is safe to show on a terminal."""
    line = " ".join(text.split())
    return line if 0 < len(line) <= 500 and line.isprintable() else None
