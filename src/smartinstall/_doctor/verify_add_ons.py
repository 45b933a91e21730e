"""After an install: have the loader load the GPU code of the packages outside the families. A failure is a warning."""

from collections.abc import Iterator, Sequence

from .._backends.base import Caution, Info, Started
from .._backends.wheels import WheelBackend
from .._formats.options import Effect
from .._model.text import listed
from .._resolve.resolution import Resolution
from .._system.cache import stamp
from .add_on_loading import load_add_on
from .add_ons import check_add_on, read_add_on
from .context import DoctorContext
from .import_targets import requested_in
from .successes import state_of


def verify_add_ons(backend: WheelBackend, resolutions: Sequence[Resolution]) -> Iterator[Started | Info | Caution]:
    doctor, options = DoctorContext(backend), backend.options
    names = [name for each in resolutions for name in each.add_ons]
    # What was compiled here could not be read for the plan, and may have had no name then.
    names += [name for each in resolutions if each.to_compile for name in requested_in(each, backend)]
    if options.with_effect(Effect.PREVENTS_VERIFYING) or options.with_effect(Effect.OTHER_PLATFORM):
        return
    loaded, untested = [], []
    for name, distribution in doctor.distributions.items():
        if name not in names or doctor.catalog.is_hardware_bound(name):
            continue
        add_on = read_add_on(distribution, doctor)
        if not add_on.has_gpu_code:
            continue
        # The plan has warned of a misfit already.
        if doctor.settings.no_import_check or any(check_add_on(add_on, doctor)):
            untested.append(name)
            continue
        key, state = (backend.environment.executable, name), state_of(backend, doctor.machine, stamp(distribution.info))
        if backend.cache.get("loads", key) != state:
            yield Started(f"Loading the libraries of {name}")
            report = load_add_on(add_on, doctor)
            for finding in report.findings:
                yield Caution(f"{finding.message} {finding.fix}")
            yield from map(Caution, report.notes)
            if not report.loaded:
                untested.append(name)
                continue
            if not report.notes:
                backend.cache.put("loads", key, state)
        loaded.append(name)
    if loaded:
        yield Info(f"Verified: the GPU code of {listed(loaded)} can be loaded; nothing was computed with it")
    if untested:
        yield Info(f"Not verified: the GPU code of {listed(untested)}")
