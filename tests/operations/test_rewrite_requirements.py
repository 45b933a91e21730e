"""`rewrite` against an index on loopback, with real pip and uv. The hardware and torch are stand-ins."""

import base64
import io
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st
from support import host, world
from support.wheels import Wheel

from smartinstall._formats.requirements_file import read_requirements

FILE = Path("requirements.txt")
VENDOR = "https://download.pytorch.org/whl"


@pytest.fixture
def rewrite(cli, index, profile, hardware):
    """Rewrite FILE in place, after saving `text` in it."""

    def run(text, machine, *arguments):
        if text is not None:
            FILE.write_bytes(text if isinstance(text, bytes) else text.encode())
        where = [] if {"-o", "--check"} & set(arguments) else ["--in-place"]
        named = ["--machine", profile(machine)] if machine else []
        return cli("rewrite", FILE, *where, *named, *index.options, *arguments)

    return run


def applicable(path=FILE):
    """What pip acts on, with each URL shortened to its version."""
    lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in Path(path).read_text().splitlines())
    return [re.sub(r"@ \S+/\w+-([^-]+)-\S+#sha256=\w{64}", r"@ \1", unquote(line)) for line in lines if line]


def first_written(path=FILE):
    file = read_requirements(path)
    return file.encode("".join(line.raw for line in file.lines))


@pytest.mark.parametrize(
    ("machine", "torch"),
    [
        (world.CPU, "2.15.0+cpu"),
        (world.PASCAL, "2.14.0+cu126"),
        (world.BLACKWELL, "2.7.1+cu128"),
        (world.mac("15.1"), "2.15.0"),
    ],
)
def test_one_file_serves_every_machine(rewrite, machine, torch):
    assert rewrite("# models\ntorch>=2  # any\nplain == 1.0 \n", machine).code == 0
    assert applicable() == [f"torch @ {torch}", "plain == 1.0"]
    assert "\n# models\n" in FILE.read_text()


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("detector", ["torch @ 2.14.0+cu126", "torchvision @ 0.29.0+cu126", "detector"]),
        ("torch==2.0.1+cu117\ntorchvision", ["numpy<2", "torch @ 2.0.1+cu117", "torchvision @ 0.15.2+cu117"]),
        ("torch==2.7.1+cu128", ["torch @ 2.7.1+cu126"]),
        ("pytorch ~= 2.7.0", ["torch @ 2.7.1+cu126"]),
        ("torch\nplain\nTorch<2.8", ["torch @ 2.7.1+cu126", "plain"]),
        ("torch \\\n  ==2.7.1 -f elsewhere", ["torch @ 2.7.1+cu126"]),
        (f"-i {VENDOR}/cu128 --prefer-binary\ntorch", ["--prefer-binary", "torch @ 2.14.0+cu126"]),
        (f"-f {VENDOR}/torch_stable.html\ntorch==2.7.1+cu118", ["torch @ 2.7.1+cu118"]),
        (f"{VENDOR}/cu128/torch-2.7.1%2Bcu128-cp310-cp310-win_amd64.whl", ["torch @ 2.7.1+cu126"]),
        (
            "torch==2.0.1;sys_platform=='darwin'\ntorch==2.7.1;os_name=='posix'",
            ["torch==2.0.1;sys_platform=='darwin'", 'torch @ 2.7.1+cu126 ; os_name == "posix"'],
        ),
        ("engine", ["torch @ 2.7.1+cu126", "engine<=1.0", "engine"]),
    ],
)
def test_forms(rewrite, text, lines):
    run = rewrite(text, world.PASCAL)
    assert run.code == 0, run.err
    assert applicable() == lines
    assert first_written() == text.encode()


@pytest.mark.parametrize("text", ["plain\n# torch\n", f"--extra-index-url {VENDOR}/cu118\nplain", ""])
def test_a_file_with_nothing_bound_to_hardware_stays(rewrite, text):
    assert (rewrite(text, world.PASCAL).code, FILE.read_text()) == (0, text)
    assert rewrite(None, None, "--check").code == 0


