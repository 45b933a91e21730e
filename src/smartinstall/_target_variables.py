"""A target as the environment variables by which smartinstall and other tools take it."""

from ._catalog.tag import gpu_groups, machine_tag
from ._machine.model import Target, cuda_level
from ._model.text import dotted, numbers
from ._model.variant import CPU, Variant


def variables(target: Target) -> dict[str, str]:
    """Always all of them, so that none is left over from another machine."""
    machine, tag = target.machine, machine_tag(target)
    variant = Variant.parse(tag) or CPU
    gpus = next((group for group in gpu_groups(machine) if group[0].vendor == variant.vendor), ())
    archs = sorted({gpu.arch for gpu in gpus if gpu.arch and not gpu.problem}, key=numbers)
    cuda = variant.kind == "cu"
    # A GPU with its driver says more than a tag, which would hold later releases to this variant.
    names = [f"sm_{arch.replace('.', '')}" if cuda else arch for arch in archs]
    return {
        "SMARTINSTALL_MACHINE": " ".join([*names, *[tag] * bool(target.variant or not names)]),
        "SMARTINSTALL_DRIVER": (machine.nvidia_driver or "") if cuda else "",
        "UV_TORCH_BACKEND": str(variant),
        "CONDA_OVERRIDE_CUDA": dotted(cuda_level(machine) or variant.version) if cuda else "",
        "TORCH_CUDA_ARCH_LIST": ";".join(archs) if cuda else "",
        "PYTORCH_FLAVOR": str(variant if cuda else CPU),  # DJL has no other kinds
    }
