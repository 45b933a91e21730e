"""Rewrite environment.yml for one machine. conda's part comes from the catalog alone, with no solve."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..._backends.base import Context
from ..._backends.conda import legacy_pytorch
from ..._backends.conda.families import CondaInput, families_on_cpu
from ..._backends.conda.program import without_tokens
from ..._backends.conda.request import DividedDependencies, divide, with_python
from ..._backends.conda.spec_sets import Change, SpecSet, spec_sets
from ..._backends.opening import open_for_new_environment
from ..._catalog.conda import CONDA_FORGE, CondaCatalog
from ..._catalog.wheel_tags import marker_environment
from ..._formats import rewrite_header
from ..._formats.environment_file import EnvironmentFile, Item, ListEdits
from ..._formats.match_spec import MatchSpec, python_among
from ..._formats.request import Request
from ..._formats.requirements_file import Line
from ..._formats.rewrite_header import AddedLine, RewriteHeader
from ..._machine.model import Target
from ..._machine.target import find_target
from ..._model.errors import UsageError
from ..._model.metadata import applies
from ..._model.text import listed
from ..._resolve.resolution import Resolution
from .edits import as_seen_from, resolve_edits
from .record import Rewritten, make_record, recorded_target, settings_record, with_recorded_settings


def rewrite_environment(
    context: Context, path: Path, data: bytes, arguments: Sequence[str], destination: Path
) -> Rewritten:
    file, options = EnvironmentFile(path, data), Request.from_arguments(arguments)
    rewrite_header.refuse_stray_comments(file.numbered, str(path))
    recorded = recorded_target(file.header, context.settings)
    earlier = file.header if recorded and not options.options.has("--upgrade") else None
    if recorded and file.header:
        context = with_recorded_settings(context, file.header)
    channels = [item.value for item in file.channels]
    asked = rewrite_header.digest(settings_record(context.settings), channels, file.dependencies.digest())
    same_folder = destination.parent.resolve() == path.parent.resolve()
    if earlier and same_folder and _digest(asked, earlier.added) == earlier.record.get("asked"):
        return Rewritten(data)

    python = python_among(file.dependencies.conda.values())
    target = with_python(recorded or find_target(context.settings, None), python)
    editor = _open_editor(context, file, target)
    editor.edit_conda_items()
    resolution = editor.edit_pip_items(options, earlier, destination.parent)
    pins = resolution.pins if resolution else ()
    if pins and len(python.release) < 2:
        editor.pin_python()
    warnings = tuple(editor.warnings(resolution, same_folder=same_folder))
    if not editor.edits:
        return Rewritten(file.encode(file.text), warnings)
    record = make_record(context, target, pins) | {"asked": _digest(asked, editor.edits.added)}
    return Rewritten(file.encode(rewrite_header.with_record(editor.edits.render(), record)), warnings)


def _digest(asked: str, added: Iterable[AddedLine]) -> str:
    """Of what the user wrote and what we added. It is in users' files, so it must never change."""
    return rewrite_header.digest(asked, *sorted(line.code.strip() for line in added if line.code.strip()))


def _open_editor(context: Context, file: EnvironmentFile, target: Target) -> "_Editor":
    catalog = CondaCatalog(context.catalog)
    dependencies = divide(file.dependencies, catalog, target.machine)
    inputs = CondaInput(
        specs=(*dependencies.specs, *dependencies.implied),
        channels=tuple(item.value for item in file.channels),
        target=target,
        catalog=catalog,
        on_cpu=families_on_cpu(context.settings.on_cpu, catalog),
        require_gpu=context.settings.require_gpu,
    )
    spec_set = spec_sets(inputs, without_solver=True)[0]
    return _Editor(context, file, target, catalog, dependencies, spec_set, ListEdits(file))


