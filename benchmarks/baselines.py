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
    from ptoasm.run.array_files import portable

    rng = np.random.default_rng(0)
    for name, argument in ptoasm.load(program, constants(settings)).arguments.items():
        if argument.direction == "in":
            values = rng.random(argument.shape, np.float32)
            values = 64 * values if argument.dtype.is_integer else 2 * values - 1
            np.save(Path(folder, f"{name}.npy"), portable(values.astype(argument.dtype.numpy)))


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


def stream(folder, *_):
    (x,) = load(folder, "x")
    np.save(Path(folder, "theirs"), 2 * x)


def rms_norm(folder):
    x, w = load(folder, "x", "w")
    np.save(Path(folder, "theirs"), x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-6) * w)


def count_tokens(folder):
    experts, counts = np.load(Path(folder, "experts.npy")), np.zeros(64, np.int32)
    for token in range(len(experts)):
        counts[experts[token]] += 1
    np.save(Path(folder, "theirs"), counts)


def vector_loop():
    a, b, c, d, e = np.random.default_rng(0).random((5, 16, 64), np.float32)
    for _ in range(100_000):
        np.add(a, b, out=c)
        np.multiply(c, b, out=d)
        np.maximum(d, a, out=e)
        np.subtract(e, d, out=a)


def defaults(folder, program):
    """Not a baseline: saves the constants and the made-up inputs of a program's default run."""
    import ptoasm
    from ptoasm.run.array_files import portable

    kernel = ptoasm.load(program)
    tensors = kernel.run().tensors
    given = {name: argument.default for name, argument in kernel.arguments.items() if not argument.is_buffer}
    given |= {
        name: portable(tensors[name]) for name, argument in kernel.arguments.items() if argument.direction == "in"
    }
    np.savez(Path(folder, Path(program).stem), **kernel.constants, **given)


def reference(folder, program):
    path = Path(program).parent / "golden" / f"{Path(program).stem}.py"
    given = {
        name: array if array.ndim else array.item() for name, array in np.load(Path(folder, f"{path.stem}.npz")).items()
    }
    sys.path.insert(0, str(path.parent))
    runpy.run_path(str(path))["golden"](**given)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
