"""A resolution as the requirements of a project's branch, each with its index or its URL."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..._index.client import IndexClient
from ..._model.errors import IndexFailure, SmartinstallError
from ..._model.text import holds_token, without_credentials, without_login
from ..._resolve.resolution import Pin, Resolution


class Index(NamedTuple):
    name: str
    url: str


@dataclass(frozen=True)
class Line:
    """One requirement of a branch, with where it comes from."""

    name: str
    specifier: str
    extras: tuple[str, ...] = ()
    index: Index | None = None
    url: str = ""
    is_stand_in: bool = False  # an empty project of this name keeps a rival distribution out

    @property
    def has_source(self) -> bool:
        return bool(self.index or self.url or self.is_stand_in)


def lines_of(resolution: Resolution, client: IndexClient, addresses: Mapping[str, str]) -> Iterator[Line]:
    for pin in resolution.pins:
        if not pin.is_user_file:
            yield pin_line(pin, client, addresses)
            written = (
                line.name for line, own in resolution.pinned.items() if own.name == pin.name and not line.constraint
            )
            for name in sorted({*written, *pin.stands_in_for} - {pin.name}):
                yield Line(name, f"=={pin.version.public}", is_stand_in=True)
    for constraint in resolution.constraints:
        requirement = constraint.requirement
        yield Line(constraint.name, str(requirement.specifier), tuple(sorted(requirement.extras)))


def pin_line(pin: Pin, client: IndexClient, addresses: Mapping[str, str]) -> Line:
    """From an index for its variant if the vendor has one, as that serves every Python. Otherwise from its URL."""
    line = Line(pin.name, f"=={pin.version}", pin.extras)
    if not pin.vendor_index or pin.link is None:
        return line
    index = f"{addresses[pin.vendor_index]}/{pin.variant}"
    if not (pin.needs_url and pin.build) and _lists(client, f"{index}/{pin.name}/", pin):
        return replace(
            line, index=Index(f"smartinstall-{pin.vendor_index}-{pin.variant}".replace(".", "-"), _public(index))
        )
    return replace(line, specifier="", url=_public(pin.link.url))


def _lists(client: IndexClient, url: str, pin: Pin) -> bool:
    assert pin.link is not None
    if client.offline:
        return pin.link.url.startswith(without_login(url).removesuffix(f"{pin.name}/"))
    with suppress(IndexFailure):
        page = client.page(url, refresh=True)  # the build may be newer than the cache
        return bool(page and any(link.filename == pin.link.filename for link in page.links))
    return False


def _public(url: str) -> str:
    """Without its login, which the tool has from elsewhere."""
    if holds_token(url):
        raise SmartinstallError(
            f"{without_credentials(url)} holds a token or a signature, which must not go into a project"
        )
    return without_login(url)
