"""Finds where each tile is live: where its bytes hold something that may still be read.

The analysis runs backwards and keeps, for each tile, the parts of it that later instructions may read. A write ends a
life only if it surely covers all of those, so a write of a smaller valid region, of a subview, or of one of several
possible tiles does not. A reduction or product is taken to have something to fold.

Positions are indices into `Flow.statements`.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

from ptoasm.analysis.dependence import Flow
from ptoasm.analysis.valid_regions import (
    Operands,
    Size,
    Symbol,
    TileOperand,
    ValidRegions,
    ViewOperand,
    are_equal,
    size_key,
)
from ptoasm.isa.call import ABSENT, Call, nominal
from ptoasm.isa.effects.bindings import SET_ELEMENT, SET_VALIDSHAPE
from ptoasm.isa.effects.queues import SET_QUANT
from ptoasm.isa.entry import Operand
from ptoasm.machine.targets import CoreKind, Space
from ptoasm.machine.tiles import Layout, Pad, Tile, TileType, Window
from ptoasm.program.expressions import Address, Expr, Var, tile_type
from ptoasm.program.statements import Alloc, Effect, For, If, Instr, Let, Scope, Stmt, While
from ptoasm.program.traversal import subexpressions, walk

# The first position and the last.
Stretch = tuple[int, int]


class _Part(NamedTuple):
    """The first `rows` x `cols` elements of a tile's bytes, when those are laid out as `shape` in `arrangement`."""

    arrangement: Hashable
    shape: tuple[int, int]
    rows: Size
    cols: Size
    # The valid sizes of a compact tile, which decide where its elements lie.
    packing: tuple[Size, ...] = ()

    @property
    def key(self) -> Hashable:
        return self.arrangement, self.shape, *map(size_key, (self.rows, self.cols, *self.packing))

    def covers(self, other: _Part) -> bool:
        return (
            (self.arrangement, self.shape) == (other.arrangement, other.shape)
            and are_equal(self.packing, other.packing)
            and _at_most(other.rows, self.rows, self.shape[0])
            and _at_most(other.cols, self.cols, self.shape[1])
        )

    def on_any_trip(self, loop: int) -> _Part:
        """The part with every size that may change from trip to trip of the loop at that position at its largest."""
        if any(type(size) is Symbol and size.since >= loop for size in self.packing):
            return _WHOLE
        rows, cols = (
            side if type(size) is Symbol and size.since >= loop else size
            for size, side in zip((self.rows, self.cols), self.shape)
        )
        return self._replace(rows=rows, cols=cols)


_WHOLE = _Part(None, (1, 1), 1, 1)
# For each live tile, the parts that may be read, by their keys. The inner dictionaries are never changed.
_Needs = dict[Var, dict[Hashable, _Part]]
# A tile with more parts than this is taken to be needed whole, which keeps the analysis linear.
_MOST_PARTS = 8


class _Accesses(NamedTuple):
    touched: set[Var]
    reads: list[tuple[Var, _Part]]
    sure_writes: list[tuple[Var, _Part]]
    possible_writes: list[tuple[Var, _Part]]


def _at_most(size: Size, limit: Size, side: int) -> bool:
    """Whether `size`, which cannot exceed `side`, is surely no more than `limit`."""
    if size is limit or (type(limit) is int and limit >= (size if type(size) is int else side)):
        return True
    if type(limit) is Symbol and limit.op == "min":
        return all(_at_most(size, arg, side) for arg in limit.args)
    return type(size) is Symbol and size.op == "min" and any(arg is limit for arg in size.args)


def _is_transfer(statement: Instr) -> bool:
    """Whether it is a load or a store, which moves its tile's valid region or as much of that as the view has."""
    return bool(statement.op.copies) and any(operand.is_global for operand in statement.op.operands)


