"""Walks a kernel's blocks with a timer on each, and keeps the ones that the report and the trace need."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import chain, islice

import numpy as np

from ptoasm.analysis.dependence import Flow
from ptoasm.check import stand_ins
from ptoasm.check.checker import best_trial
from ptoasm.check.equivalent_blocks import models_of_blocks
from ptoasm.check.judge import Judge
from ptoasm.check.setup import Setup
from ptoasm.check.walk import Plans
from ptoasm.engine.core import Block
from ptoasm.engine.launch import Launch
from ptoasm.engine.scheduler import SLICE, Scheduler
from ptoasm.machine.dtypes import Array
from ptoasm.machine.targets import Space
from ptoasm.passes.pipeline import with_flags
from ptoasm.profile.timer import Timer
from ptoasm.source.diagnostics import PtoError

# Instructions and waits in a trace. Each takes up to 400 bytes, and Perfetto is quick with some tens of MB.
TRACE_ROOM = 100_000
# Inserted flags are steps too, which should not take a kernel over the limit that it keeps without them.
STEPS_WITH_FLAGS = 8


def size_in_trace(timer: Timer) -> int:
    return timer.instructions + len(timer.waits)


def counts_of(timer: Timer) -> Array:
    """How often each of the timer's works ran."""
    kinds = np.concatenate([track.kinds for tracks in timer.tracks for track in tracks])
    return np.bincount(kinds, minlength=len(timer.works))


@dataclass(eq=False)
class Timing:
    """The times of a launch's blocks. `moved`, `flops` and `peak_cycles` are sums over all blocks."""

    judge: Judge
    # For each block, the first that provably does the same on chip. Only those are timed.
    models: list[int]
    timed: dict[int, float] = field(default_factory=dict)
    slowest: Timer | None = None
    # The first blocks, as many as a trace could hold.
    first: list[Timer] = field(default_factory=list)
    moved: Counter[tuple[Space, Space]] = field(default_factory=Counter)
    flops: int = 0
    peak_cycles: float = 0
    unsourced: dict[str, None] = field(default_factory=dict)
    halted: bool = False
    _seen: int = 0

    @property
    def launch(self) -> Launch:
        return self.judge.state.launch

    @property
    def alike(self) -> bool:
        return not any(self.models)

    @property
    def cycles(self) -> list[float]:
        return [self.timed[model] for model in self.models if model in self.timed]

    def collect(self, block: Block) -> None:
        timer = block.observer_of(Timer)
        copies = self.models.count(block.index)
        self.halted |= block.halted or block.broken
        self.timed[block.index] = timer.cycles
        if self.slowest is None or timer.cycles > self.slowest.cycles:
            self.slowest = timer
        self._seen += size_in_trace(timer)
        if self._seen <= TRACE_ROOM:
            self.first.append(timer)
        for (_, name, cost), count in zip(timer.works, (counts_of(timer) * copies).tolist()):
            self.flops += cost.flops * count
            self.peak_cycles += cost.peak_cycles * count
            if cost.route:
                self.moved[cost.route] += cost.moved_bytes * count
            if not cost.sourced:
                self.unsourced[name] = None


def time_kernel(setup: Setup) -> Timing:
    """Times a kernel that has passed its check, with the first stand-ins that bring no fault."""
    flow, unsynced = setup.plans.flow, setup
    # Where the usual values bring a fault, the checker's search finds others.
    tries = chain(islice(stand_ins.harmless(flow, setup.unknown), 1), (best_trial(s).choice for s in [unsynced]))
    if not flow.program.manual.issuperset(flow.program.core_kinds):
        setup = replace(
            setup, plans=Plans(Flow(with_flags(flow.program))), step_limit=setup.step_limit * STEPS_WITH_FLAGS
        )
    failed = []
    for choice in tries:
        # Inserted flags depend on nothing that the statements which they guard do not.
        timing = _walk(
            setup, Timing(Judge(setup.start(choice)), models_of_blocks(unsynced.plans.outline, unsynced.start(choice)))
        )
        if not (timing.halted or timing.judge.doubts.has_errors):
            return timing
        failed.append(timing)
    if whole := next((timing for timing in failed if not timing.halted), None):
        return whole
    raise PtoError(*failed[0].judge.findings, *failed[0].judge.doubts)


def _walk(setup: Setup, timing: Timing) -> Timing:
    scheduler = Scheduler(
        timing.judge.state,
        timing.judge,
        setup.plans.full,
        sorted(set(timing.models)),
        lambda block: [Timer(block)],
        timing.collect,
    )
    while not scheduler.ended:
        scheduler.advance(SLICE)
        setup.progress(len(timing.timed) / len(set(timing.models)))
    return timing
