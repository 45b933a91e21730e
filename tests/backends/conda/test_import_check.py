"""The import check after conda, whose packages need not be named like their distributions."""

import json

from support.channel import _installed, _package
from support.wheels import Wheel


def test_a_requested_package_is_imported_whatever_conda_calls_it(either, tmp_path):
    folder = tmp_path / "extra/linux-64"
    folder.mkdir(parents=True)
    files = _installed(Wheel("painter", "1.0", files={"painter/__init__.py": "1 / 0"}), "painter", "1.0")
    packages = dict([_package(folder, "py-painter", "1.0", depends=["python"], files=files)])
    (folder / "repodata.json").write_text(json.dumps({"info": {"subdir": "linux-64"}, "packages": packages}))
    (folder.parent / "noarch").mkdir()
    (folder.parent / "noarch/repodata.json").write_text('{"info": {"subdir": "noarch"}, "packages": {}}')
    done = either("-c", folder.parent.as_uri(), "-p", tmp_path / "env", "py-painter")
    assert done.code == 0 and "`import painter` failed: ZeroDivisionError" in done.err, done.err
