"""The day that --as-of means."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .._formats.request import Request
from .._model.errors import UsageError
from .._model.text import listed
from .._system.process import ProcessResult, capture
from .context import Context
from .events import Remark


class _Commit(NamedTuple):
    """The last commit that changed a path."""

    day: str
    is_certain: bool  # false if a shallow clone ends at this commit, so that the real change may be earlier
    path: Path


def with_day(context: Context, paths: Sequence[Path]) -> Context:
    """The context with --as-of written as 2024-01-31. `git` means the day of the last commit to any of `paths`."""
    as_of = context.settings.as_of
    if not as_of:
        return context
    from datetime import date

    if as_of.lower() == "git":
        day = day_of_last_commit(paths)
        context.on_event(Remark(f"As of    {day}, the day of the last commit to {listed(paths, 'or', at_most=4)}"))
        return context.with_settings(as_of=day)
    with suppress(ValueError):
        return context.with_settings(as_of=date.fromisoformat(as_of).isoformat())
    raise UsageError(f"--as-of {as_of}: write a day, as 2023-06-30, or git")


def paths_in(request: Request) -> list[Path]:
    """The request's requirements files and project files or, if it has none, the folders of its projects."""
    files = [file.path for file in request.files if not file.url and not file.constraints]
    files += [file.path for file in request.project_files]
    folders = (Path(requirement.location) for requirement in request.requirements if requirement.location)
    return files or [folder for folder in folders if os.path.isdir(folder)]  # noqa: PTH112 (it never raises)


def day_of_last_commit(paths: Sequence[Path]) -> str:
    if not paths:
        raise UsageError("--as-of git needs a file or a project's folder, as in `-r requirements.txt`")
    last = max(map(_last_commit, paths))
    if not last.is_certain:
        raise UsageError(
            f"--as-of git cannot tell when {last.path} last changed, as this shallow clone ends on {last.day}",
            ["Fetch its history with `git fetch --unshallow`, or write the day, as in --as-of 2023-06-30."],
        )
    return last.day


def _last_commit(path: Path) -> _Commit:
    real = path.resolve()
    folder, name = (real, ".") if real.is_dir() else (real.parent, real.name)
    options = ["-1", "--no-show-signature", "--format=%cd %H %P", "--date=format-local:%Y-%m-%d"]
    done = _git(folder, "log", *options, "--", name)
    if not done.stdout.strip():
        why = done.stderr.strip().partition("\n")[0] or "it was never committed"
        raise UsageError(f"--as-of git finds no commit of {real.name} ({why}); write the day, as 2023-06-30")
    day, commit, *parents = done.stdout.split()
    if parents:
        return _Commit(day, True, path)
    # Where a shallow clone ends, the log shows a first commit that adds every file. Its object still names a parent.
    header = _git(folder, "cat-file", "commit", commit).stdout.partition("\n\n")[0]
    return _Commit(day, "\nparent " not in header, path)


def _git(folder: Path, *arguments: str) -> ProcessResult:
    try:
        return capture(["git", "-C", str(folder), "--literal-pathspecs", *arguments], timeout=60, env={"TZ": "UTC"})
    except OSError:
        raise UsageError("--as-of git needs git on PATH; or write the day, as 2023-06-30") from None
