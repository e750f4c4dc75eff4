"""Times the all-reduce on 8 ranks of 24 cores against its 8 parts, each run alone. The target is at most twice."""

import time
from pathlib import Path

import ptoasm

RANKS = 8
TEXT = (Path(__file__).parents[1] / "programs/all_reduce.pto").read_text()


def seconds(action):
    times = []
    for _ in range(3):
        start = time.process_time()
        action()
        times.append(time.process_time() - start)
    return min(times)


if __name__ == "__main__":
    together = ptoasm.loads(TEXT)
    alone = ptoasm.loads(TEXT.replace(".ranks RANKS\n", "").replace("rank_num", "RANKS"))
    for command in ("check", "run"):
        whole, part = (seconds(getattr(kernel, command)) for kernel in (together, alone))
        print(f"{command}: {whole:.2f} s, {whole / (RANKS * part):.2f} times its parts")
