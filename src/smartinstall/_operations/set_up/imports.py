"""Add the packages that a project imports and does not declare. A name is never guessed from the import."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from ..._builds.resolution import Resolution
from ..._catalog.catalog import Catalog
from ..._catalog.modules import module_table
from ..._checkout.scripts import Script
from ..._formats.requirement import InstallRequirement, parse_requirement
from ..._model.text import listed
from .choosing import Choice, with_dependencies
from .recipe import Recipe, is_pin
from .releases import ReleaseLookup
from .repositories import with_commits
from .survey import Survey


@dataclass(frozen=True)
class ImportProviders:
    survey: Survey
    lookup: ReleaseLookup
    catalog: Catalog
    day: str  # the day as of which the project is set up; empty for today

    def added_to(self, recipe: Recipe) -> Recipe:
        table = module_table()
        imports = list(self._first_imports())
        self.lookup.prefetch(name for module, _, _ in imports for name in table.rows.get(module, ())[:1])
        for module, file, script in imports:
            if script.is_main or not self.is_second_framework(module, recipe):
                recipe = self.providing(recipe, module, f"{file} imports {module}") or recipe
        if "ninja" not in recipe.names and any(code.compiles for code in self.survey.main_files.values()):
            recipe = recipe.adding("ninja", "torch compiles the project's extensions with it", wheels_only=True)
        return self._with_asserted_versions(self._with_mentions(recipe))

    def is_second_framework(self, module: str, recipe: Recipe) -> bool:
        """Whether the module is a framework beside the recipe's own. That is too large to add for a minor script."""
        is_framework = self.catalog.is_lead(module_table().distribution_of(module))
        return is_framework and any(map(self.catalog.is_lead, recipe.names))

    def _first_imports(self) -> Iterator[tuple[str, PurePosixPath, Script]]:
        """Each module that a script always imports, as modules.toml names it, and where it is first imported."""
        seen: set[str] = set()
        for script in self.survey.scripts:
            for use, file in script.imports.items():
                modules = module_table().rows_for(use.full_name) or [use.top]
                yield from ((module, file, script) for module in modules if module not in seen)
                seen.update(modules)

    def providing(self, recipe: Recipe, module: str, reason: str, *, is_missing: bool = False) -> Recipe | None:
        """The recipe with a package that has the module. None if it has one already, or none is known.

        `is_missing` says that the module was seen to be missing, which is worth a look into every mentioned package.
        """
        names = module_table().rows.get(module, ())
        present = {self.catalog.package_of(name) for name in recipe.names} | recipe.left_out
        if present.intersection(map(self.catalog.package_of, names)):
            return None
        if not is_missing and any(self._has(line, module) for line in recipe.lines if _resembles(line, module)):
            return None
        for line in self.survey.declared.mentions:
            is_likely = line.likely_name in names or (not names and (is_missing or _resembles(line, module)))
            if is_likely and line.likely_name not in present and self._has(line, module, names):
                named = recipe.adding(line, f"{reason}, and {line.origin.partition(':')[0]} names it")
                return with_commits(named) if line.location else named
        if not names:
            return None
        line, may_build = parse_requirement(names[0]), names[0] in module_table().built_from_source
        if self.catalog.member(line.name):
            return recipe.adding(line, reason)
        if self.lookup.existed(line.name, self.day) and self._has(line, module, names if may_build else ()):
            return recipe.adding(line, reason, wheels_only=not may_build)
        return None

    def _has(self, line: InstallRequirement, module: str, known: Collection[str] = ()) -> bool:
        """Whether a package has the module, by its wheel's files.

        A package without a wheel has to be among `known`, the distributions that are known to have the module. If
        there are none, it has to bear the module's name.
        """
        wheel = None if line.location else self.lookup.any_wheel(line, self.day)
        if self.catalog.member(line.name) and line.name in known:
            return True  # a framework's wheel may be a shell that only requires another
        if wheel:
            return self.lookup.has_module(wheel, self._module_to_find(module))
        if not line.location and (module in module_table().elsewhere or not self.lookup.published(line.name)):
            return False
        return line.likely_name in known if known else _letters(line.likely_name) == _letters(module)

    def _module_to_find(self, module: str) -> str:
        """A framework's module may only stand for a package, as torch.utils.tensorboard does for tensorboard."""
        is_in_framework = "." in module and self.catalog.member(module.partition(".")[0])
        return module.rpartition(".")[2] if is_in_framework else module

    def _with_mentions(self, recipe: Recipe) -> Recipe:
        """Take the versions that the README and the like name. If the project declares nothing, their packages too."""
        declared, table = self.survey.declared, module_table()
        imported = {
            module for script in self.survey.scripts for code in script.files.values() for module in code.mentioned
        }
        wanted = {name for module in imported for name in table.rows.get(module, ())}
        seen = set[str]()
        for line in declared.mentions:
            name, source = line.name, line.origin.partition(":")[0]
            is_instruction = source not in ("setup.py", "setup.cfg", "pyproject.toml") and not line.location
            if name in seen or not is_instruction or name not in table.distributions:
                continue
            seen.add(name)
            package = self.catalog.package_of(name)
            own = [other for other in recipe.lines if self.catalog.package_of(other.name) == package]
            if own and self.day and line.req.specifier and not any(other.req.specifier for other in own):
                recipe = recipe.adding(line, f"{source} names this version" if is_pin(line) else "")
            is_unused_framework = self.catalog.is_lead(name) and name not in wanted
            if not (own or declared.lines or is_unused_framework or self._has_rival(recipe, name)):
                recipe = recipe.adding(line, f"{source} names it", wheels_only=name not in wanted)
        return recipe

    def _has_rival(self, recipe: Recipe, name: str) -> bool:
        """Whether the recipe or the project itself has one of the package's modules already."""
        own = {path.parts[0].removesuffix(".py") for path in self.survey.checkout.python_files}
        rows = ((module, names) for module, names in module_table().rows.items() if name in names)
        return any(module in own or recipe.names.intersection(names) for module, names in rows)

    def _with_asserted_versions(self, recipe: Recipe) -> Recipe:
        for path, code in self.survey.main_files.items():
            for module, version in code.versions.items():
                name = module_table().distribution_of(module)
                if name in recipe.names and not recipe.is_pinned(name):
                    recipe = recipe.adding(f"{name}=={version}", f"{path} asserts this version")
        return recipe

    def without_side_frameworks(self, choice: Choice) -> Recipe:
        """Take back each package that was added for a minor script, and turns out to bring a second framework."""
        recipe, requires, table = choice.recipe, choice.requires, module_table()
        on_the_side = (module for module, _, script in self._first_imports() if not script.is_main)
        added = {name for module in on_the_side for name in table.rows.get(module, ())} & recipe.names
        added -= {line.name for line in self.survey.declared.lines}
        needed = with_dependencies(recipe.names - added, requires, ())
        for name in sorted(added - needed) if any(map(self.catalog.is_lead, needed)) else ():
            if brought := sorted(filter(self.catalog.is_lead, with_dependencies({name}, requires, needed))):
                recipe = recipe.without(name, f"would bring {listed(brought)}, and no main script needs it")
        return recipe

    def without_doubles(self, recipe: Recipe, resolution: Resolution) -> Recipe:
        """Take back each added package whose module is in the plan anyway, as cv2 is with opencv-python-headless."""
        declared = {line.name for line in self.survey.declared.lines}
        for names in module_table().rows.values():
            planned = [name for name in names if name in resolution.packages and name not in recipe.left_out]
            added = [name for name in planned if name in recipe.names - declared and not self.catalog.member(name)]
            if len(planned) > 1 and added:
                recipe = recipe.without(added[0])
        return recipe


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _resembles(line: InstallRequirement, module: str) -> bool:
    """Whether a package that modules.toml lacks is named so much like the module that it may have it."""
    name, letters = _letters(line.likely_name), _letters(module)
    is_listed = line.name in module_table().distributions
    return not line.constraint and not is_listed and (letters in name or name in letters)
