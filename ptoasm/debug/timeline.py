"""A run that can be put at any of its steps: forward by running, backward from a checkpoint by replay.

Where a rehearsal has made the very same walk, its faults are met at their moments and the checker stays off.
"""

from __future__ import annotations

import copy
import time
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

from ptoasm.check.judge import Judge
from ptoasm.check.setup import walk_class
from ptoasm.check.walk import Plans
from ptoasm.debug.changes import Change, Touched, touched
from ptoasm.debug.checkpoints import Checkpoint, Checkpoints
from ptoasm.debug.faults import Faults
from ptoasm.debug.stepping import Clock, SteppedCore, stepped
from ptoasm.debug.stops import Stop, Stops
from ptoasm.debug.tracking import Act, Executed, Tracker, is_checked, rewindable_checker
from ptoasm.engine.core import Block, Core
from ptoasm.engine.observer import Observer
from ptoasm.engine.scheduler import Scheduler
from ptoasm.engine.state import RunState, Snapshot
from ptoasm.machine.buffers import Buffer
from ptoasm.machine.dtypes import Array, Shared
from ptoasm.program.expressions import tile_type
from ptoasm.program.statements import Alloc
from ptoasm.source.diagnostics import Diagnostic, Moment

START = 1
# Between these many steps a run looks at the time and for Ctrl-C.
SLICE = 256
# The first steps of a move keep what they overwrite, so that a short move needs no replay to show its changes.
RECORDED_STEPS = 8
CHECKPOINT_SECONDS = 0.04
# A run spends at most one part in this many on making checkpoints.
CHECKPOINT_SHARE = 8
# How many finished blocks keep their tiles to be looked at.
KEPT_BLOCKS = 64
# A checkpoint holds on to tiles as bytes, as last values, and widened in products that are still to be made.
TILE_COPIES = 3


class Probe:
    """What a run looks out for. It ends the run at the next stop by adding to `hits`."""

    stops: Collection[Stop] = ()
    sees_instructions = False

    def __init__(self) -> None:
        self.hits: list[Any] = []

    def arrive(self, core: SteppedCore, stop: Stop) -> None:
        """A core has come to one of `stops`."""

    def instruction(self, core: SteppedCore, done: Executed) -> None:
        """An instruction is about to take effect."""

    def settle(self) -> None:
        """The instructions that it was told of have taken effect."""


class _State(NamedTuple):
    scheduler: Scheduler | None
    core: SteppedCore | None
    checking: bool
    blocks_since: int
    finished: int
    shared: Snapshot
    changes: list[Change]


