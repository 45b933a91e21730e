"""Run the environment's own code in child processes, and remember what passed.

A new kind of probe is a function in `probe_script`, a subclass of `Probe` that gives the function its arguments and
judges its answers, and a place in the list in `examine`.
"""

import json
import os
import re
import signal
import tempfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from .._environment.loader import read_loader
from .._jobs.events import Started
from .._model.text import listed
from .._system.process import ProcessResult, capture, side_by_side
from .._system.settings import Settings
from .._system.threads import usable_cores
from . import probe_script
from .context import DoctorContext, Finding

_SECONDS = 60  # Only a test computation needs longer, as it may compile kernels.
_MOST_AT_ONCE = 4  # A process that has imported a framework may take a gigabyte.
_WINDOWS_FAULTS = 0xC0000000  # From here up, an exit code is the fault that ended the process.
_INSTALLERS_VARIABLES = ("PIP_", "UV_", "POETRY_", "TWINE_", "SMARTINSTALL_")  # An index's address may hold a login.
_SECRET_VARIABLE = re.compile(r"(?:TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIAL|KEY)S?(?:_|$)")
_AFFECTS_LOADING = ("LD_", "DYLD_", "PYTHON", "CUDA", "HIP_", "HSA_", "ROCR_", "ZE_", "JAX_", "XLA_", "PATH")


@dataclass(frozen=True, kw_only=True)
class ProbeTask:
    """What a child process is to do."""

    function: str  # one of `probe_script.FUNCTIONS`
    arguments: Mapping[str, object]
    timeout: int
    variables: Mapping[str, str] = field(default_factory=dict)  # added to the user's
    keeps_stderr: bool = False
    writes_bytecode: bool = False


@dataclass(frozen=True)
class ProbeResult:
    """How a child process went."""

    answers: Sequence[Mapping[str, Any]] = ()
    error: str = ""  # in one line; empty if the function returned
    exception: str = ""  # the name of the exception's class, if the error is one
    log: str = ""  # the standard error that was kept, and the traceback
    modules: tuple[str, ...] = ()  # the modules that the traceback passes through, innermost last
    timed_out: bool = False
    crashed: bool = False


class Status(IntEnum):
    """In the order in which they are reported."""

    PASSED = 1
    FAILED = 2
    UNTESTED = 3


@dataclass(frozen=True)
class Outcome:
    """What one probe showed."""

    probe: "Probe"
    status: Status
    statement: str  # Outcomes with the same statement are reported together, with their names in place of `{names}`.
    findings: Sequence[Finding] = ()
    notes: Sequence[str] = ()
    unusable: Collection[str] = ()  # the distributions that cannot be imported here, which later probes must avoid


class Probe(ABC):
    """One test of an installed distribution that runs its code."""

    subject: ClassVar[str]  # what is tested, as in "the import of {names}"

    def __init__(self, name: str, doctor: DoctorContext) -> None:
        self.name = name  # of the distribution
        self.doctor = doctor

    @property
    @abstractmethod
    def activity(self) -> str:
        """What the user is told while the child process runs."""

    @abstractmethod
    def task(self) -> ProbeTask: ...

    @abstractmethod
    def judge(self, result: ProbeResult, known: Sequence[Finding]) -> Outcome:
        """`known` are the findings so far."""

    @abstractmethod
    def fingerprint(self) -> object | None:
        """What a success rests on, besides the task and the environment. None if no success may be remembered."""

    def needs(self) -> Collection[str]:
        """The distributions that must work for this probe to show anything."""
        return ()

    def skipped(self, known: Sequence[Finding], unusable: Collection[str]) -> Outcome | None:
        """The outcome if the probe is not to run. `unusable` are the distributions that earlier probes ruled out."""
        if self.doctor.why_no_code:
            return self.untested(f"because of {self.doctor.why_no_code}")
        if any(finding.add_on == self.name for finding in known):
            return self.untested("because of the problem that was found")
        if any(name in unusable for name in self.needs()):
            return self.untested("as its framework does not load here")
        return None

    def untested(self, why: str) -> Outcome:
        return Outcome(self, Status.UNTESTED, f"{self.subject}, {why}")

    @property
    def short_timeout(self) -> int:
        """The time limit for a probe that compiles no kernels. The user's --verify-timeout overrides it."""
        given = self.doctor.settings.verify_timeout
        return _SECONDS if given == Settings().verify_timeout else given


def run_probes(probes: Sequence[Probe], findings: Sequence[Finding]) -> list[Outcome]:
    """Each probe is judged in the light of the checks' `findings` and of the probes before it."""
    runs = {probe: _Run(probe) for probe in _not_ruled_out(probes, findings)}
    _run_together([run for run in runs.values() if run.result is None])
    outcomes, known, unusable = [], list(findings), set[str]()
    for probe in probes:
        outcome = probe.skipped(known, unusable) or runs[probe].outcome(known)
        outcomes.append(outcome)
        known += outcome.findings
        unusable.update(outcome.unusable)
    return outcomes


def _not_ruled_out(probes: Iterable[Probe], findings: Sequence[Finding]) -> Iterator[Probe]:
    """The probes that are to run, as far as can be told before any has."""
    unusable: set[str] = set()
    for probe in probes:
        if skipped := probe.skipped(findings, unusable):
            unusable.update(skipped.unusable)
        else:
            yield probe


