import shutil
import sys

import pytest
from support import host, world
from support.host import torch
from support.projects import project as source_project
from support.wheels import Wheel

from smartinstall._system.files import parse_toml

LAYOUTS = {
    "bare": "",
    "tables of its own": (
        '[dependency-groups]\ndev = [\n  "plain",   # why\n]\n\n# about uv\n[tool.uv]\ndefault-groups = [ "dev" ]\n'
        'constraint-dependencies = [\n    "numpy>1",\n]\n\n[tool.uv.sources]\nunused = { path = "x" }\n'
    ),
    "out of order": '[[tool.x.y]]\na = 1\n[tool.z]\ntext = """\n[not.a.header]\n"""\n[[tool.x.y]]\na = [\n[1],\n]\n',
    "dotted and inline": '[tool.uv]\nsources = { unused = { path = "x" } }\npip.strict = true\n',
    "listed machines": "[tool.smartinstall]\nmachines = ['cpu', 'gtx1080']  # ours\n",
    "with conflicts": (
        "[project.optional-dependencies]\na = []\nb = []\n"
        "[tool.uv]\nconflicts = [\n  [{extra = 'a'}, {extra = 'b'}],\n]\n"
    ),
}
SAVED_AS = {
    "plain": str.encode,
    "no last newline": lambda text: text.rstrip().encode(),
    "a comment and blank lines at the end": lambda text: f"{text}\n# the end\n\n".encode(),
    "CRLF and a BOM": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
}


def document(checkout):
    return parse_toml(checkout.file.read_bytes(), "test")


def pins(checkout, group):
    return [line.partition(" ;")[0] for line in document(checkout)["dependency-groups"][group] if "!=" not in line]


@pytest.mark.parametrize(
    ("layout", "saved_as"),
    sorted({*((name, "plain") for name in LAYOUTS), *(("tables of its own", name) for name in SAVED_AS)}),
)
def test_it_only_adds_and_can_be_undone_to_the_byte(project, rewrite, cli, mirror, layout, saved_as):
    checkout = project("torch>=2", more=LAYOUTS[layout])
    original = SAVED_AS[saved_as](checkout.file.read_text())
    checkout.file.write_bytes(original)
    published = document(checkout)["project"]
    assert cli("rewrite", "pyproject.toml", "--check").code == 1
    run = rewrite("cpu", "gtx1080")
    assert run.code == 0, run.err
    assert (document(checkout)["project"], pins(checkout, "gtx1080")) == (published, ["torch==2.14.0+cu126"])
    rewritten, remaining = checkout.file.read_bytes(), iter(checkout.file.read_bytes())
    assert all(byte in remaining for byte in original), "every byte stays, in its order"
    mirror.requests.clear()
    assert cli("rewrite", "pyproject.toml", "--check").code == rewrite("gtx1080").code == 0
    assert (checkout.file.read_bytes(), mirror.requests) == (rewritten, [])
    assert rewrite(options=["-U"]).code == 0 and checkout.file.read_bytes() == rewritten
    if saved_as == "plain":
        checkout.run("uv", "lock")
    assert rewrite(options=["--undo"]).code == 0
    assert checkout.file.read_bytes() == original


def test_without_in_place_it_is_only_shown(project, cli):
    checkout = project("torch")
    before = checkout.files()
    run = cli("rewrite", "pyproject.toml", "--machine", "cpu")
    assert "torch==2.15.0+cpu" in run.out and "Nothing was changed" in run.err
    assert checkout.files() == before


def test_a_branch_keeps_its_builds_until_upgraded(project, rewrite, cli, mirror):
    checkout = project("torch")
    assert rewrite("cpu").code == 0
    mirror.add_vendor("cpu", torch("2.16.0", "cpu"))
    checkout.run("uv", "add", "--frozen", "plain")
    checkout.run("uv", "add", "--frozen", "--dev", "numpy")
    assert cli("rewrite", "pyproject.toml", "--check").code == 1
    assert rewrite("windows-rtx3060", options=["--no-cache"]).code == 0
    assert pins(checkout, "cpu") == ["torch==2.15.0+cpu"]
    assert document(checkout)["tool"]["smartinstall"]["machines"] == ["cpu", "windows-rtx3060"]
    assert rewrite(options=["-U"]).code == 0
    assert pins(checkout, "cpu") == ["torch==2.16.0+cpu"]
    assert rewrite(options=["--undo"]).code == 0
    assert document(checkout)["dependency-groups"] == {"dev": ["numpy"]}


