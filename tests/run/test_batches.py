"""Runs whose loops are generated and batched, against runs that take every step."""

import random

import numpy as np
import pytest
from support.kernels import kernel
from support.looping import STYLES, looping_text
from support.shortcuts import compared

from ptoasm.isa import TABLE
from ptoasm.isa.entry import Form, Role
from ptoasm.isa.examples import example_of
from ptoasm.machine.dtypes import widen
from ptoasm.machine.targets import CHIPS

# Each makes `dst` from `a` and `b`. `w` is the same in all trips.
MATHS = [
    "{dst} = tadd {a}, {b}",
    "{dst} = tmax {a}, {b}",
    "{dst} = tmuls {a}, 0.75",
    "{dst} = tadds {a}, row",
    "let gain = x[row, 3]\n{dst} = tmuls {a}, gain",
    "{dst} = texp {a}",
    "{dst} = tdiv {a}, {b}",
    "{dst} = tmov {a}",
    "{dst} = texpands 2",
    "{dst} = tcolexpandmul {a}, w",
    "column = trowsum {a}\n{dst} = trowexpandsub {b}, column",
    "column = trowmax {a}\n{dst} = trowexpand column",
    "line = tcolsum {a}\n{dst} = tcolexpandadd {b}, line",
    "line = tcolmin {a}\n{dst} = tcolexpand line",
    "other = tcvt {a} {{rmode = ROUND}} : vec {other}[16, 32]\n{dst} = tcvt other",
    "part = subview {dst}[4, 16] : vec {dtype}[4, 16]\npart = tneg part",
]
PLACES = ["row", "row", "120 - row", "(row / 4 * 7 % 31) * 4", "row / 8 * 8", "0"]


def stream(rng):
    """A loop that loads, computes and stores, in which later trips may or may not depend on earlier ones."""
    dtype, other = rng.sample(["f32", "f16"], 2)
    lines = [
        rng.choice(MATHS).format(
            dst=rng.choice("bcc"),
            a=rng.choice(["a[s]", "b", "c"][:n]),
            b=rng.choice(["a[s]", "b"]),
            dtype=dtype,
            other=other,
        )
        for n in (2, *[3] * rng.randrange(4))
    ]
    ahead, source = rng.random() < 0.4, rng.choice(["x", "x", "x", "y"])
    return f"""
.arch {rng.choice(["cpu", "cpu", "a5"])}
.sync auto
.cores 2
.arg x : in {dtype}[132, 32]
.arg y : inout {dtype}[132, 2, 32]
.arg z : out {dtype}[2, 132, 32]
.tile a[2] : vec {dtype}[16, 32]
.tile b : vec {dtype}[16, 32]
.tile c : vec {dtype}[16, 32]
.view own : {dtype}[132, 32] = y offset 32 * block_idx strides [64, 1]
w = tload x[5, 0] : vec {dtype}[1, 32]
for n in 0 .. 2 {{
    set_validshape a[n], 4, 32
    a[n] = tload x[0, 0]
}}
b = texpands 1
c = texpands 3
set_validshape b, 4, 32
set_validshape c, 4, 32
for row in 0 .. {rng.choice([60, 124])} step 4 {{
    let s = row / 4 % 2
    a[{"1 - s" if ahead else "s"}] = tload {source.replace("y", "own")}[{rng.choice(["row", "row + 4"])}, 0]
    {rng.choice(["b = tload x[row + 1, 0]", "b = tmov a[s]", "b = tabs a[s]", ""])}
    {rng.choice(["c = tneg b", "c = tneg b", ""])}
    {chr(10).join(lines)}
    if row != {rng.choice([52, 200])} or block_idx == 0 {{
        tstore c, {rng.choice(["own[", "z[block_idx, "])}{rng.choice(PLACES)}, 0] {rng.choice(["", "", "{atomic = atomic_add}"])}
    }}
}}
"""


def awkward(rng, shape, dtype):
    values = rng.standard_normal(shape) * 4
    odd = rng.random(shape) < 0.02
    values[odd] = rng.choice([0.0, -0.0, np.inf, 1e-7, 6e4], odd.sum())
    return values.astype(dtype)


def test_batched_trips_give_the_bits_of_one_after_another():
    batched = 0
    for seed in range(20):
        text = stream(random.Random(seed))
        shapes = {name: a for name, a in kernel(text).arguments.items() if name != "z"}
        given = {name: awkward(np.random.default_rng(seed), a.shape, a.dtype.numpy) for name, a in shapes.items()}
        batched += bool(compared(text, given)[1]["batches"])
    assert batched >= 5


@pytest.mark.parametrize("style", STYLES)
def test_a_fault_in_a_late_trip_or_in_one_block_changes_nothing_but_what_it_changes_in_the_plain_run(style):
    for seed in range(2):
        compared(looping_text(random.Random(seed), style, faults=seed), keep_going=True)


STACKING = [form for forms in TABLE.values() for form in forms if form.stacks]


def test_each_body_that_takes_stacks_gives_each_tile_its_own_result():
    rng, tried = np.random.default_rng(0), 0
    for form in STACKING:
        loaded = kernel(example_of(form), arch=next((chip.name for chip in CHIPS if chip in form.dtypes), "cpu"))
        call = next(call for call in loaded.run(keep_going=True)._cores[0].data.bound if call.op is form)
        context = {**call.attrs, "call": call}
        keywords = {name: context[name] for name in form.keywords}
        args = []
        for operand in (operand for operand in form.operands if operand.role not in (Role.OUT, Role.TMP)):
            window = call.windows.get(operand.name)
            dtype = window.tile.dtype if window else call.dtype
            values = (rng.random((3, window.rows, window.cols) if window else ()) * 6 + 1).astype(dtype.numpy)
            args.append(widen(np.asarray(values)) if dtype.is_narrow_float and operand.form is Form.WIDE else values)
        with np.errstate(all="ignore"):
            together = form.body(*args, **keywords)
            for n in range(3):
                alone = form.body(*(arg[n] if arg.ndim else arg for arg in args), **keywords)
                assert (together[n].shape, together[n].tobytes()) == (alone.shape, alone.tobytes()), form
        tried += 1
    assert tried > 60
