"""`set`: changes a variable, or elements of a tile or tensor."""

from __future__ import annotations

from typing import Any

import numpy as np

from ptoasm.debug.changes import read_window
from ptoasm.debug.expressions import Expression, plain
from ptoasm.debug.names import Names, Stored
from ptoasm.debug.registers import Lanes, with_lanes
from ptoasm.debug.stepping import SteppedCore
from ptoasm.debug.timeline import Timeline
from ptoasm.debug.tracking import Write, tracker_of
from ptoasm.engine.values import Loops
from ptoasm.isa.scalars import as_type, exact_function
from ptoasm.machine.buffers import PanelCache
from ptoasm.machine.dtypes import Array, DType
from ptoasm.machine.regions import region_of_mask
from ptoasm.machine.registers import ChipPointerType
from ptoasm.program.expressions import Apply, Const, Expr, Identity, Var, scalar_type
from ptoasm.program.statements import For
from ptoasm.source.diagnostics import usage_error


def assign(timeline: Timeline, names: Names, target: Expression, source: Expression) -> None:
    """Sets a variable or elements to an expression's value. If that fails, nothing has changed."""
    if target.name is None:
        raise usage_error("syntax", f"`{target.text}` cannot be set", "name a variable, or elements of a tile")
    value, found = plain(source.value(names)), target.variable(names)
    if found and isinstance(found[1].type, DType) and not found[2]:
        _set_variable(found[0], found[1], _fitted(value, found[1].type, ()).item())
    elif not isinstance(stored := target.value(names), Stored):
        help = "start again with `-D`" if target.name in names.program.constants else None
        raise usage_error("value", f"`{target.text}` is no variable, tile or tensor", help)
    else:
        values = _fitted(value, stored.dtype, stored.values.shape)
        (_set_tile if stored.ref else _set_micro if stored.var else _set_tensor)(timeline, stored, values)


def _fitted(value: Any, dtype: DType, shape: tuple[int, ...]) -> Array:
    try:
        given = np.broadcast_to(value, shape)
    except ValueError:
        raise usage_error("shape", f"{list(np.shape(value))} values do not fit a place of {list(shape)}") from None
    if dtype.kind != "f" and not ((given % 1 == 0) & (given >= dtype.low) & (given <= dtype.high)).all():
        raise usage_error("value", f"that is not a value of {dtype}")
    return (given.astype(np.float64) if dtype.kind == "f" else given).astype(dtype.numpy)


def _set_variable(core: SteppedCore, var: Var, value: int | float) -> None:
    core.loops = _with_counter(core, core.loops, var, value)
    core.registers[core.code.slots[var]] = value


def _with_counter(core: SteppedCore, loops: Loops, var: Var, value: Any) -> Loops:
    """The loops with one counter changed, so that its loop goes on from that trip."""
    if not loops:
        return None
    loop, index, outer = loops
    if type(loop) is not For or loop.var is not var:
        return loop, index, _with_counter(core, outer, var, value)
    trips = range(*(_bound(core, part, var) for part in loop.inputs()))
    if value not in trips:
        raise usage_error("value", f"`{var.name}` counts {trips.start} .. {trips.stop} step {trips.step}")
    return loop, value, outer


def _bound(core: SteppedCore, expression: Expr, counter: Var) -> Any:
    if type(expression) is Const:
        return expression.value
    if type(expression) is Var:
        return core.registers[core.code.slots[expression]]
    if type(expression) is Identity:
        return core.identity[expression.word]
    if type(expression) is not Apply:
        raise usage_error("unsupported", f"`{counter.name}` cannot be set: its loop's bounds are not plain scalars")
    function = exact_function(expression.op, scalar_type(expression.args[-1]), scalar_type(expression))
    return as_type(function(*(_bound(core, arg, counter) for arg in expression.args)), scalar_type(expression))


def _set_tile(timeline: Timeline, stored: Stored, values: Array) -> None:
    ref, owner = stored.ref, stored.owner
    assert ref and owner and owner.data
    if stored.reused_by:
        raise usage_error("value", f"the bytes of `{stored.name}` now hold `{stored.reused_by.name}`")
    if not values.size:
        raise usage_error("value", f"`{stored.name}` has no valid elements")
    rows, cols = stored.positions
    tile = ref.shape
    window = tile.window(len(rows), len(cols), rows.start, cols.start)
    owner.data.memories[tile.type.memory].write(window, values)
    write = Write(timeline.edit_act(), stored.name, ref.origin, tile, window.region)
    tracker_of(owner).edits.append((owner.index, tile.type.memory, write))
    assert owner.data.last is not None
    owner.data.last[ref.var] = (tile, read_window(owner, tile.valid))


def _set_micro(timeline: Timeline, stored: Stored, values: Array) -> None:
    core, var = stored.owner, stored.var
    assert core and var
    if isinstance(kind := var.type, Lanes):
        lanes = stored.whole.copy()
        lanes[stored.slices] = values
        slot = core.code.slots[var]
        core.registers[slot] = with_lanes(core.registers[slot], lanes, kind)
        return
    assert isinstance(kind, ChipPointerType)
    owner, start = core.owner_of(kind.space), stored.address + stored.positions[0].start * kind.dtype.size
    assert owner.data
    owner.data.memories[kind.space].raw(start, start + values.nbytes, writes=True)[...] = values.view(np.uint8)
    write = Write(timeline.edit_act(), stored.name, var, None, region_of_mask(start, (1 << values.nbytes) - 1))
    tracker_of(owner).edits.append((owner.index, kind.space, write))


def _set_tensor(timeline: Timeline, stored: Stored, values: Array) -> None:
    buffer, elements = stored.buffer, stored.values
    assert buffer and buffer.data is not None
    if not buffer.writable:
        # An input may be the user's own file, and loaded tiles may still be views of it, so a copy takes its place.
        if buffer.prepare:
            buffer.prepare(0, buffer.data.size)
        offset = elements.ctypes.data - buffer.data.ctypes.data
        buffer.data, timeline.state.panels = buffer.data.copy(), PanelCache()
        elements = np.ndarray(elements.shape, elements.dtype, buffer.data, offset, elements.strides)
    timeline.checkpoints.note_store(elements, timeline.edit_act())
    elements[...] = values
