"""Compares `ptoasm profile` on the bundled GEMM with what pto-isa measured on an A3 chip, and its speed with `check`."""

import time
from functools import partial
from pathlib import Path

import ptoasm

ROOT = Path(__file__).parents[1]
# From pto-isa, kernels/manual/a2a3/gemm_performance: microseconds, and the busy shares of the cube and of the loads.
MEASURED = {
    1536: (38.8, 0.545, 0.722),
    3072: (206.7, 0.790, 0.909),
    6144: (1506, 0.867, 0.952),
    7680: (3168, 0.806, 0.984),
}


def accuracy():
    print("| M = N = K | µs, chip | estimate | error | cube busy, chip | estimate | load busy, chip | estimate |")
    print("|---" * 8 + "|")
    for size, (time_us, cube, load) in MEASURED.items():
        sizes = {"M": size, "N": size, "K": size, "CORE_M": size // 4, "CORE_N": size // 6}
        profile = ptoasm.load(ROOT / "programs/gemm.pto", sizes).profile()
        times = f"{time_us:g} | {profile.time_us:.1f} | {profile.time_us / time_us - 1:+.1%}"
        # The chip's shares are of a time that includes the launch.
        busy = {pipe: share * profile.block_time_us / profile.time_us for pipe, share in profile.busy.items()}
        print(f"| {size} | {times} | {cube:.1%} | {busy['M']:.1%} | {load:.1%} | {busy['MTE2']:.1%} |")


def cpu_seconds(load, action):
    """The best of three, reading included."""
    times = []
    for _ in range(3):
        start = time.process_time()
        action(load())
        times.append(time.process_time() - start)
    return min(times)


def speed():
    loads = {path.name: partial(ptoasm.load, path) for path in sorted(ROOT.glob("programs/*.pto"))}
    for sync in ("manual", "auto"):
        loads[f"vector_loop.pto, sync {sync}"] = partial(
            ptoasm.load, ROOT / "benchmarks/vector_loop.pto", {"TRIPS": 20_000}, sync=sync
        )
    print("| Kernel | `profile` / `check` |\n|---|---|")
    for name, load in loads.items():
        ratio = cpu_seconds(load, lambda kernel: kernel.profile().lines) / cpu_seconds(load, ptoasm.Kernel.check)
        print(f"| {name} | {ratio:.1f} |")


if __name__ == "__main__":
    accuracy()
    print()
    speed()
