"""One `sync` of a project without a lock: choose, install, prove, and amend for as long as that helps."""

import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ..._doctor.scripts import ScriptFailure
from ..._environment.default import python_in
from ..._environment.distributions import InstalledGraph
from ..._environment.interpreter import Environment, inspect, locate
from ..._formats.request import Request
from ..._installers.environments import create_environment, fetch_python, find_installed_python
from ..._jobs.events import Info, Started
from ..._jobs.opening import version_named
from ..._model.errors import NoBuildError, SmartinstallError
from ..._model.text import listed, numbers
from ..._system.cache import Cache
from .asking import Asking
from .choosing import PYTHONS, Choice, Chooser, Cost
from .cures import Cures
from .imports import ImportProviders
from .installing import ProjectInstaller
from .recipe import Recipe, is_pin
from .record import SyncRecord, write_record
from .report import ChoiceReport
from .survey import Survey
from .verdict import prove_scripts

MOST_INSTALLS = 10
_CURES_FOR_ONE_FAILURE = 8  # each takes a plan
_MOST_FAILED_PYTHONS = 3


class Trial(NamedTuple):
    """A choice that was installed, and how the scripts fared."""

    choice: Choice
    failures: Sequence[ScriptFailure]
    refusals: list[NoBuildError]  # why the packages of missing modules could not be added

    @property
    def shortfall(self) -> tuple[int, int]:
        """The imports that fail in main scripts, and those that fail in any."""
        return sum(failure.stops_main for failure in self.failures), len(self.failures)


