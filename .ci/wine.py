"""Run the tests on conda-forge's Python for Windows, under Wine. The arguments are pytest's.

Python, Wine's C: drive and the environment are kept between runs, in the folder that SMARTINSTALL_TEST_WINE names or
in the user's cache. Delete it to start again.
"""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
HOME = Path(os.environ.get("SMARTINSTALL_TEST_WINE") or CACHE / "smartinstall-wine").resolve()
BASE = HOME / "python"
PYTHON = r"C:\env\Scripts\python.exe"


def require(*programs: str) -> None:
    if missing := [name for name in programs if not shutil.which(name)]:
        sys.exit(f"The Windows tests need {' and '.join(missing)} on PATH.")


def on_drive_z(path: Path) -> str:
    """Wine shows this computer's files as drive Z:."""
    return "Z:" + str(path).replace("/", "\\")


def wine_variables() -> dict[str, str]:
    return {
        "WINEPREFIX": str(HOME / "prefix"),
        "WINEDEBUG": "-all",
        # No offer to download Mono or Gecko; no volume manager, which slows every os.stat; and Microsoft's C runtime,
        # which comes with this Python, before Wine's.
        "WINEDLLOVERRIDES": "mscoree=;mshtml=;mountmgr.sys=;ucrtbase=n,b",
        "WINEPATH": f"{on_drive_z(BASE)};{on_drive_z(BASE / 'Library' / 'bin')}",
        "KMP_AFFINITY": "disabled",  # torch's OpenMP asks for processor details that Wine lacks
    }


def pip_variables() -> dict[str, str]:
    """The index that pip uses here. The Windows pip looks for its configuration files in other places."""
    listing = subprocess.check_output([sys.executable, "-m", "pip", "config", "list"], text=True)
    settings = dict(line.split("=", 1) for line in listing.splitlines())
    variables = {}
    for section in ("global", "install", ":env:"):  # the last one wins, as in pip
        for name in ("index-url", "trusted-host", "cert", "proxy"):
            if value := settings.get(f"{section}.{name}"):
                variables["PIP_" + name.upper().replace("-", "_")] = ast.literal_eval(value)
    return variables


def wine(*command: str) -> None:
    """Run a Windows program, and exit with its status if it fails."""
    # Through a pipe, because Python under Wine does not start if its output is a file.
    with subprocess.Popen(
        ["wine", *command], cwd=ROOT, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as child:
        while output := child.stdout.read1():
            sys.stdout.buffer.write(output)
            sys.stdout.flush()
    if child.returncode:
        sys.exit(child.returncode)


def add_random_numbers() -> None:
    """uv imports ProcessPrng from a library that Wine 8 lacks. Link one that forwards to an older equivalent."""
    library = HOME / "prefix/drive_c/windows/system32/bcryptprimitives.dll"
    if library.exists():
        return
    require("ld")
    exports = HOME / "bcryptprimitives.def"
    exports.write_text("EXPORTS\nProcessPrng = advapi32.SystemFunction036\n")
    subprocess.run(["ld", "-m", "i386pep", "--dll", "--entry", "0", "-o", library, exports], check=True)


def create_environment() -> None:
    for folder in (BASE, HOME / "prefix"):  # of a run that was interrupted
        shutil.rmtree(folder, ignore_errors=True)
    HOME.mkdir(parents=True, exist_ok=True)
    create = ["micromamba", "create", "--yes", "--quiet", "--prefix", str(BASE), "--platform", "win-64"]
    subprocess.run([*create, "--override-channels", "--channel", "conda-forge", "python=3.11"], check=True)
    wine("winecfg", "-v", "win10")
    add_random_numbers()
    wine(on_drive_z(BASE / "python.exe"), "-m", "venv", r"C:\env")
    wine(PYTHON, "-m", "pip", "install", "--quiet", "pip>=25.1")  # for --group
    # Poetry has an environment of its own, and only its command is put on PATH.
    wine(PYTHON, "-m", "venv", r"C:\poetry")
    wine(r"C:\poetry\Scripts\python.exe", "-m", "pip", "install", "--quiet", "poetry")
    shutil.copy(HOME / "prefix/drive_c/poetry/Scripts/poetry.exe", BASE)


def main() -> None:
    require("wine", "micromamba")
    os.environ.update(wine_variables() | pip_variables())
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # the tests start Python thousands of times
    ready = HOME / "ready"
    if not ready.exists():
        create_environment()
        ready.touch()
    wine(PYTHON, "-m", "pip", "install", "--quiet", "--group", "test", ".")
    wine(PYTHON, "-m", "pytest", "-n", "auto", *sys.argv[1:])


if __name__ == "__main__":
    main()
