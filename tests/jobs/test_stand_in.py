"""With nothing bound to hardware, smartinstall and the bare installer end with the same status and environment."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pip
import pytest
from support.installers import bare_command, skip_unless_installer_has
from support.projects import project, sdist
from support.server import Index
from support.wheels import Wheel

PYPROJECT = """
[project]
name = "mine"
version = "1"
dependencies = ["base<2"]
[project.optional-dependencies]
more = ["other"]
all = ["mine[more]", "app"]
[dependency-groups]
ml = ["app==1.0", {include-group = "lint"}]
lint = ["other"]
"""
SCRIPT = '# /// script\n# dependencies = ["app<2"]\n# ///\nimport app\n'
SOURCES = """
[project]
name = "bound"
version = "1"
dependencies = ["corp"]
[tool.uv.sources]
corp = {index = "private"}
[[tool.uv.index]]
name = "private"
url = "{private}"
explicit = true
"""

BASE, OTHER = Wheel("base", "1.0"), Wheel("other", "1.0")
FILES = {
    "r.txt": "app==1.0  # a comment\nother ; python_version > '3'\nnothing ; python_version < '3'\n",
    "nested.txt": "-r r.txt\n-c limits.txt\n",
    "limits.txt": "base<2\n",
    "backslash.txt": "-r sub\\r.txt\n",
    "quoted-backslash.txt": "-r 'sub\\r.txt'\n",
    "empty.txt": "",
    "comment.txt": "# nothing yet\n",
    "private.txt": "--index-url {private}\ncorp\n",
    "override.txt": "base==1.0\n",
    "exclude.txt": "base\n",
    "sha256.txt": f"base==1.0 --hash=sha256:{BASE.sha256}\n",
    "sha512.txt": f"base==1.0 --hash=sha512:{BASE.sha512}\n",
    "wrong-hash.txt": f"base==1.0 --hash=sha256:{'0' * 64}\n",
    "pyproject.toml": PYPROJECT,
    "sub/r.txt": "other\n",
    "sub/pyproject.toml": '[dependency-groups]\nml = ["base==1.0"]\n',
    "bound/pyproject.toml": SOURCES,
    "script.py": SCRIPT,
    "pylock.toml": 'lock-version = "1.0"\ncreated-by = "test"\n[[packages]]\nname = "other"\nversion = "1.0"\n'
    f'wheels = [{{path = "wheels/{OTHER.filename}", hashes = {{sha256 = "{OTHER.sha256}"}}}}]\n',
}

# Each is the arguments, after `before -> ` if something is installed first. NAME=VALUE words set variables,
# `<FILE` is the standard input, and a last word `fails` says that the installer does.
BOTH = [
    "app",
    "app==1.0",
    "App[Extra]",
    "'app>=1,!=2.0' other",
    "'app; python_version < \"3\"' other",
    "base===1.0",
    "preview",
    "--pre preview",
    "app --no-deps",
    "missing fails",
    "app==99 fails",
    "app==2.0 base==1.0 fails",
    "-r r.txt",
    "-rr.txt",
    "-r nested.txt",
    "-r empty.txt",
    "-r comment.txt",
    "app -c limits.txt",
    "-r {url}/files/remote.txt",
    "app -c {url}/files/limits.txt",
    "-r private.txt",
    "-r sha256.txt",
    "-r sha512.txt",
    "-r wrong-hash.txt fails",
    "--require-hashes app fails",
    "--group ml",
    "--group ml -c limits.txt",
    "--group sub/pyproject.toml:ml",
    "-r pylock.toml",
    "wheels/other-1.0-py3-none-any.whl",
    "./build@2/other-1.0-py3-none-any.whl",
    "'base @ {url}/files/base-1.0-py3-none-any.whl'",
    "./built",
    "-e ./built",
    "--find-links sources from-source",
    "--no-index --find-links wheels other",
    "--no-index other fails",
    "--extra-index-url {private} corp",
    "--index {private} corp",
    "--only-binary :all: app",
    "--target out app",
    "--prefix out app",
    "--no-such-option app fails",
    "-qq --no-cache-dir app",
    "app==1.0 -> app",
    "app==1.0 -> -U app",
    "app -> base==1.0",
    "app==1.0 -> --force-reinstall app",
    "app -> --dry-run other",
]
ONLY_PIP = [
    "--ind {private} corp",
    "--extra {private} corp",
    "build@2/other-1.0-py3-none-any.whl",
    "--upg app fails",
    "'' app",
    "--only-deps app",
    "--requirements-from-script script.py",
    "--all-releases preview preview",
    "--report - app",
    "--dry-run --quiet --report - app",
    "--extra-index-url {url}/simple -r private.txt",
    "app==1.0 -> -I app==1.0",
    "PIP_CONSTRAINT=limits.txt app",
    "--user app fails",
]
ONLY_UV = [
    "--index private={private} corp",
    "--default-index private={private} corp",
    "--index {private} --index {url}/simple corp",
    "--extra-index-url {url}/simple --index {private} corp",
    "--index {private} --index-strategy unsafe-best-match corp",
    "UV_INDEX=private={private} corp",
    "-r pyproject.toml",
    "-r pyproject.toml --extra all",
    "-r pyproject.toml --all-extras",
    "-r bound/pyproject.toml",
    "-r script.py",
    "-r - <r.txt",
    "-r - <empty.txt",
    "app==2.0 --overrides override.txt",
    "app --excludes exclude.txt",
    "UV_CONSTRAINT=limits.txt app",
    "--directory sub -r r.txt",
    "--project sub --group ml",
    "-p {python} app",
    "-n --resolution lowest app",
    "--offline app fails",
    "--offline --no-index --find-links wheels other",
    "app==1.0 base==1.0 -> -P base app",
    "app==1.0 -> --reinstall-package app app",
    "app other -> --exact other",
    "app -> --check app",
    "app -> --check other fails",
]


# Absolute paths, which on Windows have a drive letter, and the backslashes that its users type.
BOTH += [
    "-r {folder}/nested.txt",
    "--group {folder}/sub/pyproject.toml:ml",
    "--no-index --find-links {folder}/wheels other",
    "'other @ {folder_url}/wheels/other-1.0-py3-none-any.whl'",
]
if sys.platform == "win32":
    BOTH += [r"-r '.\sub\r.txt'", r"'.\wheels\other-1.0-py3-none-any.whl'", r"-e '.\built'"]
    BOTH += ["-r quoted-backslash.txt"]
    ONLY_UV += ["-r backslash.txt fails"]  # in a file, a bare backslash is an escape


class Text:
    """A file for the index to serve."""

    def __init__(self, filename, text):
        self.filename, self.data = filename, text.encode()


@pytest.fixture(scope="module")
def indexes():
    public, private = Index().start(), Index().start()
    public.add(
        Wheel("app", "1.0", ["base", 'other; extra == "extra"']),
        Wheel("app", "2.0", ["base>=2", 'other; extra == "extra"']),
        *(
            BASE,
            Wheel("base", "2.0"),
            OTHER,
            Wheel("corp", "99.0"),
            Wheel("preview", "1.0"),
            Wheel("preview", "2.0rc1"),
        ),
    )
    private.add(Wheel("corp", "1.0"))
    public.publish("/files", Text("remote.txt", "-c limits.txt\napp\n"))
    public.publish("/files", Text("limits.txt", FILES["limits.txt"]))
    yield {"url": public.url, "private": f"{private.url}/simple"}
    public.close()
    private.close()


@pytest.fixture(scope="module")
def pip_folder(tmp_path_factory):
    """A folder with pip alone. Named in a .pth file, it is the environment's own pip, which starts in half the time."""
    folder, ours = tmp_path_factory.mktemp("pip"), Path(pip.__file__).parent
    for path in (ours, *ours.parent.glob("pip-*.dist-info")):
        shutil.copytree(path, folder / path.name)
    return folder


