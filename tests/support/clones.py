"""Projects as a user finds them after `git clone`."""

import os
import shutil
import subprocess
import textwrap
from datetime import datetime

import pytest


def write_files(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
    return folder


def git(folder, *words, day="2020-01-01"):
    if not shutil.which("git"):
        pytest.skip("needs git")
    dated = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), f"{day}T12:00:00Z")
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *map(str, words)]
    variables = {**os.environ, **dated, "GIT_CONFIG_GLOBAL": os.devnull}
    return subprocess.run(command, cwd=folder, env=variables, check=True, capture_output=True, text=True).stdout.strip()


def commit(folder, day, files):
    """Write the files, and commit them on that day. Returns the commit. Without git, only their times tell the day."""
    write_files(folder, files)
    if not shutil.which("git"):
        moment = datetime.fromisoformat(f"{day}T12:00:00+00:00").timestamp()
        for name in files:
            os.utime(folder / name, (moment, moment))
        return ""
    git(folder, "init", "--quiet", "--initial-branch=main")
    git(folder, "add", "--", *files)
    git(folder, "commit", "--quiet", "--message", day, day=day)
    return git(folder, "rev-parse", "HEAD")
