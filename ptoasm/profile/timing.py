"""Walks a kernel's blocks with a timer on each, and keeps the ones that the report and the trace need."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from math import inf

import numpy as np

from ptoasm.analysis.dependence import Flow
from ptoasm.check import stand_ins
from ptoasm.check.checker import best_trial
from ptoasm.check.equivalent_blocks import models_of_blocks
from ptoasm.check.judge import Judge
from ptoasm.check.setup import Setup
from ptoasm.check.stand_ins import StandIns
from ptoasm.check.trips.foresight import Foresight
from ptoasm.check.walk import Plans
from ptoasm.engine.core import Block
from ptoasm.engine.launch import Launch
from ptoasm.engine.scheduler import SLICE, Scheduler
from ptoasm.machine.targets import Space
from ptoasm.passes.pipeline import with_flags
from ptoasm.profile.timer import Timer
from ptoasm.source.diagnostics import PtoError

# Instructions and waits in a trace. Each takes up to 400 bytes, and Perfetto is quick with some tens of MB.
TRACE_ROOM = 100_000
# Inserted flags are steps too, which should not take a kernel over the limit that it keeps without them.
STEPS_WITH_FLAGS = 8


@dataclass(eq=False)
class Timing:
    """The times of a launch's blocks. `moved`, `flops` and `peak_cycles` are sums over all blocks."""

    setup: Setup
    choice: StandIns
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
    # Whether some trips were skipped, so that their instructions have no times of their own.
    has_gaps: bool = False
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

    def unbroken(self) -> Timing:
        """The same timing, with no gap among as many instructions as a trace can hold."""
        if not self.has_gaps:
            return self
        state = self.setup.start(self.choice)
        again = Timing(replace(self.setup, progress=lambda done: None), self.choice, Judge(state), self.models)
        return again.walk(Foresight(self.setup.plans.skeletons, state), 2 * TRACE_ROOM)

    def walk(self, foresight: Foresight | None, unbroken: int = 0) -> Timing:
        """Times each model block. Without `foresight` every trip is walked."""

        def watch(block: Block) -> list[Timer]:
            if foresight:
                foresight.watch(block)
            return [Timer(block, unbroken)]

        models = sorted(set(self.models))
        scheduler = Scheduler(self.judge.state, self.judge, self.setup.plans.full, models, watch, self.collect)
        while not scheduler.ended:
            scheduler.advance(SLICE)
            self.setup.progress(len(self.timed) / len(models))
        return self

    def collect(self, block: Block) -> None:
        timer = block.observer_of(Timer)
        copies = self.models.count(block.index)
        self.halted |= block.halted or block.broken
        self.timed[block.index] = timer.cycles
        if self.slowest is None or timer.cycles > self.slowest.cycles:
            self.slowest = timer
        self._seen += timer.size
        if self._seen <= TRACE_ROOM:
            self.first.append(timer)
        self.has_gaps |= timer.first_gap < inf
        counts = sum(track.tally(len(timer.works))[0] for tracks in timer.tracks for track in tracks)
        for (_, name, cost), each in zip(timer.works, np.ravel(counts).tolist()):
            count = int(each) * copies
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
        state = setup.start(choice)
        foresight = Foresight(setup.plans.skeletons, state)
        # Inserted flags depend on nothing that the statements which they guard do not.
        models = (
            list(range(setup.blocks))
            if setup.plans.full.meets
            else models_of_blocks(foresight, lambda: unsynced.plans.outline, unsynced.start(choice))
        )
        timing = Timing(setup, choice, Judge(state), models).walk(foresight)
        if not (timing.halted or timing.judge.doubts.has_errors):
            return timing
        failed.append(timing)
    if whole := next((timing for timing in failed if not timing.halted), None):
        return whole
    raise PtoError(*failed[0].judge.findings, *failed[0].judge.doubts)