def test_a_new_branch_starts_from_the_projects_lock(project, rewrite):
    checkout = project("torch")
    checkout.run("uv", "lock", "--upgrade-package", "torch==2.7.1")
    assert rewrite("cpu").code == 0
    assert pins(checkout, "cpu") == ["torch==2.7.1+cpu"]


def test_each_python_gets_the_builds_that_exist_for_it(project, rewrite, mirror):
    minor = sys.version_info.minor
    mirror.add_vendor("cu126", torch("2.14.1", "cu126", world.OLD, tag=host.TAG.replace("py3", f"py3{minor + 1}")))
    mirror.add_vendor("cu118", torch("2.14.2", "cu118", world.OLD, tag=host.TAG.replace("py3", f"cp3{minor}")))
    checkout = project("torch", python=f">=3.{minor}")
    before = checkout.file.read_bytes()
    assert rewrite("gtx1080", "m2").code == 0
    old, new = document(checkout)["dependency-groups"]["gtx1080"][:2]
    assert old.startswith("torch==2.14.2+cu118") and f"python_version < '3.{minor + 1}'" in old
    assert new.startswith("torch==2.14.1+cu126") and f"python_version >= '3.{minor + 1}'" in new
    checkout.run("uv", "sync", "--group", "gtx1080", "--python", sys.executable)
    assert checkout.installed()["torch"] == "2.14.2+cu118"
    assert rewrite(options=["--undo"]).code == 0 and checkout.file.read_bytes() == before


@host.not_on_windows("JAX has no GPU plugins there")
def test_jax_gets_its_extra(project, rewrite, mirror):
    extras = [f'jax-cuda{major}-plugin==0.8.0; extra == "cuda{major}"' for major in (12, 13)]
    mirror.add(Wheel("jax", "0.8.0", ["jaxlib==0.8.0", *extras]), Wheel("jaxlib", "0.8.0", tag=host.TAG))
    mirror.add(*(Wheel(f"jax-cuda{major}-plugin", "0.8.0", tag=host.TAG) for major in (12, 13)))
    checkout = project("jax")
    assert rewrite("cpu", "v100", "h100").code == 0
    for group, plugins in [("cpu", []), ("v100", ["jax-cuda12-plugin"]), ("h100", ["jax-cuda13-plugin"])]:
        checkout.run("uv", "sync", "--group", group)
        assert [name for name in checkout.installed() if "plugin" in name] == plugins


def test_an_extra_that_one_machine_cannot_install_still_locks(project, rewrite, mirror):
    mirror.add(Wheel("server", "1.0", ["torch==2.7.1"], tag=host.TAG))
    checkout = project("torch", more='[project.optional-dependencies]\nserve = ["server"]\nmore = ["plain"]\n')
    run = rewrite("m2", "cpu")
    assert "to install the extra serve on m2" in run.err
    assert pins(checkout, "m2") == ["torch==2.7.1"]
    checkout.run("uv", "lock")


def test_a_poetry_project_is_given_the_command_that_locks_it(project, rewrite, cli):
    checkout = project(tool="poetry")
    own = '[tool.poetry.dependencies]\npython = "^3.10"\ntorch = "~2.7"\nengine = { version = "2", optional = true }\n'
    checkout.file.write_text(checkout.file.read_text().replace("dependencies = []\n", "") + own)
    before = checkout.files()
    run = rewrite("cpu", "h100")
    assert (run.code, checkout.files()) == (2, before)
    command = run.err.partition("installs: smartinstall ")[2].splitlines()[0]
    assert command == "lock pyproject.toml --machine cpu --machine h100"
    assert cli(*command.split()).code == 0
    assert 'version = "2.7.1+cpu"' in (checkout.path / "pylock.cpu.toml").read_text()
    assert cli("rewrite", "pyproject.toml", "--check").code == 0


