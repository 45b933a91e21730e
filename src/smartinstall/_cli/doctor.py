"""smartinstall doctor"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

from .._model.errors import ProofError, UsageError
from . import output
from .commands import PLANNING_OPTIONS, Parser

if TYPE_CHECKING:
    from .._doctor.case import Case
    from .._doctor.finding import Report
    from .._doctor.logs import Log


def parser() -> Parser:
    command = Parser(
        "doctor",
        (*PLANNING_OPTIONS, "--dry-run", "--json", "--verify-timeout"),
        usage="smartinstall doctor [--error FILE|-] [--fix [--yes]] [options] [pip's index options]",
        description="Say why an environment is broken and whether reinstalling helps, and repair it.",
        epilog="Exit code 0 means healthy, and 4 that a problem was found.",
    )
    command.add_argument("--error", metavar="FILE", help="explain the error in this log; - is standard input")
    command.add_argument("--fix", action="store_true", help="show the smallest repair, ask, and carry it out")
    command.add_argument("-y", "--yes", action="store_true", help="with --fix, do not ask")
    return command


def run(arguments: list[str]) -> int:
    given, rest = parser().parse_known_args(arguments)
    from .._backends.base import Context
    from .._doctor.case import Case
    from .._doctor.diagnosis import explain_log
    from .._formats.request import Request
    from .._machine.profile import to_profile
    from .._operations.doctor import open_case
    from .._system.settings import load_settings
    from .plans import Reporter

    settings, request = load_settings(vars(given)), Request.from_arguments(rest)
    if request.requirements:
        raise UsageError("doctor takes no requirement; name a log with --error, or an environment with --python")
    if unknown := next((option for option in request.options if not option.is_known), None):
        parser().error(f"no such option: {unknown.name}")
    log = None if given.error is None else _read(given.error)
    reporter = Reporter(settings)
    case = open_case(Context.load(settings, reporter), request, has_log=bool(log), fix=given.fix)
    report = explain_log(log, case) if log else _examine(case)
    _show(report, case)
    try:
        if given.fix:
            # A log may be old or another's, so only what the environment shows is repaired.
            report = _show(_examine(case), case) if log else report
            if _repair(report, case, ask=not given.yes):
                case = Case(case.backend.reread())
                report = _show(_examine(case), case)
    finally:
        if settings.json:
            output.result_json(
                {
                    "format": 1,
                    "findings": [finding.to_dict() for finding in report.findings],
                    "notes": report.notes,
                    "tests": report.tests,
                    "machine": to_profile(case.machine),
                    "installed": list(map(str, case.builds.values())),
                }
            )
    return 0 if report.healthy else ProofError.exit_code


def _read(source: str) -> "Log":
    from .._doctor.logs import LIMIT, read_log
    from .._system.files import read_bytes

    if source != "-":
        return read_log(read_bytes(Path(source), LIMIT), source)
    if sys.stdin and sys.stdin.isatty():
        output.progress(f"Paste the error, then press {'Ctrl-Z, Enter' if sys.platform == 'win32' else 'Ctrl-D'}")
    return read_log(sys.stdin.buffer.read(LIMIT + 1) if sys.stdin else b"", "standard input")


def _examine(case: "Case") -> "Report":
    from .._doctor.diagnosis import examine

    with output.if_slow("Running the test computations ..."):
        return examine(case)


def _show(report: "Report", case: "Case") -> "Report":
    if case.backend.context.settings.json:
        return report
    output.result(f"Machine    {case.machine}, Python {case.machine.python}")
    if case.builds:
        numpy = filter(None, [case.distributions.get("numpy")])
        output.result(f"Installed  {', '.join(map(str, [*case.builds.values(), *numpy]))}")
    for test in report.tests:
        output.result(f"Test       {test}")
    # One fault may call for the repair of several families, and is still one fault.
    for lines in dict.fromkeys(tuple(finding.lines()) for finding in report.findings):
        for line in lines:
            output.result(line)
    for note in report.notes:
        output.result(f"Note: {note}")
    if not report.findings:
        output.result("No problem found")
    return report


def _repair(report: "Report", case: "Case", *, ask: bool) -> bool:
    """Returns whether the installer was set to work."""
    from .._backends.base import Resolved
    from .._doctor.repair import plan_repair

    repairable = [finding for finding in report.findings if finding.repairable]
    if not repairable:
        if not report.healthy:
            output.progress("Nothing was changed: --fix cannot make these repairs")
        return False
    with output.if_slow("Choosing builds ..."):
        backend, resolution = plan_repair(case, repairable)
    backend.context.on_event(Resolved(backend, resolution))
    if backend.context.settings.json:
        output.progress(f"Plan: {' '.join(pin.requirement for pin in resolution.pins)}")
    if backend.context.settings.dry_run or (ask and not _confirmed()):
        output.progress("Nothing was changed" + "; --yes carries the plan out" * (not backend.context.settings.dry_run))
        return False
    backend.install(resolution)
    return True


def _confirmed() -> bool:
    if not (sys.stdin and sys.stdin.isatty()):
        return False
    output.progress("Go ahead? [y/N]")
    return sys.stdin.readline().strip().lower() in ("y", "yes")
