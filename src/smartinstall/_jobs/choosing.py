"""Which of a project's branches, or of a folder's locks, suits a machine. Nothing here asks an index."""

from collections.abc import Sequence
from typing import NamedTuple

from .._catalog.build import Build
from .._catalog.catalog import Catalog
from .._catalog.fit import hardware_incompatibility, system_incompatibility
from .._catalog.known_builds import has_gpu_build, restore_builds
from .._formats.branches import Branch
from .._machine.model import Gpu, Target, discrete_architectures
from .._model.text import listed, numbers
from .._model.variant import CPU
from .opening import with_version_named


class Fit(NamedTuple):
    """How some builds do on a machine."""

    problem: str = ""  # why the builds do not run, as the rest of a sentence that starts with the branch's name
    unused_gpu: str = ""  # why the builds run on the CPU alone, though the machine has a GPU
    rank: tuple[object, ...] = ()  # higher is better


def fit_of_builds(builds: Sequence[Build], target: Target, catalog: Catalog) -> Fit:
    """Only the leads count, as a companion runs wherever its lead does."""
    machine, leads = target.machine, [build for build in builds if build.is_lead]
    wants_gpu, on_gpu, reasons = _gpu_vendor(target, catalog) is not None, 0, []
    for lead in leads:
        if found := system_incompatibility(lead, machine):
            return Fit(f"has {lead}, which {found.reason}")
        reason = _why_not_on_gpu(lead, target) if wants_gpu else "needs a GPU"
        if reason and (lead.facts.needs_gpu or (wants_gpu and lead.variant != CPU)):
            return Fit(f"has {lead}, which {reason}")
        on_gpu += not reason
        if reason and wants_gpu:
            reasons.append(f"has {lead}, which {reason}")
    unused_gpu = reasons[0] if reasons and not on_gpu else ""
    driven = sum(len(gpus_driven_by(lead, target)) for lead in leads)
    on_cpu = 0 if wants_gpu else sum(lead.variant == CPU for lead in leads)  # CPU builds are gigabytes smaller
    is_exact = any(lead.variant == target.variant for lead in leads)
    return Fit("", unused_gpu, (on_gpu, driven, on_cpu, is_exact, [(lead.release, lead.variant) for lead in leads]))


def is_for_absent_gpu(lead: Build, target: Target) -> bool:
    """Whether this is a GPU build on a machine with no GPU of that maker, where its gigabytes are of no use."""
    vendors = {gpu.vendor for gpu in target.machine.gpus} | {target.variant and target.variant.vendor}
    return lead.variant.vendor is not None and lead.variant.vendor not in vendors


def gpus_driven_by(lead: Build, target: Target) -> tuple[Gpu, ...]:
    """The machine's GPUs that a lead build can use.

    A broken driver or a missing toolkit is ignored, as no other branch would mend it. Verification finds those.
    """
    return tuple(gpu for gpu in target.machine.gpus if not hardware_incompatibility(lead, gpu, target.machine))


def _why_not_on_gpu(lead: Build, target: Target) -> str:
    machine = target.machine
    if target.variant:  # no GPU is in sight, as while an image is built
        return "" if lead.variant.same_major(target.variant) else f"is not for {target.variant}"
    if gpus_driven_by(lead, target):
        return ""
    found = hardware_incompatibility(lead, min(machine.gpus, key=lambda gpu: gpu.integrated), machine)
    return found.reason if found else ""


def _gpu_vendor(target: Target, catalog: Catalog) -> str | None:
    """The maker of the GPU to use, or None if no framework can use one or this is a Mac, which has a single build."""
    machine = target.machine
    if target.variant or machine.os == "macos":
        return target.variant.vendor if target.variant else None
    if not has_gpu_build(target, catalog):
        return None
    return min(machine.gpus, key=lambda gpu: gpu.integrated).vendor


def fit_of_branch(branch: Branch, target: Target, catalog: Catalog) -> Fit:
    """How a branch does on a machine. A branch for the CPU does not suit a machine with a GPU, nor the reverse."""
    planned, here = branch.target.machine, target.machine
    vendor = _gpu_vendor(target, catalog)
    if (planned.os, planned.arch) != (here.os, here.arch):
        return Fit(f"is for {planned}")
    if bool(planned.jetson_l4t) != bool(here.jetson_l4t) or _gpu_vendor(branch.target, catalog) != vendor:
        is_for_cpu = _gpu_vendor(branch.target, catalog) is None
        return Fit("is for the CPU alone" if is_for_cpu else f"is for {listed(planned.gpus) or branch.target.variant}")
    fit = fit_of_builds(restore_builds(branch.builds, catalog, here), target, catalog)
    is_same_gpu = discrete_architectures(planned) == discrete_architectures(here)
    if fit.problem or (fit.unused_gpu and not is_same_gpu):  # for this very GPU, the CPU was chosen on purpose
        return Fit(fit.problem or fit.unused_gpu)
    return fit._replace(rank=(*fit.rank[:2], is_same_gpu, *fit.rank[2:]))


def choose_branch(
    branches: Sequence[Branch], target: Target, catalog: Catalog, python: str
) -> tuple[Branch | None, list[str]]:
    """The best branch, and the reasons against those that do not suit.

    With no `python`, a branch for any Python will do, and the one nearest to the target's is preferred.
    """
    fitting = []
    problems: dict[str, str] = {}
    for branch in branches:
        its_python = min(branch.pythons, key=lambda minor: _distance(minor, python or target.machine.python))
        fit = fit_of_branch(branch, with_version_named(target, its_python), catalog)
        if not fit.problem and python and its_python != python.rstrip("t"):
            pythons = (minor for other in branches if other.name == branch.name for minor in other.pythons)
            fit = Fit(f"is for Python {listed(sorted(pythons, key=_minor), 'or')}, and this is {python}")
        if fit.problem:
            problems.setdefault(branch.name, f"{branch.name} {fit.problem}.")
        else:
            fitting.append((fit.rank[:3], -_distance(its_python, target.machine.python), fit.rank, branch))
    best = max(fitting, key=lambda ranked: ranked[:3], default=None)
    return best and best[-1], list(problems.values())


def _minor(python: str) -> int:
    return numbers(python)[1]


def _distance(one: str, other: str) -> int:
    return abs(_minor(one) - _minor(other))
