"""What a request carries over from another machine's build, and what to do about it."""

import re
from collections.abc import Iterator

from .._formats.options import Option
from .._formats.request import Request
from .._formats.requirement import InstallRequirement
from .need import Need, contradictory
from .provider import Search
from .solve import Solution
from .wishes import vendor_options

_SOURCE = re.compile(r"(?<= )\w[\w./-]{0,200}\.in(?!\S)")


def foreign_parts(search: Search, solution: Solution) -> Iterator[tuple[InstallRequirement | Option, str]]:
    problem = search.problem
    planned = {vendor for selection in solution.selections for vendor in selection.chooser.family.vendors}
    for option, (vendor, _) in vendor_options(
        problem.request.options, problem.catalog, dict(problem.indexes.vendors)
    ).items():
        if vendor in planned:
            yield option, "the builds are named exactly"
    for entry in search.wishes.runtime_pins:
        needs, candidate = solution.needs.get(entry.name), solution.ordinaries.get(entry.name)
        pin = Need.of(entry.req)
        if not needs or not candidate or candidate.supplier or contradictory([*needs, pin]):
            yield entry, "it belongs to another build"


def relock_hints(request: Request) -> list[str]:
    """A hash fixes the build, and is never stripped."""
    if not request.hashed:
        return []
    # pip-compile and uv name the source in their header and in each `# via`.
    named = (_SOURCE.search(line.raw) for line in request.lines())
    source = next((found[0] for found in named if found), "requirements.in")
    return [
        "The hashes allow no other build. Rewrite the lock's source for this machine, and lock that again:",
        f"  smartinstall rewrite {source} -o machine.in  (with the same --machine)",
        "  pip-compile --generate-hashes machine.in -o machine.txt  (or `uv pip compile`, on that system)",
    ]
