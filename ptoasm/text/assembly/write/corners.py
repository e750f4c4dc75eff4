"""Finds the loads and stores that move exactly their tile's valid region. Assembly gives only their view's corner."""

from __future__ import annotations

from ptoasm.analysis.dependence import Flow
from ptoasm.analysis.valid_regions import Operands, TileOperand, ValidRegions, ViewOperand, are_equal
from ptoasm.program.expressions import tile_type
from ptoasm.program.statements import Instr


def corner_transfers(flow: Flow) -> set[Instr]:
    return {statement for statement, operands in ValidRegions(flow).operands.items() if _moves_all(statement, operands)}


def _moves_all(statement: Instr, operands: Operands) -> bool:
    """Whether the view has the sizes that the reader would give a corner: those of the tile's valid region."""
    if not statement.op.copies:
        return False
    tile_name, view_name = ("src", "dst") if type(operands["src"]) is TileOperand else ("dst", "src")
    tile, view = operands[tile_name], operands[view_name]
    if type(tile) is not TileOperand or type(view) is not ViewOperand:
        return False
    kind, rank = tile_type(statement.operands[tile_name]), len(view.sizes)
    if rank > 1:
        return are_equal(view.sizes, (*[1] * (rank - 2), tile.rows, tile.cols))
    if kind.cols == 1:
        return are_equal(view.sizes, [tile.rows])
    return 1 in (kind.rows, kind.valid_rows) and are_equal(view.sizes, [tile.cols])
