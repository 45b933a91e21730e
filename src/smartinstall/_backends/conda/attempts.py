"""The sets of match specs that would suit the machine, best first. Pure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ..._machine.cuda import Release, covers, first_cuda
from ..._machine.model import cuda_level
from ..._model.errors import NoBuildError
from ..._model.text import dotted, listed
from ..._model.variant import CPU, Variant
from .recipes import CHANNEL, Row, is_listed, is_retired, table
from .spec import Spec, variant_in
from .wants import ON_THE_CPU, Aim, Problem, Want, find_wants

# How well builds that run on a GPU serve it.
READY, COMPILED, PREDATES = range(3)
_COSTS = {
    COMPILED: "have no ready kernels for {}, so their first use can take minutes",
    PREDATES: "predate {}, so operations that compile at run time may fail",
}


class Span(NamedTuple):
    """CUDA releases that serve every family on the GPU, with the rows of builds that do."""

    first: Release
    below: Release
    rows: dict[Want, list[Row]]
    weak: int  # 0 if every family has ready kernels for its GPUs

    @property
    def is_one_release(self) -> bool:
        return self.first[0] == self.below[0]

    def only(self, release: Release) -> "Span | None":
        rows = {want: [row for row in own if row.cuda <= release] for want, own in self.rows.items()}
        inside = self.first <= release < self.below and all(rows.values())
        return Span(release, (release[0], release[1] + 1), rows, self.weak) if inside else None

    def __str__(self) -> str:
        if self.is_one_release:
            return f"{dotted(self.first)}.*"
        return f">={dotted(self.first).removesuffix('.0')},<{dotted(self.below)}"


@dataclass(frozen=True, kw_only=True)
class Attempt:
    wants: tuple[Want, ...] = ()
    span: Span | None = None
    changes: dict[Spec, tuple[Spec | None, str]] = field(default_factory=dict)  # what each becomes, and why
    added: dict[Spec, str] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    replaces: bool = False  # a variant that was written
    ruled_out: tuple[str, ...] = ()  # the rows of builds that do not fit, each with its reason

    def specs(self, written: Sequence[Spec]) -> list[Spec]:
        kept = (self.changes.get(spec, (spec, ""))[0] for spec in written)
        return list(dict.fromkeys([*filter(None, kept), *self.added]))

    @property
    def leaves_retired_channel(self) -> bool:
        return any(want.family.name == "torch" and not want.recipe.retired for want in self.wants)


def attempts(problem: Problem, *, unsolved: bool = False) -> list[Attempt]:
    """With `unsolved`, nobody will try one after another, so the first spans every CUDA major that fits."""
    wants = find_wants(problem)
    if not wants:
        return [Attempt()]
    lenient = [want for want in wants if _may_fall(want, problem)]
    fallen = [_fall(want) if want in lenient else want for want in wants]
    found = [
        _attempt(problem, group, span)
        for group in [wants, *[fallen] * bool(lenient)]
        for span in _spans(problem, [want for want in group if want.on_gpu], unsolved)
    ]
    if not found:
        raise _refusal(problem, [want for want in fallen if want.on_gpu])
    return found


def _may_fall(want: Want, problem: Problem) -> bool:
    return want.on_gpu and want.family.mostly_cpu and not want.written and not problem.require_gpu


def _fall(want: Want) -> Want:
    remark = f"No build of {want.recipe.lead} for {want.aim} goes with this request, so it gets its CPU build"
    return replace(want, aim=Aim(remark=remark))


def _spans(problem: Problem, wants: Sequence[Want], unsolved: bool) -> Sequence[Span | None]:
    if not wants:
        return [None]
    fitting = {want: [row for row in want.rows if not want.incompatibility(row, problem.python)] for want in wants}
    spans = sorted(_by_major(fitting), key=lambda span: span.weak)
    if retired := next((want for want in wants if want.recipe.retired), None):
        level = cuda_level(problem.target.machine) or (99,)
        single = [span.only(row.cuda) for span in spans for row in reversed(span.rows[retired])]
        spans = sorted(filter(None, single), key=lambda span: (span.weak, span.first > level))
    for wanted in filter(None, [*(want.aim.tag for want in wants), *(want.written for want in wants)]):
        # A variant that is merely written yields to builds that know the GPU.
        same = [s for s in spans if s.first[0] == wanted.cuda_major and s.weak == spans[0].weak]
        exact = [span.only(wanted.version) for span in same if len(wanted.version) == 2]
        tagged = wanted in (want.aim.tag for want in wants)
        if same and (any(exact) or not wanted.version[1:] or tagged):
            # `pytorch-cuda` named the retired channel's releases, of which only the major carries over.
            loose = not (tagged or retired) and any(spec.name == "pytorch-cuda" for spec in problem.specs)
            others = [] if tagged else [span for span in spans if span not in same]
            return [*filter(None, () if loose else exact), *same, *others]
        spans = [*same, *(span for span in spans if span not in same)]
    if unsolved and spans and not retired:
        alike = [span for span in spans if span.weak == spans[0].weak]
        rows = {want: [row for span in alike for row in span.rows[want]] for want in wants}
        return [Span(min(s.first for s in alike), max(s.below for s in alike), rows, spans[0].weak)]
    return spans


def _weakness(want: Want, row: Row) -> int:
    capabilities = [gpu.arch for gpu in want.aim.gpus if gpu.arch]
    if any(row.cuda < first_cuda(capability) for capability in capabilities):
        return PREDATES
    ready = all(covers(row.gpus, capability, row.cuda, compiles_ptx=False) for capability in capabilities)
    return READY if ready else COMPILED


def _by_major(fitting: dict[Want, list[Row]]) -> Iterator[Span]:
    """For each major that all have, newest first: each family's best rows, and then also its weaker ones."""
    for major in sorted({row.cuda[0] for rows in fitting.values() for row in rows}, reverse=True):
        graded = {
            want: {row: _weakness(want, row) for row in rows if row.cuda[0] == major} for want, rows in fitting.items()
        }
        if not all(graded.values()):
            continue
        spans = {}
        for limit in (READY, COMPILED, PREDATES):
            rows = {
                want: [row for row, weak in own.items() if weak <= max(limit, min(own.values()))]
                for want, own in graded.items()
            }
            weak = sum(max(graded[want][row] for row in own) for want, own in rows.items())
            spans[weak] = Span(max(own[0].cuda for own in rows.values()), (major + 1,), rows, weak)
        yield from spans.values()


