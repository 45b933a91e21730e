"""Reading pip's and uv's own configuration, without running either."""

from types import SimpleNamespace

import pytest

from smartinstall import UsageError
from smartinstall._formats.options import InstallOptions, parse_arguments
from smartinstall._installers.pip import Pip
from smartinstall._installers.uv import Uv


@pytest.fixture
def configuration(tmp_path, monkeypatch):
    """What an installer finds in a project's folder, given these arguments."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.delenv("UV_NO_CONFIG")
    monkeypatch.setenv("PROGRAMDATA", str(tmp_path / "system"))
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path / "system"))
    monkeypatch.setenv("APPDATA", str(tmp_path / "user"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "user"))
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "chosen.conf"))

    def read(installer, *arguments):
        options = InstallOptions(tuple(parse_arguments(arguments)))
        found = installer(SimpleNamespace(prefix=tmp_path / "venv"), options).read_configuration()
        return InstallOptions(configured=tuple(found))

    return read


def save(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_pips_variables_overrule_its_install_section_and_that_its_global_one(configuration, tmp_path, monkeypatch):
    save(tmp_path / "chosen.conf", "[install]\nindex_url = install\n[global]\nindex-url = global\nfind-links = a\n  b")
    assert configuration(Pip).values("--index-url") == ["install"]
    assert configuration(Pip).values("--find-links") == ["a", "b"]
    monkeypatch.setenv("PIP_INDEX_URL", "variable")
    assert configuration(Pip).values("--index-url") == ["variable"]
    assert configuration(Pip, "--isolated").values("--index-url") == ["install"]


def test_a_broken_file_of_pips_is_named(configuration, tmp_path):
    save(tmp_path / "chosen.conf", "index-url = outside any section")
    with pytest.raises(UsageError, match=r"chosen\.conf"):
        configuration(Pip)


def test_pips_file_is_in_the_systems_encoding(configuration, tmp_path, monkeypatch):
    monkeypatch.setattr("locale.getpreferredencoding", lambda *_: "gbk")
    (tmp_path / "chosen.conf").write_bytes("# 镜像\n[global]\nfind-links = 轮子".encode("gbk"))
    assert configuration(Pip).values("--find-links") == ["轮子"]


def test_uvs_settings_come_from_the_system_the_user_the_project_and_its_variables(configuration, tmp_path, monkeypatch):
    save(tmp_path / "system/uv/uv.toml", 'index-url = "http://system"')
    save(tmp_path / "user/uv/uv.toml", 'index-url = "http://user"\n[pip]\nindex-url = "http://for-pip"')
    save(tmp_path / "pyproject.toml", '[tool.uv]\nindex-url = "http://project"')
    monkeypatch.setenv("UV_INDEX_URL", "http://variable")
    weakest_first = [f"http://{name}" for name in ("system", "user", "project", "for-pip", "variable")]
    assert configuration(Uv).values("--index-url") == weakest_first
    assert configuration(Uv, "--no-config").values("--index-url") == ["http://variable"]


def test_uvs_chosen_file_takes_the_place_of_the_others(configuration, tmp_path):
    save(tmp_path / "project/uv.toml", 'index-url = "project"')
    save(tmp_path / "other.toml", 'no-cache = true\nno-index = false\nfind-links = ["a", "b"]')
    options = configuration(Uv, "--config-file", str(tmp_path / "other.toml"))
    assert options.no_cache
    assert options.values("--find-links") == [str(tmp_path / "a"), str(tmp_path / "b")]
    assert not options.has("--no-index")
    assert not options.has("--index-url")


def test_an_explicit_index_of_uvs_is_not_searched(configuration, tmp_path):
    save(tmp_path / "project/uv.toml", '[[index]]\nurl = "http://a"\nexplicit = true\n[[index]]\nurl = "http://b"')
    assert configuration(Uv).values("--index") == ["http://b"]
