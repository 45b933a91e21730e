"""Print what NVML knows, as JSON. It runs in a child process because a broken driver can hang or crash it."""

import json
from collections.abc import Callable
from typing import Any

import pynvml


def _optional(query: Callable[..., Any], *arguments: object) -> Any:
    try:
        return query(*arguments)
    except pynvml.NVMLError:  # an old driver, or a GPU in a mode that does not answer this
        return None


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value  # bytes before nvidia-ml-py 11.515


def _gpu(index: int) -> dict[str, Any]:
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    except pynvml.NVMLError as error:
        return {"error": str(error)}
    return {
        "name": _text(_optional(pynvml.nvmlDeviceGetName, handle) or ""),
        "capability": _optional(pynvml.nvmlDeviceGetCudaComputeCapability, handle),
    }


def _report() -> dict[str, Any]:
    try:
        pynvml.nvmlInit()
        return {
            "driver": _text(pynvml.nvmlSystemGetDriverVersion()),
            "cuda": _optional(pynvml.nvmlSystemGetCudaDriverVersion),
            "gpus": [_gpu(index) for index in range(pynvml.nvmlDeviceGetCount())],
        }
    except pynvml.NVMLError as error:
        return {"error": str(error)}


if __name__ == "__main__":
    print(json.dumps(_report()))
