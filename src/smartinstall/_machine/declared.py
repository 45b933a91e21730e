"""The machine that `--machine` and `--driver` describe."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from .._model.errors import UsageError
from .._model.text import listed
from .._model.variant import CPU, Variant
from . import cuda, fleet, names, normalize, products
from .drivers import Detect, accepts_driver, with_driver
from .model import Gpu, Machine, Target
from .products import Product
from .profile import read_profile

_MACS = {"osx-arm64": "aarch64", "osx-x86_64": "x86_64"}
# The majors that a tag may have. They leave room for years of releases, and catch slips like rocm64.
_MAJORS = {"cu": range(8, 17), "rocm": range(3, 20)}


def declare(values: Sequence[str], driver: str | None, base: Machine, detect: Detect | None = None) -> Target:
    """One target for all the --machine `values`. `base` supplies what they leave open, such as the Python.

    With `detect`, a named GPU that is in this computer gets this computer's driver.
    """
    if driver and not normalize.driver(driver):
        raise UsageError(f"--driver {driver!r} is not an NVIDIA driver version such as 580 or 550.54.15")
    members = {value: _parse_machine(value.strip(), base) for value in values}
    if driver and not any(map(accepts_driver, members.values())):
        raise UsageError("--driver is an NVIDIA driver's version, but --machine names no NVIDIA GPU")
    members = {value: with_driver(member, driver, detect) for value, member in members.items()}
    return fleet.merge(members) if len(members) > 1 else members[values[0]]


def is_one_name(words: Sequence[str], base: Machine) -> bool:
    """Whether the words name one machine together, as RTX and 4090 do, and not one each."""

    def is_machine(value: str) -> bool:
        with suppress(UsageError):
            return bool(_parse_machine(value, base))
        return False

    return not all(map(is_machine, words)) and is_machine(" ".join(words))


def _parse_machine(value: str, base: Machine) -> Target:
    """Parse one --machine value. Tags and names come before files, so a stray file called `cpu` changes nothing."""
    word = value.lower()
    if word in _MACS:
        gpus = (Gpu(vendor="apple", name="Apple silicon"),) if word == "osx-arm64" else ()
        return Target(machine=Machine(os="macos", arch=_MACS[word], python=base.python, gpus=gpus), declared=True)
    if word == "tpu":
        host = Machine(os="linux", arch="x86_64", python=base.python, gpus=(Gpu(vendor="google", name="TPU"),))
        return Target(machine=host, declared=True, gpu_named=True)
    if not names.is_mac(word) and (hardware := _parse_hardware(value, base)):  # the Tesla M4 is tesla-m4
        return hardware
    # A profile may be called `windows` or `m2`, so a file of such a name comes before the system that it spells.
    if not os.path.isfile(value) and (named := _parse_with_system(word, base)):  # noqa: PTH113 (never raises)
        return named
    if word.endswith(".json") or "/" in value or os.sep in value or os.path.exists(value):  # noqa: PTH110
        return Target(machine=read_profile(Path(value)), declared=True)
    raise UsageError(f"--machine {value!r} is not a tag, a known GPU or a profile file; {_suggestion(word)}")


def _parse_hardware(value: str, base: Machine) -> Target | None:
    """The target for a tag or a GPU's name, in the system of `base`. None if `value` is neither."""
    tag = _parse_tag(value.lower())
    if tag == CPU:
        return Target(machine=base, variant=CPU, declared=True)
    if tag:
        return replace(_gpu_host(base), variant=tag)
    product = _parse_product(value)
    return _with_product(product, base) if product else None


def _parse_with_system(word: str, base: Machine) -> Target | None:
    if names.is_mac(word):
        return _parse_machine(names.APPLE_SILICON, base)
    name = names.parse_system_name(word)
    if name is None:
        return None
    if (name.os, name.arch) != (base.os, base.arch):
        libc = base.libc if name.os == base.os else None
        base = Machine(os=name.os, arch=name.arch, python=base.python, libc=libc)
    return _parse_hardware(name.hardware, base)


def _parse_tag(word: str) -> Variant | None:
    tag = Variant.parse(word)
    if tag and tag.kind in _MAJORS:
        return tag if tag.version[0] in _MAJORS[tag.kind] else None
    return tag if word in ("cpu", "xpu") else None


def _parse_product(value: str) -> Product | None:
    capability = normalize.capability(value)
    if capability:
        return Product("nvidia", "NVIDIA GPU", capability)
    gfx = normalize.gfx(value)
    if gfx:
        return Product("amd", "AMD GPU", gfx)
    found = products.find_by_name(value)
    if len(found) > 1:
        choices = listed((product.name.lower().replace(" ", "-") for product in found), "or")
        raise UsageError(f"--machine {value!r} could be several GPUs: say {choices}")
    return found[0] if found else None


def _suggestion(word: str) -> str:
    from difflib import get_close_matches

    cuda_tags = [str(Variant("cu", release)) for release in cuda.releases()]
    if (name := names.parse_system_name(word)) and word.endswith(name.hardware):
        return f"after {word.removesuffix(name.hardware)} comes a GPU or a tag; {_suggestion(name.hardware)}"
    known = ["cpu", "xpu", "tpu", "windows", *_MACS, *cuda_tags, "rocm6.4", "rocm7.2", *products.known_names()]
    endings = [name for name in known if len(word) > 3 and name.endswith(word)]  # 4090
    close = endings or get_close_matches(word[:100], known, n=1, cutoff=0.76)
    if close:
        return f"did you mean {close[0]}?"
    return "examples are cpu, cu126, rocm6.4, h100, sm_86, gfx1100, m2, windows-rtx3060, g5.xlarge and node.json"


def _gpu_host(base: Machine, *, arm: bool = False) -> Target:
    """A target to put a named GPU in: `base`, or Linux if that GPU cannot be in such a system."""
    if arm and (base.os, base.arch) != ("linux", "aarch64"):
        machine = Machine(os="linux", arch="aarch64", python=base.python)
    elif base.os == "macos":
        machine = Machine(os="linux", arch="x86_64", python=base.python)
    else:
        return Target(machine=base, declared=True, gpu_named=True)
    assumption = f"Assuming {machine}, since this system cannot hold such a GPU"
    return Target(machine=machine, declared=True, gpu_named=True, assumptions=(assumption,))


def _with_product(product: Product, base: Machine) -> Target:
    is_jetson = any(jetson.arch == product.arch for jetson in products.jetsons())
    host = _gpu_host(base, arm=is_jetson or products.is_superchip(product))
    gpu = Gpu(vendor=product.vendor, name=product.name, arch=product.arch, pci_id=product.pci_id)
    return replace(host, machine=replace(host.machine, gpus=(gpu,)))
