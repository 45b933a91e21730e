"""The index client against servers on loopback: layouts, settings, the cache and snapshots."""

import base64
import json
import os
import ssl
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import host, world
from support.certificates import make_certificate
from support.server import Index
from support.wheels import Wheel, torch
from support.world import CPU, H100, PASCAL

from smartinstall._environment.interpreter import inspect
from smartinstall._formats.options import InstallOptions
from smartinstall._index import client
from smartinstall._index.pages import parse_page
from smartinstall._installers.pip import Pip, default_index
from smartinstall._model.releases import Link
from smartinstall._system.cache import Cache

DIGEST = "ab" * 32


def test_what_real_pages_hold():
    page = parse_page(
        f"""<html><head><BASE HREF="https://files.example/whl/"></head><body><a href="#top">top</a>
        <!-- <a href="old-1.0-py3-none-any.whl">gone</a> -->
        <a href="cu126/torch-2.7.1%2Bcu126-py3-none-any.whl#sha256={DIGEST}" data-requires-python="&gt;=3.9"
           data-dist-info-metadata="sha256=00">cu126/torch</a>
        <A data-requires-python=">=3.8" HREF='/a-1.0.tar.gz' data-yanked>a</A> <a href=cu130/>cu130</a>
        <a href="file:///etc/b-1.0-py3-none-any.whl">local</a>""",
        "https://index.example/torch/",
        "text/html",
    )
    assert list(page.links) == [
        Link(
            "https://files.example/whl/cu126/torch-2.7.1%2Bcu126-py3-none-any.whl",
            "torch-2.7.1+cu126-py3-none-any.whl",
            sha256=DIGEST,
            requires_python=">=3.9",
            has_metadata=True,
        ),
        Link("https://files.example/a-1.0.tar.gz", "a-1.0.tar.gz", requires_python=">=3.8", yanked=True),
    ]
    assert "cu130" in page.folders


@pytest.mark.parametrize("feature", ["json", "side_metadata", "no ranges", "no ranges from the end"])
def test_servers_of_each_kind(plan, index, feature):
    setattr(index, feature, True)
    index.ranges = feature != "no ranges"
    if feature == "no ranges from the end":
        index.faults[r"\.whl$"] = lambda handler: "=-" in handler.headers.get("Range", "") and handler.send(501)
    assert plan(PASCAL, "--mirror", "all=off", "detector").builds == [
        "torch 2.7.1 cu126",
        "torchvision 0.22.1 cu126",
    ]
    assert bool(index.asked_for(r"detector.*\.whl$")) == (feature != "side_metadata")


def heavy(release):
    wheel = torch(release, "cu132", "8.0 9.0")
    wheel.files = {"torch/lib/a.so": os.urandom(2**21), **wheel.files, "torch/lib/b.so": os.urandom(2**21)}
    wheel.files |= {f"torch/include/header_{number}.h": "" for number in range(2000)}
    return wheel


def test_only_small_parts_of_a_large_wheel_are_read(plan, index):
    index.add_vendor("cu132", heavy("2.99.0"))
    assert plan(H100, "torch").builds == ["torch 2.99.0 cu132"]
    assert index.sent < 2**20 and index.downloads() == []


def test_a_large_wheel_on_a_server_with_no_ranges_is_left_unread(plan, index, monkeypatch):
    monkeypatch.setattr(client, "WHOLE_FILE_LIMIT", 2**20)
    index.add_vendor("cu132", heavy("2.99.0"))
    index.ranges = False
    run = plan(H100, "torch")
    assert run.builds == ["torch 2.99.0 cu132"] and "unchecked" in run.err


@pytest.mark.parametrize("layout", ["variant pages", "flat variant pages", "one flat page", "folders", "one folder"])
def test_mirror_layouts(plan, index, tmp_path, layout):
    for path, wheel in [item for item in index.files.items() if item[0].startswith("/whl/")]:
        variant = path.split("/")[2]
        pages = {
            "variant pages": f"/m/{variant}/{wheel.name}/",
            "flat variant pages": f"/m/{variant}/",
            "one flat page": "/m/",
        }
        if layout in pages:
            index.publish(f"/m/{variant}", wheel, pages[layout])
        else:
            folder = tmp_path / "a mirror" / (variant if layout == "folders" else "")
            folder.mkdir(parents=True, exist_ok=True)
            (folder / wheel.filename).write_bytes(wheel.data)
    address = (tmp_path / "a mirror").as_uri() if "folder" in layout else f"{index.url}/m"
    assert plan(PASCAL, "--mirror", f"pytorch={address}", "torchvision").builds == [
        "torch 2.14.0 cu126",
        "torchvision 0.29.0 cu126",
    ]


