"""A companion that needs a GPU is refused where a compile would not help."""

import pytest
from support.repository import MemoryRepository, resolve_on
from support.wheels import LINUX, Wheel
from support.world import CPU, H100, PASCAL, mac, machine

from smartinstall import NoBuildError

TURING = machine("7.5", driver="580.95.05")


@pytest.fixture
def repository():
    sources = (Wheel("flash-attn", release, tag="py3-none-nowhere") for release in ("1.0.9", "2.8.3"))
    return MemoryRepository.with_torch(*sources)


@pytest.mark.parametrize("target", [CPU, PASCAL, TURING, mac("15.1"), "cpu", "xpu"])
def test_flash_attn_is_refused_where_it_cannot_run(repository, target):
    wheel = Wheel("flash-attn", "2.8.3+cu12torch2.7cxx11abiTRUE", ["torch"], LINUX)
    repository.add_vendor("expanded_assets/v2.8.3", wheel, index="flash-attn")
    with pytest.raises(NoBuildError) as refusal:
        resolve_on(repository, target, "torch flash-attn")
    assert refusal.value.hints[0] == (
        "flash-attn cannot run here: it needs torch on an NVIDIA GPU of compute capability 8.0 or later, or an AMD GPU."
    )
    assert "compile" not in " ".join(refusal.value.hints)


@pytest.mark.parametrize(
    ("target", "line"),
    [
        (H100, "flash-attn"),
        (machine("6.1", "8.6", driver="580.95.05"), "flash-attn"),
        (machine("gfx942"), "flash-attn"),
        ("cu126", "flash-attn"),
        (TURING, "flash-attn==1.0.9"),
        (CPU, "torch-scatter"),
    ],
)
def test_a_companion_that_can_run_is_compiled(repository, target, line):
    assert list(map(str, resolve_on(repository, target, f"torch {line}").to_compile)) == [line]
