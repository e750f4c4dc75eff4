"""Runs of products that are fused, against the plain steps."""

import random

import numpy as np
from support.kernels import kernel
from support.shortcuts import compared


def product(rng):
    """A product in panels and steps whose sizes may or may not fit the depth at which sums are rounded."""
    dtype, total = rng.choice([("f16", "f32"), ("bf16", "f32"), ("f32", "f32"), ("i8", "i32")])
    step, steps, panels = rng.choice([32, 64, 96]), rng.choice([1, 2, 3, 5]), rng.choice([2, 3, 5])
    order = rng.choice(["k", "k", "k", f"{step * (steps - 1)} - k"])
    return f"""
.arch a3
.sync auto
.cores 2
.arg a : in {dtype}[64, {step * steps * panels}]
.arg b : in {dtype}[64, {step * steps * panels}]
.arg c : out {total}[64, 64]
.view bt : {dtype}[{step * steps * panels}, 64] dn = b
.tile l[2] : left {dtype}[16, {step}]
.tile r[2] : right {dtype}[{step}, 32]
.tile sum : acc {total}[16, 32]
for i in 0 .. 64 step 16 {{
    for panel in 0 .. {step * steps * panels} step {step * steps} {{
        wide = tload a[i, panel] : mat {dtype}[16, {step * steps}]
        tall = tload bt[panel, 32 * block_idx] : mat {dtype}[{step * steps}, 32] {{layout = zn}}
        for k in 0 .. {step * steps} step {step} {{
            let s = k / {step} % 2
            l[s] = textract wide[0, {order}]
            if {rng.choice(["1", "1", "1", "i + panel == 0 or block_idx == 0", "i != 32 or block_idx == 0"])} {{
                r[s] = textract tall[{order}, 0]
            }}
            if panel + k == 0 {{
                sum = tmatmul l[s], r[s]
            }} else {{
                sum = tmatmul.acc sum, l[s], r[s]
            }}
        }}
    }}
    tstore sum, c[i, 32 * block_idx]
}}
"""


def test_fused_products_give_the_bits_of_one_after_another():
    fused = 0
    for seed in range(12):
        text, rng = product(random.Random(seed)), np.random.default_rng(seed)
        a = kernel(text).arguments["a"]
        given = {name: (rng.standard_normal(a.shape) * 9).astype(a.dtype.numpy) for name in "ab"}
        outcome, taken = compared(text, given, tape=random.Random(seed).choice([60, 9999]))
        assert not outcome["diagnostics"]
        fused += bool(taken["products"])
    assert fused >= 8
