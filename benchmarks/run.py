"""Time whole processes in pairs, and print the median ratios: `tox -e bench [-- NAME...]`. Linux and macOS."""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support import world
from support.server import Index
from support.wheels import Wheel

BIN = Path(sys.executable).parent
OURS, UV = str(BIN / "smartinstall"), str(BIN / "uv")
# No vendor's index and no local wheels, so that every tool sees the default index alone.
PLAIN = {"SMARTINSTALL_MIRROR": "all=off", "PIP_CONFIG_FILE": os.devnull, "PIP_FIND_LINKS": ""}
REQUESTS = (
    "torch torchvision",
    "sentence-transformers ultralytics",
    "torch torchvision transformers datasets accelerate scikit-learn pandas matplotlib opencv-python",
)

COUNTING = """
import sys
from smartinstall._cli import main
from smartinstall._index.http import Http
sizes, get = [], Http.get
def counted(*arguments):
    response = get(*arguments)
    sizes.append(len(response.body))
    return response
Http.get = counted
main(sys.argv[1:])
print(sum(sizes))
"""
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], capture_output=True, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
LIGHT_THE_TORCH = """
import sys
from light_the_torch import _cli, _patch
base, urls = sys.argv.pop(1), _patch.get_index_urls
_patch.get_index_urls = lambda *a: [url.replace("https://download.pytorch.org", base) for url in urls(*a)]
sys.exit(_cli.main())
"""


def run(command, env=PLAIN):
    done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def seconds(command, env):
    start = time.perf_counter()
    run(command, env)
    return time.perf_counter() - start


def megabytes(command):
    """Peak memory, measured under a small parent: a child inherits its parent's peak."""
    return int(run([sys.executable, "-c", PEAK, *command])) // (2**20 if sys.platform == "darwin" else 2**10)


def compare(title, target, ours, theirs, *, rounds=11, env=PLAIN, before=lambda: None, warm_up=True):
    """The two take turns, so that a busy moment slows both."""
    times = [], []
    for _ in range(rounds + warm_up):
        for command, own in zip((ours, theirs), times, strict=True):
            before()
            own.append(seconds(command, env))
    our_times, their_times = (own[warm_up:] for own in times)
    ratio = median(one / other for one, other in zip(our_times, their_times, strict=True))
    limit = f"{target:.2f}, missed" if ratio > target else f"{target:.2f}"
    cells = [title, f"{median(our_times):.2f} s", f"{median(their_times):.2f} s", f"{ratio:.2f}", limit]
    print(f"| {' | '.join(cells)} |", flush=True)


def clear(*folders):
    return lambda: [shutil.rmtree(folder, ignore_errors=True) for folder in folders]


def new_environment(name="env"):
    venv.create(name, clear=True, symlinks=True)
    return str(Path(name, "bin", "python").absolute())


def start():
    for command in ("detect", "--help"):
        compare(f"`{command}` / `python -c pass`", 8, [OURS, command], [sys.executable, "-c", "pass"], rounds=31)


def planning(request):
    Path("requirements.in").write_text(request.replace(" ", "\n"))
    ours = [OURS, "--dry-run", "--machine", "h100", "--driver", "580", *request.split()]
    return ours, [UV, "pip", "compile", "--python", sys.executable, "requirements.in"]


def warm():
    for request in REQUESTS:
        compare(f"Warm plan of `{request}` / `uv pip compile`", 0.5, *planning(request))


def rewrite():
    request = REQUESTS[1]
    _, theirs = planning(request)
    ours = [OURS, "rewrite", "requirements.in", "-o", "rewritten.txt", "--machine", "h100", "--driver", "580"]
    compare(f"Warm rewrite of `{request}` / `uv pip compile`", 2, ours, theirs)


def cold():
    empty = clear("cache", "uv-cache")
    for request in REQUESTS:
        ours, theirs = planning(request)
        empty()
        read = int(run([sys.executable, "-c", COUNTING, *ours[1:]]).split()[-1]) / 1e6
        empty()
        title = f"Cold plan of `{request}` ({read:.1f} MB read, {megabytes(ours)} MB of memory) / `uv pip compile`"
        compare(title, 1, ours, theirs, rounds=5, before=empty)


def latency():
    python = new_environment("peer")
    run([UV, "pip", "install", "--python", python, "light-the-torch"])
    index = Index().start()
    world.stock(index)
    index.side_metadata = True
    index.add_vendor("cu126", Wheel("numpy", "2.2.6"))  # as on the real one, where light-the-torch looks for it
    index.faults["^/"] = lambda handler: time.sleep(0.05) or False
    request = ["--dry-run", "--index-url", f"{index.url}/simple", "torch", "torchvision"]
    ours = [OURS, "--machine", "cu126", "--mirror", f"pytorch={index.url}/whl", *request]
    theirs = [python, "-c", LIGHT_THE_TORCH, index.url, "install", "--pytorch-computation-backend=cu126", *request]
    compare("Cold plan at 50 ms of latency / light-the-torch", 1 / 3, ours, theirs, before=clear("cache"))
    index.close()


