"""Write the builds' URLs into a user's file so that they still work, and add no secret to it."""

import re
from collections.abc import Iterator

from ..._formats.requirements_file import RequirementsFile, unexpanded
from ..._model.releases import wheel_tag
from ..._model.text import listed, without_credentials, without_login
from ..._model.tokens import SHORTEST_SECRET, replace_tokens
from ..._resolve.resolution import Pin

_LOGIN_FROM_VARIABLE = re.compile(r"(\w+://)((?:[^/\s:@]*:)?\$\{\w+\}:?@)([^/\s]+/)")
_QUERY_OF_VARIABLES = re.compile(r"(?:[\w.-]+=\$\{\w+\}(?:&|$))+")


def spells_out_secret(code: str) -> bool:
    """Whether a line holds a secret that is not written as a ${VARIABLE}."""
    without_variables = re.sub(r"\?\S*\$\{\w+\}", "", _LOGIN_FROM_VARIABLE.sub(r"\1\3", f"{code}/"))
    return without_variables != without_credentials(without_variables)


class UrlWriter:
    """Writes a secret as the ${VARIABLE} by which the file supplies it. `warnings` tells of the other secrets."""

    def __init__(self, file: RequirementsFile) -> None:
        self._urls_with_variables = " ".join(
            line.code for line in file.walk() if "${" in line.code and "://" in line.expanded
        )
        self._own_urls = " ".join(line.code for line in file.lines if "://" in line.code)
        self._new_variables: dict[str, tuple[str, str]] = {}  # by token: the variable's name, and the URL's host
        self._pinned_by_version: list[str] = []
        self._without_query: list[str] = []

    def requirement_for(self, pin: Pin) -> str:
        if not pin.hashed_url:
            return pin.requirement
        if pin.link and not wheel_tag(pin.link):
            return pin.requirement  # to learn the version of a source archive at a URL, an installer has to build it
        url, hash_sign, fragment = pin.hashed_url.partition("#")
        query = unexpanded(url.partition("?")[2], self._urls_with_variables)
        if query and not _QUERY_OF_VARIABLES.fullmatch(query):
            # A signed link expires, and does not work without its signature. The installer can get a new one.
            if not pin.needs_url:
                self._pinned_by_version.append(pin.name)
                return pin.requirement
            self._without_query.append(pin.name)
            query = ""
        url = self._with_variables(without_login(url.partition("?")[0]))
        if query:
            url += f"?{query}"
        return f"{pin.name_with_extras} @ {url}{hash_sign}{fragment}"

    def in_comment(self, text: str) -> str:
        return unexpanded(without_credentials(text), self._urls_with_variables, SHORTEST_SECRET)

    def warnings(self) -> Iterator[str]:
        for name, host in self._new_variables.values():
            yield f"The token in the path of {host} is written as ${{{name}}}; set that variable to install"
        if self._pinned_by_version:
            yield (
                f"Pinned by version, as the index signs its links: {listed(self._pinned_by_version)}."
                " Give the installer that index too"
            )
        if self._without_query:
            yield (
                f"The signed link of {listed(self._without_query)} is written without its query, so it may not work;"
                " `smartinstall -r` asks for a new one"
            )

    def _with_variables(self, url: str) -> str:
        host = url.split("/")[2] if "://" in url else ""
        for scheme, login, place in _LOGIN_FROM_VARIABLE.findall(self._urls_with_variables):
            if url.startswith(scheme + place):
                url = scheme + login + url.removeprefix(scheme)
        with_variables = unexpanded(url, self._urls_with_variables, SHORTEST_SECRET)

        def stand_in(token: str, variable: str) -> str:
            if variable and variable in self._urls_with_variables:
                return variable
            if token not in with_variables or token in self._own_urls:
                return token  # the token is inside a longer variable, or the file spells it out already
            return f"${{{self._new_variable(token, host)}}}"

        return unexpanded(replace_tokens(url, stand_in), self._urls_with_variables, SHORTEST_SECRET)

    def _new_variable(self, token: str, host: str) -> str:
        number = len(self._new_variables) + 1
        name = "INDEX_TOKEN" if number == 1 else f"INDEX_TOKEN_{number}"
        return self._new_variables.setdefault(token, (name, host))[0]
