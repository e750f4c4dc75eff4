"""A small kernel that shows an instruction: the entry's own, or one made up from its operands."""

from __future__ import annotations

from ptoasm.isa.call import nominal
from ptoasm.isa.entry import Instruction, Operand, Role
from ptoasm.machine.dtypes import F32, I32, DType
from ptoasm.machine.targets import CPU, Space
from ptoasm.machine.tiles import Window, usual_tile

ROWS, COLS = 8, 32


def example_of(op: Instruction) -> str:
    """Tile arguments are filled like buffers, so it runs as it stands."""
    return (op.example or _made_up(op)).strip() + "\n"


def _made_up(op: Instruction) -> str:
    operands = [operand for operand in op.operands if not operand.optional]
    taken = next(iter(op.dtypes.values()), (F32,))
    dtype = F32 if F32 in taken else I32 if I32 in taken else taken[0]
    types = {o.name: usual_tile(Space.VEC, _dtype(o, dtype), ROWS, COLS, CPU) for o in operands if o.is_memory}
    call = nominal(op, CPU, (), tuple(... if o.optional else types.get(o.name) for o in op.operands))
    lines = []
    for operand, tile in call.tiles:
        window = operand.window(call, tile) if operand.window else tile.whole
        assert isinstance(window, Window)
        lines.append(_declaration(operand, window))
    targets = ", ".join(operand.name for operand in op.destinations)
    sources = ", ".join(o.name if o.is_memory else "2" for o in operands if not o.is_destination)
    return "\n".join([*lines, f"{targets} = {op.name} {sources}"])


def _dtype(operand: Operand, usual: DType) -> DType:
    own = operand.own_type
    return own[0] if isinstance(own, tuple) else usual


def _declaration(operand: Operand, window: Window) -> str:
    """A tile as large as the part that is touched, with rows of whole blocks."""
    rows, cols, kind = window.rows, window.cols, window.tile.type
    room = cols if cols == 1 else max(cols, kind.block_elements)
    if operand.role is Role.OUT:
        valid = f" {{valid = [{rows}, {cols}]}}" * (room != cols)
        return f".tile {operand.name} : vec {kind.dtype}[{rows}, {room}]{valid}"
    return f".arg {operand.name} : !pto.tile<{rows}x{room}x{kind.dtype}>"
