"""The operating system, and the interpreter that is running."""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from . import macos, sources, spelling
from .model import Interpreter

_32_BIT = {"x86_64": "x86", "aarch64": "armv8l"}


def name() -> str:
    return spelling.system(sys.platform) or "linux"


def interpreter(root: Path) -> Interpreter:
    arch = _arch()
    threading = "t" if "free-threading" in sys.version else ""
    return Interpreter(
        arch=arch,
        python=f"{sys.version_info.major}.{sys.version_info.minor}{threading}",
        libc=(_glibc() or _musl(root)) if name() == "linux" else None,
        rosetta=name() == "macos" and arch == "x86_64" and macos.is_apple_silicon(),
    )


def _arch() -> str:
    if sys.platform == "win32":
        import sysconfig

        raw = sysconfig.get_platform().removeprefix("win-")
    else:
        raw = os.uname().machine
    return interpreter_arch(raw, is_64_bit=sys.maxsize > 2**32)


def interpreter_arch(reported: str, *, is_64_bit: bool) -> str:
    """An interpreter's own architecture, which on a 64-bit system may be the 32-bit one."""
    arch = spelling.arch(reported) or reported
    return arch if is_64_bit else _32_BIT.get(arch, arch)


def _glibc() -> str | None:
    if sys.platform != "win32":
        with suppress(OSError, ValueError):
            return spelling.libc(os.confstr("CS_GNU_LIBC_VERSION") or "")
    return None


def _musl(root: Path) -> str | None:
    """musl's loader prints its version when it is run with no arguments (PEP 656)."""
    for loader in sources.find(root, "lib/ld-musl-*.so.1"):
        if found := re.search(r"Version ([0-9]+\.[0-9]+)", sources.ask(str(loader)).stderr):
            return f"musl {found[1]}"
    return None
