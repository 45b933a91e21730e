"""Properties of the parsers of the installer's options and of requirements."""

from hypothesis import given
from hypothesis import strategies as st
from support.properties import damaged, given_noise, made_of, seeded

from smartinstall import UsageError
from smartinstall._formats.options import Option, parse_arguments
from smartinstall._formats.requirement import parse_requirement


@st.composite
def arguments(draw):
    """Some words of a command line, and what they mean."""
    value = draw(st.sampled_from(["a.txt", "-U", "--pre", "a=b", "two words"]))
    requirement = Option("--requirement", value)
    spellings = [
        (["-r", value], [requirement]),
        ([f"-r{value}"], [requirement]),
        (["--requirement", value], [requirement]),
        ([f"--requirement={value}"], [requirement]),
        (["-Ur", value], [Option("--upgrade"), requirement]),
        (["--find-l", value], [Option("--find-links", value)]),
        (["--pre"], [Option("--pre")]),
        (["torch"], ["torch"]),
    ]
    return draw(st.sampled_from(spellings))


@seeded
@given(st.lists(arguments(), min_size=1))
def test_each_spelling_of_an_option_has_its_meaning(parts):
    words = [word for spelling, _ in parts for word in spelling]
    assert parse_arguments(words) == [item for _, meaning in parts for item in meaning]


WORDS = st.sampled_from(["-r", "-U", "--index-url", "--index-url=", "--pre", "--x"])


@given_noise(st.lists(WORDS | damaged(WORDS, made_of("-", "=", "r", max_size=2)), min_size=2), checked=0.5)
def test_options_pass_through_with_their_meaning(words):
    try:
        parsed = parse_arguments(words)
    except UsageError:
        return False
    options = [item for item in parsed if isinstance(item, Option) and item.name.startswith("--") and item.name != "--"]
    assert parse_arguments([option.argument for option in options]) == options
    return bool(options)


@st.composite
def requirements(draw):
    """A requirement of the project a-b, with its extras and its location."""
    name, extras = draw(st.sampled_from(["a_b", "A.B"])), draw(st.sampled_from(["", "[x]", "[x,y]"]))
    wheel = f"{name}-1-py3-none-any.whl"
    forms = [
        (f"{name}{extras}", None),
        (f"{name}{extras}==1+cu126", None),
        (f"{name}{extras}>=1+cu126", None),
        (f"{name}{extras} @ https://h/{wheel}", f"https://h/{wheel}"),
        (f"./{wheel}{extras}", f"./{wheel}"),
        (f"https://h/{wheel}{extras}", f"https://h/{wheel}"),
        (f"git+https://h/r#egg={name}{extras}", f"git+https://h/r#egg={name}"),
    ]
    text, location = draw(st.sampled_from(forms))
    marker = draw(st.sampled_from(["", " ; os_name == 'nt'"]))
    return text + marker, set(extras) & set("xy"), location


@seeded
@given(requirements())
def test_each_form_of_requirement_gives_its_parts(case):
    text, extras, location = case
    parsed = parse_requirement(text)
    assert (parsed.name, parsed.req.extras, parsed.location) == ("a-b", extras, location)
    assert bool(parsed.req.marker) == (";" in text)


NOISE = made_of("-", "\n", "[", "]", ";", " @ ", "./", "#egg=", "a", max_size=2)


@given_noise(damaged(requirements().map(lambda case: case[0]), NOISE), checked=0.25)
def test_a_requirement_is_one_word_for_pip_or_a_usage_error(text):
    try:
        parsed = parse_requirement(text)
    except UsageError:
        return False
    assert parsed.name and "\n" not in parsed.text and not parsed.text.startswith("-")
    return True
