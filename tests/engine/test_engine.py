"""Placement, byte sets, and running the same way however the work is divided."""

import copy
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.kernels import PROGRAMS, codes, kernel

import ptoasm
from ptoasm.check import checker
from ptoasm.check.judge import Judge
from ptoasm.engine.scheduler import Scheduler
from ptoasm.machine.regions import Pattern, region
from ptoasm.run import running
from ptoasm.run.inputs import Inputs

dimensions = st.lists(st.tuples(st.integers(1, 4), st.integers(-12, 24)), max_size=3)
byte_sets = st.tuples(st.integers(120, 160), st.integers(1, 6), dimensions)


def bytes_of(offset, run, steps):
    starts = {offset}
    for count, stride in steps:
        starts = {start + n * stride for start in starts for n in range(count)}
    return {start + n for start in starts for n in range(run)}


@given(byte_sets)
def test_a_region_holds_exactly_its_bytes(drawn):
    made = region(drawn[0], Pattern(*drawn[1:]))
    assert {made.start + n for n in range(made.end - made.start) if made.mask >> n & 1} == bytes_of(*drawn)


@given(byte_sets, st.integers(-30, 30), st.integers(1, 6), st.none() | dimensions)
def test_regions_meet_exactly_when_they_share_a_byte(one, shift, run, steps):
    other = (one[0] + shift, run, one[2] if steps is None else steps)
    a, b = (region(drawn[0], Pattern(*drawn[1:])) for drawn in (one, other))
    assert a.meets(b) == bool(bytes_of(*one) & bytes_of(*other))


@st.composite
def chains(draw):
    """Sums of recent tiles, some inside loops: more than fit UB at once."""
    lines, values = ["t0 = tload x"], [1.0]
    for n in range(1, draw(st.integers(8, 14))):
        a, b = (draw(st.integers(max(0, n - 3), n - 1)) for _ in range(2))
        if trips := draw(st.integers(0, 2)):
            lines += [
                f"t{n} = tadds t{a}, 0.0",
                f"for i in 0 .. {trips} {{",
                f"u{n} = tadds t{b}, 0.0",
                f"t{n} = tadd t{n}, u{n}",
                "}",
            ]
        else:
            lines.append(f"t{n} = tadd t{a}, t{b}")
        values.append(values[a] + values[b] * (trips or 1))
    return "\n".join([*lines, f"tstore t{len(values) - 1}, y"]), values[-1]


