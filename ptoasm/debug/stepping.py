"""Cores that count the stops they pass, and can pause at any of them without changing the order of things."""

from __future__ import annotations

from collections.abc import Callable

from ptoasm.debug.stops import Stop, Stops
from ptoasm.engine.core import ENDED, Block, Core
from ptoasm.machine.dtypes import Shared


class Clock(Shared):
    """The debugger's time. `now` counts the stops that all cores have come to, so it names a moment of the run."""

    def __init__(self, trap: Callable[[SteppedCore, Stop], bool]) -> None:
        self.now = 0
        # A core pauses once `now` gets here; or at an `armed` step, if `trap` says so.
        self.alarm = 0
        self.armed: set[int] = set()
        self.trap = trap
        self.paused: SteppedCore | None = None

    def ring(self) -> None:
        """Pauses at the very next stop."""
        self.alarm = 0


class SteppedCore(Core):
    """A core that counts its stops on a clock, and pauses when the clock says so."""

    def __init__(self, block: Block, index: int, stops: Stops, clock: Clock) -> None:
        super().__init__(block, index, stops.code)
        self.stops = stops
        self.clock = clock
        # The stops of the present step that the core has yet to come to.
        self.ahead = list(stops.at[0])
        assert self.data
        self.data.last = {}

    @property
    def stop(self) -> Stop:
        """Where the core stands or is held up."""
        if here := self.stops.at[self.pc]:
            return here[max(0, len(here) - len(self.ahead) - 1)]
        return self.stops.over.get(self.pc) or next(stop for stop in self.stops.all if stop.pc > self.pc)

    def run(self, budget: int) -> int:
        """Runs until it pauses, stalls or ends. To the scheduler that is one step, or none if the core did not move."""
        arrived = bool(self.ahead)
        if arrived and self._arrive():
            self.block.steps -= 1
            return 1
        room = self.launch.step_limit - self.block.steps
        if room <= 0:
            return 1
        steps, registers, pc, clock = self.code.steps, self.registers, self.pc, self.clock
        counts, armed, taken = self.stops.counts, clock.armed, 0
        try:
            while taken < room:
                following = steps[pc](self, registers)
                if following < 0:
                    self.ended = following == ENDED
                    break
                pc, taken = following, taken + 1
                if count := counts[pc]:
                    if clock.now + count < clock.alarm and pc not in armed:
                        clock.now += count
                        continue
                    self.pc, self.ahead = pc, list(self.stops.at[pc])
                    if self._arrive():
                        break
        finally:
            self.pc = pc
        moved = int(bool(taken or arrived or self.ended))
        self.block.steps += taken - moved
        return moved

    def _arrive(self) -> bool:
        clock = self.clock
        while self.ahead:
            clock.now += 1
            if clock.trap(self, self.ahead.pop(0)) or clock.now >= clock.alarm:
                clock.paused = self
                return True
        return False


def stepped(core: Core) -> SteppedCore:
    assert isinstance(core, SteppedCore)
    return core
