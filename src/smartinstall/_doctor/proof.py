"""Run a real computation with a family's builds, in a child process with a time limit."""

import json
import os
import signal
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from .._catalog.build import Build
from .._catalog.fit import hsa_override
from .._environment.installed import Distribution
from .._machine.model import Gpu, Machine
from .._model.text import listed
from .._system.cache import Cache
from .._system.process import capture
from . import proof_script

MASKS = {
    "nvidia": ("CUDA_VISIBLE_DEVICES",),
    "amd": ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
}
_AFFECTS_LOADING = ("LD_", "DYLD_", "PYTHON", "CUDA", "HIP_", "HSA_", "ROCR_", "ZE_", "JAX_", "XLA_", "PATH")


class Proof(NamedTuple):
    builds: tuple[Build, ...]
    devices: tuple[str, ...] = ()  # those that it computed on
    failure: str = ""  # in one line
    output: str = ""  # all that the child wrote to standard error

    def __str__(self) -> str:
        names = listed(build.package for build in self.builds)
        if self.failure:
            return f"{names} failed the test computation: {self.failure}"
        counted = (f"{self.devices.count(name)} x {name}".removeprefix("1 x ") for name in self.devices)
        return f"{names} computed on the {listed(counted)}"


def hiding_mask(gpus: Sequence[Gpu]) -> str | None:
    """The variable that hides all of these GPUs from this shell."""
    masks = MASKS.get(gpus[0].vendor, ()) if gpus else ()
    return next(
        (mask for mask in masks if os.environ.get(mask, "0").strip().partition(",")[0] in ("", "-1", "NoDevFiles")),
        None,
    )


def prove(
    builds: Sequence[Build],
    gpus: Sequence[Gpu],
    machine: Machine,
    python: str,
    *,
    timeout: float,
    paths: Iterable[Path] = (),
) -> Proof:
    """On `gpus`, or with none on the CPU. `builds` are one family's, the lead first."""
    lead = builds[0]
    job = {
        "backend": "cpu" if not gpus else "metal" if gpus[0].vendor == "apple" else lead.variant.kind,
        "unused": [
            gpu.arch or gpu.name for gpu in machine.gpus if gpus and gpu.vendor == gpus[0].vendor and gpu not in gpus
        ],
        "paths": list(map(str, paths)),
        "proofs": [(build.package, build.family.packages[build.package].proof) for build in builds],
    }
    override = next(filter(None, (hsa_override(lead, gpu, machine) for gpu in gpus)), None)
    variables = {"PYTHONIOENCODING": "utf-8", **({"HSA_OVERRIDE_GFX_VERSION": override} if override else {})}
    outcome = capture([python, proof_script.__file__, json.dumps(job)], timeout=timeout, env=variables)
    lines = outcome.stdout.splitlines()
    devices = tuple(line.removeprefix(proof_script.MARK) for line in lines if line.startswith(proof_script.MARK))
    if outcome.code is None:
        failure = f"it did not finish within {timeout:g} s"
    elif outcome.code < 0:
        failure = f"it crashed: {signal.strsignal(-outcome.code)}"
    elif outcome.code:
        failure = _last_error(outcome.stderr) or f"it ended with exit code {outcome.code}"
    else:
        failure = "" if devices else "it found no device to compute on"
    return Proof(tuple(builds), devices, failure, outcome.stderr)


def _last_error(stderr: str) -> str:
    """The exception's own line, which advice may follow."""
    _, traceback, rest = stderr.rpartition("Traceback (most recent call last):")
    lines = [line for line in rest.splitlines() if line.strip() and not line[0].isspace()]
    return (lines[0 if traceback else -1] if lines else "")[:500]


class ProofMemory:
    """Remembers a success for as long as the machine, the files and the variables stay the same."""

    def __init__(
        self,
        cache: Cache,
        python: str,
        machine: Machine,
        installed: Iterable[Distribution],
        loaded: Iterable[Distribution],
    ) -> None:
        variables = sorted(item for item in os.environ.items() if item[0].startswith(_AFFECTS_LOADING))
        state = machine, variables, [str(each.info) for each in installed], [each.stamps for each in loaded]
        self._cache, self._python, self._state = (
            cache,
            python,
            zlib.crc32(repr(state).encode(errors="replace")),
        )

    def _key(self, builds: Sequence[Build], gpus: Sequence[Gpu]) -> object:
        return (
            self._python,
            [(str(build), build.family.packages[build.package].proof) for build in builds],
            gpus,
        )

    def recall(self, builds: Sequence[Build], gpus: Sequence[Gpu]) -> Proof | None:
        kept = self._cache.get("proofs", self._key(builds, gpus))
        return Proof(tuple(builds), tuple(kept[1])) if kept and kept[0] == self._state else None

    def keep(self, proof: Proof, gpus: Sequence[Gpu]) -> None:
        if not proof.failure:
            self._cache.put("proofs", self._key(proof.builds, gpus), [self._state, proof.devices])
