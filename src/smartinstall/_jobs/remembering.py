"""An environment keeps the machine and the --on-cpu that it was made for, until a command overrules them."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from .._builds.resolution import Resolution
from .._catalog.catalog import Catalog
from .._environment.made_for import MadeFor, read_made_for, write_made_for
from .._formats.options import Effect
from .._installers.base import Installer
from .._machine.detect import host
from .._machine.model import Interpreter, Target, discrete_architectures, newer_hardware_warnings
from .._machine.records import with_missing_drivers
from .._machine.target import AUTO, detector, find_target
from .._model.errors import UsageError
from .._model.text import Note, listed
from .context import NONE, Context, framework_named


def record_folder(installer: Installer) -> Path | None:
    """Where the record is kept. None if the install changes no folder that the environment imports from."""
    environment, options = installer.environment, installer.options
    if environment.is_stand_in or options.install_folder or options.with_effect(Effect.INSTALLS_ELSEWHERE):
        return None
    folder = installer.own_folders[0]
    return folder if folder == environment.user_site else environment.prefix


def recall(context: Context, folder: Path | None) -> Context:
    """The context with what the environment in `folder` remembers, as far as this command leaves that open.

    The command line and the variables overrule the remembered machine. A configuration file does not, as it is not
    about any one environment. --on-cpu adds to the remembered frameworks.
    """
    if context.remembered is not None:
        return context
    settings = context.settings
    remembered = read_made_for(folder) if folder else MadeFor()
    if "machine" in settings.given or os.environ.get("SMARTINSTALL_MACHINE"):
        remembered = MadeFor(on_cpu=remembered.on_cpu)
    elif remembered.target and "driver" in settings.given:
        raise UsageError("--driver needs --machine too, as this environment remembers a machine of its own")
    if NONE in settings.on_cpu:
        remembered = replace(remembered, on_cpu=())
    # A family of the user's own is unknown to a command that is not given its --catalog.
    known = [name for name in remembered.on_cpu if context.catalog.member(name)]
    on_cpu = dict.fromkeys(name for name in (*known, *settings.on_cpu) if name != NONE)
    return replace(context.with_settings(on_cpu=tuple(on_cpu)), remembered=remembered)


def recall_for_doctor(context: Context, folder: Path | None) -> Context:
    """As `recall`, but an environment that now runs on a GPU, as a container image may, is examined for that GPU.

    The GPUs that were passed over when the machine was named do not count: the environment was never meant for them.
    """
    context = recall(context, folder)
    remembered, settings = context.remembered, context.settings
    if remembered is None or remembered.target is None:
        return context
    context_here = context.with_settings(machine=(), driver="")
    here = find_target(context_here.settings, None)
    in_sight = discrete_architectures(here.machine)
    if in_sight <= set(remembered.other_gpus) and not settings.require_gpu:
        return context
    if not in_sight <= discrete_architectures(remembered.target.machine):
        # The commands that doctor suggests have to be for this machine too.
        context_here = context_here.with_settings(given={**settings.given, "machine": [AUTO]})
    return replace(context_here, target=here)


def settle_target(context: Context, interpreter: Interpreter | None) -> Target:
    """The machine that the caller has settled on, else the remembered one, else the one that the settings name."""
    remembered = context.remembered or MadeFor()
    if context.target and context.target.declared:
        target = context.target
    elif remembered.target and not context.target:
        target = with_missing_drivers(remembered.target, detector(interpreter))
        target = replace(target, machine=replace(target.machine, python=host(interpreter).python))
    else:  # a target that the caller has detected has yet to get the environment's Python
        target = find_target(context.settings, interpreter)
    assumptions = [*_notices(remembered, target), *target.assumptions, *newer_hardware_warnings(target.machine)]
    return replace(target, assumptions=tuple(dict.fromkeys(assumptions)))


def _notices(remembered: MadeFor, target: Target) -> Iterator[str]:
    if earlier := remembered.target:
        machine = f"--machine {earlier.variant}" if earlier.variant and not earlier.machine.gpus else earlier.machine
        if target.declared:
            yield Note(f"This environment was made for {machine}; --machine {AUTO} goes back to the detected machine")
        else:
            yield f"This environment was made for {machine}, and is examined for the machine that it is on"
    if names := listed(remembered.on_cpu):
        yield Note(f"This environment was made with {names} on the CPU; --on-cpu {NONE} goes back to the GPU")


def remember(context: Context, folder: Path | None, resolution: Resolution) -> None:
    """Record what an install was made for. A request with nothing bound to hardware changes no record."""
    if folder is None or not (resolution.devices or resolution.add_ons):
        return
    remembered, target = context.remembered or MadeFor(), resolution.target
    leads = _leads_of([*context.settings.on_cpu, *resolution.on_cpu], context.catalog)
    made_for = replace(remembered, on_cpu=tuple(sorted({*remembered.on_cpu, *leads})))
    if target.declared and not remembered.target:
        other_gpus = discrete_architectures(detector(None)()) - discrete_architectures(target.machine)
        made_for = replace(made_for, target=target, other_gpus=tuple(sorted(other_gpus)))
    elif remembered.target and not target.declared and target.machine.gpus:  # doctor repaired it for this machine
        made_for = replace(made_for, target=replace(target, declared=True), other_gpus=())
    if made_for != read_made_for(folder):
        write_made_for(folder, made_for)


def _leads_of(names: Iterable[str], catalog: Catalog) -> Iterator[str]:
    """conda's `pytorch` is remembered as `torch`, which every installer's back end knows."""
    return (family.lead for name in names if (family := framework_named(name, catalog)))
