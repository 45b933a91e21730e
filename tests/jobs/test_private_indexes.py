"""A public package never takes the place of a private one, and no file is written from a plan made in an outage.

Wherever uv has an answer of its own, the real uv is asked for it.
"""

import random
import subprocess
import zipfile
from pathlib import Path

import pytest
from support import host, world
from support.installers import bare_command, skip_if_older
from support.server import Index
from support.wheels import Wheel

from smartinstall._installers.uv import find_uv
from smartinstall._jobs import downloads

FILLER = random.Random(0).randbytes(200_000)
both = pytest.mark.parametrize("installer", ["pip", "uv"])


def corp(version, maker, tag="py3-none-any", **more):
    return Wheel("corp", version, files={"corp.py": f"MAKER = {maker!r}", "filler": FILLER}, tag=tag, **more)


def fail_with(status):
    if status == "empty":
        return lambda handler: handler.send(200, b"<html></html>", {"Content-Type": "text/html"})
    return lambda handler: handler.send(status)


@pytest.fixture(autouse=True)
def large(monkeypatch):
    """A wheel of 100 kB is downloaded ahead, and an index that fails is not asked again."""
    monkeypatch.setattr(downloads, "LARGE_FILE", 100_000)
    monkeypatch.setattr("smartinstall._index.downloads._BYTES_TO_TIME", 10_000)
    monkeypatch.setattr(downloads, "FAST_ENOUGH_FOR_UV", float("inf"))
    monkeypatch.setenv("PIP_RETRIES", "0")
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")


@pytest.fixture
def private():
    index = Index().start()
    yield index
    index.close()


@pytest.fixture
def rivals(index, private, on_linux):
    """The options that name both indexes, of which the public one has the later release."""
    private.add(corp("1.0", "private"))
    index.add(corp("99.0", "public"))
    return [*index.options, f"--extra-index-url={private.url}/simple"]


def bare_choice(installer, *arguments):
    """Whose corp the installer takes by itself. None if it fails."""
    folder = Path(f"bare-{len(list(Path().glob('bare-*')))}")
    options = [word for word in map(str, arguments) if word != "--mirror" and not word.startswith(("all=", "pytorch="))]
    command = [*bare_command(installer), f"--target={folder}", "--no-cache-dir", *options]
    done = subprocess.run(command, capture_output=True, check=False)
    return None if done.returncode else (folder / "corp.py").read_text().split("'")[1]


def lock_text():
    return Path("pylock.cpu.toml").read_text()


def written():
    return [path.name for path in Path().rglob("*") if path.name.endswith((".whl", ".toml", "out.txt"))]


def maker_in(venv):
    return venv.run("import corp; print(corp.MAKER)")


# An index that fails


@pytest.mark.parametrize("status", [401, 403, 410, 503, "empty"])
@pytest.mark.parametrize("command", [["lock"], ["download", "-d", "wheels"]], ids=lambda words: words[0])
def test_the_search_stops_where_uvs_does(cli, index, private, rivals, command, status):
    private.faults["."] = fail_with(status)
    run = cli(*command, "corp", "--machine=cpu", "--installer=uv", "--retries=0", *rivals)
    assert (run.code, written(), index.asked_for("corp")) == (1, [], [])
    assert f"{private.url}/simple/corp/" in run.err
    assert bare_choice("uv", "corp", *rivals) is None


@pytest.mark.parametrize("status", [403, "empty"])
def test_downloading_ahead_gives_uv_nothing_that_it_would_not_find(install, index, private, rivals, venv, status):
    private.faults["."] = fail_with(status)
    assert (install("--installer=uv", rivals[-1], "corp").code, venv.installed()) == (1, {})