def test_a_build_may_have_another_name_or_other_extras(rewrite, index):
    index.add(Wheel("jax", "0.12.1", ['nvidia-cudnn-cu12; extra == "cuda12"', 'plain; extra == "k8s"']))
    index.add(Wheel("onnxruntime", "1.22.0"), Wheel("onnxruntime-gpu", "1.22.0"))
    rewrite("jax[k8s]\n", world.PASCAL)
    assert applicable() == ["jax[cuda12,k8s] @ 0.12.1"]
    rewrite("jax[cuda12]\nonnxruntime_gpu\nonnxruntime\n", "cpu")
    assert applicable() == ["jax @ 0.12.1", "onnxruntime @ 1.22.0"]


def test_an_extension_follows_torch_with_its_page_or_is_left_to_compile(rewrite, index):
    index.publish("/pyg/files", Wheel("torch-scatter", "2.1.2+pt27cpu"), "/pyg/torch-2.7.0+cpu.html")
    text = "-f https://data.pyg.org/whl/torch-2.7.0+cu128.html\ntorch==2.7.1\ntorch_scatter==2.1.2+pt27cu128"
    rewrite(text, "cpu", "--mirror", f"pyg={index.url}/pyg")
    assert applicable() == ["torch @ 2.7.1+cpu", "torch-scatter @ 2.1.2+pt27cpu"]
    run = rewrite(text, "cpu")
    assert applicable() == ["torch @ 2.7.1+cpu"]
    assert 'pip install --no-build-isolation "torch-scatter==2.1.2"' in run.err


def test_a_wheel_built_for_one_torch_constrains_it(rewrite, index):
    wheel = Wheel("kernels", "1.0+cu118.torch2.7.0", ["torch"])
    index.add(wheel)
    url = f"{index.url}/files/{wheel.filename}"
    rewrite(url, world.H100)
    assert applicable() == ["torch @ 2.7.1+cu118", url]
    assert "is a cu118 build, which has no GPU here" in rewrite(None, "cpu").err


def test_a_freeze_loses_the_pins_of_its_old_build(rewrite):
    pins = "nvidia-cublas-cu12==12.6\nnvidia-cudnn-cu12==9.1\nplain==1.0\ntorch==2.7.1+cu126\ntriton==3.1.0\n"
    run = rewrite(pins, "cpu")
    assert applicable() == ["plain==1.0", "torch @ 2.7.1+cpu"]
    assert "another build: nvidia-cublas-cu12, nvidia-cudnn-cu12 and triton" in run.err


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_the_result_installs_with_a_plain_installer(rewrite, index, venv, installer):
    Path("base.txt").write_text(f"--extra-index-url {VENDOR}/cu118\ntorch==2.0.1+cu118\nplain\n")
    text = f"--index-url {index.url}/simple\r\n-r base.txt\r\ntorchvision ; os_name != 'java'"
    assert rewrite(text.encode("utf-16"), "cpu").code == 0
    if installer == "pip":
        venv.pip("install", "-r", FILE)
    else:
        subprocess.run([sys.executable, "-m", "uv", "pip", "install", "-p", venv.python, "-r", FILE], check=True)
    assert venv.installed() == {
        "torch": "2.0.1+cpu",
        "torchvision": "0.15.2+cpu",
        "numpy": "1.26.4",
        "plain": "1.0",
    }


def test_another_machine_starts_from_what_was_first_asked(rewrite, plan):
    rewrite("torch\ndetector\n", world.H100)
    direct = FILE.read_bytes()
    rewrite(None, world.PASCAL)
    assert plan(world.H100, "-r", FILE).builds == ["torch 2.15.0 cu132", "torchvision 0.29.2 cu132"]
    rewrite(None, world.H100)
    assert FILE.read_bytes() == direct


def test_a_file_rewritten_for_another_machine_installs_directly(rewrite, install, venv):
    rewrite("torch\nplain\n", world.H100)
    assert install("--installer", "uv", "-r", FILE).code == 0
    assert venv.installed() == {"torch": "2.15.0+cpu", "plain": "1.0"}


