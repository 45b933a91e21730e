"""Parse an index page, in HTML (PEP 503, or a flat list) or JSON (PEP 691). No I/O."""

import json
import re
from html import unescape
from typing import NamedTuple
from urllib.parse import unquote, urljoin, urlsplit

from .._model.releases import Link

# Patterns, not html.parser, which is eight times slower on the vendor's 3,000-link pages.
_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)", re.S)
_TAG = re.compile(r"""<(a|base)\s((?:[^<>"']|"[^"]{0,4096}"|'[^']{0,4096}'){0,512})>""", re.I)
_ATTRIBUTE = re.compile(r"""([\w-]+)(?:\s*=\s*(?:"([^"]*)"|'([^']*)'|(\S+)))?""")
_SHA256 = re.compile(r"(?:^|&)sha256=([0-9a-fA-F]{64})(?:&|$)")
_FILENAME = re.compile(r"[A-Za-z0-9][\w.+!-]{0,250}\.(?:whl|tar\.gz|zip)", re.A)
_UNSAFE_IN_URL = re.compile(r"""[^\x21-\x7e]|["'<>\\^`{|};$]""")
_LOGIN = re.compile(r"<(?:form|input)\b|http-equiv=.?refresh|\b(?:log|sign)[ -]?(?:in|on)\b", re.I)


class Page(NamedTuple):
    links: list[Link]
    folders: list[str]  # the names of the pages that it links to


def parse_page(text: str, url: str, content_type: str) -> Page:
    """Raises ValueError for what is not an index page."""
    if "json" in content_type:
        return _from_json(text, url)
    page = _from_html(text, url)
    if not page.links and _LOGIN.search(text) and len(page.folders) < 20:
        raise ValueError("it answered with a login page")
    return page


def _from_html(text: str, url: str) -> Page:
    page, local = Page([], []), url.startswith("file:")
    for tag, rest in _TAG.findall(_COMMENT.sub("", text)):
        attributes = {name.lower(): unescape(a or b or c) for name, a, b, c in _ATTRIBUTE.findall(rest)}
        href, _, fragment = attributes.get("href", "").strip().partition("#")
        if tag.lower() == "base":
            url = urljoin(url, href)
        elif link := _link(url, href, local):
            digest = _SHA256.search(fragment)
            metadata = attributes.get("data-core-metadata", attributes.get("data-dist-info-metadata", "false"))
            python = attributes.get("data-requires-python", "")
            page.links.append(
                Link(
                    *link,
                    digest[1].lower() if digest else "",
                    python,
                    "data-yanked" in attributes,
                    metadata != "false",
                )
            )
        elif href:
            page.folders.append(unquote(href.removesuffix("index.html").rstrip("/").rpartition("/")[2]))
    return page


def _from_json(text: str, url: str) -> Page:
    try:
        data = json.loads(text)
        if not str(data.get("meta", {}).get("api-version", "1.")).startswith("1."):
            raise ValueError("it speaks a newer version of the index API")
        page = Page([], [str(project["name"]) for project in data.get("projects", ())])
        for file in () if "projects" in data else data["files"]:
            if link := _link(url, file["url"].partition("#")[0], local=False):
                digest = _SHA256.search(f"sha256={file.get('hashes', {}).get('sha256')}")
                metadata = bool(file.get("core-metadata", file.get("dist-info-metadata")))
                python = str(file.get("requires-python") or "")
                page.links.append(
                    Link(*link, digest[1].lower() if digest else "", python, bool(file.get("yanked")), metadata)
                )
    except (AttributeError, KeyError, TypeError, RecursionError, json.JSONDecodeError):
        raise ValueError("its answer is not an index page") from None
    return page


def is_well_formed(url: str) -> bool:
    try:
        return urlsplit(url).port != 0
    except ValueError:
        return False


def is_distribution(filename: str) -> bool:
    return bool(_FILENAME.fullmatch(filename))


def _link(base: str, href: str, local: bool) -> tuple[str, str] | None:
    filename = unquote(href.partition("?")[0].rpartition("/")[2])
    if not is_distribution(filename):
        return None
    url = href if href.startswith(("https://", "http://")) else urljoin(base, href)
    # A remote page may not point at local files, and a URL may not hold what pip would read as syntax.
    if not (url.startswith(("https://", "http://")) or (local and url.startswith("file:"))):
        return None
    url = _UNSAFE_IN_URL.sub(_escaped, url)
    return (url, filename) if not ("[" in url or "]" in url) or is_well_formed(url) else None


def _escaped(found: re.Match[str]) -> str:
    return "".join(f"%{byte:02X}" for byte in found[0].encode(errors="replace"))