def _ruled_out(want: Want, problem: Problem) -> Iterator[tuple[str, str]]:
    """The cause and the reason for each row that does not fit. Those that the pins allow come first."""
    allowed = {row: all(pin.allows(row.versions) for pin in want.pins) for row in want.rows}
    for row in sorted(want.rows, key=lambda row: (not allowed[row], row.cuda)):
        if incompatibility := want.incompatibility(row, problem.python):
            yield (
                incompatibility.cause,
                f"{want.recipe.lead} {row.versions} for CUDA {dotted(row.cuda)} {incompatibility.reason}",
            )


def _refusal(problem: Problem, wants: Sequence[Want]) -> NoBuildError:
    for want in wants:
        if len(found := list(_ruled_out(want, problem))) == len(want.rows):
            reasons: dict[str, str] = {}
            for cause, reason in found:
                reasons.setdefault(cause, f"{reason}.")
            message = f"no conda build of {listed(want.pins or want.specs)} runs on {want.aim}"
            return NoBuildError(message, [*reasons.values(), ON_THE_CPU])
    names = listed(want.recipe.lead for want in wants)
    return NoBuildError(f"no one CUDA release serves {names} on {wants[0].aim}", [ON_THE_CPU])


def _attempt(problem: Problem, wants: Sequence[Want], span: Span | None) -> Attempt:
    changes: dict[Spec, tuple[Spec | None, str]] = {}
    added: dict[Spec, str] = {}
    warnings = [want.aim.remark for want in wants]
    replaced = [want for want in wants if want.written and not _agrees(want.written, want, span)]
    for want in wants:
        why = f"the {'CUDA' if want.on_gpu else 'CPU'} build" + f", for {want.aim}" * want.on_gpu
        why = "as conda-forge has it" if want.machine.os == "macos" else why
        new = {spec: _for_machine(spec, want, span, stale=want in replaced) for spec in want.specs}
        changes |= {spec: (own, why) for spec, own in new.items() if own is not spec}
        if want.recipe.lead not in (spec.name for spec in new.values()):
            added[_for_machine(Spec(want.recipe.lead), want, span, stale=False)] = why
        if span and want.on_gpu and (weak := min(_weakness(want, row) for row in span.rows[want])):
            warnings.append(f"The builds of {want.recipe.lead} that fit {_COSTS[weak].format(want.aim)}")
    for want in replaced:
        now = f"CUDA {span}" if span and want.on_gpu else "the CPU"
        was = "CUDA" if want.written == Variant("cu") else want.written
        warnings.append(f"{want.recipe.lead} was written for {was}, and is now for {now}")
    selector = _selector(wants, span)
    why_dropped = (
        f"{selector} takes its place" if selector and not replaced else "it does not select this machine's build"
    )
    for spec in problem.specs:
        if is_listed(spec.name, "cuda", "selectors"):
            if not _stays(spec, selector, span, changed=bool(replaced)):
                changes[spec] = None, why_dropped
            elif selector and spec.name == selector.name:
                selector = None
        elif replaced and spec.version and is_listed(spec.name, "cuda", "runtime"):
            changes[spec] = None, "it belongs to the old build"
        elif name := table("names")["from_pip"].get(spec.name):
            changes[spec] = spec.changed(name=name), "conda's name for it"
        elif is_listed(spec.name, "names", "companions"):
            changes |= _companion(spec, stale=bool(replaced))
    kept = [want.written for want in wants if want.written and want.written.version and want not in replaced]
    if selector and span and kept and span.below <= (span.first[0] + 1,):
        added[selector] = f"in keeping with the {kept[0]} that was written, which this machine can run"
    elif selector:
        added[selector] = "what the driver and every GPU can run" if span else "there is no GPU to use"
    moves = any(want.family.name == "torch" and not want.recipe.retired for want in wants)
    if moves and any(map(is_retired, [*problem.channels, *(spec.channel for spec in problem.specs)])):
        warnings.append(f"The pytorch channel ended with {table('retired')['last']}, so pytorch comes from {CHANNEL}")
    return Attempt(
        wants=tuple(wants),
        span=span,
        changes=changes,
        added=added,
        warnings=tuple(filter(None, warnings)),
        replaces=bool(replaced),
        ruled_out=tuple(line for want in wants if want.on_gpu for _, line in _ruled_out(want, problem)),
    )


