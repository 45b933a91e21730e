"""`sync` in a project without a lock, with the real uv and pip and an index on loopback."""

import os
import shutil
import subprocess
import sys
from datetime import date

import pytest
from support import projects
from support.clones import commit, git, write_files
from support.projects import Source

import smartinstall
from smartinstall._formats.requirements_file import read_requirements
from smartinstall._operations.set_up.recipe import Recipe
from smartinstall._operations.set_up.repositories import with_commits

MAIN = "\nif __name__ == '__main__':\n    open('trained', 'w')\n"


def test_a_clone_gets_the_releases_of_its_day_and_what_it_forgot(sync, clone, publish, project, environment):
    for release, day in {"einops 1": "2021-01-01", "einops 2": "2022-01-01", "tqdm 1": "2020-01-01"}.items():
        publish(release, day)
    publish("pillow 8", files={"PIL/__init__.py": ""})
    optional = "try:\n    import tqdm\nexcept ImportError:\n    pass\n"
    clone(
        {"requirements.txt": "einops", "train.py": "import einops, data" + MAIN, "data.py": f"import PIL\n{optional}"}
    )
    clone({"README.md": "A later word"}, "2023-01-01")

    done = sync()
    assert done.code == 0, done.err
    assert environment.installed() == {"einops": "1", "pillow": "8"}
    assert "requirements.txt, as of 2021-06-10" in done.out and "pillow  8 added  data.py imports PIL" in done.out
    assert "Verified: train.py gets through its imports" in done.out
    assert git(project, "status", "--porcelain") == "", "no file changed, and no training run started"
    subprocess.run([environment.python, "train.py"], cwd=project, check=True)


def test_a_current_project_is_not_sent_back_in_time(sync, clone, publish, environment):
    today = date.today()
    publish("einops 1")
    publish("einops 2", today.isoformat())
    pyproject = "[project]\nname = 'paper'\nversion = '1'\ndependencies = ['einops']"
    clone({"pyproject.toml": pyproject, "train.py": MAIN}, date.fromordinal(today.toordinal() - 90).isoformat())
    done = sync("--json")
    assert (done.json["as_of"], done.json["packages"], done.json["scripts"]) == (None, ["einops==2"], ["train.py"])
    assert environment.installed() == {"einops": "2"}


@pytest.mark.parametrize("module", ["mystery", "apex", "einops", "timm", "kornia"])
def test_nothing_is_installed_on_a_guess(sync, clone, publish, environment, module):
    publish("mystery 1")  # not in the table
    publish("apex 1")  # known to be a stranger's
    publish("einops 1", "2022-01-01")  # the name was taken later
    publish("timm 1", files={"other/__init__.py": ""})  # it lacks the module
    publish(Source("kornia", "1"))  # it would have to be built
    clone({"train.py": f"import {module}" + MAIN})
    done = sync()
    assert done.code == 4 and f"Not installed: {module}, which train.py imports" in done.err
    assert "train.py does not get through its imports" in done.err and environment.installed() == {}


def test_the_projects_own_files_and_the_user_may_name_a_package(sync, clone, publish, environment):
    publish("rare-tools 1", files={"rare.py": ""})
    publish("unused 1")
    publish("mystery 1")
    clone({"README.md": "`pip install rare-tools unused`", "train.py": "import rare, mystery" + MAIN})
    assert sync().code == 4
    assert sync("mystery").code == 0
    assert environment.installed() == {"rare-tools": "1", "mystery": "1"}
    assert "Nothing to do" in sync().out


def test_a_script_on_the_side_that_fails_is_named_and_not_claimed(sync, clone):
    clone({"train.py": MAIN, "plot.py": "import mystery" + MAIN})
    done = sync("--json")
    assert (done.code, done.json["scripts"]) == (0, ["train.py"]) and "It stops plot.py" in done.err


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"train.py": "import util" + MAIN, "util.py": "print 'old'"}, "util.py is not valid for Python"),
        ({"train.py": "import ops._C" + MAIN, "ops/__init__.py": ""}, "That module is the project's own"),
        ({"train.py": "import einops" + MAIN}, "`import einops` fails"),
        ({"train.py": "print 'old'"}, "It is written for Python 2"),
        (
            {"requirements.txt": "tqdm", "train.py": "import tqdm.own" + MAIN, "tqdm/own.py": ""},
            "hides the project's own",
        ),
    ],
)
def test_a_main_script_that_cannot_start_is_exit_4(sync, clone, publish, files, cause):
    publish("einops 1", code="import os; os._exit(3)")
    publish("tqdm 1")
    clone(files)
    done = sync()
    assert done.code == 4 and cause in done.err and "Verified" not in done.out
    assert sync().code == 4, "a failure is not remembered as a success"
    assert "Not verified" in sync("--no-verify").out


