"""The public functions. They print nothing, and read the same configuration as the command."""

import os
from collections.abc import Mapping, Sequence

from ._backends.base import Context
from ._environment.interpreter import inspect, locate
from ._machine.detect import detect as detect_machine
from ._machine.model import Machine
from ._model.errors import UsageError
from ._operations import install as operation
from ._operations.plan import Plan, describe
from ._system.cache import Cache
from ._system.settings import load_settings

StrPath = str | os.PathLike[str]


def detect(python: StrPath | None = None) -> Machine:
    """This machine, as the running interpreter or `python` sees it."""
    return detect_machine(inspect(locate(os.fspath(python)), Cache(None)).interpreter if python else None)


def plan(
    requirements: Sequence[str],
    *,
    machine: StrPath | Sequence[StrPath] | None = None,
    driver: str | None = None,
    python: StrPath | None = None,
    installer: str | None = None,
    mirrors: Mapping[str, str] | None = None,
    offline: bool | None = None,
    require_gpu: bool | None = None,
) -> Plan:
    """Choose the builds, and change nothing. `requirements` may hold pip's options, such as `-r FILE`."""
    return _install(
        requirements,
        machine,
        mirrors,
        driver=driver,
        python=python,
        installer=installer,
        offline=offline,
        require_gpu=require_gpu,
        dry_run=True,
    )


def install(
    requirements: Sequence[str],
    *,
    machine: StrPath | Sequence[StrPath] | None = None,
    driver: str | None = None,
    python: StrPath | None = None,
    installer: str | None = None,
    mirrors: Mapping[str, str] | None = None,
    offline: bool | None = None,
    require_gpu: bool | None = None,
    verify: bool | None = None,
) -> Plan:
    """Plan, install and prove. The installer's own progress goes to standard error."""
    no_verify = None if verify is None else not verify
    return _install(
        requirements,
        machine,
        mirrors,
        driver=driver,
        python=python,
        installer=installer,
        offline=offline,
        require_gpu=require_gpu,
        no_verify=no_verify,
    )


def _install(
    requirements: Sequence[str],
    machine: StrPath | Sequence[StrPath] | None,
    mirrors: Mapping[str, str] | None,
    **other_settings: object,
) -> Plan:
    if isinstance(requirements, str):
        raise UsageError("requirements must be a list of strings, not one string")
    settings = load_settings(
        {
            "machine": [machine] if isinstance(machine, str | os.PathLike) else machine,
            "mirror": [f"{name}={url}" for name, url in (mirrors or {}).items()],
            **other_settings,
        }
    )
    return describe(operation.install(Context.load(settings), requirements))
