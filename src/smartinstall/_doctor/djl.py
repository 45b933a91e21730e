"""Deep Java Library, which loads a native torch and can be pointed at the one that pip installed."""

import re
import shlex
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from .._catalog.family import in_range
from .._model.text import listed, numbers
from .case import Case
from .finding import Finding
from .logs import Log
from .symptoms import knowledge

# As in 1.13.1-cpu-osx-x86_64/0.22.1-libdjl_torch.dylib, in DJL's cache.
_RELEASE = re.compile(
    r"\b(0\.\d{1,3}\.\d{1,3})(?:-SNAPSHOT)?-(?:lib)?djl_torch|pytorch-engine[-:](0\.\d{1,3}\.\d{1,3})"
)


def explain(finding: Finding, log: Log, case: Case) -> Finding:
    machine, facts = case.machine, knowledge()["djl"]
    release = Version(found[1] or found[2]) if (found := _RELEASE.search(log.text)) else None
    if machine.os == "macos" and (0,) < numbers(machine.os_version or "") < numbers(facts["needs_macos"]):
        finding = replace(finding, **facts["old_macos"])
        release = Version(facts["last_for_old_macos"])
    elif (machine.os, machine.arch) == ("macos", "x86_64") and not (
        release and in_range(release, facts["on_intel_macs"])
    ):
        finding = replace(finding, **facts["intel_mac"])
    elif machine.os == "windows":
        finding = replace(finding, **facts["windows"])
    return replace(finding, fix=f"{finding.fix} {_use_of_installed(release, case)}".strip())


def _use_of_installed(release: Version | None, case: Case) -> str:
    torch = case.builds.get("torch")
    if torch is None or torch.variant.kind not in ("cpu", "cu"):
        return ""
    rows = {
        releases: versions.split()
        for releases, versions in knowledge()["djl"]["accepts"].items()
        if release is None or in_range(release, releases)
    }
    fitting = [releases for releases, versions in rows.items() if str(torch.release) in versions]
    if not fitting:
        accepted = listed((version for versions in rows.values() for version in versions), "or")
        return f"DJL {release} takes torch {accepted}, not the installed {torch.release}." * bool(release and rows)
    folder = case.distributions[torch.name].info.parent / "torch" / "lib"
    return (
        f"DJL {release or fitting[0]} can use the installed torch, with "
        f"PYTORCH_LIBRARY_PATH={_for_shell(folder, case.machine.os)} "
        f"PYTORCH_VERSION={torch.release} PYTORCH_FLAVOR={torch.variant}"
    )


def _for_shell(folder: Path, system: str) -> str:
    """The home folder stays a variable, since its name is the user's."""
    at_home = folder.is_relative_to(Path.home())
    rest = str(folder.relative_to(Path.home()) if at_home else folder)
    if system == "windows":
        return "%USERPROFILE%\\" * at_home + rest
    return '"$HOME"/' * at_home + shlex.quote(rest)
