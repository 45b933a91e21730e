"""What a solution's add-ons add to its Resolution: warnings, packages to compile, and libraries to keep."""

from collections.abc import Iterator

from packaging.requirements import Requirement

from .._catalog.add_on_fit import AddOnRelease, gpus_driven
from .._catalog.build import Build
from .._machine import cuda
from .._machine.model import Gpu
from .._model.releases import wheel_tag
from .._model.text import dotted, numbers
from .misfits import AddOnCheck, Kind, Misfit
from .packages import PackageCandidate
from .resolution import ExtraConstraint, SourcePackage


def add_on_warnings(check: AddOnCheck) -> Iterator[str]:
    misfits = [misfit for misfit in check.misfits() if misfit.incompatibility]
    yield from (describe_misfit(misfit, check) for misfit in misfits)
    broken = {misfit.add_on for misfit in misfits}
    for add_on, package in check.requested.items():
        if add_on.facts.warning and not add_on.is_own_build(package.direct.location if package.direct else None):
            yield f"{add_on} {add_on.facts.warning}"
        if add_on not in broken:
            yield from _about_compiling(add_on, check)
    for add_on in check.compiled_companions:
        yield from _about_compilers(add_on, check)
    for add_on in check.bystanders:
        before = check.state.inputs.installed.builds[add_on.facts.framework]
        after = check.lead_of(add_on)
        changes_minor = after and before.release.release[:2] != after.release.release[:2]
        if changes_minor and add_on.code.links_torch and add_on not in broken:
            yield f"The installed {add_on} is compiled against {before.package}, and may not load beside {after}"


def describe_misfit(misfit: Misfit, check: AddOnCheck) -> str:
    assert misfit.incompatibility
    add_on, lead = misfit.add_on, check.lead_of(misfit.add_on)
    start = f"{'the installed ' if add_on in check.bystanders else ''}{add_on} {misfit.incompatibility.reason}"
    if misfit.kind is Kind.LIBRARIES:
        return f"{start}, which cannot be added to this request, so the system has to supply that"
    if misfit.kind is Kind.FRAMEWORK and lead:
        return f"{start}, so it does not work beside {lead}"
    return start


def gpus_driven_by_add_ons(check: AddOnCheck, framework: str = "") -> set[Gpu]:
    """With `framework`, only the GPUs that a plug-in drives for that framework."""
    add_ons = list(check.requested)
    if framework:
        add_ons = [add_on for add_on in add_ons if add_on.facts.drives and add_on.facts.framework == framework]
    return {gpu for add_on in add_ons for gpu in gpus_driven(add_on, check.state.inputs.machine)}


def add_on_notes(check: AddOnCheck) -> Iterator[str]:
    for add_on, package in check.requested.items():
        if add_on.facts.note and check.gpus_of(add_on) and package.link and wheel_tag(package.link):
            yield f"{add_on} {add_on.facts.note}"


def added_constraints(check: AddOnCheck) -> Iterator[ExtraConstraint]:
    for dependency in check.solution.attempt.added:
        yield ExtraConstraint(Requirement(dependency.line), dependency.reason)


def libraries_in_use(check: AddOnCheck) -> Iterator[str]:
    """Installed wheels of NVIDIA's that add-ons load and do not require. Replacing a build could remove them."""
    inputs = check.state.inputs
    for add_on in (*check.requested, *check.bystanders):
        major = check.cuda_major_of(add_on)
        if not major:
            continue
        for library in add_on.code.libraries_for(major):
            name = library.distribution(major)
            if name and name in inputs.installed.distributions and not inputs.catalog.overlap_group(name):
                yield name


# Source packages


def source_packages(check: AddOnCheck) -> dict[SourcePackage, PackageCandidate]:
    """The add-ons to build once their framework is installed.

    There are none for a file that pip or uv alone will install, or for a lock: neither allows a second step.
    """
    inputs = check.state.inputs
    if inputs.for_plain_installer or inputs.request.hashed or inputs.no_deps or inputs.request.options.only_deps:
        return {}
    found = {}
    for add_on, package in check.requested.items():
        if add_on.source and add_on.facts.framework in check.solution.leads:
            limits = ",".join(str(limit.specifier) for limit in check.limits_on(package.name) if limit.specifier)
            extras = f"[{','.join(sorted(package.extras))}]" if package.extras else ""
            source = SourcePackage(
                name=package.name,
                text=package.direct.text if package.direct else str(Requirement(f"{package.name}{extras}{limits}")),
                editable=bool(package.direct and package.direct.editable),
                framework=add_on.facts.framework,
                build_requires=(*add_on.source.requires, *add_on.facts.build_requires),
            )
            found[source] = package
    return found


