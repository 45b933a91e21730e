"""smartinstall [install], with conda, mamba or micromamba"""

from .._backends.base import Context, Resolved
from .._backends.conda.job import CondaJob, Solved
from .._backends.conda.program import without_tokens
from .._backends.conda.request import read_request
from .._catalog.known_builds import machine_tag
from .._doctor.verify import verify
from .._operations import conda as workflow
from .._operations.plan import describe
from .._system.settings import Settings
from . import output
from .plans import Reporter, shortened, show_rows


def run(settings: Settings, arguments: list[str]) -> int:
    show = Reporter(settings)
    job = CondaJob(Context.load(settings, show), read_request(arguments), installing=not settings.dry_run)
    with output.if_slow(f"Solving with {job.program.name} ..."):
        solved = job.solve()
        preview = workflow.preview_pip(job, solved)
    plan = workflow.describe(job, solved)
    if not settings.json:
        _show(job, solved)
    for line in plan.warnings:
        output.warning(line)
    say = output.progress if settings.json else output.result
    try:
        if preview and not job.installing:
            show(preview)
            plan = plan.including(describe([preview]))
        elif not job.installing and workflow.pip_job(job, solved):
            say("The `pip:` lists are planned once conda's builds are there")
        if not job.installing:
            return 0
        workflow.install(job, solved)
        if not solved.changes:
            say(f"Nothing for {job.program.name} to install: the right builds are there")
        with workflow.activated(solved.prefix):
            if pip := workflow.pip_job(job, solved):
                resolution = pip.resolve()
                show(Resolved(pip, resolution))
                resolution, _, pip = pip.install(resolution)
                plan = plan.including(describe([Resolved(pip, resolution)]))
            with output.if_slow("Running a test computation ..."):
                for line in workflow.verify(job, solved):
                    say(line)
                for line in verify(pip, resolution) if pip else ():
                    say(line)
    finally:
        if settings.json:
            output.result_json(plan.to_dict())
    return 0


def _show(job: CondaJob, solved: Solved) -> None:
    python = workflow.python_of(solved)
    place = shortened(solved.prefix) if solved.prefix else "a new environment"
    output.result(f"Machine  {job.target.machine} -> {machine_tag(job.target, job.catalog)}")
    output.result(f"Into     {place}" + f" (Python {python})" * bool(python))
    output.result(f"Specs    {without_tokens(' '.join(repr(str(spec)) for spec in solved.specs))}")
    names = [name for want in solved.attempt.wants for name in want.recipe.packages]
    records = filter(None, map(solved.records.get, [*names, *["cuda-version"] * bool(solved.attempt.span)]))
    show_rows([(record.name, record.version, record.build) for record in records])
    if job.settings.explain:
        output.result("Passed over:")
        for line in [*solved.attempt.ruled_out, *solved.rejected] or ["nothing"]:
            output.result(f"  {line}")
