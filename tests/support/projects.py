"""Source projects with a build back end of their own, so that building needs no index."""

import hashlib
import io
import tarfile
from dataclasses import dataclass
from functools import cached_property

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


class Archive:
    """Such an archive for an index. Its build runs `guard` first."""

    version, requires_python, yanked = "1.0", "", False

    def __init__(self, folder, name, guard):
        sdist(folder, name, [], guard)
        self.name, self.filename = name, f"{name}-1.0.tar.gz"
        self.data = (folder / self.filename).read_bytes()
        self.sha256 = hashlib.sha256(self.data).hexdigest()


@dataclass(eq=False)
class Source:
    """A source archive for an index, which fails if it is built. With `requires` None, it has no metadata to tell."""

    name: str
    version: str
    requires: list | None = None
    ending: str = "gz"
    requires_python = ""
    yanked = False

    @property
    def filename(self):
        return f"{self.name}-{self.version}.tar.{self.ending}"

    @cached_property
    def data(self):
        files = {
            "PKG-INFO": f"Metadata-Version: 1.1\nName: {self.name}\nVersion: {self.version}\n",
            "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n',
            "backend.py": "import os\nopen(os.environ['BUILD_MARK'], 'w').close()\nraise SystemExit('built')\n",
        }
        if self.requires is not None:
            listed = {f"{self.name}.egg-info/requires.txt": "\n".join(self.requires)} if self.requires else {}
            files |= {f"{self.name}.egg-info/SOURCES.txt": "\n".join([*files, *listed]), **listed}
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode=f"w:{self.ending}") as archive:
            for name, text in files.items():
                member = tarfile.TarInfo(f"{self.name}-{self.version}/{name}")
                member.size = len(text)
                archive.addfile(member, io.BytesIO(text.encode()))
        return buffer.getvalue()

    @cached_property
    def sha256(self):
        return hashlib.sha256(self.data).hexdigest()
