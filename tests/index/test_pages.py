"""Index pages: generated ones with known answers, noise, and agreement with html.parser."""

import json
from html import escape
from html.parser import HTMLParser
from urllib.parse import quote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.properties import damaged, given_noise, made_of, seeded

from smartinstall._index import pages
from smartinstall._index.pages import Page, is_distribution, parse_page
from smartinstall._model.releases import Link

URL = "https://index.example/simple/a/"
JSON_TYPE = "application/vnd.pypi.simple.v1+json"
FOLDERS = {
    "": URL,
    "../../files/": "https://index.example/files/",
    "/whl/cu126/": "https://index.example/whl/cu126/",
    "//files.example/": "https://files.example/",
    "http://[::1]:8080/": "http://[::1]:8080/",
}
FILENAMES = ["a-1.0-py3-none-any.whl", "a-2.7.1+cu126-cp312-cp312-win_amd64.whl", "A_b-1!2.tar.gz", "a-0.1.zip"]


@st.composite
def files(draw):
    """An href, and the link that it should give."""
    folder, filename = draw(st.sampled_from(list(FOLDERS))), draw(st.sampled_from(FILENAMES))
    rest = quote(filename) + draw(st.sampled_from(["", "?token=a/b&expires=1"]))
    link = Link(
        url=FOLDERS[folder] + rest,
        filename=filename,
        sha256=draw(st.just("") | st.binary(min_size=32, max_size=32).map(bytes.hex)),
        requires_python=draw(st.sampled_from(["", ">=3.9", ">=3.8, <4"])),
        yanked=draw(st.booleans()),
        has_metadata=draw(st.booleans()),
    )
    return folder + rest, link


METADATA_KEYS = st.sampled_from(["core-metadata", "dist-info-metadata"])
HEX_CASES = st.sampled_from([str.lower, str.upper])


@seeded
@given(st.lists(files(), min_size=1), METADATA_KEYS, HEX_CASES)
def test_html_gives_the_links_that_were_put_in(listed, metadata_key, hex_case):
    text = ""
    for href, link in listed:
        attributes = {"href": f"{href}#sha256={hex_case(link.sha256)}" if link.sha256 else href}
        if link.requires_python:
            attributes["data-requires-python"] = link.requires_python
        if link.yanked:
            attributes["data-yanked"] = ""
        if link.has_metadata:
            attributes[f"data-{metadata_key}"] = "true"
        written = " ".join(f'{name}="{escape(value)}"' for name, value in attributes.items())
        text += f"<a {written}>{link.filename}</a><br>\n"
    assert parse_page(text, URL, "text/html") == Page([link for _, link in listed], [])


@seeded
@given(st.lists(files(), min_size=1), METADATA_KEYS, HEX_CASES)
def test_json_gives_the_links_that_were_put_in(listed, metadata_key, hex_case):
    entries = [
        {
            "url": href,
            "hashes": {"sha256": hex_case(link.sha256)} if link.sha256 else {},
            "requires-python": link.requires_python or None,
            "yanked": "broken" if link.yanked else False,
            metadata_key: link.has_metadata,
        }
        for href, link in listed
    ]
    assert parse_page(json.dumps({"files": entries}), URL, JSON_TYPE) == Page([link for _, link in listed], [])


NOISE = made_of("[", "../", "%0A", "&#10;", "\n", '"', "'", " ", "@", ";", "${A}", "<", "\\", max_size=3)
NOISY_HREFS = st.tuples(st.sampled_from([*FOLDERS, "file:///", "ftp://h/"]), NOISE, st.sampled_from(FILENAMES)).map(
    lambda parts: "{}x{}/{}".format(*parts)
)


def check_links_are_safe(text, content_type):
    try:
        links = parse_page(text, URL, content_type).links
    except ValueError:
        return False
    for link in links:
        assert urlsplit(link.url).scheme in ("http", "https") and is_distribution(link.filename)
        assert link.url.isascii() and link.url.isprintable() and not set(link.url) & set(" \"'<>;$\\")
    return bool(links)


@given_noise(
    st.lists(NOISY_HREFS, min_size=1), made_of("<a ", "<base href=", ">", "'", '"', "<!--", max_size=3), checked=0.5
)
def test_a_link_from_html_is_one_safe_word(hrefs, noise):
    return check_links_are_safe(noise + "".join(f'<a href="{href}">' for href in hrefs), "text/html")


@given_noise(st.lists(NOISY_HREFS | damaged(NOISY_HREFS, NOISE), min_size=1), checked=0.5)
def test_a_link_from_json_is_one_safe_word(hrefs):
    return check_links_are_safe(json.dumps({"files": [{"url": href} for href in hrefs]}), JSON_TYPE)


KEYS = st.sampled_from(["files", "url", "hashes", "sha256", "meta", "projects", "name"])
ANY_JSON = st.recursive(
    st.none() | st.integers() | NOISY_HREFS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=8,
)


@seeded
@given(ANY_JSON | st.fixed_dictionaries({"files": st.lists(st.dictionaries(KEYS, ANY_JSON), max_size=2)}))
def test_json_of_any_shape_raises_nothing_but_value_error(data):
    check_links_are_safe(json.dumps(data), JSON_TYPE)


