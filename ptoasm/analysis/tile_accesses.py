"""Finds the part of each tile that a statement may read, may write, and surely writes."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

from ptoasm.analysis.dependence import Flow
from ptoasm.analysis.valid_regions import (
    Operands,
    Size,
    TileOperand,
    UnknownSize,
    ValidRegions,
    ViewOperand,
    are_equal,
    size_key,
)
from ptoasm.isa.call import ABSENT, Call, nominal
from ptoasm.isa.effects.bindings import SET_VALIDSHAPE
from ptoasm.isa.entry import Operand
from ptoasm.machine.tiles import Layout, Pad, Tile, TileType, Window
from ptoasm.program.expressions import Expr, Var, tile_type
from ptoasm.program.statements import Effect, Instr, Stmt


class TilePart(NamedTuple):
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

    def covers(self, other: TilePart) -> bool:
        """Whether it surely holds all of another part."""
        return (
            (self.arrangement, self.shape) == (other.arrangement, other.shape)
            and are_equal(self.packing, other.packing)
            and _at_most(other.rows, self.rows, self.shape[0])
            and _at_most(other.cols, self.cols, self.shape[1])
        )

    def on_any_trip(self, loop: int) -> TilePart:
        """The part with every size that may change from trip to trip of the loop at that position at its largest."""
        if any(type(size) is UnknownSize and size.since >= loop for size in self.packing):
            return WHOLE
        rows, cols = (
            side if type(size) is UnknownSize and size.since >= loop else size
            for size, side in zip((self.rows, self.cols), self.shape)
        )
        return self._replace(rows=rows, cols=cols)


WHOLE = TilePart(None, (1, 1), 1, 1)


class TileAccesses(NamedTuple):
    """What one statement does to allocated tiles. A sure write also says for certain which tile it writes."""

    touched: set[Var]
    reads: list[tuple[Var, TilePart]]
    sure_writes: list[tuple[Var, TilePart]]
    possible_writes: list[tuple[Var, TilePart]]


def _at_most(size: Size, limit: Size, side: int) -> bool:
    """Whether `size`, which cannot exceed `side`, is surely no more than `limit`."""
    if size is limit or (type(limit) is int and limit >= (size if type(size) is int else side)):
        return True
    if type(limit) is UnknownSize and limit.op == "min":
        return all(_at_most(size, arg, side) for arg in limit.args)
    return type(size) is UnknownSize and size.op == "min" and any(arg is limit for arg in size.args)


def _is_transfer(statement: Instr) -> bool:
    """Whether it is a load or a store, which moves its tile's valid region or as much of that as the view has."""
    return bool(statement.op.copies) and any(operand.is_global for operand in statement.op.operands)


def _windows(statement: Instr, values: Operands, flow: Flow) -> dict[Operand, Window | None]:
    """What the instruction touches of each tile, by its own rules. None where that depends on a run-time value."""
    call: Call = nominal(statement.op, flow.program.target, statement.attrs, statement.types())
    for name, shape in call.args.items():
        value: Any = values.get(name, UnknownSize(0))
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
            except (TypeError, AttributeError):  # The rule looked into an unknown.
                windows[operand] = None
            else:
                if isinstance(window, Window):
                    windows[operand] = window if window.tile is tile else None
    return windows


def _part(tile: TileOperand, window: Window | None, *, exact: bool) -> TilePart | None:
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
        return WHOLE
    if frame.layout is Layout.DN:  # It has the bytes of its transpose in row-major order.
        return TilePart((frame.dtype.size, Layout.ND), shape[::-1], cols, rows)
    arrangement = (frame.dtype.size, frame.layout, *([frame.fractal, frame.compact] if frame.is_boxed else []))
    return TilePart(arrangement, shape, rows, cols, (tile.rows, tile.cols) if frame.compact else ())


def _tiles(flow: Flow, value: Expr) -> set[Var]:
    """The allocated tiles that a value may refer to."""
    return {root for root in flow.roots(value) if isinstance(root.type, TileType)}


def _touched(flow: Flow, statement: Instr | Effect) -> set[Var]:
    if type(statement) is Effect and statement.op is SET_VALIDSHAPE:
        return set()
    return {root for value in statement.inputs() if type(value.type) is TileType for root in _tiles(flow, value)}


def _accesses_of(flow: Flow, statement: Instr | Effect, values: dict[Instr, Operands]) -> TileAccesses:
    touched = _touched(flow, statement)
    if isinstance(statement, Effect) or not touched:
        whole = [(root, WHOLE) for root in touched]
        is_staging = isinstance(statement, Effect) and bool(statement.op.uses)
        return TileAccesses(touched, [] if is_staging else whole, [], whole)
    found = TileAccesses(touched, [], [], [])
    windows = _windows(statement, values[statement], flow)
    for operand, window in windows.items():
        tile = values[statement][operand.name]
        assert type(tile) is TileOperand
        part = _part(tile, window, exact=False) or WHOLE
        parts = [(root, part) for root in _tiles(flow, statement.operands[operand.name])]
        if operand.writes:
            pads = tile.handle.frame.pad is not Pad.NONE
            found.possible_writes.extend((root, WHOLE if pads else part) for root, _ in parts)
        if operand.reads:
            found.reads.extend(parts)
        elif written := _part(tile, window, exact=True):
            assert tile.handle.root
            found.sure_writes.append((tile.handle.root, written))
    return found


def tile_accesses(flow: Flow) -> dict[Stmt, TileAccesses]:
    """The accesses of each instruction and effect."""
    values = ValidRegions(flow).operands
    return {s: _accesses_of(flow, s, values) for s in flow.statements if isinstance(s, Instr | Effect)}
