"""A launch is given, its state can be restored, its faults go to a sink, and several observers can watch it."""

from dataclasses import FrozenInstanceError

import pytest
from support.kernels import kernel

from ptoasm.check.judge import Judge
from ptoasm.check.on_chip.observer import OnChipChecker
from ptoasm.check.stand_ins import StandIns
from ptoasm.engine.faults import FaultSink
from ptoasm.engine.scheduler import Scheduler
from ptoasm.profile.chip import Sharing
from ptoasm.profile.timer import Timer
from ptoasm.run.inputs import Inputs

OVERRUN = """
.arg x : in f32[2, 8]
for i in 0 .. 4 {
  t = tload x[i, 0] : vec f32[1, 8] @ i * 32
}
"""
# The load is ordered before `tneg`, but nothing orders `tneg` before the store.
HALF_SYNCED = """
.arch a3
.cores 2
.arg x : in f32[2, 8]
.arg y : out f32[2, 8]
t = tload x[block_idx, 0] : vec f32[1, 8]
set_flag MTE2, V, 0
wait_flag MTE2, V, 0
u = tneg t
tstore u, y[block_idx, 0]
syncall
"""


class Kept(FaultSink):
    def __init__(self):
        self.faults = []

    def receive(self, fault):
        self.faults.append(fault)

    def doubts_values_of(self, statement):
        return False


def started(text):
    made = kernel(text)
    return made.setup(Inputs()).start(StandIns({}, 1)), made.plans.full


def test_a_launch_cannot_change():
    with pytest.raises(FrozenInstanceError):
        started(OVERRUN)[0].launch.blocks = 2


def test_a_restored_state_meets_its_faults_again():
    state, code = started(OVERRUN)
    (buffer,), at_start, sink = state.buffers.values(), state.snapshot(), Kept()
    for _ in range(2):
        Scheduler(state, sink, code).run()
    assert [(fault.diagnostic.code, fault.loops[1]) for fault in sink.faults] == [("bounds", 2)]
    assert (buffer.reach, len(state.addresses)) == (64, 4)
    state.restore(at_start)
    assert (buffer.reach, state.addresses) == (0, {})
    Scheduler(state, sink, code).run()
    assert len(sink.faults) == 2


def test_observers_together_see_what_each_sees_alone():
    def watched(*, checking, timing):
        state, code = started(HALF_SYNCED)
        judge, blocks = Judge(state), []

        def observers(block):
            both = {
                OnChipChecker(block, judge, racing=True): checking,
                Timer(block, Sharing.of(judge.state.launch.program, 1)): timing,
            }
            return [observer for observer, wanted in both.items() if wanted]

        Scheduler(state, judge, code, None, observers, blocks.append).run()
        return [(d.code, d.line) for d in judge.findings], [b.observer_of(Timer).cycles for b in blocks if timing]

    found, cycles = watched(checking=True, timing=True)
    assert found == watched(checking=True, timing=False)[0] == [("race", 10)]
    assert cycles == watched(checking=False, timing=True)[1] and min(cycles) > 0