def test_a_crash_in_one_script_does_not_count_against_the_next(sync, clone, publish):
    publish("einops 1", code="import os; os._exit(3)")
    clone({"train.py": MAIN, "a.py": "import einops" + MAIN, "b.py": MAIN})
    assert sync("--json").json["scripts"] == ["train.py", "b.py"]


@pytest.mark.parametrize(
    ("script", "blamed"),
    [
        ("import einops, tqdm\nfrom einops import layers", "train.py:2: `from einops import layers` fails"),
        ("import einops\neinops.lazy", "train.py: it ended Python"),
    ],
)
def test_a_crash_is_not_blamed_on_an_earlier_import(sync, clone, publish, script, blamed):
    lazy = "import os\ndef __getattr__(name):\n    if name == 'lazy':\n        os._exit(3)\n    raise AttributeError"
    publish("einops 1", files={"einops/__init__.py": lazy, "einops/layers.py": "import os; os._exit(3)"})
    publish("tqdm 1")
    clone({"train.py": script + MAIN})
    assert blamed in sync().err


def test_a_missing_submodule_is_named(sync, clone, project):
    first = clone({"train.py": "import third.net" + MAIN})
    git(project, "update-index", "--add", "--cacheinfo", f"160000,{first},third")
    assert "git submodule update --init" in sync().err


def test_a_failed_download_shows_the_installers_reason(sync, clone, publish, empty_index):
    publish("einops 1")
    empty_index.side_metadata = True
    empty_index.faults[r"\.whl$"] = lambda handler: (
        handler.send(404) if "uv/" in handler.headers["User-Agent"] else False
    )
    clone({"requirements.txt": "einops", "train.py": MAIN})
    done = sync()
    assert done.code == 1 and "404" in done.err


def test_a_build_changes_no_tracked_file_and_is_repeated_after_an_edit(sync, clone, project, environment):
    projects.project(project, [], "open('paper/version.py', 'a').write('x'); open('builds', 'a').write('x')", "paper")
    clone({"setup.py": "setup(name='paper')", "paper/__init__.py": "", "paper/version.py": ""})
    assert sync().code == 0 and git(project, "diff") == "" and "paper" in environment.installed()
    builds = (project / "builds").read_text()
    clone({"train.py": MAIN})
    assert sync().code == 0 and (project / "builds").read_text() == builds
    clone({"setup.py": "setup(name='paper', version='2')"})
    assert sync().code == 0 and (project / "builds").read_text() != builds


def test_an_environment_file_is_served_with_wheels(sync, clone, publish, environment):
    publish("scipy 1.5.2")
    publish("scipy 1.6.0")
    publish("mkl 2020")
    publish("einops 1")
    listed = "dependencies:\n- scipy=1.5\n- mkl=2020\n- pip:\n  - einops"
    clone({"environment.yml": listed, "train.py": "import scipy" + MAIN})
    assert sync().code == 0
    assert environment.installed() == {"scipy": "1.5.2", "einops": "1"}


def test_a_package_is_installed_with_what_only_its_build_can_tell(sync, clone, publish, project, environment):
    publish("rare 1")
    projects.project(project, ["rare"], name="paper")
    clone({"setup.py": "setup(name='paper', install_requires=compute())", "paper/__init__.py": "import rare"})
    done = sync()
    assert done.code == 0, done.err
    assert environment.installed() == {"paper": "1.0", "rare": "1"} and "paper requires it" in done.out


def test_a_script_in_a_folder_finds_the_projects_modules(sync, clone, project, environment):
    clone({"scripts/train.py": "import paper.model" + MAIN, "paper/model.py": "", "README.md": ""})
    assert sync().code == 0
    subprocess.run([environment.python, "scripts/train.py"], cwd=project, check=True)


