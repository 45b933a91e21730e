"""Carry a resolution out. New files go in before old ones come out, so an interruption breaks nothing more."""

import csv
import io
import tempfile
from collections.abc import Callable, Collection
from pathlib import Path

from .._catalog.catalog import Catalog
from .._catalog.wheel_tags import platform_of
from .._environment.frameworks import installed_builds
from .._environment.installed import Distribution
from .._formats.options import Option
from .._formats.requirement import parse_requirement
from .._index.credentials import Credentials
from .._model.errors import SmartinstallError
from .._model.text import listed
from .._resolve.resolution import Resolution
from .._system.files import write_atomically
from .base import Installer
from .handoff import Handoff
from .leftovers import Distributions, leftovers, overlaps

_BUILD_TOOLS = ["setuptools", "wheel", "packaging", "ninja", "psutil"]
_FORCE = ["--force-reinstall", "--no-deps"]
# With one of these, the installer has work even if every requirement is met.
_ALWAYS_RUNS = (
    "--upgrade", "--force-reinstall", "--ignore-installed", "--report", "--group", "--requirements-from-script",
    "--prefix", "--root", "--exact", "--upgrade-package", "--reinstall-package",
)  # fmt: skip


def apply(
    resolution: Resolution,
    installer: Installer,
    catalog: Catalog,
    credentials: Credentials,
    look: Callable[[], Distributions] | None,
    damaged: Collection[str],
) -> bool:
    """`look` lists what is installed, unless that cannot be seen. Returns whether anything ran."""
    before = look() if look else {}
    ran = not (resolution.choices and resolution.satisfied) or resolution.request.has(*_ALWAYS_RUNS)
    if not ran and not overlaps(before, catalog):
        return False
    for distribution in before.values():
        _ = distribution.version  # read now: the installer is about to delete some of these
    with tempfile.TemporaryDirectory(prefix="smartinstall-") as folder:
        handoff = Handoff(resolution, Path(folder), credentials)

        def reinstall(names: Collection[str], installed: Distributions) -> None:
            choices = [choice for choice in resolution.choices if choice.name in names]
            others = [
                f"{name}==={installed[name].version}"
                for name in names
                if name not in {choice.name for choice in choices}
            ]
            if names:
                installer.run("install", [*handoff.options(), *_FORCE, *handoff.pins(choices), *others])

        # With -I, the installer would write a new build over the old one without removing that.
        overwritten = before.keys() if resolution.request.has("--ignore-installed") else ()
        twins = [c.name for c in resolution.choices if c.twin or (c.name in overwritten and not c.installed)]
        libraries = [name for name in damaged if name in resolution.required and name not in twins]
        reinstall([*twins, *(name for name in libraries if not catalog.vendor_of(name))], before)
        if resolution.to_compile:
            # Their setup scripts import torch, so it comes first and the build is not isolated.
            pins = handoff.pins(resolution.choices)
            installer.run("install", [*handoff.options(), *pins, *_BUILD_TOOLS])
            # A wheel in the installer's cache may have been built for another torch.
            rebuild = [*handoff.options(), "--no-build-isolation", "--no-cache-dir"]
            if stale := [line for line in resolution.to_compile if parse_requirement(line).name in before]:
                installer.run("install", [*rebuild, *_FORCE, *stale])
            installer.run("install", [*rebuild, *pins, *resolution.to_compile])
        if ran:
            installer.run("install", handoff.arguments())
        if look and resolution.choices:
            after = look()
            remove, restore = leftovers(before, after, resolution, catalog, installer.environment.markers)
            reinstall([name for name in restore if name not in twins and (ran or remove)], after)
            _remove(remove, look(), installer)
            _check(resolution, look(), catalog, installer)
            ran = ran or bool(remove)
    return ran


def _remove(names: list[str], installed: Distributions, installer: Installer) -> None:
    if not names:
        return
    staying = {row[0] for name, other in installed.items() if name not in names for row in other.record}
    for name in names:
        _disown(installed[name], staying)
    passed = [Option("--break-system-packages"), *([Option("--system")] if installer.name == "uv" else [])]
    kept = [o.argument for o in installer.options if o in passed or (o.name == "--target" and installer.name == "uv")]
    installer.run("uninstall", [*kept, *names])


def _disown(distribution: Distribution, files: set[str]) -> None:
    """Take shared files off its RECORD, or uninstalling it would delete them from under their new owner."""
    own = [row for row in distribution.record if row[0] not in files]
    if len(own) < len(distribution.record):
        text = io.StringIO()
        csv.writer(text).writerows(own)
        write_atomically(distribution.info / "RECORD", text.getvalue().encode())


def _check(resolution: Resolution, installed: Distributions, catalog: Catalog, installer: Installer) -> None:
    builds = installed_builds(installed, catalog, platform_of(resolution.target.machine), installer.environment.markers)
    wrong = []
    for choice in resolution.choices:
        found = installed.get(choice.name)
        build = (
            builds.get(choice.build.package)
            if choice.build and choice.build.package == choice.build.family.lead
            else None
        )
        # Only a build that names its own variant can be caught with the right version and the wrong code.
        other_code = (
            build
            and choice.ambiguous
            and build.build.facts.gpus
            and not build.build.variant.agrees_with(choice.variant)
        )
        if found is None or found.version != choice.stated_version or other_code:
            wrong.append(f"{choice.name} {choice.version} ({'it has ' + str(found.version) if found else 'missing'})")
    if wrong:
        raise SmartinstallError(f"{installer.name} finished, but the environment does not hold {listed(wrong)}")
