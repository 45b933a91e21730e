"""Tokens in an index's path, and signed links: installs work, and nothing shows or keeps them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.wheels import Wheel, torch
from support.world import CPU

from smartinstall._model import tokens

RANDOM = "x7Kq2LmP9vRt4WzB"
FILE = Path("requirements.txt")
WHEEL = torch("2.15.0", "cpu", tag="py3-none-any")


@pytest.fixture(autouse=True)
def nothing_known(monkeypatch):
    monkeypatch.setattr(tokens, "_known", {})


@pytest.fixture
def private(empty_index):
    """Make an index below a folder, and give its address."""

    def publish(folder):
        empty_index.publish(f"/{folder}/files", WHEEL, f"/{folder}/simple/torch/")
        return f"{empty_index.url}/{folder}/simple"

    return publish


def sign_links(index, query):
    def serve(handler):
        path, _, given = handler.path.partition("?")
        if path in index.pages:
            return handler.send(
                200, index.page(path)[0].replace(b"#", f"?{query}#".encode()), {"Content-Type": "text/html"}
            )
        if path.endswith(".whl"):
            return handler.send(200, WHEEL.data) if given == query else handler.send(403)
        return False

    index.faults["/"] = serve


def cache_text():
    files = [path for path in Path(os.environ["SMARTINSTALL_CACHE_DIR"]).rglob("*") if path.is_file()]
    assert files
    return "".join(path.read_text("utf-8") for path in files)


def pip_takes(*options):
    command = [sys.executable, "-m", "pip", "download", "--no-deps", "-r", FILE, *(options or ["--no-index"])]
    subprocess.run(command, check=True)
    return Path(WHEEL.filename).exists()


@pytest.mark.parametrize("form", [[], ["--json"]])
@pytest.mark.parametrize("option", ["--index-url={}", "--mirror=pytorch={}"])
@pytest.mark.parametrize("token", [RANDOM, "0123456789abcdef0123"])
def test_a_plan_shows_no_token_and_says_so(cli, private, empty_index, token, option, form):
    request = ["--dry-run", *form, "--machine=cpu", f"--index-url={empty_index.url}/none"]
    run = cli(*request, option.format(private(token)), "torch")
    assert run.code == 0 and "/****/files/torch" in run.out and "token or signature in the URL of torch" in run.err
    assert token not in run.out + run.err + cache_text()


def test_a_failure_shows_no_token(cli, private, empty_index):
    empty_index.faults["/"] = lambda handler: handler.send(400)
    run = cli("--dry-run", "--machine=cpu", "-i", private(RANDOM), "torch")
    assert run.code == 1 and "/****/simple/torch/" in run.err and RANDOM not in run.err


def test_even_an_unrecognised_token_is_not_in_a_kept_page(cli, private, empty_index):
    request = ["--dry-run", "--json", "--machine=cpu", "-i", private("sesame"), "torch"]
    first = cli(*request)
    empty_index.requests.clear()
    assert cli(*request).json["packages"] == first.json["packages"] and empty_index.requests == []
    assert "sesame" not in cache_text()


def test_a_page_whose_links_have_another_token_is_not_kept(cli, empty_index):
    empty_index.publish(f"/{RANDOM}", WHEEL, "/simple/torch/")
    assert cli("--dry-run", "--machine=cpu", "-i", f"{empty_index.url}/simple", "torch").code == 0
    assert RANDOM not in cache_text()


def test_a_password_in_a_wheels_requirements_is_not_kept(plan, index):
    helper = f"{index.url.replace('//', '//me:hunter2@')}/files/plain-1.0-py3-none-any.whl"
    index.add(Wheel("corp", "1.0", ["torch", f"plain @ {helper}"]))
    run = plan(CPU, "corp")
    assert run.builds and "hunter2" not in run.out + run.err + cache_text()


def test_a_snapshot_has_no_token(cli, index):
    index.publish(f"/{RANDOM}", WHEEL, f"/{RANDOM}/simple/torch/")
    mirror = f"--mirror=pytorch={index.url}/{RANDOM}/simple"
    assert cli("snapshot", "--family=torch", "-o", "out", *index.options, mirror).code == 0
    recorded = Path("out/pytorch/torch.json").read_text()
    assert "2.15.0+cpu" in recorded and RANDOM not in recorded


def test_the_installer_gets_the_token(install, private, venv):
    run = install("--no-verify", f"--mirror=pytorch={private(RANDOM)}", "torch")
    assert run.code == 0 and venv.installed()["torch"] == "2.15.0+cpu"
    assert RANDOM not in run.out + cache_text()


@pytest.mark.parametrize("token", [RANDOM, "hunter2", "plain+words="])
def test_a_token_from_a_variable_stays_that_variable(cli, private, monkeypatch, token):
    monkeypatch.setenv("TOKEN", token)
    FILE.write_text(f"-i {private(token).replace(token, '${TOKEN}')}\ntorch\n")
    runs = [
        cli("--dry-run", "--json", "--machine=cpu", "-r", FILE),
        cli("rewrite", FILE, "--in-place", "--machine=cpu"),
    ]
    assert "/${TOKEN}/files/torch" in runs[0].out and "/${TOKEN}/files/torch" in FILE.read_text()
    assert token[:5] not in "".join(run.out + run.err for run in runs) + FILE.read_text() + cache_text()
    assert pip_takes()


@pytest.mark.parametrize("source", ["option", "whole address in a variable", "included file"])
def test_any_other_token_is_rewritten_as_a_new_variable(cli, private, monkeypatch, source):
    address = private(RANDOM)
    monkeypatch.setenv("ADDRESS", address)
    Path("index.txt").write_text(f"-i {address}\n")
    first_line = {"whole address in a variable": "-i ${ADDRESS}", "included file": "-r index.txt"}.get(source, "")
    FILE.write_text(f"{first_line}\ntorch\n")
    run = cli("rewrite", FILE, "--in-place", "--machine=cpu", *([] if first_line else ["-i", address]))
    assert "${INDEX_TOKEN}; set that variable" in run.err and RANDOM not in run.err + FILE.read_text()
    monkeypatch.setenv("INDEX_TOKEN", RANDOM)
    assert pip_takes()


def test_a_token_that_the_file_spells_out_is_used(cli, private):
    FILE.write_text(f"-i {private(RANDOM)}\ntorch\n")
    assert "INDEX_TOKEN" not in cli("rewrite", FILE, "--in-place", "--machine=cpu").err and pip_takes()


def test_a_line_with_a_token_is_not_copied_from_an_included_file(cli, private):
    Path("base.txt").write_text(f"-i {private(RANDOM)}\npytorch\n")
    FILE.write_text("-r base.txt\n")
    run = cli("rewrite", FILE, "--machine=cpu")
    assert (run.code, run.out) == (2, "") and "base.txt:1" in run.err


def test_a_signed_link_is_rewritten_as_a_version(cli, private, empty_index):
    options = ["-i", private("a")]
    sign_links(empty_index, "signature=sesame")
    FILE.write_text("torch\n")
    planned = cli("--dry-run", "--json", "--machine=cpu", *options, "torch")
    assert any("signature in the URL of torch" in line for line in planned.json["warnings"])
    run = cli("rewrite", FILE, "--in-place", "--machine=cpu", *options)
    assert "signs its links: torch" in run.err and "\ntorch==2.15.0+cpu " in FILE.read_text()
    assert "sesame" not in planned.out + run.err + FILE.read_text() + cache_text()
    assert pip_takes(*options)


def test_a_signed_link_that_no_version_can_replace_is_warned_of(cli, empty_index):
    empty_index.add_vendor("cpu", torch("2.15.0", "cpu", labelled=False, tag="py3-none-any"))
    sign_links(empty_index, "signature=sesame")
    FILE.write_text("torch\n")
    run = cli("rewrite", FILE, "--machine=cpu", *empty_index.options)
    assert "torch @ " in run.out and "without its query" in run.err and "sesame" not in run.out + run.err


def test_a_query_that_a_variable_supplies_is_kept(cli, private, empty_index, monkeypatch):
    monkeypatch.setenv("TOKEN", "sesame")
    FILE.write_text(f"-i {private('a').replace('//', '//me:${TOKEN}@')}\ntorch\n")
    sign_links(empty_index, "token=sesame")
    assert cli("rewrite", FILE, "--in-place", "--machine=cpu").code == 0
    assert ".whl?token=${TOKEN}#sha256=" in FILE.read_text() and pip_takes()


@pytest.mark.parametrize("url", [f"https://me:{'sesame' * 50}@host/a", f"https://host/{'a/' * 88}{RANDOM}/a"])
def test_a_long_invalid_line_shows_no_part_of_a_secret(cli, url):
    FILE.write_text(f"a b @ {url}\n")
    run = cli("--dry-run", "--machine=cpu", "-r", FILE)
    assert run.code == 2 and "sesame" not in run.err and RANDOM[:4] not in run.err
