"""Drive conda, mamba or micromamba, which take the same commands and answer in slightly different JSON."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..._model.errors import SmartinstallError, UsageError
from ..._model.text import listed, without_credentials
from ..._system.process import capture
from ..._system.settings import CONDAS

_SOLVE_SECONDS = 1800
_SHOWN_LINES = 8
_UNSOLVABLE = re.compile(r"Unsatisfiable|PackagesNotFound|ResolvePackageNotFound|Could not solve")
_MISSING = re.compile(r"─ (\w[\w.-]*)[ =*]* does not exist")

_PLAINER = {"unsupported request": "A package, or that version of it, is in none of the channels."}


class Record(NamedTuple):
    name: str
    version: str
    build: str
    url: str | None = None
    sha256: str | None = None


class Solution(NamedTuple):
    prefix: Path | None
    linked: dict[str, Record]
    unlinked: frozenset[str]


class UnsolvableError(SmartinstallError):
    """The solver found no set of packages. Its hints are the solver's own words."""

    missing: frozenset[str] = frozenset()  # the names that no channel has


def without_tokens(text: str) -> str:
    """conda also takes a secret as part of a channel's path."""
    return re.sub(r"/t/[\w-]+(?=/)", "", without_credentials(text))


def installed_records(prefix: Path | None) -> dict[str, Record]:
    files = (prefix / "conda-meta").glob("*-*-*.json") if prefix else ()
    records = (Record(*file.stem.rsplit("-", 2)) for file in files)
    return {record.name: record for record in records}


def _locate(name: str) -> str | None:
    # In a shell they are functions, and activation names the programs behind them.
    active = (Path(os.environ.get(variable, "")) for variable in ("CONDA_EXE", "MAMBA_EXE"))
    found = next((path for path in active if path.stem == name and path.is_file()), None)
    found = found or (Path(path) if (path := shutil.which(name)) else None)
    if found and found.suffix.lower() == ".bat":  # cmd.exe would take the `<` of a spec for a redirection
        places = (parent / folder / f"{name}.exe" for parent in found.parents for folder in ("Scripts", "bin"))
        found = next(filter(Path.is_file, places), None)
    return str(found) if found else None


class Program:
    def __init__(self, installer: str) -> None:
        """Any installer but conda's three means the first of them that is there."""
        present = {name: path for name in CONDAS if (path := _locate(name))}
        self.name = installer if installer in CONDAS else next(iter(present), CONDAS[0])
        if self.name not in present:
            others = listed((f"--installer {name}" for name in present), "or")
            raise UsageError(
                f"{self.name if present or installer in CONDAS else listed(CONDAS, 'or')} is not on PATH",
                [f"Use {others}." if others else "Install Miniforge or micromamba, or use pip's packages."],
            )
        self.path = present[self.name]

    def find_environment(self, name: str) -> Path | None:
        info = self._ask(["info"], {})
        if name == "base":
            return Path(info.get("root_prefix") or info["base environment"])
        places = (Path(folder, name) for folder in info.get("envs_dirs") or info.get("envs directories", ()))
        return next((place for place in places if (place / "conda-meta").is_dir()), None)

    def solve(self, arguments: Sequence[str], variables: Mapping[str, str]) -> Solution:
        answer = self._ask([arguments[0], "--dry-run", *arguments[1:]], variables)
        actions = answer.get("actions") or {}
        fetched = {entry["name"]: entry for entry in actions.get("FETCH", ())}
        linked = [_record(entry | fetched.get(entry["name"], {})) for entry in actions.get("LINK", ())]
        return Solution(
            Path(answer["prefix"]) if answer.get("prefix") else None,
            {record.name: record for record in linked},
            frozenset(entry["name"] for entry in actions.get("UNLINK", ())),
        )

    def _ask(self, arguments: Sequence[str], variables: Mapping[str, str]) -> Any:
        command = [self.path, arguments[0], "--json", *arguments[1:]]
        outcome = capture(command, timeout=_SOLVE_SECONDS, env=variables)
        try:
            answer = json.loads(outcome.stdout[max(outcome.stdout.find("{"), 0) :])
        except ValueError:
            answer = {}
        if outcome.code == 0 and answer:
            return answer
        log = sorted(answer.get("log_history", ()), key=lambda line: line["level"] not in ("error", "critical"))
        logged = [line["message"] for line in log]
        said = answer.get("message") or next(iter(logged), "") or outcome.stderr or outcome.stdout * (not answer)
        said = said.partition("To search for alternate channels")[0]
        problems = [_PLAINER.get(line, line) for line in answer.get("solver_problems", ())]
        lines = _gist(said.rpartition("Could not solve for environment specs\n")[2].splitlines()) or problems
        if problems or _UNSOLVABLE.search(f"{answer.get('exception_name')} {said}"):
            error = UnsolvableError(f"{self.name} cannot solve the request", lines)
            error.missing = frozenset([*answer.get("packages", ()), *_MISSING.findall(said)])
            raise error
        if "usage:" in said or "not expected:" in said:
            raise UsageError(f"{self.name} does not take these options", _gist(said.splitlines()[::-1])[:2])
        raise SmartinstallError(f"{self.name} {'failed' if outcome.code else 'gave no answer'}", lines[:4])


def _record(entry: Mapping[str, Any]) -> Record:
    build, url = entry.get("build") or entry["build_string"], entry.get("url")
    return Record(entry["name"], entry["version"], build, url and without_tokens(url), entry.get("sha256"))


def _gist(lines: Iterable[str]) -> list[str]:
    kept = [without_tokens(line.rstrip())[:200] for line in lines if line.strip()]
    return kept if len(kept) <= _SHOWN_LINES else [*kept[: _SHOWN_LINES - 1], "..."]
