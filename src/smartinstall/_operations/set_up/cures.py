"""The amendments to try when a source does not build or an import fails, the smallest first."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from textwrap import shorten

from ..._catalog.modules import module_table
from ..._checkout.history import day_of_line, days_after
from ..._checkout.scripts import is_standard
from ..._doctor.scripts import ScriptFailure
from ..._environment.distributions import Distribution, InstalledGraph
from ..._formats.requirement import InstallRequirement, parse_requirement
from ..._model.text import numbers
from .choosing import PYTHONS, Choice, Chooser
from .imports import ImportProviders
from .recipe import BUILD_TOOLS, Recipe
from .survey import Survey

_STEPS = (90, 365, 730)  # days by which to move a package where nothing tells the right one
# From Python 3.11 on, dataclasses refuse any default that has no hash. Source: "What's New in Python 3.11".
_MUTABLE_DEFAULT = "is not allowed: use default_factory"

Move = Mapping[str, str]  # a day for each of some packages


@dataclass(frozen=True)
class Cures:
    survey: Survey
    chooser: Chooser
    providers: ImportProviders
    written_on: str  # the day of the project's last change, which is set even where the recipe has no day

    def with_requirements_of(self, choice: Choice, names: Collection[str], graph: InstalledGraph) -> Recipe:
        """Add what these installed distributions require, which only their builds could tell."""
        recipe, dropped = choice.recipe, {change.old for change in choice.resolution.changes}
        for name in names:
            for required in graph.requirements(name) if name in graph.distributions else ():
                line, found = parse_requirement(str(required.requirement)), graph.distributions.get(required.name)
                is_met = found and (line.location or line.req.specifier.contains(found.version, prereleases=True))
                # What the recipe says of a package, even that it is left out, overrules such a requirement.
                is_settled = line.name in recipe.names | recipe.left_out | {self.survey.package.name}
                if not (is_met or is_settled or line.text in dropped):
                    recipe = recipe.adding(line, f"{name} requires it")
        return recipe

    def for_build(self, choice: Choice, line: InstallRequirement, why: str) -> Iterator[Recipe]:
        """Recipes with another release of a package whose source did not build, best of all one with a wheel."""
        recipe, name, lookup = choice.recipe, line.name, self.chooser.lookup
        version = choice.resolution.packages[name].version if not line.location else None
        if version is None:
            return
        reason = f"{version} cannot be built, as {why.partition('. ')[0]}"
        published, rules = lookup.published(name), self.chooser.file_rules(choice.python)
        with_wheel = [
            other for other in lookup.days(name) if not other.is_prerelease and rules.best_wheel(published[other])
        ]
        nearest = min((other for other in with_wheel if other > version), default=next(iter(with_wheel), None))
        if nearest:
            moved = recipe.moving({name: lookup.day_of(name, nearest)}, reason)
            yield replace(moved, wheels_only=moved.wheels_only | {name})
        # The fault may be in how this release was packed. So the newest release is tried, or the next one
        # where a cure has chosen the package's day.
        later = [other for other in lookup.days(name) if other > version and not other.is_prerelease]
        is_extension = any(source.name == name for source in choice.resolution.to_compile)
        if later and not (nearest or is_extension):
            yield recipe.moving({name: lookup.day_of(name, later[0 if name in recipe.days else -1])}, reason)

    def with_build_imports(self, recipe: Recipe, lacked: Mapping[str, str]) -> Iterator[Recipe]:
        """Add what builds import without requiring it, such as Cython. `lacked` has the module for each line."""
        for text, module in lacked.items():
            reason = f"the build of {parse_requirement(text).likely_name} imports {module}"
            recipe = self.providers.providing(recipe, module, reason) or recipe
        yield recipe

    def for_missing_modules(self, recipe: Recipe, failures: Sequence[ScriptFailure]) -> Iterator[Recipe]:
        """A recipe that adds the packages of all missing modules, and then one for each module alone."""
        missing = list({failure.missing_module: failure for failure in reversed(failures)}.values())[::-1]
        yield self._with_modules(recipe, missing)
        yield from (self._with_modules(recipe, [failure]) for failure in missing if len(missing) > 1)

    def _with_modules(self, recipe: Recipe, failures: Sequence[ScriptFailure]) -> Recipe:
        for failure in failures:
            module, importer = failure.missing_module, next(iter(failure.in_traceback), None)
            is_worthwhile = failure.stops_main or not self.providers.is_second_framework(module, recipe)
            if module and is_worthwhile and not is_standard(module):
                reason = f"{importer.name if importer else failure.file} imports {module}"
                recipe = self.providers.providing(recipe, module, reason, is_missing=True) or recipe
        return recipe

    def for_import(self, choice: Choice, failure: ScriptFailure) -> Iterator[Recipe]:
        """Recipes for a failed import, with other releases or another Python. The project's own faults get none."""
        recipe, reason = choice.recipe, self._reason(failure)
        lacking = failure.missing_module or (failure.absent[0] if failure.absent else "")
        if failure.kind in ("own", "extension") or failure.is_python_2 or failure.is_hidden:
            return
        if failure.system_problem() and not is_standard(lacking):
            yield from self._for_system_library(choice, failure)
            return
        if _MUTABLE_DEFAULT in failure.result.error:
            newer = {python for python in PYTHONS if numbers(python) >= (3, 11)}
            yield replace(recipe, failed_pythons=recipe.failed_pythons | newer)
        problem, unmet = failure.known_problem(), failure.unmet_requirement()
        for text in (*(problem.requires if problem else ()), *(unmet[1:] if unmet else ())):
            line = parse_requirement(text)
            yield recipe.unpinned([line.name], reason).adding(line, reason)
        if failure.kind == "language" or failure.result.exception == "SyntaxError":
            older = {python for python in PYTHONS if numbers(python) <= numbers(choice.python)}
            yield replace(recipe, failed_pythons=recipe.failed_pythons | older)
        elif is_standard(lacking.partition(".")[0]):
            if lacking == "distutils":
                yield recipe.adding("setuptools", reason)
            yield replace(recipe, failed_pythons=recipe.failed_pythons | {choice.python})
        elif not failure.missing_module:
            # What the project has pinned moves last.
            for move in sorted(self._moves(failure), key=lambda move: any(map(recipe.is_pinned, move))):
                moved = recipe.moving(self._with_families(move, recipe), reason)
                yield self._with_own_dependencies(moved, move, choice)

    def _reason(self, failure: ScriptFailure) -> str:
        user = failure.importer.name if failure.importer else failure.file
        if failure.absent:
            return f"{user} uses {'.'.join(failure.absent)}"
        return f"{failure.subject} failed with {shorten(failure.result.error, 80, placeholder=' ...')}"

    def _for_system_library(self, choice: Choice, failure: ScriptFailure) -> Iterator[Recipe]:
        recipe, error, lookup = choice.recipe, failure.result.error, self.chooser.lookup
        involved = failure.doctor.graph.with_dependencies({found.name: () for found in failure.in_traceback})
        involved.update(module_table().rows.get(failure.module.partition(".")[0], ()))
        amended = recipe
        for substitute in module_table().substitutes:
            name = substitute.package
            found = failure.doctor.distributions.get(name)
            if found and (name in involved or not failure.in_traceback) and re.search(substitute.library, error):
                reason = f"{name} needs a library that the system lacks"
                for line in substitute.beside:
                    amended = amended.adding(line, reason, wheels_only=True)
                if substitute.instead:
                    day = {substitute.instead: days_after(lookup.day_of(name, found.version) or self.written_on, 1)}
                    amended = amended.without(name, f"{substitute.instead} takes its place")
                    amended = amended.adding(substitute.instead, reason, wheels_only=True).moving(day, reason)
        yield amended
        for found in failure.in_traceback[:1]:
            rules = self.chooser.file_rules(choice.python)
            for version in lookup.later_with_library(found.name, found.version, rules, error):
                reason = f"{found.version} needs a library that the system lacks"
                yield recipe.moving({found.name: days_after(lookup.day_of(found.name, version), 1)}, reason)

    def _moves(self, failure: ScriptFailure) -> Iterator[Move]:
        """The moves that may cure a clash between two packages, the likeliest first.

        A package works with what was current when it was released, so most moves bring one to the day of the other.
        """
        provider = failure.clashing or next(iter(failure.in_traceback), None)
        if provider is None or not (day := self._day_of(provider)):
            return
        # A build's distribution, such as tensorflow-cpu, may have fewer releases than its package.
        lookup, name = self.chooser.lookup, self.providers.catalog.package_of(provider.name)
        importer = failure.importer if failure.clashing else None
        importers_day = self._day_of(importer) if importer else ""
        if importer and importers_day:
            yield {name: importers_day}
        if failure.absent and (version := lookup.nearest_with_name(name, provider.version, *failure.absent)):
            yield {name: lookup.day_of(name, version)}
        if importer and importers_day:
            yield {importer.name: days_after(day, _STEPS[0]) if day > importers_day else day}
        elif failure.clashing:
            yield {name: day_of_line(self.survey.folder, failure.file, failure.line) or self.written_on}
        if not failure.absent:
            yield from self._dependencies_to_day(provider, day, failure)
        if importer and importers_day:
            yield from ({importer.name: days_after(importers_day, step)} for step in _STEPS)
        yield from ({name: days_after(day, sign * step)} for step in _STEPS[:2] for sign in (-1, 1))

    def _dependencies_to_day(self, package: Distribution, day: str, failure: ScriptFailure) -> Iterator[Move]:
        doctor = failure.doctor
        required = [doctor.distributions[name] for name in sorted(doctor.graph.dependencies(package.name))]
        ordinary = [found for found in required if not doctor.catalog.is_hardware_bound(found.name)]
        ordinary = [found for found in ordinary if found.name not in BUILD_TOOLS]
        compiled_against = [found for found in ordinary if found.name in doctor.catalog.ecosystem.abi_packages]
        later = [found for found in ordinary if self._day_of(found) > day]
        is_about_abi = any(found.name in failure.result.error for found in compiled_against)
        for group in (compiled_against if is_about_abi else [], later):
            if group:
                yield {found.name: day for found in group}

    def _day_of(self, distribution: Distribution) -> str:
        is_from_index = not distribution.read_direct_url() or self.chooser.context.catalog.member(distribution.name)
        return self.chooser.lookup.day_of(distribution.name, distribution.version) if is_from_index else ""

    def _with_families(self, move: Move, recipe: Recipe) -> Move:
        """Extend a framework's move to the recipe's other packages of its family."""
        member = self.chooser.context.catalog.member
        days = {found.family: day for name, day in move.items() if (found := member(name))}
        along = {name: days[found.family] for name in recipe.names if (found := member(name)) and found.family in days}
        return {**along, **move}

    def _with_own_dependencies(self, recipe: Recipe, move: Move, choice: Choice) -> Recipe:
        """Extend a package's move to the dependencies that nothing else requires, as from numba to llvmlite.

        A framework's move is not extended: the GPU may hold it in place, and its dependencies would move for nothing.
        """
        requires, catalog = choice.requires, self.chooser.context.catalog
        for name, day in move.items():
            if catalog.member(name):
                continue
            shared = {needed for other, names in requires.items() if other != name for needed in names}
            own = requires.get(name, set()) - shared - recipe.names - move.keys()
            ordinary = (needed for needed in own if not catalog.is_hardware_bound(needed))
            recipe = recipe.moving(dict.fromkeys(sorted(ordinary), day), f"goes with {name}")
        return recipe