@dataclass(frozen=True)
class _Editor:
    """Turns what was chosen into `edits`."""

    context: Context
    file: EnvironmentFile
    target: Target
    catalog: CondaCatalog
    dependencies: DividedDependencies
    spec_set: SpecSet
    edits: ListEdits

    def edit_conda_items(self) -> None:
        if not self.spec_set.families:
            return
        dependencies, edits = self.dependencies, self.edits
        first_channel = self._edit_channels()

        def line(spec: MatchSpec, reason: str) -> AddedLine:
            return AddedLine(str(self._with_channel(spec, first_channel)), reason)

        for item, spec in dependencies.conda.items():
            new, reason = self._change_to(spec)
            if new is None:
                edits.replace(item, AddedLine("", f"{spec.name} is left out, as {reason}"))
            elif self._with_channel(new, first_channel) is not spec:
                if without_tokens(new.channel) != new.channel:
                    raise self.file.error(item.position, "this line would be copied with the secret in its URL")
                edits.replace(item, line(new, reason))

        anchor = self._first_framework_item()
        for spec, item in dependencies.implied.items():
            new, reason = self._change_to(spec)
            edits.insert_before(anchor, line(new or spec, f"{dependencies.conda[item].name} needs it; {reason}"))
        for item, spec in dependencies.taken_from_pip.items():
            edits.replace(item, AddedLine("", f"conda supplies {spec.name}, and pip would write over its build"))
            if spec in dependencies.moved:
                new = self._change_to(spec).new or spec
                edits.insert_before(anchor, line(new, "from the pip list, to match conda's build"))
        for spec, reason in self.spec_set.added.items():
            edits.insert_before(anchor, line(spec, reason))

    def _change_to(self, spec: MatchSpec) -> Change:
        """The default is for a spec that gains nothing but its channel."""
        return self.spec_set.changes.get(spec, Change(spec, f"from {CONDA_FORGE}"))

    def _first_framework_item(self) -> Item:
        return next(
            item
            for item, spec in self.dependencies.conda.items()
            if self.catalog.family_of(spec.name) or self.catalog.families_needed_by(spec.name)
        )

    def _with_channel(self, spec: MatchSpec, first_channel: str) -> MatchSpec:
        """A public channel that comes before conda-forge must not supply a framework."""
        if spec.channel or _may_supply_frameworks(first_channel) or not self.catalog.family_of(spec.name):
            return spec
        if any(family.legacy and family.source.package(spec.name) for family in self.spec_set.families):
            return spec
        return spec.changed(channel=CONDA_FORGE)

    def _edit_channels(self) -> str:
        """Returns the channel that will come first, if the file lists any."""
        items, spec_set = self.file.channels, self.spec_set
        before = [item.value for item in items]
        after = spec_set.channels(before)
        replacement = CONDA_FORGE if CONDA_FORGE in after and CONDA_FORGE not in before else ""
        for item in items:
            if item.value not in after:
                self.edits.replace(item, AddedLine(replacement, f"the {item.value} channel gets no new releases"))
                replacement = ""
        after = [channel for channel in after if channel != "nodefaults"]

        if all(family.legacy for family in spec_set.families):
            adds_selector = any(spec.name == legacy_pytorch.CUDA_SELECTOR for spec in spec_set.added)
            if adds_selector and items and legacy_pytorch.RUNTIME_CHANNEL not in before:
                reason = f"it has what {legacy_pytorch.CUDA_SELECTOR} needs"
                self.edits.insert_before(items[-1], AddedLine(legacy_pytorch.RUNTIME_CHANNEL, reason))
        elif after and not any(map(_may_supply_frameworks, after)):
            self.edits.insert_before(items[0], AddedLine(CONDA_FORGE, f"these builds are {CONDA_FORGE}'s"))
            return CONDA_FORGE
        return after[0] if after else ""

    def edit_pip_items(self, options: Request, earlier: RewriteHeader | None, folder: Path) -> Resolution | None:
        """`folder` is where the new file goes. Returns None if the `pip:` lists hold nothing to resolve."""
        lines = {item: line for item, line in self.dependencies.pip.items() if self._is_resolved_with_pip(line)}
        resolution = None
        if any(line.requirement or line.includes for line in lines.values()):
            pip_file = replace(self.dependencies.pip_file, lines=tuple(lines.values()))
            context = self.context.with_settings(installer="pip")
            backend = open_for_new_environment(context, options.adding(pip_file), self.target)
            pip_edits = resolve_edits(backend, pip_file, folder, earlier)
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
        """Beside a framework from conda, only other frameworks are: any other package might bring a wheel of it."""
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

        markers = marker_environment(self.target.machine)
        requirements = filter(None, (line.requirement for line in dependencies.pip_file.walk()))
        names = [each.name for each in requirements if not each.constraint and applies(each.req, markers)]
        if companions := list(filter(self._conda_supplies_family_of, names)):
            yield f"pip may not match {listed(companions)} to conda's build; `smartinstall -r` does"
        has_relative_paths = any(
            line.requirement and line.code != item.value for item, line in dependencies.pip.items()
        )
        if has_relative_paths and not same_folder:
            yield "conda takes the projects under `pip:` from the file's own folder, and this one has moved"
        has_other_packages = any(spec.name not in ("python", "pip") for spec in dependencies.specs)
        if has_other_packages and not families and not (resolution and resolution.pins):
            yield "No framework was found; if one of these packages brings one in, list that framework too"


def _may_supply_frameworks(channel: str) -> bool:
    """conda-forge, or a path or URL, which is the user's own channel or a mirror."""
    return channel == CONDA_FORGE or "/" in channel or "\\" in channel
