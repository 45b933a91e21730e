"""uv's settings shape the plan as they shape the real uv's result."""

from pathlib import Path

import pytest
from support import world
from support.installers import skip_if_older, skip_unless_installer_has
from support.server import Index


@pytest.fixture(autouse=True)
def configuration(monkeypatch, tmp_path, index):
    """uv reads the files of this test alone. Every release of torch on the default index has a date."""
    monkeypatch.delenv("UV_NO_CONFIG")
    for name in ("XDG_CONFIG_HOME", "APPDATA"):
        monkeypatch.setenv(name, str(tmp_path / "user"))
    for name in ("XDG_CONFIG_DIRS", "PROGRAMDATA"):
        monkeypatch.setenv(name, str(tmp_path / "system"))
    index.json = True
    index.dates = {(wheel.name, wheel.version): "2020-01-01" for wheel in index.files.values()}
    index.dates |= {("torch", release[0]): f"202{3 + place}-06-01" for place, release in enumerate(world.RELEASES)}


@pytest.fixture
def torch_from(cli, venv, hardware):
    """The release that is installed from the indexes that uv's configuration names."""
    hardware(world.H100)

    def install(settings, *arguments):
        Path("uv.toml").write_text(settings)
        run = cli("--python", venv.path, "--installer=uv", "--no-verify", *arguments, "torch")
        assert run.code == 0, run.err
        return venv.installed()["torch"]

    return install


def default_index(index, more=""):
    return f'[[index]]\nname = "main"\nurl = "{index.url}/simple"\ndefault = true\n{more}\n'


@pytest.mark.parametrize(
    ("settings", "of_index", "release"),
    [
        ('exclude-newer = "2021-01-01"\nexclude-newer-package = { torch = false }', "", "2.15.0"),
        ('exclude-newer-package = { torch = "2025-01-01" }', "", "2.7.1"),
        ('exclude-newer = "2021-01-01"', "exclude-newer = false", "2.15.0"),
        ("", 'exclude-newer = "2025-01-01"', "2.7.1"),
    ],
)
def test_a_date_for_one_package_or_one_index(torch_from, index, settings, of_index, release):
    skip_if_older("uv", "0.12", "has no such setting")
    assert torch_from(f"{settings}\n{default_index(index, of_index)}") == release


@pytest.mark.parametrize("way", ["file", "variables"])
def test_a_proxy_index_is_asked_in_place_of_the_original(torch_from, index, monkeypatch, way):
    skip_if_older("uv", "0.14", "has no proxy indexes")
    walled_off = Index().start()
    walled_off.faults["."] = lambda handler: handler.send(403)
    settings = default_index(walled_off, f'artifact-base-url = "{walled_off.url}/files"')
    if way == "file":
        settings += f'[[proxy-index]]\nname = "near"\nurl = "{index.url}/simple"\nproxy-for = "main"\n'
        settings += f'artifact-base-url = "{index.url}/files"\n'
    else:
        monkeypatch.setenv("UV_PROXY_INDEX", f"near={index.url}/simple")
        monkeypatch.setenv("UV_PROXY_INDEX_NEAR_PROXY_FOR", "main")
        monkeypatch.setenv("UV_PROXY_INDEX_NEAR_ARTIFACT_BASE_URL", f"{index.url}/files")
    try:
        assert (torch_from(settings), walled_off.requests) == ("2.15.0", [])
    finally:
        walled_off.close()


def test_the_systems_file_can_be_turned_off(torch_from, index, monkeypatch, tmp_path):
    skip_if_older("uv", "0.12", "has no such variable")
    (tmp_path / "system/uv").mkdir(parents=True)
    (tmp_path / "system/uv/uv.toml").write_text('exclude-newer = "2021-01-01"')
    monkeypatch.setenv("UV_NO_SYSTEM_CONFIG", "1")
    assert torch_from(default_index(index)) == "2.15.0"


def test_an_option_takes_back_a_variable(torch_from, index, monkeypatch):
    monkeypatch.setenv("UV_OFFLINE", "1")
    assert torch_from(default_index(index), "--no-offline") == "2.15.0"


def test_a_projects_file_takes_back_the_users(torch_from, index, tmp_path):
    (tmp_path / "user/uv").mkdir(parents=True)
    (tmp_path / "user/uv/uv.toml").write_text("offline = true")
    assert torch_from(f"offline = false\n{default_index(index)}") == "2.15.0"


def test_the_stores_of_certificates_are_no_requirements(torch_from, index):
    skip_unless_installer_has("uv", "--tls-ca-store")
    assert torch_from(default_index(index), "--tls-ca-store", "system,bundled") == "2.15.0"
    assert index.asked_for("system") == []
