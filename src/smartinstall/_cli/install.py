"""smartinstall [install]"""

from .. import __version__
from .._model.errors import UsageError
from . import output
from .commands import COMMANDS, PLANNING_OPTIONS, Parser


def parser() -> Parser:
    commands = "\n".join(f"  {name:<11}{summary}" for name, summary in COMMANDS.items())
    made = Parser(
        "install",
        (*PLANNING_OPTIONS, "--dry-run", "--json", "--explain", "--no-verify", "--verify-timeout"),
        usage="smartinstall [install] REQUIREMENT... [-r FILE] [options] [pip's install options]",
        description=(f"Install the newest build that really runs here, and prove it.\n\ncommands:\n{commands}"),
        epilog=(
            "With conda or -r environment.yml, -n or --prefix names the environment, and -c a channel.\n"
            "Any other option goes to the installer. Each of ours can also be set as SMARTINSTALL_<OPTION>."
        ),
    )
    made.add_argument("--version", action="version", version=f"smartinstall {__version__}")
    return made


def run(arguments: list[str]) -> int:
    given, rest = parser().parse_known_args(arguments)
    # Imported after parsing, so that --help is quick.
    from .._system.settings import load_settings

    settings = load_settings(vars(given))
    if settings.is_for_conda(rest):
        from . import conda

        return conda.run(settings, rest)
    from .._formats.request import Request
    from .._job import Job
    from .plans import show

    request = Request.from_arguments(rest)
    if (
        not request.requirements
        and not request.has("--group", "--requirements-from-script")
        and not any(request.lines())
    ):
        raise UsageError("nothing to install; try `smartinstall torch`, or see `smartinstall --help`")
    job = Job(settings, request, installing=not settings.dry_run)
    job.installing &= not job.option("--dry-run")  # as pip's own setting
    with output.if_slow("Choosing builds ..."):
        resolution = job.resolve()
    show(job, resolution)
    if not job.installing and not settings.json:
        return 0
    from .. import _workflow

    say = output.progress if settings.json else output.result
    try:
        if job.installing:
            resolution, ran = _workflow.install(job, resolution, announce=show)
            if not ran:
                say("Nothing to install: the right builds are there")
            with output.if_slow("Running a test computation ..."):
                for line in _workflow.verify(job, resolution):
                    say(line)
    finally:
        if settings.json:
            plan = _workflow.describe(job, resolution).to_dict()
            if settings.explain:
                plan["rejected"] = [
                    {"build": build, **incompatibility._asdict()} for build, incompatibility in resolution.explain()
                ]
            output.result_json(plan)
    return 0
