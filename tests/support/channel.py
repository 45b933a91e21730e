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
# micromamba adds pip to any Python, and then runs `pip inspect` before each solve.
_PIP = {f"{SITE}/pip.py": """print('{"installed": []}')"""}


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


def _family(folder, version, vision, variant, python="python"):
    cuda = variant != "cpu"
    kind = f"cuda{variant[2:]}" if cuda else "cpu"
    runtime = ["__cuda", f"cuda-version >={variant[2:4]}.{variant[4]},<{int(variant[2:4]) + 1}"] if cuda else []
    torch = _installed(wheels.torch(version, variant, "6.0 7.5 8.0 9.0"), "torch", version)
    yield _package(folder, "pytorch", version, f"{kind}_mkl_h0_0", [python, *runtime], torch)
    files = _installed(wheels.torchvision(vision, variant, ""), "torchvision", vision)
    yield _package(folder, "torchvision", vision, f"{kind}_h0_0", [f"pytorch {version} {kind}*"], files)


def _python():
    base = Path(sys._base_executable).resolve()
    return {
        "bin/python": base.read_bytes(),
        "pyvenv.cfg": f"home = {base.parent}\ninclude-system-site-packages = false\n",
        f"{SITE}/README": "",
    }


def publish(root):
    """As on conda-forge, the newest release has only a CPU build, and CUDA 13 is open to any GPU."""
    folder = root / "linux-64"
    folder.mkdir(parents=True)
    python = _python()
    releases = [
        ("2.5.1", "0.20.1", "cpu cu118 cu126"),
        ("2.13.0", "0.28.0", "cpu cu129 cu130"),
        ("2.14.1", "0.29.1", "cpu"),
    ]
    records = [
        _package(folder, "python", f"{PYTHON}.0", files=python),
        _package(folder, "python", "3.8.5", files=python),  # old only in name
        _package(folder, "pip", "25.0", files=_PIP),
        _package(folder, "plain", "1.0"),
        _package(folder, "scikit-learn", "1.0"),
        _package(folder, "ml_dtypes", "1.0"),
        _package(folder, "ruamel.yaml", "1.0"),
        *(_package(folder, "py_base", version, "pyh0_0", ["python"]) for version in ("1.0", "2.0")),
        _package(folder, "tzdata", "2025b"),
        _package(folder, "app", "1.0", "pyh0_0", ["py_base", "tzdata"]),
        _package(folder, "codec", "1.0"),
        _package(folder, "viewer", "1.0", depends=["codec"]),
        _package(folder, "viewer", "2.0", constrains=["codec >=2"]),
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
    return _index(root, {"linux-64": records})


def publish_several_years(root):
    """Old releases that are tied to an old Python, and a little for macOS and Windows."""
    linux, mac, windows = folders = [root / subdir for subdir in ("linux-64", "osx-arm64", "win-64")]
    records = {}
    old, new = "python 3.8.*", f"python {PYTHON}.*"
    for folder in folders:
        folder.mkdir(parents=True)
        own = f"h{folder.name[0]}_0"  # each system has its own build strings
        packages = [
            ("python", "3.8.5", own, (), _python()),
            ("python", f"{PYTHON}.0", own, (), _python()),
            ("pip", "25.0", "pyh0_0", (), _PIP),
            ("numpy", "1.21.6", f"py38{own}", [old]),
            ("numpy", "1.26.4", f"py3{own}", [new]),
            ("numpy", "2.2.6", f"py3{own}", [new]),
            ("ancient", "1.0", f"py38{own}", [old]),
            *(("tqdm", version, "pyh0_0", ["python"]) for version in ("4.60.0", "4.67.1")),
            *(("zlib", version, own) for version in ("1.2.11", "1.3.1")),
            *((f"lib{number}", "1.0", f"py38{own}", [old]) for number in range(20)),
            *((f"lib{number}", "2.0", f"py3{own}", [new]) for number in range(20)),
        ]
        records[folder.name] = [_package(folder, *package, subdir=folder.name) for package in packages]
    records["win-64"].append(_package(windows, "pywin32", "306", subdir="win-64"))
    records["osx-arm64"].append(_package(mac, "pytorch", "1.12.1", "cpu_py38hm_0", [old], subdir="osx-arm64"))
    releases = [("1.12.1", "0.13.1", "cpu cu112"), ("2.8.0", "0.23.0", "cpu cu129"), ("2.13.0", "0.28.0", "cu129")]
    records["linux-64"] += [
        _package(linux, "libgcc-ng", "9.1.0", "hdf63c60_0"),
        _package(linux, "trainer", "1.0", depends=["pytorch"]),
        _package(linux, "old-trainer", "1.0", depends=["pytorch 1.12.*"]),
        *(_package(linux, "cuda-version", release) for release in ("11.2", "12.9")),
        *(
            record
            for version, vision, variants in releases
            for variant in variants.split()
            for record in _family(linux, version, vision, variant, old if version < "2" else new)
        ),
    ]
    return _index(root, records)


def _index(root, records):
    for subdir, packages in (records | {"noarch": []}).items():
        (root / subdir).mkdir(exist_ok=True)
        repodata = {"info": {"subdir": subdir}, "packages": dict(packages)}
        (root / subdir / "repodata.json").write_text(json.dumps(repodata))
    return root.as_uri()


def hide_programs(monkeypatch):
    """For a test that rewrites files which name public channels, where a solve would go out to them."""
    monkeypatch.setattr("smartinstall._conda.program._locate", lambda name: None)


def need(program):
    if sys.platform != "linux" or platform.machine() != "x86_64":
        pytest.skip("the local channel is for Linux x86-64")
    return shutil.which(program) or pytest.skip(f"{program} is not on PATH; .ci/conda installs conda")


def builds(prefix):
    records = installed_records(Path(prefix)).values()
    return {r.name: f"{r.version} {r.build.partition('_')[0]}" for r in records if "torch" in r.name}
