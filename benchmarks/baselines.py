"""The plain NumPy programs that ptoasm is measured against: `baselines.py NAME ARGUMENT...`."""

import runpy
import sys
from pathlib import Path

import numpy as np


def constants(settings):
    return {name: int(value) for name, value in (setting.split("=") for setting in settings)}


def load(folder, *names):
    return (np.load(Path(folder, f"{name}.npy")).astype(np.float32, copy=False) for name in names)


def inputs(folder, program, *settings):
    """Not a baseline: writes random inputs for a program. bf16 goes into `.npy` as float32."""
    import ptoasm
    from ptoasm.api.arrays import portable

    rng = np.random.default_rng(0)
    for name, argument in ptoasm.load(program, constants(settings)).arguments.items():
        if argument.direction == "in":
            values = (2 * rng.random(argument.shape, np.float32) - 1).astype(argument.dtype.numpy)
            np.save(Path(folder, f"{name}.npy"), portable(values))


def gemm(folder):
    a, b = load(folder, "a", "b")
    np.save(Path(folder, "theirs"), a @ b.T)


def attention(folder, *settings):
    sizes = constants(settings)
    q, k, v = (x.reshape(sizes["B"], sizes["S"], sizes["H"], sizes["D"]).swapaxes(1, 2) for x in load(folder, *"qkv"))
    scores = q @ k.swapaxes(2, 3)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    np.save(Path(folder, "theirs"), (weights @ v / weights.sum(-1, keepdims=True)).swapaxes(1, 2))


def gated(folder, *_):
    cmp, sel, win, gate = load(folder, "cmp", "sel", "win", "gate")
    np.save(Path(folder, "theirs"), cmp * gate[..., :1] + sel * gate[..., 1:2] + win * gate[..., 2:])


def vector_loop():
    a, b, c, d, e = np.random.default_rng(0).random((5, 16, 64), np.float32)
    for _ in range(100_000):
        np.add(a, b, out=c)
        np.multiply(c, b, out=d)
        np.maximum(d, a, out=e)
        np.subtract(e, d, out=a)


def reference(program):
    """A program's own reference, on inputs of its default shapes. Reading those shapes is part of its time."""
    import ptoasm

    kernel, rng = ptoasm.load(program), np.random.default_rng(0)
    given = dict(kernel.constants)
    for name, argument in kernel.arguments.items():
        if not argument.is_buffer:
            given[name] = argument.default
        elif argument.direction == "in":
            shape = argument.shape or (1 << 16,)
            given[name] = rng.random(shape, np.float32) if argument.dtype.is_float else np.ones(shape, np.int32)
    runpy.run_path(str(Path(program).parent / "golden" / Path(program).with_suffix(".py").name))["golden"](**given)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
