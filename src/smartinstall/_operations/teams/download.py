"""smartinstall download: a folder of wheels that plain pip or uv installs with no network."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from packaging.pylock import Package, PackageSdist, PackageWheel
from packaging.utils import canonicalize_name, parse_wheel_filename

from ..._backends.base import Context, Planned, Started
from ..._backends.fetching import fetch_files
from ..._backends.opening import open_for_new_environment
from ..._backends.pip import Pip
from ..._catalog.wheel_tags import WheelTags
from ..._formats.pylock import LockFile
from ..._formats.requirement import parse_requirement
from ..._formats.written_locks import WHEELHOUSE_LOCK, WrittenLock, read_written_lock, render_lock, wheelhouses_in
from ..._index.partial_file import hash_of
from ..._model.errors import SmartinstallError, UsageError
from ..._model.releases import Link, parse_version, wheel_tag
from ..._model.text import listed
from ..._model.urls import link_to, local_path
from ..._system.disk import exclusively
from ..._system.files import write_all
from .closure import LockedPackage, refuse_unsafe_names
from .machines import TeamMachine
from .team_plan import MachinePlan, plan_machines
from .team_request import TeamRequest

_REQUIREMENTS, _SCRATCH = "requirements.txt", ".smartinstall-partial"
_HEADER = "# smartinstall wheelhouse, format 1"


class Wheelhouse(NamedTuple):
    folder: Path
    files: Sequence[Path]
    warnings: Sequence[str]


def download(context: Context, arguments: Sequence[str], folder: Path) -> list[Wheelhouse]:
    """With several machines, each gets a folder of its own in `folder`."""
    for_several = wheelhouses_in(folder)
    existing = for_several or list(filter(None, [_earlier_in(folder)]))
    team = TeamRequest.read(context, arguments, existing)
    machines = team.machines(_locks_asked_for(team) or existing)
    folders = {each.name: folder / each.name if for_several or len(machines) > 1 else folder for each in machines}
    earlier = {name: found for name, place in folders.items() if (found := _earlier_in(place))}
    plans = (
        [_from_lock(team, each) for each in machines]
        if team.request.has_lock
        else plan_machines(team, machines, earlier)
    )
    wheelhouses = []
    for plan in plans:
        context.on_event(Planned(plan.resolution))
        name = plan.machine.name
        wheelhouses.append(_Filler(team, plan, folders[name], earlier.get(name)).fill())
    return wheelhouses


def _earlier_in(folder: Path) -> WrittenLock | None:
    """Also refuses a folder in which we would write over somebody's files."""
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"cannot download into {folder}: it is not a folder")
    found, requirements = read_written_lock(folder / WHEELHOUSE_LOCK), folder / _REQUIREMENTS
    foreign = [WHEELHOUSE_LOCK] if found is None and (folder / WHEELHOUSE_LOCK).exists() else []
    if requirements.exists() and not requirements.read_bytes().startswith(_HEADER.encode()):
        foreign.append(_REQUIREMENTS)
    if foreign:
        raise UsageError(
            f"{folder} has a {listed(foreign)} of its own, which would be lost; name another folder with -d"
        )
    return found


def _locks_asked_for(team: TeamRequest) -> list[WrittenLock]:
    """Ours say which machine they are for."""
    paths = (local_path(item.url) for item in team.request.items if isinstance(item, LockFile))
    return [found for path in paths if path and (found := read_written_lock(path))]


def _from_lock(team: TeamRequest, machine: TeamMachine) -> MachinePlan:
    if team.request.requirements:
        raise UsageError("a lock is complete; download it alone")
    backend = open_for_new_environment(team.context, team.request, machine.target)
    resolution, packages = backend.resolve(), {}
    for lock in (item for item in team.request.items if isinstance(item, LockFile)):
        for package, source in lock.select(backend.markers, WheelTags(machine.target.machine)):
            location = lock.location_of(source)
            if isinstance(source, PackageWheel | PackageSdist):
                link = Link(location, source.filename, source.hashes.get("sha256", ""))
                if not link.sha256:
                    raise UsageError(f"{lock.name} has no SHA-256 for {package.name}")
                version = package.version or parse_version(source.filename.split("-")[1].removesuffix(".tar.gz"))
                packages[package.name] = LockedPackage(package.name, version, (link,))
            else:
                packages[package.name] = LockedPackage(package.name, None, project=parse_requirement(location))
    return MachinePlan(machine, backend, resolution, list(packages.values()))


