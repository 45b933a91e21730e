"""Run the imports that a project's scripts reach. The project's own statements are not run, so no training starts."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._catalog.modules import module_table
from .._checkout.code import Use
from .._checkout.scripts import Reached, Script
from .._installers.build_failures import diagnose_build
from .._model.causes import Cause
from .context import DoctorContext, Finding
from .import_failure import NO_MODULE, ImportFailure
from .log_diagnosis import known_problems
from .probes import ProbeResult, ProbeTask, result_of, run_task

_MOST_CRASHES = 3


@dataclass(frozen=True)
class ScriptFailure(ImportFailure):
    """An import that fails, or one of the project's files that this Python cannot compile."""

    reached: Reached  # for a file, a use with no module
    scripts: tuple[Script, ...]  # those that it stops

    @property
    def stops_main(self) -> bool:
        return any(script.is_main for script in self.scripts)

    @property
    def missing_module(self) -> str:
        """The top-level module that is not installed, also where a package reports that in words of its own."""
        if self.reached.folder is not None and not self.reached.compiles:
            return ""
        is_import_error = self.result.exception in ("ImportError", "ModuleNotFoundError") and not self.absent
        found = re.findall(f"Error: {NO_MODULE.pattern}", self.result.log) if is_import_error else []
        module = str(found[-1]) if found and "." not in found[-1] else ""
        # After a compile has failed, torch looks in vain for the extension's own module.
        return "" if self.reached.compiles and not module_table().distribution_of(module) else module

    def known_problem(self) -> Finding | None:
        return next(iter(known_problems(self.result, self.doctor, ())), None)

    def __str__(self) -> str:
        use, file = self.reached.use, self.reached.file
        if not use.module:
            return f"{file} is not valid for Python {self.doctor.machine.python}: {self.result.error}"
        return f"{file}:{use.line}: `{use}` fails: {self.result.error}" if use.line else f"{file}: {self.result.error}"

    def advice(self) -> str:
        """What the user can do. It is empty if nothing is known."""
        module, reached = self.missing_module, self.reached
        if reached.folder is not None and not reached.compiles:
            return "That module is the project's own, and is not there. Its README may say how to build or fetch it."
        if place := module_table().elsewhere.get(module):
            return f"{module} is not the package of that name on the index. Its makers publish it at {place}."
        if finding := self.system_problem():
            return f"{finding.message} {finding.fix}"
        if module:
            return ""
        if reached.compiles:
            cause = diagnose_build(self.result.log.splitlines())
            return f"The file builds an extension as it is imported. That fails, as {cause}."
        # The advice for a clash is to try other releases, which has been done.
        finding = self.known_problem()
        return f"{finding.message} {finding.fix}" if finding and finding.cause is not Cause.PACKAGE_CLASH else ""


def check_scripts(scripts: Sequence[Script], folder: Path, doctor: DoctorContext) -> list[ScriptFailure]:
    """The failures, in the order in which the scripts meet them. All scripts share one process, for speed."""
    steps: dict[str, tuple[Reached, dict[Script, None]]] = {}
    for script in scripts:
        files = (Reached(Use(""), path) for path in script.files)
        for reached in (*files, *script.imports):
            steps.setdefault(json.dumps(_step(reached, folder)), (reached, {}))[1][script] = None
    results = dict(_failures(list(steps), doctor))
    return [
        ScriptFailure(results[step], doctor, reached, tuple(stopped))
        for step, (reached, stopped) in steps.items()
        if step in results
    ]


def _step(reached: Reached, folder: Path) -> dict[str, Any]:
    """The arguments of `probe_script._take_step`."""
    use = reached.use
    if not use.module:
        return {"file": str(folder / reached.file)}
    step: dict[str, Any] = {"module": use.module, "name": use.name, "attributes": use.attributes}
    step["unless"] = [{"module": tried.module, "name": tried.name} for tried in use.unless]
    if reached.folder is not None:
        step |= {"folder": str(folder / reached.folder), "runs": reached.compiles}
    return step


def _failures(steps: Sequence[str], doctor: DoctorContext) -> Iterator[tuple[str, ProbeResult]]:
    """After a crash, a new process takes the remaining steps. The last crash counts for all that then remain."""
    for crashes_left in reversed(range(_MOST_CRASHES)):
        task = ProbeTask(
            function="run_imports",
            arguments={"steps": list(map(json.loads, steps))},
            timeout=doctor.settings.verify_timeout,
            keeps_stderr=True,
            writes_bytecode=True,  # the user's first run is then as quick as a later one
        )
        result = run_task(task, doctor)
        for answer in result.answers:
            if "failed" in answer:
                yield steps[answer["failed"]], result_of(answer["raised"])
        if not result.error:
            return
        place = max((answer.get("begun", 0) for answer in result.answers), default=0)
        top = _top_module(steps[place])
        goes_on = crashes_left and not result.timed_out
        remaining = [step for step in steps[place + 1 :] if goes_on and _top_module(step) != top]
        yield from ((step, result) for step in steps[place:] if step not in remaining)
        steps = remaining
        if not steps:
            return


def _top_module(step: str) -> str:
    return str(json.loads(step).get("module", "").partition(".")[0])
