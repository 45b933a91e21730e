"""Seeded properties of the parsers that we wrote. SMARTINSTALL_TEST_EXAMPLES=20000 makes them a fuzzer."""

import io
import json
import os
from contextlib import suppress
from urllib.parse import urlsplit

from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from packaging.metadata import parse_email
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from support.wheels import torch

from smartinstall import UsageError
from smartinstall._formats.options import Option, parse_arguments
from smartinstall._formats.requirement import parse_requirement
from smartinstall._index.pages import is_distribution, parse_page
from smartinstall._inspect import archives
from smartinstall._inspect.build_info import read_build_files
from smartinstall._model.metadata import parse_metadata
from smartinstall._model.releases import Link, releases_of
from smartinstall._model.text import printable, without_credentials
from smartinstall._model.variant import Variant

seeded = settings(
    max_examples=int(os.environ.get("SMARTINSTALL_TEST_EXAMPLES", "150")),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


def made_of(*pieces):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=2), max_size=14).map("".join)


HREFS = made_of(
    "http://h/",
    "file:///",
    "//",
    "[",
    "../",
    "a-1.0-py3-none-any.whl",
    "/a-1.tar.gz",
    "#sha256=",
    "?",
    "%0A",
    "&#10;",
    '"',
    " ",
    "@",
)


def assert_safe(text, content_type):
    try:
        links = parse_page(text, "https://index.example/a/", content_type).links
    except ValueError:
        return
    for link in links:
        assert urlsplit(link.url).scheme in ("http", "https") and is_distribution(link.filename)
        assert link.url.isascii() and link.url.isprintable() and not set(link.url) & set(" \"'<>;$")


@seeded
@example(["a-1.0-py3-none-any.whl"], '<base href="file:///">')
@given(st.lists(HREFS), made_of("<a ", "<base href=", ">", "'", '"', "<!--", "href="))
def test_a_link_from_html_is_one_safe_word(hrefs, noise):
    assert_safe(noise + "".join(f'<a href="{href}">' for href in hrefs), "text/html")


JSON = st.recursive(
    st.none() | st.integers() | HREFS,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["files", "url", "hashes", "sha256", "meta", "projects", "name"]),
            inner,
            max_size=4,
        )
    ),
)


@seeded
@given(JSON | st.fixed_dictionaries({"files": st.lists(st.fixed_dictionaries({"url": HREFS}))}))
def test_a_link_from_json_is_one_safe_word(data):
    assert_safe(json.dumps(data), "application/json")


@seeded
@given(made_of("1.0", "+cpu", "rc1", "2"), made_of("py3-none-any", "-", "1", "cp312"))
def test_wheel_names_are_read_as_packaging_reads_them(version, rest):
    filename = f"a_b-{version}-{rest}.whl"
    found = releases_of("a-b", [Link("", filename)])
    with suppress(InvalidWheelFilename):
        if is_distribution(filename) and version[:1].isdigit():
            assert list(found) == [parse_wheel_filename(filename)[1]]


@seeded
@given(
    st.lists(
        st.sampled_from(
            [
                "Requires-Dist: a>=1",
                "requires-dist:b ; extra == 'x'",
                "License: a\n  Requires-Dist: no",
                "Name: a",
                "",
            ]
        )
    ),
    st.sampled_from(["\n", "\r\n"]),
)
def test_metadata_is_read_as_packaging_reads_it(lines, end):
    data = "\n".join(lines).replace("\n", end).encode()
    assert list(parse_metadata(data).requires) == parse_email(data)[0].get("requires_dist", [])


WHEEL = torch("2.7.1", "cu126", "7.5 9.0").data


@seeded
@given(st.integers(0, len(WHEEL)), st.binary(max_size=8), st.integers(22, len(WHEEL)))
def test_a_wheel_reads_the_same_by_ranges_and_a_damaged_one_is_a_known_error(place, noise, tail):
    def read(file):
        try:
            return archives.read_wheel(file, build=True)
        except archives.BROKEN:
            return None

    data = WHEEL[:place] + noise + WHEEL[place + len(noise) :]
    whole = read(io.BytesIO(data))
    assert whole is None or whole == read(
        archives.RangeFile(len(data), data[-tail:], lambda start, end: data[start:end])
    )


@seeded
@given(made_of("__version__ = '1+", "cu126", "\ncuda = '", "12.6", "9999", "code=sm_", "90a", '"cuda": ', "\nhip = '"))
def test_build_files_give_a_variant_or_nothing(text):
    variant, gpus = read_build_files([text.encode(errors="replace")])
    assert (not variant or Variant.mentioned_in(variant)) and all(gpu[0].isdigit() for gpu in gpus)


@seeded
@given(st.lists(made_of("-", "--", "r", "U", "index-url", "=", "pre", "x"), max_size=5))
def test_options_pass_through_with_their_meaning(words):
    with suppress(UsageError):
        options = [
            item
            for item in parse_arguments(words)
            if isinstance(item, Option) and item.name.startswith("--") and item.name != "--"
        ]
        assert parse_arguments([option.argument for option in options]) == options


@seeded
@given(
    made_of(
        "torch",
        "==1",
        "+cu1",
        "[",
        "]",
        ";",
        " @ ",
        "https://h/",
        "a-1-py3-none-any.whl",
        "./",
        "#egg=",
        "-",
        "\n",
    )
)
def test_a_requirement_is_one_word_for_pip_or_a_usage_error(text):
    with suppress(UsageError):
        entry = parse_requirement(text)
        assert entry.name and "\n" not in entry.text and not entry.text.startswith("-")


@seeded
@given(st.text(), st.text("abc:@%!", min_size=1))
def test_output_holds_no_control_character_or_password(text, password):
    assert not any(ord(character) < 32 and character != "\t" for character in printable(text))
    assert without_credentials(f"see https://me:{password}@host/a?token=1 now") == "see https://host/a now"
