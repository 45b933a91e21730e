"""A local conda channel, with conda-forge's names, build strings and requirements around a stand-in torch."""

import hashlib
import io
import json
import platform
import shutil
import sys
import tarfile
from pathlib import Path

import pytest

from smartinstall._environment.conda import installed_records

from . import wheels

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
SITE = f"lib/python{PYTHON}/site-packages"


def _package(folder, name, version, build="h0_0", depends=(), files=None, **more):
    record = {"name": name, "version": version, "build": build, "build_number": 0, "depends": list(depends)}
    record |= {"subdir": "linux-64", **more}
    files = {path: data.encode() if isinstance(data, str) else data for path, data in (files or {}).items()}
    paths = [
        {
            "_path": path,
            "path_type": "hardlink",
            "sha256": hashlib.sha256(data).hexdigest(),
            "size_in_bytes": len(data),
        }
        for path, data in files.items()
    ]
    info = {
        "info/index.json": json.dumps(record),
        "info/files": "\n".join(files),
        "info/paths.json": json.dumps({"paths": paths, "paths_version": 1}),
    }
    archive = folder / f"{name}-{version}-{build}.tar.bz2"
    with tarfile.open(archive, "w:bz2", compresslevel=1) as tar:
        for path, data in ({path: text.encode() for path, text in info.items()} | files).items():
            member = tarfile.TarInfo(path)
            member.size, member.mode = len(data), 0o755
            tar.addfile(member, io.BytesIO(data))
    data = archive.read_bytes()
    sums = {"md5": hashlib.md5(data).hexdigest(), "sha256": hashlib.sha256(data).hexdigest()}
    return archive.name, record | sums | {"size": len(data)}


def _installed(wheel, name, version):
    info = f"{name}-{version}.dist-info"
    own = {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/INSTALLER": "conda",
    }
    return {f"{SITE}/{path}": data for path, data in (wheel.files | own).items()}


def _family(folder, version, vision, variant):
    cuda = variant != "cpu"
    kind = f"cuda{variant[2:]}" if cuda else "cpu"
    runtime = ["__cuda", f"cuda-version >={variant[2:4]}.{variant[4]},<{int(variant[2:4]) + 1}"] if cuda else []
    torch = _installed(wheels.torch(version, variant, "6.0 7.5 8.0 9.0"), "torch", version)
    yield _package(folder, "pytorch", version, f"{kind}_mkl_h0_0", ["python", *runtime], torch)
    files = _installed(wheels.torchvision(vision, variant, ""), "torchvision", vision)
    yield _package(folder, "torchvision", vision, f"{kind}_h0_0", [f"pytorch {version} {kind}*"], files)


def publish(root):
    """As on conda-forge, the newest release has only a CPU build, and CUDA 13 is open to any GPU."""
    folder = root / "linux-64"
    folder.mkdir(parents=True)
    base = Path(sys._base_executable).resolve()
    python = {
        "bin/python": base.read_bytes(),
        "pyvenv.cfg": f"home = {base.parent}\ninclude-system-site-packages = false\n",
        f"{SITE}/README": "",
    }
    releases = [
        ("2.5.1", "0.20.1", "cpu cu118 cu126"),
        ("2.13.0", "0.28.0", "cpu cu129 cu130"),
        ("2.14.1", "0.29.1", "cpu"),
    ]
    records = [
        _package(folder, "python", f"{PYTHON}.0", files=python),
        _package(folder, "python", "3.8.5", files=python),  # old only in name
        # micromamba adds pip to any Python, and then runs `pip inspect` before each solve.
        _package(folder, "pip", "25.0", files={f"{SITE}/pip.py": """print('{"installed": []}')"""}),
        _package(folder, "plain", "1.0"),
        _package(folder, "scikit-learn", "1.0"),
        _package(folder, "ml_dtypes", "1.0"),
        _package(folder, "ruamel.yaml", "1.0"),
        *(_package(folder, "py_base", version, "pyh0_0", ["python"]) for version in ("1.0", "2.0")),
        _package(folder, "tzdata", "2025b"),
        _package(folder, "app", "1.0", "pyh0_0", ["py_base", "tzdata"]),
        _package(folder, "lightning", "2.0", depends=["pytorch"]),
        _package(folder, "trainer", "1.0", depends=["pytorch"]),
        _package(folder, "legacy", "1.0", depends=["pytorch 2.5.*"]),
        _package(folder, "faiss", "1.10.0", "cpu_mkl_h0_0"),
        *(
            _package(folder, "cuda-version", release, constrains=[f"__cuda >={release[:2]}"])
            for release in ("11.8", "12.6", "12.9", "13.0")
        ),
        *(
            record
            for version, vision, variants in releases
            for variant in variants.split()
            for record in _family(folder, version, vision, variant)
        ),
    ]
    for subdir, packages in (("linux-64", dict(records)), ("noarch", {})):
        (root / subdir).mkdir(exist_ok=True)
        (root / subdir / "repodata.json").write_text(json.dumps({"info": {"subdir": subdir}, "packages": packages}))
    return root.as_uri()


def need(program):
    if sys.platform != "linux" or platform.machine() != "x86_64":
        pytest.skip("the local channel is for Linux x86-64")
    return shutil.which(program) or pytest.skip(f"{program} is not on PATH; .ci/conda installs conda")


def builds(prefix):
    records = installed_records(Path(prefix)).values()
    return {r.name: f"{r.version} {r.build.partition('_')[0]}" for r in records if "torch" in r.name}
