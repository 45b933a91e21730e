"""After an install: import the packages that were asked for. One that fails is a warning."""

from collections.abc import Collection, Iterator, Sequence

from .._backends.base import Caution, Info, Started
from .._backends.wheels import WheelBackend
from .._formats.options import Effect
from .._model.text import listed
from .._resolve.resolution import Resolution
from .._system.cache import stamp
from .import_targets import InstalledGraph, choose_targets, requested_in
from .import_test import ImportFailure, ImportTarget, try_import
from .successes import state_of


def verify_imports(
    backend: WheelBackend, resolutions: Sequence[Resolution], unloadable: Collection[str]
) -> Iterator[Started | Info | Caution]:
    """`resolutions` are those of each installer. `unloadable` are distributions that need a GPU that is not here."""
    if backend.options.with_effect(Effect.PREVENTS_VERIFYING) or backend.options.with_effect(Effect.OTHER_PLATFORM):
        return
    requested = {name: extras for each in resolutions for name, extras in requested_in(each, backend).items()}
    targets = choose_targets(requested, backend)
    if backend.context.settings.no_import_check:
        if targets and any(resolution.devices for resolution in resolutions):  # or "Verified" would seem to cover them
            yield Info(f"Not verified: the import of {_names(targets)}, because of --no-import-check")
        return
    graph = InstalledGraph(backend.installed.distributions, backend.environment.markers)
    imported, failed, skipped = [], [], []
    for target in targets:
        loaded = {target.distribution.name, *graph.below(target.distribution.name)}
        if not loaded.isdisjoint(unloadable):
            skipped.append(target)
            continue
        key, state = (backend.environment.executable, target.module), _state(target, loaded, backend)
        if state is None or backend.cache.get("imports", key) != state:
            yield Started(f"Importing {target.module}")
            if failure := try_import(target, backend):
                yield Caution(_warning(failure, backend, resolutions[0]))
                failed.append(target)
                continue
            backend.cache.put("imports", key, state)
        imported.append(target)
    if imported:
        yield Info(f"Verified: {_names(imported)} can be imported")
    if failed:
        yield Info(f"Not verified: {_names(failed)} cannot be imported")
    if skipped:
        yield Info(f"Not verified: the import of {_names(skipped)}, as that needs the GPU")


def _names(targets: Sequence[ImportTarget]) -> str:
    return listed(target.distribution.name for target in targets)


def _state(target: ImportTarget, loaded: Collection[str], backend: WheelBackend) -> int | None:
    """What a success rests on. None if that includes editable code, which changes unseen."""
    distributions = [backend.installed.distributions[name] for name in sorted(loaded)]
    if any(distribution.read_source() for distribution in distributions):
        return None
    reinstalled = stamp(*(distribution.info for distribution in distributions))
    return state_of(backend, reinstalled, target.distribution.stamp_code_files())


def _warning(failure: ImportFailure, backend: WheelBackend, resolution: Resolution) -> str:
    # Imported only now, so that a good install stays quick.
    from .context import DoctorContext
    from .going_back import GoingBack
    from .import_diagnosis import explain_import

    doctor = DoctorContext(backend)
    going_back = GoingBack(doctor.advice, None if resolution.conda else resolution.request)
    finding, _ = explain_import(failure, doctor, going_back)
    return f"{finding.message} {finding.fix}"