def test_a_projects_lock_keeps_its_private_package_through_an_outage(cli, index, private, rivals, monkeypatch):
    def save(*dependencies):
        Path("pyproject.toml").write_text(
            f'[project]\nname = "demo"\nversion = "0"\ndependencies = {list(dependencies)}\n'
            f'[[tool.uv.index]]\nurl = "{private.url}/simple"\n'
            f'[[tool.uv.index]]\nurl = "{index.url}/simple"\ndefault = true\n'
        )

    monkeypatch.delenv("UV_NO_CONFIG")
    save("corp")
    assert cli("lock", "--machine=cpu", "--no-cache").code == 0 and "corp-1.0" in lock_text()
    before = lock_text()
    save("corp", "plain")
    private.faults["."] = fail_with(403)
    assert (cli("lock", "--no-cache").code, lock_text()) == (1, before)


def test_uv_goes_on_after_the_errors_that_it_is_told_to_ignore(cli, index, private, rivals):
    skip_if_older("uv", "0.7", "has no such setting")
    Path("own.toml").write_text(f'[[index]]\nurl = "{private.url}/simple"\nignore-error-codes = [403]\n')
    private.faults["."] = fail_with(403)
    options = ["corp", *index.options, "--config-file=own.toml"]
    assert cli("lock", "--machine=cpu", "--installer=uv", *options).code == 0
    assert "corp-99.0" in lock_text() and bare_choice("uv", *options) == "public"


@pytest.mark.parametrize("status", [401, 403, 503])
@pytest.mark.parametrize(
    "rule", [["--installer=pip"], ["--installer=uv", "--index-strategy=unsafe-best-match"]], ids=["pip", "uv"]
)
def test_nothing_is_locked_without_an_index_that_the_installer_would_skip(cli, private, rivals, rule, status):
    private.faults["."] = fail_with(status)
    run = cli("lock", "corp", "--machine=cpu", "--retries=0", *rule, *rivals)
    assert (run.code, written()) == (1, []) and f"HTTP {status}" in run.err


def test_object_storage_that_answers_403_for_what_it_lacks_is_no_outage(cli, private, rivals):
    private.faults["plain"] = fail_with(403)
    assert cli("lock", "corp<2", "plain", "--machine=cpu", *rivals).code == 0
    assert "corp-1.0" in lock_text() and "plain-1.0" in lock_text()


@pytest.mark.parametrize(
    "command",
    ["lock -r in.txt", "download -r in.txt -d wheels", "rewrite in.txt -o out.txt", "rewrite in.txt"],
)
def test_a_vendors_outage_is_not_made_permanent(cli, index, on_linux, command):
    Path("in.txt").write_text("torch\n")
    index.faults["^/whl"] = fail_with(503)
    run = cli(*command.split(), "--machine=cpu", *index.options)
    assert (run.code, run.out, written()) == (1, "", [])
    assert "HTTP 503" in run.err and "--mirror pytorch=off" in run.err


def test_a_vendors_refusal_of_one_page_counts_only_for_what_is_planned(cli, index, on_linux):
    index.faults["^/whl/torchvision/"] = fail_with(403)
    assert (cli("lock", "torch", "torchvision", "--machine=cu132", *index.options).code, written()) == (1, [])
    assert cli("lock", "torch", "--machine=cu132", *index.options).code == 0


def test_uv_stops_at_a_page_of_links_that_is_missing(cli, private, rivals):
    options = ["corp", *rivals[:-1], f"--find-links={private.url}/gone/"]
    assert (cli("lock", "--machine=cpu", "--installer=uv", *options).code, written()) == (1, [])
    assert bare_choice("uv", *options) is None


def test_uv_takes_pytorchs_403_for_not_found(install, private, venv, monkeypatch):
    skip_if_older("uv", "0.7", "takes every 403 for that")
    private.faults["."] = fail_with(403)
    monkeypatch.setenv("HTTP_PROXY", private.url)
    monkeypatch.setenv("UV_EXTRA_INDEX_URL", "http://download.pytorch.org/whl/cpu")
    assert install("--installer=uv", "--dry-run", "detector").code == 0 and private.asked_for("/whl/cpu/detector/")


