"""smartinstall completion"""

from importlib import import_module

from . import output
from .commands import COMMANDS, Parser


def parser() -> Parser:
    made = Parser(
        "completion",
        (),
        usage="smartinstall completion SHELL",
        description='Print a completion script, as for: eval "$(smartinstall completion bash)"',
    )
    made.add_argument("shell", choices=list(_SCRIPTS))
    return made


def run(arguments: list[str]) -> int:
    shell = parser().parse_args(arguments).shell
    for line in _SCRIPTS[shell]({command: _options(command) for command in COMMANDS}):
        output.result(line)
    return 0


def _options(command: str) -> list[str]:
    actions = import_module(f".{command}", __package__).parser()._actions
    return [name for action in actions for name in action.option_strings if name.startswith("--")]


def _bash(options: dict[str, list[str]]) -> list[str]:
    return [
        "_smartinstall() {",
        '  local word="${COMP_WORDS[COMP_CWORD]}" words',
        '  case "${COMP_WORDS[1]}" in',
        *(f'    {command}) words="{" ".join(names)}" ;;' for command, names in options.items()),
        f'    *) words="{" ".join(options["install"])}" ;;',
        "  esac",
        f'  if [[ $word != -* ]]; then words=""; ((COMP_CWORD == 1)) && words="{" ".join(options)}"; fi',
        '  COMPREPLY=($(compgen -W "$words" -- "$word"))',
        "}",
        "complete -o default -F _smartinstall smartinstall",
    ]


def _zsh(options: dict[str, list[str]]) -> list[str]:
    return ["autoload -U +X compinit bashcompinit && compinit && bashcompinit", *_bash(options)]


def _fish(options: dict[str, list[str]]) -> list[str]:
    others = " ".join(command for command in options if command != "install")
    lines = [f"complete -c smartinstall -n __fish_use_subcommand -a '{' '.join(options)}'"]
    for command, names in options.items():
        seen = (
            f"not __fish_seen_subcommand_from {others}"
            if command == "install"
            else f"__fish_seen_subcommand_from {command}"
        )
        lines += [f"complete -c smartinstall -n '{seen}' -l {name[2:]}" for name in names]
    return lines


def _powershell(options: dict[str, list[str]]) -> list[str]:
    return [
        "Register-ArgumentCompleter -Native -CommandName smartinstall -ScriptBlock {",
        "  param($word, $line)",
        '  $words = switch ("$($line.CommandElements[1])") {',
        *(f"    '{command}' {{ '{' '.join(names)}' }}" for command, names in options.items()),
        f"    default {{ '{' '.join([*options, *options['install']])}' }}",
        "  }",
        '  $words.Split() | Where-Object { $_ -like "$word*" }',
        "}",
    ]


_SCRIPTS = {"bash": _bash, "zsh": _zsh, "fish": _fish, "powershell": _powershell}
