"""Plan, install, prove: the steps that the command line and the API share."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ._backends.apply import apply
from ._backends.handoff import Handoff
from ._catalog.fit import gpu_incompatibility
from ._catalog.tag import machine_tag
from ._doctor.proof import ProofMemory, hiding_mask, prove
from ._formats.request import Request
from ._formats.requirement import parse_requirement
from ._job import Job
from ._machine.detect import detect
from ._machine.model import Gpu, Machine, architecture_of
from ._model.errors import ProofError, SmartinstallError, UsageError
from ._model.text import listed, without_credentials
from ._model.variant import CPU
from ._operations.plan import Package, Plan
from ._resolve.resolution import Resolution, Use


def describe(job: Job, resolution: Resolution) -> Plan:
    packages = [
        Package(
            name=choice.name,
            version=str(choice.version),
            extras=choice.extras,
            variant=str(choice.variant),
            url=without_credentials(choice.link.url) or None if choice.link else None,
            sha256=choice.link.sha256 or None if choice.link else None,
            installed=choice.installed,
        )
        for choice in resolution.choices
    ]
    return Plan(
        tag=machine_tag(resolution.target),
        machine=resolution.target.machine,
        packages=tuple(packages),
        constraints=tuple(dict.fromkeys(addition.requirement for addition in resolution.additions)),
        warnings=resolution.warnings,
        command=tuple(
            map(without_credentials, [*job.installer.command("install"), *_lasting_arguments(job, resolution)])
        ),
    )


def _lasting_arguments(job: Job, resolution: Resolution) -> list[str]:
    """The command refers to generated files. They go into the cache, so that it can be run later."""
    with suppress(OSError):
        if job.cache.folder:
            return Handoff(resolution, job.cache.folder / "commands", None).arguments()
    with tempfile.TemporaryDirectory(prefix="smartinstall-") as folder:
        return Handoff(resolution, Path(folder), None).arguments()


def install(job: Job, resolution: Resolution, announce: Callable[[Job, Resolution], None]) -> tuple[Resolution, bool]:
    """Returns the resolution that the environment now follows, and whether anything had to be done."""
    before, client = job.distributions(), job.last_indexes.client
    there = [choice.name for choice in resolution.choices if choice.name in before]
    if there and job.target_folder and job.installer.name == "pip":
        raise UsageError(f"pip cannot replace {listed(there)} in a --target folder; empty it, or use --installer uv")
    if resolution.unread:
        _import_what_a_second_plan_needs()
    visible = not (job.option("--prefix") or job.option("--root"))
    try:
        ran = apply(
            resolution,
            job.installer,
            job.catalog,
            client.credentials,
            job.distributions if visible else None,
            job.damaged,
        )
    except SmartinstallError:
        client.forget_pages()  # the index may have changed under them
        raise
    job.untouched = not ran
    # A package that we could not read may have brought in a framework that nobody chose a build of.
    known = {*before, *(choice.name for choice in resolution.choices), *resolution.required}
    known |= {parse_requirement(requirement).name for requirement in resolution.to_compile}
    appeared = [name for name in job.distributions() if name not in known and job.catalog.member(name)]
    if not appeared or not visible or job.target_folder or job.request.hashed:
        return resolution, ran
    about_the_rest = ("--requirement", "--constraint", "--group", "--upgrade", "--force-reinstall")
    options = [option for option in job.request.options if option.name not in about_the_rest]
    second = Job(
        job.settings, Request((*options, *map(parse_requirement, appeared))), installing=True, unchosen=appeared
    )
    further = second.resolve()
    announce(second, further)
    apply(further, second.installer, job.catalog, client.credentials, second.distributions, second.damaged)
    renewed = {use.builds[0].family for use in further.uses}
    names = {choice.name for choice in further.choices}
    return replace(
        resolution,
        choices=(*(choice for choice in resolution.choices if choice.name not in names), *further.choices),
        uses=(*(use for use in resolution.uses if use.builds[0].family not in renewed), *further.uses),
        warnings=(*resolution.warnings, *further.warnings),
    ), True


def _import_what_a_second_plan_needs() -> None:
    """The installer may be about to replace the libraries that we run on."""


def verify(job: Job, resolution: Resolution) -> Iterator[str]:
    """A line for each family, as it is proved or skipped. Raises ProofError at the end if one failed."""
    if not resolution.uses:
        return
    if reason := next(filter(job.option, ("--prefix", "--root", "--no-deps")), "--no-verify" * job.settings.no_verify):
        yield f"Not verified, because of {reason}"
        return
    target, python = resolution.target, job.environment.executable
    here = detect(job.environment.interpreter) if target.declared else target.machine
    installed = job.installed if job.untouched else job.distributions()
    loaded = [
        each
        for name, each in installed.items()
        if job.catalog.member(name) or job.catalog.is_runtime(name) or name == "numpy"
    ]
    memory = ProofMemory(job.cache, python, here, installed.values(), loaded)
    failures = []
    for use in resolution.uses:
        lead = use.builds[0]
        gpus = _gpus_to_prove(use, resolution, here)
        mask = hiding_mask(gpus or ())
        if gpus is None or ((mask or not gpus) and lead.facts.needs_gpu):
            why = f"{mask} hides the GPU" if mask else "the plan is for another machine"
            yield f"Not verified: {why}. `smartinstall doctor` tests {lead.package} where it is to run"
            continue
        if not lead.family.packages[lead.package].proof:
            yield f"Not verified: the catalog has no test computation for {lead.package}"
            continue
        gpus = () if mask else gpus
        proof = memory.recall(use.builds, gpus)
        if proof is None:
            paths = filter(None, [job.target_folder])
            proof = prove(use.builds, gpus, here, python, timeout=job.settings.verify_timeout, paths=paths)
            memory.keep(proof, gpus)
        if proof.failure:
            failures.append(proof)
        else:
            yield f"Verified: {proof}" + (f" only, as {mask} hides the GPU" if mask else "")
    if failures:
        from ._doctor.diagnosis import explain_failures  # only now, so that a good install stays quick

        diagnosis = [line for finding in explain_failures(failures, job) for line in finding.lines()]
        raise ProofError(f"installed, but {failures[0]}", [*(f"{p}." for p in failures[1:]), *diagnosis])


def _gpus_to_prove(use: Use, resolution: Resolution, here: Machine) -> tuple[Gpu, ...] | None:
    """None where the plan is for another machine."""
    target = resolution.target
    if not target.declared:
        return None if target.variant and use.for_tag else use.gpus
    if target.variant == CPU:
        return ()
    usable = tuple(gpu for gpu in here.gpus if not gpu_incompatibility(use.builds[0], gpu, here))
    if target.variant:
        return usable or None
    ours, theirs = (
        {architecture_of(gpu) for gpu in machine.gpus if not gpu.integrated} for machine in (here, target.machine)
    )
    return None if ours != theirs or (use.gpus and not usable) else usable