def test_an_index_that_is_off_is_not_asked_or_missed(plan, index):
    run = plan(PASCAL, "--mirror", "pytorch=off", "torch")
    assert (run.builds, run.err, index.asked_for("^/whl")) == (["torch 2.7.1 cu126"], "", [])
    index.requests.clear()
    assert plan(PASCAL, "--no-index", "torch").code == 3 and index.requests == []


def test_credentials_go_to_their_own_host_and_nowhere_else(install, index, tmp_path):
    private = Index().start()
    private.add_vendor("cpu", host.torch("2.15.0", "cpu"))
    private.login = "Basic " + base64.b64encode(b"me:s3cr@t").decode()
    address = private.url.replace("//", "//me:s3cr%40t@")
    run = install(
        "--json",
        "--mirror",
        f"pytorch={address}/whl",
        "--extra-index-url",
        f"{address}/simple",
        "torch",
        "plain",
    )
    private.close()
    assert run.builds == ["torch 2.15.0 cpu"] and "Verified" in run.err
    assert not any("Authorization" in headers for _, headers in index.requests)
    kept = [path.read_text() for path in Path(os.environ["SMARTINSTALL_CACHE_DIR"]).rglob("*") if path.is_file()]
    assert kept and not any("s3cr" in text for text in (run.out, run.err, *kept))


def test_netrc(plan, index, tmp_path, monkeypatch):
    index.login = "Basic " + base64.b64encode(b"me:secret").decode()
    assert "HTTP 401" in plan(CPU, "torch").err
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password secret")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    assert plan(CPU, "torch").builds == ["torch 2.15.0 cpu"]


def test_proxy(plan, index, monkeypatch):
    monkeypatch.delenv("NO_PROXY")
    behind = ["--index-url", "http://127.0.0.1:9/simple", "--mirror", "all=off"]
    assert plan(H100, *behind, "--proxy", index.url, "torch").builds == ["torch 2.15.0 cu132"]


def test_certificates(cli, tmp_path):
    make_certificate(tmp_path, "127.0.0.1")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("cert", "key")
    secure = Index().start(context)
    world.stock(secure)
    request = ["--dry-run", "--no-cache-dir", "--machine", "osx-arm64", *secure.options, "torch"]
    runs = [
        cli(*request, *more) for more in ([], ["--cert", "cert"], ["--trusted-host", "127.0.0.1"], ["--cert", "key"])
    ]
    secure.close()
    assert [run.code for run in runs] == [1, 0, 0, 2] and "certificate" in runs[0].err


def test_pips_configuration_is_read_as_pip_reads_it(tmp_path, monkeypatch):
    (tmp_path / "pip.conf").write_text(
        "[install]\nindex-url = http://127.0.0.1:9/install\n[global]\nindex_url = http://127.0.0.1:9/global\n"
        "find-links =\n  one\n  two\npre = yes\nno-index = false\ntimeout = 3\n[download]\ncert = other\n"
    )
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("PIP_DEFAULT_TIMEOUT", "7")
    options = Pip(inspect(sys.executable, Cache(None)), InstallOptions()).read_configuration()
    ours = {
        ("--index-url", "http://127.0.0.1:9/install"),
        ("--find-links", "one"),
        ("--find-links", "two"),
        ("--pre", None),
        ("--timeout", "7"),
    }
    assert ours <= set(options) and ("--no-index", None) not in options and ("--cert", "other") not in options
    usage = subprocess.run(
        [sys.executable, "-m", "pip", "install", "--help"], capture_output=True, text=True, check=True
    ).stdout
    assert "127.0.0.1:9/install" in usage


def test_the_default_index_is_pips_own():
    from pip._internal.models.index import PyPI

    assert default_index(Cache(None)) == PyPI.simple_url


def test_uvs_settings_count_with_uv(cli, index, tmp_path, monkeypatch, profile):
    monkeypatch.delenv("UV_NO_CONFIG")
    index.publish("/files", torch("2.7.1", "cpu"), "/first/torch/")
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"{index.url}/simple")
    request = ["--dry-run", "--json", "--installer", "uv", "--machine", profile(H100), "torch"]
    assert cli(*request).builds == ["torch 2.15.0 cu132"]
    (tmp_path / "uv.toml").write_text(f'[[index]]\nurl = "{index.url}/first"\n')
    assert cli(*request).builds == ["torch 2.7.1 cpu"]  # uv looks no further than the first index that has it


