"""Follows which bytes of a global buffer each load and store covers, to show that two of them never meet."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from math import inf, isfinite
from typing import NamedTuple

from ptoasm.analysis.linear_terms import ZERO, Term, Terms, Unknown
from ptoasm.isa.intervals import Range
from ptoasm.machine.dtypes import F8E8M0
from ptoasm.program.expressions import AddPointer, Expr, MakeView, Partition, ValidSize, Var, element_type, tile_type
from ptoasm.program.statements import For, Instr, Stmt

# The instructions that stay within their view, and the operand that is the view.
_VIEW_OPERANDS = {"tload": "src", "tstore": "dst"}


class _View(NamedTuple):
    """A pointer or a view: its first byte in the buffer, and for each axis its greatest size and its stride in bytes."""

    start: Term
    sizes: tuple[float, ...] = ()
    strides: tuple[Term, ...] = ()


class Trips(NamedTuple):
    """A loop that starts at the time `since`. Its `counter`, if it has one, moves by `step` for up to `most` trips."""

    since: int
    counter: Unknown | None = None
    step: int = 0
    most: float = inf


@dataclass(eq=False)
class Footprint:
    """The bytes of one statement: `length` from `start` on, and of each `pitch` of those only the first `width`."""

    start: Term
    length: int
    pitch: int
    width: int
    loops: tuple[Trips, ...]

    def is_apart_at_once(self, other: Footprint) -> bool:
        """Whether the two share no byte within one trip of the loops around both."""
        gap = self.start.plus(other.start, -1)
        return self is other or self._is_clear(other, gap.constant, _spreads(gap.parts))

    def is_apart_in_other_trips(self, other: Footprint) -> bool:
        """Whether the two share no byte in different trips of a loop around both."""
        gap = self.start.plus(other.start, -1)
        shared = (own for own, theirs in zip(self.loops, other.loops) if own is theirs)
        return all(self._is_apart_across(other, gap, loop) for loop in shared if loop.most > 1)

    def _is_apart_across(self, other: Footprint, gap: Term, loop: Trips) -> bool:
        """Whether they are apart in different trips of one run of a loop."""
        factor = dict(self.start.parts).get(loop.counter) if loop.counter else None
        if not factor or (loop.counter, factor) not in other.start.parts:
            return False
        spreads = list(_spreads(part for part in gap.parts if part[0].since < loop.since))
        for sign, term in ((1, self.start), (-1, other.start)):
            moving = (part for part in term.parts if part[0].since >= loop.since and part[0] is not loop.counter)
            spreads += [(sign * times, values) for times, values in _spreads(moving)]
        apart = ((sign * factor * loop.step, (1, loop.most - 1)) for sign in (1, -1))
        return all(self._is_clear(other, gap.constant, [*spreads, trips]) for trips in apart)

    def _is_clear(self, other: Footprint, constant: int, spreads: Iterable[tuple[int, Range]]) -> bool:
        """Whether they are apart when this one starts further on by a constant plus multiples of some values."""
        spreads = list(spreads)
        low, high = _total(constant, spreads)
        if low >= other.length or high <= -self.length:
            return True
        if not self.pitch or self.pitch != other.pitch:
            return False
        low, high = _total(constant, [spread for spread in spreads if spread[0] % self.pitch])
        column = low % self.pitch
        return isfinite(high - low) and column >= other.width and column + high - low + self.width <= self.pitch


def _spreads(parts: Iterable[tuple[Unknown, int]]) -> Iterator[tuple[int, Range]]:
    return ((factor, unknown.range) for unknown, factor in parts)


def _total(constant: int, spreads: list[tuple[int, Range]]) -> Range:
    ends = [sorted(end * factor for end in values) for factor, values in spreads]
    return constant + sum(low for low, _ in ends), constant + sum(high for _, high in ends)


class ViewLocator:
    """Tells where a view lies at the current statement of one visit of a program in order."""

    def __init__(self, scalars: Terms, buffers: Iterable[Var]) -> None:
        self.scalars = scalars
        self.views: dict[Var, _View | None] = {buffer: _View(ZERO) for buffer in buffers}
        self.loops: tuple[Trips, ...] = ()

    def enter(self, loop: Stmt, since: int) -> None:
        """Notes the start of a loop, whose counter has just become an unknown."""
        trips = Trips(since)
        if type(loop) is For and not (step := self.scalars.term(loop.step)).parts and step.constant > 0:
            ((counter, _),) = self.scalars.held(loop.var).term.parts
            start, span = self.scalars.term(loop.start, since), counter.range[1] - counter.range[0]
            if self.scalars.term(loop.step, since) == step:
                trips = Trips(since, counter, step.constant, span // step.constant + 1 if isfinite(span) else inf)
                if isfinite(span) and start == Term(int(counter.range[0])):
                    counter.range = (start.constant, counter.range[1] - span % step.constant)
        self.loops = (*self.loops, trips)

    def leave(self) -> None:
        self.loops = self.loops[:-1]

    def view(self, node: Expr) -> _View | None:
        if type(node) is Var:
            return self.views.get(node)
        if not isinstance(node, AddPointer | MakeView | Partition) or not (base := self.view(node.args[0])):
            return None
        term, size = self.scalars.term, element_type(node).size
        if isinstance(node, AddPointer):
            return _View(base.start.plus(term(node.count), size))
        sizes = tuple(map(self._greatest, node.sizes))
        if isinstance(node, MakeView):
            return _View(base.start, sizes, tuple(ZERO.plus(term(stride), size) for stride in node.strides))
        if len(base.strides) != len(sizes) or any(stride.parts for stride in base.strides):
            return None
        start = base.start
        for offset, stride in zip(node.offsets, base.strides):
            start = start.plus(term(offset), stride.constant)
        return _View(start, sizes, base.strides)

    def _greatest(self, side: Expr) -> float:
        term = self.scalars.term(side)
        for unknown, _ in term.parts:
            if type(size := unknown.expression) is ValidSize and term == Term.of(unknown):
                return (tile_type(size.tile).rows, tile_type(size.tile).cols)[size.axis]
        return term.range[1]

    def footprint(self, statement: Instr) -> Footprint | None:
        """None where it is not known. MX scales are read in boxes, whatever the view's strides."""
        operand = statement.operands.get(_VIEW_OPERANDS.get(statement.op.name, ""))
        if not operand or not (view := self.view(operand)) or not view.sizes or element_type(operand) is F8E8M0:
            return None
        if not isfinite(sum(view.sizes)) or any(stride.parts or stride.constant < 0 for stride in view.strides):
            return None
        axes = sorted((stride.constant, int(size)) for size, stride in zip(view.sizes, view.strides) if size > 1)
        reaches = [stride * (size - 1) for stride, size in axes]
        length = element_type(operand).size + sum(reaches)
        pitch, width = (axes[-1][0], length - reaches[-1]) if len(axes) > 1 else (0, length)
        return Footprint(view.start, length, pitch, width, self.loops)
