"""Find in a log the distribution at fault, so that one symptom serves every package."""

import re

from packaging.utils import canonicalize_name

from .context import DoctorContext
from .logs import Log
from .modules import owner_of
from .symptoms import shared_data

# A compiled module that the loader complains of. It is named by its top folder, or else by itself.
_COMPILED_FILE = re.compile(r"(?<![^\s'\"(:])([^\s'\"(:]{1,400}?)(?:\.[\w-]{1,40})?\.so: undefined symbol")
_WINDOWS_MODULE = re.compile(r"DLL load failed while importing (\w{1,80})", re.I)
_FRAME_PATH = re.compile(r"File \"?([^\"\n]{1,500}?\.py)\b")
_BELOW_PACKAGES = re.compile(r"(?:site|dist)-packages>?/(\w+)")
_LOADS_FOR_OTHERS = re.compile(
    r"-packages/(?:torch/(?:_ops|_classes|_library|library|autograd/function)|pkg_resources)\b"
)


def distribution_of(module: str, doctor: DoctorContext) -> str:
    """The installed one that has this module, else the one that is known to, else its namesake."""
    top = module.partition(".")[0]
    if owner := owner_of(top, doctor.distributions):
        return owner.name
    return shared_data().modules.get(top.lower()) or canonicalize_name(top.strip("_"))


def is_known_module(module: str, log: Log, doctor: DoctorContext) -> bool:
    """Whether it is a distribution's for sure, and not the program's own or Python's."""
    top = module.partition(".")[0]
    is_listed = top.lower() in shared_data().modules or canonicalize_name(top) in shared_data().well_known
    is_in_catalog = doctor.catalog.member(canonicalize_name(top)) is not None
    return is_listed or is_in_catalog or top in log.modules or owner_of(top, doctor.distributions) is not None


def find_culprit(log: Log, doctor: DoctorContext) -> str:
    """The distribution whose file failed to load, or else that of the innermost frame. Empty for the user's code."""
    text = re.sub(r"\\+", "/", log.text[-(2**16) :])
    files = _COMPILED_FILE.findall(text)
    frames = [path for path in _FRAME_PATH.findall(text) if not _LOADS_FOR_OTHERS.search(path)]
    frames = [path for path in frames if not re.search(r"/(?:importlib|ctypes)/", path)]
    modules = [*(_module_of(path, log, doctor) for path in files), *_WINDOWS_MODULE.findall(text)]
    modules = [module for module in modules if module and is_known_module(module, log, doctor)]
    modules += [_module_of(path, log, doctor) for path in frames[-1:]]
    return distribution_of(modules[0], doctor) if modules and modules[0] else ""


def _module_of(path: str, log: Log, doctor: DoctorContext) -> str:
    """Its top module. Outside site-packages, as in a checkout, only a name that is known tells."""
    if found := _BELOW_PACKAGES.search(path):
        return found[1]
    *folders, name = path.split("/")
    # A file of the user's own may be called anything, so only a compiled one's name counts.
    names = folders if name.endswith(".py") else [*folders, name]
    return next((each for each in reversed(names) if each.isidentifier() and is_known_module(each, log, doctor)), "")
