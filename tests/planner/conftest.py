"""The whole graph, with real uv against an index on loopback. The hardware and the packages are stand-ins."""

import re
from pathlib import Path
from urllib.parse import unquote

import pytest
from support import world


class Rewriter:
    """Rewrites in.txt to out.txt."""

    def __init__(self, cli, index, profile):
        self._cli, self._index, self._profile = cli, index, profile

    def __call__(self, lines, *arguments, machine=world.CPU):
        Path("in.txt").write_text("".join(f"{line}\n" for line in lines.split(" | ")))
        Path("out.txt").unlink(missing_ok=True)
        options = ["--machine", self._profile(machine), *self._index.options, *arguments]
        return self._cli("rewrite", "in.txt", "-o", "out.txt", *options)

    def result(self, name="out.txt"):
        """What pip acts on, with each URL shortened to its version."""
        lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in Path(name).read_text().splitlines())
        return [re.sub(r"@ \S+/\w+-([^-]+)-\S+#sha256=\w{64}", r"@ \1", unquote(line)) for line in lines if line]


@pytest.fixture
def rewrite(cli, index, profile, hardware):
    return Rewriter(cli, index, profile)
