"""Imports run one way, down the table in docs/developing.md."""

import ast
import re
from pathlib import Path

import smartinstall

PACKAGE = Path(smartinstall.__file__).parent
TABLE = (Path(__file__).parent.parent / "docs" / "developing.md").read_text(encoding="utf-8")


def test_no_part_imports_one_above_it():
    order = re.findall(
        r"`(_\w+)`", " ".join(line.split("|")[1] for line in TABLE.splitlines() if line.startswith("| `_"))
    )
    assert {path.name for path in PACKAGE.iterdir() if (path / "__init__.py").exists()} <= set(order)
    upward = []
    for path in PACKAGE.rglob("*.py"):
        parts = path.relative_to(PACKAGE).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom) and node.level == len(parts) and parts[0] in order:
                imported = (node.module or node.names[0].name).partition(".")[0]
                upward += [(path.name, imported)] * (imported in order[: order.index(parts[0])])
    assert upward == []
