"""smartinstall [install]"""

from .. import __version__
from .commands import COMMANDS, REQUEST_OPTIONS, VERIFYING_OPTIONS, Parser


def parser() -> Parser:
    commands = "\n".join(f"  {name:<11}{summary}" for name, summary in COMMANDS.items())
    command = Parser(
        "install",
        (*REQUEST_OPTIONS, "--pin", "--no-pin", "--dry-run", "--json", "--explain", *VERIFYING_OPTIONS),
        usage="smartinstall [install] REQUIREMENT... [-r FILE] [options] [pip's install options]",
        description=(f"Install the newest build that really runs here, and prove it.\n\ncommands:\n{commands}"),
        epilog=(
            "With conda or -r environment.yml, -n or --prefix names the environment, and -c a channel.\n"
            "Any other option goes to the installer. Each of ours can also be set as SMARTINSTALL_<OPTION>."
        ),
    )
    command.add_argument("--version", action="version", version=f"smartinstall {__version__}")
    return command


def run(arguments: list[str]) -> int:
    given, rest = parser().parse_known_args(arguments)
    # Imported after parsing, so that --help is quick.
    from .._jobs.context import Context
    from .._operations.install import install
    from .._system.settings import load_settings
    from .reporter import Reporter
    from .working_folder import in_working_folder

    if given.pin and given.no_pin:
        parser().error("--pin and --no-pin exclude each other")
    settings = load_settings(vars(given))
    with Reporter(settings, refusal_as_json=settings.json) as reporter:
        context = Context.load(settings, reporter)
        with in_working_folder(rest, context.tool) as installer_arguments:
            install(context, installer_arguments, refuse_empty=True)
    return 0
