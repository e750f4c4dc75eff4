"""Scalar code as generated Python, against the plain steps: random arithmetic, and loops that data steers."""

import random

import numpy as np
import pytest
from support.shortcuts import compared

from ptoasm.engine.generated.source import Source

INTEGERS = ["i8", "i32", "i64", "ui16", "ui32", "ui64", "index"]
SIGNS = ["+", "-", "*", "/", "%", "&", "|", "^", "<<", ">>"]
CALLS = ["min", "max", "floor_div", "ceil_div", "divu", "remu", "shru", "minu"]


def expression(rng, kind, depth):
    if not depth:
        return f"{kind}({rng.choice(['n', 'v', 'total', 'table[n % 3]', '3', '-5', '64', 'scale * 2.5'])})"
    a, b = expression(rng, kind, depth - 1), expression(rng, kind, rng.randrange(depth))
    harmless = rng.choice([f"({b} & 7 | 1)", f"{kind}(3)"])
    return rng.choice(
        [
            f"({a} {rng.choice(SIGNS[:3] + SIGNS[5:8])} {b})",
            f"({a} {rng.choice(SIGNS)} {harmless})",
            f"{rng.choice(CALLS)}({a}, {harmless})",
            f"select({a} {rng.choice(['<', '==', '>='])} {b}, {a}, {b})",
            f"{kind}({expression(rng, rng.choice(INTEGERS), depth - 1)})",
        ]
    )


def arithmetic(rng):
    first, second, third = (expression(rng, rng.choice(INTEGERS), 3) for _ in range(3))
    return f"""
.arg x : in i32[12]
.arg y : out {rng.choice(["i64", "i16", "f32", "f16"])}[12, 3]
.array table : i64[3]
let total = i64(1)
let scale = f32(0.3)
for n in 11 .. -1 step -1 {{
    let v = x[n]
    let scale = scale * 1.1 + f32(v % 3)
    let total = total + i64({first})
    let k = 0
    while k < n % 3 {{
        let table[k] = i64({second})
        let k = k + 1
    }}
    if v > 0 {{
        store_scalar {third}, y[n, 0]
    }} else {{
        print "%d", total / i64(n - {rng.choice([2, 20, 20])})
    }}
    store_scalar total, y[n, 1]
}}
"""


def test_generated_arithmetic_wraps_and_fails_as_the_table_says():
    ran = 0
    for seed in range(12):
        x = np.random.default_rng(seed).integers(-(2**31), 2**31, 12).astype(np.int32)
        outcome, taken = compared(arithmetic(random.Random(seed)), {"x": x}, keep_going=True)
        ran += "tensors" in outcome and bool(taken["loops"])
    assert ran >= 9


# A line that ends in `!` may be left out in one block, and `@` may become 1 in one late trip.
IN_GLOBAL_MEMORY = """
.arch a3
.cores 2
.arg ids : in i32[2, 64]
.arg counts : out i32[2, 16]
.arg order : out i32[128]
.arg next : inout i32[2, 16]
for t in 0 .. 16 {
    store_scalar 0, counts[block_idx, t] !
}
for t in 0 .. 64 {
    let e = ids[block_idx, t] + 16 * @
    store_scalar counts[block_idx - @, e] + 1, counts[block_idx, e]
}
for t in 0 .. 64 {
    let e = ids[block_idx, t]
    let at = next[block_idx, e]
    store_scalar t / (1 - @), order[64 * block_idx + at - 64 * @]
    store_scalar at + 1, next[block_idx, e]
}
"""
IN_TILES = """
.arch a3
.cores 2
.arg ids : in i32[2, 64]
.arg counts : out i32[2, 16]
.tile chunk : vec i32[1, 32] @ 0
.tile sums : vec i32[1, 24] @ 256
.tile first : vec i32[1, 16] @ 256
first = texpands 0 !
set_flag V, S, 0
wait_flag V, S, 0 !
set_validshape sums, 1, 16
for start in 0 .. 64 step 32 {
    chunk = tload ids[block_idx, start]
    set_flag MTE2, S, 0 !
    wait_flag MTE2, S, 0 !
    for t in 0 .. 32 {
        let e = chunk[0, t + 32 * @] + 16 * @
        let sums[0, e] = sums[0, e + 16 * @] + 1
    }
    barrier ALL !
}
tstore sums, counts[block_idx, 0]
"""
MIXED = """
.arch a3
.cores 2
.arg ids : in i32[2, 64]
.arg counts : inout i32[2, 64]
.arg copy : out i32[2, 16]
for t in 0 .. 32 {
    store_scalar ids[block_idx, t] + 0, counts[block_idx, t + 40 * @]
}
barrier ALL !
last = tload counts[block_idx, 48] : vec i32[1, 16]
barrier ALL !
tstore last, copy[block_idx, 0]
for t in 0 .. 32 {
    assert counts[block_idx, t] + 16 * @ < 16, "too large"
}
"""


def with_fault(text, number):
    """The kernel with its n-th possible fault, in block 1."""
    lines = []
    for line in text.splitlines():
        if line.endswith("!"):
            line, number = f"if block_idx == 0 {{ {line[:-1]} }}" if number == 0 else line[:-1], number - 1
        while "* @" in line or "- @" in line:
            planted, number = "select(t == 13 and block_idx == 1, 1, 0)" if number == 0 else "0", number - 1
            line = line.replace("@", planted, 1)
        lines.append(line)
    return "\n".join(lines)


@pytest.mark.parametrize("text", [IN_GLOBAL_MEMORY, IN_TILES, MIXED], ids=["global", "tiles", "mixed"])
def test_a_fault_in_a_late_trip_of_one_block_is_reported_as_by_the_plain_steps(text):
    ids = (np.arange(128, dtype=np.int32) * 7 % 16).reshape(2, 64)
    given = {"ids": ids} | ({"next": np.tile(np.arange(0, 64, 4, np.int32), (2, 1))} if "next" in text else {})
    clean, taken = compared(with_fault(text, -1), given)
    assert not clean["diagnostics"]
    assert taken["walks"]
    if text is not MIXED:
        assert clean["tensors"]["counts"][1] == np.full((2, 16), 4, np.int32).tobytes()
    faults = range(text.count("!") + text.count("* @") + text.count("- @"))
    found = [compared(with_fault(text, n), given, keep_going=bool(n % 2))[0]["diagnostics"] for n in faults]
    assert sum(map(bool, found)) >= len(found) // 2


def test_no_word_of_the_kernel_reaches_the_generated_text(monkeypatch):
    texts, function = [], Source.function
    monkeypatch.setattr(
        Source,
        "function",
        lambda self, *names: texts.append(str(vars(self)["_lines"] + self.opening)) or function(self, *names),
    )
    compared('.arg zebra : out i32[9]\nfor yak in 0 .. 9 {\nstore_scalar yak, zebra[yak]\nprint "emu %d", yak\n}')
    assert texts
    assert not any(word in text for text in texts for word in ("zebra", "yak", "emu"))


@pytest.mark.parametrize("body", ["store_scalar x[0] + 1, y[0]", "t = texpands 1 : vec i32[1, 8]"])
def test_a_loop_whose_trips_alone_pass_the_step_limit_is_refused_on_entry(body):
    text = f".arg x : in i32[8]\n.arg y : out i32[8]\nfor i in 0 .. 1000000000000 {{\n{body}\n}}"
    ((message, moment),) = compared(text)[0]["diagnostics"]
    assert "the 1,000,000,000,000 trips of this loop" in message
    assert not moment.issued
