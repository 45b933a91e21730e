"""A resolution as the requirements of a project's branch, each with its index or its URL."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..._index.client import IndexClient
from ..._model.errors import IndexFailure, SmartinstallError
from ..._model.text import holds_token, without_credentials, without_login
from ..._resolve.resolution import Pin, Resolution


class ExplicitIndex(NamedTuple):
    name: str
    url: str


@dataclass(frozen=True)
class BranchLine:
    """One requirement of a branch, with where it comes from."""

    name: str
    specifier: str
    extras: tuple[str, ...] = ()
    index: ExplicitIndex | None = None
    url: str = ""
    is_stand_in: bool = False  # an empty project of this name keeps a rival distribution out


def lines_of(resolution: Resolution, client: IndexClient, addresses: Mapping[str, str]) -> Iterator[BranchLine]:
    for pin in resolution.pins:
        if not pin.is_user_file:
            yield _pin_line(pin, client, addresses)
            written = (
                line.name for line, own in resolution.pinned.items() if own.name == pin.name and not line.constraint
            )
            for name in sorted({*written, *pin.stands_in_for} - {pin.name}):
                yield BranchLine(name, f"=={pin.version.public}", is_stand_in=True)
    for constraint in resolution.constraints:
        requirement = constraint.requirement
        yield BranchLine(constraint.name, str(requirement.specifier), tuple(sorted(requirement.extras)))


def _pin_line(pin: Pin, client: IndexClient, addresses: Mapping[str, str]) -> BranchLine:
    """The vendor's index for the variant is preferred to the file's URL, as an index serves every Python."""
    line = BranchLine(pin.name, f"=={pin.version}", pin.extras)
    if not pin.vendor_index or pin.link is None:
        return line
    index = f"{addresses[pin.vendor_index]}/{pin.variant}"
    if not (pin.needs_url and pin.build) and _lists(client, f"{index}/{pin.name}/", pin):
        name = f"smartinstall-{pin.vendor_index}-{pin.variant}".replace(".", "-")
        return replace(line, index=ExplicitIndex(name, _public(index)))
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
    """The URL without its login, as a project is shared. uv gets the login from its own settings."""
    if holds_token(url):
        raise SmartinstallError(
            f"{without_credentials(url)} holds a token or a signature, which must not go into a project"
        )
    return without_login(url)
