"""A plan's builds as a branch's requirements, each with the index or the file that it comes from."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..._builds.resolution import Pin, Resolution
from ..._index.client import IndexClient
from ..._machine.model import Machine
from ..._model.errors import IndexFailure, SmartinstallError
from ..._model.text import holds_token, without_credentials, without_login


class ExplicitIndex(NamedTuple):
    name: str
    url: str
    vendor: str = ""  # the index's name in the catalog; empty for the default index
    variant: str = ""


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
            yield _pin_line(pin, client, addresses, resolution.target.machine)
            written = (
                line.name for line, own in resolution.pinned.items() if own.name == pin.name and not line.constraint
            )
            for name in sorted({*written, *pin.stands_in_for} - {pin.name}):
                yield BranchLine(name, f"=={pin.version.public}", is_stand_in=True)
    for name in dict.fromkeys(constraint.name for constraint in resolution.constraints):
        requirements = [constraint.requirement for constraint in resolution.constraints if constraint.name == name]
        specifier = ",".join(dict.fromkeys(str(line.specifier) for line in requirements if line.specifier))
        yield BranchLine(name, specifier, tuple(sorted({extra for line in requirements for extra in line.extras})))


def _pin_line(pin: Pin, client: IndexClient, addresses: Mapping[str, str], machine: Machine) -> BranchLine:
    """The vendor's index for the variant is preferred to the file's URL, as an index serves every Python."""
    line = BranchLine(pin.name, f"=={pin.version}", pin.extras)
    if not pin.vendor_index or pin.link is None:
        return line
    index = f"{addresses[pin.vendor_index]}/{pin.variant}"
    is_ambiguous = pin.needs_url and pin.build and machine.os != "macos"  # a release has one build for a Mac
    if not is_ambiguous and _lists(client, f"{index}/{pin.name}/", pin):
        name = f"{pin.vendor_index}-{pin.variant}"
        return replace(line, index=ExplicitIndex(name, public_url(index), pin.vendor_index, str(pin.variant)))
    return replace(line, specifier="", url=public_url(pin.link.url))


def _lists(client: IndexClient, url: str, pin: Pin) -> bool:
    assert pin.link is not None
    if client.offline:
        return pin.link.url.startswith(without_login(url).removesuffix(f"{pin.name}/"))
    with suppress(IndexFailure):
        page = client.page(url, refresh=True)  # the build may be newer than the cache
        return bool(page and any(link.filename == pin.link.filename for link in page.links))
    return False


def public_url(url: str) -> str:
    """The URL without its login, as a project is shared. uv gets the login from its own settings."""
    if holds_token(url):
        raise SmartinstallError(
            f"{without_credentials(url)} holds a token or a signature, which must not go into a project"
        )
    return without_login(url)
