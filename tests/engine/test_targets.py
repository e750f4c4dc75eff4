"""A target is data, and the engine and the debugger take the roles of cores from one topology."""

from dataclasses import replace

import pytest
from support.debugging import Talk
from support.kernels import codes

from ptoasm.machine.targets import CPU, TARGETS, CoreKind, Pipe, Space
from ptoasm.machine.topology import Topology

CHAIN = """
.sync manual
.tile t : vec f32[8, 8]
t = texpands 1
u = tadd t, t
"""


@pytest.mark.parametrize(
    ("facts", "more", "expected"),
    [
        ({}, "get_buf V, 40\nrls_buf V, 40", {"flag"}),
        ({"buffer_ids": 64}, "get_buf V, 40\nrls_buf V, 40", set()),
        ({"ordered_pipes": frozenset({Pipe.S})}, "", {"race"}),
        ({"capacity": {Space.VEC: 128}}, "", {"capacity"}),
    ],
)
def test_a_new_target_needs_only_its_facts(monkeypatch, facts, more, expected):
    monkeypatch.setitem(TARGETS, "new", replace(CPU, name="new", **facts))
    assert set(codes(CHAIN + more, arch="new")) == expected


def test_the_roles_in_a_mixed_block():
    block = Topology((CoreKind.CUBE, CoreKind.VECTOR, CoreKind.VECTOR))
    assert [block.label(core, 3, 4) for core in range(3)] == ["core 3 cube", "core 3 vector 0", "core 3 vector 1"]
    assert [list(block.peers(core)) for core in range(3)] == [[1, 2], [0], [0]]
    assert [block.owner(core, Space.VEC) for core in range(3)] == [1, 1, 2]
    assert (block.owner(0, Space.VEC, 1), block.owner(2, Space.MAT)) == (2, 0)


@pytest.mark.parametrize(("half", "count"), [("cube", 1), ("vector 1", 2)])
def test_the_debugger_and_the_engine_agree_on_subblock_num(tmp_path, half, count):
    body = "{\nlet k = subblock_num\nlet m = k + 1\nlet n = m + 1\n}"
    text = f".arch a3\nsection cube {body}\nsection vector {body}\n"
    talk = Talk(tmp_path, text, f"core {half}; step 2; print k; print subblock_num")
    assert [talk[n].split()[-1] for n in (2, 3)] == [str(count)] * 2