@pytest.fixture
def before_a_release(rewrite, index):
    """FILE is rewritten for the CPU, and then torch 2.15.0 comes out."""
    index.faults["torch/$"] = lambda handler: (
        handler.send(200, re.sub(rb".*2\.15\.0.*", b"", index.page(handler.path)[0]), {"Content-Type": "text/html"})
        if handler.path in index.pages
        else False
    )
    rewrite("torch\n", world.CPU, "--no-cache-dir")
    index.faults.clear()


def test_earlier_choices_stay_unless_upgraded(before_a_release, rewrite, plan):
    assert plan(world.CPU, "-r", FILE).builds == ["torch 2.14.0 cpu"]
    assert plan(world.CPU, "-r", FILE, "-U").builds == ["torch 2.15.0 cpu"]
    rewrite(FILE.read_text() + "plain\n", None)
    assert applicable() == ["torch @ 2.14.0+cpu", "plain"]
    rewrite(None, None, "-U")
    assert applicable() == ["torch @ 2.15.0+cpu", "plain"]


def test_an_earlier_choice_yields_to_a_new_request(before_a_release, rewrite):
    rewrite(FILE.read_text().replace("was: torch", "was: torch<2.8"), None)
    assert applicable() == ["torch @ 2.7.1+cpu"]


def test_the_choices_in_an_existing_output_stay(before_a_release, rewrite):
    FILE.rename("out.txt")
    rewrite("plain\ntorch\n", world.CPU, "-o", "out.txt")
    assert applicable("out.txt") == ["plain", "torch @ 2.14.0+cpu"]


def test_what_is_installed_has_no_say(rewrite, install, venv):
    assert install("--installer", "uv", "torch==2.7.1").code == 0
    rewrite("torch\n", "cpu", "--python", venv.path)
    assert applicable() == ["torch @ 2.15.0+cpu"]


def test_check_answers_from_the_file_alone(rewrite, cli, index, hardware, monkeypatch):
    Path("base.txt").write_text("plain\n")
    assert rewrite("torch\n-r base.txt\n", None, "--check").code == 1
    rewrite(None, "gtx1080")
    text = FILE.read_text()
    hardware(world.H100)
    monkeypatch.setenv("SMARTINSTALL_MACHINE", "cpu")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    index.requests.clear()

    def check(text, *arguments):
        FILE.write_text(text, newline="")
        return cli("rewrite", "--check", FILE, *arguments).code

    assert check(text) == check(text.replace("\n", "\r\n") + "# more") == check(text, "--machine", "gtx1080") == 0
    assert check(text + "numpy") == check(text.replace("cu126/", "cu118/")) == check(text, "--machine=h100") == 1
    Path("base.txt").write_text("engine\n")
    assert (check(text), index.requests) == (1, [])


def test_a_fleet_is_recorded_without_the_folders_of_its_profiles(rewrite, profile, tmp_path):
    rewrite("torch\n", world.PASCAL, "--machine", profile(world.H100))
    assert rewrite(None, None, "-U").code == 0
    assert applicable() == ["torch @ 2.14.0+cu126"]
    assert tmp_path.name not in FILE.read_text()


def test_includes_stay_valid_from_the_output_and_are_inlined_only_if_they_must_change(rewrite):
    Path("sub dir").mkdir()
    Path("out").mkdir()
    Path("wheels").mkdir()
    files = {
        "sub dir/gpu.txt": "torch==2.7.1+cu128\n-r more.txt\n",
        "sub dir/more.txt": "plain\n",
        "r": "numpy",
    }
    for name, text in files.items():
        Path(name).write_text(text)
    assert rewrite("-r 'sub dir/gpu.txt'\n-r r # r\n-fwheels\n", "cpu", "-o", "out/cpu.txt").code == 0
    assert applicable("out/cpu.txt") == [
        "torch @ 2.7.1+cpu",
        "-r '../sub dir/more.txt'",
        "-r ../r",
        "-f../wheels",
    ]
    assert {name: Path(name).read_text() for name in files} == files
    assert [entry.name for line in read_requirements(Path("out/cpu.txt")).walk() if (entry := line.requirement)] == [
        "torch",
        "plain",
        "numpy",
    ]


