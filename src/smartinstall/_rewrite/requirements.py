"""Rewrite a file in pip's format: settle its target, resolve what the user first wrote, mark the changes."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from .._catalog.tag import machine_tag
from .._formats import rewrite_header
from .._formats.options import Option
from .._formats.request import Request
from .._formats.requirements_file import RequirementsFile, read_requirements
from .._machine.model import Machine, Target
from .._model.errors import NoBuildError, UsageError
from .._model.text import listed
from .._resolve.fate import address
from .._resolve.resolution import Resolution
from .._resolve.wishes import hardware_digest
from .._system.settings import Settings
from .edits import Edits, moved
from .job import RewriteJob
from .result import Rewritten, recorded_target, target_record

# Enough to learn whether a file that records no target holds anything bound to hardware.
_ANY_MACHINE = Target(machine=Machine(os="linux", arch="x86_64", python="3.12"), declared=True)


def rewrite_requirements(
    path: Path, data: bytes, settings: Settings, arguments: list[str], destination: Path
) -> Rewritten:
    """`data` is the content of `path`, and `arguments` are the installer's options."""
    file, request = _read(path, data, arguments)
    if any(included.path.resolve() == destination.resolve() for line in file.walk() for included in line.includes):
        raise UsageError(f"cannot write {destination}: {path} includes it")
    target, settings = _standing(file, settings, request)
    stays = destination.parent.resolve() == path.parent.resolve()
    if target and stays and _is_current(file, settings, request):
        return Rewritten(data)
    job = RewriteJob(settings, request, target)
    if not request.has("--upgrade"):
        job.earlier = file.header if target else _marks_at(destination, job.target)
    resolution = job.resolve()
    if request.hashed:  # its builds suit the machine, or there would have been a refusal
        text = "".join(moved(line, file, destination.parent) for line in file.lines)
        return Rewritten(file.encode(text), resolution.warnings)
    edits = Edits(resolution, file, destination.parent)
    if edits.inlines_constraints:
        resolution = job.resolve_whole_graph()
        edits = Edits(resolution, file, destination.parent)
    text = _render(file, edits, resolution, job, destination.parent)
    return Rewritten(file.encode(text), (*resolution.warnings, *_caveats(file, edits, resolution)))


def would_change(path: Path, data: bytes, settings: Settings, arguments: list[str]) -> bool:
    """A rewritten file answers for itself, so no computer and no index has a say."""
    file, request = _read(path, data, arguments)
    if file.header and not request.has("--upgrade"):
        target, settings = _standing(file, settings, request)
        return not (target and _is_current(file, settings, request))
    if file.header or settings.machine:
        return rewrite_requirements(path, data, settings, arguments, path).data != data
    if request.hashed:
        return False  # it is never changed, and only --machine could say what it has to suit
    job = RewriteJob(settings, request, _ANY_MACHINE)
    if not any(job.catalog.member(entry.name) for entry in request.requirements if not entry.constraint):
        with suppress(NoBuildError):
            edits = Edits(job.resolve(), file, path.parent)
            return bool(edits.replaced or edits.added)
    return True


def _read(path: Path, data: bytes, arguments: list[str]) -> tuple[RequirementsFile, Request]:
    options = Request.from_arguments(arguments).items
    if not all(isinstance(item, Option) for item in options):
        raise UsageError("rewrite takes one file; put further requirements, -r and -c into it")
    file = read_requirements(path, data=data)
    for line in file.lines:
        rewrite_header.refuse_stray_marks(enumerate(rewrite_header.physical_lines(line.raw), line.number), str(path))
    return file, Request((*options, file))


def _marks_at(destination: Path, target: Target) -> rewrite_header.RewriteHeader | None:
    """Those of the file that is about to be replaced, if it is for the same hardware."""
    with suppress(UsageError):
        found = read_requirements(destination).header if destination.is_file() else None
        return found if found and found.record.get("hardware") == hardware_digest(target) else None
    return None


