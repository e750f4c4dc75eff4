"""What an instruction reads and writes, as arrays."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ptoasm.debug import registers
from ptoasm.debug.tracking import Act, Executed
from ptoasm.engine.core import Core
from ptoasm.engine.values import TileRef, View
from ptoasm.machine.buffers import Buffer
from ptoasm.machine.dtypes import Array, DType
from ptoasm.machine.extents import Extent
from ptoasm.machine.memory import ARENA_BYTES
from ptoasm.machine.registers import ChipPointerType
from ptoasm.machine.targets import Space
from ptoasm.machine.tiles import TileType, Window
from ptoasm.program.expressions import Var, tile_type


class Touched(NamedTuple):
    """An operand that an instruction touches. `read` gives a copy of what it holds at that time."""

    name: str
    # None for a register or a mask.
    space: Space | None
    dtype: DType
    identity: Var | Buffer
    read: Callable[[], Array]
    padding: float = 0
    # For a part of a tensor, the elements themselves.
    live: Array | None = None


class Change(NamedTuple):
    """What one instruction wrote to one operand, with the values before and after."""

    act: Act
    target: Touched
    before: Array
    after: Array

    @property
    def changed(self) -> Array:
        bits = f"u{self.before.itemsize}"
        differs: Array = self.before.view(bits) != self.after.view(bits)
        return differs


def in_memory(window: Window) -> bool:
    return not window.is_empty and window.region.start >= 0 and window.region.end <= ARENA_BYTES


def read_window(owner: Core, window: Window) -> Array:
    assert owner.data
    return owner.data.memories[window.tile.type.memory].read(window)


def as_declared(var: Var, values: Array) -> Array:
    """A tile's values in its declared shape. They differ for a column, which is computed on as a row."""
    return values.T if tile_type(var).cols == 1 < values.shape[1] else values


def live_view(view: View, shape: Extent) -> Array | None:
    """A view's elements as an array over its buffer's own memory, or None if the view leaves the buffer."""
    data, pattern = view.buffer.data, shape.pattern
    if data is None or shape.is_empty or not 0 <= view.offset + pattern.low <= view.offset + pattern.high <= data.size:
        return None
    return view.buffer.view(view.offset, shape)


def _read_tile(owner: Core, window: Window, var: Var) -> Array:
    return as_declared(var, read_window(owner, window))


def _around(window: Window, ref: TileRef) -> Window:
    """The tile's valid region, if the window is a part of that."""
    valid = ref.shape.valid
    return valid if in_memory(valid) and not window.region.mask_at(0) & ~valid.region.mask_at(0) else window


def _register(var: Var, cell: Any) -> Touched:
    kind = var.type
    assert isinstance(kind, registers.Lanes)
    dtype = registers.lane_type(kind)

    def read() -> Array:
        lanes = registers.lanes_of(cell, kind)
        return np.zeros(kind.lanes, dtype.numpy) if lanes is None else lanes

    return Touched(var.name, None, dtype, var, read)


def touched(core: Core, done: Executed, *, written: bool, whole: bool = False) -> list[Touched]:
    """An instruction's destinations, or its sources: what it touches of each tile, or all of it."""
    found = [_register(var, cell) for var, cell in registers.computed(core, done)] if written else []
    for access in done.call.writes if written else done.call.reads:
        if isinstance(kind := (var := done.values[access.slot].var).type, ChipPointerType):
            region, owner = access.region, core.owner_of(access.space, access.vector_core)
            if access.space is kind.space and region.end - region.start >= kind.dtype.size:
                elements = partial(registers.elements_from, owner, kind, region.start, region.end)
                found.append(Touched(var.name, kind.space, kind.dtype, var, elements))
        elif (
            isinstance(var.type, TileType)
            and in_memory(access.window)
            and (access.operand.is_destination or not written)
        ):
            ref = done.values[access.slot]
            window = _around(access.window, ref) if whole else access.window
            tile, read = (
                window.tile,
                partial(_read_tile, core.owner_of(access.space, access.vector_core), window, ref.var),
            )
            found.append(Touched(done.name(access.slot), tile.space, tile.dtype, ref.origin, read, tile.type.pad_value))
    for transfer in done.call.transfers:
        view = done.values[transfer.slot]
        if (transfer.writes == written or transfer.atomic) and (live := live_view(view, transfer.extent)) is not None:
            read = partial(np.array, live)
            found.append(Touched(view.buffer.name, Space.GM, transfer.extent.dtype, view.buffer, read, 0, live))
    return found
