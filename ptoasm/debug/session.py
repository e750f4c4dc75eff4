"""A debugging session: the moves that a user can make on a timeline, and what came of each."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from ptoasm.debug import editing
from ptoasm.debug.breakpoints import AtMoment, Breakpoint, Goal, Hit, NanCatch, Point, Search, TensorWatch, TileWatch
from ptoasm.debug.expressions import Expression
from ptoasm.debug.inspecting import Author, authors
from ptoasm.debug.names import Names, Stored, Tensors
from ptoasm.debug.places import stops_at
from ptoasm.debug.stepping import SteppedCore, stepped
from ptoasm.debug.stops import Stop
from ptoasm.debug.timeline import START, Timeline
from ptoasm.machine.tiles import TileType
from ptoasm.program.types import ArrayType
from ptoasm.source.diagnostics import Diagnostic, Moment, plural, usage_error

FOR_EVER = sys.maxsize


@dataclass
class Move:
    """What happened on the way to the present step."""

    hits: list[Hit] = field(default_factory=list)
    diagnostics: list[Diagnostic] = field(default_factory=list)
    printed: list[Any] = field(default_factory=list)
    undone: list[str] = field(default_factory=list)
    backward: bool = False
    interrupted: bool = False

    def then(self, later: Move) -> Move:
        return replace(later, diagnostics=self.diagnostics + later.diagnostics, printed=self.printed + later.printed)


class Session:
    """Moves through a run on the user's behalf, and keeps the breakpoints and the chosen core."""

    def __init__(self, timeline: Timeline, tensors: Tensors) -> None:
        self.timeline = timeline
        self.tensors = tensors
        self.program = timeline.launch.program
        self.points: dict[int, Point] = {}
        # Where the fault or mismatch that showed only at the end has its cause: a step, or an instruction's moment.
        self.cause: int | Moment | None = None
        self._numbered = 0
        self._is_fresh = True
        self._chosen: tuple[int, int] | None = None

    @property
    def core(self) -> SteppedCore:
        """The core that is looked at."""
        return (self._chosen and self.find_core(*self._chosen)) or self.timeline.core

    @property
    def names(self) -> Names:
        return Names(self.core, self.tensors)

    def find_core(self, block: int, half: int) -> SteppedCore | None:
        blocks = (*self.timeline.scheduler.blocks, *self.timeline.finished)
        return next((stepped(b.cores[half]) for b in blocks if b.index == block and b.cores[half].data), None)

    def opening(self) -> Move:
        return Move(diagnostics=[fault.diagnostic for fault in self.timeline.faults.met])

    # Forward

    def step(self, count: int = 1) -> Move:
        """Goes forward by statements. If another core was chosen, the first step lasts until that core moves."""
        core = self.core
        if core is self.timeline.core or core.ended:
            return self._forward(self.timeline.now + count)
        first = self._forward(FOR_EVER, self._on_this_core(core.stops.all))
        return first.then(self.step(count - 1)) if count > 1 and self._may_go_on(first) else first

    def next(self, count: int = 1) -> Move:
        """Goes to this core's next statement, running any loop or call on the way to its end."""
        move = self._next()
        while (count := count - 1) and self._may_go_on(move):
            move = move.then(self._next())
        return move

    def _next(self) -> Move:
        stop = self.core.stop
        if self.core.ended or stop.is_end:
            return self.step()
        over = stop.skippable
        return self._forward(FOR_EVER, self._on_this_core(s for s in self.core.stops.all if over not in s.around))

    def finish(self) -> Move:
        """Runs until this core leaves the innermost loop or call, or else to the core's end."""
        around, stops = self.core.stop.around, self.core.stops.all
        if self.core.ended or self.core.stop.is_end:
            return self.step()
        outside = (s for s in stops if (around[-1] not in s.around if around else s.is_end))
        return self._forward(FOR_EVER, self._on_this_core(outside))

    def until(self, place: str) -> Move:
        return self._forward(FOR_EVER, Goal(stops_at(self.timeline.all_stops, self.program.source, place)))

    def go_on(self) -> Move:
        """Runs to the next stop. At the start, a breakpoint on the first line counts too."""
        if self._is_fresh:
            search = Search(self.points.values())
            search.arrive(self.timeline.core, self.timeline.core.stop)
            if search.hits:
                return self._arrived(Move(search.hits))
        return self._forward(FOR_EVER)

    def _may_go_on(self, move: Move) -> bool:
        return not (move.hits or move.interrupted or self.timeline.ended or any(d.is_error for d in move.diagnostics))

    def _on_this_core(self, stops: Iterable[Stop]) -> Goal:
        key = self.core.key
        return Goal(stops, lambda core: core.key == key)

    def _forward(self, target: int, goal: Goal | None = None, *, points: bool = True) -> Move:
        timeline, faults = self.timeline, self.timeline.faults
        if timeline.ended:
            raise usage_error("value", "the kernel has ended", "`back` and `restart` go back")
        start, known = timeline.now, list(faults.met)
        search = Search([*(self.points.values() if points else ()), *([goal] if goal else [])])
        timeline.printed = []
        timeline.run(min([target, *(fault.position for fault in faults.errors() if fault.position > start)]), search)
        printed = list(timeline.printed)
        new = [fault for fault in faults.met if fault not in known]
        # A fault shows while its line runs, so the way to the state before that line is back.
        landing = min([timeline.now, *(fault.position for fault in new if fault.diagnostic.is_error)])
        timeline.seek(landing)
        shown = [f for f in faults.met if f.position <= landing and (f.position > start or f in new)]
        hits = [hit for hit in search.hits if hit.position + bool(hit.act) <= landing]
        move = self._arrived(Move(hits, [f.diagnostic for f in shown], printed))
        if timeline.ended:
            late = (f.diagnostic.moment for f in faults.errors() if f.position == landing)
            self.cause = next(late, None)
            move.diagnostics += faults.unmet()
        return move

    def _arrived(self, move: Move) -> Move:
        move.hits = [hit for hit in move.hits if hit.point.number]
        for hit in move.hits:
            hit.point.count += 1
        move.interrupted, self.timeline.interrupted = self.timeline.interrupted, False
        self._chosen, self._is_fresh = None, False
        return move

    # Backward

    def back(self, count: int = 1) -> Move:
        self._refuse_at_start()
        return self._backward(lambda: self.timeline.seek(max(START, self.timeline.now - count)))

    def restart(self) -> Move:
        move = self._backward(self.timeline.restart)
        self._is_fresh = True
        return move

    def reverse(self) -> Move:
        """Goes back to the last breakpoint, watched write or fault."""
        self._refuse_at_start()
        floors = [fault.position for fault in self.timeline.faults.errors()]
        points = list(self.points.values())
        if self.timeline.ended and self.cause:
            floors += [self.cause] if isinstance(self.cause, int) else []
            points += [AtMoment(self.cause)] if isinstance(self.cause, Moment) else []
        floor = max([START, *(position for position in floors if position < self.timeline.now)])
        return self._backward(lambda: self._search_back(points, floor))

    def go_to_cause(self) -> Move:
        cause = self.cause
        if cause is None or not self.timeline.ended:
            raise usage_error("value", "`cause` works at the end, after a mismatch or a race in global memory")
        if isinstance(cause, Moment):
            return self._backward(lambda: self._search_back([AtMoment(cause)], START))
        return self._backward(lambda: self.timeline.seek(cause))

    def blame(self, element: Stored) -> Author | None:
        """Who wrote a wrong element of a result. The first one that is found becomes the cause."""
        found = authors(self.timeline, element)
        if found and self.cause is None:
            self.cause = max(START, found[-1].act.position)
        return found[-1] if found else None

    def _refuse_at_start(self) -> None:
        if self.timeline.now <= START:
            help = "`restart` undoes the `set`" if self.timeline.edits else None
            raise usage_error("value", "this is the start of the kernel", help)

    def _backward(self, go: Callable[[], list[Hit] | None]) -> Move:
        timeline = self.timeline
        edits = list(timeline.edits)
        hits = go() or []
        undone = [str(edit.edit) for edit in edits[len(timeline.edits) :]]
        here = [fault.diagnostic for fault in timeline.faults.errors() if fault.position == timeline.now]
        return self._arrived(Move(hits, here, [], undone, backward=True))

    def _search_back(self, points: list[Point], floor: int) -> list[Hit]:
        """Replays the stretches between checkpoints, the latest first, until one has a hit."""
        timeline, end = self.timeline, self.timeline.now
        while points and end > floor and not timeline.interrupted:
            checkpoint = next(c for c in reversed(timeline.checkpoints.kept) if c.position < end)
            timeline.restore(checkpoint)
            search = Search(points)
            if checkpoint.position:
                search.arrive(timeline.core, timeline.core.stop)
            timeline.run(end, search, replaying=True)
            hits = [hit for hit in search.hits if hit.position < end]
            if hits and (last := max(hit.position for hit in hits)) >= floor:
                timeline.seek(last)
                return [hit for hit in hits if hit.position == last]
            end = checkpoint.position
        timeline.seek(max(floor, end) if timeline.interrupted else floor)
        return []

    # Cores

    def choose_core(self, block: int, half: int) -> Move | None:
        """Looks at another core. The run moves only if that core has not started, or has not kept its tiles."""
        timeline, move = self.timeline, None
        if not 0 <= block < timeline.launch.all_blocks:
            raise usage_error(
                "value", f"there is no core {block}: the kernel has {plural(timeline.launch.blocks, 'core')}"
            )
        if not self.find_core(block, half):
            goal = Goal(timeline.all_stops, lambda core: core.block.index == block)
            if any(done.index == block for done in timeline.finished):
                move = self._backward(lambda: self._search_back([goal], START))
            else:
                move = self._forward(FOR_EVER, goal, points=False)
        if self.find_core(block, half):
            self._chosen = (block, half)
        return move

    # Breakpoints

    def add_breakpoint(self, place: str, condition: Expression | None) -> Point:
        stops = stops_at(self.timeline.all_stops, self.program.source, place)
        if condition:
            condition.check_names(self.names)
        file, colon, line = place.rpartition(":")
        text = (f"{file}:" if colon else "line ") + str(stops[0].span.line) if line.isdecimal() else place
        text += f" if {condition.text}" if condition else ""
        return self._add(Breakpoint(text, stops, condition, self.tensors))

    def add_watch(self, target: Expression) -> Point:
        names = self.names
        target.check_names(names)
        found = target.variable(names)
        if found and isinstance(kind := found[1].type, TileType | ArrayType):
            return self._add(TileWatch(found[1].name, kind, found[2]))
        stored = self.stored(target)
        if stored.var:
            raise usage_error("value", "`watch` takes a tile or a tensor", "break at the line that sets this")
        if not (stored.buffer and stored.buffer.writable):
            raise usage_error("value", f"the kernel never writes `{stored.name}`")
        return self._add(TensorWatch(stored))

    def catch_nan(self) -> Point:
        return next((p for p in self.points.values() if type(p) is NanCatch), None) or self._add(NanCatch("nan"))

    def _add(self, point: Point) -> Point:
        point.number = self._numbered = self._numbered + 1
        self.points[point.number] = point
        return point

    def delete(self, numbers: list[int]) -> None:
        """Removes the points with these numbers, or all of them if none is given."""
        if unknown := [number for number in numbers if number not in self.points]:
            raise usage_error("name", f"there is no breakpoint {unknown[0]}", "`info break` lists them")
        self.points = {number: point for number, point in self.points.items() if numbers and number not in numbers}

    # Values

    def stored(self, expression: Expression) -> Stored:
        value = expression.value(self.names)
        if not isinstance(value, Stored):
            help = f"choose one, as in `{expression.text}[0]`" if isinstance(value, list) else None
            raise usage_error("dtype", f"`{expression.text}` is not a tile or a tensor", help)
        return value

    def assign(self, target: Expression, source: Expression) -> None:
        if self.core.block not in self.timeline.scheduler.blocks:
            raise usage_error("value", "this core has ended, so nothing would follow", "go `back` first")
        self.timeline.start_checking()
        editing.assign(self.timeline, self.names, target, source)
        self.timeline.commit(f"set {target.text} = {source.text}")