class Timeline(Shared):
    """`rehearsed` holds the findings of an exact rehearsal, or None if there was none."""

    def __init__(
        self,
        plans: Plans,
        state: RunState,
        fresh: set[Buffer],
        static: Iterable[Diagnostic],
        rehearsed: Iterable[Diagnostic] | None,
    ) -> None:
        self.plans, self.state, self._fresh = plans, state, fresh
        self.launch = launch = state.launch
        self.stops = {code: Stops(code, launch.program) for code in dict.fromkeys(plans.stepwise.codes)}
        self.all_stops = [stop for stops in self.stops.values() for stop in stops.all]
        self.clock = Clock(self._trap)
        self.faults = Faults(self.clock, self.all_stops, static, rehearsed or ())
        self.judge = Judge(state, doubting=False, findings=self.faults)
        self.scheduler: Scheduler
        # The core that came to the present stop.
        self.core: SteppedCore
        self.finished: list[Block] = []
        # What the step that led here wrote; None if that step was not recorded.
        self.changes: list[Change] | None = []
        self.printed: list[Any] = []
        self.edits: list[Checkpoint] = []
        self.interrupted = False
        self.progress: Callable[[float], None] = lambda done: None
        self.spacing = CHECKPOINT_SECONDS
        # The trackers count instructions in `order`, and call `attend` for each if `attentive`.
        self.order = 0
        self.running: Any = None
        self.attentive = False
        self._probe = Probe()
        self._overwritten: list[tuple[Act, Touched, Array]] | None = None
        self._checking = rehearsed is None
        self._blocks_since = 0
        self._copy_seconds = 0.0
        tiles = sum(tile_type(s.var).nbytes for s in launch.flow.statements if type(s) is Alloc)
        self._core_bytes = TILE_COPIES * tiles + 200 * sum(len(code.registers) for code in self.stops)
        self.checkpoints = Checkpoints(Checkpoint(0, self._state(None, None), 0))
        for buffer in state.all_buffers():
            buffer.before_store = lambda view: self.checkpoints.note_store(view, self.running)
        self.restart()

    @property
    def now(self) -> int:
        return self.clock.now

    @property
    def ended(self) -> bool:
        return self.scheduler.ended

    # Moving

    def run(self, target: int, probe: Probe | None = None, *, replaying: bool = False) -> None:
        """Runs on to a step. Unless it replays, it ends early at a hit, a new error or Ctrl-C."""
        self._probe = probe = probe or Probe()
        self.clock.armed = {stop.pc for stop in (*probe.stops, *self.faults.at_stop)}
        errors, recorded_until = len(self.faults.errors()), 0 if replaying else self.now + RECORDED_STEPS
        while self.now < target and not self.ended:
            recording = self.now < recorded_until or self.now == target - 1
            self._advance(self.now + 1 if recording else min(self.now + SLICE, target - 1), recording)
            if not replaying and (probe.hits or self.interrupted or len(self.faults.errors()) > errors):
                break
        self._probe = Probe()

    def seek(self, target: int) -> None:
        """Goes to a step that the run has been to, undoing each `set` that came after it."""
        if target < self.now or (target == self.now and self.changes is None):
            self.restore(self.checkpoint_before(target))
        self.run(target, replaying=True)

    def restart(self) -> None:
        self.restore(self.checkpoints.kept[0])
        self.run(START, replaying=True)

    def checkpoint_before(self, position: int) -> Checkpoint:
        return next(c for c in reversed(self.checkpoints.kept) if c.position < position + bool(c.edit))

    def _advance(self, alarm: int, recording: bool) -> None:
        clock, scheduler, newest = self.clock, self.scheduler, self.checkpoints.kept[-1]
        started = time.process_time()
        clock.alarm, clock.paused = alarm, None
        self._overwritten = [] if recording else None
        self.attentive = recording or self._probe.sees_instructions or bool(self.faults.at_moment)
        while not (clock.paused or scheduler.ended):
            scheduler.advance(1)
        self._probe.settle()
        self.core = clock.paused or self.core
        self.changes = None
        if self._overwritten is not None:
            self.changes = [Change(act, target, before, target.read()) for act, target, before in self._overwritten]
        for block in scheduler.blocks:
            self._take_printed(block)
        if scheduler.ended:
            self._end()
            return
        newest.seconds += time.process_time() - started
        if newest.seconds >= self.spacing * max(1, CHECKPOINT_SHARE * self._copy_seconds / CHECKPOINT_SECONDS):
            self._checkpoint()
            self.progress(len(self.finished) / self.launch.all_blocks)

    def _end(self) -> None:
        self.clock.now += 1
        self.changes = self.changes or []
        checked = [block for block in self.finished if is_checked(block)]
        walk = walk_class(self.plans)(
            self.plans, self.judge, self._fresh if len(checked) == len(self.finished) else set()
        )
        for block in checked:
            walk.collect(block)
        walk.log.find_faults()
        # It is the one whose tiles `run` shows.
        self.core = stepped(self.finished[0].cores[0])

    # What the machine calls

    def _begin(self, block: Block) -> list[Observer]:
        block.cores = [SteppedCore(block, c.index, self.stops[c.code], self.clock) for c in block.cores]
        self._blocks_since = self.now
        checkers = [rewindable_checker(block, self.judge, racing=self.plans.racing)] if self._checking else []
        return [*checkers, Tracker(block, self)]

    def _finish(self, block: Block) -> None:
        self._take_printed(block)
        if len(self.finished) > KEPT_BLOCKS:
            for core in self.finished[-1].cores:
                core.data = None
        self.finished.append(block)

    def _take_printed(self, block: Block) -> None:
        self.printed += block.printed
        block.printed.clear()

    def _trap(self, core: SteppedCore, stop: Stop) -> bool:
        self.faults.extend(self.faults.at_stop.get(stop, ()))
        if stop not in self._probe.stops:
            return False
        self._probe.arrive(core, stop)
        return bool(self._probe.hits)

    def attend(self, core: Core, done: Executed) -> None:
        if self.faults.at_moment and not self.edits:
            self.faults.extend(self.faults.at_moment.get(Moment(done.block, done.core, done.issued), ()))
        if self._overwritten is not None:
            act, targets = done.act(self.launch), touched(core, done, written=True, whole=True)
            self._overwritten += [(act, target, target.read()) for target in targets]
        if self._probe.sees_instructions:
            self._probe.instruction(stepped(core), done)

    # Checkpoints and edits

    def _state(self, scheduler: Scheduler | None, core: SteppedCore | None) -> _State:
        return _State(
            scheduler,
            core,
            self._checking,
            self._blocks_since,
            len(self.finished),
            self.state.snapshot(),
            self.changes or [],
        )

    def _checkpoint(self, edit: str | None = None) -> Checkpoint:
        started = time.process_time()
        state = self._state(*copy.deepcopy((self.scheduler, self.core)))
        checkpoint = Checkpoint(self.now, state, self._core_bytes * len(self.scheduler.cores), edit)
        self.checkpoints.add(checkpoint)
        self._copy_seconds = time.process_time() - started
        return checkpoint

    def restore(self, checkpoint: Checkpoint, *, checking: bool = False) -> None:
        state = checkpoint.state
        if undone := [later for later in self.checkpoints.rewind(checkpoint) if later.edit]:
            self.faults.forget_from(undone[0].position)
            del self.edits[-len(undone) :]
        self.clock.now, self.changes = checkpoint.position, state.changes
        self._checking, self._blocks_since = state.checking or checking, state.blocks_since
        del self.finished[state.finished :]
        self.state.restore(state.shared)
        if state.scheduler:
            self.scheduler, self.core = copy.deepcopy((state.scheduler, state.core))
        else:
            self.scheduler = Scheduler(self.state, self.judge, self.plans.stepwise, None, self._begin, self._finish)
            self.core = stepped(self.scheduler.core)

    def start_checking(self) -> None:
        """After an edit the rehearsal vouches for nothing, so the running blocks are replayed under the checker."""
        if not is_checked(self.core.block):
            now = self.now
            self.restore(self.checkpoint_before(self._blocks_since + 1), checking=True)
            self.run(now, replaying=True)

    def edit_act(self) -> Act:
        self.order += 1
        return Act(self.order, self.now, "set")

    def commit(self, edit: str) -> None:
        """Makes the state as it has been changed a part of history."""
        self.faults.forget_from(self.now)
        self.edits.append(self._checkpoint(edit))
        # A new copy has no instruction bound to data that the edit replaced.
        self.restore(self.edits[-1])
