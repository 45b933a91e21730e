"""What the install command needs of a back end. `wheels.py` has the one for pip and uv, and `_conda` the other."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, Protocol

from .._builds.resolution import Resolution
from .._model.errors import NoBuildError, ProofError
from .events import Info, PlanOwner, Resolved
from .job import Job


class Installation(NamedTuple):
    resolution: Resolution  # the one that the environment now follows
    open_environment: Callable[[], Job]  # opens the environment's Python side, which verification tests
    notice: str = ""  # for the user, if the installer had nothing to do


class Backend(PlanOwner, Protocol):
    """One request, for one installer and one environment."""

    @property
    def activity(self) -> str:
        """What `resolve` does, for a user who is kept waiting."""

    def resolve(self) -> Resolution:
        """Choose the builds, and change nothing. Raises NoBuildError where none fits."""

    def install(self, resolution: Resolution) -> Installation:
        """Run the installer, and check that it installed what was chosen."""

    def open_next(self, resolution: Resolution) -> "Backend | None":
        """After `install`: the back end for what is left of the request, as conda leaves `pip:` lists to pip."""

    def preview_next(self, resolution: Resolution) -> Resolved | Info | None:
        """Before anything changes: the next back end's plan, or why there is none yet.

        This is called in a real install too, and raises if the next step is sure to fail.
        """


@contextmanager
def after_changes() -> Iterator[None]:
    """A refusal promises that nothing was changed, so once an installer has run it becomes another error."""
    try:
        yield
    except NoBuildError as refusal:
        raise ProofError(f"installed, but {refusal.message}", refusal.hints) from None