def test_an_inlined_constraint_installs_nothing_more(rewrite, index):
    index.add(Wheel("pandas", "2.0", ["pytz"]), Wheel("pytz", "2024"))
    Path("limits.txt").write_text("torch==2.7.1+cu128\npytz==2024\nengine==1.0\n")
    rewrite("-c limits.txt\ntorch\npandas\n", "cpu")
    assert applicable() == ["pytz==2024", "torch @ 2.7.1+cpu", "pandas"]


def test_credentials_stay_out_and_variables_unexpanded(cli, index, monkeypatch):
    index.login = f"Basic {base64.b64encode(b'me:hunter2').decode()}"
    monkeypatch.setenv("TOKEN", "hunter2")
    host = index.url.removeprefix("http://")
    FILE.write_text(f"-i http://me:${{TOKEN}}@{host}/simple\ntorch\n")
    run = cli("rewrite", FILE, "--machine", "cpu", "--mirror", f"pytorch=http://me:hunter2@{host}/whl")
    assert f"\ntorch @ http://me:${{TOKEN}}@{host}/whl/cpu/" in run.out
    assert "hunter2" not in run.out + run.err


def test_a_secret_in_an_include_is_not_copied(rewrite, index):
    Path("private.txt").write_text(f"-f {index.url.replace('//', '//me:hunter2@')}/simple/plain/\ntorch==2.7.1+cu128")
    run = rewrite("-r private.txt\n", "cpu")
    assert (run.code, FILE.read_text()) == (2, "-r private.txt\n")
    assert "private.txt:1" in run.err and "hunter2" not in run.err


def test_a_lock_stays_as_it_is_or_is_refused(rewrite, index):
    wheel = next(wheel for path, wheel in index.files.items() if re.match("/files/torch-2.15.*linux", path))
    lock = f"torch==2.15.0 \\\n    --hash=sha256:{wheel.sha256}\n    # via -r base.in\n"
    assert (rewrite(lock, world.H100).code, FILE.read_text()) == (0, lock)
    run = rewrite(lock, world.PASCAL)
    assert (run.code, FILE.read_text()) == (3, lock)
    assert "smartinstall rewrite base.in" in run.err and "--generate-hashes" in run.err


def test_a_lock_that_suits_installs_with_its_hashes(install, index, venv):
    def lock(digest):
        FILE.write_text(f"--extra-index-url {VENDOR}/cpu\ntorch==2.7.1+cpu --hash=sha256:{digest}\n")
        return install("-r", FILE)

    wheel = next(wheel for path, wheel in index.files.items() if f"torch-2.7.1+cpu-{host.TAG}" in path)
    assert (lock("0" * 64).code, venv.installed()) == (3, {})
    assert (lock(wheel.sha256).code, venv.installed()) == (0, {"torch": "2.7.1+cpu"})


def test_standard_input_to_standard_output(cli, index, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"torch\r\nplain")))
    run = cli("rewrite", "-", "--machine", "cpu", *index.options)
    assert "torch @ " in run.out and run.out.endswith("# smartinstall was: torch\r\nplain")


@pytest.mark.parametrize(
    ("data", "code", "words"),
    [
        (b"plain\n\ntorch=2\n", 2, "requirements.txt:3: invalid requirement"),
        (b"torch\n-r requirements.txt", 2, "requirements.txt:2: requirements.txt includes itself"),
        (b"-c gone.txt", 2, "requirements.txt:1: cannot read gone.txt"),
        (b"\x7fELF\0\0", 2, "is binary"),
        pytest.param(b"#" * (2**23 + 1), 2, "limit of 8 MB", id="huge"),
        (b"# smartinstall format 2: []\ntorch", 2, "needs a newer smartinstall"),
        (b"# smartinstall format 1: {\ntorch", 2, "requirements.txt:1: smartinstall's record is damaged"),
        (b'# smartinstall format 1: {"target": {"fleet": 3}}\ntorch', 2, "record is damaged"),
        (b"# smartinstall format 1: {}\n# smartinstall was: torch=2", 2, "requirements.txt:2: invalid"),
        (b"torch\nplain # smartinstall added: mine", 2, "requirements.txt:2: this comment"),
        (b"torch==2.7.1\ntorchvision==0.29.0", 3, "no build of"),
    ],
)
def test_bad_input_changes_nothing(rewrite, data, code, words):
    run = rewrite(data, "cpu")
    assert (run.code, FILE.read_bytes() == data, list(Path().iterdir())) == (code, True, [FILE])
    assert words in run.err


