"""Tell whether a project's tool manages an environment, and so will undo what anything else installs there."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_LOCKING_TOOLS = ("uv", "poetry", "pdm")
_DISPLAY_NAMES = {"poetry": "Poetry", "pdm": "PDM"}
_UNDOING_COMMANDS = {
    "uv": "`uv sync`, `uv run` or `uv add`",
    "poetry": "`poetry install`, `poetry sync` or `poetry add`",
    "pdm": "`pdm install`, `pdm sync` or `pdm add`",
    "pixi": "`pixi install`, `pixi run` or `pixi add`",
}


class Manager(NamedTuple):
    tool: str  # uv, poetry, pdm or pixi
    project: Path | None  # the project's folder, if that is known

    @property
    def undoing_commands(self) -> str:
        return _UNDOING_COMMANDS[self.tool]

    def __str__(self) -> str:
        return _DISPLAY_NAMES.get(self.tool, self.tool)


def find_manager(prefix: Path) -> Manager | None:
    if prefix.parts[-3:-1] == (".pixi", "envs"):
        return Manager("pixi", prefix.parents[2])
    if _is_file(prefix / "conda-meta" / "pixi"):
        return Manager("pixi", None)
    if prefix.name == ".venv":
        for tool in _LOCKING_TOOLS:
            if _is_file(prefix.parent / f"{tool}.lock") and _is_file(prefix.parent / "pyproject.toml"):
                return Manager(tool, prefix.parent)
    for tool, is_its_place in (
        ("uv", _is_named_for_uv(prefix)),
        ("poetry", "pypoetry" in prefix.parts[-4:-1] and prefix.parent.name == "virtualenvs"),
        ("poetry", os.path.realpath(prefix.parent) == _real(os.environ.get("POETRY_VIRTUALENVS_PATH"))),
        ("pdm", prefix.parts[-3:-1] == ("pdm", "venvs")),
    ):
        if is_its_place:
            project = next(_projects_of(tool), None)
            # Poetry and PDM name an environment after its project, which need not be the one that we are in.
            is_its_own = project and (tool == "uv" or _is_named_after(prefix, project))
            return Manager(tool, project if is_its_own else None)
    return None


def _is_named_for_uv(prefix: Path) -> bool:
    named = os.environ.get("UV_PROJECT_ENVIRONMENT", "")
    return bool(named) and any(_real(folder / named) == _real(prefix) for folder in _projects_of("uv"))


def _is_named_after(prefix: Path, project: Path) -> bool:
    stem = prefix.name.lower().replace("_", "-").partition("-")[0]
    text = (project / "pyproject.toml").read_text("utf-8", "replace").lower()
    return project.name.lower().startswith(stem) or f'"{stem}' in text or stem == "non"  # "non-package-mode"


def _projects_of(tool: str) -> Iterator[Path]:
    """The working folder and those above it, where this tool has locked a project."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        if _is_file(folder / f"{tool}.lock") and _is_file(folder / "pyproject.toml"):
            yield folder


def _real(path: str | Path | None) -> str | None:
    return os.path.realpath(path) if path else None


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (Path.is_file raises in a folder that we may not read)
