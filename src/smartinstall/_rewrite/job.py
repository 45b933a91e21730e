"""Plan for a file, not for an environment."""

from dataclasses import replace

from .._catalog.catalog import Catalog
from .._catalog.wheel_tags import marker_environment
from .._formats.request import Request
from .._formats.rewrite_header import RewriteHeader
from .._index.indexes import Indexes
from .._job import Job
from .._machine.model import Target
from .._model.errors import NoBuildError
from .._resolve.problem import Problem
from .._resolve.resolution import Resolution
from .._system.settings import Settings


class _OpenCatalog(Catalog):
    def is_plain(self, name: str) -> bool:
        return False


class RewriteJob(Job):
    """For a new environment on `target`, whatever is installed here."""

    earlier: RewriteHeader | None = None  # their choices stay, unless the request now rules them out

    def __init__(self, settings: Settings, request: Request, target: Target | None = None) -> None:
        super().__init__(settings, request, installing=False)
        self.installed = {}
        if target:
            self.target = target

    def problem(self, indexes: Indexes) -> Problem:
        problem, pins = super().problem(indexes), self.earlier.choices() if self.earlier else []
        return replace(
            problem,
            markers=marker_environment(self.target.machine),
            standing_constraints=(*problem.standing_constraints, *pins),
            upgrade=True,  # or the resolver would hold to the earlier choices with no way out
        )

    def resolve(self) -> Resolution:
        try:
            return super().resolve()
        except NoBuildError:
            if not self.earlier:
                raise
        self.earlier = None
        return super().resolve()

    def resolve_whole_graph(self) -> Resolution:
        """Slower: it also looks inside the packages that cannot affect the choice of a build."""
        self.catalog = _OpenCatalog(self.catalog.families.values())
        return self.resolve()