def lay_out(folder, addresses, pip_folder):
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text.replace("{private}", addresses["private"]))
    for name in ("wheels", "build@2", "sources"):
        (folder / name).mkdir()
    for name in ("wheels", "build@2"):
        (folder / name / OTHER.filename).write_bytes(OTHER.data)
    project(folder / "built", ["base<2"])
    sdist(folder / "sources", "from-source", ["other"])
    venv.create(folder / "env", symlinks=sys.platform != "win32")
    (next((folder / "env").rglob("site-packages")) / "pip.pth").write_text(str(pip_folder))
    return folder / "env" / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")


def outcome(folder, installer, case, addresses, pip_folder, *, through_smartinstall):
    python = lay_out(folder, addresses, pip_folder)
    *before, words = (
        [
            word.format(python=python, folder=folder, folder_url=folder.as_uri(), **addresses)
            for word in shlex.split(part)
        ]
        for part in case.removesuffix(" fails").split(" -> ")
    )
    variables = dict(word.split("=", 1) for word in words if word.startswith(("PIP_", "UV_")))
    given_input = next((FILES[word[1:]] for word in words if word.startswith("<")), "")
    words = [word for word in words if not word.startswith(("PIP_", "UV_", "<"))]
    variables |= {f"{installer.upper()}_INDEX_URL": f"{addresses['url']}/simple", "UV_CACHE_DIR": str(folder / "cache")}

    def run(command):
        return subprocess.run(
            command,
            cwd=folder,
            env=os.environ | variables,
            input=given_input,
            capture_output=True,
            text=True,
            check=False,
        )

    for first in before:
        assert run([*bare_command("uv", python), f"--index-url={addresses['url']}/simple", *first]).returncode == 0
    python_option = None if "-p" in words else python
    command = [python, "-m", "pip", "install"] if installer == "pip" else bare_command("uv", python_option)
    if through_smartinstall:
        command = [sys.executable, "-m", "smartinstall", "--installer", installer]
        command += ["--python", python] if python_option else []
    done = run([*command, *words])
    sys.stderr.write(done.stdout + done.stderr)  # shown if the test fails
    installed = [info.relative_to(folder) for place in ("env", "out") for info in (folder / place).rglob("*.dist-info")]
    strays = [path.name for path in (folder / "env").rglob("*smartinstall*")]
    report = None
    if "--report" in words and "--quiet" in words:
        report = [item["metadata"]["name"] for item in json.loads(done.stdout)["install"]]
    return done.returncode, sorted(map(Path.as_posix, installed)), strays, report


@pytest.mark.parametrize(
    ("installer", "case"),
    [
        *(pytest.param("pip", case, marks=pytest.mark.pip_twin) for case in BOTH),
        *(("pip", case) for case in ONLY_PIP),
        *(("uv", case) for case in BOTH + ONLY_UV),
    ],
)
def test_the_same_as_the_bare_installer(tmp_path, indexes, pip_folder, installer, case):
    skip_unless_installer_has(installer, case.replace("--no-such-option", ""))
    theirs = outcome(tmp_path / "theirs", installer, case, indexes, pip_folder, through_smartinstall=False)
    ours = outcome(tmp_path / "ours", installer, case, indexes, pip_folder, through_smartinstall=True)
    assert ours == theirs
    # So that a mistake in a case cannot pass as two equal failures.
    assert (theirs[0] != 0) == case.endswith(" fails")