@host.not_on_windows("the branches are for Linux")
def test_a_branchs_pin_does_not_hold_for_other_systems(project, rewrite, mirror):
    requires = ["torch>=2.14; sys_platform != 'darwin'", "torch==2.7.1; sys_platform == 'darwin'"]
    mirror.add(Wheel("by-system", "1.0", requires))
    checkout = project("by-system")
    assert rewrite("m2", "cpu", "gtx1080").code == 0
    checkout.run("uv", "sync", "--group", "gtx1080")
    assert checkout.installed()["torch"] == "2.14.0+cu126"
    on_a_mac = checkout.run("uv", "sync", "--group=cpu", "--dry-run", "--python-platform=aarch64-apple-darwin")
    assert "+ torch==2.7.1\n" in on_a_mac.stderr


@pytest.mark.parametrize(
    ("dependency", "more", "code", "message"),
    [
        ("torch", "[tool.x]\na = \n", 2, "line 8"),
        ("torch", '[tool.uv.sources]\ntorch = { index = "mine" }\n', 2, "tool.uv.sources.torch"),
        ("torchvision", '[tool.uv.sources]\nTorchVision = { index = "x" }\n', 2, "tool.uv.sources.torchvision"),
        ("torch", '[[tool.uv.index]]\nurl = "https://download.pytorch.org/whl/cu121"\n', 2, "whl/cu121"),
        ("torch", '[tool.uv]\noverride-dependencies = ["torch>2"]\n', 2, "an override of torch"),
        ("torch", "[dependency-groups]\ncpu = []\n", 2, "dependency-groups.cpu of its own"),
        ("torch", '[tool.uv]\ndefault-groups = "all"\n', 2, "every branch at once"),
        ("torch", "[tool.uv]\nenvironments = [\"sys_platform == 'darwin'\"]\n", 2, "rules out cpu"),
        ("torch", '[tool.smartinstall]\nmachines = "cpu"\n', 2, "must be a list"),
        ("torch", "[tool.smartinstall]\nmachine = []\n", 2, "not machine"),
        ("torch", "[tool.smartinstall]\nmachines = ['h1000']\n", 2, "did you mean h100"),
        ("torch", "[tool.smartinstall]\nformat = 2\n", 2, "newer smartinstall"),
        ("torch", "[tool.smartinstall.rewrite]\nformat = 1\n", 2, "record is damaged"),
        ("torch==2.7.1+cu118", "", 3, "Write `torch==2.7.1`"),
        ("torch==2.15.0", "", 3, "no branch for gtx1080"),
    ],
)
def test_a_refusal_leaves_every_file_as_it_was(project, rewrite, dependency, more, code, message):
    checkout = project(dependency, more=more)
    before = checkout.files()
    run = rewrite("cpu", "gtx1080")
    assert (run.code, checkout.files()) == (code, before), run.err
    assert message in run.err and "--relax" not in run.err


def test_a_name_that_no_project_may_have_is_named(project, rewrite):
    checkout = project("torch")
    checkout.file.write_text(checkout.file.read_text().replace('"demo"', '"my demo"'))
    run = rewrite("cpu")
    assert run.code == 2 and '"my demo" is not a valid name' in run.err


def test_edits_to_our_entries_are_not_lost(project, rewrite, cli):
    checkout = project("torch")
    assert rewrite("cpu").code == 0
    checkout.run("uv", "add", "--frozen", "--group", "cpu", "plain")
    assert cli("rewrite", "pyproject.toml", "--check").code == 1
    run = rewrite("h100")
    assert run.code == 2 and "have been edited" in run.err
    assert "'plain'" in rewrite(options=["--undo"]).err


