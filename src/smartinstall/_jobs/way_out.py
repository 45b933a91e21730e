"""Word a refusal that has ways out, each with the commands that take it."""

import shutil
from collections.abc import Iterator, Sequence

from .._installers.uv import find_uv
from .._model.changes import WayOut, as_table
from .._model.errors import NoBuildError
from .._model.text import listed, without_credentials
from .._system.advice import for_pasting, smartinstall_command
from .context import Context, Purpose


def refusal_with(context: Context, refusal: NoBuildError, ways_out: Sequence[WayOut]) -> NoBuildError:
    """`refusal` says what is in the way. `ways_out` come best first, and get their commands here."""
    ways_out = [way._replace(commands=_commands(context, way)) for way in ways_out]
    lines = [line for place, way in enumerate(ways_out) for line in _in_words(way, is_first=place == 0)]
    worded = NoBuildError(refusal.message, [*refusal.hints, *lines])
    worded.ways_out = tuple(ways_out)
    return worded


def _in_words(way: WayOut, *, is_first: bool) -> Iterator[str]:
    conditions = []
    if way.python:
        conditions.append("a new environment" if way.is_same_python else f"Python {way.python}")
    if way.driver:
        conditions.append(f"NVIDIA driver {way.driver} or later")
    if way.on_cpu:
        conditions.append(f"{listed(way.on_cpu)} on the CPU")
    if way.changes:
        conditions.append(f"these {len(way.changes)} changes" if len(way.changes) > 1 else "this change")
    verb = "works" if is_first else "also works"
    unchanged = "" if way.changes else " as it is"
    start = f"It {verb}{unchanged} with {listed(conditions)}"
    if way.unchecked:
        start += f", as far as is known without {listed(way.unchecked, at_most=4)}"
    yield f"{start}{':' if way.changes or way.commands else '.'}"
    yield from (f"  {row}" for row in as_table(way.changes))
    if way.changes and way.commands:
        yield f"To make {'them' if len(way.changes) > 1 else 'it'}:"
    yield from (f"  {command}" for command in way.commands)


def _commands(context: Context, way: WayOut) -> tuple[str, ...]:
    """This run's command, changed to take the way out. Empty if no command can, as when a new driver is needed."""
    settings = context.settings
    is_for_project = context.purpose is Purpose.REWRITE_PROJECT
    if way.driver or not context.command_line or (way.changes and is_for_project):
        return ()
    options: dict[str, object] = {"relax": bool(way.changes)}
    if way.on_cpu:
        options["on_cpu"] = (*settings.on_cpu, *way.on_cpu)
    before = []
    if way.python and not way.is_same_python and (settings.dry_run or context.writes_files):
        options["python"] = way.python
    elif way.python:
        options["python"] = folder = f".venv-{way.python}"
        before.append(for_pasting(["uv" if shutil.which("uv") else find_uv(), "venv", "--python", way.python, folder]))
    command = smartinstall_command(settings, context.command_line, repeating=settings.given, **options)
    return *before, without_credentials(command)
