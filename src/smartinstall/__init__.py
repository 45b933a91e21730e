"""Install the newest build that really runs on this machine.

The names in `__all__` are the whole public API; docs/usage.md describes them.
"""

from ._model.errors import NoBuildError, ProofError, SmartinstallError, UsageError

TYPE_CHECKING = False  # importing typing would slow the command's start
if TYPE_CHECKING:
    from ._api import detect, install, plan
    from ._machine.model import Gpu, Machine
    from ._operations.plan import Package, Plan

__version__ = "0.1.0"
__all__ = [
    "Gpu",
    "Machine",
    "NoBuildError",
    "Package",
    "Plan",
    "ProofError",
    "SmartinstallError",
    "UsageError",
    "detect",
    "install",
    "plan",
]

_HOMES = {
    "_api": ("detect", "install", "plan"),
    "_machine.model": ("Gpu", "Machine"),
    "_operations.plan": ("Package", "Plan"),
}


def __getattr__(name: str) -> object:
    from importlib import import_module

    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f".{module}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
