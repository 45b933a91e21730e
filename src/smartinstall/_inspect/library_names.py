"""The names of libraries, as they stand in paths and in the strings of a binary."""

import re
from collections.abc import Iterable

from .fat_binaries import Data

_NVIDIA = (
    r"(?:cuda|nvcuda|cudart|cublas|cublasLt|cudnn(?:_[a-z_]{1,40})?|cufftw?|cufile|cupti|curand|cusolver(?:Mg)?"
    r"|cusparse(?:Lt)?|cudss|cutensor|nccl|npp[a-z]{1,4}|nvblas|nvJitLink|nvfatbin|nvjpeg|nvrtc(?:-builtins)?|nvvm"
    r"|nvshmem_host|nvToolsExt|nvinfer(?:_[a-z_]{1,20})?|nvonnxparser)"
)
_MENTION = re.compile(
    rf"(?<![\w-])(?:lib{_NVIDIA}\.so(?:\.[0-9]{{1,4}}){{1,3}}|{_NVIDIA}(?:64)?(?:_[0-9]{{1,4}}){{1,2}}\.dll)\0".encode(),
    re.I,
)
_PLAIN_NAME = re.compile(rb"[!-~]{1,255}")
_LONGEST_MENTION = 80
_MOST_ENDINGS = 20_000


def plain_names(names: Iterable[bytes]) -> tuple[str, ...]:
    """The names without repeats. One that is not printable ASCII is left out, as they end up in messages."""
    return tuple(dict.fromkeys(name.decode() for name in names if _PLAIN_NAME.fullmatch(name)))


def mentions_in(data: Data, start: int, end: int) -> list[bytes]:
    """The names of NVIDIA's versioned libraries that end a C string between `start` and `end`."""
    names = []
    for ending in (b".so.", b".dll"):  # finding the endings first is a hundred times quicker than the pattern alone
        position = start
        for _ in range(_MOST_ENDINGS):
            position = data.find(ending, position, end)
            if position < 0:
                break
            around = data[max(start, position - _LONGEST_MENTION) : min(end, position + 20)]
            names += [found[0][:-1] for found in _MENTION.finditer(around)]
            position += len(ending)
    return names