def _agrees(written: Variant, want: Want, span: Span | None) -> bool:
    if not span or not want.on_gpu or written == CPU:
        return (written == CPU) != want.on_gpu
    release = written.version
    return not release or (span.first[: len(release)] <= release < span.below)


def _for_machine(spec: Spec, want: Want, span: Span | None, *, stale: bool) -> Spec:
    recipe, version = want.recipe, spec.version
    name = recipe.package(spec.name) or spec.name
    moves = recipe.family == "torch" and not recipe.retired
    channel = CHANNEL if moves and is_retired(spec.channel) else spec.channel
    build = "" if stale or name != spec.name else spec.build
    # The retired channel marks the builds of its companions in other ways, and old CPU ones not at all.
    marked = name == recipe.lead and want.on_gpu if recipe.retired else name in recipe.marked
    if marked and want.machine.os != "macos" and not variant_in(build):
        build = "*cuda*" if want.on_gpu else "*cpu*"
    if span and want.on_gpu and name == recipe.lead and "|" not in version:
        floor = min(row.floor for row in span.rows[want])
        if all(pin.allows(f"<{floor}") for pin in want.pins):
            version = ",".join(filter(None, [f">={floor}", version]))
    return spec.changed(name=name, version=version, build=build, channel=channel)


def _selector(wants: Sequence[Want], span: Span | None) -> Spec | None:
    retired = next((want for want in wants if want.recipe.retired), None)
    if retired and span and retired.on_gpu:
        releases = f">={table('retired')['pytorch_cuda_from']},{span.rows[retired][-1].versions}"
        newer = all(pin.allows(releases) for pin in [Spec("pytorch"), *retired.pins])
        return Spec("pytorch-cuda" if newer else "cudatoolkit", str(span))
    if span:
        return Spec("cuda-version" if span.below > (11,) else "cudatoolkit", str(span))
    return Spec("cpuonly") if retired and retired.machine.os != "macos" else None


def _stays(spec: Spec, selector: Spec | None, span: Span | None, *, changed: bool) -> bool:
    """Whether a selector that the user wrote goes with ours."""
    if spec.name == "pytorch-mutex":
        return selector is not None and selector.name != "cuda-version" and not changed
    if spec.name in ("cpuonly", "pytorch-cuda") and not (selector and selector.name == spec.name):
        return False
    if not span:
        return spec.name == "cpuonly" or not changed
    if spec.name.startswith("cudatoolkit") and span.below > (12,):
        return False  # CUDA 12 split it up
    return span.is_one_release and spec.release == span.first


def _companion(spec: Spec, *, stale: bool) -> dict[Spec, tuple[Spec | None, str]]:
    """A package that is built against torch, whose build the solver will match if it is left free."""
    if not stale or not variant_in(f"{spec.name} {spec.build}"):
        return {}
    name = "dgl" if spec.name.startswith("dgl-") else spec.name
    return {spec: (spec.changed(name=name, build=""), "the build that goes with pytorch's")}
