"""Turn a request's requirements in pip's format into conda's specs: their markers, constraints and names."""

import re
from collections.abc import Sequence
from dataclasses import replace

from .._catalog.wheel_tags import marker_environment
from .._formats.match_spec import MatchSpec
from .._model.metadata import applies
from .._model.text import dotted, numbers
from .families import CondaInput
from .program import UnsolvableError
from .request import PipRequirement
from .resolver import CondaConflict, CondaResolver, Constraints
from .solver import CondaSolver
from .spec_sets import SpecSet


def with_requirements(
    resolver: CondaResolver, inputs: CondaInput, requirements: Sequence[PipRequirement]
) -> tuple[CondaResolver, CondaInput]:
    """Add the requirements whose markers hold for the target and for the environment's Python.

    The resolver gets those that are constraints, and the inputs get the rest.
    """
    markers, limits = marker_environment(inputs.target.machine), []
    if any(requirement.depends_on_python for requirement in requirements):
        release = numbers(_python_version(resolver, inputs, requirements))
        minor, full = dotted(release[:2]), dotted(release[:3])
        markers |= {"python_version": minor, "python_full_version": full, "implementation_version": full}
        limits.append(MatchSpec("python", f"{minor}.*"))  # so that the markers stay true
    applying = [requirement for requirement in requirements if applies(requirement.written, markers)]
    limits += [requirement.spec for requirement in applying if requirement.is_constraint]
    constraints = Constraints(limits, inputs.catalog)
    wanted = [requirement.spec for requirement in applying if not requirement.is_constraint]
    specs = [*inputs.specs, *_with_conda_spellings(resolver.solver, inputs, wanted)]
    return replace(resolver, constraints=constraints), replace(inputs, specs=tuple(map(constraints.applied_to, specs)))


def _python_version(resolver: CondaResolver, inputs: CondaInput, requirements: Sequence[PipRequirement]) -> str:
    """The version of the installed Python, or of the Python that the solver picks for the rest of the request."""
    rest = [requirement for requirement in requirements if not requirement.depends_on_python]
    specs = [*inputs.specs, *(requirement.spec for requirement in rest if not requirement.is_constraint)]
    if not any(spec.name == "python" for spec in specs):
        if "python" in inputs.installed:
            return inputs.installed["python"].version
        inputs = replace(inputs, specs=(*inputs.specs, MatchSpec("python")))
    resolver, inputs = with_requirements(resolver, inputs, rest)
    outcome = resolver.resolve(inputs)
    if isinstance(outcome, CondaConflict):
        raise resolver.error_for(outcome)
    python = outcome.records.get("python")
    return python.version if python else inputs.target.machine.python  # --only-deps leaves Python out


def _with_conda_spellings(solver: CondaSolver, inputs: CondaInput, specs: Sequence[MatchSpec]) -> list[MatchSpec]:
    """pip takes `-`, `_` and `.` alike and conda does not, so find the first spelling that the channels have."""
    spellings = {
        name: list(dict.fromkeys([name, *(re.sub(r"[-_.]+", mark, name) for mark in "-_.")]))
        for name in sorted(spec.name for spec in specs)
        if not name.isalnum() and not inputs.catalog.knows(name)
    }
    while spellings:
        missing = _missing_among(solver, inputs, [options[0] for options in spellings.values()])
        if not any(options[0] in missing for options in spellings.values()):
            break
        left = {name: [option for option in options if option not in missing] for name, options in spellings.items()}
        spellings = {name: options for name, options in left.items() if options}
    return [spec.changed(name=spellings[spec.name][0]) if spec.name in spellings else spec for spec in specs]


def _missing_among(solver: CondaSolver, inputs: CondaInput, names: Sequence[str]) -> frozenset[str]:
    try:
        solver.in_empty_environment().dry_run(inputs, SpecSet(), list(map(MatchSpec, names)))
    except UnsolvableError as error:
        return error.missing
    return frozenset()