def test_pages_are_kept_for_ten_minutes_and_wheels_for_ever(plan, index, monkeypatch):
    assert plan(H100, "detector").code == 0
    index.requests.clear()
    index.add_vendor("cu132", torch("2.15.1", "cu132", world.NEW))
    assert plan(H100, "detector").builds[0] == "torch 2.15.0 cu132" and index.requests == []
    assert plan(PASCAL, "detector").builds[0] == "torch 2.14.0 cu126"  # no answer is kept, only facts
    later = time.time() + 601
    monkeypatch.setattr(time, "time", lambda: later)
    assert plan(H100, "detector").builds[0] == "torch 2.15.1 cu132" and not index.asked_for(r"detector.*whl")


@pytest.mark.parametrize("request_", [["torch==2.15.1"], ["-U", "torch"]])
def test_neither_a_refusal_nor_an_upgrade_rests_on_a_kept_page(plan, index, request_):
    assert plan(CPU, "torch").code == 0
    index.add_vendor("cpu", torch("2.15.1", "cpu"))
    assert plan(CPU, *request_).builds == ["torch 2.15.1 cpu"]


def test_a_page_is_revalidated_when_its_server_says_so(plan, index):
    def tagged(handler):
        unchanged = handler.headers.get("If-None-Match") == '"1"'
        body = b"" if unchanged else index.page("/whl/torch/")[0]
        handler.send(304 if unchanged else 200, body, {"ETag": '"1"', "Cache-Control": "no-cache"})

    index.faults["^/whl/torch/$"] = tagged
    assert plan(CPU, "torch").builds == plan(CPU, "torch").builds == ["torch 2.15.0 cpu"]
    assert [headers.get("If-None-Match") for path, headers in index.requests if path == "/whl/torch/"] == [
        None,
        '"1"',
    ]


def test_no_cache_dir_leaves_no_cache(install):
    assert install("--no-cache-dir", "--json", "--installer", "uv", "torch").code == 0
    assert not Path(os.environ["SMARTINSTALL_CACHE_DIR"]).exists()


def test_offline_uses_the_cache_and_makes_no_request(plan, index):
    assert plan(PASCAL, "detector").code == 0
    index.requests.clear()
    assert plan(PASCAL, "--offline", "detector").builds == ["torch 2.14.0 cu126", "torchvision 0.29.0 cu126"]
    assert "nothing is known of what engine" in plan(PASCAL, "--offline", "engine").err
    assert index.requests == []


def test_the_shipped_snapshot_has_the_vendors_real_addresses(cli, profile, monkeypatch):
    monkeypatch.delenv("SMARTINSTALL_MIRROR")
    workstation = world.machine("8.6", driver="515.65.01", python="3.10")
    run = cli("--dry-run", "--json", "--offline", "--machine", profile(workstation), "torch==2.0.1", "torchvision")
    assert [package["url"] for package in run.json["packages"]] == [
        "https://download.pytorch.org/whl/cu117/torch-2.0.1%2Bcu117-cp310-cp310-linux_x86_64.whl",
        "https://download.pytorch.org/whl/cu117/torchvision-0.15.2%2Bcu117-cp310-cp310-linux_x86_64.whl",
    ]
    assert "snapshot of pytorch" in run.err and run.json["constraints"] == ["numpy<2"]


def test_a_recorded_snapshot_plans_offline_and_is_stable(cli, plan, index, tmp_path):
    index.add(torch("2.99.0", "cu132", "9.0", labelled=False), Wheel("torch", "2.99.1rc1"))
    record = ["snapshot", "--no-cache-dir", "--family", "torch", "-o", "out", *index.options]
    assert cli(*record).code == 0
    first = {path: path.read_bytes() for path in (tmp_path / "out").rglob("*.json")}
    recorded = json.loads(first[tmp_path / "out/pypi/torch.json"])
    assert recorded["builds"]["2.99.0 linux_x86_64"]["gpus"] == "9.0" and recorded["recorded"] and recorded["origin"]
    assert not any(b"127.0.0.1" in data or b"rc1" in data for data in first.values())
    offline = ["--offline", "--no-cache-dir", "--snapshots", "out", "torch"]
    assert plan(H100, *offline).builds == ["torch 2.99.0 cu132"]
    assert plan(PASCAL, *offline).json["packages"][0]["url"].startswith(f"{index.url}/whl/cu126/torch-2.14.0%2Bcu126")
    index.requests.clear()
    assert cli(*record).code == 0 and not index.asked_for(r"\.whl$")
    index.faults["^/whl"] = lambda handler: handler.send(500)
    assert cli(*record).code == 1
    assert first == {path: path.read_bytes() for path in (tmp_path / "out").rglob("*.json")}


