"""After an install: what was asked for, and a computation with each family on the devices that it was chosen for."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from .._backends.base import Info
from .._backends.wheels import WheelBackend
from .._catalog.build import Build
from .._catalog.fit import gpu_incompatibility
from .._environment.graph import InstalledGraph
from .._machine.model import Gpu, Machine, Target, architecture_of
from .._machine.target import detect_here
from .._model.variant import CPU
from .._resolve.resolution import DeviceAssignment, Resolution
from .advice import Advice
from .context import DoctorContext
from .import_targets import Requested, requested_in
from .smoke_test import SmokeTestResult, hiding_mask, run_smoke_test
from .successes import state_of


def about_request(
    backend: WheelBackend, resolutions: Sequence[Resolution], *, runs_packages: bool
) -> tuple[DoctorContext, Requested]:
    """A doctor for the requested distributions and all that they require. `resolutions` are those of each installer."""
    requested = {
        name: extras for resolution in resolutions for name, extras in requested_in(resolution, backend).items()
    }
    graph = InstalledGraph(backend.installed.distributions, backend.environment.markers)
    scope = {build.name for resolution in resolutions for device in resolution.devices for build in device.builds}
    scope |= graph.with_dependencies(requested)
    context = backend.context.with_settings(no_import_check=not runs_packages)
    return DoctorContext(replace(backend, context=context), scope=frozenset(scope)), requested


class Computations(NamedTuple):
    results: list[SmokeTestResult]
    needing_gpu: set[str]  # the builds that cannot even be imported without a GPU, and have none in sight
    here: Machine


def run_computations(backend: WheelBackend, resolutions: Sequence[Resolution]) -> Computations:
    """Reports each family that is verified or skipped. A failure is left to the caller."""
    say = backend.context.on_event
    here = detect_here(resolutions[-1].target, backend.environment.interpreter)
    computations, successes = Computations([], set(), here), _Successes(backend, here)
    # pip's plan for an environment file may have a framework that conda has just installed.
    planned = {device.builds[0].family: (device, plan.target) for plan in resolutions for device in plan.devices}
    for device, target in planned.values():
        lead = device.builds[0]
        gpus = _gpus_to_test(device, target, here)
        mask = hiding_mask(gpus or ())
        lacks_gpu = lead.facts.needs_gpu and (mask or not gpus)
        if lacks_gpu:
            computations.needing_gpu.update(build.name for build in device.builds)
        if gpus is None or lacks_gpu:
            why = f"{mask} hides the GPU" if mask else "the plan is for another machine"
            command = Advice(backend).smartinstall("doctor", machine=None)
            say(Info(f"Not verified: {why}. `{command}` tests {lead.package} where it is to run"))
        elif not lead.family.packages[lead.package].smoke_test:
            say(Info(f"Not verified: the catalog has no test computation for {lead.package}"))
        else:
            result = successes.recall_or_run(device.builds, () if mask else gpus)
            computations.results.append(result)
            if not result.failure:
                say(Info(f"Verified: {result} only, as {mask} hides the GPU" if mask else f"Verified: {result}"))
    return computations


def _gpus_to_test(device: DeviceAssignment, target: Target, here: Machine) -> tuple[Gpu, ...] | None:
    """None where the plan is for another machine, and no GPUs where the test is to run on the CPU."""
    if not target.declared:
        return None if target.variant and device.for_unseen_gpu else device.gpus
    if target.variant == CPU:
        return ()
    usable = tuple(gpu for gpu in here.gpus if not gpu_incompatibility(device.builds[0], gpu, here))
    if target.variant:
        return usable or None
    named, present = _discrete_architectures(target.machine), _discrete_architectures(here)
    if named != present and not any(architecture_of(gpu) in named for gpu in usable):
        return None
    return None if device.gpus and not usable else usable


def _discrete_architectures(machine: Machine) -> set[str | None]:
    return {architecture_of(gpu) for gpu in machine.gpus if not gpu.integrated}


class _Successes:
    """Remembers a test that passed, for as long as the machine, the files and the variables stay the same."""

    def __init__(self, backend: WheelBackend, here: Machine) -> None:
        self._backend, self._here, self._state = backend, here, state_of(backend, here)

    def recall_or_run(self, builds: Sequence[Build], gpus: Sequence[Gpu]) -> SmokeTestResult:
        backend = self._backend
        tests = [(str(build), build.family.packages[build.package].smoke_test) for build in builds]
        key = backend.environment.executable, tests, gpus
        state, devices = backend.cache.get("proofs", key) or (None, ())
        if state == self._state:
            return SmokeTestResult(tuple(builds), tuple(devices))
        timeout, paths = backend.context.settings.verify_timeout, filter(None, [backend.options.install_folder])
        result = run_smoke_test(builds, gpus, self._here, backend.environment, timeout=timeout, paths=paths)
        if not result.failure:
            backend.cache.put("proofs", key, [self._state, result.devices])
        return result
