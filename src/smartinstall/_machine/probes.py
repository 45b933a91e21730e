"""Read files, run programs and look for libraries during detection. What is missing reads as empty, not as an error."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .._system.process import ProcessResult

ROOT = Path("/")
TIME_LIMIT = 5.0


def read(path: Path) -> str:
    """The start of a file. All of /proc/cpuinfo is slow to produce on a large machine."""
    try:
        with path.open(encoding="utf-8", errors="replace") as file:
            return file.read(2**14).strip()
    except OSError:
        return ""


def find(folder: Path, pattern: str) -> list[Path]:
    try:
        return sorted(folder.glob(pattern))
    except OSError:
        return []


def parse_fields(text: str, separator: str = ":") -> dict[str, str]:
    """Parse lines of `name: value`."""
    pairs = (line.partition(separator) for line in text.splitlines())
    return {name.strip(): value.strip() for name, _, value in pairs}


def run_probe(*command: str, env: dict[str, str] | None = None, extra_seconds: float = 0) -> "ProcessResult":
    """Run a program under the time limit. One that cannot start gives exit code 127, as in a shell."""
    # Most machines start no child, and subprocess is slow to import.
    from .._system.process import ProcessResult, capture

    try:
        return capture(command, timeout=TIME_LIMIT + extra_seconds, env=env)
    except OSError:
        return ProcessResult(127, "", "")


def has_library(name: str) -> bool:
    """Whether the loader finds a shared library. Loading one does not yet talk to a GPU, so it cannot hang."""
    import ctypes

    try:
        ctypes.CDLL(name)
    except OSError:
        return False
    return True
