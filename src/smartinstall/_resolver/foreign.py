"""What a request carries over from another machine's build, and what to do about it."""

from collections.abc import Iterator

from .._manifests.entry import Entry
from .._manifests.options import Option
from .._manifests.request import Request
from .need import Need, contradictory
from .provider import Search
from .solve import Solution
from .wishes import vendor_options


def foreign_parts(search: Search, solution: Solution) -> Iterator[tuple[Entry | Option, str]]:
    problem = search.problem
    planned = {vendor for selection in solution.selections for vendor in selection.chooser.family.vendors}
    for option, (vendor, _) in vendor_options(
        problem.request.options, problem.catalog, dict(problem.indexes.vendors)
    ).items():
        if vendor in planned:
            yield option, "the builds are named exactly"
    for entry in search.wishes.runtime_pins:
        needs, candidate = solution.needs.get(entry.name), solution.ordinaries.get(entry.name)
        pin = Need.of(entry.requirement)
        if not needs or not candidate or candidate.supplier or contradictory([*needs, pin]):
            yield entry, "it belongs to another build"


def relock_hints(request: Request) -> list[str]:
    """A hash fixes the build, and is never stripped."""
    return ["The hashes allow no other build. Lock the file again for this machine."] * request.hashed
