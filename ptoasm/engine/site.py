"""The place of a tile instruction in a core's code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ptoasm.engine.values import TileRef
from ptoasm.isa.call import ABSENT, Call, plan, type_faults
from ptoasm.isa.entry import Role
from ptoasm.machine.dtypes import Shared
from ptoasm.machine.targets import Target
from ptoasm.program.expressions import Var, name_of
from ptoasm.program.statements import Instr, Stmt


class Site(Shared):
    """An instruction's place in the code.

    `origin` is the program's statement: the instruction itself, or the push or pop that it carries out.
    """

    __slots__ = ("ill_typed", "origin", "statement", "target")

    def __init__(self, statement: Instr, target: Target, origin: Stmt | None = None) -> None:
        self.statement = statement
        self.origin = origin or statement
        self.target = target
        checked = not (statement.implicit or origin)
        self.ill_typed = checked and bool(type_faults(statement.op, target, statement.attrs, statement.types()))

    def plan(self, values: Sequence[Any]) -> Call:
        """The `Call` for the present geometry of the operands."""
        op, present = self.statement.op, self.statement.operands
        shapes = tuple(
            [
                ABSENT
                if operand.name not in present
                else value.shape
                if operand.spaces
                else value
                if operand.role is Role.INDEX
                else None
                for operand, value in zip(op.operands, values)
            ]
        )
        return plan(op, self.target, self.statement.attrs, shapes)

    def name(self, slot: int, value: Any) -> str:
        """What the user calls an operand: the variable, or for one picked from an array the tile that was picked."""
        written = self.statement.operands[self.statement.op.operands[slot].name]
        return value.var.name if type(value) is TileRef and type(written) is not Var else name_of(written)