class SetUp:
    def __init__(self, asking: Asking, survey: Survey, chooser: Chooser, record: SyncRecord, written_on: str) -> None:
        self._asking = asking
        self._survey, self._chooser, self._record, self._context = survey, chooser, record, chooser.context
        self._providers = ImportProviders(survey, chooser.lookup, self._context.catalog, chooser.day)
        self._cures = Cures(survey, chooser, self._providers, written_on)
        self._report = ChoiceReport(self._context, survey)
        self._folder = asking.environment
        self._executables: dict[str, str] = {}  # by minor version
        self._pythons, self._why_python = self._allowed_pythons()
        self._tried: set[object] = set()
        self._incurable: set[str] = set()
        self.installer: ProjectInstaller | None = None

    def first_choice(self, recipe: Recipe) -> Choice:
        favourite = self._existing.interpreter.python if self._existing else self._survey.declared.python
        favourite = favourite and max(favourite, next(iter(PYTHONS)), key=numbers)
        completed = recipe if Request(recipe.lines, self._context.tool).hashed else self._providers.added_to(recipe)
        try:
            choice = self._choose(completed, favourite, Cost())
        except NoBuildError:
            if completed == recipe:
                raise
            choice = self._choose(recipe, favourite, Cost())  # the proof will show which of the additions are needed
        single = self._providers.without_doubles(choice.recipe, choice.resolution)
        choice = choice if single == choice.recipe else self._chooser.plan(single, choice.python)
        self._report.show(choice, self._why_this_python(choice))
        return choice

    def show_warnings(self, choice: Choice) -> None:
        self._report.show_warnings(choice)

    def run(self, choice: Choice) -> Trial:
        """Returns the best trial, which is what the environment then holds."""
        trials: list[Trial] = []
        for installs_left in reversed(range(MOST_INSTALLS)):
            may_amend = installs_left and not choice.resolution.request.hashed
            self._tried.add(choice.contents)
            completing = self._install(choice)
            better = self._first_new(choice, completing) if may_amend else None
            if better is None:
                trials.append(self._prove(choice))
                better = self._cure(trials[-1]) if may_amend else None
            if better is None:
                break
            choice = better
            self._report.show(choice, "as the project failed on the other")
        best = min(trials, key=lambda trial: trial.shortfall)
        if best is trials[-1]:
            return best
        self._context.on_event(Info("Note     The last changes did not help, and are taken back"))
        self._install(best.choice)
        return self._prove(best.choice)._replace(refusals=best.refusals)

    # The Python

    @property
    def _existing(self) -> Environment | None:
        executable = python_in(self._folder)
        return inspect(executable, Cache(None)) if executable else None

    def _allowed_pythons(self) -> tuple[list[str], str]:
        """The Pythons to choose from, and the reason if there is only one."""
        named, existing = self._asking.context.settings.python, self._existing
        if named and not version_named(named):
            base = inspect(locate(named), Cache(None))
            named, self._executables[base.interpreter.python] = base.interpreter.python, base.executable
        if existing:
            self._executables[existing.interpreter.python] = existing.executable
        is_users = existing and not (self._record.created and existing.distributions().keys() <= {*self._record.ours})
        if existing and is_users:
            if named not in ("", existing.interpreter.python):
                message = f"{self._folder} has Python {existing.interpreter.python}, and packages that are not sync's"
                raise SmartinstallError(message, [f"Remove it, so that it can be made with Python {named}."])
            return [existing.interpreter.python], "as .venv has it. Remove .venv to have the Python chosen"
        if named:
            return [named], "as asked for"
        ranges = self._survey.package.pythons
        allowed = [python for python in PYTHONS if any(limits.contains(f"{python}.20") for limits in ranges)]
        return allowed or list(PYTHONS), ""

    def _why_this_python(self, choice: Choice) -> str:
        declared = self._survey.declared
        if self._why_python:
            return self._why_python
        if choice.python == declared.python:
            return f"as {declared.python_origin} says"
        if choice.cost.framework_day:
            return "the nearest on which its framework runs here"
        has_pins = any(is_pin(line) for line in declared.lines)
        return f"the newest with wheels for its {'pins' if has_pins else 'packages'}"

    def _choose(self, recipe: Recipe, favourite: str, enough: Cost) -> Choice:
        """The best choice among the Pythons that can be had."""
        missing = []
        while self._pythons:
            choice = self._chooser.choose(recipe, self._pythons, favourite, enough)
            if self._context.settings.dry_run or self._find(choice.python):
                return choice
            missing.append(choice.python)
            self._pythons.remove(choice.python)
        raise SmartinstallError(
            f"Python {listed(missing, 'or', at_most=3)} is not on this machine, and could not be fetched",
            ["Install it with uv, pyenv or conda, or name another with --python."],
        )

    def _find(self, python: str) -> bool:
        found = self._executables.get(python) or find_installed_python(python)
        if not found and not self._context.settings.offline:
            self._context.on_event(Started(f"Fetching Python {python}"))
            found = fetch_python(python)
        if found:
            self._executables[python] = found
        return bool(found)

    # One round

    def _open_installer(self, python: str) -> ProjectInstaller:
        if self.installer and self.installer.environment.interpreter.python == python:
            return self.installer
        environment, record = self._existing, self._record
        if environment is None or environment.interpreter.python != python:
            if record.created:
                shutil.rmtree(self._folder)
                self._executables = {key: path for key, path in self._executables.items() if Path(path).exists()}
                self._find(python)
            with_pip = self._context.settings.installer == "pip"
            environment = create_environment(self._folder, self._executables[python], with_pip=with_pip)
            record = self._record = SyncRecord(created=True)
            write_record(self._folder, record)
        named = self._asking.context.with_settings(python=environment.executable, relax=False, as_of="")
        context = replace(named, target=self._chooser.target, command_line=())
        options = self._chooser.options
        return ProjectInstaller(context, self._survey, options, environment, set(record.ours), dict(record.built))

    def unproven_record(self) -> SyncRecord:
        assert self.installer is not None
        return SyncRecord(created=self._record.created, ours=sorted(self.installer.ours), built=self.installer.built)

    def _install(self, choice: Choice) -> Iterator[Recipe]:
        """Returns the recipes that would complete the install, which need no proof to be worth a try."""
        installer = self.installer = self._open_installer(choice.python)
        try:
            unbuilt = installer.install(choice)
        finally:
            write_record(self._folder, self.unproven_record())
        graph = InstalledGraph(installer.environment.distributions(), installer.environment.markers)
        unread = {*choice.resolution.unread, *installer.built.values()}
        cures = (self._cures.for_build(choice, line, installer.unbuilt[line.text]) for line in unbuilt)
        completed = self._cures.with_requirements_of(choice, sorted(unread), graph)
        with_tools = self._cures.with_build_imports(choice.recipe, installer.lacked)
        return (recipe for recipes in (*cures, with_tools, [completed]) for recipe in recipes)

    def _prove(self, choice: Choice) -> Trial:
        assert self.installer is not None
        return Trial(choice, prove_scripts(self.installer, self._asking.skipping_option), [])

    def _cure(self, trial: Trial) -> Choice | None:
        """Missing modules are added all at once. Other failures are cured one by one, as one may cause the next."""
        choice, failures, refusals = trial
        if better := self._first_new(choice, self._cures.for_missing_modules(choice.recipe, failures), refusals.append):
            return better
        for failure in failures:
            if failure.stops_main and failure.result.error not in self._incurable:
                self._context.on_event(Started(f"Looking for releases with which `{failure.reached.use}` works"))
                recipes = islice(self._cures.for_import(choice, failure), _CURES_FOR_ONE_FAILURE)
                if better := self._first_new(choice, recipes):
                    return better
                self._incurable.add(failure.result.error)
        return None

    def _first_new(
        self, present: Choice, recipes: Iterable[Recipe], on_refusal: Callable[[NoBuildError], object] | None = None
    ) -> Choice | None:
        """The first recipe's choice that has not been tried, and gives up neither the GPU nor a line."""
        for recipe in recipes:
            if recipe == present.recipe or len(recipe.failed_pythons) > _MOST_FAILED_PYTHONS:
                continue
            try:
                choice = self._choose(recipe, present.python, present.cost)
            except NoBuildError as refusal:
                if on_refusal:
                    on_refusal(refusal)
                continue
            if choice.contents not in self._tried and choice.cost[:2] <= present.cost[:2]:
                return choice
        return None
