"""Rewrite environment.yml for one machine. conda's part comes from the recipes alone, with no solve."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ..._backends.base import Context
from ..._backends.conda.attempts import Attempt, attempts
from ..._backends.conda.edits import ListEdits
from ..._backends.conda.manifest import Dependencies, EnvironmentFile
from ..._backends.conda.platforms import with_python
from ..._backends.conda.program import without_tokens
from ..._backends.conda.recipes import CHANNEL, brought_by, channels_after, is_retired, recipe_of
from ..._backends.conda.spec import Spec, python_among
from ..._backends.conda.wants import problem_for
from ..._backends.wheels import open_for_new_environment
from ..._catalog.catalog import Catalog
from ..._catalog.wheel_tags import marker_environment
from ..._formats import rewrite_header
from ..._formats.request import Request
from ..._formats.rewrite_header import AddedLine, RewriteHeader
from ..._machine.model import Target
from ..._machine.target import find_target
from ..._model.errors import UsageError
from ..._model.metadata import applies
from ..._model.text import listed
from ..._resolve.resolution import Resolution
from .edits import as_seen_from, resolve_edits
from .record import (
    Rewritten,
    make_record,
    recorded_target,
    settings_record,
    with_recorded_settings,
)

_NOTHING_NAMED = "No framework was found; if one of these packages brings one in, list that framework too"


def rewrite_environment(
    context: Context, path: Path, data: bytes, arguments: Sequence[str], destination: Path
) -> Rewritten:
    file, options = EnvironmentFile(path, data), Request.from_arguments(arguments)
    rewrite_header.refuse_stray_comments(file.numbered, str(path))
    standing = recorded_target(file.header, context.settings)
    earlier = file.header if standing and not options.options.has("--upgrade") else None
    if standing and file.header:
        context = with_recorded_settings(context, file.header)
    settings, catalog = context.settings, context.catalog
    channels = [item.value for item in file.channels]
    asked = rewrite_header.digest(settings_record(settings), channels, file.dependencies.digest())
    stays = destination.parent.resolve() == path.parent.resolve()
    if earlier and stays and _fingerprint(asked, earlier.added) == earlier.record.get("asked"):
        return Rewritten(data)

    target = with_python(standing or find_target(settings, None), python_among(file.dependencies.specs))
    needs = file.dependencies.on(target.machine)
    problem = problem_for([*needs.specs, *needs.implied], channels, target, settings, catalog)
    attempt, edits = attempts(problem, unsolved=True)[0], ListEdits(file)
    _edit_conda(file, needs, attempt, edits)
    with_pip = context.with_settings(installer="pip")
    resolution = _edit_pip(with_pip, options, target, earlier, needs, attempt, edits, destination.parent)
    if resolution and resolution.pins and len(problem.python.release) < 2:
        pinned = AddedLine(f"python={target.machine.python}", "the wheels under pip are for this Python")
        if not needs.conda:
            raise UsageError(f"{path}: add {pinned.code} to its dependencies, as {pinned.reason}")
        edits.before[next(iter(needs.conda))].append(pinned)
    has_others = any(spec.name not in ("python", "pip") for spec in needs.specs)
    warnings = (
        *(resolution.warnings if resolution else target.assumptions * bool(attempt.wants)),
        *attempt.warnings,
        *_caveats(needs, attempt, catalog, target, stays=stays),
        *[_NOTHING_NAMED] * (has_others and not attempt.wants and not (resolution and resolution.pins)),
    )
    if not edits.before:
        return Rewritten(file.encode(file.text), warnings)
    record = make_record(context, target, resolution.pins if resolution else ())
    record["asked"] = _fingerprint(asked, edits.added)
    return Rewritten(file.encode(rewrite_header.with_record(edits.render(), record)), warnings)


def _fingerprint(asked: str, added: Iterable[AddedLine]) -> str:
    return rewrite_header.digest(asked, *sorted(line.code.strip() for line in added if line.code.strip()))


def _edit_conda(file: EnvironmentFile, needs: Dependencies, attempt: Attempt, edits: ListEdits) -> None:
    if not attempt.wants:
        return
    first = _edit_channels(file, attempt, edits)

    def written(spec: Spec) -> Spec:
        """A channel that comes before conda-forge must not supply a framework."""
        recipe = recipe_of(spec.name)
        retired = any(want.recipe.retired and want.recipe.package(spec.name) for want in attempt.wants)
        named = recipe and not (first or retired or spec.channel)
        return spec.changed(channel=CHANNEL) if named else spec

    for item, spec in needs.conda.items():
        new, why = attempt.changes.get(spec, (spec, f"from {CHANNEL}"))
        if new is None:
            edits.replace(item, AddedLine("", f"{spec.name} is left out, as {why}"))
        elif (new := written(new)) is not spec:
            if without_tokens(new.channel) != new.channel:
                raise file.error(item.node.start_mark.index, "this line would be copied with the secret in its URL")
            edits.replace(item, AddedLine(str(new), why))
    anchor = next(item for item, spec in needs.conda.items() if recipe_of(spec.name) or brought_by(spec.name))
    for spec, item in needs.implied.items():
        new, why = attempt.changes.get(spec, (spec, f"from {CHANNEL}"))
        edits.before[anchor].append(AddedLine(str(written(new or spec)), f"{needs.conda[item].name} needs it; {why}"))
    for item, spec in needs.taken.items():
        edits.replace(item, AddedLine("", f"conda supplies {spec.name}, and pip would write over its build"))
        if spec in needs.specs[len(needs.conda) :]:
            new = attempt.changes.get(spec, (spec, ""))[0] or spec
            edits.before[anchor].append(AddedLine(str(written(new)), "from the pip list, to match conda's build"))
    for spec, why in attempt.added.items():
        edits.before[anchor].append(AddedLine(str(written(spec)), why))


def _edit_channels(file: EnvironmentFile, attempt: Attempt, edits: ListEdits) -> bool:
    """Returns whether the first channel will be conda-forge, or one of the user's own."""
    names = [item.value for item in file.channels]
    after = channels_after(names, moves=attempt.leaves_retired_channel)
    lacking = CHANNEL in after and CHANNEL not in names
    for item in file.channels:
        if item.value not in after and is_retired(item.value):
            edits.replace(item, AddedLine(CHANNEL * lacking, f"the {item.value} channel gets no new releases"))
            lacking = False
    after = [name for name in after if name != "nodefaults"]
    if all(want.recipe.retired for want in attempt.wants):
        selector = any(spec.name == "pytorch-cuda" for spec in attempt.added)
        if selector and names and "nvidia" not in names:
            edits.before[file.channels[-1]].append(AddedLine("nvidia", "it has what pytorch-cuda needs"))
    elif after and not any(name == CHANNEL or "/" in name or "\\" in name for name in after):
        edits.before[file.channels[0]].append(AddedLine(CHANNEL, "these builds are conda-forge's"))
        return True
    return bool(after) and (after[0] == CHANNEL or "/" in after[0] or "\\" in after[0])


