"""Hold what the solver found against what was intended. Pure."""

from collections.abc import Iterator, Mapping

from packaging.version import Version

from ..._catalog.build import Build
from ..._catalog.family import in_range
from ..._catalog.fit import gpu_incompatibility
from ..._model.text import dotted, numbers
from ..._model.variant import CPU, Variant
from .program import Record
from .recipes import Recipe
from .spec import variant_in
from .wants import Want


def variant_of(recipe: Recipe, records: Mapping[str, Record]) -> Variant:
    """Of the lead among `records`. A build that does not name its CUDA release has the environment's."""
    said = variant_in(records[recipe.lead].build) if recipe.marked else Variant("cu")
    if said != Variant("cu"):
        return said or CPU
    runtime = records.get("cuda-version") or records.get("cudatoolkit")
    return Variant("cu", numbers(runtime.version)[:2] if runtime else ())


def builds_of(want: Want, records: Mapping[str, Record]) -> tuple[Build, ...]:
    """One for each of the catalog's packages that is there, the catalog's lead first."""
    recipe, variant = want.recipe, variant_of(want.recipe, records)
    builds: dict[str, Build] = {}
    for name, package in recipe.packages.items():
        if name in records:
            version = Version(dotted(numbers(records[name].version)) or "0")
            rows = [row for row in want.rows if row.cuda[:1] == variant.version[:1]]
            # Of the rows that it could belong to, the last; a release that we do not know takes the nearest.
            row = max(
                rows,
                key=lambda row: (row.cuda <= variant.version, in_range(version, row.versions), row.cuda),
                default=None,
            )
            builds.setdefault(package, recipe.build(want.family, name, version, variant, row))
    return tuple(builds.values())


def objections(want: Want, records: Mapping[str, Record]) -> Iterator[str]:
    recipe = want.recipe
    if recipe.lead not in records:
        yield f"{recipe.lead} is not among the packages"
        return
    lead = builds_of(want, records)[0]
    for record in (records[name] for name in recipe.marked if name in records):
        if (said := variant_in(record.build)) and (said != CPU) != want.on_gpu:
            yield f"{record.name} {record.version} ({record.build}) is not for {want.aim}"
    if want.on_gpu and lead.variant == CPU:
        yield f"{lead} is a CPU build"
    for gpu in want.aim.gpus:
        if incompatibility := gpu_incompatibility(lead, gpu, want.machine):
            yield f"{lead} {incompatibility.reason}"
    if want.aim.tag and want.aim.tag.cuda_major not in (None, lead.variant.cuda_major):
        yield f"{lead} is not for {want.aim.tag}"
