"""Find the tokens that some hosts take in a URL's path, as in https://host/TOKEN/simple.

No syntax marks a token, so it is told by its looks and its place. A token in an address or a variable that the user
gave is remembered for the life of the process. It comes back in the index's links and in error messages, where
neither its looks nor its place would give it away.
"""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from urllib.parse import quote

_URL = re.compile(r"""(https?://[^/\s]*)(/[^\s?#"'<>]*)""", re.I)
_FILE = re.compile(r"\.(?:whl|zip|gz|tgz|bz2|xz|tar|metadata|html)\b")
_SEGMENT = re.compile(r"(?<=/)[\w%=+~-]{12,}(?![\w%=+~.-])", re.A)
_AFTER_T = re.compile(r"/t/([\w-]{8,})(?![^/])", re.A)  # as conda's channels have it
_HEX = re.compile(r"[0-9a-f]{16,}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.I)
_COMMIT = re.compile(r"[0-9a-f]{40}")
_RUN = re.compile(r"[a-z]+|[A-Z]+|[0-9]+")
# What people put into names: a word with a vowel, or a label such as cu126.
_WORD = re.compile(r"(?:cu|cp|py|pt|cxx|rocm|gfx|sm|x)[0-9]{2,4}|(?=[A-Za-z][a-z]{0,2}[aeiouy]|[AEIOU])[A-Z]?[a-z]{3,}")
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_SECRET_NAME = re.compile(r"TOKEN|SECRET|KEY|PASS|AUTH|CRED")
_VARIANT = re.compile(r"(?:cu|rocm)[0-9.]+")
SHORTEST_SECRET = 8  # a shorter value turns up in addresses by chance

_known: dict[str, str] = {}  # each token, with the ${VARIABLE} that it came from, if any


def remember_tokens(address: str) -> None:
    """Note the tokens in the address of an index, a mirror or a page of links."""
    if found := _URL.match(address):
        for token in _tokens_in(found[2], is_address=True):
            _known.setdefault(token, "")


def remember_variables(code: str, value_of: Callable[[str], str | None]) -> None:
    """Note the values of the ${VARIABLES} that a line of a requirements file has in a URL's folders."""
    for _, path in _URL.findall(code):
        for found in _VARIABLE.finditer(_folders(path)):
            value = value_of(found[1]) or ""
            may_be_secret = len(value) >= SHORTEST_SECRET and not _VARIANT.fullmatch(value)
            if value and (may_be_secret or _SECRET_NAME.search(found[1])):
                for spelling in (value, quote(value), quote(value, safe="")):
                    _known[spelling] = found[0]


def is_known_token(word: str) -> bool:
    return word in _known


def replace_tokens(text: str, replacement: Callable[[str, str], str]) -> str:
    """Replace the tokens in every URL of `text`. `replacement` is given a token, and its ${VARIABLE} or ""."""
    if _is_plainly_free_of_tokens(text) and not any(token in text for token in list(_known)):
        return text

    def in_url(url: re.Match[str]) -> str:
        folders = _folders(url[2])
        tokens = {*_tokens_in(url[2], is_address=False), *(token for token in list(_known) if token in folders)}
        if not tokens:
            return url[0]
        pattern = "|".join(map(_pattern, sorted(tokens, key=len, reverse=True)))
        replaced = re.sub(pattern, lambda found: replacement(found[0], _known.get(found[0], "")), folders)
        return url[1] + replaced + url[2][len(folders) :]

    return _URL.sub(in_url, text)


def _is_plainly_free_of_tokens(text: str) -> bool:
    """A quick test for the usual links to files, of which a page has thousands. `_tokens_in` finds nothing in those."""
    return text == text.lower() and not ("/simple" in text or "/+simple" in text or "/t/" in text)


def _pattern(token: str) -> str:
    """A short token counts only as a whole folder's name."""
    return re.escape(token) if len(token) >= SHORTEST_SECRET else rf"(?<=/){re.escape(token)}(?![\w.-])"


def _folders(path: str) -> str:
    """A URL's path without the name of the file, if it ends in one."""
    folders, _, name = path.rpartition("/")
    return folders if _FILE.search(name) else path


def _tokens_in(path: str, *, is_address: bool) -> Iterator[str]:
    folders = _folders(path)  # a file may be called simplejson-3.0.tar.gz
    is_simple = "/simple" in folders or "/+simple" in folders
    is_index = is_simple or (is_address and not path.endswith((".whl", ".zip", ".tar.gz")))
    if not is_index and _is_plainly_free_of_tokens(folders):
        return
    for segment in _SEGMENT.findall(folders):
        if _HEX.fullmatch(segment):
            # Files are kept under their hashes, nightly builds under their commits, and Azure's feeds under GUIDs.
            is_commit = _COMMIT.fullmatch(segment) and not is_simple
            if is_index and not is_commit and "/_packaging/" not in path:
                yield segment
        elif (is_index or _is_long_and_of_both_cases(segment)) and _looks_random(segment):
            yield segment
    for segment in _AFTER_T.findall(path):
        if is_index or _HEX.search(segment):
            yield segment


def _is_long_and_of_both_cases(segment: str) -> bool:
    return len(segment) >= 16 and not segment.islower() and not segment.isupper()


@lru_cache(maxsize=1024)
def _looks_random(segment: str) -> bool:
    """Whether a long part of a folder's name keeps changing between small letters, capitals and digits."""
    if _HEX.search(segment):
        return True
    # Hyphens and underscores separate the parts of a name, but in a token they are just two more characters.
    parts = re.split("[-_]", segment)
    if len(parts) <= 3 and _is_long_and_of_both_cases(segment):
        parts.append("".join(parts))
    return any(len(part) >= 10 and len(_RUN.findall(_WORD.sub(" ", part))) >= 5 for part in parts)