@settings(max_examples=settings().max_examples // 3)
@given(chains())
def test_placement_by_lifetime_keeps_every_live_value(chain):
    header = ".arch a3\n.arg x : in f32[48, 128]\n.arg y : out f32[48, 128]\n"
    assert (kernel(header + chain[0]).run(x="ones")["y"] == chain[1]).all()


def test_a_value_carried_round_a_loop_keeps_its_bytes():
    result = kernel("""
        .arg y : out f32[128, 128]
        .tile kept : vec f32[128, 128]
        .tile early : vec f32[128, 128]
        .tile late : vec f32[128, 128]
        .tile last : vec f32[128, 128]
        for i in 0 .. 3 {
            early = texpands 5.0
            if i == 0 {
                kept = texpands 1.0
            }
            kept = tadd kept, early
            tstore kept, y
            late = texpands 7.0
            last = tadd late, late
        }
    """).run()
    assert (result["y"] == 16).all()
    assert result.tiles["early"].reused and (result["early"] == 5).all()


def test_placement_goes_round_computed_addresses():
    assert (
        codes("""
        .arg x : in f32[16, 64]
        .tile moving : vec f32[16, 64]
        kept = tload x
        for i in 0 .. 3 {
            tassign moving, i * 4096
            moving = tadds kept, 1.0
        }
        kept = texp kept
    """)
        == []
    )


SPREAD = """
    .arch a3
    .cores 6
    .arg x : in f32[6, 16, 64]
    .arg y : out f32[6, 16, 64]
    t = tload x[block_idx, 0, 0]
"""


@pytest.mark.parametrize("store", ["tstore t, y[block_idx, 0, 0]", "tstore t, y[0, 0, 0] {atomicType = add}"])
def test_any_number_of_jobs_gives_the_same_bits(store, monkeypatch):
    monkeypatch.setattr(running, "STEPS_WORTH_FORKING", 0)
    spread = kernel(
        SPREAD.replace("0, 0]", "0, 0] : vec f32[16, 64]").replace(": out", ": inout") + f"    {store}\n    tprint t"
    )
    x = np.random.default_rng(1).normal(size=(6, 16, 64)).astype(np.float32)
    wanted = x if "atomic" not in store else np.concatenate([sum(x)[None], np.zeros_like(x[1:])])
    for jobs in (1, 3):
        result = spread.run(x=x, y="zeros", jobs=jobs)
        assert np.array_equal(result["y"], wanted)
        assert np.array_equal([entry.content for entry in result.printed], x)


BY_BLOCK = [
    "set_validshape t, 16 - block_idx / 5, 64",
    "if block_idx == 4 { t = texp t }",
    "for i in block_idx .. 8 step 6 { t = tload x[i % 6, 0, 0] }",
    "tassign u, block_idx % 2 * 4096; u = tload x[0, 0, 0]",
    "t = tload x[block_idx + block_idx / 5, 0, 0]",
    "tstore t, y[block_idx / 3 * 3, 0, 0]",
    "set_flag MTE2, MTE3, block_idx / 4; wait_flag MTE2, MTE3, 0",
    "set_flag MTE2, MTE3, 1; wait_flag MTE2, MTE3, 1",
    "w = subview t[block_idx / 2 * 7, 0] : vec f32[4, 64]; w = texp w",
    "let t[block_idx % 3, 0] = 1.0",
]


def spread_walk(lines):
    head = SPREAD.replace("t = tload", ".tile t : vec f32[16, 64]; .tile u : vec f32[16, 64]; tassign t, 0; t = tload")
    spread = kernel("\n".join([head, *lines, "tstore t, y[block_idx, 0, 0]"]))
    return checker.check(spread.setup(Inputs())).walks[0]


@pytest.mark.parametrize(("lines", "shared"), [([], 5), (BY_BLOCK[:1], 4), (BY_BLOCK[1:2], 4), (BY_BLOCK[:3], 2)])
def test_blocks_that_decide_alike_share_a_verdict(lines, shared):
    assert spread_walk(lines).shared == shared


@given(st.lists(st.sampled_from(BY_BLOCK), max_size=4, unique=True))
def test_sharing_changes_no_finding(lines):
    def found():
        return [(d.code, d.line, d.message, d.moment) for d in spread_walk(lines).judge.findings]

    with_sharing = found()
    with patch("ptoasm.check.equivalent_blocks.outline_code", return_value=None):
        assert with_sharing == found()


def test_a_kernel_that_steers_by_its_data_is_checked_as_it_runs():
    steering = kernel("""
        .arg rows : in i32[1, 8]
        .arg x : in f32[4, 8]
        .arg y : out f32[1, 8]
        .tile row : vec f32[1, 8]
        picks = tload rows
        row = tload x[picks[0, 1], 0]
        tstore row, y
    """)
    x = np.arange(32.0).reshape(4, 8)
    assert np.array_equal(steering.run(x=x, rows=np.full((1, 8), 2))["y"], x[2:3])
    with pytest.raises(ptoasm.PtoError, match=r"error\[bounds\]"):
        steering.run(x=x, rows=np.full((1, 8), 4))


def test_a_held_up_pipe_computes_when_it_gets_there():
    early = kernel("""
        .arch a5
        .arg x : in f32[1, 8]
        .arg y : out f32[1, 8]
        .tile t : vec f32[1, 8]
        wait_flag MTE2, MTE3, 0
        tstore t, y
        t = tload x
        set_flag MTE2, MTE3, 0
    """)
    assert np.array_equal(early.run(x="iota")["y"], [np.arange(8)])


@settings(max_examples=settings().max_examples // 4)
@given(st.integers(0, 900))
def test_a_copied_machine_runs_on_by_itself(steps):
    gemm = ptoasm.load(
        PROGRAMS / "gemm.pto",
        {"M": 32, "N": 32, "K": 256, "CORE_M": 16, "CORE_N": 32, "BASE_M": 16, "BASE_N": 16, "BASE_K": 16},
    )
    prepared = running.Prepared(gemm.setup(Inputs()), Inputs(), 0, 1 << 30)
    memory = prepared.allocate()
    scheduler = Scheduler(prepared.state, Judge(prepared.state), gemm.plans.in_program_order)
    scheduler.advance(steps)
    copy.deepcopy(scheduler).run()
    a, b = (memory.tensor(name).astype(np.float64) for name in "ab")
    np.testing.assert_allclose(memory.tensor("c"), a @ b.T, atol=1e-4)


def test_a_kernel_that_is_run_again_is_checked_again_for_other_arguments():
    rows = kernel("""
        .arg row : i32
        .arg x : in f32[?]
        .arg y : out f32[8]
        t = tload x[row * 8] : vec f32[1, 8]
        tstore t, y
    """)
    for x in (np.arange(16.0), -np.arange(16.0)):
        assert np.array_equal(rows.run(x=x, row=1)["y"], x[8:])
    for arguments in ({"x": x[:8], "row": 1}, {"x": x, "row": 2}):
        with pytest.raises(ptoasm.PtoError, match="bounds"):
            rows.run(arguments)


def test_a_length_that_nobody_gave_is_made_up():
    doubled = kernel("""
        .arg x : in f32[?]
        .arg y : out f32[?]
        for i in 0 .. len(x) step 64 {
            t = tload x[i] : vec f32[1, 64]
            t = tadd t, t
            tstore t, y[i]
        }
    """)
    assert doubled.check().ok
    result = doubled.run()
    assert result["y"].size > 64 and np.array_equal(result["y"], 2 * result["x"])
