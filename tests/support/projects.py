"""Source projects with a build back end of their own, so that building needs no index."""

import tarfile

from .wheels import Wheel

BACKEND = """
import pathlib, shutil
def build_wheel(folder, config_settings=None, metadata_directory=None):
    {guard}
    return pathlib.Path(shutil.copy(next(pathlib.Path().glob("*.whl")), folder)).name
build_editable = build_wheel
"""


def project(folder, requires, guard="pass", name="built"):
    """A project whose requirements only its build back end knows."""
    wheel = Wheel(name, "1.0", requires)
    folder.mkdir()
    (folder / wheel.filename).write_bytes(wheel.data)
    (folder / "backend.py").write_text(BACKEND.format(guard=guard))
    (folder / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    return folder


def sdist(folder, name, requires, guard="pass"):
    """Put such a project's archive into `folder`."""
    stem = f"{name.replace('-', '_')}-1.0"
    with tarfile.open(folder / f"{stem}.tar.gz", "w:gz") as archive:
        archive.add(project(folder / stem, requires, guard, name), stem)