def test_a_repository_is_taken_at_the_day_and_an_editable_one_with_its_source(sync, clone, tmp_path, environment):
    git(tmp_path, "version")  # skips without git
    library = projects.project(tmp_path / "library", [], name="library")
    (library / "unpackaged.py").write_text("AGE = 'then'")
    files = {path.name: path.read_bytes() for path in library.iterdir()}
    then = commit(library, "2021-01-01", files)
    commit(library, "2022-01-01", {"unpackaged.py": "AGE = 'now'"})
    clone({"requirements.txt": f"-e git+{library.as_uri()}@main#egg=library", "train.py": "import unpackaged" + MAIN})
    done = sync()
    assert done.code == 0, done.err
    assert f"library  {then[:10]}  the last commit by 2021-06-10" in done.out
    assert environment.run("import unpackaged; print(unpackaged.AGE)") == "then"


def test_requirements_with_hashes_are_installed_as_they_are(sync, clone, publish, empty_index, environment):
    publish("einops 1")
    publish("tqdm 1")
    line = f"einops==1 --hash=sha256:{empty_index.files['/files/einops-1-py3-none-any.whl'].sha256}"
    clone({"requirements.txt": line, "train.py": "import einops" + MAIN, "plot.py": "import tqdm" + MAIN})
    done = sync()
    assert done.code == 0, done.err
    assert environment.installed() == {"einops": "1"}
    assert "are a lock already" in sync("--lock").err
    environment.pip("uninstall", "-y", "einops")
    clone({"requirements.txt": f"einops==1 --hash=sha256:{'0' * 64}"})
    assert sync().code not in (0, 4) and environment.installed() == {}


def test_without_its_history_a_project_is_dated_by_its_pins(sync, publish, tmp_path, project):
    for release, day in {"einops 1": "2021-01-01", "tqdm 1": "2021-02-01", "tqdm 2": "2022-01-01"}.items():
        publish(release, day)
    files = {"requirements.txt": "einops==1\ntqdm", "train.py": MAIN}
    write_files(project, files)
    assert sync("--dry-run", "--json").json["packages"] == ["einops==1", "tqdm==1"]

    commit(tmp_path / "origin", "2021-03-01", files)
    commit(tmp_path / "origin", "2024-01-01", {"README.md": ""})
    project.rename(tmp_path / "archive")
    git(tmp_path, "clone", "--quiet", "--depth=1", (tmp_path / "origin").as_uri(), project)
    assert "as of 2021-04-01, going by its pins" in sync("--dry-run").out
    assert sorted(os.listdir(project)) == [".git", "README.md", *files], "a dry run makes nothing"  # noqa: PTH208


def test_pip_installs_if_it_is_asked_to(sync, clone, publish, environment):
    publish("einops 1")
    clone({"train.py": "import einops" + MAIN})
    done = sync("--installer", "pip")
    assert done.code == 0, done.err
    assert (environment.site / "einops-1.dist-info/INSTALLER").read_text() == "pip\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--installer", "conda"], "sync installs wheels"),
        (["--target", "x"], "--target cannot go with"),
        (["--extra", "web"], "has no extra web"),
        (["--no-such-option"], "--no-such-option"),
    ],
)
def test_what_does_not_apply_is_refused(sync, clone, project, arguments, message):
    clone({"train.py": MAIN})
    done = sync(*arguments)
    assert done.code == 2 and message in done.err and not (project / ".venv").exists()


def test_a_folder_with_no_project_is_refused(sync, project):
    assert "no such folder" in sync().err
    project.mkdir()
    assert "there is no Python project in" in sync().err


@pytest.mark.usefixtures("sync")
def test_the_api_syncs_in_silence(clone, publish, empty_index, project, capfd):
    publish("einops 1")
    clone({"train.py": "import einops" + MAIN})
    events = []
    synced = smartinstall.sync(project, empty_index.options[:2], python=sys.executable, on_event=events.append)
    assert (synced.environment, synced.packages, synced.scripts) == (project / ".venv", ["einops==1"], ["train.py"])
    assert "Verified: train.py gets through its imports" in map(str, events) and tuple(capfd.readouterr()) == ("", "")


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_a_repository_keeps_its_options_when_it_is_held_to_a_commit(tmp_path):
    then = commit(tmp_path / "library", "2021-01-01", {"setup.py": ""})
    text = f"library @ git+{(tmp_path / 'library').as_uri()} --config-settings=a=b"
    (line,) = read_requirements(tmp_path / "requirements.txt", data=text.encode()).lines
    (held,) = with_commits(Recipe(lines=(line.requirement,), day="2021-06-10")).lines
    assert held.text.endswith(f"@{then}") and [option.value for option in held.options] == ["a=b"]
