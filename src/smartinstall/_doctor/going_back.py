"""Advice for packages that have drifted apart: install again with `--as-of`."""

from collections.abc import Iterator
from pathlib import Path

from .._environment.distributions import Distribution
from .._formats.options import Option
from .._formats.request import Request
from .._formats.requirement import InstallRequirement
from .._formats.requirements_file import RequirementsFile
from .._system.process import capture
from .advice import Advice, option_words

_DATE_LIMITS = ("--exclude-newer", "--uploaded-prior-to")


def for_request(request: Request | None, advice: Advice, package: Distribution) -> str:
    """After an install; `request` is None where it was conda's. Nothing if a date would not change the choice."""
    settings, options = advice.backend.context.settings, advice.backend.options
    if request is None or request.hashed or settings.as_of or any(map(options.has, _DATE_LIMITS)):
        return ""
    words, relax = list(_words_of(request)), settings.given.get("relax")
    files = [file.path for file in request.files if not file.constraints]
    if files and all(map(_is_committed, files)):
        command = advice.whole_request(words, relax=relax, as_of="git")
        return f"For the packages as they were at the file's last commit, run `{command}`."
    if package.was_built_from_checkout():
        return ""
    return _as_of_release(package, advice.whole_request(words, relax=relax, as_of="DATE"))


def for_installed(advice: Advice, package: Distribution) -> str:
    """For doctor, which does not know what was asked for."""
    if package.from_conda or package.read_direct_url() or package.read_source():
        return ""
    return _as_of_release(package, advice.smartinstall(f"{package.name}=={package.version}", as_of="DATE"))


def _as_of_release(package: Distribution, command: str) -> str:
    return f"For the packages of its time, run `{command}`, with a day soon after the release of {package} as DATE."


def _words_of(request: Request) -> Iterator[str]:
    """The installer's arguments that it was made of."""
    for item in request.items:
        if isinstance(item, InstallRequirement):
            yield from ["-e", item.text] if item.editable else [item.text]
        elif isinstance(item, RequirementsFile):
            yield from ("-c" if item.constraints else "-r", item.url or str(item.path))
        else:
            yield from option_words(item if isinstance(item, Option) else item.option)


def _is_committed(path: Path) -> bool:
    if not path.is_file():
        return False
    try:
        command = ["git", "-C", str(path.parent), "rev-list", "-1", "HEAD", "--", f":(literal){path.name}"]
        return bool(capture(command, timeout=10).stdout.strip())
    except OSError:  # there is no git
        return False
