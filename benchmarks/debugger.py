"""Measures the debugger on the bundled GEMM: `continue` and memory against `run --jobs 1`, and the slowest `back`.

`debugger.py NAME=VALUE...` replaces constants. Times are CPU times. Each side has a process of its own.
"""

import hashlib
import json
import random
import resource
import subprocess
import sys
import time
from pathlib import Path

import ptoasm
from ptoasm.api.debug import Debugger
from ptoasm.run.workers import one_blas_thread

GEMM = Path(__file__).parents[1] / "programs/gemm.pto"
PLACES = 25
TARGETS = {"continue": 1.5, "back": 0.2, "memory": 1024}


def timed(action, *arguments):
    started = time.process_time()
    action(*arguments)
    return time.process_time() - started


def figures(product):
    """Taken at the end of the kernel. The time includes start-up, the check and making up the inputs."""
    seconds = time.process_time()
    return {"seconds": seconds, "bits": hashlib.sha256(product.data).hexdigest()}


def run(kernel):
    return figures(kernel.run(jobs=1)["c"])


def debug(kernel):
    """Goes back from the end by long jumps to places all over the run, and at each by one step."""
    debugger = Debugger(kernel)
    debugger.go_on()
    found, timeline = figures(debugger.tensors("c")), debugger.timeline
    steps, jumps = [timed(debugger.back)], []
    for place in sorted(random.Random(0).sample(range(2, timeline.now), PLACES), reverse=True):
        jumps.append(timed(debugger.back, timeline.now - place))
        steps.append(timed(debugger.back))
    return found | {"step": max(steps), "jump": max(jumps)}


def measure(side, settings):
    return json.loads(subprocess.check_output([sys.executable, __file__, side, *settings]))


def report(settings):
    ran, debugged = measure("run", settings), measure("debug", settings)
    if ran["bits"] != debugged["bits"]:
        sys.exit("`continue` and `run` give different bits")
    ratio = f"{debugged['seconds'] / ran['seconds']:.2f}x ({debugged['seconds']:.1f} s, {ran['seconds']:.1f} s)"
    print("| Debugger on the GEMM | Measured | Target |\n|---|---|---|")
    print(f"| `continue` / `run --jobs 1`, same bits | {ratio} | {TARGETS['continue']}x |")
    print(f"| `back`, slowest of {PLACES + 1} places | {debugged['step']:.3f} s | {TARGETS['back']} s |")
    print(f"| `back N` to those places, slowest | {debugged['jump']:.3f} s | {TARGETS['back']} s |")
    print(f"| Peak memory on top of `run` | {debugged['mib'] - ran['mib']:.0f} MiB | {TARGETS['memory']} MiB |")


def main(words):
    side = {"run": run, "debug": debug}.get(words[0] if words else "")
    if side is None:
        report(words)
        return
    defines = {name: int(value) for name, value in (word.split("=") for word in words[1:])}
    with one_blas_thread():
        found = side(ptoasm.load(GEMM, defines))
    unit = 1 << (20 if sys.platform == "darwin" else 10)
    print(json.dumps(found | {"mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit}))


if __name__ == "__main__":
    main(sys.argv[1:])