class _Run:
    """A probe's task and result. An install does not repeat a probe that passed, unless something has changed."""

    def __init__(self, probe: Probe) -> None:
        self.probe, self.task, self._job = probe, probe.task(), probe.doctor.job
        self._key = self._job.environment.executable, self.task.function, probe.name
        self._state = _state(probe, self.task)
        remembered = (probe.doctor.is_after_install and self._job.cache.get("probes", self._key)) or {}
        self._is_recalled = "state" in remembered and remembered["state"] == self._state
        self.result = ProbeResult(remembered["answers"]) if self._is_recalled else None

    def outcome(self, known: Sequence[Finding]) -> Outcome:
        """A task that did not pass beside others runs again alone, as it may have lacked only memory or time."""
        result = self.result
        outcome = self.probe.judge(result, known) if result and not result.error else None
        if not (result and outcome and outcome.status is Status.PASSED):
            self._job.context.on_event(Started(self.probe.activity))
            result = run_task(self.task, self.probe.doctor)
            outcome = self.probe.judge(result, known)
        if self._state is None or outcome.status is not Status.PASSED or outcome.notes:
            self._job.cache.drop("probes", self._key)
        elif not self._is_recalled:
            self._job.cache.put("probes", self._key, {"state": self._state, "answers": result.answers})
        return outcome


def _run_together(runs: Sequence[_Run]) -> None:
    """Give the runs their results, if the computer has the cores to run several tasks at once."""
    at_once = min(len(runs), usable_cores(), _MOST_AT_ONCE)
    if at_once < 2:
        return
    doctor = runs[0].probe.doctor
    names = dict.fromkeys(run.probe.name for run in runs)
    doctor.job.context.on_event(Started(f"Testing {listed(names, at_most=4)}"))
    results = side_by_side([partial(run_task, run.task, doctor) for run in runs], at_once)
    for run, result in zip(runs, results, strict=True):
        run.result = result


def _state(probe: Probe, task: ProbeTask) -> int | None:
    """A checksum of all that a probe's success rests on. None if no success may be remembered."""
    job, fingerprint = probe.doctor.job, probe.fingerprint()
    if fingerprint is None:
        return None
    variables = {**os.environ, **job.environment.variables, **task.variables}
    state = (
        fingerprint,
        task.arguments,
        sorted((name, value) for name, value in variables.items() if name.startswith(_AFFECTS_LOADING)),
        job.installed.checksum,
        read_loader(job.environment.paths),
    )
    return zlib.crc32(repr(state).encode(errors="replace"))


def run_task(task: ProbeTask, doctor: DoctorContext) -> ProbeResult:
    install_folder = doctor.job.options.install_folder
    description = {
        "function": task.function,
        "arguments": task.arguments,
        "keeps_stderr": task.keeps_stderr,
        "paths": [str(install_folder)] if install_folder else [],
    }
    answers = []
    with tempfile.TemporaryDirectory(prefix="smartinstall-", ignore_cleanup_errors=True) as folder:
        Path(folder, probe_script.TASK).write_text(json.dumps(description), encoding="utf-8")
        command = [doctor.job.environment.executable, probe_script.__file__, folder]
        process = capture(command, timeout=task.timeout, env=_variables(task, folder, doctor))
        with suppress(OSError, ValueError):  # The child may have died before its first line, or within its last.
            for line in Path(folder, probe_script.ANSWERS).read_bytes().splitlines():
                answers.append(json.loads(line))
    if not answers or "exception" not in answers[-1]:
        return _unfinished(answers, process, task.timeout)
    raised = answers.pop()["exception"]
    if raised is None:
        return ProbeResult(answers, log=process.stderr)
    return result_of(raised, answers, process.stderr)


def result_of(raised: Mapping[str, Any], answers: Sequence[Mapping[str, Any]] = (), stderr: str = "") -> ProbeResult:
    """The result for an exception, as the child process describes one."""
    first_line = raised["message"].strip().partition("\n")[0][:500]
    return ProbeResult(
        answers,
        error=f"{raised['name']}: {first_line}".removesuffix(": "),
        exception=raised["name"],
        log=f"{stderr}\n{raised['traceback']}",
        modules=tuple(raised["modules"]),
    )


def _variables(task: ProbeTask, folder: str, doctor: DoctorContext) -> dict[str, str | None]:
    """The changes to our own variables. A probe gets what the user's program will, without the user's secrets."""
    variables: dict[str, str | None] = dict(doctor.job.environment.variables)
    for name in (*os.environ, *doctor.job.environment.variables):
        if name.upper().startswith(_INSTALLERS_VARIABLES) or _SECRET_VARIABLE.search(name.upper()):
            variables[name] = None
    # The environment is to stay as the installer left it, and both Numba and Python would write into it.
    variables |= dict.fromkeys(("NUMBA_CACHE_DIR", "TMPDIR", "TEMP", "TMP"), folder)
    if not task.writes_bytecode:
        variables["PYTHONDONTWRITEBYTECODE"] = "1"
    return {**variables, **task.variables}


def _unfinished(answers: Sequence[Mapping[str, Any]], process: ProcessResult, timeout: int) -> ProbeResult:
    """The result of a child process that ended before its function had returned or raised."""
    code, log = process.code, process.stderr
    if code is None:
        return ProbeResult(answers, f"it did not finish within {timeout} s", log=log, timed_out=True)
    if code < 0:
        return ProbeResult(answers, f"it crashed: {signal.strsignal(-code)}", log=log, crashed=True)
    if code >= _WINDOWS_FAULTS:
        return ProbeResult(answers, f"it crashed: Windows status 0x{code:08X}", log=log, crashed=True)
    # Compiled code that calls exit() has usually just printed why.
    last_words = log.strip().rpartition("\n")[2][:500]
    return ProbeResult(answers, f"it ended Python with exit code {code}: {last_words}".removesuffix(": "), log=log)