def _windows(statement: Instr, values: Operands, flow: Flow) -> dict[Operand, Window | None]:
    """What the instruction touches of each tile, by its own rules. None where that depends on a run-time value."""
    call: Call = nominal(statement.op, flow.program.target, statement.attrs, statement.types())
    for name, shape in call.args.items():
        value: Any = values.get(name, Symbol(0))
        if type(value) is TileOperand:
            call.args[name] = Tile(shape.type, 0, value.rows, value.cols, shape.grid)  # type: ignore[arg-type]
        elif shape is not None:
            call.args[name] = value
    windows: dict[Operand, Window | None] = {}
    for operand in statement.op.operands:
        if not operand.window or type(tile := call.args.get(operand.name, ABSENT)) is not Tile:
            continue
        if operand.name in ("src", "dst") and _is_transfer(statement):
            view, own = values["dst" if operand.reads else "src"], values[operand.name]
            moves_all = type(view) is ViewOperand and type(own) is TileOperand and view.matches(own)
            windows[operand] = tile.valid if operand.reads or moves_all else None
        else:
            try:
                window = operand.window(call, tile)
            except (TypeError, AttributeError):  # The rule looked into a symbol.
                windows[operand] = None
            else:
                if isinstance(window, Window):
                    windows[operand] = window if window.tile is tile else None
    return windows


def _part(tile: TileOperand, window: Window | None, *, exact: bool) -> _Part | None:
    """The part that holds a window, or with `exact` the part that is the window. None if the text does not tell."""
    root, frame, corner = tile.handle.root, tile.handle.frame, tile.handle.corner
    if root is None or corner is None or window is None or type(window.row) is not int or type(window.col) is not int:
        return None
    starts = corner[0] + window.row, corner[1] + window.col
    if exact and any(starts):
        return None
    shape = frame.rows, frame.cols
    rows, cols = (
        start + size if type(size) is int else side if start else size
        for start, size, side in zip(starts, (window.rows, window.cols), shape)
    )
    if frame.nbytes > tile_type(root).nbytes:
        return None
    if tuple(map(size_key, (rows, cols))) == shape and frame.nbytes == tile_type(root).nbytes:
        return _WHOLE
    if frame.layout is Layout.DN:  # It has the bytes of its transpose in row-major order.
        return _Part((frame.dtype.size, Layout.ND), shape[::-1], cols, rows)
    arrangement = (frame.dtype.size, frame.layout, *([frame.fractal, frame.compact] if frame.is_boxed else []))
    return _Part(arrangement, shape, rows, cols, (tile.rows, tile.cols) if frame.compact else ())


