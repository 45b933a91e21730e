"""Run by the target interpreter, Python 3.7 or later, to describe itself as JSON."""

import json
import os
import platform
import site
import sys
import sysconfig


def describe():  # type: ignore[no-untyped-def]
    version = sys.implementation.version
    return {
        "executable": sys.executable,
        "prefix": sys.prefix,
        "paths": [path for path in sys.path if path and os.path.isdir(path)],  # noqa: PTH112
        "site": sysconfig.get_paths()["purelib"],
        "platform_site": sysconfig.get_paths()["platlib"],
        "user_site": site.getusersitepackages() if getattr(site, "ENABLE_USER_SITE", False) else "",
        "base_prefix": sys.base_prefix,
        "stdlib": sysconfig.get_paths()["stdlib"],
        "platform": sysconfig.get_platform(),
        "host_type": sysconfig.get_config_var("HOST_GNU_TYPE") or "",
        "bits": 64 if sys.maxsize > 2**32 else 32,
        "free_threaded": bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
        "markers": {
            "implementation_name": sys.implementation.name,
            "implementation_version": "%d.%d.%d" % version[:3],
            "os_name": os.name,
            "platform_machine": platform.machine(),
            "platform_python_implementation": platform.python_implementation(),
            "platform_release": platform.release(),
            "platform_system": platform.system(),
            "platform_version": platform.version(),
            "python_full_version": platform.python_version(),
            "python_version": "%d.%d" % sys.version_info[:2],
            "sys_platform": sys.platform,
        },
    }


if __name__ == "__main__":
    print("\n" + json.dumps(describe() if sys.version_info >= (3, 7) else None))  # type: ignore[no-untyped-call]
