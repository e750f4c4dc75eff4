"""Going back restores exactly what was there, wherever the checkpoints lie."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.debugging import FLAGS, HALVES, IR, MEETING, ROWS, STEERED
from support.kernels import PROGRAMS, kernel

from ptoasm import PtoError
from ptoasm.api.debug import Debugger
from ptoasm.check.on_chip.observer import OnChipChecker
from ptoasm.debug import inspecting, timeline
from ptoasm.debug.expressions import Expression
from ptoasm.engine.values import TileRef, View, loop_indices
from ptoasm.run.workers import one_blas_thread

SMALL_GEMM = {
    "M": 32,
    "N": 32,
    "K": 64,
    "CORE_M": 16,
    "CORE_N": 32,
    "BASE_M": 16,
    "BASE_K": 16,
    "BASE_N": 16,
    "STEPS": 2,
}
KERNELS = {
    "rows": kernel(ROWS),
    "flags": kernel(FLAGS),
    "halves": kernel(HALVES),
    "steered": kernel(STEERED),
    "meeting": kernel(MEETING),
    "ir": kernel(IR),
    "gemm": kernel((PROGRAMS / "gemm.pto").read_text(), defines=SMALL_GEMM),
}
USED_BYTES = 0x9000


def content(value):
    if type(value) is TileRef:
        return value.var, value.shape.address, value.shape.rows, value.shape.cols, set(value.written or ())
    if type(value) is View:
        return value.buffer.name, value.offset, str(value.shape)
    return list(map(content, value)) if isinstance(value, list | tuple) else value


def state_of(debugger):
    """All but the checker's state, which comes second."""
    line = debugger.timeline
    found = {"step": line.now, "core": line.core.key, "ended": line.ended, "finished": len(line.finished)}
    found |= {name: debugger.tensors(name).tobytes() for name in debugger.global_memory.arguments}
    found["changes"] = [(c.target.name, c.before.tobytes(), c.after.tobytes()) for c in line.changes]
    checker = {}
    for core in (core for block in line.scheduler.blocks for core in block.cores):
        spaces = [space for space in core.launch.program.target.capacity if inspecting.holdings(core, space)]
        channels = {**core.flags, **core.exchange.channels}
        registers = [content(value) for value in core.registers]
        found[core.key] = (
            (core.pc, core.issued, core.block.steps, loop_indices(core.loops)),
            [
                value[:4] if type(held) is TileRef else value
                for value, held in zip(registers, core.registers)
                if not isinstance(held, list | tuple)
            ],
            {key: len(channel.tokens) for key, channel in channels.items()},
            {pipe: len(queue) for pipe, queue in core.backlog.items()},
            [core.data.memories[space].dump(0, USED_BYTES).tobytes() for space in spaces],
            [
                (h.start, h.end, h.write.name, h.write.act.position)
                for s in spaces
                for h in inspecting.holdings(core, s)
            ],
        )
        for watcher in (each for each in core.block.observers if isinstance(each, OnChipChecker)):
            pieces = (piece for shadow in watcher.shadows[core.index].values() for piece in shadow.pieces.values())
            checker[core.key] = (
                registers,
                [(lane.tick, lane.clock) for lane in watcher.lanes[core.index]],
                [
                    (piece.region.start, piece.left, piece.stamp and piece.stamp[:2], len(piece.readers))
                    for piece in pieces
                ],
                len(watcher.global_accesses),
            )
    return found, checker


def opened(name, dense=False, budget=None):
    debugger = Debugger(KERNELS[name])
    debugger.timeline.spacing = 0 if dense else 1e9
    debugger.timeline.checkpoints.budget = budget or debugger.timeline.checkpoints.budget
    return debugger


def forward(debugger, steps):
    if steps and not debugger.timeline.ended:
        debugger.step(steps)
    return debugger


@pytest.fixture(autouse=True, scope="module")
def short_slices():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(timeline, "SLICE", 7)
        patch.setattr(timeline, "RECORDED_STEPS", 1)
        yield


