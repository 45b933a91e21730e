"""Whether this is a container, and which GPU runtime its image was made with."""

import os
import re
from pathlib import Path

from .._model.variant import Variant
from .sources import find, read

_MARKER_FILES = (".dockerenv", "run/.containerenv", ".singularity.d")
_MARKER_VARIABLES = ("container", "KUBERNETES_SERVICE_HOST")
_RUNTIMES = re.compile(r"docker|buildkit|buildah|containerd|containers/storage|libpod|kubepods")
# A user's shell may set CUDA_VERSION, but only NVIDIA's images set these.
_CUDA_IMAGE_VARIABLES = ("NV_CUDA_CUDART_VERSION", "NVIDIA_REQUIRE_CUDA")


def is_inside(root: Path) -> bool:
    if any(map(os.environ.get, _MARKER_VARIABLES)) or any(find(root, name) for name in _MARKER_FILES):
        return True
    # BuildKit leaves no marker, but the root file system is mounted from its store.
    mounts = read(root / "proc/self/mountinfo").splitlines()
    root_mounts = [mount for mount in mounts if mount.split()[4:5] == ["/"]]
    return any(map(_RUNTIMES.search, [*root_mounts, read(root / "proc/1/cgroup")]))


def image_variant(root: Path) -> Variant | None:
    if not (is_inside(root) or any(map(os.environ.get, _CUDA_IMAGE_VARIABLES))):
        return None
    signs = [("cu", os.environ.get(name, "")) for name in ("CUDA_VERSION", *_CUDA_IMAGE_VARIABLES)]
    signs += [("rocm", os.environ.get("ROCM_VERSION", "")), ("rocm", read(root / "opt/rocm/.info/version"))]
    for kind, text in signs:
        if found := re.match(r"(?:cuda>=)?([0-9]{1,2})\.([0-9]{1,2})\b", text):
            return Variant(kind, (int(found[1]), int(found[2])))
    return None
