"""Warns where an integer division that gives 0, such as `1 / D`, is used as a fraction."""

from __future__ import annotations

from collections.abc import Sequence

from ptoasm.isa.entry import Role
from ptoasm.machine.tiles import TileType
from ptoasm.program.expressions import Const, Expr, scalar_type
from ptoasm.program.statements import Instr, Let
from ptoasm.program.traversal import subexpressions, walk
from ptoasm.source.diagnostics import Diagnostic, Label
from ptoasm.source.text import Span
from ptoasm.text.assembly.read.context import Emitter


def note_operation(out: Emitter, symbol: str, operands: Sequence[Expr], result: Expr, span: Span) -> None:
    """Remembers a result that is 0 only because a division of integers dropped its fraction."""
    left = operands[0]
    if symbol == "/" and scalar_type(result).is_integer and type(left) is Const and left.value:
        if not result.value if type(result) is Const else abs(left.value) == 1:
            out.lost_fractions[result] = span
    elif symbol in "*/" and (origin := next(filter(None, map(out.lost_fractions.get, operands)), None)):
        out.lost_fractions[result] = origin


def warn_of_lost_fractions(out: Emitter, instr: Instr) -> None:
    tiles = (value.type for value in instr.operands.values() if isinstance(value.type, TileType))
    if not (out.lost_fractions and any(tile.dtype.is_float for tile in tiles)):
        return
    lost = dict(out.lost_fractions)
    for let in walk([*out.prologue, *out.body]):
        if type(let) is Let and (origin := next(filter(None, map(lost.get, subexpressions([let.value]))), None)):
            lost[let.var] = origin
    for operand in instr.op.operands:
        value = instr.operands.get(operand.name)
        if (
            operand.role is Role.SCALAR
            and value
            and (origin := next(filter(None, map(lost.get, subexpressions([value]))), None))
        ):
            place = instr.place_of(operand.name)
            left, _, right = origin.text.partition("/")
            fraction = f"{left.strip()}.0" if left.strip().isdigit() else f"float({left.strip()})"
            found = Diagnostic(
                "value",
                f"`{origin.text}` divides integers, so `{instr.op.name}` gets 0 and not a fraction",
                place,
                severity="warning",
                related=[] if origin.line == place.line else [Label(origin, "divided here")],
                help=f"write `{fraction} /{right}`",
            )
            out.diagnostics.append(found)