class Elements(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.found = []
        self.feed(text)
        self.close()

    def handle_starttag(self, tag, attributes):
        if tag in ("a", "base"):
            self.found.append((tag, {name: value or "" for name, value in attributes}))


SPACE = st.sampled_from([" ", "  ", "\n", "\t", "\r\n  "])
VALUES = st.lists(
    st.sampled_from(["a-1.whl", "/", "#sha256=", "%2B", "&gt;", "&amp;", "&#43;", "&#x2B;", ">=3", "<4", " ", "é"]),
    max_size=5,
).map("".join)


@st.composite
def attribute(draw):
    name = draw(st.sampled_from(["href", "HREF", "data-requires-python", "data-yanked", "rel"]))
    equals, value = draw(st.sampled_from(["=", " = "])), draw(VALUES)
    bare = "".join(character for character in value if character not in " <>=") or "x"
    written = [f'{equals}"{value}"', f'{equals}"{value}\'"', f"{equals}'{value}\"'", f"{equals}{bare}", ""]
    return draw(SPACE) + name + draw(st.sampled_from(written))


ELEMENT = st.builds(
    "<{}{}{}".format,
    st.sampled_from(["a", "a", "A", "base", "BASE", "abbr", "link"]),
    st.lists(attribute(), min_size=1, max_size=4).map("".join),
    st.sampled_from([">", " >", " />"]),
)
OTHER_MARKUP = st.sampled_from(["</a>", "<br/>", "<!DOCTYPE html>", "<h1>Links for a</h1>", "1 < 2", "a href=x>", "\n"])


@given_noise(st.lists(ELEMENT | ELEMENT.map("<!-- {} -->".format) | OTHER_MARKUP, min_size=5), checked=0.5)
def test_elements_are_read_as_html_parser_reads_them(parts):
    text = "".join(parts)
    expected = Elements(text).found
    assert list(pages._elements(text)) == expected
    return bool(expected)


def test_only_a_local_page_may_link_to_local_files():
    text = '<base href="file:///wheels/"><a href="a-1.0-py3-none-any.whl">'
    assert parse_page(text, URL, "text/html").links == []
    assert parse_page(text, "file:///index.html", "").links[0].url == "file:///wheels/a-1.0-py3-none-any.whl"


def test_a_list_of_projects():
    text = '<a href="torch/index.html">torch</a><a href="/whl/cu126/">cu126/</a><a name="top">'
    assert parse_page(text, URL, "").folders == ["torch", "cu126"]
    assert parse_page('{"projects": [{"name": "torch"}]}', URL, JSON_TYPE).folders == ["torch"]


MENU = "".join(f'<a href="/page/{number}">Page {number}</a>' for number in range(30))
EMPTY_PAGES = {
    "PEP 629": '<html><head><meta name="pypi:repository-version" content="1.4"></head><body>Archived</body></html>',
    "Nexus, pypiserver": "<html><head><title>Links for flask-login</title></head><h1>Links for flask-login</h1></html>",
    "devpi": '<html><h1>team/prod: links for flask-login</h1><form><input name="refresh"></form></html>',
    "Artifactory": '<html><head><title>Simple Index</title><meta name="api-version" value="2" /></head></html>',
    "a web server's folder": '<html><h1>Index of /simple/flask-login/</h1><hr><a href="../">../</a></html>',
    "the name alone": "<html><title>Flask_Login</title><h1>Flask_Login</h1></html>",
    "blank": "<!DOCTYPE html>\n<html><body>\n</body></html><!-- made by a script -->",
    "only an egg": '<html><a href="../../a-1.0-py2.7.egg#md5=0">a-1.0-py2.7.egg</a></html>',
    "a 404 in words": "<html><h1>Package not found</h1></html>",
}


@pytest.mark.parametrize("kind", EMPTY_PAGES)
def test_a_project_with_no_files(kind):
    assert parse_page(EMPTY_PAGES[kind], "https://index.example/simple/flask-login/", "text/html").links == []


@pytest.mark.parametrize(
    ("text", "content_type", "reason"),
    [
        ("<form>Sign in</form>", "text/html", "login page"),
        ("<html><title>Maintenance</title><h1>We will be back soon</h1></html>", "text/html", "not an index page"),
        ('Down. See <a href="https://status.example.com">status.example.com</a>', "text/html", "not an index page"),
        (f'<h1>Closed</h1><a href="/help">help</a>{MENU}', "text/html", "not an index page"),
        ('<html><div id="app"></div><script src="app.js"></script></html>', "text/html", "not an index page"),
        ('<form><input type="password"></form>', "text/html", "login page"),
        ('<meta http-equiv="refresh" content="0; url=/portal">', "text/html", "login page"),
        ('<img src="back-soon.png">', "text/html", "not an index page"),
        ("upstream is restarting", "text/plain", "not an index page"),
        ('{"status": "maintenance"}', "application/json", "not an index page"),
        ('{"meta": {"api-version": "2.0"}, "files": []}', JSON_TYPE, "newer version"),
        ('{"files": [', JSON_TYPE, "not an index page"),
    ],
)
def test_what_is_not_an_index_page(text, content_type, reason):
    with pytest.raises(ValueError, match=reason):
        parse_page(text, URL, content_type)
