"""The x86 instruction sets that some builds cannot run without."""

from collections.abc import Collection

_FEATURES = ("sse4_2", "avx", "avx2", "avx512f", "fma")


def features(arch: str, flags: Collection[str]) -> tuple[str, ...] | None:
    """Those among the CPU's `flags`; None off x86, or if the system listed none."""
    if not flags or arch not in ("x86_64", "x86"):
        return None
    return tuple(feature for feature in _FEATURES if feature in flags)
