"""What `lock` and `download` are asked: a request, and the machines to resolve it for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from ..._backends.as_of import paths_in, with_day
from ..._backends.base import Context, Started
from ..._backends.indexes import sharing_indexes
from ..._backends.opening import open_for_new_environment, read_request
from ..._backends.wheels import WheelBackend
from ..._catalog.saved_builds import SavedBuild
from ..._formats.branches import Branch
from ..._formats.options import UV, Effect, Option, parse_arguments
from ..._formats.pyproject import FILE_NAME, Project, is_project_file
from ..._formats.request import Request
from ..._formats.requirement import parse_requirement
from ..._formats.rewrite_header import digest
from ..._formats.written_locks import WrittenLock
from ..._machine.records import is_same_hardware
from ..._model.errors import NoBuildError, UsageError
from ..._model.text import without_credentials
from ..._model.urls import as_url, local_path
from ..._resolve.resolution import Resolution
from ..._system.files import relative_path
from ..rewrite.record import settings_record, with_recorded_settings
from .closure import LockedPackage, close_over
from .keeping import by_package, lowest_of, resolve_keeping, versions_in
from .machines import TeamMachine, declare_entry, distinct, given_entries, python_named, this_machine, usual_python

_SELECTING = ("--extra", "--all-extras", "--group")
_AFFECTS_RESULT = (
    "--pre", "--prerelease", "--no-binary", "--only-binary", "--no-deps", "--exclude-newer", "--uploaded-prior-to",
)  # fmt: skip


@dataclass(frozen=True)
class MachinePlan:
    machine: TeamMachine
    backend: WheelBackend
    resolution: Resolution
    packages: Sequence[LockedPackage]

    @property
    def branch(self) -> Branch:
        target = self.machine.target
        builds = tuple(SavedBuild.of(pin.build) for pin in self.resolution.pins if pin.build)
        return Branch(name=self.machine.name, target=target, pythons=(target.machine.python,), builds=builds)


@dataclass(frozen=True)
class TeamRequest:
    context: Context
    request: Request
    project: Project | None  # the one that is asked for, or else the one that we are in
    is_for_project: bool
    arguments: Sequence[str]

    @classmethod
    def read(cls, context: Context, arguments: Sequence[str]) -> "TeamRequest":
        """With no requirement, the request is the project in the working folder."""
        if context.settings.is_for_conda(arguments):
            raise UsageError(f"{context.invocation[0]} is for wheels; for conda, rewrite the environment.yml")
        words = parse_arguments(arguments, UV)  # to pip, --extra would be short for --extra-index-url
        named = [word for word in words if _names_project(word)]
        asks_for_more = any(isinstance(word, str) or word.name in ("--requirement", "--editable") for word in words)
        groups = [word for word in words if isinstance(word, Option) and word.name == "--group"]
        if not named and (asks_for_more or groups):
            request = read_request(context, arguments)
            return cls(with_day(context, paths_in(request)), request, Project.around(Path.cwd()), False, arguments)
        if len(named) > 1:
            raise UsageError("name one pyproject.toml")
        if not named and not Path(FILE_NAME).is_file():
            raise UsageError(f"name the requirements, as in `smartinstall {context.invocation[0]} -r requirements.txt`")
        project = Project.read(Path(_text_of(named[0]) if named else FILE_NAME))
        others = [word.argument if isinstance(word, Option) else word for word in words if word not in named]
        context, request = read_project_request(context, project, others)
        return cls(
            context, request.adding(*project.requirements(*selection_in(others, project))), project, True, arguments
        )

    def __post_init__(self) -> None:
        if unknown := [option.name for option in self.request.options.on_command_line if not option.is_known]:
            raise UsageError(f"no such option: {unknown[0]}")

    def machines(self, earlier: Sequence[WrittenLock]) -> list[TeamMachine]:
        """Those of --machine, or the project's, or those of the `earlier` locks, or else this one."""
        context, project = self.context, self.project
        folder = project.folder if project else Path.cwd()
        listed = project.machines if project else []
        is_given = "machine" in context.settings.given or not listed
        entries = given_entries(context, folder, listed) if is_given else distinct(listed)
        python = usual_python(context, project if self.is_for_project else None) if not context.settings.python else ""
        named = python_named(context, folder)
        recorded = {lock.record.branch.name: lock.record.branch.target for lock in earlier}
        if entries:
            machines = [declare_entry(entry, folder, named or python) for entry in entries]
        elif recorded:
            machines = [TeamMachine(name, target) for name, target in recorded.items()]
        else:
            machines = [this_machine(context).with_python(named or python)]
        return [each.with_python(named or recorded.get(each.name, each.target).machine.python) for each in machines]

    def context_for(self, earlier: WrittenLock | None) -> Context:
        """A lock keeps its --on-cpu and the like, until -U."""
        is_kept = earlier and not self.request.options.has("--upgrade")
        return with_recorded_settings(self.context, earlier.record.settings) if earlier and is_kept else self.context

    @property
    def words(self) -> list[str]:
        """What was asked for, for the command that adds a machine. It holds no address and no other option."""
        words = []
        for word in parse_arguments(self.arguments, self.context.tool):
            if isinstance(word, str):
                words.append(word)
            elif word.name in ("--requirement", "--constraint", "--editable", *_SELECTING, *_AFFECTS_RESULT):
                words.append(word.argument)
        return list(map(without_credentials, words))

    def record(self, context: Context, folder: Path) -> dict[str, object]:
        """For a lock in `folder`. Index addresses do not count, as they differ between a team's computers."""

        def text_of(line_text: str, location: str | None) -> str:
            path = local_path(as_url(location)) if location and "+" not in location.partition(":")[0] else None
            return line_text.replace(location, relative_path(path, folder)) if path and location else line_text

        lines = [
            [without_credentials(text_of(line.text, line.location)), line.constraint, sorted(line.hashes)]
            for line in self.request.requirements
        ]
        options = [option.argument for option in self.request.options.given if option.name in _AFFECTS_RESULT]
        settings = {key: value for key, value in settings_record(context.settings).items() if value}
        return {"request": self.words, **settings, "asked": digest(sorted(lines), options, settings)}

    def is_up_to_date(self, machine: TeamMachine, lock: WrittenLock | None) -> bool:
        """By the lock's own record, so with no request to an index."""
        options = self.request.options
        if lock is None or lock.was_edited or options.has("--upgrade") or options.with_effect(Effect.UPGRADES_PACKAGE):
            return False
        was = lock.record.branch.target
        is_same_machine = is_same_hardware(was, machine.target) and was.machine.python == machine.target.machine.python
        return is_same_machine and lock.record.asked == self.record(self.context_for(lock), lock.path.parent)["asked"]

    def plan(
        self, machines: Sequence[TeamMachine], earlier: Mapping[str, WrittenLock], others: Sequence[WrittenLock] = ()
    ) -> list[MachinePlan]:
        """Each machine keeps the versions of its `earlier` lock, and shares the rest with the others where it can."""
        with sharing_indexes(self.context) as context:
            return replace(self, context=context)._plan(machines, earlier, others)

    def _plan(
        self, machines: Sequence[TeamMachine], earlier: Mapping[str, WrittenLock], others: Sequence[WrittenLock]
    ) -> list[MachinePlan]:
        catalog, request = self.context.catalog, _without_hashes(self.request)
        backends = {
            each: open_for_new_environment(self.context_for(earlier.get(each.name)), request, each.target)
            for each in machines
        }
        own = {each: self._kept_versions(earlier.get(each.name)) for each in machines}
        shared = lowest_of(map(self._kept_versions, [*others, *earlier.values()]))
        resolutions = {}
        for each, backend in backends.items():
            self.context.on_event(Started(f"Resolving for {each.name}"))
            resolutions[each] = resolve_keeping(backend, shared | own[each])
        chosen = {each: by_package(versions_in(resolution), catalog) for each, resolution in resolutions.items()}
        shared = lowest_of(chosen.values())
        plans = []
        for each, backend in backends.items():
            wanted = {name: own[each].get(name, shared[name]) for name in chosen[each]}
            if wanted != chosen[each] and len(machines) > 1:
                resolutions[each] = resolve_keeping(backend, wanted)
            resolution, packages = close_over(backend, resolutions[each])
            plans.append(MachinePlan(each, backend, resolution, [self._within_hashes(one) for one in packages]))
        return plans

    def _kept_versions(self, lock: WrittenLock | None) -> dict[str, Version]:
        options = self.request.options
        if lock is None or options.has("--upgrade"):
            return {}
        upgraded = {parse_requirement(line).name for line in options.upgraded_packages}
        versions = by_package(lock.versions, self.context.catalog)
        families = {member.family for member in map(self.context.catalog.member, upgraded) if member}
        upgraded.update(name for family in families for name in family.packages)
        return {name: version for name, version in versions.items() if name not in upgraded}

    def _within_hashes(self, package: LockedPackage) -> LockedPackage:
        """Only the files that the request's own hashes allow."""
        lines = [line for line in self.request.requirements if line.name == package.name and line.hashes]
        allowed = {each.removeprefix("sha256:") for line in lines for each in line.hashes if each.startswith("sha256:")}
        if not lines or not package.links:
            return package
        links = [link for link in package.links if link.sha256 in allowed]
        if not links and len(allowed) == 1 and not package.links[0].sha256:
            links = [package.links[0]._replace(sha256=min(allowed))]
        if not links:
            raise NoBuildError(f"no file of {package.name} for this machine has a SHA-256 that {lines[0]} allows")
        return package._replace(links=tuple(links))


