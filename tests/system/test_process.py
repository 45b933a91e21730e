import os
import subprocess
import sys
from contextlib import suppress
from types import SimpleNamespace

import psutil
import pytest

from smartinstall._system import process
from smartinstall._system.process import ProcessResult, capture, run

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs process groups and signals")


def python(code):
    return [sys.executable, "-uc", f"import os, signal, subprocess, sys, time\n{code}"]


def test_capture_with_a_changed_environment(monkeypatch):
    monkeypatch.setenv("GONE", "1")
    code = "print(os.getenv('NEW'), os.getenv('GONE')); sys.exit('failed')"
    assert capture(python(code), timeout=60, env={"NEW": "a", "GONE": None}) == ProcessResult(1, "a None\n", "failed\n")


@posix
def test_the_time_limit_kills_a_childs_children_too():
    # If sleep survived, it would hold the pipe open and the output would be lost.
    assert capture(["sh", "-c", "echo started; sleep 60 & wait"], timeout=1) == ProcessResult(None, "started\n", "")


def test_run_prints_to_standard_error(capfd):
    assert run(python("print('progress'); sys.exit(3)")) == 3
    out, err = capfd.readouterr()
    assert (out, err.strip()) == ("", "progress")


def interrupt_first(monkeypatch, method, ready=lambda: None):
    """Make the first call of a method of Popen act as if Ctrl-C was pressed. Gives a list that will hold the child."""
    real, children = getattr(subprocess.Popen, method), []

    def interrupted(child, *arguments, **options):
        if children:
            return real(child, *arguments, **options)
        children.append(child)
        ready()
        raise KeyboardInterrupt

    monkeypatch.setattr(subprocess.Popen, method, interrupted)
    return children


def test_an_interrupted_capture_kills_its_child(monkeypatch):
    children = interrupt_first(monkeypatch, "communicate")
    with pytest.raises(KeyboardInterrupt):
        capture(python("time.sleep(60)"), timeout=60)
    assert children[0].wait(10) != 0


@posix
@pytest.mark.parametrize(("handler", "grace", "code"), [("lambda *_: os._exit(7)", 30, 7), ("signal.SIG_IGN", 0.1, -9)])
def test_an_interrupted_installer_may_roll_back_before_it_is_killed(monkeypatch, tmp_path, handler, grace, code):
    pipe = tmp_path / "ready"
    os.mkfifo(pipe)
    children = interrupt_first(monkeypatch, "wait", ready=pipe.read_text)
    monkeypatch.setattr(process, "_GRACE_SECONDS", grace)
    with pytest.raises(KeyboardInterrupt):
        run(python(f"signal.signal(signal.SIGINT, {handler}); open({str(pipe)!r}, 'w').close(); time.sleep(60)"))
    assert children[0].wait(10) == code


@pytest.mark.parametrize(("seconds", "grace", "finishes"), [(2, 30, True), (60, 0.1, False)])
def test_on_windows_an_interrupted_installer_gets_the_same_time(monkeypatch, seconds, grace, finishes):
    children = interrupt_first(monkeypatch, "wait")
    monkeypatch.setattr(process, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(process, "_GRACE_SECONDS", grace)
    with pytest.raises(KeyboardInterrupt):
        run(python(f"time.sleep({seconds}); sys.exit(7)"))
    assert (children[0].wait(10) == 7) == finishes


@posix
@pytest.mark.parametrize("handler", ["lambda *_: os._exit(7)", "signal.SIG_IGN"])
def test_what_an_interrupted_installer_started_is_stopped_too(monkeypatch, tmp_path, handler):
    pipe = tmp_path / "ready"
    os.mkfifo(pipe)
    started = []
    interrupt_first(monkeypatch, "wait", ready=lambda: started.append(psutil.Process(int(pipe.read_text()))))
    monkeypatch.setattr(process, "_GRACE_SECONDS", 0.5)
    code = f"""
signal.signal(signal.SIGINT, {handler})
with open({str(pipe)!r}, 'w') as ready:
    print(subprocess.Popen(['sleep', '60']).pid, file=ready)
time.sleep(60)
"""
    with pytest.raises(KeyboardInterrupt):
        run(python(code))
    with suppress(psutil.Error):
        started[0].wait(1)
    assert not started[0].is_running() or started[0].status() == psutil.STATUS_ZOMBIE
