import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.properties import made_of, seeded

from smartinstall._model.text import dotted, listed, numbers, printable, without_credentials

CONTROLS = {"\x1b": r"\x1b", "\n": r"\n", "\r": r"\r", "\x00": r"\x00", "\x9b": r"\x9b", "\u202e": r"\u202e"}
WORDS = st.text(st.characters(categories=["L", "N", "P"], include_characters=" \t"))


@seeded
@given(WORDS, st.sampled_from(list(CONTROLS)), WORDS)
def test_a_control_character_is_spelled_out_and_the_rest_is_kept(before, control, after):
    assert printable(before + control + after) == before + CONTROLS[control] + after


@seeded
@given(made_of(*CONTROLS))
def test_no_control_character_is_left(text):
    assert not any(ord(character) < 32 and character != "\t" for character in printable(text))


@seeded
@given(st.text("abc:@%!", min_size=1) | st.text("abc/", min_size=1).map("a{}".format))
def test_no_password_or_token_is_left(password):
    assert without_credentials(f"see https://me:{password}@host/a?token=1 now") == "see https://host/a now"


@pytest.mark.parametrize("text", ["git+ssh://git@host/a", "a @ https://host:8080/a@v1", "me@example.org"])
def test_what_is_no_credential_is_kept(text):
    assert without_credentials(text) == text


def test_a_long_password_with_a_slash():
    assert without_credentials(f"https://me:{'ab/' * 400}@host/a") == "https://host/a"


@pytest.mark.parametrize(("items", "text"), [("", ""), ("aa", "a"), ("ab", "a and b"), ("abac", "a, b and c")])
def test_listed(items, text):
    assert listed(items) == text


@seeded
@given(st.lists(st.integers(0, 10**6)))
def test_numbers_undoes_dotted(version):
    assert list(numbers(dotted(version))) == version
