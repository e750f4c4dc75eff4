"""The values of the micro level as the debugger sees them: registers, masks, and what on-chip pointers point at."""

from __future__ import annotations

from typing import Any

import numpy as np

from ptoasm.debug.stepping import SteppedCore
from ptoasm.debug.tracking import Executed, tracker_of
from ptoasm.engine.core import Core
from ptoasm.machine.dtypes import UI8, Array, DType, widen
from ptoasm.machine.registers import ChipPointerType, MaskType, RegisterType
from ptoasm.program.expressions import Var
from ptoasm.program.statements import Let, Micro

Lanes = RegisterType | MaskType


def lane_type(kind: Lanes) -> DType:
    return kind.dtype if isinstance(kind, RegisterType) else UI8


def lanes_of(content: Any, kind: Lanes) -> Array | None:
    """A register's lanes, or a mask's as ones and zeros. None while pipe V has yet to compute them."""
    if type(content) is not bytes and content.value is None:
        return None
    raw = content if type(content) is bytes else content.value.tobytes()
    lanes = np.frombuffer(raw, lane_type(kind).numpy)
    return lanes[:: len(lanes) // kind.lanes]


def with_lanes(content: Any, lanes: Array, kind: Lanes) -> Any:
    """What a core holds in place of `content`, for a register or mask with other lanes."""
    if isinstance(kind, MaskType):
        bits = np.zeros(kind.bits, bool)
        bits[:: kind.bits // kind.lanes] = lanes != 0
        lanes = bits
    return lanes.tobytes() if type(content) is bytes else type(content)(lanes[None])


def elements_from(owner: Core, kind: ChipPointerType, start: int, end: int) -> Array:
    assert owner.data
    end -= (end - start) % kind.dtype.size
    return owner.data.memories[kind.space].dump(start, end).view(kind.dtype.numpy)


def operation_on_registers(done: Executed) -> Micro | None:
    origin = done.site.origin
    return origin if type(origin) is Micro and origin.op.on_registers else None


def computed(core: Core, done: Executed) -> list[tuple[Var, Any]]:
    """The results of an operation on registers that depend on data, each with the cell that it is to fill."""
    if not (statement := operation_on_registers(done)):
        return []
    cells = done.values[-1].cells_by_slot()
    return [(var, cells[slot]) for var in statement.results if (slot := core.code.slots[var]) in cells]


def first_new_nan(core: Core, done: Executed) -> str | None:
    """After an operation on registers, where it has made a NaN or an infinity from finite lanes and numbers."""
    statement = operation_on_registers(done)
    if not statement or statement.op.reach or statement.op.spreads == "moves" or not computed(core, done):
        return None
    sources, mask = done.values[-1].sources()
    for var, cell in computed(core, done):
        if not isinstance(var.type, RegisterType) or var.type.dtype.kind != "f" or cell.value is None:
            continue
        result = widen(cell.value[0])
        bad = ~np.isfinite(result)
        for source in map(widen, sources):
            # Masks hold -inf on purpose, so a NaN counts as new even if some inputs are -inf.
            poisoned, masked = ~(source < np.inf), source == -np.inf
            if statement.op.spreads != "lanes" or len(source) != len(result):
                on = True if mask is None or len(mask) < len(source) else mask[:: len(mask) // len(source)]
                poisoned, masked = (np.array((lanes & on).any()) for lanes in (poisoned, masked))
            bad &= ~poisoned & (np.isnan(result) | ~masked)
        if bad.any():
            return f"the first of {bad.sum():,} is {var.name}[{bad.argmax()}] = {result[bad.argmax()]}"
    return None


def maker(core: SteppedCore, var: Var) -> Executed | None:
    """The operation that computed what a variable holds, under that name or one that was copied to it."""
    lets = [s for s in core.launch.flow.statements if type(s) is Let and s.var.type == var.type]
    names = {var}
    while more := {s.value for s in lets if s.var in names and type(s.value) is Var} - names:
        names |= more

    def rank(done: Executed) -> tuple[bool, int]:
        held = [core.registers[core.code.slots[each]] for each in (var, *done.site.origin.results)]
        return any(other is held[0] for other in held[1:]), done.order

    runs = (done for done in tracker_of(core).executed(core) if names.intersection(done.site.origin.results))
    return max(runs, key=rank, default=None)
