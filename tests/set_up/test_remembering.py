"""The next `sync`, and the lock that keeps a result."""

import json
import shutil

import pytest

MAIN = "\nif __name__ == '__main__':\n    pass\n"


@pytest.fixture(autouse=True)
def first_sync(sync, clone, publish):
    publish("timm 1", code="import yaml")
    publish("timm 2", "2022-01-01")
    publish("pyyaml 5", files={"yaml/__init__.py": ""})
    publish("tqdm 1")
    clone({"requirements.txt": "timm", "train.py": "import timm" + MAIN})
    assert sync().code == 0


def test_the_next_sync_asks_nothing_of_the_index(sync, empty_index):
    empty_index.requests.clear()
    done = sync()
    assert "Nothing to do" in done.out and "train.py gets through" in done.out and empty_index.requests == []


def test_an_edit_keeps_the_releases_until_the_user_starts_afresh(sync, clone, environment):
    clone({"train.py": "import timm, tqdm" + MAIN}, "2023-01-01")
    assert sync().code == 0
    assert environment.installed() == {"timm": "1", "pyyaml": "5", "tqdm": "1"}
    assert sync("-U").code == 0
    assert environment.installed() == {"timm": "2", "tqdm": "1"}


def test_a_removed_package_comes_back_and_the_users_own_stays(sync, environment, empty_index):
    environment.pip("uninstall", "-y", "pyyaml")
    environment.pip("install", "-i", f"{empty_index.url}/simple", "tqdm")
    assert sync().code == 0
    assert environment.installed() == {"timm": "1", "pyyaml": "5", "tqdm": "1"}


def test_a_damaged_record_is_made_again_and_a_newer_one_is_refused(sync, environment):
    record = environment.path / "smartinstall-sync.json"
    record.write_text('{"format": 1, "lines": 7')
    assert sync().code == 0 and json.loads(record.read_text())["scripts"] == ["train.py"]
    record.write_text('{"format": 2}')
    assert "needs a newer smartinstall" in sync().err


def test_a_lock_gives_another_clone_the_same(sync, clone, project, environment, publish):
    assert sync("--lock").code == 0
    (lock,) = project.glob("pylock*.toml")
    shutil.rmtree(environment.path)
    publish("pyyaml 6", files={"yaml/__init__.py": ""})
    done = sync("--json")
    assert (done.json["lock"], done.json["scripts"]) == (str(lock), ["train.py"])
    assert environment.installed() == {"timm": "1", "pyyaml": "5"}

    clone({"requirements.txt": "timm\ntqdm"})
    done = sync()
    assert done.code == 2 and "smartinstall sync -U --lock" in done.err
    assert sync("-U", "--lock").code == 0 and "tqdm" in lock.read_text()