@given(st.sampled_from(list(KERNELS)), st.booleans(), st.sampled_from([None, 1]), st.data())
def test_n_forward_and_k_back_is_n_minus_k_forward(name, dense, budget, data):
    debugger = forward(opened(name, dense, budget), data.draw(st.integers(1, 300 if name == "gemm" else 45)))
    n = debugger.timeline.now - 1
    k = data.draw(st.integers(1, n))
    debugger.back(k)
    straight = forward(opened(name), n - k)
    assert state_of(debugger) == state_of(straight)
    assert state_of(forward(debugger, k)) == state_of(forward(straight, k))


EDITS = [("factor", "5"), ("part[0:2, 3]", "-7"), ("x[6, 0]", "9"), ("y[0, 0:4]", "3"), ("i", "4")]


@settings(max_examples=30)
@given(st.booleans(), st.lists(st.sampled_from(EDITS) | st.integers(-6, 9).filter(bool), max_size=10))
def test_any_moves_and_edits_equal_the_straight_way_there(dense, actions):
    debugger, edits = opened("rows", dense), []
    for action in actions:
        try:
            if isinstance(action, tuple):
                debugger.assign(*map(Expression, action))
                edits.append((debugger.timeline.now, action))
            else:
                (debugger.step if action > 0 else debugger.back)(abs(action))
        except PtoError:
            continue
        edits = [edit for edit in edits if edit[0] <= debugger.timeline.now]
    straight = opened("rows")
    for position, edit in edits:
        forward(straight, position - straight.timeline.now).assign(*map(Expression, edit))
    forward(straight, debugger.timeline.now - straight.timeline.now)
    (ours, our_checker), (theirs, their_checker) = state_of(debugger), state_of(straight)
    assert ours == theirs
    assert not edits or our_checker == their_checker


@pytest.mark.parametrize("name", KERNELS)
def test_continue_gives_the_bits_of_run_however_much_is_looked_at(name):
    expected = KERNELS[name].run(jobs=1)
    debugger = opened(name, dense=True)
    with one_blas_thread():
        for _ in range(2):
            while not debugger.timeline.ended:
                assert not any(found.is_error for found in debugger.step(11).diagnostics)
                state_of(debugger)
            for output, values in expected.outputs.items():
                assert debugger.tensors(output).tobytes() == values.tobytes()
            debugger.restart()


def test_checkpoints_keep_to_their_budget_and_still_undo_every_store():
    text = ".arg y : inout f32[16, 64]\nfor i in 0 .. 200 {\n t = tload y\n t = tadds t, 1\n tstore t, y\n}"
    debugger = Debugger(kernel(text), {"y": np.zeros((16, 64), np.float32)})
    checkpoints = debugger.timeline.checkpoints
    debugger.timeline.spacing, checkpoints.budget = 0, 300_000
    debugger.go_on()
    assert 5 < len(checkpoints.kept) < 30
    assert sum(checkpoint.nbytes for checkpoint in checkpoints.kept[:-1]) <= checkpoints.budget
    for trips in (150, 149, 37, 0):
        debugger.back(debugger.timeline.now - (2 + 3 * trips))
        assert (debugger.tensors("y") == trips).all()


@pytest.mark.parametrize("dense", [False, True])
def test_reverse_continue_meets_the_hits_of_continue_in_reverse(dense):
    debugger = opened("gemm", dense)
    debugger.add_breakpoint("tmatmul.acc", Expression("k == 16"))
    debugger.add_watch(Expression("c[:, 20]"))
    forth, back = [], []
    while not debugger.timeline.ended:
        forth += [(hit.point.number, hit.position) for hit in debugger.go_on().hits]
    while debugger.timeline.now > timeline.START:
        back += [(hit.point.number, debugger.timeline.now) for hit in debugger.reverse().hits]
    assert [number for number, _ in forth] == [1, 1, 1, 1, 2] * 2
    assert back == forth[::-1]


def test_an_interrupt_stops_at_a_whole_step():
    debugger = opened("gemm", dense=True)
    debugger.timeline.progress = lambda done: setattr(debugger.timeline, "interrupted", done > 0)
    assert debugger.go_on().interrupted and not debugger.timeline.ended
    assert state_of(debugger) == state_of(forward(opened("gemm"), debugger.timeline.now - 1))
