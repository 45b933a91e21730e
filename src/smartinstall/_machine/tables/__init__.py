"""What is known of GPUs and drivers, whatever the framework. The facts are in the TOML files."""

from functools import cache
from pathlib import Path
from typing import Any

from ..._system.files import read_toml


@cache
def hardware_table(name: str) -> dict[str, Any]:
    return read_toml(Path(__file__).with_name(f"{name}.toml"))
