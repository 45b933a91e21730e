"""The table of the installers' options, and what the planner reads from it."""

from collections import Counter

import pytest

from smartinstall import UsageError
from smartinstall._formats.options import OPTIONS, Command, Effect, InstallOptions, Option, parse_arguments


def options_of(given, configured=""):
    return InstallOptions(tuple(parse_arguments(given.split())), tuple(parse_arguments(configured.split())))


def test_no_spelling_is_in_the_table_twice():
    counts = Counter(spelling.rstrip("=") for spec in OPTIONS for spelling in spec.spellings.split())
    assert [spelling for spelling, count in counts.items() if count > 1] == []


def test_every_spelling_gives_its_options_name_and_takes_a_value_if_that_does():
    for spec in OPTIONS:
        for spelling in spec.spellings.replace("=", "").split():
            expected = [Option(spec.name, "word")] if spec.takes_value else [Option(spec.name), "word"]
            assert parse_arguments([spelling, "word"]) == expected


@pytest.mark.parametrize(
    ("arguments", "parsed"),
    [
        ("--group dev torch", [Option("--group", "dev"), "torch"]),
        ("--user torch", [Option("--user"), "torch"]),
        ("-P numpy torch", [Option("--upgrade-package", "numpy"), "torch"]),
        ("-qqU", [Option("--quiet"), Option("--quiet"), Option("--upgrade")]),
        ("-Ckey=value", [Option("--config-settings", "key=value")]),
        ("--index-url=", [Option("--index-url", "")]),
        ("--force", [Option("--force-reinstall")]),
        ("--no-d", [Option("--no-deps")]),
        ("--no-", [Option("--no-")]),
        ("--newer=1 torch", [Option("--newer", "1"), "torch"]),
        ("- -- --pre", ["-", "--pre"]),
    ],
)
def test_arguments_are_parsed_as_pip_would(arguments, parsed):
    assert parse_arguments(arguments.split()) == parsed


@pytest.mark.parametrize("word", ["-r", "-Ur", "--index-url"])
def test_a_missing_value_is_a_usage_error(word):
    with pytest.raises(UsageError, match="needs a value"):
        parse_arguments(["torch", word])


def test_an_option_that_the_table_lacks_is_passed_on_and_changes_nothing():
    option = Option("--newer", "1")
    assert not option.is_known
    assert (option.argument, option.spec.effects) == ("--newer=1", Effect.NONE)
    assert InstallOptions((option,)).passed_to(Command.FOLLOW_UP) == [option]


@pytest.mark.parametrize(
    ("arguments", "meaning", "value"),
    [
        ("--pre", "upgrade", False),
        ("-U", "upgrade", True),
        ("--reinstall", "upgrade", True),
        ("-I", "upgrade", True),
        ("-U", "allow_prereleases", False),
        ("--pre", "allow_prereleases", True),
        ("--prerelease allow", "allow_prereleases", True),
        ("--prerelease allow --prerelease disallow", "allow_prereleases", False),
        ("--no-dependencies", "no_deps", True),
        ("--no-cache", "no_cache", True),
        ("--no-binary Flash_Attn,mmcv --no-binary torch", "no_binary", {"flash-attn", "mmcv", "torch"}),
        ("--pre", "install_folder", None),
    ],
)
def test_what_options_mean_to_the_planner_whether_given_or_configured(arguments, meaning, value):
    assert getattr(options_of(arguments), meaning) == value
    assert getattr(options_of("", configured=arguments), meaning) == value


def test_the_install_folder_is_absolute(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert options_of("-t libs").install_folder == tmp_path.resolve() / "libs"


@pytest.mark.parametrize(
    ("effect", "name"),
    [
        (Effect.INSTALLS_ELSEWHERE, "--prefix"),
        (Effect.ADDS_UNREAD_REQUIREMENTS, "--group"),
        (Effect.OTHER_PLATFORM, "--platform"),
        (Effect.OVERWRITES, None),
    ],
)
def test_the_option_that_has_an_effect(effect, name):
    assert options_of("-U --prefix /opt --group dev --platform win_amd64").with_effect(effect) == name


def test_a_given_option_counts_after_a_configured_one():
    options = options_of("-i given", configured="-i configured")
    assert options.values("--index-url") == ["configured", "given"]
    assert options.value("--index-url") == "given"


@pytest.mark.parametrize(
    ("command", "names"),
    [
        (Command.FOLLOW_UP, "--index-url --target --break-system-packages --quiet"),
        (Command.SECOND_PASS, "--index-url --require-hashes --target --break-system-packages --quiet"),
        (Command.READ_PROJECT, "--index-url"),
        (Command.PIP_UNINSTALL, "--break-system-packages"),
        (Command.UV_UNINSTALL, "--target --break-system-packages"),
    ],
)
def test_the_options_that_each_further_command_is_given(command, names):
    given = "-U -r file --group dev -i url --require-hashes -t libs --break-system-packages -q"
    passed = options_of(given, configured="--proxy address").passed_to(command)
    assert [option.name for option in passed] == names.split()
