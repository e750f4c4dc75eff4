"""Steps that make pointers and views of global memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import gt, itemgetter, mul
from typing import Any

from ptoasm.engine.code import Registers, Step
from ptoasm.engine.core import Core
from ptoasm.engine.steps.scalars import Job, Maker, checked_index, computed
from ptoasm.engine.values import Overstep, View
from ptoasm.machine.extents import Extent, extent
from ptoasm.program.expressions import AddPointer, At, Computed, Length, MakeView, Partition, ViewSide, name_of

# The length of a buffer that has none yet.
OPEN_LENGTH = 1 << 40
# The stand-in for such a length, where a kernel asks for it. Accesses past it are still let through.
STAND_IN_LENGTH = 4096


def fetcher(registers: Sequence[int]) -> Callable[[Registers], tuple[Any, ...]]:
    return itemgetter(*registers) if len(registers) > 1 else lambda r: (r[registers[0]],)


def _addptr(job: Job[AddPointer]) -> Step:
    size = job.node.type.dtype.size
    return computed(lambda core, pointer, count: View(pointer.buffer, pointer.offset + count * size, None))(job)


def _view(job: Job[MakeView]) -> Step:
    (dtype, rank), layout = job.node.type, job.node.layout

    def view(core: Core, pointer: View, *sides: int) -> View:
        shape = extent(dtype, sides[:rank], sides[rank:], layout)
        if pointer.offset == 0 and pointer.buffer.first_view is None:
            pointer.buffer.first_view = shape
        return View(pointer.buffer, pointer.offset, shape)

    return computed(view)(job)


def _outside(name: str, whole: Extent, offsets: Sequence[int], sizes: Sequence[int]) -> Overstep | None:
    if 0 in sizes:
        return None
    for axis, (limit, offset, size) in enumerate(zip(whole.sizes, offsets, sizes)):
        if offset < 0 or size < 0 or offset + size > limit:
            rank = len(sizes)
            unit = (
                "elements"
                if rank == 1
                else {rank - 1: "columns", rank - 2: "rows"}.get(axis, f"in dimension {axis}, indices")
            )
            return Overstep(f"{unit} {offset}..{offset + size} of `{name}`, which has {limit}", offset, size, limit)
    return None


def _partition(job: Job[Partition]) -> Step:
    node, (parent, *rest), out, then, *_ = job
    rank, name = node.type.rank, name_of(node)
    get_offsets, get_sizes = fetcher(rest[:rank]), fetcher(rest[rank:])

    def general(core: Core, r: Registers) -> int:
        view, offsets, sizes = r[parent], get_offsets(r), get_sizes(r)
        whole = view.shape
        part = extent(whole.dtype, sizes, whole.strides, whole.layout)
        r[out] = View(
            view.buffer,
            view.offset + sum(map(mul, offsets, whole.byte_strides)),
            part,
            view.outside or _outside(name, whole, offsets, sizes),
        )
        return then

    # For a view and sizes: the part, the strides in bytes, and the last offsets at which the part lies inside.
    parts: dict[tuple[Any, ...], tuple[Any, ...]] = {}

    def learn(whole: Extent, *sizes: int) -> tuple[Any, ...]:
        room = tuple(limit - size if size > 0 else -1 for limit, size in zip(whole.sizes, sizes))
        known = parts[whole, *sizes] = extent(whole.dtype, sizes, whole.strides, whole.layout), whole.byte_strides, room
        return known

    def inside(core: Core, r: Registers) -> int:
        view, offsets = r[parent], get_offsets(r)
        key = (view.shape, *get_sizes(r))
        part, strides, room = parts.get(key) or learn(*key)
        if min(offsets) < 0 or any(map(gt, offsets, room)):
            return general(core, r)
        r[out] = View(view.buffer, view.offset + sum(map(mul, offsets, strides)), part, view.outside)
        return then

    if rank != 2:
        return inside
    row_at, col_at, rows_at, cols_at = rest

    def matrix(core: Core, r: Registers) -> int:
        view, row, col = r[parent], r[row_at], r[col_at]
        key = (view.shape, r[rows_at], r[cols_at])
        part, (down, across), (last_row, last_col) = parts.get(key) or learn(*key)
        if not (0 <= row <= last_row and 0 <= col <= last_col):
            return general(core, r)
        r[out] = View(view.buffer, view.offset + row * down + col * across, part, view.outside)
        return then

    return matrix


def _at(job: Job[At]) -> Step:
    dtype, name = job.node.type.dtype, name_of(job.node)
    one = extent(dtype, (1,), (1,), None)

    def element(core: Core, base: View, *indices: int) -> View:
        whole = base.shape
        if whole is None:
            return View(base.buffer, base.offset + indices[0] * dtype.size, one)
        outside = base.outside or _outside(name, whole, indices, (1,) * len(indices))
        return View(base.buffer, base.offset + sum(map(mul, indices, whole.byte_strides)), one, outside)

    return computed(element)(job)


def _side(job: Job[ViewSide]) -> Step:
    what = "sizes" if job.node.word == "dim" else "strides"

    def side(core: Core, view: View, axis: int) -> int:
        sides: tuple[int, ...] = view.shape.sizes if what == "sizes" else view.shape.strides
        size = sides[checked_index(core, job.statement, f"the {what} of the view", sides, axis)]
        if size != OPEN_LENGTH or view.buffer.size is not None:
            return size
        view.buffer.reach = max(view.buffer.reach, STAND_IN_LENGTH * view.buffer.dtype.size)
        return STAND_IN_LENGTH

    return computed(side)(job)


def _length(core: Core, pointer: View) -> int:
    buffer = pointer.buffer
    return OPEN_LENGTH if buffer.size is None else buffer.size // buffer.dtype.size


MAKERS: dict[type[Computed], Maker] = {
    AddPointer: _addptr,
    MakeView: _view,
    Partition: _partition,
    At: _at,
    ViewSide: _side,
    Length: computed(_length),
}