def afresh():
    new_environment()
    clear("cache", "uv-cache", "pip-cache")()


def distant():
    """One large wheel from a server that gives each connection 10 MB/s."""
    index = Index().start()
    wheel = Wheel("large", "1.0", files={"large/data": os.urandom(250 * 10**6)})
    index.add(wheel)
    index.side_metadata = True
    index.faults[r"\.whl$"] = lambda handler: send_slowly(handler, memoryview(wheel.data))
    request = ["--python", new_environment(), "--index-url", f"{index.url}/simple", "large"]
    for installer in ("pip", "uv"):
        ours = [OURS, "--installer", installer, "--no-verify", *request]
        title = f"A 250 MB wheel at 10 MB/s for each connection, with {installer} / bare uv"
        compare(title, 0.5, ours, [UV, "pip", "install", *request], rounds=1, before=afresh, warm_up=False)
    index.close()


def send_slowly(handler, data):
    span = re.fullmatch(r"bytes=(\d+)-(\d+)", handler.headers.get("Range", ""))
    if handler.command != "GET" or (handler.headers.get("Range") and not span):
        return False
    first, last = map(int, span.groups()) if span else (0, len(data) - 1)
    handler.send_response(206 if span else 200)
    handler.send_header("Content-Length", str(last - first + 1))
    handler.send_header("Content-Range", f"bytes {first}-{last}/{len(data)}")
    handler.end_headers()
    start = time.perf_counter()
    for place in range(first, last + 1, 2**16):
        time.sleep(max(0, start + (place - first) / 10**7 - time.perf_counter()))
        handler.wfile.write(data[place : min(place + 2**16, last + 1)])
    return True


def install():
    """PyPI's CUDA build, with empty caches. The other side is given the same versions."""
    python = new_environment()
    ours = [OURS, "--python", python, "--machine", "h100", "--no-verify", "torch", "torchvision"]
    pins = [
        f"{package['name']}=={package['version']}"
        for package in json.loads(run([*ours, "--dry-run", "--json"]))["packages"]
    ]
    for installer, target, rounds, bare in (
        ("uv", 1.1, 3, [UV, "pip", "install", "--python", python]),
        ("pip", 0.85, 3, [sys.executable, "-m", "pip", "--python", python, "install"]),
    ):
        title = f"Install of PyPI's torch and torchvision with {installer} / bare {installer}"
        compare(
            title,
            target,
            [*ours, "--installer", installer],
            [*bare, *pins],
            rounds=rounds,
            before=afresh,
            warm_up=False,
        )
    afresh()


def memory():
    peak = megabytes([OURS, "download", "--machine", "h100", "-d", "wheelhouse", "torch", "torchvision"])
    size = sum(file.stat().st_size for file in Path("wheelhouse").iterdir()) / 1e9
    print(
        f"| Memory while `download` fetches {size:.1f} GB | {peak} MB | | | 150 MB{', missed' * (peak > 150)} |",
        flush=True,
    )
    clear("wheelhouse")()


def nothing():
    env = {"SMARTINSTALL_MIRROR": "all=off"}
    run([OURS, "--python", new_environment(), "torch", "--no-compile"], env)
    run([OURS, "--python", "env", "pip"], env)  # with its bytecode, or it would start slowly
    theirs = ["env/bin/python", "-m", "pip", "install", "torch"]
    compare("Nothing to do / `pip install`", 0.5, [OURS, "--python", "env", "torch"], theirs, env=env)


def scale():
    index = Index().start()
    world.stock(index)
    index.side_metadata = True
    for count in (100, 1000):
        index.add(*(Wheel(f"app{count}x{number}", "1.0", ["torch"]) for number in range(count)))
        Path(f"{count}.txt").write_text("\n".join(f"app{count}x{number}" for number in range(count)))
        index.add(*(Wheel(f"long{count}", f"1.{number}", ["torch"]) for number in range(count * 50)))
    plan = [OURS, "--dry-run", "--machine", "cpu", *index.options]
    for title, large, small in (
        ("1,000 requirements / 100", [*plan, "-r", "1000.txt"], [*plan, "-r", "100.txt"]),
        ("50,000 links on a page / 5,000", [*plan, "long1000"], [*plan, "long100"]),
    ):
        memory = f"({megabytes(large)} MB / {megabytes(small)} MB of memory)"
        compare(f"{title} {memory}", 10, large, small, rounds=3, before=clear("cache"))
    index.close()


def main():
    benchmarks = {
        benchmark.__name__: benchmark
        for benchmark in (start, nothing, warm, rewrite, cold, latency, scale, distant, install, memory)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {' '.join(benchmarks)}")
    names = parser.parse_args().names or benchmarks
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ.update(SMARTINSTALL_CACHE_DIR=f"{folder}/cache", UV_CACHE_DIR=f"{folder}/uv-cache")
        os.environ.update(PIP_CACHE_DIR=f"{folder}/pip-cache")
        print("| Measure | smartinstall | Other | Ratio | At most |\n|---|---|---|---|---|")
        for name in names:
            benchmarks[name]()


if __name__ == "__main__":
    main()
