"""The NumPy search for races in global memory, against a comparison of every two accesses' bytes."""

from itertools import combinations, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.kernels import kernel

from ptoasm.check.global_memory import byte_classes, rivals
from ptoasm.check.global_memory.byte_classes import Footprints, byte_classes_of, lie_apart
from ptoasm.machine.regions import Pattern


def bytes_of(offset, pattern):
    return {offset + start + byte for start in pattern.run_starts().tolist() for byte in range(pattern.run)}


PATTERNS = st.builds(
    lambda run, rows, pitch, planes: Pattern(run, ((rows, pitch), (planes, 64))),
    st.integers(1, 4),
    st.integers(1, 4),
    st.sampled_from([8, 8, 16, -8]),
    st.sampled_from([1, 1, 2]),
)


@given(st.lists(st.tuples(st.integers(32, 160), PATTERNS), min_size=2, max_size=5))
def test_footprints_share_a_class_just_where_they_share_a_byte(placed):
    offsets, patterns = zip(*placed)
    footprints = Footprints(patterns, np.arange(len(placed)), np.array(offsets))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(byte_classes, "_MANY_RUNS", 0)
        (bounds, members), apart = byte_classes_of(footprints), lie_apart(footprints)
    classes = [set(members[start:end]) for start, end in pairwise(bounds)]
    sharing = [bool(bytes_of(*one) & bytes_of(*other)) for one, other in combinations(placed, 2)]
    assert [bool(one & other) for one, other in combinations(classes, 2)] == sharing
    assert apart == (not any(sharing))


ACCESSES = st.tuples(
    st.sampled_from(["load", "store", "add"]),
    st.sampled_from([0, 0, 1, 2, 3]),
    st.sampled_from([1, 1, 2, 4]),
    st.booleans(),
)
LINES = {
    "load": "t{n} = tload x[{row}, 0]",
    "store": "tstore t{n}, x[{row}, 0]",
    "add": "tstore t{n}, x[{row}, 0] {{atomicType = atomic_add}}",
}


@given(st.lists(st.lists(ACCESSES, max_size=5), min_size=1, max_size=2), st.sampled_from([0, 1, 32]))
def test_a_race_is_found_just_where_two_unordered_accesses_conflict(blocks, wide):
    tiles, lines, done = [], [], []
    for block, accesses in enumerate(blocks):
        lines.append(f"if block_idx == {block} {{")
        barriers = 0
        for mode, row, rows, barrier in accesses:
            barriers += barrier
            tiles += [f".tile t{len(done)} : vec f32[{rows}, 8]"]
            lines += ["barrier ALL"] * barrier + [LINES[mode].format(n=len(done), row=row)]
            done.append((block, barriers, mode, set(range(row, row + rows))))
        lines.append("}")
    fills = [f"t{n} = texpands 1" for n, access in enumerate(done) if access[2] != "load"]
    head = [".arch a3", ".sync manual", f".cores {len(blocks)}", ".arg x : inout f32[8, 8]"]
    places = [f"tassign t{n}, {n * 128}" for n in range(len(done))]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rivals, "WIDE", wide)
        report = kernel("\n".join([*head, *tiles, *places, *fills, "barrier ALL", *lines])).check()
    expected = any(
        one[3] & other[3] and (one[2] != other[2] or one[2] == "store") and (one[0] != other[0] or one[1] == other[1])
        for one, other in combinations(done, 2)
    )
    assert any(found.code in ("race", "core-race") for found in report.diagnostics) == expected
