"""The day that --as-of means."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from .._checkout.history import LastChange, last_commit
from .._formats.request import Request
from .._model.errors import UsageError
from .._model.text import listed
from .context import Context
from .events import Remark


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
    last, path = max((_last_commit_to(path), path) for path in paths)
    if not last.is_certain:
        raise UsageError(
            f"--as-of git cannot tell when {path} last changed, as this shallow clone ends on {last.day}",
            ["Fetch its history with `git fetch --unshallow`, or write the day, as in --as-of 2023-06-30."],
        )
    return last.day


def _last_commit_to(path: Path) -> LastChange:
    real = path.resolve()
    folder, name = (real, ".") if real.is_dir() else (real.parent, real.name)
    try:
        return last_commit(folder, [name])
    except UsageError as why:
        raise UsageError(f"--as-of git finds no commit of {real.name} ({why}); write the day, as 2023-06-30") from None
