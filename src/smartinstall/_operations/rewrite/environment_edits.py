"""The lines that carry what was chosen into environment.yml."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from ..._builds.resolution import Resolution
from ..._catalog.conda import CONDA_FORGE, CondaCatalog
from ..._catalog.wheel_tags import marker_environment
from ..._conda import legacy_pytorch
from ..._conda.program import without_tokens
from ..._conda.relaxing import AS_OF_WARNING
from ..._conda.request import DividedDependencies
from ..._conda.spec_sets import Replacement, SpecSet
from ..._formats.environment_file import EnvironmentFile, Item, ListEdits
from ..._formats.match_spec import MatchSpec
from ..._formats.request import Request
from ..._formats.requirements_file import Line
from ..._formats.rewrite_header import AddedLine, RewriteHeader
from ..._jobs.context import Context
from ..._jobs.opening import open_for_new_environment
from ..._machine.model import Target
from ..._model.errors import UsageError
from ..._model.metadata import applies
from ..._model.text import listed
from .edits import as_seen_from, resolve_edits
from .environment_choice import EnvironmentChoice, channels_after, with_channel


@dataclass(frozen=True)
class EnvironmentEditor:
    """Turns what was chosen into `edits`."""

    context: Context
    file: EnvironmentFile
    target: Target
    catalog: CondaCatalog
    dependencies: DividedDependencies
    choice: EnvironmentChoice
    edits: ListEdits

    @property
    def spec_set(self) -> SpecSet:
        return self.choice.spec_set

    def edit_conda_items(self) -> None:
        dependencies, edits = self.dependencies, self.edits
        channels = self._edit_channels()

        def line(spec: MatchSpec, reason: str) -> AddedLine:
            return AddedLine(str(with_channel(spec, channels, self.spec_set)), reason)

        for item, spec in dependencies.conda.items():
            new, reason = self._change_to(spec)
            if new is None:
                edits.replace(item, AddedLine("", f"{spec.name} is left out, as {reason}"))
            elif with_channel(new, channels, self.spec_set) is not spec:
                if without_tokens(new.channel) != new.channel:
                    raise self.file.error(item.position, "this line would be copied with the secret in its URL")
                edits.replace(item, line(new, reason))

        if not self.spec_set.families:
            return
        anchor = self._first_framework_item()
        for spec, item in dependencies.implied.items():
            new, reason = self._change_to(spec)
            edits.insert_before(anchor, line(new or spec, f"{dependencies.conda[item].name} needs it; {reason}"))
        for spec in self.choice.brought_in:
            new, reason = self._change_to(spec)
            edits.insert_before(anchor, line(new or spec, f"another package needs it; {reason}"))
        for item, spec in dependencies.taken_from_pip.items():
            edits.replace(item, AddedLine("", f"conda supplies {spec.name}, and pip would write over its build"))
            if spec in dependencies.moved:
                new = self._change_to(spec).new or spec
                edits.insert_before(anchor, line(new, "from the pip list, to match conda's build"))
        for spec, reason in self.spec_set.added.items():
            edits.insert_before(anchor, line(spec, reason))

    def _change_to(self, spec: MatchSpec) -> Replacement:
        """What becomes of a spec: first --relax changes it, and then it is steered to suit the machine."""
        relaxed = self.choice.relaxed.get(spec)
        if relaxed is None:  # the default is for a spec that gains nothing but its channel
            return self.spec_set.changes.get(spec, Replacement(spec, f"from {CONDA_FORGE}"))
        steered = self.spec_set.changes.get(relaxed.new) if relaxed.new else None
        return Replacement(steered.new, f"{relaxed.reason}; {steered.reason}") if steered else relaxed

    def _first_framework_item(self) -> Item:
        """The item before which new lines go. If only the solver knew of a framework, it is the first of all."""
        items, catalog = self.dependencies.conda, self.catalog
        known = (
            item
            for item, spec in items.items()
            if catalog.family_of(spec.name) or catalog.families_needed_by(spec.name)
        )
        return next(known, next(iter(items)))

    def _edit_channels(self) -> list[str]:
        """Edit the `channels:` list, and return the channels that it will have."""
        items = self.file.channels
        before = [item.value for item in items]
        kept, after = self.spec_set.channels(before), channels_after(self.spec_set, before)
        replacement = CONDA_FORGE if CONDA_FORGE in kept and CONDA_FORGE not in before else ""
        for item in items:
            if item.value not in kept:
                self.edits.replace(item, AddedLine(replacement, f"the {item.value} channel gets no new releases"))
                replacement = ""
        if legacy_pytorch.RUNTIME_CHANNEL in after and legacy_pytorch.RUNTIME_CHANNEL not in kept:
            reason = f"it has what {legacy_pytorch.CUDA_SELECTOR} needs"
            self.edits.insert_before(items[-1], AddedLine(legacy_pytorch.RUNTIME_CHANNEL, reason))
        if CONDA_FORGE in after and CONDA_FORGE not in kept:
            self.edits.insert_before(items[0], AddedLine(CONDA_FORGE, f"these builds are {CONDA_FORGE}'s"))
        return after

    def edit_pip_items(self, options: Request, earlier: RewriteHeader | None, folder: Path) -> Resolution | None:
        """`folder` is where the new file goes. Returns None if the `pip:` lists hold nothing to resolve."""
        lines = {item: line for item, line in self.dependencies.pip.items() if self._is_resolved_with_pip(line)}
        resolution = None
        if any(line.requirement or line.includes for line in lines.values()):
            pip_file = replace(self.dependencies.pip_file, lines=tuple(lines.values()))
            context = replace(self.context.with_settings(installer="pip"), chooses_python=True)
            job = open_for_new_environment(context, options.adding(pip_file), self.target)
            pip_edits = resolve_edits(job, pip_file, folder, earlier)
            resolution = pip_edits.resolution
            if pip_edits.added:
                self.edits.insert_before(next(iter(lines)), *pip_edits.added)
            for item, line in lines.items():
                if line in pip_edits.replaced:
                    self.edits.replace(item, *pip_edits.replaced[line])
        for item, line in self.dependencies.pip.items():
            relocated = as_seen_from(folder, line)
            if relocated != line.raw and not self.edits.replaces(item):
                self.edits.replace(item, AddedLine(relocated.strip(), "the same file, as seen from here"))
        return resolution

    def _is_resolved_with_pip(self, line: Line) -> bool:
        """Beside a framework from conda, only other frameworks are resolved.

        Any other package might depend on conda's framework, and the rewrite would then pin a wheel of it.
        """
        if not self.spec_set.families:
            return True
        if line.includes:
            return False
        if line.requirement is None:
            return True
        name = line.requirement.name
        return self.context.catalog.member(name) is not None and not self._conda_supplies_family_of(name)

    def _conda_supplies_family_of(self, name: str) -> bool:
        member = self.context.catalog.member(name)
        return member is not None and any(family.family.name == member.family.name for family in self.spec_set.families)

    def pin_python(self) -> None:
        pinned = AddedLine(f"python={self.target.machine.python}", "the wheels under pip are for this Python")
        if not self.dependencies.conda:
            raise UsageError(f"{self.file.path}: add {pinned.code} to its dependencies, as {pinned.reason}")
        self.edits.insert_before(next(iter(self.dependencies.conda)), pinned)

    def warnings(self, resolution: Resolution | None, *, same_folder: bool) -> Iterator[str]:
        dependencies, families = self.dependencies, self.spec_set.families
        if resolution:
            yield from resolution.warnings
        elif families:
            yield from self.target.assumptions
        yield from self.spec_set.warnings
        yield from self.choice.warnings
        as_of = self.context.settings.as_of
        if as_of and dependencies.conda:
            yield AS_OF_WARNING
        unread = [line for line in dependencies.pip.values() if not self._is_resolved_with_pip(line)]
        if unread:
            undated = ", and --as-of has no say over them" if as_of else ""
            yield f"Beside a framework from conda, the other packages under `pip:` are unchecked{undated}"

        markers = marker_environment(self.target.machine)
        requirements = filter(None, (line.requirement for line in dependencies.pip_file.walk()))
        names = [wanted.name for wanted in requirements if not wanted.constraint and applies(wanted.req, markers)]
        if companions := list(filter(self._conda_supplies_family_of, names)):
            yield f"pip may not match {listed(companions)} to conda's build; `smartinstall -r` does"
        has_relative_paths = any(
            line.requirement and line.code != item.value for item, line in dependencies.pip.items()
        )
        if has_relative_paths and not same_folder:
            yield "conda takes the projects under `pip:` from the file's own folder, and this one has moved"
        has_other_packages = any(spec.name not in ("python", "pip") for spec in dependencies.specs)
        if has_other_packages and not (families or self.choice.records or (resolution and resolution.pins)):
            yield "No framework was found; if one of these packages brings one in, list that framework too"