def test_a_login_in_uvs_own_store_is_used(cli, private, rivals, monkeypatch, tmp_path):
    skip_if_older("uv", "0.12", "does not tell its logins")
    monkeypatch.setenv("UV_CREDENTIALS_DIR", str(tmp_path / "logins"))
    private.login = "Basic bWU6c2VjcmV0"
    subprocess.run([find_uv(), "auth", "login", private.url, "--username=me", "--password=secret"], check=True)
    assert cli("lock", "corp", "--machine=cpu", "--installer=uv", *rivals).code == 0
    assert "corp-1.0" in lock_text() and "secret" not in lock_text()


def test_an_install_is_left_to_a_uv_that_gets_in_where_we_do_not(install, index, private, rivals, venv):
    private.faults["."] = lambda handler: "smartinstall" in handler.headers["User-Agent"] and handler.send(401)
    assert install("--installer=uv", rivals[-1], "corp").code == 0
    assert (maker_in(venv), index.asked_for("corp")) == ("private", [])


def test_a_pin_is_not_rewritten_during_an_outage(install, index, venv):
    assert install("torch==2.7.1", "--pin").code == 0
    before = {path: path.read_bytes() for path in (venv.path / "smartinstall-pin").iterdir()}
    index.faults["^/whl/torchvision"] = fail_with(503)
    assert install("--pin", "--no-cache-dir", "--retries=0").code == 1
    assert {path: path.read_bytes() for path in before} == before and b"torchvision==" in b"".join(before.values())


# Indexes that answer


def test_a_private_package_that_has_just_been_published_is_locked(cli, index, private, on_linux):
    index.add(corp("99.0", "public"))
    options = ["corp", "--machine=cpu", "--installer=uv", *index.options, f"--index={private.url}/simple"]
    assert cli("lock", *options, "--dry-run").code == 0
    private.add(corp("1.0", "private"))
    assert cli("lock", *options).code == 0 and "corp-1.0" in lock_text()


def test_uvs_variable_for_the_default_index_wins_against_index_url(cli, index, private, rivals, monkeypatch):
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"{private.url}/simple")
    assert cli("lock", "corp", "--machine=cpu", "--installer=uv", *index.options).code == 0
    assert "corp-1.0" in lock_text() and bare_choice("uv", "corp", *index.options) == "private"


@pytest.mark.parametrize(
    ("strategy", "request_", "maker"),
    [
        ("first-index", "corp", "private"),
        ("unsafe-first-match", "corp", "private"),
        ("unsafe-first-match", "corp>1", "public"),
        ("unsafe-best-match", "corp", "public"),
    ],
)
def test_a_lock_follows_uvs_index_strategy(cli, rivals, strategy, request_, maker):
    options = [request_, *rivals, f"--index-strategy={strategy}"]
    assert cli("lock", "--machine=cpu", "--installer=uv", *options).code == 0
    assert {"private": "corp-1.0", "public": "corp-99.0"}[maker] in lock_text()
    assert bare_choice("uv", *options) == maker


@pytest.mark.parametrize(
    ("dependency", "priorities"),
    [
        ('{ version = "*", source = "own" }', ("primary", "primary")),
        ('{ version = "*", source = "own" }', ("explicit", "primary")),
        ('"*"', ("primary", "supplemental")),
    ],
)
def test_a_lock_follows_poetrys_sources(cli, index, private, rivals, dependency, priorities):
    sources = zip(("own", "public"), (private, index), priorities, strict=True)
    Path("pyproject.toml").write_text(
        f'[tool.poetry]\npackage-mode = false\n[tool.poetry.dependencies]\ncorp = {dependency}\nplain = "*"\n'
        + "".join(
            f'[[tool.poetry.source]]\nname = "{name}"\nurl = "{server.url}/simple"\npriority = "{priority}"\n'
            for name, server, priority in sources
        )
    )
    run = cli("lock", "--machine=cpu")
    assert run.code == 0, run.err
    assert "corp-1.0" in lock_text() and "plain-1.0" in lock_text()


# Which of a release's files


def saved_maker():
    (path,) = Path("wheels").glob("corp-*.whl")
    with zipfile.ZipFile(path) as wheel:
        return wheel.read("corp.py").decode().split("'")[1]


