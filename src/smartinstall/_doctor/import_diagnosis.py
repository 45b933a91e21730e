"""Why an import failed, and what is likely to cure it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from .._environment.distributions import Distribution
from .._model.causes import Cause
from .context import DoctorContext, Finding
from .going_back import GoingBack
from .import_test import ImportFailure
from .log_diagnosis import known_problems
from .logs import Log, anonymous
from .modules import owner_of

_BETWEEN_PACKAGES = (Cause.PACKAGE_CLASH, Cause.NUMPY_ABI, Cause.FAMILY_MISMATCH, Cause.CLOBBERED_DISTRIBUTIONS)
_DISPLAY = re.compile(r"\bDISPLAY\b|(?i:(?:connect to|open|no|bad) (?:x )?display|x server|x connection|xlib\.error)")
_SYSTEM_LIBRARY = re.compile(
    r"(?P<linux>[\w.+-]{1,80}): cannot open shared object"
    r"|Library not loaded: '?(?:\S{0,300}/)?(?P<mac>[\w.+-]{1,80})"
    r"|DLL load failed|WinError 126|Could not find module '"
    r"|No module named '(?P<optional>_?tkinter|_bz2|_lzma|_sqlite3|_ssl|_curses|_ctypes)'"
    # As those put it that look for one with ctypes.
    r"|(?i:library not found|no library called"
    r"|(?:cannot|could not|couldn't|unable to|failed to) (?:find|load|locate) [\w .'-]{0,40}\blib)"
)
_NO_MODULE = re.compile(r"No module named '([\w.]+)'")
_NO_NAME = re.compile(r"cannot import name '\w+' from '([\w.]+)'|module '([\w.]+)' has no attribute")
_MISUSES = ("ImportError", "AttributeError", "TypeError")  # what a call into a changed package raises
# Modules that old packages import and that Python has dropped, by the last release that has them (PEP 594 and 632).
_LAST_PYTHON = {
    **dict.fromkeys(("imp", "distutils", "asyncore", "asynchat", "smtpd"), "3.11"),
    **dict.fromkeys(("aifc", "audioop", "cgi", "chunk", "crypt", "imghdr", "lib2to3", "pipes", "sndhdr"), "3.12"),
    **dict.fromkeys(("sunau", "telnetlib", "uu", "xdrlib"), "3.12"),
}


def explain_import(
    failure: ImportFailure, doctor: DoctorContext, going_back: GoingBack, known: Sequence[Finding] = ()
) -> tuple[Finding, bool]:
    """The explanation, and whether the fault lies in the environment. If not, doctor makes only a note of it."""
    symptoms = known_problems(Log(f"{failure.traceback}\n{failure.error}"), doctor, known)
    symptom = symptoms[0] if symptoms else None
    package = failure.target.distribution
    if unmet := _unmet_requirement(failure, doctor):
        return _pinning(failure, doctor, Cause.PACKAGE_CLASH, *unmet), True
    if symptom and symptom.requires:
        return _pinning(failure, doctor, symptom.cause, symptom.message, *symptom.requires), True
    if symptom and symptom.cause not in (Cause.PACKAGE_CLASH, Cause.OTHER):
        finding = replace(symptom, message=f"{_headline(failure)} {symptom.message}")
        return finding, symptom.cause in _BETWEEN_PACKAGES
    if fix := _system_fix(failure):
        return _finding(failure, Cause.OTHER, fix), False
    if other := _clashing_package(failure, doctor):
        importer = _importer(failure, other, doctor)
        pin = going_back.pin(other, importer) or f"{other.name} to a release that suits {importer}"
        cure = going_back.as_of(package, other)
        fix = f"{cure} Or pin {pin}." if cure else f"Pin {pin}, or take another release of {importer.name}."
        why = f"It clashes with {other}."
        return _finding(failure, Cause.PACKAGE_CLASH, fix, why, reinstall_helps=True), True
    if missing := _missing_module(failure, doctor):
        return missing, True
    if symptom and symptom.cause is Cause.OTHER:
        return replace(symptom, message=f"{_headline(failure)} {symptom.message}", repairable=False), False
    return _unknown(failure, doctor, going_back), failure.crashed


def _headline(failure: ImportFailure) -> str:
    return f"{failure._replace(error=anonymous(failure.error).rstrip('.'))}."


def _finding(
    failure: ImportFailure, cause: Cause, fix: str, why: str = "", *, reinstall_helps: bool = False
) -> Finding:
    return Finding(cause=cause, message=f"{_headline(failure)} {why}".strip(), reinstall_helps=reinstall_helps, fix=fix)


def _pinning(failure: ImportFailure, doctor: DoctorContext, cause: Cause, why: str, *pins: str) -> Finding:
    """For an error that shows which versions would do."""
    by_conda = any(doctor.belongs_to_conda(canonicalize_name(Requirement(pin).name)) for pin in pins)
    command = doctor.advice.conda_install(*pins) if by_conda else doctor.advice.smartinstall(*pins)
    finding = _finding(failure, cause, f"Run `{command}`.", why, reinstall_helps=True)
    return replace(finding, requires=pins, repairable=not by_conda)


def _unmet_requirement(failure: ImportFailure, doctor: DoctorContext) -> tuple[str, str] | None:
    """A sentence and a requirement, if a package in the traceback declares one that is unmet and the error names it."""
    passed = list(_passed_through(failure, doctor))
    named: set[str] = {canonicalize_name(word) for word in re.findall(r"[\w-]+", failure.error)}
    named.update(each.name for each in [*passed, _lacking_package(failure, doctor)] if each)
    for distribution in passed:
        for required in doctor.graph.requirements(distribution.name):
            name, requirement = required.name, required.requirement
            found = doctor.distributions.get(name)
            is_met = found and requirement.specifier.contains(found.version, prereleases=True)
            if not is_met and name in named and not requirement.url and not doctor.catalog.is_hardware_bound(name):
                pin = f"{name}{requirement.specifier}"
                return f"{distribution} needs {pin}, and this environment has {found or 'none'}.", pin
    return None


def _passed_through(failure: ImportFailure, doctor: DoctorContext) -> Iterator[Distribution]:
    """The distributions in the traceback, innermost first."""
    seen = set()
    # Two parts of a name tell whose it is, in a namespace too.
    for module in dict.fromkeys(".".join(name.split(".")[:2]) for name in reversed(failure.modules)):
        owner = None if module == "__main__" else owner_of(module, doctor.distributions)
        if owner and owner.name not in seen:
            seen.add(owner.name)
            yield owner


def _lacking_package(failure: ImportFailure, doctor: DoctorContext) -> Distribution | None:
    """The installed one in which the error says that a name or a submodule is missing."""
    if found := _NO_NAME.search(failure.error):
        return owner_of(found[1] or found[2], doctor.distributions)
    if (found := _NO_MODULE.search(failure.error)) and "." in found[1]:
        return owner_of(found[1].rpartition(".")[0], doctor.distributions)
    return None


def _clashing_package(failure: ImportFailure, doctor: DoctorContext) -> Distribution | None:
    """The one that is not what another in the traceback expects."""
    passed = list(_passed_through(failure, doctor))
    if lacking := _lacking_package(failure, doctor):
        return lacking if any(each is not lacking for each in passed) else None
    return passed[0] if len(passed) > 1 and failure.kind in _MISUSES else None


def _importer(failure: ImportFailure, other: Distribution, doctor: DoctorContext) -> Distribution:
    return next(each for each in _passed_through(failure, doctor) if each is not other)


def _system_fix(failure: ImportFailure) -> str:
    if found := _SYSTEM_LIBRARY.search(failure.error):
        if found["optional"]:
            return f"This Python was built or packaged without {found['optional']}; add it, or use another Python."
        library = found["linux"] or found["mac"] or "it"
        return f"The system lacks a library: install {library} with the system's package manager, or with conda."
    if _DISPLAY.search(failure.error):
        return "It needs a display: run the program on a desktop, or under a virtual one such as xvfb-run."
    return ""


def _missing_module(failure: ImportFailure, doctor: DoctorContext) -> Finding | None:
    found = _NO_MODULE.search(failure.error)
    if not found:
        return None
    module, package = found[1].partition(".")[0], failure.target.distribution
    if module in _LAST_PYTHON:
        fix = f"Use Python {_LAST_PYTHON[module]} or earlier, or a later {package.name}."
        return _finding(failure, Cause.OTHER, fix, f"Python no longer has {module}.")
    if owner := owner_of(module, doctor.distributions):
        if doctor.belongs_to_conda(owner.name):
            command = doctor.advice.conda_install("--force-reinstall", owner.name)
        else:
            command = doctor.advice.pip_install("--force-reinstall", "--no-deps", f"{owner.name}=={owner.version}")
        fix = f"Run `{command}`; if that changes nothing, this release is incomplete."
        return _finding(failure, Cause.OTHER, fix, f"A file of {owner} is missing.", reinstall_helps=True)
    # A module's name need not be its package's, and a stranger may hold that name on the index, so no command guesses.
    fix = f"Install the package that provides {module}."
    if doctor.catalog.member(canonicalize_name(module)):
        fix = f"Run {doctor.install_command(canonicalize_name(module))}."
    return _finding(failure, Cause.OTHER, fix, reinstall_helps=True)


def _unknown(failure: ImportFailure, doctor: DoctorContext, going_back: GoingBack) -> Finding:
    command = doctor.advice.python("-X", "faulthandler", "-c", f"import {failure.target.module}")
    fix = f"To see all of it, run `{command}`."
    if failure.timed_out:
        fix += " A first start can be slow; --verify-timeout allows longer."
    elif failure.crashed or failure.kind in (*_MISUSES, "ValueError", "RuntimeError"):
        fix = f"{fix} {going_back.as_of(failure.target.distribution)}".strip()
    return replace(_finding(failure, Cause.OTHER, fix), unknown=True, known=False)