class _Filler:
    def __init__(self, team: TeamRequest, plan: MachinePlan, folder: Path, earlier: WrittenLock | None) -> None:
        self._team, self._plan, self._folder, self._context = team, plan, folder, plan.backend.context
        files = ((package, file) for package in earlier.lock.packages for file in _files_of(package)) if earlier else ()
        self._earlier = {folder / file.filename: (package, file.hashes["sha256"]) for package, file in files}
        fetched = (
            self._earlier.keys() - {folder / name for name in earlier.record.settings.words("found")} if earlier else ()
        )
        # The user's own, such as a wheel that they built. Those are used, but never replaced or removed.
        self._found = {path for path in folder.glob("*") if path not in fetched}

    def fill(self) -> Wheelhouse:
        plan, folder, scratch = self._plan, self._folder, self._folder / _SCRATCH
        with exclusively(scratch, lambda: self._context.on_event(Started(f"Waiting for another run in {folder}"))):
            built = {each.name: path for each in plan.packages if (path := self._built_earlier(each))}
            links = {each.name: each.links[0] for each in plan.packages if each.links and each.name not in built}
            refuse_unsafe_names(links.values())
            hashes = self._fetch({folder / link.filename: link for link in links.values()}, scratch)
            paths = {name: folder / link.filename for name, link in links.items()} | built
            for package in plan.packages:
                if not package.has_wheel and package.name not in built and (wheel := self._build(package)):
                    if package.name in paths and paths[package.name] not in self._found:
                        paths[package.name].unlink()
                    paths[package.name] = wheel
            entries = [_entry(each, paths[each.name], hashes) for each in plan.packages]
            record = self._team.record(self._context, folder)
            if found := sorted(path.name for path in self._found.intersection(paths.values())):
                record["found"] = found
            lock = render_lock(entries, plan.branch, record, folder)
            outdated = self._earlier.keys() - set(paths.values()) - self._found
            write_all({folder / WHEELHOUSE_LOCK: lock, folder / _REQUIREMENTS: _requirements_file(entries, plan)})
            for path in outdated:
                path.unlink(missing_ok=True)
        shutil.rmtree(scratch, ignore_errors=True)
        return Wheelhouse(folder, list(paths.values()), list(self._warnings(paths)))

    def _fetch(self, links: Mapping[Path, Link], scratch: Path) -> dict[Path, str]:
        self._context.on_event(Started("Checking the files that are there"))
        expected = {path: link.sha256 or self._earlier.get(path, (None, ""))[1] for path, link in links.items()}
        there = {path: each for path, each in expected.items() if each and path.is_file() and hash_of(path) == each}
        missing = {path: link for path, link in links.items() if path not in there}
        if differing := [path for path, link in missing.items() if path in self._found and link.sha256]:
            raise UsageError(f"{differing[0]} is not the index's file of that name, and would be lost; move it away")
        with self._plan.backend.open_planner() as planner:
            return there | fetch_files(self._context, planner.client.downloader(), missing, scratch)

    def _built_earlier(self, package: LockedPackage) -> Path | None:
        """Only of a release on an index, as a folder or a repository may have changed."""
        for path, (entry, sha256) in self._earlier.items() if package.links and not package.has_wheel else ():
            is_same = (entry.name, entry.version) == (package.name, package.version)
            if is_same and self._suits_target(path) and path.is_file() and hash_of(path) == sha256:
                return path
        return None

    def _build(self, package: LockedPackage) -> Path | None:
        """A wheel of its source, if this computer can make one that suits the target."""
        backend, wheel = self._plan.backend, None
        location = (
            package.project.location if package.project else str(self._folder.absolute() / package.links[0].filename)
        )
        if backend.environment_suits_target or package.may_be_pure:
            self._context.on_event(Started(f"Building a wheel of {package.name}"))
            with tempfile.TemporaryDirectory(prefix="smartinstall-") as scratch:
                built = Pip(backend.environment, backend.options).build_wheel(location or "", Path(scratch))
                if built and self._suits_target(built):
                    wheel = Path(shutil.move(built, self._folder / built.name))
        if wheel is None and package.project:
            raise SmartinstallError(
                f"no wheel of {package.project} could be built here for {backend.target.machine}",
                ["Build one on such a system with `pip wheel --no-deps`, and name that file in its place."],
            )
        return wheel

    def _suits_target(self, path: Path) -> bool:
        tag = wheel_tag(link_to(str(path)))
        return bool(tag and WheelTags(self._plan.machine.target.machine).rank(tag))

    def _warnings(self, paths: Mapping[str, Path]) -> Iterator[str]:
        if sources := [name for name, path in paths.items() if path.suffix != ".whl"]:
            yield (
                f"Only source for {listed(sources)}, as no wheel for that machine exists or could be built here."
                " To install it there takes its build tools, which are not in the folder. Run this command on such a"
                " system to get wheels"
            )


def _files_of(package: Package) -> list[PackageWheel | PackageSdist]:
    return [*(package.wheels or ()), *filter(None, [package.sdist])]


def _entry(package: LockedPackage, path: Path, known_hashes: Mapping[Path, str]) -> Package:
    name, url = canonicalize_name(package.name), path.absolute().as_uri()
    hashes = {"sha256": known_hashes.get(path) or hash_of(path)}
    if path.suffix != ".whl":
        return Package(name=name, version=package.version, sdist=PackageSdist(name=path.name, url=url, hashes=hashes))
    version = parse_wheel_filename(path.name)[1]
    return Package(name=name, version=version, wheels=[PackageWheel(name=path.name, url=url, hashes=hashes)])


def _requirements_file(entries: Sequence[Package], plan: MachinePlan) -> bytes:
    """pip and uv take `.` for the file's own folder."""
    machine = plan.machine.target.machine
    lines = [_HEADER, f"# For {plan.machine.name}, with Python {machine.python}", "--no-index", "--find-links ."]
    for entry in sorted(entries, key=lambda each: each.name):
        lines.append(f"{entry.name}=={entry.version} --hash=sha256:{_files_of(entry)[0].hashes['sha256']}")
    return "".join(f"{line}\n" for line in lines).encode()
