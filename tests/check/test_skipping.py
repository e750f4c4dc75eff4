"""Walks that skip trips and share blocks, against walks that take every step."""

import random

import pytest
from support.kernels import kernel
from support.looping import STYLES, looping_text

from ptoasm.check.checker import Setup
from ptoasm.check.judge import Judge
from ptoasm.check.stand_ins import StandIns
from ptoasm.check.walk import Walk

pytestmark = pytest.mark.usefixtures("eager")


def walked(loaded, *, plain):
    setup = Setup(loaded.plans)
    state = setup.start(StandIns({}, 1))
    walk = Walk(loaded.plans, Judge(state), setup.fresh(state), plain=plain)
    walk.run()
    return walk


def outcome(walk):
    """All that others take from a walk."""
    touched = {
        buffer.name: {(r.block, r.stamp[0], r.offset, r.transfer) for r in accesses.records()}
        for buffer, accesses in walk.log.accesses.items()
    }
    return {
        "findings": [(str(found), found.moment) for found in (*walk.judge.findings, *walk.judge.doubts)],
        "reach": {} if walk.halted else {buffer.name: buffer.reach for buffer in walk.state.buffers.values()},
        "addresses": set(walk.state.addresses),
        "taken": walk.state.taken,
        "contended": {buffer.name for buffer in walk.log.contended},
        "touched": touched,
    }


def compared(text):
    loaded = kernel(text)
    assert loaded.is_whole, loaded.diagnostics[0]
    fast, plain = walked(loaded, plain=False), walked(loaded, plain=True)
    assert outcome(fast) == outcome(plain), text
    return fast


@pytest.mark.parametrize("style", STYLES)
def test_a_fault_in_a_late_trip_or_in_one_block_is_reported_as_by_the_plain_walk(style):
    walks = [compared(looping_text(random.Random(seed), style, faults=seed % 3)) for seed in range(6)]
    assert any(walk.foresight.trips_skipped for walk in walks)
    assert any(walk.judge.findings for walk in walks)