def _standing(file: RequirementsFile, settings: Settings, request: Request) -> tuple[Target | None, Settings]:
    """The recorded target, if it still holds, with the settings that it was recorded under."""
    target = recorded_target(file.header, settings)
    if not target or not file.header:
        return None, settings
    if settings.python and RewriteJob(settings, request).target.machine.python != target.machine.python:
        if settings.machine:
            return None, settings
        raise UsageError(
            f"{file.path} was rewritten for Python {target.machine.python}; for another, give --machine too"
        )
    return target, replace(
        settings,
        on_cpu=settings.on_cpu or file.header.words("on_cpu"),
        require_gpu=settings.require_gpu or bool(file.header.record.get("require_gpu")),
    )


def _terms(settings: Settings) -> dict[str, object]:
    return {"on_cpu": sorted(settings.on_cpu) or None, "require_gpu": settings.require_gpu or None}


def _is_current(file: RequirementsFile, settings: Settings, request: Request) -> bool:
    record = file.header.record if file.header else {}
    same_terms = all(record.get(key) == value for key, value in _terms(settings).items())
    return same_terms and file.asks_as_recorded and not _was_edited(file) and not request.has("--upgrade")


def _was_edited(file: RequirementsFile) -> bool:
    """Whether someone changed the lines that we added."""
    return bool(file.header and file.header.record.get("added") != _digest(file.header.added))


def _digest(lines: Iterable[rewrite_header.AddedLine]) -> str:
    return rewrite_header.digest(*(line.code for line in lines if line.code))


def _render(file: RequirementsFile, edits: Edits, resolution: Resolution, job: RewriteJob, folder: Path) -> str:
    # While an earlier choice stays, so does the reason for which it was made.
    reasons = dict(job.earlier.added if job.earlier else ())

    def explained(lines: list[rewrite_header.AddedLine]) -> list[rewrite_header.AddedLine]:
        return [rewrite_header.AddedLine(code, reasons.get(code, why) if " @ " in code else why) for code, why in lines]

    end, parts = rewrite_header.line_end("".join(line.raw for line in file.lines)), []
    for line in file.lines:
        raw = moved(line, file, folder)
        if line in edits.replaced:
            parts += [*(f"{added}{end}" for added in explained(edits.replaced[line])), rewrite_header.set_aside(raw)]
        else:
            parts.append(raw)
    if not edits.replaced and not edits.added:
        return "".join(parts)
    record = {
        "tag": machine_tag(resolution.target),
        "target": target_record(resolution.target),
        **{key: value for key, value in _terms(job.settings).items() if value},
        "chosen": [f"{choice.name}=={choice.version}" for choice in resolution.choices if not choice.given],
        "hardware": hardware_digest(resolution.target),
        "asked": file.digest(),
        "added": _digest([*edits.added, *(added for own in edits.replaced.values() for added in own)]),
    }
    return rewrite_header.with_record("".join(parts), record, explained(edits.added))


def _caveats(file: RequirementsFile, edits: Edits, resolution: Resolution) -> Iterator[str]:
    if file.header and "added" in file.header.record and _was_edited(file):
        yield "Edits to `smartinstall added` lines are undone; make them in the `smartinstall was` lines"
    if resolution.to_compile:
        names = " ".join(f'"{requirement}"' for requirement in resolution.to_compile)
        yield f"pip cannot compile in the same run. Afterwards: pip install --no-build-isolation {names}"
    ours = [choice for choice in resolution.choices if not choice.given]
    if pinned := [choice.name for choice in ours if not address(choice)]:
        yield f"Pinned by version, as no address is known: {listed(pinned)}. -U adds it once online"
    if local := [choice.name for choice in ours if address(choice).startswith("file:")]:
        yield f"The result works on this computer only, as it names local files for {listed(local)}"
    if edits.inlines_constraints:
        unseen = f", as far as that is known without {listed(resolution.unread)}" * bool(resolution.unread)
        yield f"A constraints file is inlined, with the pins of the packages that get installed{unseen}"
