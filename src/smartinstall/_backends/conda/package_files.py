"""A request for nothing but package files, as in a lock. There is no choice to make, so they are only checked. Pure."""

from collections.abc import Iterable
from dataclasses import replace

from ..._environment.conda import PackageRecord
from ..._formats.match_spec import MatchSpec
from ..._model.errors import NoBuildError
from ..._model.variant import CPU
from .families import CondaInput, Records, requested_families
from .program import without_tokens
from .spec_sets import SpecSet


def records_of(files: Iterable[MatchSpec]) -> dict[str, PackageRecord]:
    return {
        spec.name: PackageRecord(spec.name, spec.version, spec.build, without_tokens(spec.url.partition("#")[0]))
        for spec in files
    }


def checked_as_written(inputs: CondaInput, records: Records) -> SpecSet:
    """`records` are the environment afterwards. Raises NoBuildError for a build that the GPU cannot run."""
    specs = tuple(spec for spec in inputs.specs if not inputs.catalog.absent_family(spec.name))
    suitable, warnings = [], []
    for family in requested_families(replace(inputs, specs=specs)):
        if family.lead not in records:
            continue
        faults = list(family.faults_in(records))
        lead = family.builds_in(records)[0]
        if lead.variant != CPU and not lead.facts.gpus:
            warnings.append(f"The catalog does not know which GPUs {lead} runs on, so it is installed as written")
        elif faults and family.on_gpu:
            raise NoBuildError(faults[0], [f"A package file allows no other build. Ask for {family.lead} by name."])
        elif faults:  # a CUDA build computes on the CPU too
            warnings.append(f"{faults[0]}, and is installed as written")
        else:
            suitable.append(family)
    return SpecSet(families=tuple(suitable), warnings=tuple(warnings))