def _about_compiling(add_on: AddOnRelease, check: AddOnCheck) -> Iterator[str]:
    framework = add_on.facts.framework
    if add_on.source and check.state.inputs.for_plain_installer:
        yield f"{add_on} imports {framework} to build, so plain pip needs that first, and --no-build-isolation"
    elif add_on.source:
        if add_on.source.has_cuda:
            yield f"{add_on} has no wheel, so it is compiled once {framework} is installed, which can take long"
        yield from _about_compilers(add_on, check)
    elif add_on.facts.compiles == "at-first-use" and not add_on.is_installed and (lack := _lack(add_on, check)):
        yield f"{add_on} compiles kernels when they are first used, and {lack}"


def _about_compilers(add_on: AddOnRelease, check: AddOnCheck) -> Iterator[str]:
    if add_on.source and add_on.source.has_cuda and (lack := _lack(add_on, check)):
        yield f"{add_on} has to be compiled, and {lack}"


def _lack(add_on: AddOnRelease, check: AddOnCheck) -> str:
    """What this computer was seen to lack for compiling the add-on."""
    toolchain, lead = check.state.add_ons.toolchain(), check.lead_of(add_on)
    if not toolchain.was_seen:
        return ""
    if not toolchain.has_cxx:
        return "no C++ compiler was found"
    if lead and lead.variant.kind == "cu" and not toolchain.nvcc:
        return f"nvcc was not found. Install the CUDA {lead.variant.cuda_major} toolkit, or set CUDA_HOME to it"
    return ""


def build_obstacles(check: AddOnCheck) -> Iterator[str]:
    """Why a compile is sure to fail, or to give something that cannot run. Any of these stops an install early."""
    for add_on in (*check.requested, *check.compiled_companions):
        if add_on.source and add_on.facts.needs_nvcc:
            misfit, lead = check.first_misfit(add_on), check.lead_of(add_on)
            if misfit and misfit.incompatibility:
                yield describe_misfit(misfit, check)
            elif lead and lead.variant.vendor is None:
                yield f"{add_on} compiles only for a GPU, and {lead} is a CPU build"
            else:
                yield from _about_compilers(add_on, check)


def build_variables(check: AddOnCheck) -> dict[str, str]:
    """The variables that make torch compile for the target's GPUs even where it sees none, as in `docker build`."""
    for add_on in (*check.requested, *check.compiled_companions):
        lead = check.lead_of(add_on)
        if not (add_on.source and add_on.nvcc and lead and lead.variant.kind == "cu"):
            continue
        if targets := _cuda_targets(lead, check.gpus_of(add_on), add_on.nvcc):
            home = check.state.add_ons.toolchain().cuda_home
            variables = {"TORCH_CUDA_ARCH_LIST": ";".join(targets), "FORCE_CUDA": "1", "CUDA_HOME": home}
            return {name: value for name, value in variables.items() if value}
    return {}


def _cuda_targets(lead: Build, gpus: list[Gpu], nvcc: tuple[int, ...]) -> list[str]:
    """The compute capabilities to compile for.

    A GPU gets its own capability. If torch or nvcc does not know that, it gets the nearest lower one of torch's, with
    PTX. If that leaves nothing, all of torch's are taken.
    """

    def is_known(capability: str) -> bool:
        first = cuda.first_cuda(capability)
        is_retired = numbers(capability) < cuda.oldest_capability(nvcc)
        return not is_retired and all(release >= first[: len(release)] for release in (nvcc, lead.variant.version))

    of_lead = sorted({dotted(numbers(target)) for target in lead.facts.gpus if numbers(target)}, key=numbers)
    of_lead = list(filter(is_known, of_lead))
    targets = []
    for capability in filter(None, (gpu.arch for gpu in gpus)):
        if is_known(capability):
            targets.append(capability)
        elif below := [target for target in of_lead if numbers(target) <= numbers(capability)]:
            targets.append(f"{below[-1]}+PTX")
    return list(dict.fromkeys(targets)) or of_lead
