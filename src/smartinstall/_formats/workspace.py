"""Which folders a uv workspace is made of."""

import os
from collections.abc import Mapping
from fnmatch import fnmatch
from glob import escape, glob
from pathlib import Path
from typing import Any


def member_folders(root: Path, workspace: Mapping[str, Any]) -> list[Path]:
    """The members' folders, without the root. `workspace` is the table [tool.uv.workspace]. Raises TypeError."""

    def patterns(key: str) -> list[str]:
        written = workspace.get(key, [])
        if not isinstance(written, list):
            raise TypeError(f"{key} must be a list")
        return [os.path.normpath(Path(escape(str(root)), pattern)) for pattern in written]

    found = {Path(path) for pattern in patterns("members") for path in glob(pattern, recursive=True)}  # noqa: PTH207
    # In `exclude`, uv lets a * match across folders.
    kept = [folder for folder in found if not any(fnmatch(str(folder), pattern) for pattern in patterns("exclude"))]
    members = [folder for folder in kept if (folder / "pyproject.toml").is_file() and not folder.samefile(root)]
    return sorted(members)
