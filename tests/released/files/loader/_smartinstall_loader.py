"""Written by smartinstall. It lets GPU builds find NVIDIA's wheels, and gives them the variables that they need.

Python imports this module as it starts, so nothing is done until a package in `PACKAGES` is imported. A library that is
loaded already satisfies a later request for its name, on Linux and on Windows. This has to work on Python 3.7.
"""

import os
import sys

SITE = os.path.dirname(os.path.abspath(__file__))
KFD_NODES = "/sys/class/kfd/kfd/topology/nodes"
OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"


class Finder:
    """Finds a module as Python would, and prepares for it only if it is then imported and not just looked for."""

    def __init__(self) -> None:
        self.waiting = {module for package in PACKAGES.values() for module in package["modules"]}

    def find_spec(self, name: str, path: "Sequence[str] | None" = None, target: object = None) -> "ModuleSpec | None":
        if name not in self.waiting:
            return None
        from importlib.machinery import PathFinder

        spec = PathFinder.find_spec(name, path)
        if spec is None or spec.loader is None:
            return None
        loader = spec.loader

        def create_module(spec: "ModuleSpec") -> object:
            del loader.create_module
            self.waiting.discard(name)
            for package in PACKAGES.values():
                if name in package["modules"] and is_installed(package):
                    prepare(package)
            return loader.create_module(spec)

        vars(loader)["create_module"] = create_module
        return spec


def is_installed(package: "dict[str, Any]") -> bool:
    """pip and uv remove a distribution without telling us, and another may then provide the same module."""
    folder, start = os.path.split(os.path.join(SITE, package["metadata"]))
    return os.path.isdir(folder) and any(name.startswith(start) for name in os.listdir(folder))


def prepare(package: "dict[str, Any]") -> None:
    for name, value in package["variables"].items():
        os.environ.setdefault(name, value.replace("{site}", SITE))
    if package["gfx_overrides"] and not any(name.startswith(OVERRIDE) for name in os.environ):
        os.environ.update(gfx_variables(package["gfx_overrides"]))
    for file in package["libraries"]:
        load(os.path.join(SITE, file))


def load(path: str) -> None:
    """A library that does not load is left for the package to report, as it may not need that one."""
    try:
        import ctypes

        if not is_loaded(os.path.basename(path)):
            ctypes.CDLL(os.path.normpath(path))
    except (ImportError, OSError):
        pass


def is_loaded(name: str) -> bool:
    import ctypes

    if sys.platform == "win32":
        return bool(ctypes.windll.kernel32.GetModuleHandleW(name))
    with open("/proc/self/maps", "rb") as maps:
        return os.fsencode("/" + name) in maps.read()


def gfx_variables(overrides: "dict[str, str]") -> "dict[str, str]":
    """The variables under which AMD cards run a relative's code. `overrides` has the relative of each such card.

    The cards are read now, as the environment may have been made on another machine. ROCm applies the plain variable
    to every card, so each of the others is given its own version.
    """
    cards = {}
    for node in os.listdir(KFD_NODES) if os.path.isdir(KFD_NODES) else ():
        try:
            with open(os.path.join(KFD_NODES, node, "properties")) as file:
                number = int(dict(line.split()[:2] for line in file)["gfx_target_version"])
        except (OSError, LookupError, ValueError):  # the node belongs to another job, or the kernel is old
            continue
        if number:
            cards[node] = "%d.%d.%d" % (number // 10000, number // 100 % 100, number % 100)
    shared = next((overrides[version] for version in sorted(cards.values()) if version in overrides), None)
    if shared is None:
        return {}
    versions = {node: overrides.get(version, version) for node, version in cards.items()}
    others = {OVERRIDE + "_" + node: version for node, version in versions.items() if version != shared}
    return {OVERRIDE: shared, **others}


def start() -> None:
    """Our finder goes just before Python's own, so that other tools' import hooks keep their precedence."""
    if not any(isinstance(finder, Finder) for finder in sys.meta_path):
        names = [getattr(finder, "__name__", "") for finder in sys.meta_path]
        sys.meta_path.insert(names.index("PathFinder") if "PathFinder" in names else 0, Finder())


TYPE_CHECKING = False  # importing `typing` would slow every start of Python
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from typing import Any

PACKAGES: "dict[str, dict[str, Any]]" = {}
PACKAGES = {'gpu-engine': {'metadata': 'gpu_engine-', 'modules': ['gpu_engine'], 'libraries': ['nvidia/cublas/lib/libcublas.so.11'], 'wheels': ['nvidia-cublas-cu11'], 'variables': {}, 'gfx_overrides': {}, 'named': ()}, 'tensorflow': {'metadata': 'tensorflow-', 'modules': ['tensorflow'], 'libraries': ['nvidia/cublas/lib/libcublas.so.11', 'nvidia/cufft/lib/libcufft.so.10'], 'wheels': ['nvidia-cublas-cu11', 'nvidia-cuda-nvcc-cu11', 'nvidia-cufft-cu11'], 'variables': {'XLA_FLAGS': '--xla_gpu_cuda_data_dir="{site}/nvidia/cuda_nvcc"'}, 'gfx_overrides': {}, 'named': ['nvidia-cufft-cu11']}, 'torch': {'metadata': 'torch-', 'modules': ['functorch', 'torch', 'torchgen'], 'libraries': (), 'wheels': (), 'variables': {}, 'gfx_overrides': {'10.3.1': '10.3.0'}, 'named': ()}}
