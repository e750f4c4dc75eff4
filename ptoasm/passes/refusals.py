"""Finds what `ptoas` will refuse in a program that `asm` has written and read back."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ptoasm.analysis.dependence import Flow
from ptoasm.isa.call import nominal
from ptoasm.isa.compiler import COMPILER, RING_ALIGNMENT, Demands, refusal
from ptoasm.isa.effects.queues import INIT_QUEUE, WAYS
from ptoasm.isa.entry import Fault
from ptoasm.isa.rules import either
from ptoasm.machine.tiles import TileType, grid_of
from ptoasm.program.expressions import Const, Expr, Subview, Var, tile_type
from ptoasm.program.statements import Instr, Let
from ptoasm.program.traversal import effects
from ptoasm.program.validate import describe
from ptoasm.source.diagnostics import Diagnostic


def refusals(flow: Flow) -> Iterator[Diagnostic]:
    """One warning for each statement that `ptoas` will not take."""
    for statement in flow.statements:
        if type(statement) is Instr and (fault := next(_faults(flow, statement), None)):
            yield describe(fault, statement)
    for effect in effects(flow.statements, INIT_QUEUE):
        for address in (effect.operands.get(way) for way in WAYS):
            if type(address) is Const and address.value % RING_ALIGNMENT:
                message = f"{COMPILER} will refuse this queue: its slots start at {address.value:#x}"
                help = f"start them on a multiple of {RING_ALIGNMENT} bytes"
                yield Diagnostic("misaligned", message, effect.span, severity="warning", help=help)


def _faults(flow: Flow, statement: Instr) -> Iterator[Fault]:
    op, given = statement.op, dict(statement.attrs)
    for attr in op.attrs:
        if given.get(attr.name) in attr.not_in_ir:
            known = either(f"`{choice}`" for choice in attr.choices if choice not in attr.not_in_ir)
            message = f"it has no `{attr.name} = {given[attr.name]}` here"
            yield refusal(f"`{op.name}`", message, None, f"it takes {known}", "value")
    if not op.ptoas:
        return
    written = statement.types()
    lowered = tuple(_lowered(flow, statement.operands.get(o.name), kind) for o, kind in zip(op.operands, written))
    # The compiler checks an operation before it lowers its subviews, and again afterwards.
    for types in dict.fromkeys((written, lowered)):
        call = nominal(op, flow.program.target, statement.attrs, types)
        for demand in op.demands(Demands, call):
            yield from demand.faults(call)


def _lowered(flow: Flow, operand: Expr | None, kind: Any) -> Any:
    """An operand's type once it is no subview. One that has another pitch than its shape gives gets its tile's shape."""
    maker = flow.makers.get(operand) if type(operand) is Var else None
    if type(maker) is not Let or type(maker.value) is not Subview or not isinstance(kind, TileType):
        return kind
    whole = tile_type(maker.value.tile)
    is_packed = grid_of(kind, kind.rows, kind.cols) == grid_of(whole, whole.rows, whole.cols)
    return kind if is_packed or kind.rows == 1 else kind._replace(rows=whole.rows, cols=whole.cols)
