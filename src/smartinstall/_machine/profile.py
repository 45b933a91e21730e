"""A machine as JSON: what `detect --json` writes and `--machine FILE` reads."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, NoReturn

from .._model.errors import UsageError
from .._model.text import listed, printable
from .._system.files import read_bytes
from . import normalize, products
from .model import Gpu, Machine

FORMAT = 1
_SIZE_LIMIT = 2**20
_MACHINE_KEYS = tuple(field.name for field in fields(Machine) if field.compare)
KEYS = ("format", *_MACHINE_KEYS, "tag")  # `detect` adds the tag, for other programs
_GPU_KEYS = tuple(field.name for field in fields(Gpu))

_Normalizer = Callable[[str], str | None]
_GPU_ARCHS: dict[str, tuple[_Normalizer, str]] = {
    "nvidia": (normalize.capability, 'a compute capability such as "8.6"'),
    "amd": (normalize.gfx, 'a target such as "gfx1100"'),
}


def to_profile(machine: Machine) -> dict[str, Any]:
    profile = {"format": FORMAT, **_without_empty({key: getattr(machine, key) for key in _MACHINE_KEYS})}
    if machine.gpus:
        profile["gpus"] = [_without_empty(asdict(gpu)) for gpu in machine.gpus]
    if machine.cpu_features is not None:  # even if empty: an absent list means a current CPU
        profile["cpu_features"] = list(machine.cpu_features)
    return profile


def _without_empty(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value}


def read_profile(path: Path) -> Machine:
    try:
        data = json.loads(read_bytes(path, _SIZE_LIMIT))
    except (ValueError, RecursionError) as error:
        raise UsageError(printable(f"{path} is not a JSON machine profile: {error}")) from None
    return from_profile(data, str(path))


def from_profile(data: object, origin: str) -> Machine:
    """The machine in decoded JSON. Errors name `origin` and the field."""
    profile = _JsonValue(data, origin)
    _check_format(profile["format"])
    profile.check_keys(KEYS)
    return Machine(
        os=profile["os"].required(normalize.system, '"linux", "windows" or "macos"'),
        arch=profile["arch"].required(normalize.arch, 'an architecture such as "x86_64" or "aarch64"'),
        python=profile["python"].required(normalize.python, 'a version such as "3.12"'),
        libc=profile["libc"].optional(normalize.libc, 'a library such as "glibc 2.35" or "musl 1.2"'),
        os_version=profile["os_version"].optional(normalize.version, 'a version such as "14.6"'),
        gpus=tuple(map(_gpu, profile["gpus"].items())),
        nvidia_driver=profile["nvidia_driver"].optional(normalize.driver, 'a version such as "580.95.05"'),
        cuda_level=profile["cuda_level"].optional(normalize.cuda_release, 'a release such as "12.6"'),
        cuda_toolkit=profile["cuda_toolkit"].optional(normalize.cuda_release, 'a release such as "11.7"'),
        cpu_features=_cpu_features(profile["cpu_features"]),
        rosetta=profile["rosetta"].flag(),
        wsl=profile["wsl"].flag(),
        jetson_l4t=profile["jetson_l4t"].optional(normalize.version, 'a version such as "36.4"'),
    )


def _check_format(field: "_JsonValue") -> None:
    if field.value is None:
        return
    if type(field.value) is not int or field.value < 1:
        field.reject(str(FORMAT))
    if field.value > FORMAT:
        field.reject(str(FORMAT), "; upgrade smartinstall to read a newer profile")


def _cpu_features(field: "_JsonValue") -> tuple[str, ...] | None:
    if field.value is None:
        return None
    return tuple(item.required(normalize.cpu_feature, 'a name such as "avx2"') for item in field.items())


def _gpu(entry: "_JsonValue") -> Gpu:
    entry.check_keys(_GPU_KEYS)
    vendor = entry["vendor"].required(normalize.vendor, '"nvidia", "amd", "intel", "apple" or "google"')
    name = entry["name"].optional(normalize.printable_line, "a short line of text") or f"{vendor.upper()} GPU"
    pci_id = entry["pci_id"].optional(normalize.pci_id, 'four hex digits such as "56a0"')
    arch = None
    if vendor in _GPU_ARCHS:
        arch = entry["arch"].optional(*_GPU_ARCHS[vendor]) or products.find_architecture(vendor, name, pci_id)
    elif vendor == "intel" and not pci_id:
        pci_id = next((product.pci_id for product in products.find_by_name(name)), None)
    problem = entry["problem"].optional(normalize.printable_line, "a short line of text")
    return Gpu(vendor=vendor, name=name, arch=arch, pci_id=pci_id, problem=problem)


def _suggest_key(key: str, known: Sequence[str]) -> str:
    from difflib import get_close_matches

    words = set(re.split(r"[-_ ]", key.lower())) - {"version"}
    sharing_a_word = [name for name in known if words.intersection(name.split("_"))]
    close = get_close_matches(key.lower(), known, n=1, cutoff=0.75) or sharing_a_word
    if close:
        return f"did you mean {listed(map(json.dumps, close), 'or')}?"
    return f"the keys are {listed(known)}"


class _JsonValue:
    """A JSON value with its key path, such as `gpus[0].arch`, for errors to name. Null is the same as absent."""

    def __init__(self, value: object, origin: str, key_path: str = "") -> None:
        self.value, self._origin, self._key_path = value, origin, key_path

    def __getitem__(self, key: str) -> "_JsonValue":
        if not isinstance(self.value, dict):
            self.reject("an object")
        return _JsonValue(self.value.get(key), self._origin, f"{self._key_path}.{key}".lstrip("."))

    def check_keys(self, known: Sequence[str]) -> None:
        """Refuse an unknown key. With a mistyped key, a profile would describe another machine, such as a CPU."""
        if not isinstance(self.value, dict):
            self.reject("an object")
        for key in self.value:
            if key not in known:
                subject = self._key_path or "the profile"
                message = f"{self._origin}: {subject} has the unknown key {json.dumps(key[:60])}"
                raise UsageError(printable(f"{message}; {_suggest_key(key[:60], known)}"))

    def items(self) -> list["_JsonValue"]:
        if not isinstance(self.value, list | None):
            self.reject("a list")
        return [_JsonValue(item, self._origin, f"{self._key_path}[{n}]") for n, item in enumerate(self.value or ())]

    def flag(self) -> bool:
        if not isinstance(self.value, bool | None):
            self.reject("true or false")
        return bool(self.value)

    def required(self, normalizer: _Normalizer, expected: str) -> str:
        if type(self.value) in (int, float):  # JSON reads Python 3.10 as 3.1
            self.reject(expected, "; put it in quotes")
        text = normalizer(self.value) if isinstance(self.value, str) else None
        return text or self.reject(expected)

    def optional(self, normalizer: _Normalizer, expected: str) -> str | None:
        return None if self.value in (None, "") else self.required(normalizer, expected)

    def reject(self, expected: str, advice: str = "") -> NoReturn:
        if self.value is None:
            found = "missing"
        elif isinstance(self.value, dict):
            found = "an object"
        elif isinstance(self.value, list):
            found = "a list"
        else:
            found = json.dumps(self.value)[:60]
        subject = self._key_path or "the profile"
        raise UsageError(printable(f"{self._origin}: {subject} must be {expected}, but is {found}{advice}"))
