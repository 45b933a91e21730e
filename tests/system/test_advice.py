import shlex
import sys

from smartinstall._system.advice import for_pasting, smartinstall_command
from smartinstall._system.settings import load_settings


def test_a_command_repeats_the_options_that_were_given_and_no_others(monkeypatch):
    monkeypatch.setenv("SMARTINSTALL_INSTALLER", "uv")
    settings = load_settings({"machine": ["h100", "t4"], "python": "env", "offline": True, "json": True})
    assert smartinstall_command(settings, ["doctor"]) == (
        "smartinstall doctor --machine h100 --machine t4 --python env --offline"
    )
    assert smartinstall_command(settings, ["torch"], machine=None, python="3.10", relax=True) == (
        "smartinstall torch --python 3.10 --offline --relax"
    )


def test_a_word_that_a_shell_would_take_apart_is_quoted(monkeypatch):
    words = ["torch>=2", "my env", r"C:\env"]
    monkeypatch.setattr(sys, "platform", "linux")
    assert shlex.split(for_pasting(words)) == words
    monkeypatch.setattr(sys, "platform", "win32")
    assert for_pasting(words) == r'"torch>=2" "my env" C:\env'
