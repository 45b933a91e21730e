"""A machine as JSON: what `detect --json` writes and `--machine FILE` reads."""

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, NoReturn

from .._model.errors import UsageError
from .._model.text import printable
from .._system.files import read_bytes
from . import products, spelling
from .model import Gpu, Machine

FORMAT = 1
_SIZE_LIMIT = 2**20

_Spelling = Callable[[str], str | None]
_GPU_ARCHS: dict[str, tuple[_Spelling, str]] = {
    "nvidia": (spelling.capability, 'a compute capability such as "8.6"'),
    "amd": (spelling.gfx, 'a target such as "gfx1100"'),
}


def to_profile(machine: Machine) -> dict[str, Any]:
    profile = {"format": FORMAT, **_stated(asdict(machine))}
    if machine.gpus:
        profile["gpus"] = [_stated(asdict(gpu)) for gpu in machine.gpus]
    if machine.cpu_features is not None:  # even if empty: an absent list means a current CPU
        profile["cpu_features"] = list(machine.cpu_features)
    return profile


def _stated(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value}


def read_profile(path: Path) -> Machine:
    try:
        data = json.loads(read_bytes(path, _SIZE_LIMIT))
    except (ValueError, RecursionError) as error:
        raise UsageError(printable(f"{path} is not a JSON machine profile: {error}")) from None
    return from_profile(data, str(path))


def from_profile(data: object, origin: str) -> Machine:
    """The machine in decoded JSON. Errors name `origin` and the field."""
    profile = _Field(data, origin)
    _check_format(profile["format"])
    features = profile["cpu_features"]
    return Machine(
        os=profile["os"].required(spelling.system, '"linux", "windows" or "macos"'),
        arch=profile["arch"].required(spelling.arch, 'an architecture such as "x86_64" or "aarch64"'),
        python=profile["python"].required(spelling.python, 'a version such as "3.12"'),
        libc=profile["libc"].optional(spelling.libc, 'a library such as "glibc 2.35" or "musl 1.2"'),
        os_version=profile["os_version"].optional(spelling.version, 'a version such as "14.6"'),
        gpus=tuple(map(_gpu, profile["gpus"].items())),
        nvidia_driver=profile["nvidia_driver"].optional(spelling.driver, 'a version such as "580.95.05"'),
        cuda_level=profile["cuda_level"].optional(spelling.cuda_release, 'a release such as "12.6"'),
        cuda_toolkit=profile["cuda_toolkit"].optional(spelling.cuda_release, 'a release such as "11.7"'),
        cpu_features=None
        if features.value is None
        else tuple(item.required(spelling.cpu_feature, 'a name such as "avx2"') for item in features.items()),
        rosetta=profile["rosetta"].flag(),
        wsl=profile["wsl"].flag(),
        jetson_l4t=profile["jetson_l4t"].optional(spelling.version, 'a version such as "36.4"'),
    )


def _check_format(field: "_Field") -> None:
    if field.value is None:
        return
    if type(field.value) is not int or field.value < 1:
        field.refuse(str(FORMAT))
    if field.value > FORMAT:
        field.refuse(str(FORMAT), "; upgrade smartinstall to read a newer profile")


def _gpu(entry: "_Field") -> Gpu:
    vendor = entry["vendor"].required(spelling.vendor, '"nvidia", "amd", "intel" or "apple"')
    name = entry["name"].optional(spelling.prose, "a short line of text") or f"{vendor.upper()} GPU"
    pci_id = entry["pci_id"].optional(spelling.pci_id, 'four hex digits such as "56a0"')
    arch = None
    if vendor in _GPU_ARCHS:
        arch = entry["arch"].optional(*_GPU_ARCHS[vendor]) or products.identify(vendor, name, pci_id)
    elif vendor == "intel" and not pci_id:
        pci_id = next((product.pci_id for product in products.meant_by(name)), None)
    problem = entry["problem"].optional(spelling.prose, "a short line of text")
    return Gpu(vendor=vendor, name=name, arch=arch, pci_id=pci_id, problem=problem)


class _Field:
    """A JSON value that knows its place, so that a refusal can name it. Null is the same as absent."""

    def __init__(self, value: object, origin: str, place: str = "") -> None:
        self.value, self._origin, self._place = value, origin, place

    def __getitem__(self, key: str) -> "_Field":
        if not isinstance(self.value, dict):
            self.refuse("an object")
        return _Field(self.value.get(key), self._origin, f"{self._place}.{key}".lstrip("."))

    def items(self) -> list["_Field"]:
        if not isinstance(self.value, list | None):
            self.refuse("a list")
        return [_Field(item, self._origin, f"{self._place}[{n}]") for n, item in enumerate(self.value or ())]

    def flag(self) -> bool:
        if not isinstance(self.value, bool | None):
            self.refuse("true or false")
        return bool(self.value)

    def required(self, spell: _Spelling, expected: str) -> str:
        # Numbers are refused because JSON reads Python 3.10 as 3.1.
        text = spell(self.value) if isinstance(self.value, str) else None
        return text or self.refuse(expected, "; put it in quotes" if type(self.value) in (int, float) else "")

    def optional(self, spell: _Spelling, expected: str) -> str | None:
        return None if self.value in (None, "") else self.required(spell, expected)

    def refuse(self, expected: str, advice: str = "") -> NoReturn:
        if isinstance(self.value, dict | list):
            found = "an object" if isinstance(self.value, dict) else "a list"
        else:
            found = "missing" if self.value is None else json.dumps(self.value)[:60]
        subject = self._place or "the profile"
        raise UsageError(printable(f"{self._origin}: {subject} must be {expected}, but is {found}{advice}"))
