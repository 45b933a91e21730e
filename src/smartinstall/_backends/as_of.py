"""The day that --as-of means."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from .._formats.request import Request
from .._model.errors import UsageError
from .._system.process import capture
from .base import Context


def with_day(context: Context, paths: Sequence[Path]) -> Context:
    """With --as-of written as 2024-01-31. `git` is the day of the last commit to any of `paths`."""
    as_of = context.settings.as_of
    if not as_of:
        return context
    from datetime import date

    if as_of.lower() == "git":
        if not paths:
            raise UsageError("--as-of git needs a file or a project's folder, as in `-r requirements.txt`")
        return context.with_settings(as_of=max(map(_day_of_last_commit, paths)))
    with suppress(ValueError):
        return context.with_settings(as_of=date.fromisoformat(as_of).isoformat())
    raise UsageError(f"--as-of {as_of}: write a day, as 2023-06-30, or git")


def paths_in(request: Request) -> list[Path]:
    """Its requirements files or, if it has none, its projects' folders."""
    files = [file.path for file in request.files if not file.url and not file.constraints]
    files += [file.path for file in request.project_files]
    folders = (Path(each.location) for each in request.requirements if each.location)
    return files or [folder for folder in folders if os.path.isdir(folder)]  # noqa: PTH112 (it never raises)


def _day_of_last_commit(path: Path) -> str:
    path = path.resolve()
    folder, name = (path, ".") if path.is_dir() else (path.parent, path.name)
    command = ["git", "-C", str(folder), "--literal-pathspecs", "log", "-1", "--no-show-signature", "--format=%cd"]
    try:
        done = capture([*command, "--date=format-local:%Y-%m-%d", "--", name], timeout=60, env={"TZ": "UTC"})
    except OSError:
        raise UsageError("--as-of git needs git on PATH; or write the day, as 2023-06-30") from None
    if not done.stdout.strip():
        why = done.stderr.strip().partition("\n")[0] or "it was never committed"
        raise UsageError(f"--as-of git finds no commit of {path.name} ({why}); write the day, as 2023-06-30")
    return done.stdout.strip()
