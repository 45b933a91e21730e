"""Turn a request's requirements in pip's format into conda's specs: their markers, constraints and names."""

import re
from collections.abc import Sequence
from dataclasses import replace

from ..._catalog.wheel_tags import marker_environment
from ..._formats.match_spec import MatchSpec
from ..._model.metadata import applies
from ..._model.text import dotted, numbers
from .constraints import Constraints
from .families import CondaInput
from .program import UnsolvableError
from .resolver import CondaResolver
from .solver import Solver
from .spec_files import PipRequirement
from .spec_sets import SpecSet


def resolver_with(requirements: Sequence[PipRequirement], solver: Solver, inputs: CondaInput) -> CondaResolver:
    """For `inputs`, and for the requirements whose markers hold on the target with the environment's Python."""
    markers, limits = marker_environment(inputs.target.machine), []
    if any(each.depends_on_python for each in requirements):
        release = numbers(_python_version(requirements, solver, inputs))
        minor, full = dotted(release[:2]), dotted(release[:3])
        markers |= {"python_version": minor, "python_full_version": full, "implementation_version": full}
        limits.append(MatchSpec("python", f"{minor}.*"))  # so that the markers stay true
    applying = [each for each in requirements if applies(each.written, markers)]
    constraints = Constraints([*limits, *(each.spec for each in applying if each.is_constraint)], inputs.catalog)
    wanted = _with_conda_spellings([each.spec for each in applying if not each.is_constraint], solver)
    specs = tuple(map(constraints.applied_to, [*inputs.specs, *wanted]))
    return CondaResolver(solver=solver, inputs=replace(inputs, specs=specs), constraints=constraints)


def _python_version(requirements: Sequence[PipRequirement], solver: Solver, inputs: CondaInput) -> str:
    """The installed one, or the one that the solver picks for the rest of the request."""
    rest = [each for each in requirements if not each.depends_on_python]
    specs = [*inputs.specs, *(each.spec for each in rest if not each.is_constraint)]
    if not any(spec.name == "python" for spec in specs):
        if "python" in inputs.installed:
            return inputs.installed["python"].version
        inputs = replace(inputs, specs=(*inputs.specs, MatchSpec("python")))
    python = resolver_with(rest, solver, inputs).resolve().records.get("python")
    return python.version if python else inputs.target.machine.python  # --only-deps leaves it out


def _with_conda_spellings(specs: Sequence[MatchSpec], solver: Solver) -> list[MatchSpec]:
    """pip takes `-`, `_` and `.` alike and conda does not, so find the first spelling that the channels have."""
    spellings = {
        name: list(dict.fromkeys([name, *(re.sub(r"[-_.]+", mark, name) for mark in "-_.")]))
        for name in sorted(spec.name for spec in specs)
        if not name.isalnum() and not solver.catalog.knows(name)
    }
    while spellings:
        missing = _missing_among([options[0] for options in spellings.values()], solver)
        if not any(options[0] in missing for options in spellings.values()):
            break
        left = {name: [each for each in options if each not in missing] for name, options in spellings.items()}
        spellings = {name: options for name, options in left.items() if options}
    return [spec.changed(name=spellings[spec.name][0]) if spec.name in spellings else spec for spec in specs]


def _missing_among(names: Sequence[str], solver: Solver) -> frozenset[str]:
    try:
        solver.dry_run(SpecSet(), list(map(MatchSpec, names)), from_scratch=True)
    except UnsolvableError as error:
        return error.missing
    return frozenset()
