"""Choose the packages to import: of those that were asked for, the ones that none of the others requires."""

import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from packaging.utils import canonicalize_name

from .._backends.wheels import WheelBackend
from .._environment.conda import installed_records
from .._environment.distributions import Distribution
from .._environment.graph import InstalledGraph
from .._formats.match_spec import parse_match_spec
from .._formats.requirement import UNNAMED, InstallRequirement
from .._model.metadata import applies
from .._model.text import without_credentials
from .._model.urls import as_url, local_path
from .._resolve.resolution import Resolution
from .import_test import ImportTarget
from .modules import main_module

_INSTALLERS = ("pip", "setuptools", "wheel", "uv", "conda", "smartinstall")  # every environment has some of these
_METADATA_FOLDER = re.compile(r"site-packages[/\\]([\w.]+)-[^/\\\n]*\.(?:dist|egg)-info")

Requested = Mapping[str, Collection[str]]  # the extras, by distribution


def choose_targets(requested: Requested, backend: WheelBackend) -> list[ImportTarget]:
    """Frameworks with a test computation are left to that, and a metapackage gives way to what it requires."""
    graph = InstalledGraph(backend.installed.distributions, backend.environment.markers)
    waiting = {name: extras for name, extras in requested.items() if name in graph.distributions}
    below = {name: graph.dependencies(name, extras) for name, extras in waiting.items()}
    targets, settled = [], set[str]()
    while unsettled := [name for name in waiting if name not in settled]:
        # Whatever requires a package has more below it, so it comes first. In a cycle, the first stands for all.
        name = max(unsettled, key=lambda name: len(below[name]))
        settled.add(name)
        if backend.context.catalog.is_runtime(name):
            continue
        if name in _INSTALLERS or _has_test_computation(name, backend):
            settled |= below[name]
        elif module := main_module(graph.distributions[name]):
            targets.append(ImportTarget(graph.distributions[name], module))
            settled |= graph.dependencies(name)  # importing it seldom loads what its extras add
        else:
            for part in graph.requirements(name, waiting[name]):
                if part.name in graph.distributions and part.name not in waiting:
                    waiting[part.name] = part.extras
                    below[part.name] = graph.dependencies(part.name, part.extras)
    return sorted(targets, key=lambda target: target.distribution.name)


def _has_test_computation(name: str, backend: WheelBackend) -> bool:
    member = backend.context.catalog.member(name)
    return bool(member and member.package.smoke_test)


def requested_in(resolution: Resolution, backend: WheelBackend) -> Requested:
    """What the user asked one installer for. `backend` has what is installed now."""
    distributions = backend.installed.distributions
    if resolution.conda:
        specs = (spec for spec in resolution.conda.specs if spec not in resolution.conda.added_specs)
        packages = [parse_match_spec(spec).name for spec in specs]
        return dict.fromkeys(_from_conda(packages, backend.environment.prefix, distributions), ())
    requested: dict[str, set[str]] = {}
    left_out = {(change.origin, change.old) for change in resolution.changes if change.new is None}
    for requirement in resolution.request.requirements:
        if (requirement.origin, without_credentials(requirement.text)) in left_out:
            continue
        if not requirement.constraint and applies(requirement.req, backend.environment.markers):
            extras = requested.setdefault(_name_of(requirement, distributions), set())
            extras.update(map(canonicalize_name, requirement.req.extras))
    if resolution.request.options.only_deps:
        return dict.fromkeys(sorted(resolution.required - requested.keys()), ())
    return requested


def _name_of(requirement: InstallRequirement, distributions: Mapping[str, Distribution]) -> str:
    """A path or URL need not tell its project's name, but the installer records where each one came from."""
    if requirement.name != UNNAMED or not requirement.location:
        return requirement.name
    origin = _origin(as_url(requirement.location))
    for name, distribution in distributions.items():
        source = distribution.read_source()
        url = source.as_uri() if source else distribution.read_direct_url()
        if url and _origin(url) == origin:
            return name
    return UNNAMED


def _origin(url: str) -> Path | str:
    """Without what installers leave out of their record: the login, `git+`, the revision and the fragment."""
    url = without_credentials(url).partition("#")[0]
    if path := local_path(url):
        return Path(os.path.realpath(path))
    host, _, rest = url.partition("://")[2].partition("/")
    return f"{host.rpartition('@')[2]}/{rest.partition('@')[0].rstrip('/').removesuffix('.git')}"


def _from_conda(packages: Iterable[str], prefix: Path, distributions: Mapping[str, Distribution]) -> Iterator[str]:
    """The distributions that these conda packages installed, which may have other names."""
    records = installed_records(prefix)
    for package in packages:
        if canonicalize_name(package) in distributions:
            yield canonicalize_name(package)
        elif package in records and package != "python":
            record = records[package]
            with suppress(OSError, ValueError, KeyError, TypeError):
                path = prefix / "conda-meta" / f"{record.name}-{record.version}-{record.build}.json"
                files = "\n".join(json.loads(path.read_bytes())["files"])
                yield from map(canonicalize_name, _METADATA_FOLDER.findall(files))
