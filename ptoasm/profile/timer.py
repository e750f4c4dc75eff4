"""Times one block: an observer whose tokens carry the cycle at which they are set."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple

from ptoasm.engine.core import Block, Core
from ptoasm.engine.observer import Observer
from ptoasm.engine.site import Site
from ptoasm.engine.values import Loops
from ptoasm.isa.call import Call
from ptoasm.isa.cost import SYNC_CYCLES, Cost
from ptoasm.machine.targets import PIPES, Pipe
from ptoasm.program.statements import Stmt

# Only a trace needs the single waits, and it has no room for more.
MOST_WAITS_KEPT = 100_000
S, ALL = Pipe.S, Pipe.ALL


class Work(NamedTuple):
    """A statement with operands of one geometry, and what it costs."""

    statement: Stmt
    name: str
    cost: Cost


class Track:
    """The timeline of one pipe of one core.

    Instruction n keeps it busy from `starts[n]` to `ends[n]`, and is `works[kinds[n]]`.
    """

    __slots__ = ("core", "done", "ends", "free", "kinds", "pipe", "starts")

    def __init__(self, core: int, pipe: Pipe) -> None:
        self.core = core
        self.pipe = pipe
        # When the next instruction can start, and when the results of the last one are out.
        self.free = self.done = 0.0
        self.starts = array("d")
        self.ends = array("d")
        self.kinds = array("i")

    @property
    def drained(self) -> float:
        """The cycle at which all of the pipe's work so far is done."""
        return max(self.free, self.done)


# When a flag is set, by which track, and after how many of its instructions.
Token = tuple[float, Track, int]
# When a wait ends, when its track fell idle, that track, and what it waited for. Bare tuples, as there are many.
Wait = tuple[float, float, Track, Stmt, Token]


class Timer(Observer):
    """The observer that gives each instruction and wait of a block its time."""

    def __init__(self, block: Block) -> None:
        self.index = block.index
        self.tracks = [[Track(core.index, pipe) for pipe in PIPES] for core in block.cores]
        self.works: list[Work] = []
        self.waits: list[Wait] = []
        # The idle cycles and the number of stalls, by wait, waiting track and the track that it waited for.
        self.stalls: dict[tuple[Stmt, Track, Track], list[float]] = {}
        # The barriers on all pipes that no instruction followed, and that so held nothing up.
        self.closing: set[Stmt] = set()
        self._last_barrier: dict[int, tuple[Stmt, int]] = {}
        self._known: dict[tuple[Site, Call], tuple[int, float, float, float]] = {}
        self._waits_of_s: set[Stmt] = set()

    @property
    def cycles(self) -> float:
        return max(track.drained for tracks in self.tracks for track in tracks)

    @property
    def instructions(self) -> int:
        return sum(len(track.kinds) for tracks in self.tracks for track in tracks)

    def _learn(self, site: Site, call: Call) -> tuple[int, float, float, float]:
        cost = Cost(0) if call.idle else call.op.cost(call)
        self.works.append(Work(site.origin, call.op.name, cost))
        known = self._known[site, call] = (len(self.works) - 1, cost.cycles, cost.head, cost.tail)
        return known

    def instruction(self, core: Core, site: Site, call: Call, values: Sequence[Any], loops: Loops, issued: int) -> None:
        kind, cycles, head, tail = self._known.get((site, call)) or self._learn(site, call)
        track = self.tracks[core.index][call.pipe]
        start, done = track.free, track.done
        if start >= done:
            track.free = free = start + head + cycles
        else:
            track.free = free = start + cycles
            start = done
        if free + tail > done:
            track.done = done = free + tail
        track.starts.append(start)
        track.ends.append(done)
        track.kinds.append(kind)
        if call.pipe is S:
            self._hold_back_issue(core, free)

    def _hold_back_issue(self, core: Core, until: float) -> None:
        """Delays the other pipes while S is busy, since S issues their instructions.

        A pipe with a backlog has been given its next ones already.
        """
        for track in self.tracks[core.index]:
            if track.free < until and track.pipe not in core.backlog:
                track.free = until

    def post(self, core: Core, pipe: Pipe, statement: Stmt) -> Token:
        track = self.tracks[core.index][pipe]
        track.free = free = track.free + SYNC_CYCLES
        return free if free > track.done else track.done, track, len(track.kinds)

    def join(self, core: Core, pipe: Pipe, token: Token, statement: Stmt) -> None:
        track, time = self.tracks[core.index][pipe], token[0]
        if pipe is S:
            self._waits_of_s.add(statement)
        elif statement in self._waits_of_s:
            track.free = max(track.free, time + SYNC_CYCLES)
            return
        free = track.free
        idle_from = free if free > track.done else track.done
        end = time if time > idle_from else idle_from
        if end > idle_from:
            key = (statement, track, token[1])
            stall = self.stalls.get(key) or self.stalls.setdefault(key, [0, 0])
            stall[0] += end - idle_from
            stall[1] += 1
        if len(self.waits) < MOST_WAITS_KEPT:
            self.waits.append((end, idle_from, track, statement, token))
        track.free = (time if time > free else free) + SYNC_CYCLES

    def barrier(self, core: Core, pipe: Pipe, statement: Stmt) -> None:
        tracks = self.tracks[core.index]
        if pipe is not ALL:
            track = tracks[pipe]
            track.free = (track.free if track.free > track.done else track.done) + SYNC_CYCLES
            return
        self._last_barrier[core.index] = (statement, core.issued)
        self._join_all(core, self.post(core, max(tracks, key=lambda track: track.drained).pipe, statement), statement)

    def meet(self, core: Core, tokens: dict[tuple[int, int], Token], statement: Stmt) -> None:
        self._join_all(core, max(tokens.values(), key=lambda token: token[0]), statement)

    def finish(self, core: Core) -> None:
        if (last := self._last_barrier.get(core.index)) and last[1] == core.issued:
            self.closing.add(last[0])

    def _join_all(self, core: Core, token: Token, statement: Stmt) -> None:
        for pipe in PIPES:
            self.join(core, pipe, token, statement)
