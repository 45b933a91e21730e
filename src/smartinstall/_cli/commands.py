"""Which command a command line means, and the options that several commands share."""

import argparse
from collections.abc import Sequence

from .._model.errors import UsageError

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
# Not the short ones, which are one letter away from real packages such as mock.
_EASY_TO_MISTYPE = ("install", "detect", "rewrite", "doctor", "snapshot", "completion")
_PIP_VERBS = (
    "uninstall", "list", "freeze", "show", "check", "config", "search", "index",
    "inspect", "hash", "debug",
)  # fmt: skip
# Other tools' commands, and words that people guess. Strangers have published packages under most of these names.
_INSTEAD_OF = {
    "add": "smartinstall PACKAGE",
    "create": "python -m venv FOLDER",
    "diagnose": "smartinstall doctor",
    "export": "smartinstall rewrite FILE",
    "fix": "smartinstall doctor --fix",
    "help": "smartinstall --help",
    "info": "smartinstall detect --json",
    "init": "python -m venv FOLDER",
    "reinstall": "smartinstall --force-reinstall PACKAGE",
    "remove": "pip uninstall",
    "repair": "smartinstall doctor --fix",
    "run": "python SCRIPT",
    "status": "smartinstall doctor",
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
VERIFYING_OPTIONS = ("--no-verify", "--no-import-check", "--verify-timeout")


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


def split_command(arguments: list[str]) -> tuple[str, list[str]]:
    """The command is the first word that is not one of our options or an option's value."""
    words = iter(enumerate(arguments))
    for place, word in words:
        if word in _OPTIONS and "metavar" in _OPTIONS[word]:
            next(words, None)
        elif word in COMMANDS:
            return word, arguments[:place] + arguments[place + 1 :]
        elif word.partition("=")[0] not in _OPTIONS:
            if not word.startswith("-"):
                _refuse_if_meant_as_command(word, arguments[place + 1 :])
            break
    return "install", arguments


def _refuse_if_meant_as_command(word: str, following: Sequence[str]) -> None:
    way_out = f"to install a package of that name, say `smartinstall install {word}`"
    if word.lower() in ("pip", "pip3", "uv", "conda", "mamba", "micromamba") and "install" in following[:2]:
        raise UsageError(
            f"leave out `{word} ... install`: say `smartinstall PACKAGE`, with --installer for uv or conda"
        )
    if instead := _INSTEAD_OF.get(word.lower()):
        raise UsageError(f"{word!r} is not a smartinstall command: use `{instead}`; {way_out}")
    if meant := next((command for command in _EASY_TO_MISTYPE if _is_near(word.lower(), command)), None):
        raise UsageError(f"did you mean `smartinstall {meant}`? Or, {way_out}")


def _is_near(word: str, command: str) -> bool:
    """One letter added, dropped, changed or moved."""

    def shortened(text: str) -> set[str]:
        return {text, *(text[:place] + text[place + 1 :] for place in range(len(text)))}

    return abs(len(word) - len(command)) <= 1 and not shortened(word).isdisjoint(shortened(command))
