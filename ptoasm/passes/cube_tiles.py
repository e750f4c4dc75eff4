"""Completes the types of the cube's tiles, so that each is written and read at one pitch on a chip.

Whether a tile is ever short of its shape is known only once the whole kernel is read. The types belong to variables
that the reader has just made, so they are completed in place.
"""

from __future__ import annotations

from collections.abc import Set

from ptoasm.analysis.dependence import Flow
from ptoasm.isa.effects.bindings import SET_VALIDSHAPE
from ptoasm.machine.dtypes import INDEX
from ptoasm.machine.targets import Space
from ptoasm.machine.tiles import BOX_ROWS, TileType, align_up
from ptoasm.program.expressions import Const, Expr, Reshape, Subview, Var, tile_type
from ptoasm.program.kernel import Program
from ptoasm.program.statements import Alloc, Instr, Stmt
from ptoasm.program.traversal import altered, effects, subexpressions, walk

_FACTORS = (Space.LEFT, Space.RIGHT, Space.SCALING)


def settle_pitches(program: Program, inferred: Set[Var]) -> Program:
    """Makes inferred tiles `compact` or lower where they need it, and the valid rows of short accumulators computed."""
    allocs = [s for s in walk(program.body) if type(s) is Alloc and tile_type(s.var).space in (*_FACTORS, Space.ACC)]
    if not (allocs and program.target.is_chip):
        return program
    uses = _Uses(Flow(program))
    for tile in (alloc.var for alloc in allocs if alloc.var in inferred):
        tile.type = uses.accumulator_type(tile) if tile_type(tile).space is Space.ACC else uses.factor_type(tile)
    changes: dict[Stmt, list[Stmt]] = {}
    for alloc in allocs:
        kind = tile_type(alloc.var)
        # `asm` gives such rows at run time, and a5 reads an accumulator at another pitch if they are not.
        if kind.space is Space.ACC and kind.valid_rows and _is_short(kind, 0):
            alloc.var.type = kind._replace(valid_rows=None)
            changes[alloc] = [altered(alloc, rows=alloc.rows or Const(kind.valid_rows, INDEX))]
    return program.replacing(changes)


def _is_short(kind: TileType, axis: int) -> bool:
    """Whether a type leaves whole boxes out of its valid region along an axis, or may do so."""
    size, valid = ((kind.rows, kind.valid_rows), (kind.cols, kind.valid_cols))[axis]
    return size > kind.box[axis] and (valid is None or align_up(valid, kind.box[axis]) < size)


class _Uses:
    """How a kernel resizes, cuts and uses its tiles."""

    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self.instructions = [statement for statement in flow.statements if type(statement) is Instr]
        resizes = effects(flow.statements, SET_VALIDSHAPE)
        self.resized = {root for effect in resizes if effect.changed for root in flow.roots(effect.changed)}
        parts = subexpressions(value for statement in flow.statements for value in statement.inputs())
        self.viewed = {root for part in parts if type(part) in (Subview, Reshape) for root in flow.roots(part)}

    def may_be_short(self, tile: Expr, axis: int) -> bool:
        kind = tile_type(tile)
        is_resized = bool(self.flow.roots(tile) & self.resized) and (kind.rows, kind.cols)[axis] > kind.box[axis]
        return is_resized or _is_short(kind, axis)

    def factor_type(self, tile: Var) -> TileType:
        kind = tile_type(tile)
        is_short = kind.is_boxed and kind.rows > 1 and (self.may_be_short(tile, 0) or self.may_be_short(tile, 1))
        return kind._replace(compact=1) if is_short and tile not in self.viewed else kind

    def accumulator_type(self, tile: Var) -> TileType:
        """Some routines ignore `compact`, so an accumulator whose rows never change is made just high enough."""
        kind = tile_type(tile)
        if kind.rows < BOX_ROWS:
            return kind._replace(rows=BOX_ROWS)
        lefts = [
            line.operands["a"]
            for line in self.instructions
            if line.operands.get("dst") is tile and "a" in line.operands
        ]
        if tile in self.viewed or not any(self.may_be_short(left, 0) for left in lefts):
            return kind
        moves = (line for line in self.instructions if line.op.name == "tmov" and line.operands["src"] is tile)
        keeps_shape = any(tile_type(move.operands["dst"]).rows == kind.rows for move in moves)
        if kind.valid_rows and tile not in self.resized and not keeps_shape and _is_short(kind, 0):
            return kind._replace(rows=align_up(kind.valid_rows, BOX_ROWS))
        return kind._replace(compact=1)