def test_a_profile_is_listed_by_its_path_and_a_change_to_it_is_noticed(project, rewrite, cli, profile):
    checkout = project("torch")
    node = profile(host.with_this_system(world.A100))
    assert rewrite(node).code == 0
    assert document(checkout)["tool"]["smartinstall"]["machines"] == [f"../{node.name}"]
    assert cli("rewrite", "pyproject.toml", "--check").code == 0
    node.write_text(node.read_text().replace("550.144.03", "580.95.05"))
    assert cli("rewrite", "pyproject.toml", "--check").code == 1


def test_with_no_machine_it_is_for_this_one(project, rewrite, hardware):
    checkout = project("torch")
    hardware(world.PASCAL)
    assert rewrite().code == 0
    assert pins(checkout, host.team_name("sm-61")) == ["torch==2.14.0+cu126"]


def test_a_project_with_nothing_bound_to_hardware_stays_as_it_is(project, rewrite):
    checkout = project("plain")
    before = checkout.files()
    assert (rewrite("cpu", "h100").code, checkout.files()) == (0, before)


def test_a_requirements_file_can_be_undone_too(cli, mirror, tmp_path, hardware):
    original = "# ours\r\ntorch>=2  # why\r\n".encode("utf-16")
    (tmp_path / "r.txt").write_bytes(original)
    assert cli("rewrite", "r.txt", "--in-place", "--machine", "cpu", *mirror.options).code == 0
    assert cli("rewrite", "r.txt", "--in-place", "--undo").code == 0
    assert (tmp_path / "r.txt").read_bytes() == original


def test_comments_among_our_entries_outlast_a_rewrite_and_an_undo(project, rewrite):
    checkout = project("torch")
    assert rewrite("cpu").code == 0
    text = checkout.file.read_text().replace("}]]\n", "}]]  # for later\n").replace("cpu = [", "cpu = [  # CI")
    checkout.file.write_text(f"{text}\n# the last word\n")
    for options in (["--machine=h100"], ["--undo"]):
        assert rewrite(options=options).code == 0
        assert all(f"# {words}" in checkout.file.read_text() for words in ("for later", "CI", "the last word"))
    assert (list(document(checkout)["tool"]), "dependency-groups" in document(checkout)) == (["uv"], False)


def test_a_constraint_that_looks_like_ours_stays_the_users(project, rewrite):
    own = "plain>=0 ; sys_platform == 'linux' and platform_machine == 'x86_64'"
    checkout = project("torch", more=f'[tool.uv]\nconstraint-dependencies = ["{own}"]\n')
    before = checkout.file.read_bytes()
    assert rewrite("cpu").code == rewrite(options=["--undo"]).code == 0
    assert checkout.file.read_bytes() == before


def test_check_sees_a_framework_that_only_a_dependency_needs(project, cli):
    project("detector")
    assert cli("rewrite", "pyproject.toml", "--check").code == 1


def test_dynamic_dependencies_are_read_each_time_and_never_taken_for_none(project, rewrite, tmp_path):
    checkout = project()
    written = checkout.file.read_text().replace("dependencies = []", 'dynamic = ["dependencies"]')
    shutil.copytree(source_project(tmp_path / "source", ["torch"], name="demo"), checkout.path, dirs_exist_ok=True)
    checkout.file.write_text(written.replace('version = "0"', 'version = "1.0"') + checkout.file.read_text())
    assert rewrite("cpu").code == 0 and pins(checkout, "cpu") == ["torch==2.15.0+cpu"]
    (wheel,) = checkout.path.glob("*.whl")
    wheel.write_bytes(Wheel("demo", "1.0", ["torch<2.8"]).data)
    assert rewrite().code == 0 and pins(checkout, "cpu") == ["torch==2.7.1+cpu"]
    (checkout.path / "backend.py").write_text("raise SystemExit(1)")
    before = checkout.file.read_bytes()
    run = rewrite(options=["-U"])
    assert (run.code, checkout.file.read_bytes()) == (1, before) and "cannot learn what" in run.err