def _text_of(word: Option | str) -> str:
    return word if isinstance(word, str) else word.value or ""


def _names_project(word: Option | str) -> bool:
    return (isinstance(word, str) or word.name == "--requirement") and is_project_file(Path(_text_of(word)))


def selection_in(arguments: Sequence[str], project: Project) -> tuple[list[str], list[str]]:
    """The extras and the groups that uv's options name."""
    options = [word for word in parse_arguments(arguments, UV) if isinstance(word, Option)]

    def values(name: str) -> list[str]:
        words = (word for option in options if option.name == name for word in (option.value or "").split(","))
        return list(dict.fromkeys(map(canonicalize_name, words)))

    return (project.extras if Option("--all-extras") in options else values("--extra")), values("--group")


def read_project_request(context: Context, project: Project, arguments: Sequence[str]) -> tuple[Context, Request]:
    """The arguments that do not select from the project, with its own indexes. Those are in uv's terms."""
    context = with_day(context.with_settings(installer="uv"), [project.path])
    words = parse_arguments(arguments, UV)
    kept = (word for word in words if isinstance(word, str) or word.name not in _SELECTING)
    others = [word.argument if isinstance(word, Option) else word for word in kept]
    return context, read_request(context, [*project.index_options, *others])


def _without_hashes(request: Request) -> Request:
    """The resolver leaves a hashed request as it is, but here its graph is needed."""
    if not request.hashed or request.has_lock:
        return request
    options = (each for each in request.options.given if not each.has_effect(Effect.INCLUDES_FILE))
    lines = (replace(line, options=()) for line in request.requirements)
    return replace(request, items=(*(each for each in options if each.name != "--require-hashes"), *lines))