@pytest.mark.parametrize("folder", ["/a", "/z"], ids=["its URL sorts first", "its URL sorts last"])
@pytest.mark.parametrize(
    ("installer", "option"), [("pip", "--extra-index-url={}/own"), ("uv", "--find-links={}/own/corp/")]
)
def test_of_two_files_of_one_name_the_installers_choice_goes_in(cli, install, index, venv, installer, option, folder):
    index.add(corp("1.0", "public"))
    index.publish(folder, corp("1.0", "private"), "/own/corp/")
    options = ["corp", option.format(index.url)]
    assert install(f"--installer={installer}", *options).code == 0
    assert cli("download", "-d", "wheels", f"--installer={installer}", *index.options, *options).code == 0
    assert maker_in(venv) == saved_maker() == bare_choice(installer, *index.options, *options) == "private"


def test_a_patched_torch_on_an_extra_index_is_not_displaced(install, index, venv, hardware):
    for folder, page, mark in (("/a", "/simple/torch/", "public"), ("/z", "/own/torch/", "private")):
        wheel = host.torch("2.16.0", "cu132", world.NEW, labelled=False)
        wheel.files |= {"filler": FILLER, "corp.py": f"MAKER = {mark!r}"}
        index.publish(folder, wheel, page)
    hardware(world.H100)
    run = install("torch", f"--extra-index-url={index.url}/own")
    assert run.code == 0 and maker_in(venv) == "private", run.err


def test_a_local_rebuild_is_not_locked_as_the_indexs_file_of_that_name(cli, index, on_linux):
    index.add(corp("1.0", "public"))
    Path("own").mkdir()
    rebuild = corp("1.0", "private")
    Path("own", rebuild.filename).write_bytes(rebuild.data)
    options = ["corp", *index.options, "--find-links=own"]
    assert cli("lock", "--machine=cpu", "--installer=uv", *options).code == 0
    assert rebuild.sha256 in lock_text() and bare_choice("uv", *options) == "private"


@both
def test_the_highest_build_of_a_release_wins(cli, install, index, venv, installer):
    index.add(*(corp("1.0", maker, f"{build}-py3-none-any") for build, maker in ((1, "one"), (10, "ten"), (2, "two"))))
    run = install(f"--installer={installer}", "corp")
    assert run.code == 0 and "Downloading" in run.out
    for command in (["download", "-d", "wheels"], ["lock", "--machine=cpu"]):
        assert cli(*command, "corp", f"--installer={installer}", *index.options).code == 0
    assert maker_in(venv) == saved_maker() == "ten"
    assert "corp-1.0-10-" in lock_text() and "corp-1.0-1-" not in lock_text()


def test_nothing_is_handed_over_while_an_index_fails_us_alone(install, index, private, venv):
    index.add(corp("1.0", "public"))
    private.add(corp("1.0", "private"))
    private.faults["."] = lambda handler: "smartinstall" in handler.headers["User-Agent"] and handler.send(403)
    assert install("corp", f"--extra-index-url={private.url}/simple").code == 0
    assert maker_in(venv) == "private"


def test_a_wheel_that_was_yanked_since_its_page_was_cached_stays_out(install, index, venv):
    newest = corp("2.0", "public")
    index.add(corp("1.0", "public"), newest)
    assert install("--dry-run", "corp").code == 0
    newest.yanked = True
    assert (install("corp").code, venv.installed()) == (0, {"corp": "1.0"})


def test_so_does_a_build_that_was(install, index, venv):
    assert install("--dry-run", "torch").code == 0
    for wheel in index.files.values():
        wheel.yanked = wheel.version.startswith("2.15")
    assert install("torch").code == 0 and venv.installed()["torch"].startswith("2.14.0")


def test_a_json_page_names_its_files_whatever_their_addresses(cli, index, on_linux):
    wheel = corp("1.0", "public")
    index.json, index.files["/blobs/1f3a"], index.pages["/simple/corp/"] = True, wheel, ["/blobs/1f3a"]
    assert cli("download", "corp", "-d", "wheels", "--installer=uv", *index.options).code == 0
    assert Path("wheels", wheel.filename).is_file() and saved_maker() == "public"