def test_includes_have_a_depth_limit(rewrite):
    for level in range(40):
        Path(f"{level}.txt").write_text(f"-r {level + 1}.txt")
    assert "limit of 32 levels" in rewrite("-r 0.txt", "cpu").err


@pytest.mark.parametrize(
    "arguments",
    [[], ["a", "b"], ["-", "--in-place"], [FILE, "--inplace"], [FILE, "-o", "no/x"], [FILE, "-r", FILE]],
)
def test_wrong_usage(cli, arguments):
    FILE.write_text("torch")
    assert cli("rewrite", *arguments).code == 2


LINES = [
    "torch", "Torch >= 2.0  # any", "torch==2.7.1+cu128", "torchvision ", "  torch \\", "\tplain\t",
    "", "# caf\u00e9 \\", "# -*- coding: utf-8 -*-", "#torch==1.0", "numpy \\\n  <3", "detector",
    "-r base.txt",
    f"--extra-index-url={VENDOR}/cu118 --prefer-binary # gpu", "torch==1.0 ; sys_platform == 'cygwin'",
]  # fmt: skip


@seed(3)
@settings(max_examples=25, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(
    lines=st.lists(st.tuples(st.sampled_from(LINES), st.sampled_from(["\n", "\r\n"])), min_size=1, max_size=6),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    final_newline=st.booleans(),
)
def test_rewriting_is_lossless_idempotent_and_blind_to_how_a_file_was_saved(rewrite, lines, encoding, final_newline):
    def chosen():
        marks = read_requirements(FILE).header
        return marks and marks.values["chosen"]

    Path("base.txt").write_text("torch==2.7.1+cu118\n")
    text = "".join(line + end * (2 if line.endswith("\\") else 1) for line, end in lines)
    assert rewrite(text.replace("\r", ""), "gtx1080").code == 0
    clean = chosen()
    data = (text if final_newline else text.rstrip("\r\n")).encode(encoding)
    assert rewrite(data, "gtx1080").code == 0
    once = FILE.read_bytes()
    assert (first_written(), chosen()) == (data, clean)
    for again in ([], ["-U"]):  # -U resolves anew, with the same result while the index is the same
        assert (rewrite(None, "gtx1080", *again).code, FILE.read_bytes()) == (0, once)


def test_an_included_file_is_never_the_output(cli, index, tmp_path):
    (tmp_path / "top.txt").write_text("-r base.txt\n")
    (tmp_path / "base.txt").write_text("torch\n")
    run = cli("rewrite", "top.txt", "--machine", "cpu", "-o", "base.txt", *index.options)
    assert run.code == 2 and (tmp_path / "base.txt").read_text() == "torch\n"


@pytest.mark.parametrize(
    "data",
    [
        "\ufeffplain\ntorch==2.7.1\n".encode("utf-32-le"),
        "\ufeffplain\ntorch==2.7.1\n".encode("utf-32-be"),
        b"plain\ftorch==2.7.1\f\n",
    ],
    ids=["UTF-32-LE", "UTF-32-BE", "form feeds"],
)
def test_a_file_is_decoded_and_split_as_pip_does(rewrite, install, cli, venv, data):
    FILE.write_bytes(data)
    assert install("-r", FILE, "--no-verify").code == 0
    assert venv.installed() == {"plain": "1.0", "torch": "2.7.1+cpu"}
    assert rewrite(None, "cpu").code == cli("rewrite", FILE, "--in-place", "--undo").code == 0
    assert FILE.read_bytes() == data
