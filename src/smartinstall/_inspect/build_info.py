"""Tell a build's variant and GPU targets from the small files in which frameworks record them."""

import re
from collections.abc import Iterable

from .._model.text import numbers
from .._model.variant import Variant

# Below a package's top folder.
BUILD_FILES = ("version.py", "include/ATen/cuda/CUDAConfig.h", "cpp_lib.json")

_LABEL = re.compile(r"""^__version__\s*=\s*['"][^'"+]*\+([\w.]+)""", re.M)
_COMPILER = re.compile(r'"cuda": ([0-9]{2})0([0-9])')  # xformers' 1208
_RELEASE = re.compile(r"""^(cuda|hip)\b[^=\n]{0,40}=\s*(?:None|['"]([0-9]+\.[0-9]+))""", re.M)
_GENCODE = re.compile(r"code=(sm|compute)_([0-9]{1,3})([0-9])([af]?)")
_ARCH_LIST = re.compile(r'"TORCH_CUDA_ARCH_LIST": "([^"]*)"')


def read_build_files(files: Iterable[bytes]) -> tuple[str, tuple[str, ...]]:
    """The variant (or nothing) and the CUDA targets. The files are matched as text, never run."""
    text = "\n".join(data.decode(errors="replace") for data in files)
    label, releases = _LABEL.search(text), dict(_RELEASE.findall(text))
    variant = Variant.mentioned_in(label[1]) if label else None
    if compiler := _COMPILER.search(text):
        variant = Variant("cu", (int(compiler[1]), int(compiler[2])))
    if variant is None and releases:
        cuda, hip = releases.get("cuda", ""), releases.get("hip")
        variant = Variant.parse(f"cu{cuda.replace('.', '')}" if cuda else f"rocm{hip}" if hip else "cpu")
    flags = _GENCODE.findall(text)
    targets = [f"{major}.{minor}{suffix}{'+PTX' * (code == 'compute')}" for code, major, minor, suffix in flags]
    for arch_list in _ARCH_LIST.findall(text):
        targets += re.findall(r"[0-9]{1,3}\.[0-9][af]?(?:\+PTX)?", arch_list)
    return str(variant or ""), tuple(sorted(set(targets), key=lambda target: (numbers(target), target)))


def gfx_targets(filenames: Iterable[str]) -> tuple[str, ...]:
    """The AMD GPUs for which a wheel bundles rocBLAS kernels."""
    kernels = " ".join(name for name in filenames if "/rocblas/library/" in name)
    return tuple(sorted(set(re.findall(r"gfx[0-9a-f]{3,4}", kernels))))
