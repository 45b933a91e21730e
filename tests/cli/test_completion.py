"""Each shell that is installed loads its script and is asked what it would offer."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from smartinstall._cli.commands import COMMANDS

# bash and zsh complete only in a line editor, so zsh's zpty module gives them a terminal and types the line.
# Enter then runs a stand-in for the command, which prints the last word as it was completed.
TYPIST = r"""
zmodload zsh/zpty
zpty shell $1
zpty -w shell "$2; smartinstall() { echo \"<\${@: -1}>\"; }; echo RE''ADY"
zpty -r shell seen '*READY*'
zpty -w shell "$3"$'\t'
zpty -r shell seen '*<*>*'
zpty -d shell
print -r -- ${${seen##*<}%%>*}
"""
LOAD = 'eval "$(cat script)"'
POWERSHELL = (
    "Get-Content script | Out-String | Invoke-Expression; $line = '{}';"
    "(TabExpansion2 $line $line.Length).CompletionMatches.CompletionText"
)


def offered(shell, line, load=LOAD):
    line = f"smartinstall {line}"
    command = {
        "bash": ["zsh", "-fc", TYPIST, "-", "bash --norc -i", load, line],
        "zsh": ["zsh", "-fc", TYPIST, "-", "zsh -fi", load, line],
        "fish": ["fish", "-c", f"cat script | source; complete -C '{line}'"],
        "powershell": ["pwsh", "-NoProfile", "-Command", POWERSHELL.format(line)],
    }[shell]
    for program in (command[0], "pwsh" if shell == "powershell" else shell):
        if not shutil.which(program):
            pytest.skip(f"needs {program}")
    quiet = {
        "HOME": os.environ["SMARTINSTALL_CACHE_DIR"] + "-home",
        "TERM": "xterm",
        "POWERSHELL_TELEMETRY_OPTOUT": "1",
    }
    os.makedirs(quiet["HOME"], exist_ok=True)  # noqa: PTH103
    done = subprocess.run(command, env=os.environ | quiet, capture_output=True, text=True, timeout=60, check=True)
    return {re.sub(r"^\.[/\\]|\t.*", "", word) for word in done.stdout.splitlines()}


@pytest.fixture
def save_script(cli, tmp_path):
    (tmp_path / "needs.txt").touch()
    return lambda shell: (tmp_path / "script").write_text(cli("completion", shell).out)


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish", "powershell"])
@pytest.mark.parametrize(
    ("line", "word"),
    [
        ("doc", "doctor"),
        ("--requ", "--require-gpu"),
        ("torch --requ", "--require-gpu"),
        ("torch jax --offline -U --expl", "--explain"),
        ("install torch --requ", "--require-gpu"),
        ("rewrite needs.txt --in-", "--in-place"),
        ("detect --format e", "env"),
        ("completion po", "powershell"),
        ("-r nee", "needs.txt"),
        ("install torch -r nee", "needs.txt"),
        ("rewrite nee", "needs.txt"),
        ("doctor --error nee", "needs.txt"),
    ],
)
def test_what_a_shell_offers(save_script, shell, line, word):
    save_script(shell)
    assert offered(shell, line) == {word}


@pytest.mark.parametrize("shell", ["bash", "zsh"])
def test_a_saved_script_can_be_sourced(save_script, shell):
    save_script(shell)
    assert offered(shell, "torch --requ", load="source ./script") == {"--require-gpu"}


@pytest.mark.skipif(sys.platform == "win32" or not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize(
    ("line", "word"), [("doc", "doctor"), ("torch --requ", "--require-gpu"), ("rewrite --in-", "--in-place")]
)
def test_bash_with_no_terminal(cli, line, word):
    ask = (
        f"COMP_WORDS=(smartinstall {line}); COMP_CWORD={len(line.split())}; _shtab_smartinstall; echo ${{COMPREPLY[@]}}"
    )
    assert subprocess.check_output(["bash", "-c", cli("completion", "bash").out + ask], text=True) == f"{word}\n"


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish", "powershell"])
def test_a_script_has_every_command_and_its_options(cli, shell):
    script = cli("completion", shell).out
    assert all(word in script for word in (*COMMANDS, "require-gpu", "in-place", "family"))
