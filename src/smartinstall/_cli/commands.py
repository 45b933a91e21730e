"""Which command a command line means, and the options that several commands share."""

import argparse
import re
from collections.abc import Iterator, Sequence

from .._model.errors import UsageError

TYPE_CHECKING = False  # importing typing would slow the command's start
if TYPE_CHECKING:
    from .._formats.options import Topic

COMMANDS = {
    "install": "install requirements with the builds that run here (the default)",
    "detect": "print this machine's tag or profile",
    "rewrite": "rewrite a requirements file, environment.yml or pyproject.toml for your machines",
    "sync": "bring a project's environment to this machine's branch or lock",
    "lock": "write a hashed pylock.NAME.toml for each machine",
    "download": "fill a folder that installs with no network",
    "doctor": "say why an environment is broken, and repair it",
    "cache": "show or clear what is kept between runs",
    "snapshot": "record indexes for --offline",
    "completion": "print a completion script for a shell",
}
# Real packages, such as mock, are one letter away from these commands, so only a swap of letters counts as a slip.
_SHORT_COMMANDS = ("lock", "sync")
_PIP_VERBS = (
    "uninstall", "list", "freeze", "show", "check", "config", "search", "index",
    "inspect", "hash", "debug",
)  # fmt: skip
# Other tools' commands, and words that people guess. Strangers have published packages under most of these names.
_INSTEAD_OF = {
    "add": "smartinstall PACKAGE",
    "clean": "smartinstall cache clear",
    "clear": "smartinstall cache clear",
    "compile": "smartinstall lock",
    "create": "python -m venv FOLDER",
    "diagnose": "smartinstall doctor",
    "export": "smartinstall rewrite FILE",
    "fix": "smartinstall doctor --fix",
    "help": "smartinstall --help",
    "info": "smartinstall detect --json",
    "init": "python -m venv FOLDER",
    "pin": "smartinstall --pin",
    "plan": "smartinstall --dry-run PACKAGE",
    "purge": "smartinstall cache clear",
    "reinstall": "smartinstall --force-reinstall PACKAGE",
    "remove": "pip uninstall",
    "repair": "smartinstall doctor --fix",
    "run": "python SCRIPT",
    "status": "smartinstall doctor",
    "unpin": "smartinstall --no-pin",
    "update": "smartinstall -U PACKAGE",
    "upgrade": "smartinstall -U PACKAGE",
    "venv": "python -m venv FOLDER",
    "verify": "smartinstall doctor",
    "version": "smartinstall --version",
    **{verb: f"pip {verb}" for verb in _PIP_VERBS},
}