def test_each_index_on_a_host_gets_its_own_login(plan, index):
    def guard(login):
        header = "Basic " + base64.b64encode(login).decode()
        return lambda handler: handler.headers.get("Authorization") != header and handler.send(401)

    index.faults = {"^/simple": guard(b"a:1"), "^/whl": guard(b"b:2")}
    one, other = (index.url.replace("//", f"//{login}@") for login in ("a:1", "b:2"))
    run = plan(PASCAL, "-i", f"{one}/simple", "--mirror", f"pytorch={other}/whl", "torch")
    assert (run.builds, run.err) == (["torch 2.14.0 cu126"], "")


@pytest.mark.parametrize("option", ["--index-url=", "--mirror=pytorch="])
@pytest.mark.parametrize("password", ["s3cr/et", "s3cr[et"])
def test_a_malformed_url_is_a_usage_error_without_its_password(plan, option, password):
    run = plan(CPU, f"{option}http://me:{password}@127.0.0.1:9/simple", "torch")
    assert run.code == 2 and "s3cr" not in run.err


def test_a_proxys_password_stays_out_of_the_plan(plan):
    assert "--proxy=127.0.0.1:9" in plan(CPU, "--offline", "--proxy", "me:s3cr@127.0.0.1:9", "plain").json["command"]


def test_a_page_that_the_vendor_should_have_is_missed_aloud(plan, index):
    index.faults["^/whl/torchvision/"] = lambda handler: handler.send(403)
    assert "refused its page of torchvision" in plan(PASCAL, "torchvision").err


def notice(handler):
    handler.send(200, b"<html><h1>Down for maintenance</h1></html>", {"Content-Type": "text/html"})


def test_a_notice_of_maintenance_is_a_failure_and_is_not_kept(plan, index):
    index.faults["^/simple"] = notice
    run = plan(H100, "detector")
    assert run.code == 1 and "not an index page" in run.err
    index.faults = {"^/whl": notice}
    assert "The pytorch index failed" in plan(PASCAL, "torch").err
    index.faults.clear()
    assert plan(PASCAL, "detector").builds[0] == "torch 2.14.0 cu126"


def test_a_mirrors_front_page_may_be_for_people(plan, index):
    index.publish("/m/cpu", torch("2.15.0", "cpu"), "/m/cpu/torch/")
    index.faults["^/m/$"] = lambda handler: handler.send(200, b"<html><h1>Welcome to our mirror</h1></html>")
    run = plan(CPU, "--mirror", f"pytorch={index.url}/m", "torch")
    assert (run.builds, run.err.removeprefix("Choosing builds ...\n")) == (["torch 2.15.0 cpu"], "")


FLASH_ATTN = {
    "2.8.3": "2.7",
    "2.8.2": "2.7",
    "2.8.1": "2.7",
    **{f"2.{minor}.{micro}": "2.0" for minor in range(3, 8) for micro in range(6)},
}


@pytest.mark.parametrize(
    ("changes", "wanted", "builds", "pages"),
    [
        ({}, "flash-attn", ["torch 2.7.1", "flash-attn 2.8.3"], 3),
        ({"2.8.1": "2.14"}, "flash-attn", ["torch 2.14.0", "flash-attn 2.8.1"], 3),
        ({"2.6.3": "2.7"}, "flash-attn==2.6.3", ["torch 2.7.1", "flash-attn 2.6.3"], 3),
        ({"2.7.5": "2.7"}, "flash-attn<2.8", ["torch 2.7.1", "flash-attn 2.7.5"], 3),
    ],
)
def test_old_releases_pages_are_not_searched_for_a_new_torch(plan, index, changes, wanted, builds, pages):
    for release, line in (FLASH_ATTN | changes).items():
        label = f"cu{13 if line == '2.14' else 12}torch{line}cxx11abiTRUE"
        wheel = Wheel("flash-attn", f"{release}+{label}", ["torch"])
        index.publish(f"/releases/download/v{release}", wheel, f"/releases/expanded_assets/v{release}")
        index.add(Wheel("flash-attn", release, tag="py3-none-nowhere"))
    run = plan(H100, "--mirror", f"flash-attn={index.url}/releases", "torch", wanted)
    assert [build.rpartition(" ")[0] for build in run.builds] == builds
    assert len(index.asked_for("expanded_assets")) <= pages