def _edit_pip(
    context: Context,
    options: Request,
    target: Target,
    earlier: RewriteHeader | None,
    needs: Dependencies,
    attempt: Attempt,
    edits: ListEdits,
    folder: Path,
) -> Resolution | None:
    supplied = {want.family.name for want in attempt.wants}
    lines = needs.pip
    if supplied:  # the rest may depend on conda's framework, and must not bring a wheel of it
        lines = {
            item: line
            for item, line in lines.items()
            if not line.includes
            if not line.requirement
            or ((m := context.catalog.member(line.requirement.name)) and m.family.name not in supplied)
        }
    resolution = None
    if any(line.requirement or line.includes for line in lines.values()):
        pip_file = replace(needs.pip_file, lines=tuple(lines.values()))
        made = resolve_edits(
            open_for_new_environment(context, options.adding(pip_file), target), pip_file, folder, earlier
        )
        resolution = made.resolution
        if made.added:
            edits.before[next(iter(lines))] += made.added
        for item, line in lines.items():
            if line in made.replaced:
                edits.replace(item, *made.replaced[line])
    for item, line in needs.pip.items():
        if item not in edits.removed and (raw := as_seen_from(folder, line)) != line.raw:
            edits.replace(item, AddedLine(raw.strip(), "the same file, as seen from here"))
    return resolution


def _caveats(needs: Dependencies, attempt: Attempt, catalog: Catalog, target: Target, *, stays: bool) -> Iterator[str]:
    supplied, markers = {want.family.name for want in attempt.wants}, marker_environment(target.machine)
    entries = [
        line.requirement for line in needs.pip_file.walk() if line.requirement and not line.requirement.constraint
    ]
    names = [entry.name for entry in entries if applies(entry.req, markers)]
    if bound := [name for name in names if (m := catalog.member(name)) and m.family.name in supplied]:
        yield f"pip may not match {listed(bound)} to conda's build; `smartinstall -r` does"
    if not stays and any(line.code != item.value for item, line in needs.pip.items() if line.requirement):
        yield "conda takes the projects under `pip:` from the file's own folder, and this one has moved"