_OPTIONS: dict[str, dict[str, str]] = {
    "--machine": {
        "action": "append",
        "metavar": "M",
        "help": "plan for this machine: cpu, cu126, h100, m2, windows-rtx3060, g5.xlarge or a profile; may be repeated",
    },
    "--driver": {"metavar": "V", "help": "the NVIDIA driver to assume with a named GPU"},
    "--python": {"metavar": "P", "help": "the interpreter or environment to work on"},
    "--installer": {"metavar": "NAME", "help": "pip (the default), uv, conda, mamba or micromamba"},
    "--mirror": {
        "action": "append",
        "metavar": "NAME=URL|off",
        "help": "move a vendor's index (pytorch, ..., all) or turn it off",
    },
    "--catalog": {
        "action": "append",
        "metavar": "PATH",
        "help": "a family file of your own, or a folder of them",
    },
    "--on-cpu": {"action": "append", "metavar": "NAME", "help": "give this framework its CPU build"},
    "--snapshots": {"metavar": "DIR", "help": "snapshots to prefer to the shipped ones"},
    "--offline": {"action": "store_true", "help": "plan from the snapshots and the cache, with no request"},
    "--require-gpu": {"action": "store_true", "help": "make every fall to the CPU an error"},
    "--relax": {"action": "store_true", "help": "make the smallest changes to pins that cannot work here"},
    "--as-of": {
        "metavar": "DATE|git",
        "help": "choose unpinned packages as on that day; git is the day of the file's last commit",
    },
    "--releases": {
        "metavar": "shared|newest",
        "help": "whether the machines share a release where they can (the default), or each takes its newest",
    },
    "--pin": {"action": "store_true", "help": "hold later pip and conda commands in the environment to its builds"},
    "--no-pin": {"action": "store_true", "help": "remove that pin"},
    "--dry-run": {"action": "store_true", "help": "show the plan and change nothing"},
    "--json": {"action": "store_true", "help": "print the result as JSON"},
    "--explain": {"action": "store_true", "help": "list each newer or rival build with the reason it lost"},
    "--no-verify": {"action": "store_true", "help": "skip the final computation and the imports"},
    "--no-import-check": {"action": "store_true", "help": "do not try to import the packages that were asked for"},
    "--verify-timeout": {"metavar": "SECONDS", "help": "the time limit of a test computation (300) or an import (60)"},
}
MACHINE_OPTIONS = ("--machine", "--driver", "--python")
PLANNING_OPTIONS = (
    *MACHINE_OPTIONS,
    "--installer",
    "--mirror",
    "--catalog",
    "--on-cpu",
    "--snapshots",
    "--offline",
    "--require-gpu",
)
REQUEST_OPTIONS = (*PLANNING_OPTIONS, "--relax", "--as-of")
TEAM_OPTIONS = (*REQUEST_OPTIONS, "--releases")
VERIFYING_OPTIONS = ("--no-verify", "--no-import-check", "--verify-timeout")
_VERBOSITY = re.compile(r"-[qv]+|--quiet|--verbose")


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, options: Sequence[str], *, usage: str, description: str, epilog: str = "") -> None:
        super().__init__(
            prog=f"smartinstall {command}",
            usage=usage,
            description=description,
            epilog=epilog,
            allow_abbrev=False,  # or pip's options would be taken for ours
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        for name in options:
            self.add_argument(name, default=None, **_OPTIONS[name])  # type: ignore[arg-type]

    def error(self, message: str):  # type: ignore[no-untyped-def]
        raise UsageError(f"{message} (see `{self.prog} --help`)")

    def parse_own(self, arguments: Sequence[str]) -> argparse.Namespace:
        """Parse a command that takes none of the installer's options, except the -q and -v that go with any command."""
        given, rest = self.parse_known_args(arguments)
        if unknown := [word for word in rest if not _VERBOSITY.fullmatch(word)]:
            self.error(f"unrecognized arguments: {' '.join(unknown)}")
        return given

    def refuse_other_options(self, arguments: Sequence[str], topics: "Topic") -> None:
        """Refuse each of the installers' options among `arguments` that is not about one of `topics`."""
        from .._formats.options import PIP, UV, Option, Topic, full_name, no_such_option, parse_arguments

        # This parse only checks. It is uv's whatever the installer, as pip takes --extra for --extra-index-url.
        for option in parse_arguments(arguments, UV):
            if not isinstance(option, Option):
                continue
            # What uv does not know may be an abbreviation of one of pip's options.
            meant = option if option.is_known else Option(full_name(option.name, PIP))
            if not meant.is_known:
                self.error(no_such_option(meant.name).message)
            if meant.name in self._option_string_actions:
                self.error(f"write {meant.name} in full")
            if meant.spec.topic not in topics | Topic.VERBOSITY:
                self.error(f"{meant.name} has no effect on this command")


def split_command(arguments: list[str]) -> tuple[str, list[str]]:
    """The command is the first word that is neither an option nor an option's value.

    Strangers have published packages under the commands' names, so without `install` no such name is a requirement.
    """
    places = _places_of_words(arguments)
    first = next(places, None)
    if first is None:
        return "install", arguments
    if arguments[first] in COMMANDS and "--" not in arguments[:first]:
        return arguments[first], arguments[:first] + arguments[first + 1 :]
    _refuse_if_meant_as_command(arguments[first], arguments[first + 1 :])
    for word in (arguments[place] for place in places):
        if word in COMMANDS:
            raise UsageError(f"{word!r} is a command, and must come before the packages. Or, {_way_to_install(word)}")
    return "install", arguments


def _places_of_words(arguments: Sequence[str]) -> Iterator[int]:
    """The positions of the arguments that are neither options nor options' values."""
    words = iter(enumerate(arguments))
    for place, word in words:
        if not word.startswith("-"):
            yield place
        elif _is_followed_by_value(word, arguments):
            next(words, None)


def _is_followed_by_value(option: str, arguments: Sequence[str]) -> bool:
    if option in _OPTIONS:
        return "metavar" in _OPTIONS[option]
    if "=" in option or option in ("-h", "--help", "--version") or _VERBOSITY.fullmatch(option):
        return False  # answered without the table of options, which takes time to import
    if option in ("--name", "--channel", "--file"):
        return True  # conda's options
    if option == "-n":  # uv's --no-cache, but conda's --name
        from .._system.settings import load_settings

        own, rest = Parser("install", ["--installer"], usage="", description="").parse_known_args(arguments)
        return load_settings(vars(own)).is_for_conda(rest)
    from .._formats.options import PIP, UV, parse_arguments

    value = "value"
    return any(value not in parse_arguments([option, value], tool) for tool in (PIP, UV))


def _way_to_install(word: str) -> str:
    return f"to install a package of that name, say `smartinstall install {word}`"


def _refuse_if_meant_as_command(word: str, following: Sequence[str]) -> None:
    if word.lower() in ("pip", "pip3", "uv", "conda", "mamba", "micromamba") and "install" in following[:2]:
        raise UsageError(
            f"leave out `{word} ... install`: say `smartinstall PACKAGE`, with --installer for uv or conda"
        )
    if instead := _INSTEAD_OF.get(word.lower()):
        raise UsageError(f"{word!r} is not a smartinstall command: use `{instead}`; {_way_to_install(word)}")
    if meant := next((command for command in COMMANDS if _is_near(word.lower(), command)), None):
        raise UsageError(f"did you mean `smartinstall {meant}`? Or, {_way_to_install(word)}")


def _is_near(word: str, command: str) -> bool:
    """Whether `word` is `command` with one letter added, dropped, changed or moved."""

    def shortened(text: str) -> set[str]:
        return {text, *(text[:place] + text[place + 1 :] for place in range(len(text)))}

    if command in _SHORT_COMMANDS and sorted(word) != sorted(command):
        return False
    return abs(len(word) - len(command)) <= 1 and not shortened(word).isdisjoint(shortened(command))
