"""Reading a log, however it was saved and however long it is, and keeping private names out."""

import getpass
import io
import platform
import random
import re
import sys
import time
import timeit
from pathlib import Path

import pytest
from support import world

from smartinstall._doctor.logs import Log, anonymous

NO_GPU, CPU_BUILD = "gpu-code-on-machine-without-gpu", "cpu-build-on-gpu-machine"
PACKAGE = "/v/site-packages/old/a.py"
NOT_COMPILED = """Traceback (most recent call last):
  File "/home/ada/work/run.py", line 90, in <module>
    main()
  File "/home/ada/work/nets/unet.py", line 17, in main
    net.cuda()
  File "/home/ada/.venv/lib/python3.12/site-packages/torch/cuda/__init__.py", line 310, in _lazy_init
AssertionError: Torch not compiled with CUDA enabled
"""


def traceback(exception, *files):
    frames = "".join(f'  File "{file}", line 12, in f\n' for file in files or ["/home/ada/train.py"])
    return f"Traceback (most recent call last):\n{frames}{exception}\n"


@pytest.mark.parametrize("launcher", ["/v/bin/whisper", r"C:\v\Scripts\whisper.exe\__main__.py"])
def test_a_launcher_is_not_the_users_code(explain, launcher):
    run = explain(traceback("AssertionError: Torch not compiled with CUDA enabled", launcher, PACKAGE))
    assert "In the program:" in run.out


@pytest.mark.parametrize(
    ("frames", "place"),
    [
        (
            'File "C:\\Users\\Ada L\\a.py", line 3, in f\nFile "C:\\Py\\Lib\\site-packages\\t\\b.py", line 9',
            "a.py, line 3",
        ),
        ('File "/srv/a.py", line 3, in f\nFile "/usr/lib/python3.11/runpy.py", line 9, in g', "a.py, line 3"),
        (
            "Cell In[4], line 29\nFile /env/lib/python3.11/site-packages/torch/x.py:137, in f()",
            "Cell In[4], line 29",
        ),
        ("│ /home/ada/a.py:12 in <module>   │\n│ /env/site-packages/torch/x.py:239 in f │", "a.py, line 12"),
        ("tests/test_a.py:8: in test_it\n    net.cuda()", "test_a.py, line 8"),
    ],
)
def test_the_users_own_line_is_named_without_its_folders(explain, frames, place):
    run = explain(f"{frames}\nAssertionError: Torch not compiled with CUDA enabled")
    assert f"In {place}:" in run.out and "ada" not in run.out.lower()


@pytest.mark.parametrize(
    "saved",
    [
        NOT_COMPILED.encode("utf-16"),
        NOT_COMPILED.replace("\n", "\r\n").encode("utf-8-sig"),
        NOT_COMPILED.replace("main()", "café()").encode("cp1252"),
        re.sub(r'(not|"/home\S+"|\b17\b)', "\x1b[1;35m\\1\x1b[0m", NOT_COMPILED),
        NOT_COMPILED.replace("with CUDA", "with\n   CUDA"),
    ],
    ids=["utf-16", "crlf", "cp1252", "coloured", "wrapped"],
)
def test_a_log_reads_the_same_however_it_was_saved(explain, saved):
    assert explain(saved).out == explain(NOT_COMPILED).out


def test_standard_input(cli, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(NOT_COMPILED.encode())))
    assert CPU_BUILD in cli("doctor", "--error", "-", "--machine", "h100").out


@pytest.mark.parametrize(
    "text",
    [NOT_COMPILED, "Torch not compiled with CUDA enabled", "x" * 5000 + ": Torch not compiled with CUDA"],
    ids=["traceback", "words", "long"],
)
def test_the_text_itself(cli, text):
    assert CPU_BUILD in cli("doctor", "--error", text, "--machine", "h100").out


@pytest.mark.parametrize("name", ["log", "eror.txt", "my run.log", "logs/my run", r"C:\My Logs\run"])
def test_a_mistyped_file_name_is_not_taken_for_text(cli, name):
    run = cli("doctor", "--error", name, "--machine", "h100")
    assert run.code == 2 and f"cannot read {Path(name)}" in run.err


def test_a_file_comes_before_text_of_its_name(cli, tmp_path):
    (tmp_path / "last run").write_text(NOT_COMPILED)
    assert CPU_BUILD in cli("doctor", "--error", "last run", "--machine", "h100").out
    assert "No file has that name" in cli("doctor", "--error", "last rum", "--machine", "h100").err


@pytest.mark.parametrize(
    ("log", "why"),
    [(b" \n", "is empty"), (random.Random(0).randbytes(9999), "is not text")],
    ids=["empty", "binary"],
)
def test_what_is_no_log_is_refused(explain, log, why):
    run = explain(log)
    assert run.code == 2 and why in run.err


@pytest.mark.parametrize("filler", ["step 7 loss 0.25\n", "a", 'File "because '])
def test_a_huge_log_is_answered_within_seconds(explain, filler):
    start = time.process_time()
    run = explain(filler * (5_000_000 // len(filler)) + "\n" + NOT_COMPILED)
    assert NO_GPU in run.out and "The log is long" in run.out
    assert time.process_time() - start < 5


@pytest.mark.parametrize("line", ["step {0} error_rate 0.{0}\n", "sample {0:x} {1:x}\n"], ids=["repeating", "varied"])
def test_the_only_error_is_found_in_the_middle_of_a_long_log(explain, line):
    half = "".join(line.format(step, step**5) for step in range(100_000))
    assert "In unet.py, line 17" in explain(half + NOT_COMPILED + half).out


def test_finding_the_exception_is_linear_in_the_number_of_tracebacks():
    def cost(count, number):
        text = traceback("KeyError: 'label'", "a.py") * count
        # CPU time, and the best of several runs, so that a busy machine does not count.
        return min(timeit.repeat(lambda: Log(text).exception, timer=time.process_time, number=number, repeat=3))

    # Both read 16,000 tracebacks, so linear work costs the same, and quadratic work up to 64 times as much.
    assert cost(16_000, number=1) < 5 * cost(250, number=64)


def test_text_from_a_log_stays_text(explain):
    log = 'File "/x/\x1b]0;t\x07.py", line 1\nNo matching distribution found for torch;touch x\n'
    run = explain(log + "CUDA out of memory", world.CPU)
    assert "\x1b" not in run.out and "touch" not in run.out


def test_quoted_text_loses_names_and_credentials():
    user, host = getpass.getuser(), platform.node()
    text = f"{user} on {host}: /home/bob/env/lib.so, C:\\Users\\Bo B\\x.dll, https://bob:key@example.org/a/b?t=1"
    assert anonymous(text) == "<user> on <host>: lib.so, x.dll, https://example.org/a/b"