class Liveness:
    """`stretches` has, for each tile, the positions at which it is live or touched, in order.

    `always` has the tiles whose bytes can be reached outside program order or without their name.
    """

    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self._positions = {statement: position for position, statement in enumerate(flow.statements)}
        self._tiles = {statement.var for statement in flow.statements if type(statement) is Alloc}
        self.always = set(self._reached_otherwise(flow.program.body, None))
        values = ValidRegions(flow).operands
        self._accesses = {s: self._accesses_of(s, values) for s in flow.statements if isinstance(s, Instr | Effect)}
        # Bytes that no write reaches hold nothing to keep, even if they are read.
        self._ever_written: _Needs = {}
        for accesses in self._accesses.values():
            for tile, part in accesses.possible_writes:
                _add(self._ever_written, tile, {(wide := part.on_any_trip(0)).key: wide})
        self._handed_on = self._find_handed_on()
        self._unwritten_before = self._find_first_uses()
        self._needed_by_loop: dict[Stmt, _Needs] = {}
        self._found: dict[Var, list[Stretch]] = defaultdict(list)
        # The last position of the stretch that each live tile is in.
        self._open: dict[Var, int] = {}
        self._back_through(flow.program.body, {}, record=True)
        self._restart({}, 0)
        self.stretches = {tile: _joined(found) for tile, found in self._found.items()}

    def _roots(self, value: Expr) -> set[Var]:
        return self._flow.roots(value) & self._tiles

    def _reached_otherwise(self, body: list[Stmt], core: CoreKind | None) -> Iterator[Var]:
        """Tiles that another core touches, whose address is taken, or that a queue keeps for its later pushes."""
        for statement in body:
            for node in subexpressions(statement.inputs()):
                if type(node) is Address:
                    yield from self._roots(node.tile)
            if isinstance(statement, Instr | Effect):
                is_kept = type(statement) is Effect and statement.op is SET_QUANT
                for root in self._touched(statement):
                    if is_kept or (core and (tile_type(root).space is Space.VEC) == (core is CoreKind.CUBE)):
                        yield root
            for inner in statement.bodies():
                yield from self._reached_otherwise(inner, statement.core or core if type(statement) is Scope else core)

    def _touched(self, statement: Instr | Effect) -> set[Var]:
        if type(statement) is Effect and statement.op is SET_VALIDSHAPE:
            return set()
        return {root for value in statement.inputs() if type(value.type) is TileType for root in self._roots(value)}

    def _accesses_of(self, statement: Instr | Effect, values: dict[Instr, Operands]) -> _Accesses:
        touched = self._touched(statement)
        if isinstance(statement, Effect) or not touched:
            whole = [(root, _WHOLE) for root in touched]
            return _Accesses(touched, whole, [], whole)
        found = _Accesses(touched, [], [], [])
        windows = _windows(statement, values[statement], self._flow)
        for operand, window in windows.items():
            tile = values[statement][operand.name]
            assert type(tile) is TileOperand
            part = _part(tile, window, exact=False) or _WHOLE
            parts = [(root, part) for root in self._roots(statement.operands[operand.name])]
            if operand.writes:
                pads = tile.handle.frame.pad is not Pad.NONE
                found.possible_writes.extend((root, _WHOLE if pads else part) for root, _ in parts)
            if operand.reads:
                found.reads.extend(parts)
            elif written := _part(tile, window, exact=True):
                assert tile.handle.root
                found.sure_writes.append((tile.handle.root, written))
        return found

    def _find_handed_on(self) -> set[Var]:
        """The tiles that a variable may still hold when their `Alloc` runs again, on a later trip of a loop."""
        assignments = Counter(statement.var for statement in self._flow.statements)
        assigned: set[Var | None] = set()
        found: set[Var] = set()
        for statement in self._flow.statements:
            if type(statement) is Let and assignments[statement.var] > 1:
                found |= self._roots(statement.var)
            elif type(statement) is Effect and statement.op is SET_ELEMENT:
                found |= self._roots(statement.operands["value"])
            if statement in self._accesses:
                found |= self._accesses[statement].touched - assigned
            assigned.add(statement.var)
        return found

    def _find_first_uses(self) -> dict[Stmt, list[Var]]:
        """The tiles that nothing can have written before a statement: their first use, or the outermost loop around it."""
        first: dict[Var, Stmt] = {}

        def visit(body: list[Stmt]) -> None:
            for statement in body:
                is_loop = isinstance(statement, For | While)
                for inner in walk([statement]) if is_loop else [statement]:
                    for tile in self._accesses[inner].touched if inner in self._accesses else ():
                        first.setdefault(tile, statement)
                for part in () if is_loop else statement.bodies():
                    visit(part)

        visit(self._flow.program.body)
        tiles = defaultdict(list)
        for tile, statement in first.items():
            tiles[statement].append(tile)
        return tiles

    def _back_through(self, body: list[Stmt], needs: _Needs, *, record: bool) -> None:
        """Turns what is needed after a body into what is needed before it."""
        for statement in reversed(body):
            position = self._positions[statement]
            changed: set[Var] = set()
            if statement in self._accesses:
                changed, reads, sure_writes, _ = self._accesses[statement]
                for tile, written in sure_writes:
                    replaces_all = all(map(written.covers, self._ever_written[tile].values()))
                    _drop_covered(needs, tile, _WHOLE if replaces_all else written)
                for tile, part in reads:
                    _add(needs, tile, {part.key: part})
            elif type(statement) is Alloc and statement.var in needs and statement.var not in self._handed_on:
                del needs[statement.var]
                changed = {statement.var}
            elif type(statement) is If:
                self._back_through_branch(statement, needs, record=record)
            elif isinstance(statement, For | While):
                self._back_through_loop(statement, needs, record=record)
            elif type(statement) is Scope:
                self._back_through(statement.body, needs, record=record)
            if record:
                unwritten = self._unwritten_before.get(statement, ())
                for tile in unwritten:
                    needs.pop(tile, None)
                for tile in changed.union(self._open.keys() & unwritten if unwritten else ()):
                    self._open.setdefault(tile, position)
                    if tile not in needs:
                        self._found[tile].append((position, self._open.pop(tile)))

    def _back_through_branch(self, branch: If, needs: _Needs, *, record: bool) -> None:
        otherwise = dict(needs)
        self._back_through(branch.otherwise, otherwise, record=record)
        if record and branch.otherwise:
            self._restart(needs, self._positions[branch.otherwise[0]])
        self._back_through(branch.then, needs, record=record)
        _merge(needs, otherwise)
        if record:
            self._restart(needs, self._positions[branch] + 1)

    def _back_through_loop(self, loop: For | While, needs: _Needs, *, record: bool) -> None:
        """Any number of trips may follow, so what one trip needs from before it is needed after every trip."""
        start, bodies = self._positions[loop], [statement for body in loop.bodies() for statement in body]
        if loop not in self._needed_by_loop:
            self._back_through(bodies, first := {}, record=False)  # type: ignore[var-annotated]
            self._needed_by_loop[loop] = {
                tile: {(wide := part.on_any_trip(start)).key: wide for part in parts.values()}
                for tile, parts in first.items()
            }
        after = dict(needs)
        _merge(needs, self._needed_by_loop[loop])
        if record:
            self._restart(needs, start + sum(1 for _ in walk([loop])))
            inside = dict(needs)
            for body in reversed(loop.bodies()):
                self._back_through(body, inside, record=True)
                if type(loop) is While and body is loop.body and loop.head:  # The loop can end after its head.
                    _merge(inside, after)
                    self._restart(inside, start + 1 + sum(1 for _ in walk(loop.head)))
            self._restart(needs, start + 1)

    def _restart(self, needs: _Needs, position: int) -> None:
        """Makes `needs` the tiles that are live just before a position, where control does not simply fall through."""
        for tile in self._open.keys() - needs.keys():
            if (last := self._open.pop(tile)) >= position:
                self._found[tile].append((position, last))
        for tile in needs:
            self._open.setdefault(tile, position - 1)


def _add(needs: _Needs, tile: Var, parts: dict[Hashable, _Part]) -> None:
    both = {**needs.get(tile, {}), **parts}
    needs[tile] = both if len(both) <= _MOST_PARTS else {_WHOLE.key: _WHOLE}


def _merge(needs: _Needs, more: _Needs) -> None:
    for tile, parts in more.items():
        if needs.get(tile) is not parts:
            _add(needs, tile, parts)


def _drop_covered(needs: _Needs, tile: Var, written: _Part) -> None:
    parts = needs.pop(tile, {})
    if written is not _WHOLE and (left := {key: part for key, part in parts.items() if not written.covers(part)}):
        needs[tile] = left


def _joined(stretches: list[Stretch]) -> list[Stretch]:
    joined: list[Stretch] = []
    for first, last in sorted(stretches):
        if joined and first <= joined[-1][1] + 1:
            joined[-1] = joined[-1][0], max(last, joined[-1][1])
        else:
            joined.append((first, last))
    return joined
